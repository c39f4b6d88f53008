//! A request that is ready to be sent.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use toolbus_protocol::types::ProgressUpdate;
use toolbus_protocol::{Json, Method, Payload};

use super::Client;
use crate::{BoxFuture, Call, Error, ErrorKind, Event, Request, Result, Timeout};

/// A request with its options. Awaiting it sends it, and dropping that future cancels it.
#[must_use = "a request is sent only when it is awaited"]
pub struct Pending<T> {
    client: Client,
    method: Method,
    params: Result<Payload>,
    timeout: Timeout,
    on_progress: Option<Box<dyn FnMut(ProgressUpdate) + Send>>,
    result: PhantomData<fn() -> T>,
}

impl<T> Pending<T> {
    pub(super) fn new(client: &Client, method: Method, params: Result<Payload>) -> Self {
        let timeout = client.settings().timeout;
        Self { client: client.clone(), method, params, timeout, on_progress: None, result: PhantomData }
    }

    /// Gives this request a timeout of its own.
    pub fn timeout(mut self, timeout: Timeout) -> Self {
        self.timeout = timeout;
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
        let Self { client, method, params, timeout, mut on_progress, .. } = self;
        let request = Request::new(method, params?, client.context());
        let on_log = client.settings().log.clone();
        if on_progress.is_none() && on_log.is_none() {
            return client.send(request, timeout).await;
        }
        let mut call = Call::new(request.context.sink.clone(), async move { client.send(request, timeout).await });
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

impl<T: DeserializeOwned + 'static> IntoFuture for Pending<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let method = self.method.clone();
            let fault = |why| Error::new(ErrorKind::Protocol, format!("the server's result for `{method}` {why}"));
            let mut result = self.raw().await?;
            if result.result_type() != "complete" {
                return Err(fault(format!("has the unknown type {:?}", result.result_type())));
            }
            result.fields.remove("resultType");
            // Some servers leave `content` out when they have structured content.
            if method == Method::CallTool && result.fields.get("content").is_none_or(Json::is_null) {
                result.fields.set("content", Json::from_iter([]));
            }
            result.decode().map_err(|error| fault(format!("is malformed: {error}")))
        })
    }
}
