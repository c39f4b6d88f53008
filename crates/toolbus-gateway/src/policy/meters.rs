//! Rates and calls at once. The counts outlive a reload.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use toolbus::Error;

use super::Refusal;

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);
/// The most rates that are partly used at one time.
const MAX_METERS: usize = 1_000_000;

/// So many calls in a period. All may come at once, and they are earned back evenly.
#[derive(Clone, Hash)]
pub(crate) struct Rate {
    count: u32,
    period: Duration,
    text: String,
}

pub(crate) struct Allowance {
    /// In front of the names of its settings.
    pub prefix: &'static str,
    pub rate: Option<Rate>,
    pub max_concurrent: Option<usize>,
}

/// An allowance, and whose use of it a call counts toward.
pub(crate) struct Charge<'a> {
    noun: &'static str,
    account: u64,
    allowance: &'a Allowance,
}

#[derive(Default)]
pub(crate) struct Meters {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When each rate will be whole again (the generic cell rate algorithm).
    whole_at: HashMap<u64, Instant>,
    running: HashMap<u64, usize>,
    /// The size of `whole_at` after its last sweep, and the time of that.
    swept: Option<(usize, Instant)>,
}

/// A call counts as running until this is dropped.
pub(crate) struct Permit<'a>(&'a Meters, Vec<u64>);

impl Rate {
    pub fn parse(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/').map(|(count, period)| (count.trim(), period.trim()))?;
        let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let length = humantime::parse_duration(&format!("{one}{period}")).ok()?;
        let rate = Self { count: count.parse().ok()?, period: length, text: format!("{count}/{period}") };
        (rate.count > 0 && !length.is_zero() && length <= LONGEST_PERIOD).then_some(rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Charge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Allowance { rate, max_concurrent, .. } = self.allowance;
        let parts = rate.iter().map(Rate::to_string).chain(max_concurrent.map(|most| format!("{most} at once")));
        write!(f, "the {} is limited to {}", self.noun, Vec::from_iter(parts).join(" and "))
    }
}

impl Meters {
    /// `None` if the allowance limits nothing.
    pub fn charge<'a>(&self, noun: &'static str, whose: impl Hash, allowance: &'a Allowance) -> Option<Charge<'a>> {
        let limits = allowance.rate.is_some() || allowance.max_concurrent.is_some();
        limits.then(|| Charge { noun, account: self.hasher.hash_one((noun, whose)), allowance })
    }

    /// Counts a call toward all of the charges, or toward none. A `round` is the state that a later
    /// round of a call brings, with its lifetime; its first use counts toward no rate.
    pub fn take(&self, charges: &[Charge<'_>], round: Option<(&str, Duration)>) -> Result<Permit<'_>, Refusal> {
        if charges.is_empty() {
            return Ok(Permit(self, Vec::new()));
        }
        let refuse = |why: String, wait| Refusal::new(&why, Error::overloaded(&why, wait));
        let round = round.map(|(token, lifetime)| (self.hasher.hash_one(token), lifetime));
        let (mut state, now) = (self.state.lock(), Instant::now());
        if !state.has_room(now) {
            return Err(refuse(format!("the gateway already keeps {MAX_METERS} rates"), Duration::from_secs(1)));
        }
        let free = round.filter(|(key, _)| !state.whole_at.contains_key(key));
        let (mut spent, mut running) = (Vec::from_iter(free.map(|(key, lifetime)| (key, now + lifetime))), Vec::new());
        for Charge { noun, account, allowance: Allowance { prefix, rate, max_concurrent } } in charges {
            if let Some(rate) = rate.as_ref().filter(|_| free.is_none()) {
                // A changed rate starts afresh.
                let key = self.hasher.hash_one((account, rate.count, rate.period));
                let whole_at = state.whole_at.get(&key).map_or(now, |at| now.max(*at)) + rate.period / rate.count;
                if whole_at > now + rate.period {
                    let why = format!("the {noun}'s `{prefix}rate` of {rate} is used up");
                    return Err(refuse(why, whole_at - (now + rate.period) + Duration::from_millis(1)));
                }
                spent.push((key, whole_at));
            }
            if let Some(most) = max_concurrent {
                if state.running.get(account) >= Some(most) {
                    let why = format!("the {noun}'s `{prefix}max_concurrent` of {most} running calls is reached");
                    return Err(refuse(why, Duration::from_secs(1)));
                }
                running.push(*account);
            }
        }
        state.whole_at.extend(spent);
        running.iter().for_each(|account| *state.running.entry(*account).or_default() += 1);
        Ok(Permit(self, running))
    }
}

impl State {
    /// Forgets the rates that are whole, each time their number has doubled.
    fn has_room(&mut self, now: Instant) -> bool {
        let (kept, at) = *self.swept.get_or_insert((0, now));
        let len = self.whole_at.len();
        if len > 2 * kept + 1024 || (len >= MAX_METERS && now - at > Duration::from_secs(1)) {
            self.whole_at.retain(|_, whole_at| *whole_at > now);
            self.swept = Some((self.whole_at.len(), now));
        }
        self.whole_at.len() < MAX_METERS
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        for account in &self.1 {
            let running = &mut self.0.state.lock().running;
            match running.get_mut(account) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = running.remove(account),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn per(text: &str) -> Allowance {
        Allowance { prefix: "", rate: Rate::parse(text), max_concurrent: None }
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_comes_back_evenly_and_a_refusal_costs_nothing() {
        let (meters, wide, narrow) = (Meters::default(), per("10/s"), per("2/s"));
        let charges = [meters.charge("tenant", "a", &wide).unwrap(), meters.charge("tool", "a", &narrow).unwrap()];
        let passed = |charges: &[Charge<'_>]| (0..50).filter(|_| meters.take(charges, None).is_ok()).count();
        assert_eq!((passed(&charges), passed(&charges[..1])), (2, 8));
        let wait = meters.take(&charges[1..], None).err().unwrap().error.retry_after().unwrap();
        assert_eq!(wait, Duration::from_millis(501));
        tokio::time::advance(wait).await;
        assert_eq!((passed(&charges), passed(&charges[..1])), (1, 4));
        let round = Some(("state", Duration::from_secs(60)));
        assert!(meters.take(&charges, round).is_ok() && meters.take(&charges, round).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn idle_callers_are_forgotten() {
        let (meters, allowance) = (Meters::default(), per("1/s"));
        for caller in 0..10_000 {
            assert!(meters.take(&[meters.charge("principal", caller, &allowance).unwrap()], None).is_ok());
            tokio::time::advance(Duration::from_millis(10)).await;
        }
        assert!(meters.state.lock().whole_at.len() < 1500);
    }
}
