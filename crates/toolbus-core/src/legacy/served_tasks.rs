//! The task methods of a 2025-11-25 client, answered with those of the extension.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::{InputRequest, TASKS, TaskStatus};
use toolbus_protocol::{Json, Message, Method, Object, Payload, Revision, RpcError, meta};

use super::asking::Asking;
use super::task_shape::{self as shape, RELATED};
use crate::context::Role;
use crate::edge::{Endpoint, tool_failure};
use crate::replicas::Replicas;
use crate::tasks::{Poller, progress_of};
use crate::{Context, Error, ErrorKind, Request, Result, Sink, Tasks, rounds};

/// For how long `tasks/result` waits for a store or an upstream that is away.
const PATIENCE: Duration = Duration::from_secs(60);

/// One request's view of its session.
pub(super) struct ServedTasks<'a> {
    pub endpoint: &'a Endpoint,
    pub revision: Revision,
    pub asking: &'a Asking,
    pub events: &'a Sink,
    pub closing: &'a CancellationToken,
}

/// A list would show every anonymous caller the tasks of all the others. On stdio there is only one.
fn may_list(context: &Context) -> bool {
    context.principal().is_some() || context.0.headers.is_none()
}

/// Rewrites a server's capabilities for this revision, and says whether the session has tasks.
pub(super) fn offer(revision: Revision, capabilities: &mut Json, context: &Context) -> bool {
    let mut all: Value = capabilities.decode().unwrap_or_default();
    if !shape::take_extension(&mut all) {
        return false;
    }
    if revision >= Revision::V2025_11_25 {
        all["tasks"] = json!({ "cancel": {}, "requests": { "tools": { "call": {} } } });
        if may_list(context) {
            all["tasks"]["list"] = json!({});
        }
    }
    *capabilities = all.into();
    revision >= Revision::V2025_11_25
}

/// 2025-11-25 has its own code for a tool that must be called as a task.
pub(super) fn reword(error: Error) -> Error {
    match error.kind() == ErrorKind::MissingCapability && error.data().is_some_and(|data| data.text().contains(TASKS)) {
        true => Error::new(ErrorKind::MethodNotFound, "this tool runs only as a task; call it with `params.task`"),
        false => error,
    }
}

