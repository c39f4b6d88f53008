//! What a request carries besides its params.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use http::HeaderMap;
use toolbus_protocol::types::{ClientCapabilities, Implementation, LogLevel, LogMessage, TASKS};
use toolbus_protocol::{Json, Message, Method, Payload, RequestId, Revision};

use crate::overload::{Budgets, Reservation, steps};
use crate::tasks::Run;
use crate::{Limits, Principal, Session, Sink, Snapshot};

/// Who makes a request, what they can be asked, and where its notifications go.
///
/// The default is an anonymous caller who cannot be asked questions and gets no notifications.
///
/// ```
/// # use toolbus_core::Context;
/// # use toolbus_protocol::types::LogLevel;
/// fn greet(context: &Context) {
///     context.log(LogLevel::Info, context.principal().map_or("anonymous", |caller| caller.subject()));
/// }
/// ```
#[derive(Clone, Default)]
pub struct Context(pub(crate) CopyOnWrite);

/// A request is cloned for each attempt, and few attempts change their context.
#[derive(Clone, Default)]
pub(crate) struct CopyOnWrite(Arc<Carried>);

impl Deref for CopyOnWrite {
    type Target = Carried;

    #[inline]
    fn deref(&self) -> &Carried {
        &self.0
    }
}

impl DerefMut for CopyOnWrite {
    fn deref_mut(&mut self) -> &mut Carried {
        Arc::make_mut(&mut self.0)
    }
}

impl Carried {
    pub(crate) fn into_context(self) -> Context {
        Context(CopyOnWrite(Arc::new(self)))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Carried {
    pub(crate) sink: Sink,
    pub(crate) snapshot: Snapshot,
    pub(crate) arrival: Option<Arrival>,
    /// The span of the request that is being sent, if anything records it.
    pub(crate) span: Option<tracing::Span>,
    pub(crate) client_info: Option<Json>,
    pub(crate) capabilities: Option<Json>,
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) headers: Option<Arc<HeaderMap>>,
    /// Whether the caller had to repeat marked arguments in `headers`.
    pub(crate) mirrored: bool,
    pub(crate) session: Option<Session>,
    pub(crate) role: Role,
    /// Those of the endpoint that has received it.
    pub(crate) budgets: Option<Arc<Budgets>>,
    /// The params as they came, for a task that will pass the filters again.
    pub(crate) unfiltered: Option<Arc<Payload>>,
}

/// What a request has to do with tasks.
#[derive(Clone, Default)]
pub(crate) enum Role {
    #[default]
    Caller,
    /// The caller can read no result but a task.
    Demanding,
    Worker(Arc<Run>),
}

/// How and when a request came in.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub revision: Revision,
    pub id: RequestId,
    pub at: tokio::time::Instant,
}

/// The context for a request of one's own, which carries this trace, budget and baggage.
impl From<Snapshot> for Context {
    fn from(snapshot: Snapshot) -> Self {
        Carried { snapshot, ..Carried::default() }.into_context()
    }
}

impl Context {
    /// The verified caller. `None` is the anonymous one.
    pub fn principal(&self) -> Option<&Principal> {
        self.0.snapshot.principal()
    }

    /// The trace, tenant, time budget and baggage.
    pub fn snapshot(&self) -> &Snapshot {
        &self.0.snapshot
    }

    /// The snapshot, for a filter to change before it passes the request on.
    pub fn snapshot_mut(&mut self) -> &mut Snapshot {
        &mut self.0.snapshot
    }

    /// Leaves out what goes no further than an intermediary: the name of its endpoint, and all but this baggage.
    #[doc(hidden)]
    pub fn narrow(&mut self, keep: impl Fn(&str) -> bool) {
        if self.snapshot().endpoint().is_some() || self.snapshot().has_baggage() {
            self.snapshot_mut().set_endpoint(None);
            self.snapshot_mut().retain_baggage(keep);
        }
    }

    /// The caller's session. Only revisions before 2026-07-28 have them.
    #[doc(hidden)]
    pub fn session(&self) -> Option<&Session> {
        self.0.session.as_ref()
    }

    /// Counts the request toward the session with this id, or toward none. An intermediary does this for a
    /// request that goes on with what another session has begun.
    #[doc(hidden)]
    pub fn set_session(&mut self, id: Option<u64>) {
        if self.session().map(Session::id) != id {
            self.0.session = id.map(|id| Session { id, life: None });
        }
    }

    /// Who the client program says it is.
    pub fn client_info(&self) -> Option<Implementation> {
        self.0.client_info.as_ref()?.decode().ok()
    }

    /// What the client can be asked.
    pub fn capabilities(&self) -> ClientCapabilities {
        self.0.capabilities.as_ref().and_then(|json| json.decode().ok()).unwrap_or_default()
    }

