//! How much the console shows of a call's arguments, and of an error that may quote them.

use std::sync::Arc;

use serde_json::Value;
use toolbus::Json;

use super::audit;
use crate::config::Config;
use crate::model::Glob;
use crate::model::redaction::{Detector, replace};

const MAX_ARGUMENTS: usize = 4 << 10;
/// Larger arguments are not searched for what to mask, and an upstream's error about them is not shown.
const MAX_SEARCHED: usize = 1 << 20;
const MAX_ERROR: usize = 1000;
const MASK: &str = "[redacted]";
/// A shorter value would blot out parts of ordinary words.
const SHORTEST_MASKED: usize = 3;

#[derive(Default)]
pub(crate) struct Disclosure {
    is_shown: bool,
    redacted: Arc<[Glob]>,
    has_guarded_arguments: bool,
}

/// Who has written an error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Author {
    Gateway,
    Upstream,
}

impl Disclosure {
    pub(super) fn of(config: &Config) -> Self {
        Self {
            is_shown: config.admin.as_ref().is_none_or(|admin| admin.has_arguments),
            redacted: audit::redacted(config),
            has_guarded_arguments: config.guards.iter().any(|guard| guard.on_arguments),
        }
    }

    pub fn arguments(&self, all: &Json) -> Option<String> {
        let shown = self.is_shown.then(|| audit::disclosed(all, &self.redacted, MAX_ARGUMENTS))?;
        // The caller's own text keeps its digits.
        let is_whole = all.text().len() <= MAX_ARGUMENTS && all.decode::<Value>().is_ok_and(|all| all == shown);
        Some(if is_whole { all.to_string() } else { shown.to_string() })
    }

    /// Whether an error may quote these arguments freely, whoever has sent them.
    pub fn hides_nothing_of(&self, arguments: Option<&Json>) -> bool {
        let has_no_secret = |all: &Json| self.hidden_in(all).is_some_and(|hidden| hidden.is_empty());
        !self.has_guarded_arguments && arguments.is_none_or(has_no_secret)
    }

    /// The error without what is hidden of the arguments, or else a note on how to see it. `is_withheld` says that
    /// a guard may hide any of them.
    pub fn error(&self, text: &str, author: Author, arguments: Option<&Json>, is_withheld: bool) -> String {
        let may_quote = self.is_shown && !is_withheld;
        let found = may_quote.then(|| arguments.map_or(Some(Vec::new()), |all| self.hidden_in(all))).flatten();
        let (is_open, mut hidden) = (found.is_some(), found.unwrap_or_default());
        let mut text = format!("{text:.*}", 4 * MAX_ERROR);
        match author {
            Author::Upstream if !self.is_shown => {
                return "The upstream's error is not kept, since it may quote the arguments. To see such errors, set \
                        `arguments = true` under `[admin]`."
                    .into();
            }
            Author::Upstream if !is_open => {
                return "The upstream's error is not kept, since it may quote arguments that are hidden or too large. \
                        The caller has got it, and the same call in \"Try a tool\" shows it."
                    .into();
            }
            // Validation says what it has got after what it expected, and may cut that short.
            Author::Gateway if !is_open || !hidden.is_empty() => {
                text = Vec::from_iter(text.lines().map(|line| line.split(", got ").next().unwrap_or(line))).join("\n");
            }
            _ => {}
        }
        hidden.sort_by_key(|value| std::cmp::Reverse(value.len()));
        for value in hidden.iter().filter(|value| value.len() >= SHORTEST_MASKED).take(MAX_ERROR) {
            let escaped = Json::from(&**value);
            text = text.replace(value, MASK).replace(escaped.text().trim_matches('"'), MASK);
        }
        let masked = replace(&text, Detector::Secret.find(&text), MASK).map(|(masked, _)| masked);
        format!("{:.MAX_ERROR$}", masked.unwrap_or(text))
    }

    /// `None` if the arguments cannot be searched, and so may hold anything.
    fn hidden_in(&self, arguments: &Json) -> Option<Vec<String>> {
        let mut all = (arguments.text().len() <= MAX_SEARCHED).then(|| arguments.decode())?.ok()?;
        let mut hidden = Vec::new();
        audit::redact(&mut all, &self.redacted, &mut |value| collect(value, &mut hidden));
        Some(hidden)
    }
}

/// Adds the strings and numbers in a value.
fn collect(value: Value, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| collect(item, all)),
        Value::Object(members) => members.into_values().for_each(|member| collect(member, all)),
        Value::String(text) => all.push(text),
        Value::Number(number) => all.push(number.to_string()),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_default() -> Disclosure {
        Disclosure::of(&Config::parse("store = \"memory\"", "toolbus.toml", |_| None).unwrap())
    }

    #[test]
    fn arguments_that_cannot_be_decoded_may_hold_a_secret() {
        let disclosure = by_default();
        let all: Json = serde_json::from_str(r#"{"password":"hunter2","note":"\ud800"}"#).unwrap();
        assert!(!disclosure.hides_nothing_of(Some(&all)));
        let upstream = disclosure.error("hunter2 is wrong", Author::Upstream, Some(&all), false);
        assert!(upstream.starts_with("The upstream's error is not kept"), "{upstream}");
        assert_eq!(disclosure.error("expected 4, got hunter2", Author::Gateway, Some(&all), false), "expected 4");
    }

    #[test]
    fn a_secret_is_found_in_json_that_was_packed_into_a_string_twice() {
        let once = Value::from(r#"{"password":"hunter2"}"#).to_string();
        let all = serde_json::from_value(serde_json::json!({ "login": once })).unwrap();
        assert_eq!(by_default().error("hunter2 is wrong", Author::Upstream, Some(&all), false), "[redacted] is wrong");
    }
}
