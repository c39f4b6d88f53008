//! All callers' tasks: those in the store, and those that upstreams keep.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use toolbus::toolkit::meta;
use toolbus::types::TaskStatus;
use toolbus::unstable::Node;
use toolbus::{Context, ErrorKind, Json, Method, Object, Payload, Principal, Result};

use super::{Operator, trial};
use crate::api::admin::{AdminState, Answer, Refused, answer};
use crate::pipeline::RUN_SCRIPT;
use crate::policy::CONSOLE_ISSUER;
use crate::telemetry::{Author, Record, RemoteTask, TaskRow};

/// A list does not wait longer for the upstreams.
const TIMEOUT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;

/// The store's tasks as they were last read. One that has ended, or that nobody looks at, is not read again.
#[derive(Default)]
pub(crate) struct TaskCache(tokio::sync::Mutex<HashMap<String, TaskRow>>);

async fn ask(state: &AdminState, task: &RemoteTask, method: Method) -> Result<Payload> {
    let (params, owner) = (Object::new().with("taskId", task.row.id.as_str()), Context::restore(&task.owner)?);
    tokio::time::timeout(TIMEOUT, trial::as_caller(state, owner.snapshot(), method, params.into())).await?
}

/// Asks an upstream about its task, and forgets one that it no longer knows.
async fn refresh(state: &AdminState, mut task: RemoteTask) -> Option<TaskRow> {
    let notes = &state.telemetry.remote_tasks;
    match ask(state, &task, Method::GetTask).await {
        Ok(shown) => {
            let (row, result) = (&mut task.row, shown.fields.get("result").map(Node::from));
            let before = row.status.clone();
            row.is_error = result.and_then(|it| it.get("isError")).is_some_and(|it| it.text() == Json::TRUE.text());
            let said = match shown.fields.get("error") {
                Some(error) => Node::from(error).get("message"),
                None => result
                    .filter(|_| row.is_error)
                    .and_then(|it| it.get("content")?.elements().find_map(|it| it.get("text"))),
            };
            row.error = said.and_then(Node::as_str).map(|text| format!("{text:.1000}"));
            row.status = shown.fields.get_str("status").map_or(before.clone(), |status| (&*status).into());
            row.message = shown.fields.get_str("statusMessage").map(|text| format!("{text:.1000}"));
            row.progress = shown.meta.get(meta::PROGRESS).filter(|it| it.text().len() < 2000).cloned();
            row.fold_message();
            if row.status != before {
                let _ = notes.save(&task).await;
            }
        }
        Err(error) if error.kind() == ErrorKind::InvalidParams => {
            return notes.forget(&task).await.err().map(|_| task.row);
        }
        Err(error) => task.row.message = Some(format!("its upstream does not say how it is doing now: {error}")),
    }
    Some(task.row)
}

async fn read_stored(state: &AdminState, id: &str) -> Result<Option<TaskRow>> {
    let Some(mut row) = state.tasks.summary(id).await?.map(TaskRow::from) else { return Ok(None) };
    // A script's error quotes its code, and the errors of its calls.
    if row.error.is_some()
        && row.tool.as_deref() != Some(RUN_SCRIPT)
        && let Some(params) = state.tasks.params(id).await?
    {
        row.is_error_open = state.telemetry.outputs().disclosure.hides_nothing_of(params.to_object()?.get("arguments"));
    }
    Ok(Some(row))
}

