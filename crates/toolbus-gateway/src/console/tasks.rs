//! All callers' tasks: those in the store, and the latest that upstreams keep.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use toolbus::toolkit::{TaskSummary, meta};
use toolbus::types::{Task, TaskStatus};
use toolbus::{Context, ErrorKind, Json, Method, Object, Payload, Principal};

use super::{Operator, trial};
use crate::admin::{Answer, Desk, Refused, answer};
use crate::audit::Record;

const LISTED: usize = 100;
/// A list does not wait longer for an upstream.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize)]
struct Row {
    id: String,
    status: TaskStatus,
    message: Option<String>,
    created: String,
    tool: Option<String>,
    principal: Option<String>,
    tenant: Option<String>,
    trace_id: Option<String>,
    progress: Option<Json>,
    is_error: bool,
    #[serde(skip)]
    owner: Option<Principal>,
}

/// The gateway stores nothing of an upstream's task, so it remembers those that it has passed on.
#[derive(Default)]
pub(crate) struct RemoteTasks(Mutex<VecDeque<Row>>);

impl From<TaskSummary> for Row {
    fn from(TaskSummary { task, tool, subject, tenant, trace_id, progress, is_error, .. }: TaskSummary) -> Self {
        let Task { task_id: id, status, status_message: message, created_at: created, .. } = task;
        Self {
            id,
            status,
            message,
            created,
            tool,
            principal: subject,
            tenant,
            trace_id,
            progress,
            is_error,
            owner: None,
        }
    }
}

impl RemoteTasks {
    pub fn add(&self, id: &str, tool: &str, context: &Context) {
        let Record { time, principal, tenant, .. } = Record::of(context.principal());
        let mut all = self.0.lock();
        all.truncate(LISTED - 1);
        all.push_front(Row {
            id: id.into(),
            status: TaskStatus::Working,
            message: None,
            created: time,
            tool: Some(tool.into()),
            trace_id: context.snapshot().trace_id(),
            progress: None,
            is_error: false,
            owner: context.principal().cloned(),
            principal,
            tenant,
        });
    }
}

impl Row {
    async fn ask(&self, desk: &Desk, method: Method) -> toolbus::Result<Payload> {
        let params = Object::new().with("taskId", self.id.as_str());
        tokio::time::timeout(PATIENCE, trial::as_caller(desk, self.owner.clone(), method, params.into())).await?
    }

    /// `None` once its upstream no longer knows it.
    async fn refreshed(mut self, desk: &Desk) -> Option<Self> {
        match self.ask(desk, Method::GetTask).await {
            Ok(shown) => {
                let result = shown.fields.get("result").and_then(|result| result.to_object().ok());
                self.is_error = result.is_some_and(|result| result.get("isError") == Some(&Json::TRUE));
                self.status = shown.fields.get_str("status").map_or(self.status, |status| (&*status).into());
                self.message = shown.fields.get_str("statusMessage").map(|text| format!("{text:.1000}"));
                self.progress = shown.meta.get(meta::PROGRESS).filter(|it| it.text().len() < 2000).cloned();
            }
            Err(error) if error.kind() == ErrorKind::InvalidParams => return None,
            Err(error) => self.message = Some(format!("its upstream does not say how it is doing: {error}")),
        }
        Some(self)
    }
}

pub(super) async fn list(State(desk): State<Arc<Desk>>, operator: Operator) -> Answer {
    let (shared, sees) = (&desk.shared, |row: &Row| operator.0.sees(row.tenant.as_deref()));
    let open =
        Vec::from_iter(shared.remote_tasks.0.lock().iter().filter(|row| sees(row) && !row.status.is_final()).cloned());
    let refreshed = join_all(Vec::from_iter(open.iter().map(|row| row.clone().refreshed(&desk)))).await;
    let mut rows = Vec::from_iter(shared.tasks.latest(LISTED).await?.into_iter().map(Row::from));
    let mut remote = shared.remote_tasks.0.lock();
    for (before, now) in open.iter().zip(refreshed) {
        remote.retain_mut(|row| row.id != before.id || now.as_ref().map(|now| row.clone_from(now)).is_some());
    }
    rows.extend(remote.iter().cloned());
    rows.retain(sees);
    rows.sort_by(|a, b| b.created.cmp(&a.created));
    answer(&std::collections::HashMap::from([("tasks", rows)]))
}

pub(super) async fn cancel(State(desk): State<Arc<Desk>>, operator: Operator) -> Answer {
    let (shared, id) = (&desk.shared, operator.param("id").unwrap_or_default());
    let remote = shared.remote_tasks.0.lock().iter().find(|row| row.id == id).cloned();
    let row =
        shared.tasks.summary(id).await?.map(Row::from).or(remote).filter(|row| operator.0.sees(row.tenant.as_deref()));
    let row = row.ok_or_else(|| Refused(StatusCode::NOT_FOUND, "there is no such task; it may have expired".into()))?;
    let audit = shared.generation.load().audit.clone();
    audit.as_ref().map_or(Ok(()), |audit| audit.check_room()).map_err(|refusal| refusal.error)?;
    match shared.tasks.could_have(id) {
        true => shared.tasks.abort(id).await?,
        false => drop(row.ask(&desk, Method::CancelTask).await?),
    }
    let (Row { tenant, tool: name, trace_id, .. }, task) = (row, Some(format!("{id:.32}")));
    let by = Record::of(Some(&Principal::new(&operator.0.name).issued_by(super::ISSUER)));
    let record = Record { method: "tasks/cancel", outcome: "ok", tenant, name, trace_id, task, ..by };
    audit.iter().for_each(|audit| audit.write(&record));
    answer(&json!({}))
}
