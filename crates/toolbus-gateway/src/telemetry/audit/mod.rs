//! One JSON line for each call and each refusal.

mod journal;
mod writer;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde_json::Value;
use toolbus::{BoxFuture, Error, Json, Principal, Result};

pub(crate) use self::journal::Entry;
use self::journal::Journal;
use self::writer::{Identity, Writer, identity};
use crate::config::{ALWAYS_REDACTED, AuditConfig, Config};
use crate::model::{Glob, Refusal};

/// Longer arguments are recorded by their size.
const MAX_ARGUMENTS: usize = 16 << 10;
/// How long a result waits for its line, so that a crash just after it does not make the call look interrupted.
const WRITE_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Audit {
    config: ArcSwap<AuditConfig>,
    writer: Writer,
    journal: ArcSwapOption<Journal>,
    /// Of the file that is open.
    identity: Mutex<Option<Identity>>,
}

/// An absent member is written as null, so that every line has the same columns.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Record {
    pub time: String,
    /// Of a call that was in the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub trace_id: Option<String>,
    pub tenant: Option<String>,
    pub issuer: Option<String>,
    pub principal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    pub method: &'static str,
    pub name: Option<String>,
    pub upstream: Option<String>,
    pub variant: Option<String>,
    pub item: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compensation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<crate::policy::Hit>,
    pub decision: Decision,
    pub reason: Option<String>,
    pub outcome: &'static str,
    pub duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    #[default]
    Allow,
    Deny,
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

impl Record {
    pub fn of(caller: Option<&Principal>) -> Self {
        let claim = |names: &[&str]| {
            names.iter().find_map(|name| caller?.claims().get(*name)?.as_str()).map(|text| format!("{text:.256}"))
        };
        Self {
            time: now(),
            email: claim(&["email"]),
            username: claim(&["preferred_username", "upn", "username"]),
            tenant: caller.and_then(Principal::tenant).map(String::from),
            issuer: caller.and_then(Principal::issuer).map(String::from),
            principal: caller.map(|caller| caller.subject().into()),
            ..Self::default()
        }
    }

    pub fn refuse(&mut self, reason: String) {
        (self.decision, self.reason) = (Decision::Deny, Some(reason));
    }
}

fn start_journal(config: &AuditConfig, log: &File) -> Option<Arc<Journal>> {
    // Whoever may only append to the file cannot look at its end.
    let _ = writer::end_line(&config.file, log);
    Journal::start(&config.file, log).unwrap_or_else(|error| {
        let path = config.file.display();
        tracing::error!(
            "no file can be made beside {path} ({error}), so calls that a crash cuts off will have no line there"
        );
        None
    })
}

fn unwritable() -> Refusal {
    let why = "the audit log cannot be written, so no call runs";
    Refusal::new(why, Error::overloaded(why, Duration::from_secs(5)))
}

impl Audit {
    /// `dropped` counts the records that are lost.
    pub fn open(config: &AuditConfig, dropped: Counter) -> Result<Arc<Self>> {
        let file = writer::open(&config.file)?;
        let (journal, writer) = (start_journal(config, &file).into(), Writer::start(file, dropped)?);
        Ok(Arc::new(Self {
            journal,
            config: ArcSwap::from_pointee(config.clone()),
            writer,
            identity: Mutex::new(identity(&config.file)),
        }))
    }

    /// Opens the file again, which may have been rotated. What waits goes to the new one.
    pub fn reopen(&self, config: &AuditConfig) -> Result<()> {
        let file = writer::open(&config.file)?;
        if config.file != self.config.load().file {
            self.journal.store(start_journal(config, &file));
        }
        self.writer.switch_to(file);
        self.config.store(Arc::new(config.clone()));
        *self.identity.lock() = identity(&config.file);
        Ok(())
    }

    /// Opens the file again if it has been renamed or deleted.
    pub fn follow_rotation(&self) {
        let config = self.config.load();
        let now = identity(&config.file);
        if std::mem::replace(&mut *self.identity.lock(), now) != now
            && let Err(error) = self.reopen(&config)
        {
            tracing::error!("{error}; until a reload succeeds, its records go to the file that was there before");
        }
    }

