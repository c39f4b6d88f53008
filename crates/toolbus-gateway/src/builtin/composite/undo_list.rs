//! The compensations that a call of a composite owes, in the store, so that any replica can run them.
//!
//! `undo-lists/TENANT/ID` holds a list from before the first step until the call is complete or compensated. It has
//! each compensation's tool and arguments, and so needs neither the caller nor the composite's settings.

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use toolbus::store::{Expiry, RecordStore, Store};
use toolbus::unstable::Tasks;
use toolbus::{Context, Error, ErrorKind, Json, Result};

use crate::config::{Composite, ToolName};
use crate::telemetry::{Record, Telemetry};

pub(super) const LISTS: &str = "undo-lists/";
const FORMAT: u32 = 1;
/// The most lists of one tenant.
const MAX_LISTS: usize = 10_000;
/// The wait before a store that has failed is tried again.
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct UndoList {
    pub format: u32,
    /// The process that works on it.
    pub holder: String,
    /// It is new with each [`Claim`].
    pub claim: u64,
    pub composite: String,
    pub has_own_grants: bool,
    pub caller: Json,
    /// While this task has not ended, its worker sees to the list.
    pub task: Option<String>,
    /// In milliseconds since 1970. Until `due`, the caller may still answer a question.
    pub created: u64,
    pub due: u64,
    /// Whether the call can no longer go on.
    pub is_abandoned: bool,
    /// The last is the first to run.
    pub owed: Vec<Owed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Owed {
    pub step: String,
    /// The step and its item, as a message names them.
    pub label: String,
    pub tool: ToolName,
    /// Or why they cannot be evaluated.
    pub arguments: Result<Json, String>,
    /// Whether it may have been sent, and must not be sent again.
    pub is_out: bool,
}

pub(super) struct UndoLists {
    store: Arc<dyn Store>,
    pub tasks: Tasks,
    telemetry: Arc<Telemetry>,
    pub lease: Duration,
    /// Names this process.
    pub own: String,
    /// How many claims this process has on each list.
    pub claimed: Mutex<HashMap<String, usize>>,
    renewed: Mutex<Option<Instant>>,
    /// Each sweep meets such a list again.
    unreadable: Once,
}

/// The right to change a list. It ends when another is made.
pub(super) struct Claim {
    lists: Arc<UndoLists>,
    key: String,
    /// Callers hold the lock while they work out the next list, so that none writes an older one over a newer.
    pub stored: tokio::sync::Mutex<(Option<u64>, UndoList)>,
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn unavailable(_: Error) -> Error {
    Error::overloaded("the gateway's store is unavailable (its log has the details)", Duration::from_secs(1))
}

fn lost() -> Error {
    Error::msg("this call was treated as abandoned, so the steps that had run are undone; make it again")
}

impl UndoLists {
    pub fn new(store: Arc<dyn Store>, tasks: Tasks, telemetry: Arc<Telemetry>, lease: Duration) -> Self {
        let (own, (claimed, renewed)) = (format!("{:016x}", fastrand::u64(..)), Default::default());
        Self { store, tasks, telemetry, lease, own, claimed, renewed, unreadable: Once::new() }
    }

    pub fn records(&self) -> Option<&dyn RecordStore> {
        self.store.records()
    }

    /// `None` if it is of a newer format, or its key is gone.
    pub fn decode(&self, key: &str, value: Vec<u8>) -> Option<UndoList> {
        let report = |error: &Error| {
            self.unreadable.call_once(|| {
                tracing::error!(
                    "an unfinished composite's steps cannot be undone, since its list cannot be read: {error}"
                )
            });
        };
        let json = self.tasks.replicas().vault().decrypt(key, value).inspect_err(report).ok()?;
        serde_json::from_slice(&json).ok().filter(|list: &UndoList| list.format == FORMAT)
    }

    /// Whether that process has renewed its lease in time.
    pub async fn is_alive(&self, holder: &str) -> Result<bool> {
        Ok(self.tasks.replicas().get(&format!("undo-holder:{holder}")).await?.is_some())
    }

    /// One lease covers all the claims of this process.
    pub async fn renew(&self) -> Result<()> {
        if self.renewed.lock().is_some_and(|at| at.elapsed() < self.lease / 4) {
            return Ok(());
        }
        let (key, began, replicas) = (format!("undo-holder:{}", self.own), Instant::now(), self.tasks.replicas());
        if replicas.swap(&key, Some(b""), Some(b""), self.lease).await?.is_none() {
            replicas.swap(&key, None, Some(b""), self.lease).await?;
        }
        *self.renewed.lock() = Some(began);
        Ok(())
    }

    /// Claims a list as it was read, or a new one.
    pub async fn claim(self: &Arc<Self>, key: String, version: Option<u64>, list: UndoList) -> Result<Claim> {
        *self.claimed.lock().entry(key.clone()).or_default() += 1;
        let list = UndoList { holder: self.own.clone(), claim: fastrand::u64(..), ..list };
        let claim = Claim { lists: self.clone(), key, stored: (version, list).into() };
        self.renew().await?;
        claim.write_once(&mut *claim.stored.lock().await).await?.then_some(()).ok_or_else(lost)?;
        Ok(claim)
    }

    /// Claims the list of a call for one of its rounds. `must_exist` says that an earlier round has left one.
    pub async fn open(
        self: &Arc<Self>,
        id: &str,
        composite: &Composite,
        context: &Context,
        must_exist: bool,
    ) -> Result<Option<Claim>> {
        let Some(records) = self.records() else { return Ok(None) };
        let prefix =
            format!("{LISTS}{}/", hex::encode(context.principal().and_then(|it| it.tenant()).unwrap_or_default()));
        let key = format!("{prefix}{id}");
        if let Some(record) = records.read(&key).await.map_err(unavailable)? {
            let list = self.decode(&key, record.value).filter(|list| !list.is_abandoned);
            return self
                .claim(key, Some(record.version), UndoList { due: 0, ..list.ok_or_else(lost)? })
                .await
                .map(Some);
        }
        if must_exist {
            return Err(lost());
        }
        if records.count(&prefix).await.map_err(unavailable)? >= MAX_LISTS {
            let why = format!("this tenant already has {MAX_LISTS} calls of composites that have not ended");
            return Err(Error::overloaded(&why, Duration::from_secs(1)));
        }
        let list = UndoList {
            format: FORMAT,
            holder: String::new(),
            claim: 0,
            composite: composite.name.clone(),
            has_own_grants: composite.has_own_grants,
            caller: context.save()?,
            task: context.task_id().map(String::from),
            created: now(),
            due: 0,
            is_abandoned: false,
            owed: Vec::new(),
        };
        self.claim(key, None, list).await.map(Some)
    }

    /// Tells the operators that a step could not be undone. It comes before the step leaves the list, so that a crash
    /// cannot lose it.
    pub async fn report(&self, composite: &str, step: &str, label: &str, context: &Context, why: &str) {
        let (trace_id, mut record) = (context.snapshot().trace_id(), Record::of(context.principal()));
        let (tenant, principal) = (&record.tenant, &record.principal);
        let reason = format!("the step {label} of the composite `{composite}` stands, and could not be undone");
        // The tool's own words may quote the arguments, so the audit log gets none of them.
        tracing::error!(parent: None, tenant, principal, trace_id, "{reason}: {:?}", format!("{why:.500}"));
        (record.method, record.outcome, record.compensation) = ("composite", "not_compensated", true);
        (record.name, record.step) = (Some(composite.into()), Some(format!("{composite}.{step}")));
        self.telemetry.metrics.compensations_failed.inc();
        self.telemetry.write_through(&Record { trace_id, reason: Some(reason), ..record }).await;
    }
}

impl Claim {
    /// Says whether the list was still this claim's.
    async fn write_once(&self, (version, list): &mut (Option<u64>, UndoList)) -> Result<bool> {
        let Some(records) = self.lists.records() else { return Ok(true) };
        loop {
            let value = self.lists.tasks.replicas().vault().encrypt(&self.key, serde_json::to_vec(list)?);
            if let Some(new) = records.write(&self.key, *version, value, Expiry::Never).await.map_err(unavailable)? {
                *version = Some(new);
                return Ok(true);
            }
            // It may be a write of its own, whose answer was lost.
            let is_own =
                |value: &[u8]| self.lists.decode(&self.key, value.to_vec()).is_some_and(|now| now.claim == list.claim);
            match records.read(&self.key).await.map_err(unavailable)? {
                Some(now) if is_own(&now.value) => *version = Some(now.version),
                _ => return Ok(false),
            }
        }
    }

    /// Stores the list, and waits for a store that is away. It fails once the list is not this claim's.
    pub async fn write(&self, stored: &mut (Option<u64>, UndoList)) -> Result<()> {
        loop {
            match self.write_once(stored).await {
                Err(error) if error.kind() == ErrorKind::Overloaded => sleep(RETRY).await,
                outcome => return outcome?.then_some(()).ok_or_else(lost),
            }
        }
    }

    /// Deletes a list on which nothing is owed. If that fails, the recovery does it.
    pub async fn close(&self) {
        if let (Some(records), (Some(version), list)) = (self.lists.records(), &*self.stored.lock().await)
            && list.owed.is_empty()
        {
            let _ = records.delete(&self.key, *version).await;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.lists.claimed.lock();
        let others = claimed.remove(&self.key).map_or(0, |count| count - 1);
        claimed.extend((others > 0).then(|| (self.key.clone(), others)));
    }
}
