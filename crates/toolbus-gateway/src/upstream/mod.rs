//! Reaching servers. An upstream has variants, a variant has hosts, and a host has a pool of connections.

mod attempts;
mod breakers;
pub(crate) mod connector;
mod credentials;
pub(crate) mod discovery;
mod feed;
mod fleet;
mod homes;
mod host;
mod listing;
mod outage;
mod pool;
mod route;
mod sandbox;
mod saved;
mod status;
mod supervisor;
mod unfinished;
mod variant;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use toolbus::{BoxFuture, Handler, Payload, Principal, Request, Result};

pub(crate) use self::credentials::{Account, Accounts, Secret, Slot, person};
use self::feed::Feeds;
pub(crate) use self::fleet::Fleet;
use self::fleet::HostRef;
pub(crate) use self::host::Awaited;
use self::host::{Host, Role};
pub(crate) use self::listing::{LISTS, Listing, SKILL_LIST};
pub(crate) use self::pool::{RESTARTED, Requester};
pub(crate) use self::route::{Route, Routes, Sent};
pub(crate) use self::status::Health;
pub use self::status::Status;
pub(crate) use self::variant::Variant;
use crate::config::{Listed, UpstreamConfig, VariantConfig};

pub(crate) struct Upstream {
    name: Arc<str>,
    /// At least one has a weight.
    pub variants: Vec<Variant>,
    feeds: Feeds,
}

/// What an upstream is built with, besides its config.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub fleet: &'a Fleet,
    pub startup_wait: Duration,
    pub tenant: Option<&'a str>,
    /// The upstream of that name in the config before.
    pub previous: Option<&'a Upstream>,
}

impl Upstream {
    /// Hosts that the fleet already runs go on as they are, and the others start.
    pub fn new(config: &UpstreamConfig, variants: &[VariantConfig], setting: Setting<'_>) -> Arc<Self> {
        let name = &config.source.name;
        let variant = |variant: &VariantConfig| {
            // A changed server lists what the old one did until it has answered, so that no list flickers.
            let inherited = setting.previous.and_then(|previous| {
                let namesake = previous.variants.iter().find(|old| old.name == variant.name);
                namesake.unwrap_or(&previous.variants[0]).hosts.iter().find_map(|old| old.listing.load_full())
            });
            let prepare = |host: &mut Host| match &inherited {
                Some(listing) if host.config.listed == Listed::Always => host.listing.store(Some(listing.clone())),
                _ => *host.awaited_until.get_mut() = Instant::now() + setting.startup_wait,
            };
            let hosts = variant.hosts.iter().enumerate().map(|(index, host)| {
                let details = [
                    setting.tenant.filter(|_| host.is_one_tenants).map(|name| format!("tenant {name:?}")),
                    (config.variants.len() > 1).then(|| format!("variant {:?}", variant.name)),
                    (variant.hosts.len() > 1).then(|| format!("replica {}", index + 1)),
                ];
                let details = Vec::from_iter(details.into_iter().flatten()).join(", ");
                let detail = if details.is_empty() { details } else { format!(" ({details})") };
                let role = Role { detail, health_interval: variant.health_interval };
                setting.fleet.enlist(name, host, role, prepare)
            });
            let (name, weights) = (variant.name.clone(), variant.weights.clone());
            Variant { name, weight: variant.weight, hosts: hosts.collect(), weights }
        };
        Arc::new(Self { name: name.clone(), variants: variants.iter().map(variant).collect(), feeds: Feeds::default() })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostRef> {
        self.variants.iter().flat_map(|variant| &variant.hosts)
    }

    /// The variant that a caller is on. Raising one weight moves callers only toward that variant.
    pub fn variant(&self, caller: Option<&Principal>) -> &Variant {
        if let [only] = &self.variants[..] {
            return only;
        }
        let score = |variant: &Variant| {
            variant::weighted(
                variant::draw(caller, &[self.name().as_bytes(), variant.name.as_bytes()]),
                variant.weight as f64,
            )
        };
        let scored = self.variants.iter().map(|variant| (score(variant), variant));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(&self.variants[0], |(_, variant)| variant)
    }
}

impl Handler for Upstream {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move { self.variant(request.context.principal()).send(request).await.0 })
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upstream `{}`", self.name().escape_debug())
    }
}
