//! How an upstream is doing.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};
use toolbus::Revision;

use super::{Host, Upstream, Variant};

/// How an upstream is doing. It prints as one line, such as `up (2025-11-25): 3 tools`.
#[derive(Clone, Debug)]
pub struct Status {
    name: String,
    is_up: bool,
    is_starting: bool,
    text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Starting,
    /// With the length of each of the catalog's lists.
    Up(Option<Revision>, [usize; 5]),
    Down(String),
    /// It is reached only for callers, each on their own.
    ByCaller,
}

impl State {
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up(..) | Self::ByCaller)
    }
}

impl Upstream {
    pub fn status(&self) -> Status {
        let describe = |variant: &Variant| {
            let states: Vec<_> = variant.hosts.iter().map(|host| host.shown_state()).collect();
            let up = states.iter().filter(|state| state.is_up());
            let mut text = up.clone().next().unwrap_or(&states[0]).to_string();
            if states.len() > 1 && variant.is_common() {
                text += &format!(", {} of {} replicas up", up.count(), states.len());
            }
            if self.variants.len() > 1 { format!("{} {}% {text}", variant.name, variant.weight) } else { text }
        };
        let is_starting = |variant: &Variant| {
            !variant.is_up() && variant.hosts.iter().any(|host| *host.state.lock() == State::Starting)
        };
        Status {
            name: self.name().to_string(),
            is_up: self.variants.iter().all(|variant| variant.weight == 0 || variant.health() == Health::Up),
            is_starting: self.variants.iter().any(is_starting),
            text: Vec::from_iter(self.variants.iter().map(describe)).join("; "),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Health {
    Up,
    Starting,
    Down,
}

impl Variant {
    /// As operators are told: by its lists, and by its last calls.
    pub fn health(&self) -> Health {
        let states = Vec::from_iter(self.hosts.iter().map(|host| host.shown_state()));
        match states.iter().any(State::is_up) {
            true => Health::Up,
            false if states.contains(&State::Starting) => Health::Starting,
            false => Health::Down,
        }
    }
}

impl Host {
    fn shown_state(&self) -> State {
        let state = self.state.lock().clone();
        self.outage.cause().filter(|_| state.is_up()).map_or(state, State::Down)
    }

    /// For the console.
    pub fn report(&self) -> Value {
        let state = self.shown_state();
        json!({
            "is_up": state.is_up(),
            "state": state.to_string(),
            "is_paused": self.attempts.breakers.is_any_open(),
            "instances": self.census().running,
            "running": self.attempts.concurrency.running(),
            "output": self.pool.as_ref().ok().map(|pool| pool.connector.output()),
        })
    }
}

impl Status {
    /// The upstream's name in the config.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether each variant in use has a replica whose lists could be read, or each caller has their own.
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// Whether the first attempt is still under way.
    pub fn is_starting(&self) -> bool {
        self.is_starting
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting"),
            Self::ByCaller => f.write_str("listed for each caller"),
            Self::Down(why) => write!(f, "down: {why}"),
            Self::Up(revision, counts) => {
                let counted = counts.iter().zip(["tool", "prompt", "resource", "template", "skill"]);
                let counted = counted.filter(|(count, noun)| **count > 0 || *noun == "tool");
                let counted: Vec<_> =
                    counted.map(|(n, noun)| format!("{n} {noun}{}", if *n == 1 { "" } else { "s" })).collect();
                write!(f, "up ({}): {}", revision.map_or("reconnecting", Revision::as_str), counted.join(", "))
            }
        }
    }
}
