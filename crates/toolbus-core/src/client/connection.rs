//! A connection that opens on demand, and again after it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolbus_protocol::{Method, Payload, Revision};
use tracing::Instrument;

use super::negotiate::{Link, Negotiation};
use super::{Settings, lenient, result_type};
use crate::filters::held_timeout;
use crate::transport::Transport;
use crate::{Backoff, BoxFuture, Context, Error, ErrorKind, Handler, Request, Result};

/// A call waits this long for a restart that is due, and otherwise fails at once.
const WORTH_WAITING: Duration = Duration::from_secs(1);

/// A server of any revision, as a [`Handler`].
///
/// A process that exits is started again and a session that expires is opened again, with
/// backoff. A request is sent again only if it cannot have run. Each new start finds the era afresh.
///
/// ```
/// # use toolbus_core::Handler;
/// # use std::sync::Arc;
/// # use toolbus_core::{Context, Request};
/// # use toolbus_core::client::{Client, Connection};
/// # use toolbus_core::server::{Server, ToolDef};
/// # use toolbus_core::transport::Memory;
/// # use toolbus_protocol::{Method, Object, Revision, types::CallToolResult};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// # let endpoint = Server::new("demo", "1.0").tool(ToolDef::new("ping", || async { Ok("pong") })).build().await?;
/// let connection: Connection = Client::builder("proxy", "1.0.0").relay(Arc::new(Memory::new(&endpoint)));
/// let request = Request::new(Method::CallTool, Object::new().with("name", "ping"), Context::default());
/// assert_eq!(connection.call(request).await?.decode::<CallToolResult>()?.text(), "pong");
/// assert_eq!(connection.revision(), Some(Revision::LATEST));
/// connection.close().await;
/// # Ok(()) }
/// ```
pub struct Connection {
    inner: Arc<Inner>,
    _closing: DropGuard,
}

toolbus_protocol::opaque_debug!(Connection);

struct Inner {
    transport: Arc<dyn Transport>,
    settings: Arc<Settings>,
    link: ArcSwapOption<Link>,
    attempts: Arc<Mutex<Attempts>>,
    starts: AtomicU64,
    closing: CancellationToken,
    /// The span in which the connection was made. What the server logs belongs to no one call.
    span: tracing::Span,
}

struct Attempts {
    backoff: Backoff,
    opened: Instant,
    due: Instant,
    failure: Option<Error>,
}

impl Connection {
    pub(super) fn new(mut settings: Settings, transport: Arc<dyn Transport>) -> Self {
        settings.inputs.declared = settings.capabilities();
        let attempts =
            Attempts { backoff: Backoff::default(), opened: Instant::now(), due: Instant::now(), failure: None };
        let (closing, span) = (CancellationToken::new(), tracing::Span::current());
        let (settings, attempts) = (Arc::new(settings), Arc::new(Mutex::new(attempts)));
        let (link, starts) = Default::default();
        let inner = Inner { transport, settings, link, attempts, starts, closing: closing.clone(), span };
        Self { inner: Arc::new(inner), _closing: closing.drop_guard() }
    }

    /// Opens the connection now, unless it is open. Otherwise its first call does.
    pub async fn open(&self) -> Result<()> {
        self.link().await.map(drop)
    }

    /// Asks the server for a sign of life, in the way of its era. An error that it sends is one.
    pub async fn probe(&self) -> Result<()> {
        let method = if self.link().await?.legacy.is_some() { Method::Ping } else { Method::Discover };
        match self.call(Request::new(method, Payload::default(), Context::default())).await {
            Err(error) if error.remote_code().is_none() => Err(error),
            _ => Ok(()),
        }
    }

    /// The revision that was last agreed.
    pub fn revision(&self) -> Option<Revision> {
        self.inner.link.load().as_ref().map(|link| link.revision)
    }

    /// Whether its process runs or its session lasts, as far as is known.
    pub fn is_open(&self) -> bool {
        self.inner.current().is_some()
    }

    /// How often it has been opened. What a server has kept in one process or session is gone in the next.
    pub fn starts(&self) -> u64 {
        self.inner.starts.load(Ordering::Relaxed)
    }

    /// How many messages the present process or session has sent.
    pub fn heard(&self) -> u64 {
        self.inner.current().map_or(0, |link| link.line.inbox.heard.load(Ordering::Relaxed))
    }

    /// Whether it was last opened with `initialize`.
    pub fn has_handshake(&self) -> bool {
        self.inner.link.load().as_ref().is_some_and(|link| link.legacy.is_some())
    }

    /// Whether it was last opened to a process, or to a session with an id.
    pub fn may_keep_state(&self) -> bool {
        self.inner.link.load().as_ref().is_some_and(|link| link.line.wire.may_keep_state())
    }

    /// Whether the server's description has this key in its `_meta`.
    pub fn declares(&self, key: &str) -> bool {
        self.inner.current().is_some_and(|link| link.server.meta.as_ref().is_some_and(|all| all.contains_key(key)))
    }

    /// Whether it has a session only since the server failed to say which eras it speaks.
    pub fn is_provisional(&self) -> bool {
        self.inner.current().is_some_and(|link| link.is_provisional)
    }

    /// Ends the present process or session, and waits until it is gone. The next call starts another.
    pub async fn restart(&self) {
        if let Some(link) = self.inner.current() {
            link.line.wire.close().await;
        }
    }

