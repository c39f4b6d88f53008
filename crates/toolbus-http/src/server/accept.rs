//! Which of the two kinds of reply a client takes (RFC 9110, 12.5.1).

use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};

use super::Refusal;
use crate::headers::{BOTH, EVENTS, JSON};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Accept {
    pub json: bool,
    pub events: bool,
}

impl Accept {
    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        if headers.get_all(ACCEPT).iter().eq([BOTH]) {
            return Ok(Self { json: true, events: true });
        }
        // For each type, how specific the best range is so far, and whether it allows the type.
        let (mut best, mut any) = ([(0, false); 2], false);
        let lists = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
        for range in lists.flat_map(|list| list.split(',')) {
            let (name, parameters) = range.split_once(';').unwrap_or((range, ""));
            let name = name.trim();
            let mut weights =
                parameters.split(';').filter_map(|p| p.trim().strip_prefix(['q', 'Q'])?.strip_prefix('='));
            let allowed = weights.next().is_none_or(|weight| weight.parse() != Ok(0.0));
            any |= !name.is_empty();
            for (best, names) in best.iter_mut().zip([["*/*", "application/*", JSON], ["*/*", "text/*", EVENTS]]) {
                if let Some(rank) = names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
                    *best = (rank + 1, allowed).max(*best);
                }
            }
        }
        match best.map(|(_, allowed)| allowed || !any) {
            [false, false] => {
                Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, format!("`Accept` must allow {JSON} or {EVENTS}")))
            }
            [json, events] => Ok(Self { json, events }),
        }
    }

    /// For a reply that can only be a stream.
    pub fn require_events(self) -> Result<(), Refusal> {
        let refusal =
            || Refusal::new(StatusCode::NOT_ACCEPTABLE, format!("this is a stream; `Accept` must allow {EVENTS}"));
        self.events.then_some(()).ok_or_else(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_range_decides() {
        for (header, expected) in [
            ("", Some((true, true))),
            ("*/*", Some((true, true))),
            ("Application/JSON; charset=utf-8", Some((true, false))),
            ("text/*", Some((false, true))),
            ("text/event-stream;q=0, */*;q=0.1", Some((true, false))),
            ("*/*;q=0.0, application/json", Some((true, false))),
            ("text/html", None),
        ] {
            let accept = Accept::of(&HeaderMap::from_iter([(ACCEPT, header.parse().unwrap())]));
            assert_eq!(accept.ok().map(|accept| (accept.json, accept.events)), expected, "{header}");
        }
    }
}
