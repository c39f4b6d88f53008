//! `[[guards]]`.

use std::sync::Arc;
use std::time::Duration;

use regex::Regex;
use toolbus::toolkit::WebClient;

use super::reader::{Field, Table, nearest};
use super::rules;
use super::tenants::{Use, list, patterns_of_all_kinds};
use crate::model::redaction::{Detector, JsonPath};
use crate::model::{Glob, Kind, Patterns};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct GuardConfig {
    /// Its name in quotes, or its place.
    pub name: String,
    pub digest: [u8; 32],
    /// If it is empty, the guard is for all.
    tenants: Vec<Glob>,
    /// By [`Kind`].
    pub(super) tools: Option<[Patterns; 3]>,
    pub on_arguments: bool,
    pub on_results: bool,
    /// In the order in which they run.
    pub checks: Vec<Check>,
    pub webhook: Option<WebhookConfig>,
}

pub(crate) struct Check {
    pub name: Arc<str>,
    pub matcher: Matcher,
    pub action: Action,
}

pub(crate) enum Matcher {
    Text(Detector),
    Path(JsonPath),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Redact,
    Block,
}

pub(crate) struct WebhookConfig {
    pub url: String,
    pub secret: Option<String>,
    pub timeout: Duration,
    pub fails_open: bool,
    pub client: WebClient,
}

impl GuardConfig {
    pub fn concerns(&self, tenant: &str) -> bool {
        self.tenants.is_empty() || self.tenants.iter().any(|glob| glob.matches(tenant))
    }

    /// Whether it is about the item that an upstream knows as `id`.
    pub fn covers(&self, kind: Kind, upstream: &str, id: &str) -> bool {
        self.tools.as_ref().map(|all| &all[kind as usize]).is_none_or(|patterns| match kind {
            // A URI has many spellings, and none must get round a guard.
            Kind::Resource => patterns.reaches(upstream),
            _ => patterns.covering(kind, upstream, id).is_some(),
        })
    }

    /// What it does about hidden characters in results, and so in declarations.
    pub fn on_invisible(&self) -> Option<Action> {
        let check = self.checks.iter().find(|check| matches!(check.matcher, Matcher::Text(Detector::Invisible)));
        check.filter(|_| self.on_results).map(|check| check.action)
    }
}

impl Check {
    pub fn strips(&self) -> bool {
        matches!(self.matcher, Matcher::Text(Detector::Invisible))
    }
}

fn checks(table: &Table<'_>) -> Vec<Check> {
    let pattern = |field: &Field<'_>| {
        let fault = |error: regex::Error| {
            let why = error.to_string();
            field.fault(&format!(
                "is no regular expression ({})",
                why.lines().last().unwrap_or_default().trim_start_matches("error: ")
            ))
        };
        Regex::new(&field.text()?).map(|regex| Matcher::Text(Detector::Pattern(regex))).map_err(fault)
    };
    // A bare name would read as "anywhere", and mean "at the top".
    let path = |text: &str| JsonPath::parse(text).filter(|_| text.starts_with('$'));
    let (patterns, paths) = (table.members("patterns"), table.members("paths"));
    let own = patterns.iter().map(|field| (field, pattern(field)));
    let own = own.chain(paths.iter().map(|field| (field, field.parsed(JsonPath::FORM, path).map(Matcher::Path))));
    let own = own.filter_map(|(field, matcher)| Some((field.key, field.around.keep(matcher)?, Some(Action::Redact))));
    let built_in = Detector::BUILT_IN.map(|(name, detector)| (name, Matcher::Text(detector), None));
    let known = Vec::from_iter(
        built_in.iter().map(|(name, ..)| *name).chain(patterns.iter().chain(&paths).map(|field| field.key)),
    );
    let [redacted, blocked] = ["redact", "block"].map(|key| {
        table.each(key, |item| match item.text()? {
            name if known.contains(&&*name) => Ok(name),
            name => Err(item.fault(&match nearest(&name, &known) {
                Some(meant) => format!("has {name:?}, which is not a detector; did you mean {meant:?}?"),
                None => format!("has {name:?}, which is not a detector; there are {}", known.join(", ")),
            })),
        })
    });
    let check = |(name, matcher, usual): (&str, Matcher, Option<Action>)| {
        let listed = [(&blocked, Action::Block), (&redacted, Action::Redact)]
            .into_iter()
            .find(|(all, _)| all.iter().any(|it| it == name));
        Some(Check { name: name.into(), matcher, action: listed.map(|(_, action)| action).or(usual)? })
    };
    let mut checks = Vec::from_iter(built_in.into_iter().chain(own).filter_map(check));
    // A redaction must not hide what a block looks for.
    checks.sort_by_key(|check| (!check.strips(), check.action != Action::Block));
    checks
}

fn webhook(table: &Table<'_>) -> Option<WebhookConfig> {
    if !table.has("webhook") {
        let strays = ["secret", "timeout", "fail_open", "ca"].into_iter().filter_map(|key| table.get(key));
        strays.for_each(|stray| table.report(stray.fault("goes with `webhook`; remove it")));
    }
    let is_http = |url: &url::Url| ["http", "https"].contains(&url.scheme());
    let url = table.read("webhook", |field| {
        field.parsed("an http or https URL", |text| url::Url::parse(text).ok().filter(is_http))
    });
    let (secret, timeout) =
        (table.read("secret", Field::secret), table.read("timeout", Field::duration).unwrap_or(TIMEOUT));
    let fails_open = table.read("fail_open", Field::flag) == Some(true);
    let client = table.read("ca", Field::file).into_iter().fold(WebClient::default(), WebClient::extra_ca);
    Some(WebhookConfig { url: url?.into(), secret, timeout, fails_open, client })
}

pub(super) fn read(top: &Table<'_>, upstreams: &[&str]) -> Vec<Arc<GuardConfig>> {
    let guard =
        |table: Table<'_>| {
            let sides = [("results", (false, true)), ("arguments", (true, false)), ("both", (true, true))];
            let (on_arguments, on_results) = table.read("on", |field| field.choice(&sides)).unwrap_or(sides[0].1);
            let (faults, checks) = (top.own.around.count(), checks(&table));
            if checks.is_empty() && !table.has("webhook") && !top.own.around.has_errors_since(faults) {
                table.report(table.fault(
                    "has a guard that does nothing; give it `redact`, `block`, `patterns`, `paths` or `webhook`",
                ));
            }
            Arc::new(GuardConfig {
                name: rules::name(&table),
                digest: table.own.fingerprint(),
                tenants: rules::tenants(top, &table, "guard"),
                tools: table.read("tools", list).map(|items| patterns_of_all_kinds(&items, upstreams, Use::Rule)),
                webhook: webhook(&table),
                on_arguments,
                on_results,
                checks,
            })
        };
    let items = top.read("guards", |field| {
        field.list().map_err(|_| field.fault("must be a list; begin each guard with [[guards]]"))
    });
    items.iter().flatten().filter_map(|item| item.around.keep(item.table())).map(guard).collect()
}
