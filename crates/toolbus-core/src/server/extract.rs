//! The types that a function's parameters can have.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use toolbus_protocol::types::{CompleteParams, Map, ProgressUpdate};
use toolbus_protocol::{Json, Method};

use super::function::Need;
use super::{Invocation, Signature};
use crate::{Context, Error, ErrorKind, Principal, Request, Result, Sink, Snapshot};

/// A value that the server supplies to a function, as opposed to an argument that the model does.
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

/// All the arguments, as one struct. Its fields and their doc comments make the input schema.
///
/// ```
/// # use serde_json::json;
/// # use toolbus_core::{client::Client, server::{Args, Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Guest { name: String }
///
/// let greet = ToolDef::new("greet", async |Args(guest): Args<Guest>| Ok(format!("Hello, {}!", guest.name)));
/// # let server = Server::new("demo", "1.0.0").tool(greet);
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// assert_eq!(client.call_tool("greet", json!({ "name": "Ada" })).await?.text(), "Hello, Ada!");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Args<T>(pub T);

impl<T: DeserializeOwned + JsonSchema> FromCall for Args<T> {
    fn declare(signature: &mut Signature) {
        signature.arguments.all::<T>();
        signature.takers.0 += 1;
    }

    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        decode(call.request, "", call.request.arguments().unwrap_or(&Json::EMPTY_OBJECT)).map(Self)
    }
}

/// A type can refuse what its schema allows, as a date type does with "tomorrow".
fn decode<T: DeserializeOwned>(request: &Request, name: &str, value: &Json) -> Result<T> {
    value.decode().or_else(|_| {
        // JSON Schema counts 5.0 as an integer, and serde does not.
        let mut value: serde_json::Value = value.decode()?;
        write_integers_plainly(&mut value);
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{name}.{}", error.path()).replace(".[", "[");
            let (target, path) = (request.target().unwrap_or_default(), path.trim_matches('.'));
            let message = format!("invalid arguments for {target:?}:\n- {path}: {:.300}", error.inner().to_string());
            Error::new(ErrorKind::InvalidArguments, message)
        })
    })
}

fn write_integers_plainly(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Array(items) => items.iter_mut().for_each(write_integers_plainly),
        serde_json::Value::Object(members) => members.values_mut().for_each(write_integers_plainly),
        _ => {
            if let Some(number) = value.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 2f64.powi(53)) {
                *value = (number as i64).into();
            }
        }
    }
}

impl Signature {
    /// Declares one argument. `keywords` are laid over the schema of its type.
    pub(super) fn argument<T: JsonSchema>(&mut self, name: &'static str, required: bool, keywords: Map) {
        self.arguments.add::<T>(name, required, keywords);
        self.takers.1 += 1;
    }
}

impl Invocation<'_> {
    /// One argument, or what `absent` gives where it is left out.
    pub(super) fn argument<T: DeserializeOwned>(
        &mut self,
        name: &str,
        absent: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        let all = match &self.split {
            Some(all) => all,
            None => self.split.insert(self.request.arguments().unwrap_or(&Json::EMPTY_OBJECT).to_object().map_err(
                |error| Error::new(ErrorKind::InvalidArguments, format!("the arguments must be an object: {error}")),
            )?),
        };
        match all.get(name) {
            Some(value) => decode(self.request, name, value),
            None => absent()
                .ok_or_else(|| Error::new(ErrorKind::InvalidArguments, format!("the argument `{name}` is missing"))),
        }
    }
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

impl Progress {
    /// Reports that `done` of `total` is done.
    pub fn report(&self, done: impl Into<f64>, total: impl Into<f64>) {
        self.send(ProgressUpdate::new(done.into()).total(total.into()));
    }

    /// Sends an update, which may have a message or lack a total. One that is not further than
    /// the last is dropped, since progress must grow.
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
