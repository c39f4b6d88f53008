//! Rates and calls at once. The counts outlive a reload, and replicas share those of the rates.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use toolbus::toolkit::Replicas;
use toolbus::{Error, store};

use super::Refusal;

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);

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
    /// What is limited, and then the names that tell it from others.
    account: Vec<&'a str>,
    allowance: &'a Allowance,
}

/// What a request counts toward.
#[derive(Clone, Copy)]
pub(crate) enum Due<'a> {
    All,
    /// A later round of a call, with its state and that state's lifetime. Its first use counts toward no rate.
    Round(&'a str, Duration),
    /// The call that makes a task.
    Rates,
    /// The work of a task.
    Concurrency,
}

#[derive(Default)]
pub(crate) struct Meters {
    hasher: RandomState,
    running: Mutex<HashMap<u64, usize>>,
}

/// A call counts as running until this is dropped.
pub(crate) struct Permit<'a>(&'a Meters, Vec<Place>);

struct Place {
    account: u64,
    is_tools: bool,
}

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

impl Allowance {
    /// `None` if it limits nothing.
    pub fn charge<'a>(&'a self, noun: &'static str, whose: &[&[&'a str]]) -> Option<Charge<'a>> {
        let account = || [noun].into_iter().chain(whose.iter().copied().flatten().copied()).collect();
        (self.rate.is_some() || self.max_concurrent.is_some()).then(|| Charge { account: account(), allowance: self })
    }
}

impl Charge<'_> {
    fn refusal(&self, setting: &str, what: String, wait: Duration) -> Refusal {
        let why = format!("the {}'s `{}{setting}` of {what}", self.account[0], self.allowance.prefix);
        Refusal::new(&why, Error::overloaded(&why, wait))
    }
}

impl fmt::Display for Charge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Allowance { rate, max_concurrent, .. } = self.allowance;
        let parts = rate.iter().map(Rate::to_string).chain(max_concurrent.map(|most| format!("{most} at once")));
        write!(f, "the {} is limited to {}", self.account[0], Vec::from_iter(parts).join(" and "))
    }
}

impl Meters {
    /// Counts a call toward all of the charges, or toward none.
    pub async fn take(&self, replicas: &Replicas, charges: &[Charge<'_>], due: Due<'_>) -> Result<Permit<'_>, Refusal> {
        let permit = self.enter(if matches!(due, Due::Rates) { &[] } else { charges })?;
        let rated = Vec::from_iter(charges.iter().filter_map(|charge| Some((charge, charge.allowance.rate.as_ref()?))));
        let is_free = match due {
            _ if rated.is_empty() => true,
            Due::Round(state, lifetime) => {
                replicas.spend(&[store::Rate::new(&["round", state], 1, lifetime)]).await.is_none()
            }
            Due::Concurrency => true,
            Due::All | Due::Rates => false,
        };
        if is_free {
            return Ok(permit);
        }
        let rates = rated.iter().map(|(charge, rate)| store::Rate::new(&charge.account, rate.count, rate.period));
        let verdict = replicas.spend(&Vec::from_iter(rates)).await;
        match verdict.and_then(|(index, wait)| Some((rated.get(index)?, wait + Duration::from_millis(1)))) {
            Some(((charge, rate), wait)) => Err(charge.refusal("rate", format!("{rate} is used up"), wait)),
            None => Ok(permit),
        }
    }

    fn enter(&self, charges: &[Charge<'_>]) -> Result<Permit<'_>, Refusal> {
        let mut permit = Permit(self, Vec::new());
        for (charge, most) in charges.iter().filter_map(|charge| Some((charge, charge.allowance.max_concurrent?))) {
            let account = self.hasher.hash_one(&charge.account);
            permit.1.push(Place { account, is_tools: charge.account[0] == "tool" });
            if *self.running.lock().entry(account).and_modify(|count| *count += 1).or_insert(1) > most {
                return Err(charge.refusal(
                    "max_concurrent",
                    format!("{most} running calls is reached"),
                    Duration::from_secs(1),
                ));
            }
        }
        Ok(permit)
    }
}

impl Permit<'_> {
    /// Gives up the caller's places, which a composite's steps need, and keeps the tool's.
    pub fn leave_to_steps(&mut self) {
        drop(Self(self.0, self.1.extract_if(.., |place| !place.is_tools).collect()));
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        for Place { account, .. } in &self.1 {
            let mut running = self.0.running.lock();
            match running.get_mut(account) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = running.remove(account),
            }
        }
    }
}
