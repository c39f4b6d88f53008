//! The part of a context that calls inherit.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Trace;
use super::baggage::Baggage;
use crate::{Error, ErrorKind, Principal, Result};

/// A longer budget would overflow a clock, and means "no limit" just as well.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

tokio::task_local! {
    static CURRENT: Snapshot;
}

/// The trace, caller, time budget and baggage of a call.
///
/// When a handler calls another server through a [`Client`](crate::client::Client), that request inherits them. A
/// spawned task or the consumer of a queue does not, so give it a snapshot.
///
/// You can serialize a snapshot with serde, which leaves out the caller's scopes, claims and token. It still names the
/// caller, so deserialize it only from a place that you trust.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::Snapshot;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let snapshot = Snapshot::current().with_budget(Duration::from_secs(5)).with_baggage("job", "7")?;
/// let queued = serde_json::to_string(&snapshot)?;
///
/// let snapshot: Snapshot = serde_json::from_str(&queued)?;
/// let worker = snapshot.scope(async {
///     // Calls made here carry the baggage, and stop when the 5 s are up.
///     assert_eq!(Snapshot::current().baggage("job").as_deref(), Some("7"));
/// });
/// tokio::spawn(worker).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Snapshot {
    pub(crate) trace: Option<Trace>,
    pub(crate) principal: Option<Principal>,
    /// The tenant that the peer named, if this server trusts it to.
    pub(crate) claimed_tenant: Option<Arc<str>>,
    pub(crate) deadline: Option<Instant>,
    pub(super) baggage: Baggage,
    pub(crate) endpoint: Option<Arc<str>>,
}

impl Snapshot {
    /// The snapshot of the handler or the [`Snapshot::scope`] that this code runs in. Anywhere else it is empty.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Makes this the current snapshot while `future` runs.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }

    pub(crate) fn sync_scope<T>(self, function: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, function)
    }

    /// The trace's id, as 32 hex digits. Every request that reaches a handler has one.
    pub fn trace_id(&self) -> Option<String> {
        self.trace.as_ref().map(Trace::id_text)
    }

    /// The verified caller. It is not sent on; the next server verifies its own caller.
    pub fn principal(&self) -> Option<&Principal> {
        self.principal.as_ref()
    }

    /// The verified caller's tenant. On a server with [`trust_tenant`](crate::server::Server::trust_tenant), it is the
    /// tenant that the request names.
    pub fn tenant(&self) -> Option<&str> {
        self.principal.as_ref().and_then(Principal::tenant).or(self.claimed_tenant.as_deref())
    }

    /// The name of the endpoint, if the request came in at `/mcp/NAME`. It is not sent on to other servers.
    pub fn endpoint(&self) -> Option<&Arc<str>> {
        self.endpoint.as_ref()
    }

    /// Sets [`Snapshot::endpoint`].
    #[doc(hidden)]
    pub fn set_endpoint(&mut self, name: Option<Arc<str>>) {
        self.endpoint = name;
    }

    /// The time that is left, if there is a budget.
    pub fn budget(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// A value of the baggage.
    pub fn baggage(&self, key: &str) -> Option<Cow<'_, str>> {
        self.baggage.get(key)
    }

    /// Allows at most this much time from now. It never lengthens a budget.
    #[must_use]
    pub fn with_budget(mut self, budget: Duration) -> Self {
        let deadline = Instant::now() + budget.min(LONGEST);
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        self
    }

    /// Acts as this caller, whom your own code has verified.
    #[must_use]
    pub fn with_principal(self, principal: Principal) -> Self {
        Self { principal: Some(principal), ..self }
    }

    /// Drops the budget, for work that is meant to outlast the call.
    #[must_use]
    pub fn without_budget(self) -> Self {
        Self { deadline: None, ..self }
    }

    /// Sets a value of the baggage.
    pub fn with_baggage(self, key: &str, value: &str) -> Result<Self> {
        let advice = || format!("{key:?} cannot be a key of the baggage; use letters, digits, `.`, `_` and `-`");
        let baggage = self.baggage.with(key, value).ok_or_else(|| Error::new(ErrorKind::InvalidParams, advice()))?;
        Ok(Self { baggage, ..self })
    }

    pub(crate) fn has_baggage(&self) -> bool {
        self.baggage.text().is_some()
    }

    pub(crate) fn retain_baggage(&mut self, keep: impl Fn(&str) -> bool) {
        self.baggage.retain(keep);
    }
}

/// The serialized form. The budget is a point in time, since a queue's delay uses it up.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    traceparent: Option<String>,
    tracestate: Option<String>,
    baggage: Option<String>,
    issuer: Option<String>,
    subject: Option<String>,
    tenant: Option<String>,
    claimed_tenant: Option<String>,
    /// Milliseconds since 1970.
    deadline_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    endpoint: Option<String>,
}

const VERSION: u32 = 1;

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl From<Snapshot> for Stored {
    fn from(snapshot: Snapshot) -> Self {
        Self {
            version: VERSION,
            endpoint: snapshot.endpoint.as_deref().map(String::from),
            traceparent: snapshot.trace.as_ref().map(Trace::traceparent),
            tracestate: snapshot.trace.as_ref().and_then(|trace| trace.state.as_deref()).map(String::from),
            baggage: snapshot.baggage.text().map(String::from),
            issuer: snapshot.principal().and_then(Principal::issuer).map(String::from),
            subject: snapshot.principal().map(|principal| principal.subject().into()),
            tenant: snapshot.principal().and_then(Principal::tenant).map(String::from),
            claimed_tenant: snapshot.claimed_tenant.as_deref().map(String::from),
            deadline_ms: snapshot.budget().map(|left| (since_1970() + left).as_millis() as u64),
        }
    }
}

impl TryFrom<Stored> for Snapshot {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        if stored.version != VERSION {
            return Err(format!(
                "the snapshot has version {}, and this toolbus reads {VERSION}; upgrade it",
                stored.version
            ));
        }
        let principal = stored
            .subject
            .as_deref()
            .map(|subject| stored.issuer.as_deref().into_iter().fold(Principal::new(subject), Principal::issued_by));
        let snapshot = Self {
            trace: stored.traceparent.and_then(|parent| Trace::parse(&parent, stored.tracestate.as_deref())),
            principal: principal
                .map(|principal| stored.tenant.as_deref().into_iter().fold(principal, Principal::in_tenant)),
            claimed_tenant: stored.claimed_tenant.map(Arc::from),
            deadline: None,
            endpoint: stored.endpoint.map(Arc::from),
            baggage: Baggage::parse(&stored.baggage.unwrap_or_default()),
        };
        let left = stored.deadline_ms.map(|at| Duration::from_millis(at).saturating_sub(since_1970()));
        Ok(left.into_iter().fold(snapshot, Self::with_budget))
    }
}
