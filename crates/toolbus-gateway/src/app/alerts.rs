//! Noticing what the webhooks should hear of: upstreams that go down or up, withheld tools, and a stale config.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::catalog::{Catalog, Current, Source};
use crate::config::{DEFAULT_VARIANT, Topic};
use crate::model::Kind;
use crate::telemetry::{Change, Event, Telemetry};
use crate::upstream::Health;

const POLL: Duration = Duration::from_millis(500);
/// A restart is not worth a message.
const GRACE: Duration = Duration::from_secs(3);
/// Another replica may have said meanwhile that a fault is over. A fault that was told already is not told twice.
const REMINDER: Duration = Duration::from_secs(30);
/// How many withheld tools a message names.
const NAMED: usize = 5;

/// Something that is either well or not.
struct Condition {
    subject: String,
    /// What is wrong. A change of it is worth a new message.
    fault: Option<String>,
    event: Option<Event>,
}

fn event(topic: Topic, state: &str, text: String, tenant: Option<&Arc<str>>, details: Value) -> Option<Event> {
    Some(Event {
        event: topic,
        state: state.into(),
        text,
        tenant: tenant.map(|it| it.to_string()),
        details,
        arguments: None,
    })
}

/// The cause may quote a server's output, so only the console has it.
fn of_upstream(source: &Source, tenant: Option<&Arc<str>>, all: &mut Vec<Condition>) {
    for variant in source.upstream().iter().flat_map(|upstream| &upstream.variants) {
        let health = variant.health();
        if health == Health::Starting || (tenant.is_some() && !variant.hosts[0].config.is_one_tenants) {
            continue;
        }
        let mut name = format!("The upstream {}", source.name());
        name.extend((*variant.name != *DEFAULT_VARIANT).then(|| format!(" (variant {})", variant.name)));
        name.extend(tenant.map(|tenant| format!(" of the tenant {tenant}")));
        let (state, words) = if health == Health::Up { ("up", "is up again") } else { ("down", "is down") };
        let details = json!({ "upstream": **source.name(), "variant": *variant.name });
        let event = event(Topic::Upstream, state, format!("{name} {words}."), tenant, details);
        all.push(Condition { subject: name, fault: (health == Health::Down).then(|| state.into()), event });
    }
}

fn of_tools(source: &Source) -> Option<Condition> {
    let offers = Some(source.common_offers()).filter(|offers| !offers.is_empty())?;
    let withheld = offers.iter().flat_map(|offer| offer.items(Kind::Tool)).filter(|tool| tool.withheld().is_some());
    let mut names = Vec::from_iter(withheld.map(|tool| format!("{:.100}", tool.own_name)));
    names.sort();
    names.dedup();
    let more = names
        .len()
        .checked_sub(NAMED)
        .filter(|more| *more > 0)
        .map_or(String::new(), |more| format!(" and {more} more"));
    let shown = &names[..names.len().min(NAMED)];
    let text =
        format!("The upstream {} has tools that are withheld from callers: {}{more}.", source.name(), shown.join(", "));
    let details = json!({ "upstream": **source.name(), "tools": shown, "count": names.len() });
    Some(Condition {
        subject: format!("withheld {}", source.name()),
        fault: (!names.is_empty()).then(|| names.join("\n")),
        event: event(Topic::Withheld, "withheld", text, None, details).filter(|_| !names.is_empty()),
    })
}

fn conditions(catalog: &Catalog, telemetry: &Telemetry) -> Vec<Condition> {
    let is_stale = telemetry.last_reload.lock().fault.is_some();
    let (state, text) = match is_stale {
        true => ("stale", "The config has a fault, so the gateway goes on with an earlier version of it."),
        false => ("current", "The corrected config is loaded."),
    };
    let event = event(Topic::Config, state, text.into(), None, json!({}));
    let mut all = vec![Condition { subject: "config".into(), fault: is_stale.then(|| state.into()), event }];
    catalog.all_sources().for_each(|(source, tenant)| of_upstream(source, tenant, &mut all));
    all.extend(catalog.sources.iter().filter_map(|source| of_tools(source)));
    all
}

/// What a replica last saw of a subject.
struct Seen {
    fault: Option<String>,
    /// When it is to be told.
    due: Option<Instant>,
}

/// A replica that starts well says that nothing is over, since the others may still have the fault.
pub(super) async fn watch(current: Arc<Current>, telemetry: Arc<Telemetry>) {
    let mut seen = HashMap::<String, Seen>::new();
    loop {
        tokio::time::sleep(POLL).await;
        let (catalog, watching) = (current.get(), telemetry.clone());
        let looking = || tokio::task::spawn_blocking(move || conditions(&catalog, &watching));
        let all = if telemetry.notifier.is_on() { looking().await.unwrap_or_default() } else { Vec::new() };
        let present = HashSet::<_>::from_iter(all.iter().map(|condition| condition.subject.clone()));
        seen.retain(|subject, _| present.contains(subject));
        for Condition { subject, fault, event } in all {
            let (now, is_first) = (Instant::now(), !seen.contains_key(&subject));
            let state = seen.entry(subject.clone()).or_insert(Seen { fault: None, due: Some(now) });
            if state.fault != fault {
                *state = Seen { due: Some(if fault.is_some() { now + GRACE } else { now }), fault: fault.clone() };
            }
            if state.due.is_some_and(|due| due <= now) {
                state.due = fault.as_ref().map(|_| now + REMINDER);
                telemetry.notifier.tell(match (fault, event) {
                    (Some(about), Some(event)) => Change::Begun { subject, about, event },
                    (_, event) => Change::Ended { subject, event: event.filter(|_| !is_first) },
                });
            }
        }
    }
}
