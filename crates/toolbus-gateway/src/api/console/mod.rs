//! The console: its files, and the routes that only its pages use.

mod calls;
mod catalog;
mod peers;
mod tasks;
mod trial;
mod upstreams;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;
use toolbus::auth::KeyDigest;

pub(crate) use self::peers::Peers;
pub(crate) use self::tasks::TaskCache;
use super::admin::{AdminState, Answer, Operator, Pass, Refused, answer};
use crate::config::{Admin, Tenants};

macro_rules! files {
    ($($name:literal)*) => { [$((concat!("/console/", $name), include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "action.js" "api.js" "approvals.js" "calls.js" "catalog.js" "chart.js" "dom.js" "fields.js" "filters.js" "form.js"
    "inputs.js" "json.js" "keys.js" "list.js" "live.js" "login.js" "logo.svg" "main.js" "parts.js" "run.js"
    "schema.js" "style.css" "tasks.js" "timeline.js" "trace.js" "trial.js" "upstreams.js" "usage.js"
];

pub(super) fn routes() -> Router<Arc<AdminState>> {
    let file = |path: &str, text: &'static str| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        get(async move || ([(CONTENT_TYPE, media_type)], text))
    };
    let files = FILES.iter().copied().chain([("/", include_str!("web/index.html"))]);
    files
        .fold(Router::new(), |routes, (path, text)| routes.route(path, file(path, text)))
        .route("/console/enter", post(enter))
        .route("/console/session", get(session))
        .route("/console/catalog", get(catalog::tools))
        .route("/console/approvals", get(catalog::approvals))
        .route("/console/upstreams", get(upstreams::list))
        .route("/console/calls", get(calls::list))
        .route("/console/trace", get(calls::trace))
        .route("/console/tasks", get(tasks::list))
        .route("/console/cancel", post(tasks::cancel))
        .route("/console/trial", post(trial::send))
}

async fn enter(State(state): State<Arc<AdminState>>, link: Bytes) -> Answer {
    let mut pass = state.pass.lock();
    if !matches!(*pass, Pass::Link(digest) if digest == KeyDigest::of(&String::from_utf8_lossy(&link))) {
        let why =
            "this link works once, and has been used or is from an earlier start; restart the gateway for a new one";
        return Err(Refused(StatusCode::UNAUTHORIZED, why.into()));
    }
    let key;
    (key, *pass) = Pass::draw(Pass::Key)?;
    answer(&json!({ "key": key }))
}

async fn session(State(state): State<Arc<AdminState>>, admin: Admin) -> Answer {
    let config = state.current.config();
    let seen = |all: &Tenants| {
        Vec::from_iter(all.all.iter().map(|tenant| tenant.name.to_string()).filter(|name| admin.sees(Some(name))))
    };
    answer(&json!({
        "name": admin.name,
        "roles": admin.roles(),
        "is_operator": admin.is_operator,
        "sees_all": admin.tenants.is_empty(),
        "tenants": config.tenants.as_ref().filter(|_| admin.is_operator).map(seen),
        "toolsets": if admin.is_operator { admin.toolsets(&config) } else { Vec::new() },
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
