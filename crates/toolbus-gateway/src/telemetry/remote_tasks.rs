//! Tasks as the console lists them, and a note in the store of each that an upstream keeps.
//!
//! `remote-tasks/TENANT/TIME-ID` holds a note. The task itself needs none: its id leads back to its upstream.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toolbus::store::{Expiry, RecordStore, Store};
use toolbus::types::{Task, TaskStatus};
use toolbus::unstable::{TaskSummary, Vault};
use toolbus::{Context, Json, Result, Snapshot};

use super::{Record, usage};
use crate::model::{each_record, unix_time};

const NOTES: &str = "remote-tasks/";
/// The notes of one tenant. The oldest make room.
const KEPT: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskRow {
    pub id: String,
    pub status: TaskStatus,
    pub message: Option<String>,
    pub created: String,
    pub tool: Option<String>,
    pub principal: Option<String>,
    pub tenant: Option<String>,
    pub trace_id: Option<String>,
    pub progress: Option<Json>,
    pub is_error: bool,
    /// Why it has failed, or the text of its result's error.
    pub error: Option<String>,
    /// Whether that error can quote nothing that the console hides.
    #[serde(default)]
    pub is_error_open: bool,
}

impl TaskRow {
    pub fn has_failed(&self) -> bool {
        self.is_error || self.status == TaskStatus::Failed
    }

    /// The status message of a task that has failed is its error, or repeats it.
    pub fn fold_message(&mut self) {
        if self.has_failed() {
            self.error = self.error.take().or(self.message.take());
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RemoteTask {
    pub row: TaskRow,
    /// A saved context with its caller, who alone can ask about it.
    pub owner: Json,
    #[serde(skip)]
    place: (String, Option<u64>),
}

pub(crate) struct RemoteTasks {
    store: Arc<dyn Store>,
    vault: Vault,
    lifetime: Duration,
}

impl From<TaskSummary> for TaskRow {
    fn from(summary: TaskSummary) -> Self {
        let TaskSummary {
            task, tool, subject: principal, tenant, trace_id, progress, is_error, error, is_lost, ..
        } = summary;
        let Task { task_id: id, status, status_message: message, created_at: created, .. } = task;
        let mut row = Self {
            id,
            status,
            message,
            created,
            tool,
            principal,
            tenant,
            trace_id,
            progress,
            is_error,
            error,
            is_error_open: false,
        };
        if !is_lost {
            row.fold_message();
        }
        row
    }
}

impl RemoteTasks {
    pub(super) fn new(store: &Arc<dyn Store>, vault: Vault, lifetime: Duration) -> Self {
        Self { store: usage::with_records(store), vault, lifetime }
    }

    fn records(&self) -> &dyn RecordStore {
        self.store.records().expect("`with_records` has seen to it")
    }

    pub async fn add(&self, id: &str, tool: &str, context: &Context, is_error_open: bool) -> Result<()> {
        let Record { time, principal, tenant, .. } = Record::of(context.principal());
        let digest = |text: &str| hex::encode(&Sha256::digest(text)[..8]);
        let prefix = format!("{NOTES}{}/", digest(tenant.as_deref().unwrap_or_default()));
        let mut caller = context.principal().cloned().into_iter().fold(Snapshot::default(), Snapshot::with_principal);
        caller.set_endpoint(context.snapshot().endpoint().cloned());
        let row = TaskRow {
            id: id.into(),
            status: TaskStatus::Working,
            message: None,
            created: time,
            tool: Some(tool.into()),
            trace_id: context.snapshot().trace_id(),
            progress: None,
            is_error: false,
            error: None,
            is_error_open,
            principal,
            tenant,
        };
        let place = (format!("{prefix}{:016}-{}", unix_time().as_millis(), digest(id)), None);
        self.save(&RemoteTask { row, owner: Context::from(caller).save()?, place }).await?;
        let extra = self.records().count(&prefix).await?.saturating_sub(KEPT);
        for oldest in if extra > 0 { self.records().scan(&prefix, None, extra).await? } else { Vec::new() } {
            self.records().delete(&oldest.key, oldest.version).await?;
        }
        Ok(())
    }

    pub async fn all(&self) -> Result<Vec<RemoteTask>> {
        let mut all = Vec::new();
        let take = |record: toolbus::store::Record| {
            let opened = self.vault.decrypt(&record.key, record.value).ok();
            let task = opened.and_then(|bytes| serde_json::from_slice::<RemoteTask>(&bytes).ok());
            all.extend(task.map(|task| RemoteTask { place: (record.key, Some(record.version)), ..task }));
        };
        each_record(self.records(), NOTES, None, take).await.map(|()| all)
    }

    /// It does nothing if another has changed the note since it was read.
    pub async fn save(&self, task: &RemoteTask) -> Result<()> {
        let (key, version) = &task.place;
        let expiry = if version.is_some() { Expiry::Keep } else { Expiry::After(self.lifetime) };
        self.records().write(key, *version, self.vault.encrypt(key, serde_json::to_vec(task)?), expiry).await.map(drop)
    }

    pub async fn forget(&self, task: &RemoteTask) -> Result<()> {
        self.records().delete(&task.place.0, task.place.1.unwrap_or_default()).await.map(drop)
    }
}
