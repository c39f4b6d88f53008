//! An upstream: its variants, their replicas, and what they offer under the config's names.

mod backend;
mod breakers;
mod feed;
mod fleet;
mod instance;
mod pool;
mod status;
mod supervisor;
mod unfinished;
mod variant;

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::Instant;
use toolbus::toolkit::Entry;
use toolbus::{BoxFuture, Handler, Payload, Principal, Request, Result};

use self::backend::{Backend, Role};
use self::feed::Feeds;
pub(crate) use self::fleet::{Fleet, Replica};
pub use self::status::Status;
pub(crate) use self::variant::Variant;
use crate::catalog::{Listing, Offer};
use crate::config::{Listed, UpstreamConfig, VariantConfig};
use crate::pins::Pins;
use crate::policy::Rule;

const NOT_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Past this many, the notes that were logged are forgotten.
const MAX_NOTES: usize = 10_000;

pub(crate) struct Upstream {
    pub config: Arc<UpstreamConfig>,
    /// What a URI starts with when it names this upstream.
    pub uri_prefix: String,
    /// At least one has a weight.
    pub variants: Vec<Variant>,
    pins: Option<Arc<Pins>>,
    rules: Arc<[Rule]>,
    /// One for each listing that still exists.
    offers: Mutex<Vec<Arc<Offer>>>,
    notes: Mutex<HashSet<String>>,
    feeds: Feeds,
}

/// What an upstream is built with, besides its config.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub fleet: &'a Fleet,
    pub pins: Option<&'a Arc<Pins>>,
    pub rules: &'a Arc<[Rule]>,
    pub startup_wait: Duration,
    pub tenant: Option<&'a str>,
    /// The upstream of that name in the config before.
    pub previous: Option<&'a Upstream>,
}

impl Upstream {
    pub fn new(config: &Arc<UpstreamConfig>, variants: &[VariantConfig], setting: Setting<'_>) -> Arc<Self> {
        let variant = |variant: &VariantConfig| {
            // A changed server lists what the old one did until it has answered, so that no list flickers.
            let inherited = setting.previous.and_then(|previous| {
                let namesake = previous.variants.iter().find(|old| old.name == variant.name);
                namesake.unwrap_or(&previous.variants[0]).replicas.iter().find_map(|old| old.listing.load_full())
            });
            let prepare = |backend: &mut Backend| match &inherited {
                Some(listing) if backend.config.listed == Listed::Always => {
                    backend.listing.store(Some(listing.clone()))
                }
                _ => backend.patient_until = Instant::now() + setting.startup_wait,
            };
            let replicas = variant.replicas.iter().enumerate().map(|(index, replica)| {
                let details = [
                    setting.tenant.filter(|_| replica.is_one_tenants).map(|name| format!("tenant {name:?}")),
                    (config.variants.len() > 1).then(|| format!("variant {:?}", variant.name)),
                    (variant.replicas.len() > 1).then(|| format!("replica {}", index + 1)),
                ];
                let details = Vec::from_iter(details.into_iter().flatten()).join(", ");
                let detail = if details.is_empty() { details } else { format!(" ({details})") };
                let role = Role { detail, health_interval: variant.health_interval };
                setting.fleet.enlist(&config.name, replica, role, prepare)
            });
            let (name, weights) = (variant.name.clone(), variant.weights.clone());
            Variant { name, weight: variant.weight, replicas: replicas.collect(), weights }
        };
        Arc::new(Self {
            config: config.clone(),
            uri_prefix: format!("toolbus://{}/", utf8_percent_encode(&config.name, NOT_IN_HOST)),
            variants: variants.iter().map(variant).collect(),
            pins: setting.pins.filter(|_| config.is_pinned).cloned(),
            rules: setting.rules.clone(),
            offers: Mutex::default(),
            notes: Mutex::default(),
            feeds: Feeds::default(),
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.config.name
    }

    pub fn qualify(&self, uri: &str) -> String {
        format!("{}{uri}", self.uri_prefix)
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.variants.iter().flat_map(|variant| &variant.replicas)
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

    /// What one of its variants offers a caller.
    pub async fn offer(&self, variant: &Variant, caller: Option<&Principal>) -> Option<Arc<Offer>> {
        Some(self.offer_of(&variant.listing(caller).await?))
    }

    pub fn offer_of(&self, listing: &Arc<Listing>) -> Arc<Offer> {
        let mut offers = self.offers.lock();
        if let Some(offer) = offers.iter().find(|offer| offer.listing.as_ptr() == Arc::as_ptr(listing)) {
            return offer.clone();
        }
        let offer =
            Arc::new(Offer::new(listing, &self.config, self.pins.as_deref(), &self.rules, &mut |note| self.note(note)));
        offers.retain(|offer| offer.listing.strong_count() > 0);
        offers.push(offer.clone());
        offer
    }

    /// How a tool differs from its pin.
    pub fn objection(&self, tool: &Entry) -> Option<String> {
        self.pins.as_ref()?.objection(self.name(), tool)
    }

    /// Some of the warnings under this config.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.notes.lock();
        BTreeSet::from_iter(notes.iter()).into_iter().take(50).cloned().collect()
    }

    /// Logs a warning, once for each config.
    pub fn note(&self, note: String) {
        let mut notes = self.notes.lock();
        if notes.len() >= MAX_NOTES {
            notes.clear();
        }
        if !notes.contains(&note) {
            tracing::warn!(parent: None, "{self}: {note}");
            notes.insert(note);
        }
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
