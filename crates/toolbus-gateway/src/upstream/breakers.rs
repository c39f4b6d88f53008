//! A breaker for each instance, and for each tenant where callers share a connection. So calls that crash or
//! hang pause nobody else's.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use toolbus::{Breaker, Context, Principal};

use super::pool::{Owner, Pool, Requester};

const KEPT: NonZero<usize> = NonZero::new(4096).expect("it is not 0");

pub(crate) struct Breakers {
    pool: Option<Arc<Pool>>,
    failures: usize,
    cooldown: Duration,
    /// For callers in no tenant.
    common: Arc<Breaker>,
    of_tenants: Mutex<LruCache<String, Arc<Breaker>>>,
    of_instances: Mutex<LruCache<Owner, Arc<Breaker>>>,
}

impl Breakers {
    pub(super) fn new(pool: Option<Arc<Pool>>, failures: usize, cooldown: Duration) -> Self {
        let (of_tenants, of_instances) = (Mutex::new(LruCache::sparse(KEPT)), Mutex::new(LruCache::sparse(KEPT)));
        Self { pool, failures, cooldown, common: Breaker::new(failures, cooldown).into(), of_tenants, of_instances }
    }

    pub(super) fn is_open(&self, caller: &Requester) -> bool {
        let owner = self.pool.as_ref().and_then(|pool| pool.breaker_owner(caller));
        match (&owner, caller.principal().and_then(Principal::tenant)) {
            (Some(owner), _) => self.of_instances.lock().peek(owner).is_some_and(|breaker| breaker.is_open()),
            (None, Some(tenant)) => self.of_tenants.lock().peek(tenant).is_some_and(|breaker| breaker.is_open()),
            (None, None) => self.common.is_open(),
        }
    }

    /// An instance's does not count, since its owner may never call again.
    pub fn is_any_open(&self) -> bool {
        self.common.is_open() || self.of_tenants.lock().iter().any(|(_, breaker)| breaker.is_open())
    }

    pub fn reset(&self) {
        self.common.reset();
        self.of_tenants.lock().clear();
        self.of_instances.lock().clear();
    }

    pub(super) fn of(&self, context: &Context) -> Arc<Breaker> {
        let new = || Arc::new(Breaker::new(self.failures, self.cooldown));
        let owner = self.pool.as_ref().and_then(|pool| pool.breaker_owner(&context.into()));
        match (owner, context.snapshot().tenant()) {
            (Some(owner), _) => self.of_instances.lock().get_or_insert(owner, new).clone(),
            (None, Some(tenant)) => self.of_tenants.lock().get_or_insert_ref(tenant, new).clone(),
            (None, None) => self.common.clone(),
        }
    }
}
