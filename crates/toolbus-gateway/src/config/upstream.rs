//! `[upstreams.NAME]`, its variants, and a tenant's own form of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use toolbus::toolkit::Access;

use super::backend::{self, BackendConfig, Purpose};
use super::document::Node;
use super::keys::{self, ACCESS, Key, OF_COMMAND, OF_REQUESTS, OF_ROUTE, OF_TRUST, OF_URL};
use super::reader::{Field, Table};
use super::{ToolConfig, auth, target};
use crate::catalog::names;

/// The variant that the upstream's own keys describe.
const DEFAULT: &str = "default";
/// The keys of each kind of server. The first says that it is one.
const COMMAND: &[&[Key]] = &[OF_COMMAND];
const URL: &[&[Key]] = &[OF_URL, OF_REQUESTS];

#[derive(Clone)]
pub(crate) struct UpstreamConfig {
    pub name: Arc<str>,
    pub prefix: String,
    pub access: Access,
    pub trust_annotations: bool,
    pub is_pinned: bool,
    pub enabled_tools: Option<HashSet<String>>,
    pub disabled_tools: HashSet<String>,
    /// What `[tools]` says, by the tool's original name.
    pub tools: HashMap<String, Arc<ToolConfig>>,
    /// The names that `[tools]` gives.
    pub renamed: HashSet<String>,
    pub variants: Vec<VariantConfig>,
}

#[derive(Clone)]
pub(crate) struct VariantConfig {
    pub name: Arc<str>,
    /// In percent.
    pub weight: usize,
    pub health_interval: Option<Duration>,
    pub replicas: Vec<Arc<BackendConfig>>,
    /// Of the replicas. Without any, they are equal.
    pub weights: Vec<u32>,
}

impl UpstreamConfig {
    pub fn new(name: &str, variants: Vec<VariantConfig>) -> Self {
        Self {
            name: name.into(),
            prefix: format!("{:.1$}__", names::sanitize(name), names::MAX_PREFIX - 2),
            access: Access::default(),
            trust_annotations: true,
            is_pinned: true,
            enabled_tools: None,
            disabled_tools: HashSet::new(),
            tools: HashMap::new(),
            renamed: HashSet::new(),
            variants,
        }
    }

    /// Whether the tool with this name of the upstream's own is served at all.
    pub fn serves(&self, tool: &str) -> bool {
        self.enabled_tools.as_ref().is_none_or(|only| only.contains(tool)) && !self.disabled_tools.contains(tool)
    }

    /// Whether callers could know one of its tools or prompts by this name.
    pub fn may_have(&self, exposed: &str) -> bool {
        (exposed.starts_with(&self.prefix) && !self.is_builtin()) || self.renamed.contains(exposed)
    }

    /// Whether it is the one that lists the composites.
    pub fn is_builtin(&self) -> bool {
        self.variants.first().and_then(|variant| variant.replicas.first()).is_some_and(|server| server.is_builtin)
    }
}

impl VariantConfig {
    pub(super) fn only(backend: BackendConfig) -> Self {
        Self::of(vec![Arc::new(backend)])
    }

    pub fn of(replicas: Vec<Arc<BackendConfig>>) -> Self {
        Self { name: DEFAULT.into(), weight: 100, health_interval: None, replicas, weights: Vec::new() }
    }
}

pub(super) fn read(table: &Table<'_>) -> Option<UpstreamConfig> {
    let (is_on, before) = (table.read("enabled", Field::flag) != Some(false), table.own.around.count());
    let config = routing(table, variants(table, None));
    if !is_on {
        table.own.around.excuse(before);
    }
    is_on.then_some(config)
}

/// The settings that change nothing about a connection.
pub(super) fn routing(table: &Table<'_>, variants: Vec<VariantConfig>) -> UpstreamConfig {
    let mut config = UpstreamConfig::new(table.own.key, variants);
    table.set("prefix", &mut config.prefix, |field| {
        let form = format!("at most {} of the characters A-Z, a-z, 0-9, `_` and `-`", names::MAX_PREFIX);
        field.parsed(&form, |text| {
            (text.len() <= names::MAX_PREFIX && names::sanitize(text) == text).then(|| text.into())
        })
    });
    table.set("trust_annotations", &mut config.trust_annotations, Field::flag);
    table.set("pinned", &mut config.is_pinned, Field::flag);
    let names = |key| HashSet::from_iter(table.each(key, Field::text));
    (config.enabled_tools, config.disabled_tools) =
        (table.has("enabled_tools").then(|| names("enabled_tools")), names("disabled_tools"));
    config.access = auth::access(table);
    config
}

