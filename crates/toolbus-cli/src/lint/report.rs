//! What was found about one server.

use std::collections::BTreeMap;

use toolbus::serde_json::{Value, json};
use toolbus::{Error, Revision};

use crate::counted;
use crate::terminal::{BOLD, DIM, RED, YELLOW, one_line, print, print_styled};

/// How many places of one finding are printed.
const PRINTED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    is_warning: bool,
    name: &'static str,
    /// What is wrong, what comes of it, and the fix.
    advice: &'static str,
}

impl Rule {
    /// A major host fails on it.
    pub const fn error(name: &'static str, advice: &'static str) -> Self {
        Self { is_warning: false, name, advice }
    }

    /// Some host misreads it, or a model does worse.
    pub const fn warning(name: &'static str, advice: &'static str) -> Self {
        Self { is_warning: true, name, advice }
    }
}

#[derive(Default)]
pub(super) struct Report {
    pub name: String,
    pub failure: Option<String>,
    /// Of each tool, roughly.
    pub tokens: Vec<(usize, String)>,
    pub instruction_tokens: usize,
    revision: Option<Revision>,
    found: BTreeMap<Rule, Vec<String>>,
}

impl Report {
    pub fn new(name: &str, revision: Revision) -> Self {
        Self { name: one_line(name), revision: Some(revision), ..Self::default() }
    }

    pub fn unreached(name: &str, error: &Error) -> Self {
        Self { name: one_line(name), failure: Some(format!("{error:#}")), ..Self::default() }
    }

    pub fn add(&mut self, rule: Rule, place: impl AsRef<str>) {
        self.found.entry(rule).or_default().push(format!("{:.300}", one_line(place.as_ref())));
    }

    pub fn count(&self, is_error: bool) -> usize {
        self.found.iter().filter(|(rule, _)| rule.is_warning != is_error).map(|(_, places)| places.len()).sum()
    }

    fn total(&self) -> usize {
        self.instruction_tokens + self.tokens.iter().map(|(count, _)| count).sum::<usize>()
    }

    pub fn to_json(&self) -> Value {
        let findings = self.found.iter().map(|(Rule { is_warning, name, advice }, places)| {
            json!({ "rule": name, "level": if *is_warning { "warning" } else { "error" }, "message": advice, "places": places })
        });
        let tools = self.tokens.iter().map(|(tokens, name)| json!({ "name": name, "tokens": tokens }));
        json!({
            "name": self.name,
            "revision": self.revision.map(Revision::as_str),
            "failure": self.failure,
            "findings": Value::from_iter(findings),
            "tokens": self.total(),
            "tools": Value::from_iter(tools),
        })
    }

    pub fn print(&self) {
        let Some(revision) = self.revision else {
            return print_styled(
                BOLD,
                &self.name,
                &format!(" cannot be reached: {}\n", self.failure.as_deref().unwrap_or_default()),
            );
        };
        print_styled(BOLD, &self.name, &format!(" speaks {revision}"));
        for (Rule { is_warning, name, advice }, places) in &self.found {
            let (style, level) = if *is_warning { (YELLOW, "warning") } else { (RED, "error") };
            print_styled(style, &format!("{level}[{name}]"), &format!(": {advice}"));
            places.iter().take(PRINTED).for_each(|place| print(&format!("    {place}")));
            if places.len() > PRINTED {
                print_styled(DIM, &format!("    and {} more; --json has them all", places.len() - PRINTED), "");
            }
        }
        let mut largest = Vec::from_iter(&self.tokens);
        largest.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let largest =
            Vec::from_iter(largest.iter().take(3).map(|(count, name)| format!("{} ({count})", one_line(name))));
        let largest =
            if self.tokens.len() > 3 { format!("; the largest are {}", largest.join(", ")) } else { String::new() };
        print(&format!(
            "With {}, it adds about {} tokens to each request of a model{largest}.\n",
            counted(self.tokens.len(), "tool"),
            self.total()
        ));
    }
}
