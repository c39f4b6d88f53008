//! The catalog as one caller sees it, where that is not the same for all.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use toolbus::{Context, Principal};

use super::{Catalog, Offer, Snapshot};

/// How long a request waits for an upstream's lists for its caller.
const PATIENCE: Duration = Duration::from_secs(10);
const KEPT: NonZero<usize> = NonZero::new(1024).expect("it is not 0");

pub(super) struct Views(Mutex<LruCache<Option<Principal>, View>>);

/// A snapshot, and what it was made from.
struct View {
    caller: Option<Principal>,
    offers: Vec<Arc<Offer>>,
    snapshot: Arc<Snapshot>,
}

impl Views {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(KEPT)))
    }
}

impl Catalog {
    pub async fn view(&self, context: &Context) -> Arc<Snapshot> {
        if self.is_same_for_all { self.snapshot.load_full() } else { Box::pin(self.own_view(context)).await }
    }

    async fn own_view(&self, context: &Context) -> Arc<Snapshot> {
        let (shared, caller) = (self.snapshot.load_full(), context.principal());
        let offers = join_all(self.upstreams.iter().zip(&shared.offers).map(async |(upstream, offer)| {
            match upstream.config.lists_by_caller && upstream.config.access.shows(caller) {
                true => upstream.offer_for(context, PATIENCE).await.unwrap_or(offer.clone()),
                false => offer.clone(),
            }
        }));
        let offers = offers.await;
        // The same caller may come with another token, and so with other claims.
        let sees_the_same = |earlier: Option<&Principal>| {
            self.upstreams
                .iter()
                .flat_map(|upstream| upstream.config.conditions())
                .all(|access| access.shows(earlier) == access.shows(caller))
        };
        let is_current = |view: &&View| {
            sees_the_same(view.caller.as_ref()) && view.offers.iter().zip(&offers).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        if let Some(view) = self.views.0.lock().get(&caller.cloned()).filter(is_current) {
            return view.snapshot.clone();
        }
        let visible =
            self.upstreams.iter().zip(&offers).map(|(upstream, offer)| match upstream.config.access.shows(caller) {
                true => Arc::new(offer.filtered(|item| item.access.shows(caller))),
                false => Arc::default(),
            });
        let snapshot = Arc::new(Snapshot::new(&self.upstreams, &Vec::from_iter(visible), &self.info, &self.limits));
        self.views.0.lock().put(caller.cloned(), View { caller: caller.cloned(), offers, snapshot: snapshot.clone() });
        snapshot
    }
}
