//! The tasks of all callers, as their server's operator sees them.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use toolbus_protocol::types::Task;
use toolbus_protocol::{Json, Node, Object};

use super::Tasks;
use super::record::{Input, LOST};
use crate::replicas::store_failed;
use crate::{Context, ErrorKind, Result};

/// Which call a task is, so that a list need not read its arguments.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Label {
    pub tool: Option<String>,
    subject: Option<String>,
    tenant: Option<String>,
    trace_id: Option<String>,
}

impl Label {
    pub fn of(context: &Context) -> Self {
        Self {
            tool: None,
            subject: context.principal().map(|caller| caller.subject().into()),
            tenant: context.0.snapshot.tenant().map(String::from),
            trace_id: context.0.snapshot.trace_id(),
        }
    }
}

/// A task without its arguments, questions and result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskSummary {
    /// Its id, status and times.
    pub task: Task,
    /// The name that was called.
    pub tool: Option<String>,
    /// Its caller.
    pub subject: Option<String>,
    /// Its caller's tenant.
    pub tenant: Option<String>,
    /// The trace of the call that made it.
    pub trace_id: Option<String>,
    /// The params of its last progress.
    pub progress: Option<Json>,
    /// Whether it has completed with a result that has `isError`.
    pub is_error: bool,
    /// The start of that error's text.
    pub error: Option<String>,
    /// Whether it has failed since its worker has stopped.
    pub is_lost: bool,
}

impl Tasks {
    /// The ids of up to `limit` of all callers' tasks, the latest first.
    pub async fn latest_ids(&self, limit: usize) -> Result<Vec<String>> {
        self.replicas().store().latest(self.replicas().name(), limit).await.map_err(store_failed)
    }

    /// The latest tasks, whoever owns them. This is for an operator, and checks no caller.
    pub async fn latest(&self, limit: usize) -> Result<Vec<TaskSummary>> {
        let ids = self.latest_ids(limit).await?;
        let mut all = Vec::new();
        // Each record holds its result, which may be large.
        for some in ids.chunks(8) {
            for outcome in join_all(Vec::from_iter(some.iter().map(|id| self.summary(id)))).await {
                match outcome {
                    // One whose key is gone must not hide the others.
                    Err(error) if error.kind() == ErrorKind::Internal => {}
                    outcome => all.extend(outcome?),
                }
            }
        }
        Ok(all)
    }

    /// One task, whoever owns it.
    pub async fn summary(&self, id: &str) -> Result<Option<TaskSummary>> {
        let found = if self.could_have(id) { self.load(id).await? } else { None };
        Ok(found.map(|(_, record)| {
            let result = record.result.as_ref().and_then(|result| result.to_object().ok());
            let is_error = result.as_ref().is_some_and(|result| result.get("isError") == Some(&Json::TRUE));
            let text = |result: Object| {
                let first =
                    Node::from(result.get("content")?).elements().find_map(|block| block.get("text")?.as_str())?;
                Some(format!("{first:.1000}"))
            };
            let error = result.filter(|_| is_error).and_then(text);
            let is_lost = record.losses > 0 && record.message.as_ref().is_some_and(|it| it.starts_with(LOST));
            let (task, Label { tool, subject, tenant, trace_id }) = (record.task(id), record.label);
            TaskSummary { task, tool, subject, tenant, trace_id, progress: record.progress, is_error, error, is_lost }
        }))
    }

    /// The params of the call that has made a task, whoever owns it. A task that was made of an ended call has none.
    pub async fn params(&self, id: &str) -> Result<Option<Json>> {
        let stored = self.replicas().store().input(id).await.map_err(store_failed)?;
        let input = stored.map(|input| self.replicas().vault().decrypt(id, input)).transpose()?;
        Ok(input.and_then(|input| serde_json::from_slice::<Input>(&input).ok()).map(|input| input.params))
    }

    /// Whether a task exists and has not ended, whoever owns it.
    pub async fn is_active(&self, id: &str) -> Result<bool> {
        Ok(self.load(id).await?.is_some_and(|(_, record)| !record.status.is_final()))
    }

    /// Cancels a task, whoever owns it. One that has ended stays as it is.
    pub async fn abort(&self, id: &str) -> Result<()> {
        self.cancel(id, None).await.map(drop)
    }
}
