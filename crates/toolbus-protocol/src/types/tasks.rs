//! Tasks, as the extension `io.modelcontextprotocol/tasks` has them (SEP-2663).

use std::collections::BTreeMap;

use super::{ClientCapabilities, InputRequest, Map, ServerCapabilities, open_enum, wire_struct};
use crate::{Json, RpcError};

/// The identifier of the tasks extension.
///
/// ```
/// # use toolbus_protocol::types::{ClientCapabilities, TASKS};
/// assert!(ClientCapabilities::new().with_tasks().extensions.unwrap().contains_key(TASKS));
/// ```
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

wire_struct! {
    /// A call that goes on without its connection.
    ///
    /// ```
    /// # use toolbus_protocol::types::{Task, TaskStatus};
    /// let task = Task::new("7f3a", TaskStatus::Working, "2026-07-28T10:00:00Z", "2026-07-28T10:00:00Z");
    /// assert!(!task.status.is_final());
    /// ```
    Task {
        /// What names it in later requests.
        task_id: String,
        /// How far it is.
        status: TaskStatus,
        /// When it was made, in ISO 8601.
        created_at: String,
        /// When it last changed.
        last_updated_at: String,
    } optional {
        /// What it is doing, or why it has ended.
        status_message: String,
        /// For how many milliseconds from its creation it is kept. Absent means for ever.
        ttl_ms: i64,
        /// How many milliseconds to wait before asking again.
        poll_interval_ms: i64,
        /// The questions that it waits for.
        input_requests: BTreeMap<String, InputRequest>,
        /// The result of a completed task.
        result: Json,
        /// The error of a failed task.
        error: RpcError,
        /// Metadata.
        meta as "_meta": Map,
    }
}

open_enum! {
    /// The state of a [`Task`].
    ///
    /// ```
    /// # use toolbus_protocol::types::TaskStatus;
    /// assert!(TaskStatus::from("cancelled").is_final());
    /// ```
    TaskStatus {
        /// It is running.
        Working = "working",
        /// It waits for answers.
        InputRequired = "input_required",
        /// It has a result, which may be a tool's failure.
        Completed = "completed",
        /// It has a JSON-RPC error.
        Failed = "failed",
        /// Its owner has withdrawn it.
        Cancelled = "cancelled",
    }
}

impl TaskStatus {
    /// Whether it will not change again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

wire_struct! {
    /// How a tool can be run. Clients of 2025-11-25 must know this before they call.
    ///
    /// ```
    /// # use toolbus_protocol::types::{TaskSupport, ToolExecution};
    /// let execution = ToolExecution::new().task_support(TaskSupport::Optional);
    /// assert_eq!(serde_json::to_string(&execution).unwrap(), r#"{"taskSupport":"optional"}"#);
    /// ```
    #[derive(Default)]
    ToolExecution {} optional {
        /// Whether it runs as a task. Absent means that it does not.
        task_support: TaskSupport,
    }
}

open_enum! {
    /// Whether a tool runs as a task.
    ///
    /// ```
    /// # use toolbus_protocol::types::TaskSupport;
    /// assert!(TaskSupport::Required.allows_tasks() && !TaskSupport::Forbidden.allows_tasks());
    /// ```
    TaskSupport {
        /// Never.
        Forbidden = "forbidden",
        /// For callers who can follow a task.
        Optional = "optional",
        /// Always. Other callers are refused.
        Required = "required",
    }
}

impl TaskSupport {
    /// Whether a call may become a task.
    pub fn allows_tasks(&self) -> bool {
        matches!(self, Self::Optional | Self::Required)
    }
}

impl ServerCapabilities {
    /// Whether the server has the tasks extension.
    pub fn has_tasks(&self) -> bool {
        self.extensions.as_ref().is_some_and(|all| all.contains_key(TASKS))
    }
}

impl ClientCapabilities {
    /// Declares the tasks extension too.
    #[must_use]
    pub fn with_tasks(mut self) -> Self {
        self.extensions.get_or_insert_default().entry(TASKS).or_insert(Map::new().into());
        self
    }
}
