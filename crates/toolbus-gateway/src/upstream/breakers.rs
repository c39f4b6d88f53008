//! A breaker for each tenant, so that one whose calls crash or hang pauses no other's.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use toolbus::{BoxFuture, Breaker, Filter, Next, Payload, Principal, Request, Result};

const KEPT: NonZero<usize> = NonZero::new(4096).expect("it is not 0");

pub(crate) struct Breakers {
    failures: usize,
    cooldown: Duration,
    /// For callers in no tenant.
    common: Breaker,
    of_tenants: Mutex<LruCache<String, Arc<Breaker>>>,
}

impl Breakers {
    pub fn new(failures: usize, cooldown: Duration) -> Self {
        Self {
            failures,
            cooldown,
            common: Breaker::new(failures, cooldown),
            of_tenants: Mutex::new(LruCache::sparse(KEPT)),
        }
    }

    pub fn is_open(&self, caller: Option<&Principal>) -> bool {
        match caller.and_then(Principal::tenant) {
            Some(tenant) => self.of_tenants.lock().peek(tenant).is_some_and(|breaker| breaker.is_open()),
            None => self.common.is_open(),
        }
    }

    pub fn is_any_open(&self) -> bool {
        self.common.is_open() || self.of_tenants.lock().iter().any(|(_, breaker)| breaker.is_open())
    }

    pub fn reset(&self) {
        self.common.reset();
        self.of_tenants.lock().clear();
    }
}

impl Filter for Breakers {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        let Some(tenant) = request.context.snapshot().tenant() else { return self.common.call(request, next) };
        let new = || Arc::new(Breaker::new(self.failures, self.cooldown));
        let own = self.of_tenants.lock().get_or_insert_ref(tenant, new).clone();
        Box::pin(async move { own.call(request, next).await })
    }
}