/// The variants of an upstream, with a tenant's name and settings laid over them if there are any.
pub(super) fn variants(upstream: &Table<'_>, tenant: Option<(&str, &Table<'_>)>) -> Vec<VariantConfig> {
    let mut weighted = vec![(DEFAULT, 100, None)];
    for table in upstream.tables("variants") {
        let weight =
            table.need("weight", |field| match field.number()? {
                weight if weight <= weighted[0].1 => Ok(weight),
                _ => Err(field
                    .fault("brings the weights above 100; they are percent, and the upstream itself gets the rest")),
            });
        if table.own.key == DEFAULT {
            table.report(table.fault("has the name of the upstream's own settings; choose another"));
        }
        weighted[0].1 -= weight.unwrap_or(0);
        weighted.push((table.own.key, weight.unwrap_or(0), Some(table)));
    }
    if let Some((_, own)) = tenant {
        let known: Vec<_> = weighted.iter().map(|(name, ..)| *name).collect();
        let named = own.read("variant", |field| {
            field.text().and_then(|name| field.refers("variant", &name, &known).map(|()| name))
        });
        // A tenant with a server of its own has no part in the canary of the common one.
        if let Some(chosen) = named.or((own.has("url") || own.has("command")).then(|| DEFAULT.into())) {
            weighted.retain(|(name, ..)| *name == chosen);
            weighted[0].1 = 100;
        }
    }
    let tenant = tenant.filter(|(_, own)| own.fields().any(|field| field.key != "variant"));
    let purpose = Purpose { upstream: upstream.own.key, tenant: tenant.map(|(name, _)| name) };
    let read = |(name, weight, own): &(&str, usize, Option<Table<'_>>)| {
        let layers: Vec<_> = [Some(upstream), own.as_ref(), tenant.map(|(_, own)| own)].into_iter().flatten().collect();
        let mut node = merged(&layers, tenant.is_some());
        let top = layers[layers.len() - 1];
        let health_interval = top.with(&node).ok()?.read("health_interval", Field::duration);
        node.remove(&["health_interval"]);
        let replicas = replicas(purpose, &top.with(&node).ok()?)?;
        let health_interval = health_interval.or((replicas.len() > 1).then_some(Duration::from_secs(10)));
        Some(VariantConfig { name: (*name).into(), weight: *weight, health_interval, ..VariantConfig::of(replicas) })
    };
    weighted.iter().filter_map(read).collect()
}

/// The keys that describe a connection. A layer that changes the kind of server drops those of the
/// other kind. A tenant's own server inherits none of either, since they hold the common credentials.
fn merged(layers: &[&Table<'_>], ends_in_tenant: bool) -> Node {
    let mut node = layers[0].own.node.clone();
    for (index, layer) in layers.iter().enumerate().skip(1) {
        let is_tenant = ends_in_tenant && index + 1 == layers.len();
        for (own, foreign) in [(COMMAND, URL), (URL, COMMAND)] {
            if layer.has(own[0][0].0) {
                node.remove(&keys::names(&[foreign, if is_tenant { own } else { &[] }].concat()));
            }
        }
        let headers = layer.members("headers");
        headers.iter().for_each(|header| node.remove_header(header.key));
        // Otherwise the inherited credentials would step in when the layer's own are refused.
        if layer.has("auth") || headers.iter().any(|header| header.key.eq_ignore_ascii_case("authorization")) {
            node.remove(&["auth"]);
            node.remove_header("authorization");
        }
        node.overlay(layer.own.node);
    }
    node.remove(&keys::names(&[OF_ROUTE, OF_TRUST, ACCESS]));
    node.remove(&["weight", "variant"]);
    node
}

fn replicas(purpose: Purpose<'_>, table: &Table<'_>) -> Option<Vec<Arc<BackendConfig>>> {
    let place = target::place(table)?;
    let (foreign, places) = match place.key {
        "url" => (keys::names(COMMAND), place.one_or_many()),
        _ => (keys::names(URL), vec![place.clone()]),
    };
    for stray in foreign.iter().filter_map(|key| table.get(key)) {
        table.report(stray.fault(&format!("goes with `{}`, not with `{}`; remove it", foreign[0], place.key)));
    }
    if places.is_empty() {
        table.report(place.fault("is empty; list at least one endpoint"));
    }
    Some(places.iter().map(|place| Arc::new(backend::read(purpose, table, place))).collect())
}
