//! How an upstream is doing.

use std::fmt;

use toolbus::Revision;

/// How an upstream is doing. It prints as one line, such as `up (2025-11-25): 3 tools`.
#[derive(Clone, Debug)]
pub struct Status {
    pub(super) name: String,
    pub(super) state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Starting,
    /// With the length of each of the catalog's lists.
    Up(Option<Revision>, [usize; 4]),
    Down(String),
    /// It is reached only for callers, each on their own.
    ByCaller,
}

impl Status {
    /// The upstream's name in the config.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the last attempt to read its catalog succeeded, or each caller has their own.
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up(..) | State::ByCaller)
    }

    /// Whether the first attempt is still under way.
    pub fn is_starting(&self) -> bool {
        self.state == State::Starting
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting"),
            Self::ByCaller => f.write_str("listed for each caller"),
            Self::Down(why) => write!(f, "down: {why}"),
            Self::Up(revision, counts) => {
                let counted = counts.iter().zip(["tool", "prompt", "resource", "template"]);
                let counted = counted.filter(|(count, noun)| **count > 0 || *noun == "tool");
                let counted: Vec<_> =
                    counted.map(|(n, noun)| format!("{n} {noun}{}", if *n == 1 { "" } else { "s" })).collect();
                write!(f, "up ({}): {}", revision.map_or("reconnecting", Revision::as_str), counted.join(", "))
            }
        }
    }
}
