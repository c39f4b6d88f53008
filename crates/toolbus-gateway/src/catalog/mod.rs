//! Everything that the upstreams offer, merged into one immutable snapshot.

pub(crate) mod names;
mod offer;
mod resources;
mod snapshot;
mod views;

use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use toolbus::toolkit::{Access, Hub};
use toolbus::types::Implementation;
use toolbus::{Limits, Method};

pub(crate) use self::offer::{Item, Offer};
pub(crate) use self::resources::Claim;
pub(crate) use self::snapshot::Snapshot;
use crate::upstream::Upstream;

pub(crate) const LISTS: [Method; 4] = toolbus::toolkit::Catalog::LISTS;

pub(crate) struct Catalog {
    pub upstreams: Vec<Arc<Upstream>>,
    pub snapshot: ArcSwap<Snapshot>,
    pub hub: Hub,
    pub limits: Limits,
    pub info: Implementation,
    offers: Mutex<Vec<Arc<Offer>>>,
    is_same_for_all: bool,
    views: views::Views,
}

impl Catalog {
    pub fn new(upstreams: Vec<Arc<Upstream>>, limits: Limits) -> Self {
        let info = Implementation::new("toolbus", env!("CARGO_PKG_VERSION"));
        let offers = vec![Arc::default(); upstreams.len()];
        let snapshot = ArcSwap::from_pointee(Snapshot::new(&upstreams, &offers, &info, &limits));
        let differs = |upstream: &Arc<Upstream>| {
            upstream.config.lists_by_caller || upstream.config.conditions().any(Access::hides)
        };
        let (is_same_for_all, views) = (!upstreams.iter().any(differs), views::Views::new());
        Self {
            upstreams,
            snapshot,
            hub: Hub::default(),
            limits,
            info,
            offers: Mutex::new(offers),
            is_same_for_all,
            views,
        }
    }

    /// Changes one upstream's offer. Subscriptions hear only of the lists that now read differently.
    pub fn update(&self, index: usize, change: impl FnOnce(&mut Offer)) {
        let mut offers = self.offers.lock();
        change(Arc::make_mut(&mut offers[index]));
        let snapshot = Arc::new(Snapshot::new(&self.upstreams, &offers, &self.info, &self.limits));
        let previous = self.snapshot.swap(snapshot.clone());
        let reported: HashSet<_> = previous.notes.iter().collect();
        for note in snapshot.notes.iter().filter(|note| !reported.contains(note)) {
            tracing::warn!(parent: None, "{note}");
        }
        snapshot.changes(&previous).iter().for_each(|change| self.hub.publish(change));
    }
}
