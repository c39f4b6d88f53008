//! The requests of a task's owner: get, update, cancel and list.

use std::time::Duration;

use serde_json::json;
use toolbus_protocol::types::TaskStatus;
use toolbus_protocol::{Method, Object, Payload};

use super::Tasks;
use super::record::Record;
use crate::replicas::store_failed;
use crate::{Context, Error, ErrorKind, Request, Result, Sealer};

/// How many tasks are on a page of the list.
const PAGE: usize = 50;
const CURSOR_LIFETIME: Duration = Duration::from_secs(3600);

impl Request {
    /// The task that a request is about. It fails for a caller who has not declared the extension.
    pub fn task_id(&self) -> Result<String> {
        if !self.context.takes_tasks() {
            return Err(Error::needs_tasks());
        }
        let lacks =
            || Error::new(ErrorKind::InvalidParams, format!("`{}` needs the string `params.taskId`", self.method));
        self.params.fields.get_str("taskId").map(String::from).ok_or_else(lacks)
    }
}

impl Tasks {
    /// Answers `tasks/get`, `tasks/update` and `tasks/cancel`, and the `tasks/list` of a legacy session.
    pub async fn answer(&self, mut request: Request) -> Result<Payload> {
        match request.method {
            Method::GetTask => {
                let id = request.task_id()?;
                self.own(&id, Some(&request.context)).await?.1.show(&id)
            }
            Method::UpdateTask => {
                let (tasks, id, answers) = (self.clone(), request.task_id()?, request.take_responses()?);
                // A caller who hangs up must not leave the task handed to a worker that never starts.
                tokio::spawn(async move { tasks.update(id, answers, request.context).await }).await?
            }
            Method::CancelTask => self.cancel(&request.task_id()?, Some(&request.context)).await,
            Method::ListTasks => self.list(&request).await,
            _ => Err(Error::method_not_found(&request.method)),
        }
    }

    /// Without a caller, it is the operator who asks.
    async fn own(&self, id: &str, caller: Option<&Context>) -> Result<(u64, Record)> {
        let found = if self.could_have(id) { self.load(id).await? } else { None };
        found
            .filter(|(_, record)| caller.is_none_or(|caller| record.owner == self.owner(caller)))
            .ok_or_else(Error::unknown_task)
    }

    async fn update(&self, id: String, answers: Object, context: Context) -> Result<Payload> {
        loop {
            let (version, mut record) = self.own(&id, Some(&context)).await?;
            if answers.iter().filter(|(key, answer)| record.answer(key, answer)).count() == 0 {
                return Ok(Payload::default());
            }
            if record.questions.is_empty() {
                record.hand_over();
            }
            if self.save_and_run(&id, version, record, Some(&context)).await? {
                return Ok(Payload::default());
            }
        }
    }

    pub(super) async fn cancel(&self, id: &str, caller: Option<&Context>) -> Result<Payload> {
        loop {
            let (version, mut record) = self.own(id, caller).await?;
            let (has_ended, holder) = (record.status.is_final(), record.holder);
            record.close(TaskStatus::Cancelled);
            if has_ended || self.save(id, version, &record).await? {
                // A worker in another replica learns of it when it renews its lease.
                holder
                    .and_then(|holder| self.0.workers.lock().remove(&(id.into(), holder)))
                    .inspect(|stop| stop.cancel());
                return Ok(Payload::default());
            }
        }
    }

    /// It names the tasks, and the session asks about each.
    async fn list(&self, request: &Request) -> Result<Payload> {
        let (sealer, owner) = (self.replicas().sealer(), self.owner(&request.context));
        let binding = Sealer::binding_for(request.context.principal(), "tasks/list");
        let unknown = || Error::new(ErrorKind::InvalidParams, "the cursor is unknown; list again without one");
        let open = |cursor: &str| String::from_utf8(sealer.open(&binding, cursor).ok()?).ok();
        let after =
            request.params.fields.get_str("cursor").map(|cursor| open(&cursor).ok_or_else(unknown)).transpose()?;
        let mut ids = self.replicas().store().list(&owner, after.as_deref(), PAGE + 1).await.map_err(store_failed)?;
        let mut page = Object::new();
        if ids.len() > PAGE {
            ids.pop();
            page.set("nextCursor", sealer.seal(&binding, CURSOR_LIFETIME, ids[PAGE - 1].as_bytes()).as_str());
        }
        Ok(page.with("taskIds", json!(ids)).into())
    }
}
