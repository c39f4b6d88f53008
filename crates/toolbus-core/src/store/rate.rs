//! Rates, and their counts in this process.

use std::array::from_fn;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

/// The most rates that are partly used at one time.
const MAX_RATES: usize = 1_000_000;
/// So that callers with different rates seldom wait for each other.
const SHARDS: usize = 16;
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
pub(super) struct Counts([Mutex<Shard>; SHARDS]);

#[derive(Default)]
struct Shard {
    /// When each rate will be whole again.
    whole_at: HashMap<u128, Instant>,
    /// How many were kept in the last sweep, and when that was.
    swept: Option<(usize, Instant)>,
}

impl Counts {
    pub fn spend(&self, rates: &[Rate]) -> Option<(usize, Duration)> {
        let (now, place) = (Instant::now(), |rate: &Rate| rate.key as usize % SHARDS);
        // They are locked in one order, so no two callers each hold what the other needs.
        let mut held: [_; SHARDS] = from_fn(|at| rates.iter().any(|rate| place(rate) == at).then(|| self.0[at].lock()));
        for (index, rate) in rates.iter().enumerate() {
            let shard = held[place(rate)].as_mut()?;
            let wait = match shard.has_room(now) {
                true => shard.after(rate, now).saturating_duration_since(now + rate.period),
                false => Duration::from_secs(1),
            };
            if !wait.is_zero() {
                return Some((index, wait));
            }
        }
        for rate in rates {
            let shard = held[place(rate)].as_mut()?;
            let after = shard.after(rate, now);
            shard.whole_at.insert(rate.key, after);
        }
        None
    }
}

impl Shard {
    fn after(&self, rate: &Rate, now: Instant) -> Instant {
        self.whole_at.get(&rate.key).map_or(now, |at| now.max(*at)) + rate.interval()
    }

    /// Forgets the rates that are whole again, once there are twice as many as last time.
    fn has_room(&mut self, now: Instant) -> bool {
        let (kept, at) = *self.swept.get_or_insert((0, now));
        let len = self.whole_at.len();
        if len > 2 * kept + 64 || (len >= MAX_RATES / SHARDS && now - at > Duration::from_secs(1)) {
            self.whole_at.retain(|_, whole_at| *whole_at > now);
            self.swept = Some((self.whole_at.len(), now));
        }
        self.whole_at.len() < MAX_RATES / SHARDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_rate_comes_back_evenly_and_a_refusal_costs_nothing() {
        let (counts, rates) = (Counts::default(), [Rate::new(&["a"], 10, SECOND), Rate::new(&["a"], 2, SECOND)]);
        let passed = |rates: &[Rate]| (0..50).filter(|_| counts.spend(rates).is_none()).count();
        assert_eq!((passed(&rates), passed(&rates[..1])), (2, 8));
        tokio::time::advance(SECOND / 2).await;
        assert_eq!((passed(&rates), passed(&rates[..1])), (1, 4));
        assert_eq!(counts.spend(&rates[1..]), Some((0, SECOND / 2)));
    }

    #[tokio::test(start_paused = true)]
    async fn idle_callers_are_forgotten() {
        let counts = Counts::default();
        for caller in 0..10_000 {
            assert_eq!(counts.spend(&[Rate::new(&[&caller.to_string()], 1, SECOND)]), None);
            tokio::time::advance(SECOND / 100).await;
        }
        assert!(counts.0.iter().map(|shard| shard.lock().whole_at.len()).sum::<usize>() < 1500);
    }
}
