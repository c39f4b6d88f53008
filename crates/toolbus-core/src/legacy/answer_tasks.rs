//! Questions that a 2025-11-25 server wants answered as tasks of the client. They end with the session.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::{Json, Method, Object, Payload, RpcError};

use super::questions::refusal;
use super::task_shape::{RELATED, related};
use crate::seal::{now, random};
use crate::tasks::timestamp;
use crate::{Error, Limits, Result};

/// The lifetime of a task unless the server asks for one, and the most that it gets.
const LIFETIME: (Duration, Duration) = (Duration::from_secs(3600), Duration::from_secs(86_400));

pub(super) fn capability() -> Value {
    json!({ "list": {}, "cancel": {}, "requests": { "elicitation": { "create": {} }, "sampling": { "createMessage": {} } } })
}

/// The status, when it began, and the outcome of a task that has ended.
type State = (&'static str, u64, Option<Result<Json, RpcError>>);

#[derive(Clone)]
pub(super) struct AnswerTask {
    id: String,
    created: u64,
    lifetime: Duration,
    expires: Instant,
    state: watch::Sender<State>,
    stop: CancellationToken,
}

#[derive(Default)]
pub(super) struct AnswerTasks(Mutex<HashMap<String, AnswerTask>>);

impl AnswerTask {
    pub fn show(&self) -> Object {
        let (status, updated, _) = *self.state.borrow();
        let times = [("createdAt", self.created), ("lastUpdatedAt", updated)];
        let task = Object::new().with("taskId", self.id.as_str()).with("status", status);
        let task = times.into_iter().fold(task, |task, (key, at)| task.with(key, timestamp(at).as_str()));
        task.with("ttl", Value::from(self.lifetime.as_millis() as u64))
    }

    /// Says whether it was still open.
    fn end(&self, status: &'static str, outcome: Result<Json, RpcError>) -> bool {
        self.state
            .send_if_modified(|state| state.2.is_none().then(|| *state = (status, now(), Some(outcome))).is_some())
    }

    pub async fn run(self, answer: impl Future<Output = Result<Json>>) {
        match self.stop.run_until_cancelled(tokio::time::timeout_at(self.expires, answer)).await {
            Some(Ok(Ok(result))) => self.end("completed", Ok(result)),
            Some(Ok(Err(error))) => self.end("failed", Err(refusal(error))),
            _ => self.end("failed", Err(Error::unknown_task().to_rpc())),
        };
    }
}

impl AnswerTasks {
    /// `wish` is the `task` of the server's request. `stop` ends the task with the session.
    pub fn add(&self, wish: &Json, limit: usize, stop: CancellationToken) -> Result<AnswerTask> {
        let asked = wish.to_object().ok().and_then(|wish| wish.get("ttl")?.text().parse::<f64>().ok());
        let lifetime = asked.map_or(LIFETIME.0, |millis| Duration::from_millis(millis as u64).min(LIFETIME.1));
        let (mut all, id, created) = (self.0.lock(), format!("{:032x}", u128::from_be_bytes(random())), now());
        all.retain(|_, task| task.expires > Instant::now());
        if all.len() >= limit {
            return Err(Limits::reached("tasks of this client", limit, "max_parked"));
        }
        let (expires, state) = (Instant::now() + lifetime, watch::Sender::new(("working", created, None)));
        Ok(all.entry(id.clone()).or_insert(AnswerTask { id, created, lifetime, expires, state, stop }).clone())
    }

    /// Answers one of the server's requests about them.
    pub async fn answer(&self, method: &Method, params: &Payload) -> Result<Json, RpcError> {
        let live = |task: &&AnswerTask| task.expires > Instant::now();
        if *method == Method::ListTasks {
            if params.fields.get_str("cursor").is_some() {
                return Err(RpcError::new(RpcError::INVALID_PARAMS, "the cursor is unknown; list again without one"));
            }
            let tasks: Json = self.0.lock().values().filter(live).map(|task| task.show().into()).collect();
            return Ok(Object::new().with("tasks", tasks).into());
        }
        let task = params.fields.get_str("taskId").and_then(|id| self.0.lock().get(&*id).filter(live).cloned());
        let task = task.ok_or_else(|| Error::unknown_task().to_rpc())?;
        if *method == Method::CancelTask {
            if !task.end("cancelled", Err(RpcError::new(RpcError::INTERNAL_ERROR, "the task was cancelled"))) {
                return Err(RpcError::new(RpcError::INVALID_PARAMS, "the task has already ended"));
            }
            task.stop.cancel();
        }
        if *method != Method::TaskResult {
            return Ok(task.show().into());
        }
        let outcome =
            task.state.subscribe().wait_for(|state| state.2.is_some()).await.ok().and_then(|state| state.2.clone());
        let mut result = Payload::try_from(&outcome.unwrap_or(Ok(Json::EMPTY_OBJECT))?).unwrap_or_default();
        result.meta.set(RELATED, related(&task.id));
        Ok(result.to_json())
    }
}
