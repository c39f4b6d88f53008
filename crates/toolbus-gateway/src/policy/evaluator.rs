//! Rules over tools: which a caller sees, and which calls pass.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;
use toolbus::unstable::Entry;
use toolbus::unstable::overload::steps::{is_spent, may_read, metered};
use toolbus::{Context, Error, ErrorKind, Json, Principal, Request};

use super::PartialSchema;
use super::spelling::Spellings;
use crate::config::{Effect, RuleConfig};
use crate::model::{Facts, Hints, Reads, Refusal};

/// A rule of the config in force.
pub(crate) struct Rule {
    pub config: Arc<RuleConfig>,
    /// Whether the log has said that it cannot be evaluated.
    has_failed: AtomicBool,
}

/// What rules know of a tool.
pub(crate) struct ToolFacts {
    pub hints: Hints,
    upstream: Arc<str>,
    exposed: Arc<str>,
    entry: Arc<Entry>,
    spellings: OnceLock<Spellings>,
    partial: OnceLock<PartialSchema>,
    variable: OnceLock<Json>,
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

    fn add(&mut self, rule: &RuleConfig) {
        self.confirm |= rule.effect == Effect::Confirm;
        self.roles.extend(rule.approval.iter().map(|(role, _)| role.clone()));
        self.expires = self.expires.into_iter().chain(rule.approval.iter().map(|(_, expires)| *expires)).min();
        self.messages.extend(rule.message.clone());
    }
}

/// Evaluates rules for one caller. Variables are made when a condition first needs them.
pub(crate) struct Evaluator<'a> {
    caller: Option<&'a Principal>,
    facts: Facts,
    /// How each rule turned out, where that is wanted.
    trace: Option<&'a mut Vec<String>>,
}

impl Rule {
    pub fn new(config: Arc<RuleConfig>) -> Self {
        Self { config, has_failed: false.into() }
    }

    /// Whether it applies to the callers of this tenant. Those in none have the name "".
    pub fn concerns(&self, tenant: &str) -> bool {
        self.config.tenants.is_empty() || self.config.tenants.iter().any(|glob| glob.matches(tenant))
    }

    /// What it reads of a call's arguments, if anything.
    pub fn arguments(&self) -> Option<&Reads> {
        self.config.when.as_ref()?.arguments()
    }

    fn refusal(&self, what: &str) -> Refusal {
        let message = self.config.message.as_deref().unwrap_or("ask the gateway's operator if you need it");
        let error = Error::msg(format!("the gateway's policy refuses this call: {message}"));
        Refusal::new(format!("the rule {} {what}", self.config.name), error)
    }
}

impl ToolFacts {
    pub fn new(upstream: Arc<str>, exposed: Arc<str>, entry: Arc<Entry>, hints: Hints) -> Self {
        Self {
            hints,
            upstream,
            exposed,
            entry,
            spellings: OnceLock::new(),
            partial: OnceLock::new(),
            variable: OnceLock::new(),
        }
    }

    /// Refuses arguments that an upstream might read otherwise than the gateway does. It takes one pass.
    pub fn check_unambiguous(&self, arguments: &Json) -> Result<(), Refusal> {
        let spellings = self.spellings.get_or_init(|| Spellings::of(&self.input_schema()));
        spellings.check(arguments).map_err(|why| {
            let error = Error::new(ErrorKind::InvalidArguments, format!("invalid arguments: {why}"));
            Refusal::new("the arguments can be read in two ways", error)
        })
    }

    /// What can still be checked where the input schema does not compile.
    pub fn partial_schema(&self) -> &PartialSchema {
        self.partial.get_or_init(|| PartialSchema::of(&self.input_schema()))
    }

    fn input_schema(&self) -> Json {
        self.entry.declared.to_object().ok().and_then(|mut all| all.remove("inputSchema")).unwrap_or(Json::EMPTY_OBJECT)
    }

