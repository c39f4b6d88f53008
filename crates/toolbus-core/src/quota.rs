//! A number of places, of which no tenant can take them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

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
    /// Half a share is handed out without noting to whom, so that light use takes no lock.
    unnoted: AtomicUsize,
    noted: Mutex<HashMap<String, usize>>,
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
pub struct Place(Quota, Holder);

enum Holder {
    NoTenant,
    Unnoted,
    Noted(String),
}

fn raise(count: &AtomicUsize, limit: usize) -> bool {
    count.fetch_update(Relaxed, Relaxed, |now| (now < limit).then_some(now + 1)).is_ok()
}

impl Quota {
    /// `limit` places for `what`, of which one tenant gets at most `percent`. A refusal names `setting`.
    pub fn new(what: &'static str, setting: &'static str, limit: usize, percent: usize) -> Self {
        let (share, (taken, unnoted, noted)) =
            (limit.saturating_mul(percent.min(100)).div_ceil(100), Default::default());
        Self(Arc::new(Shared { what, setting, limit, share, taken, unnoted, noted }))
    }

    /// How many places are taken.
    pub fn taken(&self) -> usize {
        self.0.taken.load(Relaxed)
    }

    /// Takes a place. A caller without a tenant is held only to the total.
    pub fn take(&self, tenant: Option<&str>) -> Result<Place> {
        let Shared { what, setting, limit, share, taken, unnoted, noted } = &*self.0;
        if !raise(taken, *limit) {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("there are already {limit} {what}, which is the limit (`{setting}`)"),
            ));
        }
        let mut place = Place(self.clone(), Holder::NoTenant);
        let Some(tenant) = tenant.filter(|_| share < limit) else { return Ok(place) };
        if raise(unnoted, share / 2) {
            place.1 = Holder::Unnoted;
            return Ok(place);
        }
        let held = *noted.lock().entry(tenant.into()).and_modify(|held| *held += 1).or_insert(1);
        place.1 = Holder::Noted(tenant.into());
        if held > share - share / 2 {
            let message = format!("this tenant already has its share of the {what} (`{setting}`, `tenant_share`)");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let shared = &self.0.0;
        shared.taken.fetch_sub(1, Relaxed);
        match &self.1 {
            Holder::NoTenant => {}
            Holder::Unnoted => _ = shared.unnoted.fetch_sub(1, Relaxed),
            Holder::Noted(tenant) => {
                let mut noted = shared.noted.lock();
                match noted.get_mut(tenant) {
                    Some(held @ 2..) => *held -= 1,
                    _ => _ = noted.remove(tenant),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tenant_gets_its_share_and_leaves_the_rest() {
        let quota = super::Quota::new("calls", "max", 100, 30);
        for _ in 0..2 {
            let all = |tenant| Vec::from_iter(std::iter::from_fn(|| quota.take(tenant).ok()));
            let held = [Some("a"), Some("b"), None].map(all);
            assert_eq!(held.each_ref().map(Vec::len), [30, 15, 55]);
        }
        assert!(quota.taken() == 0 && quota.0.noted.lock().is_empty());
    }
}