    /// The arguments as a record shows them, if it does.
    pub fn disclose(&self, arguments: &Json) -> Option<Value> {
        let config = self.config.load();
        config.has_arguments.then(|| disclosed(arguments, &config.redacted, MAX_ARGUMENTS))
    }

    pub fn check_room(&self) -> Result<(), Refusal> {
        let config = self.config.load();
        let is_failing = self.journal.load().as_ref().is_some_and(|journal| journal.is_failing());
        let has_room = config.may_drop || (self.writer.backlog() < config.queue_bytes && !is_failing);
        if has_room { Ok(()) } else { Err(unwritable()) }
    }

    /// Gives a call that is about to be sent its id, and its entry in the journal if there is one.
    pub fn enter(&self, record: &mut Record) -> Option<Entry> {
        let (journal, id) = (self.journal.load_full()?, format!("{:032x}", fastrand::u128(..)));
        record.id = Some(id.clone());
        Some(journal.add(&id, &serde_json::to_string(&Record { outcome: "interrupted", ..record.clone() }).ok()?))
    }

    /// Fails if the call may not be sent, since a crash would lose its record.
    pub async fn secure(&self, entry: &Entry) -> Result<(), Refusal> {
        if entry.write().await || self.config.load().may_drop { Ok(()) } else { Err(unwritable()) }
    }

    /// Returns what to wait for until a record that is of no call is written.
    pub fn write_through(&self, record: &Record) -> Option<BoxFuture<'static, ()>> {
        let mut record = record.clone();
        let entry = self.enter(&mut record);
        self.write(&record, entry)
    }

    /// Returns what to wait for before the call's result goes out.
    pub fn write(&self, record: &Record, entry: Option<Entry>) -> Option<BoxFuture<'static, ()>> {
        let config = self.config.load();
        let room = match record.decision {
            // Anyone can cause refusals, and they must not fill the queue.
            Decision::Deny if entry.is_none() => config.queue_bytes / 2,
            _ if config.may_drop => config.queue_bytes,
            // The call was let in, so its record is kept. The limits on running calls bound how many there are.
            _ => usize::MAX,
        };
        let line = serde_json::to_vec(record).expect("a record has only strings for keys");
        let written = self.writer.push(line, room, entry)?;
        Some(Box::pin(async { drop(tokio::time::timeout(WRITE_WAIT, written).await) }))
    }

    /// Gives the disk a last chance to take what waits.
    pub async fn finish(&self) {
        self.writer.finish().await;
        self.journal.load().iter().for_each(|journal| journal.finish());
    }
}

/// The patterns of the arguments whose values are never shown.
pub(super) fn redacted(config: &Config) -> Arc<[Glob]> {
    config.audit.as_ref().map_or_else(|| ALWAYS_REDACTED.clone().into(), |audit| audit.redacted.clone())
}

/// Arguments without the values whose keys fit a pattern. Those over `limit` are told by their size.
pub(super) fn disclosed(arguments: &Json, patterns: &[Glob], limit: usize) -> Value {
    let size = arguments.text().len();
    let value = (size <= limit).then(|| arguments.decode().ok()).flatten();
    let mut value = value.unwrap_or_else(|| format!("[{size} bytes]").into());
    redact(&mut value, patterns, &mut drop);
    value
}

/// Replaces the values whose keys fit a pattern, and gives each to `removed`.
pub(super) fn redact(value: &mut Value, patterns: &[Glob], removed: &mut impl FnMut(Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, patterns, removed)),
        // Validation unpacks JSON that a model has put into a string.
        Value::String(text) if text.trim_start().starts_with(['{', '[', '"']) => {
            if let Ok(mut inner) = serde_json::from_str(text) {
                redact(&mut inner, patterns, removed);
                *text = inner.to_string();
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                let key = key.to_lowercase();
                match patterns.iter().any(|pattern| pattern.matches(&key)) {
                    true => removed(std::mem::replace(member, "[redacted]".into())),
                    false => redact(member, patterns, removed),
                }
            }
        }
        _ => {}
    }
}
