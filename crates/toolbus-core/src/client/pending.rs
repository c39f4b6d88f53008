//! A request that is ready to be sent.

use std::marker::PhantomData;

use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toolbus_protocol::types::ProgressUpdate;
use toolbus_protocol::{Json, Method, Payload};

use super::Client;
use crate::{BoxFuture, Call, Error, ErrorKind, Event, Request, Result, Snapshot, Timeout};

/// A request with its options. Awaiting it sends it, and dropping that future cancels it.
///
/// It inherits the [`Snapshot`] that is current where it is made.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::{client::Client, server::{Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// # let server = Server::new("demo", "1.0.0").tool(ToolDef::new("export", || async { Ok("Exported.") }));
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// let export = client.call_tool("export", ()).budget(Duration::from_secs(30));
/// let result = export.on_progress(|update| println!("{}", update.progress)).await?;
/// assert_eq!(result.text(), "Exported.");
/// # Ok(()) }
/// ```
#[must_use = "a request is sent only when it is awaited"]
pub struct Pending<T> {
    pub(super) client: Client,
    course: Course,
    method: Method,
    params: Result<Payload>,
    timeout: Timeout,
    snapshot: Snapshot,
    on_progress: Option<Box<dyn FnMut(ProgressUpdate) + Send>>,
    result: PhantomData<fn() -> T>,
}

toolbus_protocol::opaque_debug!(Pending<T>);

/// What part of a call is waited for.
#[derive(PartialEq)]
pub(super) enum Course {
    Whole,
    /// Up to where it becomes a task.
    Detached,
    /// The task with this id.
    Resumed(String),
}

impl<T> Pending<T> {
    pub(super) fn detached(self) -> Self {
        Self { course: Course::Detached, ..self }
    }

    pub(super) fn resuming(self, id: &str) -> Self {
        Self { course: Course::Resumed(id.into()), ..self }
    }

    pub(super) fn new(client: &Client, method: Method, params: Result<Payload>) -> Self {
        let timeout = client.settings().timeout;
        Self {
            client: client.clone(),
            course: Course::Whole,
            method,
            params,
            timeout,
            snapshot: Snapshot::current(),
            on_progress: None,
            result: PhantomData,
        }
    }

    /// Gives this request a timeout of its own.
    pub fn timeout(mut self, timeout: Timeout) -> Self {
        self.timeout = timeout;
        self
    }

    /// Limits the total time of the request, including the calls that the server makes for it. Progress does not extend
    /// this limit. If the request has inherited a smaller budget, that one applies.
    pub fn budget(mut self, budget: std::time::Duration) -> Self {
        self.snapshot = self.snapshot.with_budget(budget);
        self
    }

    /// Receives the request's progress, in order and before its result.
    pub fn on_progress(mut self, receive: impl FnMut(ProgressUpdate) + Send + 'static) -> Self {
        self.on_progress = Some(Box::new(receive));
        self
    }

    /// Adds a member to the request's `_meta`.
    pub fn meta(mut self, key: &str, value: impl Into<Json>) -> Self {
        if let Ok(params) = &mut self.params {
            params.meta.set(key.to_owned(), value);
        }
        self
    }

    /// Sends the request, and returns the result as the server wrote it.
    pub async fn raw(self) -> Result<Payload> {
        let Self { client, course, method, params, timeout, snapshot, mut on_progress, .. } = self;
        let request = Request::new(method, params?, client.context(snapshot));
        let on_log = client.settings().log.clone();
        if on_progress.is_none() && on_log.is_none() {
            return client.send(request, timeout, course).await;
        }
        let mut call =
            Call::new(request.context.0.sink.clone(), async move { client.send(request, timeout, course).await });
        loop {
            match (call.next().await, &mut on_progress, &on_log) {
                (Event::Done(outcome), ..) => return outcome,
                (Event::Notification(Method::Progress, params), Some(receive), _) => {
                    params.decode().into_iter().for_each(receive)
                }
                (Event::Notification(Method::Log, params), _, Some((_, receive))) => {
                    params.decode().into_iter().for_each(&**receive)
                }
                _ => {}
            }
        }
    }
}

impl<T: DeserializeOwned + 'static> Pending<T> {
    /// Splits the request into its result and a stream of its progress, which ends with the
    /// request. A reader that falls behind gets the latest update. The request runs while the
    /// result is awaited.
    ///
    /// ```no_run
    /// # use futures_util::StreamExt;
    /// # async fn demo(client: toolbus_core::client::Client) {
    /// let (result, progress) = client.call_tool("export", ()).with_progress();
    /// let (result, ()) = tokio::join!(result, progress.for_each(async |update| println!("{}", update.progress)));
    /// # }
    /// ```
    pub fn with_progress(self) -> (BoxFuture<'static, Result<T>>, impl Stream<Item = ProgressUpdate> + Send + Unpin) {
        let (latest, updates) = watch::channel(ProgressUpdate::new(0.0));
        let progress = stream::unfold(updates, |mut updates| async {
            updates.changed().await.ok()?;
            let update = updates.borrow_and_update().clone();
            Some((update, updates))
        });
        (self.on_progress(move |update| drop(latest.send_replace(update))).into_future(), progress.fuse().boxed())
    }
}

impl<T: DeserializeOwned + 'static> IntoFuture for Pending<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { typed(&self.method.clone(), self.raw().await?) })
    }
}

pub(super) fn typed<T: DeserializeOwned>(method: &Method, mut result: Payload) -> Result<T> {
    let fault = |why| Error::new(ErrorKind::Protocol, format!("the server's result for `{method}` {why}"));
    if result.result_type() != "complete" {
        return Err(fault(format!("has the unknown type {:?}", result.result_type())));
    }
    result.fields.remove("resultType");
    // Some servers leave `content` out when they have structured content.
    if *method == Method::CallTool && result.fields.get("content").is_none_or(Json::is_null) {
        result.fields.set("content", Json::from_iter([]));
    }
    result.decode().map_err(|error| fault(format!("is malformed: {error}")))
}
