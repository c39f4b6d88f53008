//! What the store holds of a task, and how it is shown.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use toolbus_protocol::types::{InputRequest, Task, TaskStatus};
use toolbus_protocol::{Json, Method, Payload, RpcError, meta};

use super::summary::Label;
use crate::edge::tool_failure;
use crate::replicas::Portable;
use crate::seal::now;
use crate::{Error, ErrorKind, Result};

/// The version of [`Record`] and [`Input`].
const FORMAT: u32 = 1;
/// The suggested wait is a fifth of the time since the last change, within these bounds in milliseconds.
const POLL: (u64, u64) = (50, 5000);
/// How the error of a task begins that has failed for want of a worker.
pub(super) const LOST: &str = "the server stopped while the task was running";

/// The request, as its caller made it.
#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    pub method: Method,
    pub params: Json,
    pub context: Portable,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub format: u32,
    pub owner: String,
    pub label: Label,
    pub status: TaskStatus,
    /// In milliseconds since 1970.
    pub created: u64,
    pub updated: u64,
    pub ttl_ms: u64,
    pub is_repeatable: bool,
    /// Whether its worker is waiting, and has done nothing yet.
    pub is_idle: bool,
    /// The worker that may write. Every other is fenced off.
    pub holder: Option<u32>,
    /// How many workers were lost.
    pub losses: usize,
    /// How often it has asked. It is part of each question's key, since none may be used twice.
    pub round: usize,
    pub message: Option<String>,
    pub progress: Option<Json>,
    pub questions: BTreeMap<String, InputRequest>,
    /// What the next run is called with: the answers of the last round, and the handler's own state.
    pub answers: BTreeMap<String, Json>,
    pub request_state: Option<String>,
    pub journal: Option<Json>,
    pub result: Option<Json>,
    pub error: Option<RpcError>,
}

/// A time in milliseconds since 1970, in ISO 8601.
pub(crate) fn timestamp(millis: u64) -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

impl Record {
    pub fn new(owner: String, label: Label, ttl: Duration) -> Self {
        let created = now();
        Self {
            format: FORMAT,
            owner,
            label,
            status: TaskStatus::Working,
            created,
            updated: created,
            ttl_ms: ttl.as_millis().min(1 << 52) as u64,
            is_repeatable: false,
            is_idle: false,
            holder: None,
            losses: 0,
            round: 0,
            message: None,
            progress: None,
            questions: BTreeMap::new(),
            answers: BTreeMap::new(),
            request_state: None,
            journal: None,
            result: None,
            error: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings, numbers and valid JSON serialize")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let record = serde_json::from_slice(bytes).ok().filter(|record: &Self| record.format == FORMAT);
        record
            .ok_or_else(|| Error::new(ErrorKind::Internal, "the task was stored by a newer toolbus; upgrade this one"))
    }

    fn enter(&mut self, status: TaskStatus, holder: Option<u32>) {
        (self.status, self.holder, self.updated, self.message) = (status, holder, now(), None);
        self.is_idle = false;
    }

    /// Gives it to a new worker.
    pub fn hand_over(&mut self) {
        self.enter(TaskStatus::Working, Some(fastrand::u32(..)));
    }

    /// Notes the questions that have ended a round. Without any, the same worker goes on.
    pub fn ask(&mut self, questions: BTreeMap<String, InputRequest>, request_state: Option<String>) {
        if !questions.is_empty() {
            self.enter(TaskStatus::InputRequired, None);
        }
        self.round += 1;
        self.questions =
            questions.into_iter().map(|(key, question)| (format!("{}-{key}", self.round), question)).collect();
        (self.answers, self.request_state) = (BTreeMap::new(), request_state);
    }

    /// Says whether the question was open.
    pub fn answer(&mut self, key: &str, answer: &Json) -> bool {
        let own = self.questions.remove(key).and_then(|_| key.split_once('-'));
        own.map(|(_, key)| (self.updated = now(), self.answers.insert(key.into(), answer.clone()))).is_some()
    }

    pub fn end(&mut self, outcome: Result<Payload>) {
        match outcome.or_else(|error| if error.is_for_the_model() { Ok(tool_failure(&error)) } else { Err(error) }) {
            Ok(mut result) => {
                result.fill_required(false);
                result.meta.remove(meta::SERVER_INFO);
                self.close(TaskStatus::Completed);
                self.result = Some(result.to_json());
            }
            Err(error) => {
                self.close(TaskStatus::Failed);
                (self.message, self.error) = (Some(format!("{error:#}")), Some(error.to_rpc()));
            }
        }
    }

    pub fn close(&mut self, status: TaskStatus) {
        self.enter(status, None);
        (self.questions, self.answers, self.request_state, self.journal) = Default::default();
    }

    pub fn task(&self, id: &str) -> Task {
        let pause = (now().saturating_sub(self.updated) / 5).clamp(POLL.0, POLL.1);
        let task = Task::new(id, self.status.clone(), timestamp(self.created), timestamp(self.updated));
        let mut task = task.ttl_ms(self.ttl_ms as i64).poll_interval_ms(pause as i64);
        task.status_message = self.message.clone();
        task
    }

    /// The result of the call that has become this task.
    pub fn announce(&self, id: &str) -> Result<Payload> {
        let mut result = Payload::encode(&self.task(id))?;
        result.fields.set("resultType", "task");
        Ok(result)
    }

    /// The result of `tasks/get`.
    pub fn show(self, id: &str) -> Result<Payload> {
        let mut task = self.task(id);
        (task.error, task.input_requests) = (self.error, Some(self.questions).filter(|all| !all.is_empty()));
        let mut shown = Payload::encode(&task)?;
        self.result.into_iter().for_each(|result| shown.fields.set("result", result));
        self.progress.into_iter().for_each(|progress| shown.meta.set(meta::PROGRESS, progress));
        Ok(shown)
    }
}
