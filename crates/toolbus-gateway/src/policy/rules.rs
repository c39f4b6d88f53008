//! Rules over tools: which a caller sees, and which calls pass.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use toolbus::{Error, ErrorKind, Json, Principal};

use super::{Condition, Facts, Glob, Patterns, Refusal};
use crate::catalog::{Item, Kind};

pub(crate) struct Rule {
    /// Its name in quotes, or its place.
    pub name: String,
    pub effect: Effect,
    /// If it is empty, the rule is for all.
    pub tenants: Vec<Glob>,
    pub tools: Option<Patterns>,
    pub when: Option<Condition>,
    pub message: Option<String>,
    /// The role that approves, and for how long a call can be approved and then run.
    pub approval: Option<(String, Duration)>,
    /// Whether the log has said that it cannot be evaluated.
    pub has_failed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Allow,
    Deny,
    Hide,
    Confirm,
    Approve,
}

/// Who must agree before a call that the rules allow is sent.
#[derive(Default)]
pub(crate) struct Demands {
    pub confirm: bool,
    /// One approver must have them all.
    pub roles: BTreeSet<String>,
    /// The shortest of the rules'.
    pub expires: Option<Duration>,
    pub messages: Vec<String>,
}

impl Demands {
    pub fn needs_approval(&self) -> bool {
        !self.roles.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.confirm && !self.needs_approval()
    }

    fn add(&mut self, rule: &Rule) {
        self.confirm |= rule.effect == Effect::Confirm;
        self.roles.extend(rule.approval.iter().map(|(role, _)| role.clone()));
        self.expires = self.expires.into_iter().chain(rule.approval.iter().map(|(_, expires)| *expires)).min();
        self.messages.extend(rule.message.clone());
    }
}

/// The rules as they apply to one caller. Variables are made when a condition first needs them.
pub(crate) struct Judge<'a> {
    rules: &'a [Rule],
    caller: Option<&'a Principal>,
    facts: Option<Facts>,
    /// How each rule turned out, where that is wanted.
    pub minutes: Option<Vec<String>>,
}

impl Rule {
    /// Whether it may hold a call of this tool for approval.
    pub fn may_hold(&self, upstream: &str, id: &str) -> bool {
        self.approval.is_some()
            && self.tools.as_ref().is_none_or(|tools| tools.covering(Kind::Tool, upstream, id).is_some())
    }

    fn concerns(&self, caller: Option<&Principal>) -> bool {
        let tenant = caller.and_then(Principal::tenant).unwrap_or_default();
        self.tenants.is_empty() || self.tenants.iter().any(|glob| glob.matches(tenant))
    }

    fn refusal(&self, what: &str) -> Refusal {
        let message = self.message.as_deref().unwrap_or("ask the gateway's operator if you need it");
        let error = Error::msg(format!("the gateway's policy refuses this call: {message}"));
        Refusal::new(format!("the rule {} {what}", self.name), error)
    }
}

impl<'a> Judge<'a> {
    pub fn new(rules: &'a [Rule], caller: Option<&'a Principal>) -> Self {
        Self { rules, caller, facts: None, minutes: None }
    }

    pub fn may_hide(&self) -> bool {
        self.rules.iter().any(|rule| rule.effect == Effect::Hide && rule.concerns(self.caller))
    }

    fn applying(&self, hides: bool, upstream: &str, item: &Item) -> Vec<&'a Rule> {
        let covers = |tools: &Patterns| tools.covering(Kind::Tool, upstream, &item.entry.id).is_some();
        let applies = |rule: &&Rule| rule.concerns(self.caller) && rule.tools.as_ref().is_none_or(covers);
        self.rules.iter().filter(|rule| (rule.effect == Effect::Hide) == hides).filter(applies).collect()
    }

    fn facts(&mut self) -> &mut Facts {
        self.facts.get_or_insert_with(Facts::new)
    }

    fn holds(&mut self, rule: &Rule, upstream: &str, item: &Item) -> Result<bool, Refusal> {
        let outcome = rule.when.as_ref().map_or(Ok(true), |condition| {
            let (caller, facts) = (self.caller, self.facts());
            if condition.reads_principal {
                facts.set_principal(caller);
            }
            if condition.reads_tool {
                facts.set_tool(upstream, item);
            }
            condition.holds(facts)
        });
        if let (Some(minutes), Ok(holds)) = (&mut self.minutes, &outcome) {
            minutes.push(format!("the rule {} {}", rule.name, if *holds { "matches" } else { "does not match" }));
        }
        outcome.map_err(|why| {
            let reason = format!("the rule {} cannot be evaluated: {why}", rule.name);
            if self.minutes.is_none() && !rule.has_failed.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "{reason} (first for the tool {:?}; each such tool is hidden or call refused)",
                    item.exposed
                );
            }
            let message = "the gateway's policy cannot be applied to this call, so it is refused; if no optional \
                           argument is missing, tell the gateway's operator";
            Refusal::new(reason, Error::msg(message))
        })
    }

    /// Why the caller does not see this tool.
    pub fn hides(&mut self, upstream: &str, item: &Item) -> Option<String> {
        self.applying(true, upstream, item).into_iter().find_map(|rule| match self.holds(rule, upstream, item) {
            Ok(holds) => holds.then(|| format!("the rule {} hides it", rule.name)),
            Err(refusal) => Some(refusal.reason),
        })
    }

    /// A call passes if no rule denies it or fails, and one allows it where any could.
    pub fn admit(&mut self, upstream: &str, item: &Item, arguments: Option<&Json>) -> Result<Demands, Refusal> {
        let rules = self.applying(false, upstream, item);
        if rules.iter().filter_map(|rule| rule.when.as_ref()).any(|condition| condition.reads_arguments) {
            let arguments = unambiguous(arguments.unwrap_or(&Json::EMPTY_OBJECT), item).map_err(|why| {
                let error = Error::new(ErrorKind::InvalidArguments, format!("invalid arguments: {why}"));
                Refusal::new("the arguments can be read in two ways", error)
            })?;
            self.facts().set("args", arguments);
        }
        let (mut is_allowed, mut unmet, mut demands) = (false, None, Demands::default());
        for rule in rules {
            match (self.holds(rule, upstream, item)?, rule.effect) {
                (true, Effect::Allow) => is_allowed = true,
                (false, Effect::Allow) => unmet = unmet.or(Some(rule)),
                (true, Effect::Confirm | Effect::Approve) => demands.add(rule),
                (true, _) => return Err(rule.refusal("denies it")),
                (false, _) => {}
            }
        }
        unmet
            .filter(|_| !is_allowed)
            .map_or(Ok(demands), |rule| Err(rule.refusal("does not allow it, and no other does")))
    }
}

fn unambiguous(arguments: &Json, item: &Item) -> Result<Value, String> {
    if !item.entry.contract.checks_arguments() {
        arguments.check_keys().map_err(|error| error.to_string())?;
    }
    // This finds the end of a long string sooner than serde_json does.
    let member = |(key, value): (&str, &Json)| {
        Ok((key.into(), value.as_str().map_or_else(|| value.decode(), |text| Ok(text.into()))?))
    };
    let value = match arguments.to_object() {
        Ok(members) => members.iter().map(member).collect::<serde_json::Result<_>>().map(Value::Object),
        Err(_) => arguments.decode(),
    };
    let value = value.map_err(|error| error.to_string())?;
    item.spellings().check(&value).map(|()| value)
}
