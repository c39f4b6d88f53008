//! The parameters of a function that the server supplies.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use toolbus_protocol::Method;
use toolbus_protocol::types::{CompleteParams, ProgressUpdate};

use super::function::Need;
use super::{Invocation, Signature};
use crate::{Context, Error, ErrorKind, Principal, Request, Result, Sink, Snapshot};

/// A parameter whose value comes from the server. All other parameters are arguments, which come from the model.
///
/// ```
/// # use toolbus_core::{Error, Result, server::{FromCall, Invocation}};
/// struct Language(String);
///
/// impl FromCall for Language {
///     fn extract(call: &mut Invocation<'_>) -> Result<Self> {
///         let header = call.context().headers().and_then(|headers| headers.get("accept-language"));
///         Ok(Self(header.map_or(Ok("en"), |value| value.to_str())?.to_owned()))
///     }
/// }
/// ```
pub trait FromCall: Sized {
    /// Declares what the extractor needs. One that is built on others calls theirs.
    fn declare(_signature: &mut Signature) {}

    /// Makes the value for one call.
    fn extract(call: &mut Invocation<'_>) -> Result<Self>;
}

/// A value that all calls share, given to [`Server::state`](super::Server::state).
///
/// ```
/// # use std::sync::atomic::{AtomicU32, Ordering};
/// # use toolbus_core::{Result, client::Client, server::{Server, State, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// async fn ticket(next: State<AtomicU32>) -> Result<String> {
///     Ok(format!("Ticket {}", next.fetch_add(1, Ordering::Relaxed)))
/// }
///
/// let server = Server::new("desk", "1.0.0").state(AtomicU32::new(1)).tool(ToolDef::new("ticket", ticket));
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("ticket", ()).await?.text(), "Ticket 1");
/// assert_eq!(client.call_tool("ticket", ()).await?.text(), "Ticket 2");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct State<T>(pub Arc<T>);

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Send + Sync + 'static> FromCall for State<T> {
    fn declare(signature: &mut Signature) {
        signature.needs.states.push(Need::of::<T>());
    }

    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        call.server.setup().state().map(Self)
    }
}

/// A value that is made for one request by the factory given to
/// [`Server::scoped`](super::Server::scoped), and dropped with the request.
///
/// ```
/// # use toolbus_core::{Context, client::Client, server::{Scoped, Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// struct Visitor { name: String }
///
/// let server = Server::new("desk", "1.0.0")
///     .scoped(async |context: Context| {
///         Ok(Visitor { name: context.principal().map_or("guest", |caller| caller.subject()).to_owned() })
///     })
///     .tool(ToolDef::new("whoami", async |visitor: Scoped<Visitor>| Ok(visitor.name.clone())));
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("whoami", ()).await?.text(), "guest");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Scoped<T>(pub T);

impl<T> Deref for Scoped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Scoped<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Send + 'static> FromCall for Scoped<T> {
    fn declare(signature: &mut Signature) {
        signature.needs.scoped.push(Need::of::<T>());
    }

    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        let index = call.scoped.iter().position(|made| made.is::<T>());
        let made = index.and_then(|index| call.scoped.swap_remove(index).downcast().ok());
        made.map(|made| Self(*made)).ok_or_else(|| undeclared("Scoped"))
    }
}

pub(super) fn undeclared(name: &str) -> Error {
    Error::new(ErrorKind::Setup, format!("an extractor uses `{name}` without calling its `FromCall::declare`"))
}

/// Reports how far a call has come. Each report also renews the caller's timeout.
///
/// ```
/// # use toolbus_core::{Result, server::Progress};
/// # async fn export_month(_: u32) -> Result<()> { Ok(()) }
/// async fn export(progress: Progress) -> Result<&'static str> {
///     for month in 1..=12 {
///         export_month(month).await?;
///         progress.report(month, 12);
///     }
///     Ok("Exported.")
/// }
/// ```
#[derive(Clone)]
pub struct Progress {
    context: Context,
    last: Arc<Mutex<f64>>,
}

toolbus_protocol::opaque_debug!(Progress);

impl Progress {
    /// Reports that `done` of `total` is done.
    pub fn report(&self, done: impl Into<f64>, total: impl Into<f64>) {
        self.send(ProgressUpdate::new(done.into()).total(total.into()));
    }

    /// Sends an update, which can have a message and needs no total. Progress must grow, so an update that is no
    /// further than the last one is dropped.
    pub fn send(&self, mut update: ProgressUpdate) {
        let mut last = self.last.lock();
        if update.progress.is_finite() && update.progress > *last {
            *last = update.progress;
            update.total = update.total.filter(|total| total.is_finite());
            self.context.notify(Method::Progress, &update);
        }
    }
}

impl FromCall for Progress {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(Self { context: call.context().clone(), last: Arc::new(Mutex::new(f64::NEG_INFINITY)) })
    }
}

/// Tells whether the caller has given up.
///
/// A cancelled async function is simply dropped at its next `.await`. This is for blocking
/// functions and for spawned tasks, which nothing can stop from outside.
///
/// ```
/// # use toolbus_core::{Result, server::Cancellation};
/// # fn index_page(_: u32) {}
/// async fn reindex(cancellation: Cancellation) -> Result<()> {
///     let pages = (0..1000).take_while(move |_| !cancellation.is_cancelled());
///     Ok(tokio::task::spawn_blocking(|| pages.for_each(index_page)).await?)
/// }
/// ```
#[derive(Clone)]
pub struct Cancellation(Sink);

toolbus_protocol::opaque_debug!(Cancellation);

impl Cancellation {
    /// Whether the call was cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until the call is cancelled. After a normal end, it waits for ever.
    pub async fn cancelled(&self) {
        self.0.cancelled().await;
    }
}

impl FromCall for Cancellation {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(Self(call.context().sink().clone()))
    }
}

/// The URI of the resource that is being read.
///
/// ```
/// # use toolbus_core::{client::Client, server::{ResourceDef, Server, Uri}, transport::Memory};
/// # use toolbus_protocol::types::ResourceContents;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let hours = ResourceDef::new("shop://hours", "hours", async |Uri(uri): Uri| {
///     Ok(ResourceContents::new(uri).mime_type("text/markdown").text("**9 to 5**"))
/// });
/// # let server = Server::new("shop", "1.0.0").resource(hours);
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.read_resource("shop://hours").await?.contents[0].uri, "shop://hours");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Uri(pub String);

impl FromCall for Uri {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(Self(call.request.require_target()?.into_owned()))
    }
}

impl FromCall for Context {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(call.context().clone())
    }
}

impl FromCall for Snapshot {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(call.context().snapshot().clone())
    }
}

/// Fails the call of an anonymous caller.
impl FromCall for Principal {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        let principal = call.context().principal().cloned();
        principal.ok_or_else(|| Error::new(ErrorKind::Unauthorized, "this needs a caller who has signed in"))
    }
}

/// The whole request, with its raw params.
impl FromCall for Request {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        Ok(call.request.clone())
    }
}

/// In a completion: what is being typed.
impl FromCall for CompleteParams {
    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        call.request.decode()
    }
}
