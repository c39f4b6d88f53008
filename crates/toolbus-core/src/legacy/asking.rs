//! Putting a handler's question to a legacy client, as a request from the server.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::InputRequest;
use toolbus_protocol::{Json, Message, Method, Object, Payload, RequestId, Revision, RpcError};

use super::downgrade;
use super::task_shape::{RELATED, id_of, related};
use crate::{Context, Error, ErrorKind, Limits, Result, Sink};

type Answer = Result<Payload, RpcError>;

pub(super) struct Asking {
    next_id: AtomicU64,
    waiting: Mutex<HashMap<RequestId, oneshot::Sender<Answer>>>,
    closing: CancellationToken,
    /// The session's own stream, for a call whose stream has ended.
    events: Sink,
    timeout: Duration,
    /// How long a task's question waits.
    task_timeout: Duration,
    /// The kinds of question that the client can answer as tasks of its own.
    pub as_tasks: Mutex<Vec<Method>>,
}

impl Asking {
    pub fn new(closing: CancellationToken, events: Sink, limits: &Limits) -> Self {
        let ((waiting, as_tasks), timeout, task_timeout) = (Default::default(), limits.input_timeout, limits.task_ttl);
        Self { next_id: AtomicU64::new(1), waiting, closing, events, timeout, task_timeout, as_tasks }
    }

    /// Leaves the ids behind that another replica has used, so that no late answer meets a new question.
    pub fn skip_ids(&self) {
        self.next_id.store(fastrand::u64(1 << 32..1 << 52), Ordering::Relaxed);
    }

    pub fn answered(&self, id: Option<RequestId>, answer: Answer) {
        if let Some(waiting) = id.and_then(|id| self.waiting.lock().remove(&id)) {
            let _ = waiting.send(answer);
        }
    }

    /// Sends the question on the stream of the call that `context` belongs to. `task` is the id of the
    /// task that asks.
    pub async fn ask(
        &self,
        revision: Revision,
        context: &Context,
        question: InputRequest,
        task: Option<&str>,
    ) -> Result<Json> {
        let method = question.method.clone();
        let needed = question.needs().ok_or_else(|| {
            Error::new(ErrorKind::Protocol, format!("the handler asked for `{method}`, which is not a kind of input"))
        })?;
        if !context.capabilities().covers(&needed) {
            return Err(Error::missing_capability(&needed));
        }
        let mut params = downgrade::question(revision, question)?;
        let Some(task) = task else { return Ok(self.request(context, method, params, self.timeout).await?.to_json()) };
        params.meta.set(RELATED, related(task));
        // The answer may take days, which a client that has tasks need not keep a request open for.
        if self.as_tasks.lock().contains(&method) {
            params.fields.set("task", json!({ "ttl": self.task_timeout.as_millis() as u64 }));
        }
        let mut answer = self.request(context, method, params, self.task_timeout).await?;
        if let Some(own) = answer.fields.get("task").and_then(|task| task.to_object().ok()) {
            let params = Payload::from(Object::new().with("taskId", id_of(&own)?.as_str()));
            let mut unwanted = Unwanted(self, context, Some(params.clone()));
            answer = self.request(context, Method::TaskResult, params, self.task_timeout).await?;
            unwanted.2 = None;
        }
        answer.meta.remove(RELATED);
        Ok(answer.to_json())
    }

    async fn request(&self, context: &Context, method: Method, params: Payload, timeout: Duration) -> Result<Payload> {
        let id = RequestId::from(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), sender);
        let _open = Open { asking: self, context, id: id.clone(), task: params.meta.get(RELATED).cloned() };
        context.0.sink.ready().await;
        context.0.sink.offer(Message::Request { id, method: method.clone(), params });
        tokio::select! {
            biased;
            Ok(answer) = answer => answer.map_err(|error| {
                Error::new(ErrorKind::Declined, format!("the client could not answer `{method}`: {}", error.message))
            }),
            () = self.closing.cancelled() => Err(Error::msg("the connection closed before the question was answered")),
            () = tokio::time::sleep(timeout) => Err(Error::msg(format!(
                "the question got no answer in {timeout:?}; raise `input_timeout` to wait longer"
            ))),
        }
    }
}

/// Withdraws a question that is left unanswered.
struct Open<'a> {
    asking: &'a Asking,
    context: &'a Context,
    id: RequestId,
    task: Option<Json>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if self.asking.waiting.lock().remove(&self.id).is_some() {
            let mut params = Payload::from(Object::new().with("requestId", &self.id));
            self.task.take().into_iter().for_each(|task| params.meta.set(RELATED, task));
            let sink = Some(&self.context.0.sink).filter(|own| !own.is_cancelled()).unwrap_or(&self.asking.events);
            sink.offer(Message::Notification { method: Method::Cancelled, params });
        }
    }
}

/// Cancels a task of the client's whose result is not awaited any more.
struct Unwanted<'a>(&'a Asking, &'a Context, Option<Payload>);

impl Drop for Unwanted<'_> {
    fn drop(&mut self) {
        if let Some(params) = self.2.take() {
            let id = RequestId::from(self.0.next_id.fetch_add(1, Ordering::Relaxed));
            self.1.0.sink.offer(Message::Request { id, method: Method::CancelTask, params });
        }
    }
}