    /// Whether the server is reached with no process and no session, so that the connection holds
    /// nothing of one caller's that another could see.
    pub fn is_stateless(&self) -> bool {
        self.inner.current().is_some_and(|link| link.is_stateless())
    }

    /// Whether a call waits for its caller's answer.
    pub fn has_parked_calls(&self) -> bool {
        self.inner.current().is_some_and(|link| link.legacy.as_ref().is_some_and(|session| session.has_parked_calls()))
    }

    /// Whether the process or session has a task that has not been seen to end.
    pub fn has_open_tasks(&self) -> bool {
        self.inner.current().is_some_and(|link| !link.tasks.is_empty())
    }

    /// Waits until the present process or session is lost, and says why.
    pub async fn lost(&self) -> Error {
        match self.inner.link.load_full() {
            Some(link) => link.line.wire.closed().await,
            None => Error::new(ErrorKind::Unavailable, "the connection is not open"),
        }
    }

    /// Waits out the backoff after a failed attempt to connect.
    pub async fn due(&self) {
        let due = self.inner.attempts.lock().await.due;
        tokio::time::sleep_until(due).await;
    }

    /// Ends the session or the process for good, and waits until it is gone.
    pub async fn close(&self) {
        self.inner.closing.cancel();
        let _no_attempt = self.inner.attempts.lock().await;
        if let Some(link) = self.inner.link.swap(None) {
            link.line.wire.close().await;
        }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.inner.settings
    }

    pub(super) fn is_closed(&self) -> bool {
        self.inner.closing.is_cancelled()
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>> {
        match self.inner.current() {
            Some(link) => Ok(link),
            None => self.reopen().await,
        }
    }

    /// Boxed, so that the handshakes are compiled here and not in each crate that has a client.
    fn reopen(&self) -> BoxFuture<'_, Result<Arc<Link>>> {
        Box::pin(async move {
            let mut attempts = self.inner.attempts.clone().lock_owned().await;
            if let Some(link) = self.inner.current() {
                return Ok(link);
            }
            if self.is_closed() {
                return Err(closed());
            }
            let lost = self.inner.link.swap(None);
            let mut patience = Duration::ZERO;
            if let Some(link) = &lost {
                let lasted = attempts.opened.elapsed();
                attempts.fail(link.line.wire.closed().await, lasted);
                patience = WORTH_WAITING;
            }
            match attempts.failure.clone() {
                Some(failure) if attempts.due > Instant::now() + patience => Err(failure),
                // A task of its own, so that a caller who gives up does not undo a slow start.
                _ => tokio::spawn(self.inner.clone().open(attempts, lost).instrument(self.inner.span.clone()))
                    .await
                    .map_err(|_| closed())?,
            }
        })
    }
}

impl Attempts {
    fn fail(&mut self, error: Error, lasted: Duration) -> Error {
        // This side was short of something, which says nothing about the server.
        if error.kind() == ErrorKind::Overloaded && error.remote_code().is_none() {
            self.due = Instant::now() + error.retry_after().unwrap_or_default();
            return self.failure.insert(error).clone();
        }
        self.due = Instant::now() + self.backoff.after(lasted);
        // Whatever broke, the caller's own request was never sent.
        let keeps_kind = matches!(error.kind(), ErrorKind::UnsupportedVersion | ErrorKind::Unauthorized);
        let kind = if keeps_kind { error.kind() } else { ErrorKind::Unavailable };
        self.failure.insert(error.with_kind(kind)).clone()
    }
}

impl Inner {
    fn current(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| !link.line.wire.is_closed())
    }

    async fn open(
        self: Arc<Self>,
        mut attempts: OwnedMutexGuard<Attempts>,
        lost: Option<Arc<Link>>,
    ) -> Result<Arc<Link>> {
        let opened = lost.map(|link| link.line.clone());
        let mut negotiation =
            Negotiation { transport: &*self.transport, settings: &self.settings, opened, opening: Context::default() };
        let sink = negotiation.opening.0.sink.clone();
        let timeout = self.settings.connect_timeout;
        let outcome = self.closing.run_until_cancelled(async {
            tokio::time::sleep_until(attempts.due).await;
            held_timeout(timeout, &sink, negotiation.run()).await.unwrap_or_else(|| {
                let message =
                    format!("the server did not answer within {timeout:?}; check it, or raise `connect_timeout`");
                Err(Error::new(ErrorKind::Unavailable, message))
            })
        });
        match outcome.await.unwrap_or_else(|| Err(closed())) {
            Ok(link) => {
                let link = Arc::new(link);
                (attempts.opened, attempts.failure) = (Instant::now(), None);
                self.starts.fetch_add(1, Ordering::Relaxed);
                self.link.store(Some(link.clone()));
                Ok(link)
            }
            Err(error) => {
                if let Some(line) = negotiation.opened {
                    line.wire.close().await;
                }
                Err(attempts.fail(error, Duration::ZERO))
            }
        }
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection was closed")
}

impl Handler for Connection {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            let link = self.link().await?;
            let result = match link.call(request.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && link.line.wire.is_closed() => {
                    drop(link);
                    Box::pin(async { self.link().await?.call(request.clone()).await }).await
                }
                outcome => outcome,
            }?;
            result_type::check(&request, &result).map(|()| lenient::result(&request.method, result))
        })
    }
}
