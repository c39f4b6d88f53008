//! One config in force. A reload builds the next with the same code, and swaps it in.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Config;
use crate::audit::Audit;
use crate::catalog::{Kind, Offer, Views, digest};
use crate::upstream::{Fleet, Setting, Upstream};

pub(crate) struct Generation {
    pub config: Config,
    pub upstreams: Vec<Arc<Upstream>>,
    /// For each tenant, its own form of some upstreams, by their index.
    pub own: Vec<HashMap<usize, Arc<Upstream>>>,
    /// Whether any tool has `claims` of its own.
    pub has_tool_claims: bool,
    pub views: Views,
    pub audit: Option<Arc<Audit>>,
    /// A digest of the offers at the last review.
    reviewed: AtomicU64,
}

impl Generation {
    /// Servers that the fleet already runs go on as they are, and the others start.
    pub fn new(config: Config, audit: Option<Arc<Audit>>, fleet: &Fleet, previous: Option<&Self>) -> Self {
        let before: HashMap<_, _> = previous.iter().flat_map(|it| &it.upstreams).map(|it| (it.name(), &**it)).collect();
        let (pins, startup_wait) = (config.pins.as_ref(), config.startup_wait);
        let setting = |name, tenant| Setting { fleet, pins, startup_wait, tenant, previous: before.get(name).copied() };
        let upstreams =
            config.upstreams.iter().map(|it| Upstream::new(it, &it.variants, setting(&it.name, None))).collect();
        let own = config.tenants.iter().flat_map(|tenants| &tenants.all).map(|tenant| {
            let changed = config.upstreams.iter().enumerate().filter_map(|(index, common)| {
                let variants = tenant.upstreams.get(&common.name)?;
                Some((index, Upstream::new(common, variants, setting(&common.name, Some(&*tenant.name)))))
            });
            changed.collect()
        });
        let has_tool_claims = config.upstreams.iter().flat_map(|it| it.tools.values()).any(|tool| tool.access.hides());
        let generation = Self {
            own: own.collect(),
            upstreams,
            has_tool_claims,
            views: Views::new(),
            reviewed: 0.into(),
            audit,
            config,
        };
        generation.review();
        generation
    }

    /// Makes the offers before a caller needs them, and logs what is wrong with them.
    pub fn review(&self) {
        let mut offers = Vec::new();
        for upstream in &self.upstreams {
            let listings = upstream.variants.iter().filter_map(|variant| variant.kept(None));
            offers.extend(listings.map(|listing| (upstream, upstream.offer_of(&listing))));
        }
        let state =
            digest(Vec::from_iter(offers.iter().map(|(upstream, offer)| (offer.id, upstream.status().is_up()))));
        if self.reviewed.swap(state, Ordering::Relaxed) == state {
            return;
        }
        self.review_patterns(&offers);
        for kind in [Kind::Tool, Kind::Prompt] {
            let mut owners = HashMap::new();
            for (upstream, item) in
                offers.iter().flat_map(|(it, offer)| offer.items(kind).iter().map(move |item| (*it, item)))
            {
                let first = *owners.entry(&item.exposed).or_insert(upstream);
                if !Arc::ptr_eq(first, upstream) {
                    upstream.note(format!(
                        "the {} {:?} is set aside, since {first} has the name {:?} too; give one of them another `prefix`",
                        kind.noun(),
                        item.entry.id,
                        item.exposed,
                    ));
                }
            }
        }
    }

    /// A misspelled exclusion or rule would let through what it was meant to stop.
    fn review_patterns(&self, offers: &[(&Arc<Upstream>, Arc<Offer>)]) {
        let mut names = HashMap::<&str, (&Upstream, Vec<&str>)>::new();
        for (upstream, offer) in offers.iter().filter(|(upstream, _)| upstream.status().is_up()) {
            let items = offer.items(Kind::Tool).iter().chain(offer.items(Kind::Prompt));
            names.entry(upstream.name()).or_insert((upstream, Vec::new())).1.extend(items.map(|item| &*item.entry.id));
        }
        let toolsets = self.config.tenants.iter().flat_map(|tenants| &tenants.toolsets);
        let granting = toolsets.map(|set| (format!("the toolset {:?}", set.name), &set.patterns[Kind::Tool as usize]));
        let ruling =
            self.config.rules.iter().filter_map(|rule| Some((format!("the rule {}", rule.name), rule.tools.as_ref()?)));
        for (owner, patterns) in granting.chain(ruling) {
            for pattern in patterns.iter().filter(|pattern| !pattern.name().contains(':') && pattern.name() != "*") {
                let Some((upstream, names)) = pattern.upstream().and_then(|name| names.get(name)) else { continue };
                if !names.iter().any(|name| pattern.fits(name)) {
                    upstream.note(format!(
                        "{pattern} in {owner} fits none of its tools; use the upstream's own name for one"
                    ));
                }
            }
        }
    }
}