impl ServedTasks<'_> {
    pub async fn answer(&self, mut request: Request, progress_token: Option<Json>) -> Result<Payload> {
        request.context.0.capabilities = Some(Json::encode(&request.context.capabilities().with_tasks())?);
        request.params.meta.remove(RELATED);
        match request.method {
            Method::CallTool => self.call(request, progress_token).await,
            Method::ListTasks => self.list(request).await,
            Method::GetTask => Ok(self.get(&request.task_id()?, &request.context).await?.into()),
            Method::CancelTask => self.cancel(&request.task_id()?, &request.context).await,
            _ => self.result(&request.task_id()?, &request.context).await,
        }
    }

    fn poller<'a>(&'a self, id: &'a str, context: &'a Context, patience: Duration) -> Poller<'a> {
        Poller::new(&**self.endpoint.handler(), id, context, patience)
    }

    async fn call(&self, mut request: Request, progress_token: Option<Json>) -> Result<Payload> {
        request.context.0.role = Role::Demanding;
        let context = request.context.clone();
        let ask = |question| Box::pin(self.asking.ask(self.revision, &context, question, None));
        let created = match rounds::complete(&**self.endpoint.handler(), request, self.endpoint.limits(), ask).await {
            Ok(created) if created.is_task() => created,
            Err(error) if !error.is_for_the_model() => return Err(error),
            // The client has asked for a task, and can read nothing else.
            outcome => self.endpoint.tasks().ok_or_else(Error::unknown_task)?.finished(&context, outcome).await?,
        };
        let id = shape::id_of(&created.fields)?;
        if let (Some(token), Ok(place)) = (progress_token, self.endpoint.subscription(&context)) {
            let reporting = report(self.endpoint.clone(), id.clone(), context.fork(), token, self.events.clone());
            tokio::spawn(
                self.closing.child_token().run_until_cancelled_owned(async { drop((reporting.await, place)) }),
            );
        }
        // Every task begins as working, whatever has become of it since.
        let task = shape::downgrade(&created.fields).with("status", "working");
        Ok(Payload { fields: Object::new().with("task", task), meta: created.meta.with(RELATED, shape::related(&id)) })
    }

    async fn get(&self, id: &str, context: &Context) -> Result<Object> {
        let task = shape::downgrade(&self.poller(id, context, Duration::ZERO).next().await?.fields);
        Ok(if was_cancelled(self.endpoint, id).await { task.with("status", "cancelled") } else { task })
    }

    async fn list(&self, request: Request) -> Result<Payload> {
        if !may_list(&request.context) {
            return Err(
                Error::method_not_found(&request.method).context("tasks are listed only for callers who sign in")
            );
        }
        let context = request.context.clone();
        let mut page = self.endpoint.handler().call(request).await?;
        let ids: Vec<String> = page.fields.remove("taskIds").map_or(Ok(Vec::new()), |ids| ids.decode())?;
        let tasks = join_all(Vec::from_iter(ids.iter().map(|id| self.get(id, &context)))).await;
        // One that has expired meanwhile, or whose upstream is down, does not take the page with it.
        page.fields.set("tasks", tasks.into_iter().flatten().map(Json::from).collect::<Json>());
        Ok(page)
    }

    async fn cancel(&self, id: &str, context: &Context) -> Result<Payload> {
        let mut status = shape::status(&self.get(id, context).await?);
        if !status.is_final() {
            self.poller(id, context, Duration::ZERO).send(Method::CancelTask, Object::new()).await?;
            let task = self.get(id, context).await?;
            status = shape::status(&task);
            if let Some(replicas) = keeper(self.endpoint, id).filter(|_| !status.is_final()) {
                replicas.swap(&format!("cancelled:{id}"), None, Some(b""), self.endpoint.limits().task_ttl).await?;
            }
            if !matches!(status, TaskStatus::Completed | TaskStatus::Failed) {
                return Ok(task.with("status", "cancelled").into());
            }
        }
        Err(Error::new(ErrorKind::InvalidParams, format!("the task cannot be cancelled, since it is already {status}")))
    }

    async fn result(&self, id: &str, context: &Context) -> Result<Payload> {
        let cancelled = || Error::new(ErrorKind::Cancelled, "the task was cancelled");
        if was_cancelled(self.endpoint, id).await {
            self.get(id, context).await?;
            return Err(cancelled());
        }
        let ask = |question: InputRequest| Box::pin(self.asking.ask(self.revision, context, question, Some(id)));
        let outcome = self.closing.run_until_cancelled(self.poller(id, context, PATIENCE).outcome(ask)).await;
        let stopping = || Error::overloaded("the server is stopping, and the task goes on", Duration::from_secs(1));
        let mut result = match outcome.ok_or_else(stopping)? {
            _ if was_cancelled(self.endpoint, id).await => return Err(cancelled()),
            // The extension cannot pass on a refusal to answer, and the task would wait until it expires.
            Err(error) if error.kind() == ErrorKind::Declined => {
                self.cancel(id, context).await?;
                return Err(error.with_kind(ErrorKind::Cancelled).context("the task was cancelled"));
            }
            // As the plain call has it.
            Err(error) if error.remote_code() == Some(RpcError::MISSING_CAPABILITY) => tool_failure(&error),
            outcome => outcome?,
        };
        result.meta.set(RELATED, shape::related(id));
        Ok(result)
    }
}

/// For a task that is kept elsewhere, whose keeper may go on after a cancellation. In this revision
/// it must not.
fn keeper<'a>(endpoint: &'a Endpoint, id: &str) -> Option<&'a Replicas> {
    endpoint.tasks().filter(|tasks| !tasks.could_have(id)).map(Tasks::replicas)
}

async fn was_cancelled(endpoint: &Endpoint, id: &str) -> bool {
    let Some(replicas) = keeper(endpoint, id) else { return false };
    replicas.get(&format!("cancelled:{id}")).await.is_ok_and(|mark| mark.is_some())
}

/// The token of the call that made a task holds for the task's whole life.
async fn report(endpoint: Endpoint, id: String, context: Context, token: Json, events: Sink) {
    let mut poller = Poller::new(&**endpoint.handler(), &id, &context, PATIENCE);
    let (mut furthest, mut status) = (f64::NEG_INFINITY, TaskStatus::Working);
    while let (false, Ok(task)) = (status.is_final(), poller.next().await) {
        let mut shown = shape::downgrade(&task.fields);
        if was_cancelled(&endpoint, &id).await {
            shown.set("status", "cancelled");
        }
        let mut params = progress_of(&task).filter(|_| !shape::status(&shown).is_final()).unwrap_or_default();
        if let Some(now) =
            params.fields.get("progress").and_then(|now| now.text().parse().ok()).filter(|now| *now > furthest)
        {
            furthest = now;
            params.fields.set(meta::PROGRESS_TOKEN, token.clone());
            params.meta.set(RELATED, shape::related(&id));
            events.offer(Message::Notification { method: Method::Progress, params });
        }
        if std::mem::replace(&mut status, shape::status(&shown)) != status {
            events.offer(Message::Notification { method: Method::TaskStatus, params: shown.into() });
        }
    }
}
