//! A number of places, of which no tenant can take them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::{Error, ErrorKind, Result};

/// How many tenants without a place are remembered.
const IDLE_TENANTS: usize = 4096;

/// A bound on how many of something there are, in total and for each tenant. Clones share it.
///
/// ```
/// let quota = toolbus_core::Quota::new("sessions", "max_sessions", 2, 50);
/// let _place = quota.take(Some("acme"))?;
/// assert!(quota.take(Some("acme")).is_err() && quota.take(Some("globex")).is_ok());
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quota(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    what: &'static str,
    setting: &'static str,
    limit: usize,
    share: usize,
    taken: AtomicUsize,
    /// Each place of a tenant holds a clone. Only a tenant's first place writes here, so calls do not wait for each other.
    tenants: RwLock<HashMap<String, Arc<()>>>,
}

/// One of a [`Quota`]'s places, until it is dropped.
///
/// ```
/// let quota = toolbus_core::Quota::new("sessions", "max_sessions", 2, 50);
/// let place: toolbus_core::Place = quota.take(None)?;
/// drop(place);
/// assert_eq!(quota.taken(), 0);
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[must_use]
pub struct Place(Quota, Option<Arc<()>>);

impl Quota {
    /// `limit` places for `what`, of which one tenant gets at most `percent`. A refusal names `setting`.
    pub fn new(what: &'static str, setting: &'static str, limit: usize, percent: usize) -> Self {
        let share = limit.saturating_mul(percent.min(100)).div_ceil(100);
        Self(Arc::new(Shared { what, setting, limit, share, taken: 0.into(), tenants: RwLock::default() }))
    }

    /// How many places are taken.
    pub fn taken(&self) -> usize {
        self.0.taken.load(Relaxed)
    }

    /// Takes a place. A caller without a tenant is held only to the total.
    pub fn take(&self, tenant: Option<&str>) -> Result<Place> {
        let Shared { what, setting, limit, share, taken, tenants } = &*self.0;
        if taken.fetch_update(Relaxed, Relaxed, |now| (now < *limit).then_some(now + 1)).is_err() {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("there are already {limit} {what}, which is the limit (`{setting}`)"),
            ));
        }
        let mut place = Place(self.clone(), None);
        let Some(tenant) = tenant.filter(|_| share < limit) else { return Ok(place) };
        let known = tenants.read().get(tenant).cloned();
        let own = place.1.insert(known.unwrap_or_else(|| self.admit(tenant)));
        if Arc::strong_count(own) - 1 > *share {
            let message = format!("this tenant already has its share of the {what} (`{setting}`, `tenant_share`)");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(place)
    }

    fn admit(&self, tenant: &str) -> Arc<()> {
        let mut tenants = self.0.tenants.write();
        if tenants.len() > 2 * self.taken() + IDLE_TENANTS {
            tenants.retain(|_, own| Arc::strong_count(own) > 1);
        }
        tenants.entry(tenant.into()).or_default().clone()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.taken.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenant_gets_its_whole_share_and_leaves_the_rest() {
        let quota = Quota::new("calls", "max", 100, 30);
        for _ in 0..2 {
            let all = |tenant| Vec::from_iter(std::iter::from_fn(|| quota.take(tenant).ok()));
            let held = [Some("a"), Some("b"), None].map(all);
            assert_eq!(held.each_ref().map(Vec::len), [30, 30, 40]);
        }
        assert_eq!(quota.taken(), 0);
    }

    #[test]
    fn only_tenants_without_a_place_are_forgotten() {
        let quota = Quota::new("calls", "max", 2, 50);
        let _held = quota.take(Some("a")).unwrap();
        (0..3 * IDLE_TENANTS).for_each(|tenant| drop(quota.take(Some(&tenant.to_string())).unwrap()));
        assert!(quota.0.tenants.read().len() < 2 * IDLE_TENANTS && quota.take(Some("a")).is_err());
    }
}
