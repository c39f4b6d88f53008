//! Counting what is in use. Every limit on how many of something there are at once is built on this.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;

/// How many accounts without a permit are remembered.
const IDLE_ACCOUNTS: usize = 4096;

/// Hands out permits, and counts those that each account holds. The limit comes with each request, so it
/// can change while permits are out.
///
/// ```
/// let limiter = toolbus_core::Limiter::default();
/// let _permit = limiter.acquire("acme", 1).expect("it is the first");
/// assert!(limiter.acquire("acme", 1).is_none() && limiter.acquire("globex", 1).is_some());
/// ```
#[derive(Debug, Default)]
pub struct Limiter(RwLock<Accounts>);

/// Only an account's first permit writes here, so calls do not wait for each other.
#[derive(Debug, Default)]
struct Accounts {
    counts: HashMap<String, Count>,
    /// How many were in use at the last sweep.
    busy: usize,
}

/// How many permits one account holds. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Count(Arc<AtomicUsize>);

/// It counts toward its limits until it is dropped. The default counts toward none.
///
/// ```
/// let quota = toolbus_core::Quota::new("sessions", "max_sessions", 2, 50);
/// let permit: toolbus_core::Permit = quota.take(None)?;
/// drop(permit);
/// assert_eq!(quota.taken(), 0);
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Permit {
    count: Option<Count>,
    /// That of a wider limit, which it counts toward too.
    outer: Option<Count>,
    /// How many its account held when it was taken.
    pub(crate) before: usize,
}

impl Limiter {
    /// A permit, unless the account already holds `limit`.
    pub fn acquire(&self, account: &str, limit: usize) -> Option<Permit> {
        let known = self.0.read().counts.get(account).cloned();
        known.unwrap_or_else(|| self.open(account)).acquire(limit)
    }

    fn open(&self, account: &str) -> Count {
        let Accounts { counts, busy } = &mut *self.0.write();
        if counts.len() > 2 * *busy + IDLE_ACCOUNTS {
            counts.retain(|_, count| Arc::strong_count(&count.0) > 1);
            *busy = counts.len();
        }
        counts.entry(account.into()).or_default().clone()
    }
}

impl Count {
    pub fn acquire(self, limit: usize) -> Option<Permit> {
        let before = self.0.fetch_update(Relaxed, Relaxed, |held| (held < limit).then_some(held + 1)).ok()?;
        Some(Permit { count: Some(self), outer: None, before })
    }

    pub fn held(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Permit {
    /// One permit that stands for this and for `outer`.
    pub(crate) fn within(mut self, mut outer: Self) -> Self {
        self.outer = outer.count.take();
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for count in self.count.iter().chain(&self.outer) {
            count.0.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_accounts_without_a_permit_are_forgotten() {
        let limiter = Limiter::default();
        let _held = limiter.acquire("a", 1).unwrap();
        (0..3 * IDLE_ACCOUNTS).for_each(|account| drop(limiter.acquire(&account.to_string(), 1).unwrap()));
        assert!(limiter.0.read().counts.len() < 2 * IDLE_ACCOUNTS && limiter.acquire("a", 1).is_none());
    }

    #[test]
    fn permits_that_are_out_count_toward_a_new_limit() {
        let limiter = Limiter::default();
        let held = [limiter.acquire("a", 2).unwrap(), limiter.acquire("a", 2).unwrap()];
        assert!(limiter.acquire("a", 2).is_none() && limiter.acquire("a", 3).is_some());
        drop(held);
        assert!(limiter.acquire("a", 1).is_some());
    }
}
