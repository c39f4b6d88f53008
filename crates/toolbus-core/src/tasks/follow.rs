//! Waiting for a task by asking about it, and answering its questions on the way.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};
use toolbus_protocol::types::{InputRequest, Task, TaskStatus};
use toolbus_protocol::{Json, Message, Method, Object, Payload, meta};

use crate::{Backoff, Context, Error, ErrorKind, Handler, Request, Result};

/// The wait between two requests in milliseconds: the least, that without a hint, and the most.
const PAUSE: (i64, i64, i64) = (20, 1000, 60_000);
/// The longest wait before a server that is away is tried again.
const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Poller<'a> {
    handler: &'a dyn Handler,
    id: &'a str,
    context: &'a Context,
    /// For how long the server may be away.
    patience: Duration,
    pause: Duration,
}

/// The params of a progress notification, if the task reports any.
pub(crate) fn progress_of(task: &Payload) -> Option<Payload> {
    Payload::try_from(task.meta.get(meta::PROGRESS)?).ok()
}

fn decode(task: &Payload) -> Result<Task> {
    task.decode().map_err(|error| Error::new(ErrorKind::Protocol, format!("the server's task is malformed: {error}")))
}

impl<'a> Poller<'a> {
    pub fn new(handler: &'a dyn Handler, id: &'a str, context: &'a Context, patience: Duration) -> Self {
        Self { handler, id, context, patience, pause: Duration::ZERO }
    }

    /// Sends a request about the task, and again while the server is away. All of them can be repeated.
    pub async fn send(&self, method: Method, params: Object) -> Result<Payload> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let request = Request::new(method.clone(), params.clone().with("taskId", self.id), self.context.fork());
            match self.handler.call(request).await {
                Err(error) if may_pass(&error) && began.elapsed() < self.patience => {}
                outcome => return outcome,
            }
            sleep(backoff.after(Duration::ZERO).min(RETRY)).await;
        }
    }

    /// The task, once the wait that the server has asked for is over.
    pub async fn next(&mut self) -> Result<Payload> {
        if !self.pause.is_zero() {
            sleep(self.pause).await;
        }
        let task = self.send(Method::GetTask, Object::new()).await?;
        let hint = task.fields.get("pollIntervalMs").and_then(|millis| millis.decode().ok());
        self.pause = Duration::from_millis(hint.unwrap_or(PAUSE.1).clamp(PAUSE.0, PAUSE.2) as u64);
        Ok(task)
    }

    /// Waits for what the call would have returned. Its progress goes to the context's sink.
    pub async fn outcome<F>(mut self, answer: impl Fn(InputRequest) -> F) -> Result<Payload>
    where
        F: Future<Output = Result<Json>>,
    {
        let (mut answered, mut reported) = (HashSet::new(), None);
        loop {
            let shown = self.next().await?;
            if let Some(params) = progress_of(&shown).filter(|now| reported.replace(now.clone()).as_ref() != Some(now))
            {
                self.context.0.sink.offer(Message::Notification { method: Method::Progress, params });
            }
            let task = decode(&shown)?;
            if task.status.is_final() {
                return ending(task);
            }
            let open = task.input_requests.into_iter().flatten().filter(|(key, _)| !answered.contains(key));
            let (keys, questions): (Vec<_>, Vec<_>) = open.unzip();
            if keys.is_empty() {
                continue;
            }
            let answers = tokio::select! {
                answers = try_join_all(questions.into_iter().map(&answer)) => answers?,
                withdrawn = self.until_answered(&keys) => {
                    withdrawn?;
                    continue;
                }
            };
            let answers = keys.iter().zip(answers).fold(Object::new(), |all, (key, one)| all.with(key.clone(), one));
            self.send(Method::UpdateTask, Object::new().with("inputResponses", answers)).await?;
            answered.extend(keys);
            self.pause = Duration::ZERO;
        }
    }

    /// Waits until someone else has answered these questions, or the task has ended.
    async fn until_answered(&mut self, keys: &[String]) -> Result<()> {
        loop {
            let open = decode(&self.next().await?)?.input_requests.unwrap_or_default();
            if !keys.iter().any(|key| open.contains_key(key)) {
                return Ok(());
            }
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use ErrorKind::*;
    // A gateway reports an upstream that is away with the code of an internal error.
    matches!(error.kind(), Unavailable | Disconnected | Timeout | Overloaded | Internal)
}

fn ending(task: Task) -> Result<Payload> {
    match (task.status, task.result, task.error) {
        (TaskStatus::Completed, Some(result), _) => Ok(Payload::try_from(&result)?),
        (TaskStatus::Failed, _, Some(error)) => Err(Error::from_rpc(error)),
        (TaskStatus::Cancelled, ..) => Err(Error::new(ErrorKind::Cancelled, "the task was cancelled")),
        (status, ..) => {
            Err(Error::new(ErrorKind::Protocol, format!("the server's task is {status}, but has no outcome")))
        }
    }
}