    fn variable(&self) -> &Json {
        self.variable.get_or_init(|| {
            json!({ "upstream": *self.upstream, "name": self.entry.id, "annotations": self.hints.to_json() }).into()
        })
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(caller: Option<&'a Principal>, trace: Option<&'a mut Vec<String>>) -> Self {
        Self { caller, facts: Facts::default(), trace }
    }

    fn holds(&mut self, rule: &Rule, tool: &ToolFacts) -> Result<bool, Refusal> {
        let RuleConfig { name, when, .. } = &*rule.config;
        let outcome = when.as_ref().map_or(Ok(true), |condition| {
            let (caller, facts) = (self.caller, &mut self.facts);
            if condition.reads_principal {
                facts.set_principal(caller);
            }
            if condition.reads_tool {
                facts.set("tool", tool.variable().clone());
            }
            condition.holds(facts)
        });
        if let (Some(trace), Ok(holds)) = (&mut self.trace, &outcome) {
            trace.push(format!("the rule {name} {}", if *holds { "matches" } else { "does not match" }));
        }
        outcome.map_err(|why| {
            let reason = format!("the rule {name} cannot be evaluated: {why}");
            if self.trace.is_none() && !is_spent() && !rule.has_failed.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "{reason} (first for the tool {:?}; each such tool is hidden or call refused)",
                    tool.exposed
                );
            }
            let message = "the gateway's policy cannot be applied to this call, so it is refused; if no optional \
                           argument is missing, tell the gateway's operator";
            Refusal::new(reason, Error::msg(message))
        })
    }

    /// Why the caller does not see this tool. `rules` are those that hide, and that cover it.
    pub fn hides<'r>(&mut self, rules: impl IntoIterator<Item = &'r Arc<Rule>>, tool: &ToolFacts) -> Option<String> {
        rules.into_iter().find_map(|rule| match self.holds(rule, tool) {
            Ok(holds) => holds.then(|| format!("the rule {} hides it", rule.config.name)),
            Err(refusal) => Some(refusal.reason),
        })
    }

    /// [`Evaluator::hides`] for one tool, within the budget of steps.
    pub async fn hides_one(
        caller: Option<&Principal>,
        steps: usize,
        rules: &[Arc<Rule>],
        tool: &ToolFacts,
    ) -> Option<String> {
        let outcome = metered(caller, steps, || Evaluator::new(caller, None).hides(rules, tool)).await;
        outcome
            .unwrap_or_else(|| Some("the rules that may hide it take more work than `max_check_steps` allows".into()))
    }

    /// A call passes if none of the tool's `rules` denies it or fails, and one allows it where any could.
    pub async fn admit(
        rules: &[Arc<Rule>],
        tool: &ToolFacts,
        request: &Request,
        mut trace: Option<&mut Vec<String>>,
    ) -> Result<Demands, Refusal> {
        if rules.is_empty() {
            return Ok(Demands::default());
        }
        let (context, none): (&Context, _) = (&request.context, Json::EMPTY_OBJECT);
        let arguments =
            rules.iter().any(|rule| rule.arguments().is_some()).then(|| request.arguments().unwrap_or(&none));
        let (bytes, traced) =
            (arguments.map_or(0, |all| all.text().len()), trace.as_ref().map_or(0, |trace| trace.len()));
        let work = || {
            trace.iter_mut().for_each(|trace| trace.truncate(traced));
            let mut evaluator = Evaluator::new(context.principal(), trace.as_deref_mut());
            if let Some(arguments) = arguments {
                may_read(arguments).then_some(())?;
                evaluator.facts.set("args", arguments.clone());
            }
            Some(
                arguments.map_or(Ok(()), |all| tool.check_unambiguous(all)).and_then(|()| evaluator.apply(rules, tool)),
            )
        };
        metered(context.principal(), context.check_steps(bytes), work).await.flatten().unwrap_or_else(|| {
            let message = "the gateway's rules take more work or memory for these arguments than they may (`max_check_steps`), \
                           so the call is refused; send fewer or shorter values at a time";
            Err(Refusal::new("the rules have run out of steps (`max_check_steps`) or of memory", Error::msg(message)))
        })
    }

    fn apply(&mut self, rules: &[Arc<Rule>], tool: &ToolFacts) -> Result<Demands, Refusal> {
        // For each set of allow rules, its first rule and whether any holds. The rules of a set stand together.
        let (mut allows, mut demands) = (Vec::<(&Rule, bool)>::new(), Demands::default());
        for rule in rules {
            match (self.holds(rule, tool)?, rule.config.effect) {
                (holds, Effect::Allow) => match allows.last_mut() {
                    Some((first, is_met)) if first.config.allow_set == rule.config.allow_set => *is_met |= holds,
                    _ => allows.push((rule, holds)),
                },
                (true, Effect::Confirm | Effect::Approve) => demands.add(&rule.config),
                (true, _) => return Err(rule.refusal("denies it")),
                (false, _) => {}
            }
        }
        let unmet = allows.iter().find(|(_, is_met)| !is_met);
        unmet.map_or(Ok(demands), |(rule, _)| Err(rule.refusal("does not allow it, and no other does")))
    }
}