    /// Whether the caller has declared that it can follow a task.
    #[doc(hidden)]
    pub fn takes_tasks(&self) -> bool {
        self.has_extension(TASKS)
    }

    /// Whether the caller has declared this extension, such as [`APPS`](toolbus_protocol::types::APPS).
    pub fn has_extension(&self, id: &str) -> bool {
        let declared = self.0.capabilities.as_ref().filter(|all| all.text().contains("extensions"));
        declared.and_then(|all| toolbus_protocol::Node::from(all).get("extensions")?.get(id)).is_some()
    }

    /// Whether the caller has asked for a task, as one of 2025-11-25 does. A tool that never is one
    /// refuses such a call.
    #[doc(hidden)]
    pub fn demands_task(&self) -> bool {
        matches!(self.0.role, Role::Demanding)
    }

    /// The id of the task, if this request runs as one.
    pub fn task_id(&self) -> Option<&str> {
        self.run().map(|run| run.id.as_str())
    }

    /// In a task: what [`Context::checkpoint`] has stored last, in this run or an earlier one. A function
    /// that takes `Ask` has its answers and steps there.
    #[doc(hidden)]
    pub fn journal(&self) -> Option<Json> {
        self.run()?.journal()
    }

    /// In a task: stores what `journal` returns, and fails if the task is no longer this worker's.
    #[doc(hidden)]
    pub async fn checkpoint(&self, journal: impl FnOnce() -> Json) -> crate::Result<()> {
        let Some(run) = self.run() else { return Ok(()) };
        run.note_journal(|| Ok(journal()))?;
        run.checkpoint().await
    }

    /// Runs a wait that comes before a request has had any effect. In a task, a crash or a shutdown
    /// meanwhile costs nothing: the task starts over elsewhere, even if it is not idempotent.
    #[doc(hidden)]
    pub async fn while_idle<T>(&self, wait: impl Future<Output = T>) -> crate::Result<T> {
        match self.run() {
            Some(run) => run.while_idle(wait).await,
            None => Ok(wait.await),
        }
    }

    pub(crate) fn run(&self) -> Option<&Arc<Run>> {
        if let Role::Worker(run) = &self.0.role { Some(run) } else { None }
    }

    /// Takes an extension out of the client's capabilities. An intermediary does this for
    /// extensions that it cannot carry.
    #[doc(hidden)]
    pub fn hide_extension(&mut self, id: &str) {
        let hidden = || {
            let all = self.0.capabilities.as_ref().filter(|json| json.text().contains("extensions"))?;
            let all = all.to_object().ok()?;
            let mut extensions = all.get("extensions")?.to_object().ok()?;
            extensions.remove(id)?;
            let mut all = all.with("extensions", extensions);
            all.retain(|key, value| key != "extensions" || *value != Json::EMPTY_OBJECT);
            Some(all.into())
        };
        if let Some(capabilities) = hidden() {
            self.0.capabilities = Some(capabilities);
        }
    }

    /// The headers of the HTTP request, if it came that way.
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.0.headers.as_deref()
    }

    /// The budget of [steps] for one check of a message of this size.
    #[doc(hidden)]
    pub fn check_steps(&self, bytes: usize) -> usize {
        let base = self.0.budgets.as_ref().map_or(Limits::CHECK_STEPS, |budgets| budgets.check_steps);
        base.saturating_add(bytes.saturating_mul(steps::PER_BYTE))
    }

    /// Empty room for a large message that is read on this caller's behalf. Only a request that is being served has any.
    #[doc(hidden)]
    pub fn reservation(&self) -> Option<Reservation> {
        self.0.budgets.as_ref().map(|budgets| budgets.bytes.reservation(self.principal()))
    }

    /// Where the request's notifications go.
    pub fn sink(&self) -> &Sink {
        &self.0.sink
    }

    /// The same caller with a new sink, for a request that is made on their behalf.
    #[must_use]
    pub fn fork(&self) -> Self {
        Carried { sink: Sink::default(), mirrored: false, unfiltered: None, ..Carried::clone(&self.0) }.into_context()
    }

    /// Sends a log message, if the client asked for this level.
    pub fn log(&self, level: LogLevel, data: impl Into<serde_json::Value>) {
        if self.0.log_level.as_ref().is_some_and(|wanted| wanted.admits(&level)) {
            self.notify(Method::Log, &LogMessage::new(level, data.into()));
        }
    }

    pub(crate) fn notify(&self, method: Method, params: &impl serde::Serialize) {
        if let Ok(params) = Payload::encode(params) {
            self.0.sink.offer(Message::Notification { method, params });
        }
    }
}

/// Leaves out the headers, which hold credentials.
impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("principal", &self.principal()).finish_non_exhaustive()
    }
}
