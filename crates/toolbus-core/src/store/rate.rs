//! Rates, and their counts in this process.

use std::collections::HashMap;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::time::Instant;

/// The most rates that are partly used at one time.
const MAX_RATES: usize = 1_000_000;
/// A longer period would overflow a clock.
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// So many calls of one account in a period. All may come at once, and they are earned back evenly.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::store::Rate;
/// let rate = Rate::new(&["tenant", "acme"], 100, Duration::from_secs(1));
/// assert_eq!(rate.interval(), Duration::from_millis(10));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    key: u128,
    count: u32,
    period: Duration,
}

impl Rate {
    /// The rate of the account with these names. One whose count or period changes starts afresh.
    pub fn new(account: &[&str], count: u32, period: Duration) -> Self {
        let (count, period) = (count.max(1), period.min(LONGEST));
        let start = Sha256::new_with_prefix(count.to_be_bytes()).chain_update(period.as_micros().to_be_bytes());
        let add =
            |digest: Sha256, name: &&str| digest.chain_update((name.len() as u32).to_be_bytes()).chain_update(name);
        let key =
            account.iter().fold(start, add).finalize()[..16].iter().fold(0, |key, byte| key << 8 | u128::from(*byte));
        Self { key, count, period }
    }

    /// What tells it from others, in every replica.
    pub fn key(&self) -> u128 {
        self.key
    }

    /// The time in which all calls are earned back.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// The time in which one is.
    pub fn interval(&self) -> Duration {
        self.period / self.count
    }
}

/// The generic cell rate algorithm.
#[derive(Default)]
pub(super) struct Counts {
    /// When each rate will be whole again.
    whole_at: HashMap<u128, Instant>,
    /// The size of `whole_at` after its last sweep, and the time of that.
    swept: Option<(usize, Instant)>,
}

impl Counts {
    pub fn spend(&mut self, rates: &[Rate]) -> Option<(usize, Duration)> {
        let now = Instant::now();
        if !self.has_room(now) && !rates.is_empty() {
            return Some((0, Duration::from_secs(1)));
        }
        let after = |all: &HashMap<_, Instant>, rate: &Rate| {
            all.get(&rate.key).map_or(now, |at| now.max(*at)) + rate.interval()
        };
        for (index, rate) in rates.iter().enumerate() {
            let wait = after(&self.whole_at, rate).saturating_duration_since(now + rate.period);
            if !wait.is_zero() {
                return Some((index, wait));
            }
        }
        for rate in rates {
            self.whole_at.insert(rate.key, after(&self.whole_at, rate));
        }
        None
    }

    /// Forgets the rates that are whole, each time their number has doubled.
    fn has_room(&mut self, now: Instant) -> bool {
        let (kept, at) = *self.swept.get_or_insert((0, now));
        let len = self.whole_at.len();
        if len > 2 * kept + 1024 || (len >= MAX_RATES && now - at > Duration::from_secs(1)) {
            self.whole_at.retain(|_, whole_at| *whole_at > now);
            self.swept = Some((self.whole_at.len(), now));
        }
        self.whole_at.len() < MAX_RATES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_rate_comes_back_evenly_and_a_refusal_costs_nothing() {
        let (mut counts, rates) = (Counts::default(), [Rate::new(&["a"], 10, SECOND), Rate::new(&["a"], 2, SECOND)]);
        let mut passed = |rates: &[Rate]| (0..50).filter(|_| counts.spend(rates).is_none()).count();
        assert_eq!((passed(&rates), passed(&rates[..1])), (2, 8));
        tokio::time::advance(SECOND / 2).await;
        assert_eq!((passed(&rates), passed(&rates[..1])), (1, 4));
        assert_eq!(counts.spend(&rates[1..]), Some((0, SECOND / 2)));
    }

    #[tokio::test(start_paused = true)]
    async fn idle_callers_are_forgotten() {
        let mut counts = Counts::default();
        for caller in 0..10_000 {
            assert_eq!(counts.spend(&[Rate::new(&[&caller.to_string()], 1, SECOND)]), None);
            tokio::time::advance(SECOND / 100).await;
        }
        assert!(counts.whole_at.len() < 1500);
    }
}
