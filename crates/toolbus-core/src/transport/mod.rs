//! Transports: the traits that a client needs of one, and stdio and in-memory ones.

mod channel;
mod environment;
mod lines;
mod memory;
#[cfg(unix)]
mod orphans;
mod process;
mod stderr;
mod stdio;
mod stdout;
mod throttle;

use std::sync::Arc;

use bytes::Bytes;
pub use channel::Driver;
pub use memory::Memory;
pub use process::{Confinement, Process, start_confined};
use toolbus_protocol::{Message, Method, Payload, Revision};

pub use crate::client::inbox::Inbox;
use crate::{BoxFuture, Error, Request, Result};

/// A way to reach one server.
///
/// ```
/// # use std::sync::Arc;
/// # use toolbus_core::{BoxFuture, Result};
/// # use toolbus_core::client::Client;
/// # use toolbus_core::server::{Server, ToolDef};
/// # use toolbus_core::transport::{Inbox, Memory, Transport, Wire};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// struct Logged<T>(T);
///
/// impl<T: Transport> Transport for Logged<T> {
///     fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>> {
///         eprintln!("connecting");
///         self.0.open(inbox)
///     }
/// }
///
/// # let endpoint = Server::new("demo", "1.0").tool(ToolDef::new("ping", || async { Ok("pong") })).build().await?;
/// let client = Client::builder("my-agent", "1.0.0").connect(Logged(Memory::new(&endpoint))).await?;
/// assert_eq!(client.call_tool("ping", ()).await?.text(), "pong");
/// # Ok(()) }
/// ```
pub trait Transport: Send + Sync + 'static {
    /// Starts afresh: a new process, or a new session. Whatever the server sends, other than
    /// responses, goes to `inbox`.
    fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>>;
}

impl Transport for Arc<dyn Transport> {
    fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>> {
        (**self).open(inbox)
    }
}

/// An open way to a server, which pairs requests with responses. Dropping it closes it.
///
/// ```
/// # use toolbus_core::{Context, Request, transport::Wire};
/// # use toolbus_protocol::{Method, Payload, Revision};
/// async fn is_alive(wire: &dyn Wire, id: u64) -> bool {
///     let ping = Request::new(Method::Ping, Payload::default(), Context::default());
///     !wire.is_closed() && wire.request(Revision::V2025_11_25, id, ping).await.is_ok()
/// }
/// ```
pub trait Wire: Send + Sync + 'static {
    /// Sends a request and waits for its response. Dropping the future cancels the request.
    ///
    /// The error is [`Unavailable`](crate::ErrorKind::Unavailable) only if the request cannot have run.
    fn request(&self, revision: Revision, id: u64, request: Request) -> BoxFuture<'_, Result<Payload>>;

    /// Sends a notification or a response.
    fn send(&self, revision: Revision, message: Message) -> BoxFuture<'_, Result<()>>;

    /// Whether each request has headers and a stream of its own.
    fn has_streams(&self) -> bool;

    /// Whether the server can tell that two requests came on this wire.
    fn may_keep_state(&self) -> bool {
        !self.has_streams()
    }

    /// Waits until the server has begun to read, if the transport can tell that.
    fn started(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Whether the wire is of no more use.
    fn is_closed(&self) -> bool;

    /// Waits until the wire is of no more use, and says why.
    fn closed(&self) -> BoxFuture<'_, Error>;

    /// Ends the session or the process, and waits until that is done.
    fn close(&self) -> BoxFuture<'_, ()>;
}

/// Encodes an outgoing message, and logs it under the target `toolbus::wire` at the level `trace`.
/// `answers` is the method of the request that a response belongs to.
pub fn encode(revision: Revision, answers: Option<&Method>, message: &Message) -> Bytes {
    let bytes = message.encode();
    tracing::trace!(
        target: "toolbus::wire",
        revision = revision.as_str(),
        answers = answers.map(Method::as_str),
        sent = &*String::from_utf8_lossy(&bytes),
    );
    bytes
}

/// Runs clean-up from a destructor, which may itself run after the runtime has stopped.
pub fn spawn_if_running(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}
