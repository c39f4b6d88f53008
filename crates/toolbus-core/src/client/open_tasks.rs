//! The unfinished tasks of one process or session, which must not be stopped while it has any.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use toolbus_protocol::Payload;
use toolbus_protocol::types::TaskStatus;

use crate::Limits;

#[derive(Default)]
pub(super) struct OpenTasks(Mutex<HashMap<String, Instant>>);

impl OpenTasks {
    /// Notes the task that a call has become.
    pub fn add(&self, created: &Payload, limits: &Limits) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let lifetime = created.fields.get("ttlMs").and_then(|millis| millis.decode().ok()).map(Duration::from_millis);
        if all.len() >= limits.max_parked {
            // The oldest makes room. The newer ones keep the process running for it too.
            let oldest = all.iter().min_by_key(|(_, expires)| **expires).map(|(id, _)| id.clone());
            all.remove(&oldest.unwrap_or_default());
        }
        let expires = now.checked_add(lifetime.unwrap_or(Duration::MAX).min(limits.task_ttl));
        all.extend(created.fields.get_str("taskId").map(String::from).zip(expires));
    }

    /// Notes the answer to a request about a task. A cancellation's has no status.
    pub fn update(&self, id: &str, task: &Payload) {
        if task.fields.get_str("status").is_none_or(|status| TaskStatus::from(&*status).is_final()) {
            self.0.lock().remove(id);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().values().all(|expires| *expires <= Instant::now())
    }
}
