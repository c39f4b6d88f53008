//! A task as 2025-11-25 writes it (SEP-1686), to and from the extension's form.

use serde_json::{Value, json};
use toolbus_protocol::types::{TASKS, TaskStatus};
use toolbus_protocol::{Json, Object, Payload};

use crate::{Error, ErrorKind, Result};

/// In the `_meta` of each message that belongs to a task.
pub(super) const RELATED: &str = "io.modelcontextprotocol/related-task";

const SHARED: [&str; 5] = ["taskId", "status", "statusMessage", "createdAt", "lastUpdatedAt"];

pub(super) fn related(id: &str) -> Json {
    Object::new().with("taskId", id).into()
}

/// The task that a message says it belongs to.
pub(crate) fn related_to(params: &Payload) -> Option<String> {
    Some(params.meta.get(RELATED)?.to_object().ok()?.get_str("taskId")?.into())
}

pub(super) fn status(task: &Object) -> TaskStatus {
    TaskStatus::from(&*task.get_str("status").unwrap_or_default())
}

pub(super) fn id_of(task: &Object) -> Result<String> {
    task.get_str("taskId").map(String::from).ok_or_else(|| Error::new(ErrorKind::Protocol, "a task has no `taskId`"))
}

/// The lifetime must be there, and is null for none. Both times are whole numbers.
fn renamed(task: &Object, lifetime: [&'static str; 2], pause: [&'static str; 2]) -> Object {
    let mut shared = task.clone();
    shared.retain(|key, value| SHARED.contains(&key) && !value.is_null());
    let millis = |key| task.get(key).and_then(|millis| millis.text().parse::<f64>().ok()).map(|millis| millis as u64);
    shared.set(lifetime[1], json!(millis(lifetime[0])));
    millis(pause[0]).into_iter().fold(shared, |task, millis| task.with(pause[1], Value::from(millis)))
}

/// There a tool's failure makes its task fail.
pub(super) fn downgrade(task: &Object) -> Object {
    let legacy = renamed(task, ["ttlMs", "ttl"], ["pollIntervalMs", "pollInterval"]);
    let result = task.get("result").and_then(|result| result.to_object().ok());
    match result.is_some_and(|result| result.get("isError") == Some(&Json::TRUE)) {
        true => legacy.with("status", "failed").with("statusMessage", "the tool has failed; its result says why"),
        false => legacy,
    }
}

pub(super) fn upgrade(task: &Object) -> Object {
    renamed(task, ["ttl", "ttlMs"], ["pollInterval", "pollIntervalMs"])
}

/// Takes the extension out of a peer's capabilities, and says whether it was there.
pub(super) fn take_extension(capabilities: &mut Value) -> bool {
    let Some(extensions) = capabilities.get_mut("extensions").and_then(Value::as_object_mut) else { return false };
    let was_there = extensions.remove(TASKS).is_some();
    if was_there && extensions.is_empty() {
        capabilities.as_object_mut().map(|all| all.remove("extensions"));
    }
    was_there
}
