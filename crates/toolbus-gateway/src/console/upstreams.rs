//! How each upstream is doing, and how the last reload went.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;
use serde_json::{Value, json};

use super::Operator;
use crate::admin::{Answer, Desk, Refused, answer};
use crate::catalog::Kind;
use crate::shared::Shared;
use crate::upstream::{Upstream, Variant};

fn describe(shared: &Shared, upstream: &Upstream) -> Value {
    let mut withheld = BTreeMap::new();
    for listing in upstream.variants.iter().filter_map(|variant| variant.kept(None)) {
        for tool in upstream.offer_of(&listing).items(Kind::Tool) {
            let Some(why) = tool.withheld else { continue };
            withheld.insert(tool.entry.id.clone(), upstream.objection(&tool.entry).unwrap_or(format!("it {why}")));
        }
    }
    let variant = |variant: &Variant| {
        let replicas = Vec::from_iter(variant.replicas.iter().map(|replica| replica.report()));
        json!({ "name": *variant.name, "weight": variant.weight, "replicas": replicas })
    };
    let status = upstream.status();
    json!({
        "name": status.name(),
        "state": if status.is_up() { "up" } else if status.is_starting() { "starting" } else { "down" },
        "is_builtin": upstream.config.is_builtin(),
        "variants": Vec::from_iter(upstream.variants.iter().map(variant)),
        "withheld": withheld,
        "notes": upstream.notes(),
        "chart": shared.activity.chart(upstream.name()),
    })
}

pub(super) async fn list(State(desk): State<Arc<Desk>>, operator: Operator) -> Answer {
    if !operator.0.tenants.is_empty() {
        return Err(Refused(StatusCode::FORBIDDEN, "upstreams serve all tenants, and this key is for some".into()));
    }
    let (shared, generation) = (&desk.shared, desk.shared.generation.load());
    let (time, refusal) = shared.last_reload.lock().clone().unzip();
    answer(&json!({
        "upstreams": Vec::from_iter(generation.upstreams.iter().map(|upstream| describe(shared, upstream))),
        "config": generation.config.path.to_string_lossy(),
        "warnings": generation.config.warnings(),
        "reloaded": time,
        "refusal": refusal.flatten(),
    }))
}
