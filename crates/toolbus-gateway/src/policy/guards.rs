//! What a guard's own checks make of a message.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Serialize;
use toolbus::unstable::Node;
use toolbus::{Json, Payload};

use crate::config::{Check, GuardAction, GuardConfig, Matcher};
use crate::model::redaction::{Editor, Layout, Signs, Step, replace, rewrite};

/// The values that a path has named are looked for in the text too: those of these lengths, up to this many bytes in all.
const COPIES: (std::ops::RangeInclusive<usize>, usize) = (4..=4096, 1 << 20);

/// What a guard has done, and how often. It never holds what was found.
#[derive(Clone, Serialize)]
pub(crate) struct Hit {
    pub guard: String,
    /// A detector, a pattern, a path or `webhook`.
    pub check: String,
    pub action: &'static str,
    pub count: usize,
}

impl Hit {
    pub fn new(guard: &GuardConfig, check: &str, action: &'static str, count: usize) -> Self {
        Self { guard: guard.name.trim_matches('"').into(), check: check.into(), action, count }
    }
}

struct Scan<'a> {
    checks: &'a [Check],
    counts: Vec<usize>,
    copies: Option<AhoCorasick>,
}

/// Collects the values that paths name, and changes nothing.
struct Selection<'a> {
    checks: &'a [Check],
    values: Vec<String>,
    bytes: usize,
}

fn placeholder(check: &Check) -> String {
    if check.strips() { String::new() } else { format!("[redacted {}]", check.name) }
}

/// The first check whose path names this value.
fn naming(checks: &[Check], place: &[Step<'_>], value: Node<'_>) -> Option<usize> {
    let names_it = |check: &Check| matches!(&check.matcher, Matcher::Path(path) if path.matches(place));
    checks.iter().position(names_it).filter(|_| value.text() != "null")
}

impl Selection<'_> {
    fn add(&mut self, value: Node<'_>) {
        let text = value.as_str().unwrap_or(value.text().into());
        if value.is_object() || value.is_array() {
            value.parts().for_each(|(_, part)| self.add(part));
        } else if COPIES.0.contains(&text.len())
            && self.bytes < COPIES.1
            && !["true", "false", "null"].contains(&value.text())
        {
            self.bytes += text.len();
            self.values.push(text.into());
        }
    }
}

impl Editor for Selection<'_> {
    fn text(&mut self, _: &str, _: Option<&str>) -> Option<String> {
        None
    }

    fn value(&mut self, place: &[Step<'_>], value: Node<'_>) -> Option<String> {
        naming(self.checks, place, value).map(|_| self.add(value)).map(|()| String::new())
    }
}

impl Editor for Scan<'_> {
    fn text(&mut self, given: &str, key: Option<&str>) -> Option<String> {
        let is_whole = |found: &std::ops::Range<usize>| {
            !given[..found.start].ends_with(|it: char| it.is_ascii_alphanumeric())
                && !given[found.end..].starts_with(|it: char| it.is_ascii_alphanumeric())
        };
        let copies = self
            .copies
            .as_ref()
            .filter(|_| key.is_some())
            .map(|all| all.find_iter(given).map(|it| it.range()).filter(is_whole));
        let mut changed = copies.and_then(|found| replace(given, found, "[redacted]")).map(|(text, _)| text);
        let mut known = None;
        for (check, total) in self.checks.iter().zip(&mut self.counts) {
            let (Matcher::Text(detector), text) = (&check.matcher, changed.as_deref().unwrap_or(given)) else {
                continue;
            };
            let signs =
                if detector.needs_signs() { known.get_or_insert_with(|| Signs::of(text)) } else { &Signs::default() };
            if !detector.may_find(signs) {
                continue;
            }
            let mut alone = detector.find_by(text, signs).peekable();
            let under_key =
                if alone.peek().is_none() { detector.find_under(key.unwrap_or_default(), text) } else { Vec::new() };
            let mut found = alone.chain(under_key).peekable();
            let replaced = found.peek().is_some().then(move || replace(text, found, &placeholder(check))).flatten();
            if let Some((text, count)) = replaced {
                (known, changed, *total) = (None, Some(text), *total + count);
            }
        }
        changed
    }

    fn value(&mut self, place: &[Step<'_>], value: Node<'_>) -> Option<String> {
        let index = naming(self.checks, place, value)?;
        self.counts[index] += 1;
        Some(placeholder(&self.checks[index]))
    }
}

fn members(message: &mut Payload) -> impl Iterator<Item = (Layout, &mut Json)> {
    let fields = message.fields.iter_mut().filter_map(|(key, value)| Some((Layout::of(key)?, value)));
    fields.chain(message.meta.iter_mut().map(|(_, value)| (Layout::Data, value)))
}

/// Other text of the message may quote what a path names.
fn copies(checks: &[Check], message: &mut Payload) -> Option<AhoCorasick> {
    checks.iter().find(|check| matches!(check.matcher, Matcher::Path(_)))?;
    let mut selection = Selection { checks, values: Vec::new(), bytes: 0 };
    members(message).for_each(|(layout, value)| drop(rewrite(value, layout, &mut selection)));
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(Some(selection.values).filter(|all| !all.is_empty())?)
        .ok()
}

/// Redacts the members of a result, a notification or an error. The error is the name of a check that blocks it.
pub(crate) fn screen(guard: &GuardConfig, message: &mut Payload, hits: &mut Vec<Hit>) -> Result<(), Arc<str>> {
    let checks = &*guard.checks;
    let mut scan = Scan { checks, counts: vec![0; checks.len()], copies: copies(checks, message) };
    for (layout, value) in members(message).filter(|_| !checks.is_empty()) {
        if let Some(new) = rewrite(value, layout, &mut scan) {
            *value = new;
        }
    }
    let found = || checks.iter().zip(&scan.counts).filter(|(_, count)| **count > 0);
    if let Some((check, count)) = found().find(|(check, _)| check.action == GuardAction::Block) {
        hits.push(Hit::new(guard, &check.name, "block", *count));
        return Err(check.name.clone());
    }
    hits.extend(found().map(|(check, count)| Hit::new(guard, &check.name, "redact", *count)));
    Ok(())
}
