//! One config in force. A reload builds the next with the same code, and swaps it in.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use crate::audit::Audit;
use crate::catalog::{Kind, Offer, Views, digest};
use crate::registry::Found;
use crate::upstream::{Fleet, Setting, Upstream};
use crate::{Config, composite};

pub(crate) struct Generation {
    pub config: Arc<Config>,
    pub upstreams: Vec<Arc<Upstream>>,
    /// For each tenant, its own form of some upstreams, by their index.
    pub own: Vec<HashMap<usize, Arc<Upstream>>>,
    /// Whether any tool has `claims` of its own.
    pub has_tool_claims: bool,
    pub views: Views,
    pub audit: Option<Arc<Audit>>,
    /// A digest of the offers at the last review.
    reviewed: AtomicU64,
    composites_settled: OnceCell<()>,
}

impl Generation {
    /// Servers that the fleet already runs go on as they are, and the others start.
    pub fn new(
        config: Arc<Config>,
        found: &Found,
        audit: Option<Arc<Audit>>,
        fleet: &Fleet,
        previous: Option<&Self>,
    ) -> Self {
        let before: HashMap<_, _> = previous.iter().flat_map(|it| &it.upstreams).map(|it| (it.name(), &**it)).collect();
        let configs = [config.upstreams.clone(), found.upstreams(&config)].concat();
        let (pins, startup_wait) = (config.pins.as_ref(), config.startup_wait);
        let setting = |name, tenant| Setting {
            fleet,
            pins,
            rules: &config.rules,
            startup_wait,
            tenant,
            previous: before.get(name).copied(),
        };
        let upstreams =
            configs.iter().map(|it| Upstream::new(it, &found.expand(&it.variants), setting(&it.name, None))).collect();
        let own = config.tenants.iter().flat_map(|tenants| &tenants.all).map(|tenant| {
            let changed = config.upstreams.iter().enumerate().filter_map(|(index, common)| {
                let variants = tenant.upstreams.get(&common.name)?;
                Some((
                    index,
                    Upstream::new(common, &found.expand(variants), setting(&common.name, Some(&*tenant.name))),
                ))
            });
            changed.collect()
        });
        let has_tool_claims = configs.iter().flat_map(|it| it.tools.values()).any(|tool| tool.access.hides());
        let generation = Self {
            own: own.collect(),
            upstreams,
            has_tool_claims,
            views: Views::new(),
            reviewed: 0.into(),
            composites_settled: OnceCell::new(),
            audit,
            config,
        };
        generation.review();
        generation
    }

    /// Waits until each upstream is up or down, or `startup_wait` has passed.
    pub async fn settled(&self) {
        let variants = self.upstreams.iter().flat_map(|upstream| &upstream.variants);
        join_all(Vec::from_iter(variants.map(|variant| variant.settled()))).await;
    }

    /// So that the first list has the annotations which follow from the steps' tools.
    pub async fn composites_settled(&self) {
        let settle = async || {
            self.settled().await;
            self.declare_composites();
        };
        self.composites_settled.get_or_init(settle).await;
    }

    fn declare_composites(&self) {
        for own in self.upstreams.iter().filter(|upstream| upstream.config.is_builtin()) {
            own.replicas().for_each(|server| server.declare(composite::declarations(own, &self.upstreams)));
        }
    }

    /// Makes the offers before a caller needs them, and logs what is wrong with them.
    pub fn review(&self) {
        self.declare_composites();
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