async fn stored(state: &AdminState, is_wanted: impl Fn(&TaskRow) -> bool) -> Result<Vec<TaskRow>> {
    let ids = state.tasks.latest_ids(state.endpoint.limits().max_tasks).await?;
    let mut known = state.known_tasks.0.lock().await;
    let is_due = |id: &&String| known.get(*id).is_none_or(|row| !row.status.is_final() && is_wanted(row));
    let reading = Vec::from_iter(ids.iter().filter(is_due).map(|id| read_stored(state, id)));
    let mut read = stream::iter(reading).buffer_unordered(AT_ONCE);
    while let Some(outcome) = read.next().await {
        match outcome {
            // One whose key is gone must not hide the others.
            Err(error) if error.kind() == ErrorKind::Internal => {}
            outcome => known.extend(outcome?.map(|row| (row.id.clone(), row))),
        }
    }
    *known = ids.iter().filter_map(|id| known.remove_entry(id)).collect();
    Ok(known.values().filter(|row| is_wanted(row)).cloned().collect())
}

fn has_status(row: &TaskRow, wanted: Option<&str>) -> bool {
    match wanted {
        Some("open") => !row.status.is_final(),
        Some("failed") => row.has_failed(),
        Some("completed") => !row.is_error && row.status == TaskStatus::Completed,
        Some("cancelled") => row.status == TaskStatus::Cancelled,
        _ => true,
    }
}

pub(super) async fn list(State(state): State<Arc<AdminState>>, operator: Operator) -> Answer {
    let (page, status) = (operator.params.page()?, operator.params.get("status"));
    let is_wanted = |row: &TaskRow| {
        let names = [&row.tool, &row.principal, &row.trace_id].into_iter().flatten().chain([&row.id]);
        operator.wants(row.tenant.as_deref()) && operator.params.finds(names)
    };
    let (mut rows, mut remote) = (stored(&state, is_wanted).await?, state.telemetry.remote_tasks.all().await?);
    remote.retain(|task| is_wanted(&task.row));
    remote.sort_by(|a, b| b.row.created.cmp(&a.row.created));
    let (deadline, mut asked) = (tokio::time::Instant::now() + TIMEOUT, 0);
    let current = remote.into_iter().map(|task| {
        let is_due = !task.row.status.is_final() && asked < page.end();
        asked += usize::from(is_due);
        let state = &state;
        async move {
            if is_due && tokio::time::Instant::now() < deadline { refresh(state, task).await } else { Some(task.row) }
        }
    });
    rows.extend(
        stream::iter(Vec::from_iter(current)).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten(),
    );
    rows.retain(|row| has_status(row, status));
    rows.sort_by(|a, b| (&b.created, &b.id).cmp(&(&a.created, &a.id)));

    let (total, mut rows, outputs) = (rows.len(), page.of(rows), state.telemetry.outputs());
    for row in &mut rows {
        row.error =
            row.error.as_ref().map(|text| outputs.disclosure.error(text, Author::Upstream, None, !row.is_error_open));
    }
    answer(&json!({ "tasks": rows, "total": total }))
}

pub(super) async fn cancel(State(state): State<Arc<AdminState>>, operator: Operator) -> Answer {
    let id = operator.params.get("id").unwrap_or_default();
    let remote = match state.tasks.could_have(id) {
        true => None,
        false => state.telemetry.remote_tasks.all().await?.into_iter().find(|task| task.row.id == id),
    };
    let row = state.tasks.summary(id).await?.map(TaskRow::from).or(remote.as_ref().map(|task| task.row.clone()));
    let row = row.filter(|row| operator.admin.sees(row.tenant.as_deref()));
    let row = row.ok_or_else(|| Refused(StatusCode::NOT_FOUND, "there is no such task; it may have expired".into()))?;
    state.telemetry.check_room()?;
    match remote {
        None => state.tasks.abort(id).await?,
        Some(task) => drop(ask(&state, &task, Method::CancelTask).await?),
    }
    let (TaskRow { tenant, tool: name, trace_id, .. }, task) = (row, Some(format!("{id:.32}")));
    let by = Record::of(Some(&Principal::new(&operator.admin.name).issued_by(CONSOLE_ISSUER)));
    state.telemetry.write(&Record { method: "tasks/cancel", outcome: "ok", tenant, name, trace_id, task, ..by });
    answer(&json!({}))
}
