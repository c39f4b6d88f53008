//! The trait that everything between two transports implements, and what it is given.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toolbus_protocol::types::TaskSupport;
use toolbus_protocol::{Json, Method, Payload};

use crate::mirror::ParamHeaders;
use crate::{Context, Error, ErrorKind, Result};

/// A boxed future that can move between threads.
///
/// ```
/// let ready: toolbus_core::BoxFuture<'static, u8> = Box::pin(async { 1 });
/// ```
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Answers requests of the modern revision.
///
/// The future spans the whole call, a subscription's lifetime included, and dropping it cancels
/// the call. A handler that needs input returns an `input_required` result and is called again.
///
/// ```
/// # use toolbus_core::{BoxFuture, Error, Handler, Request, Result};
/// # use toolbus_protocol::Payload;
/// struct Nothing;
///
/// impl Handler for Nothing {
///     fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
///         Box::pin(async move { Err(Error::method_not_found(&request.method)) })
///     }
/// }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// Answers one request.
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>>;
}

impl<H: Handler + ?Sized> Handler for Arc<H> {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        (**self).call(request)
    }
}

/// One request.
///
/// ```
/// # use toolbus_core::{Context, Request};
/// # use toolbus_protocol::{Method, Object};
/// let request = Request::new(Method::CallTool, Object::new().with("name", "refund"), Context::default());
/// assert_eq!(request.target().as_deref(), Some("refund"));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What is asked.
    pub method: Method,
    /// The params, still raw. The protocol's own `_meta` keys have moved to `context`.
    pub params: Payload,
    /// Who asks, and where notifications go.
    pub context: Context,
    /// The arguments that an HTTP transport repeats in headers when it sends this call.
    pub param_headers: ParamHeaders,
    /// Extra headers that Streamable HTTP sends with this request. The transport's own headers take precedence.
    pub headers: Option<Arc<http::HeaderMap>>,
    /// Whether running it twice is harmless, so that it may be sent again after a broken connection.
    pub idempotent: bool,
    /// What the tool declares, since a server of 2025-11-25 must be asked for a task.
    pub task_support: Option<TaskSupport>,
    /// Values by their type, which one filter hands to those after it. They never leave the process, and a task
    /// does not keep them, since its worker passes the filters again.
    pub extensions: http::Extensions,
}

impl Request {
    /// A request.
    pub fn new(method: Method, params: impl Into<Payload>, context: Context) -> Self {
        Self {
            method,
            params: params.into(),
            context,
            param_headers: ParamHeaders::default(),
            headers: None,
            idempotent: false,
            task_support: None,
            extensions: http::Extensions::new(),
        }
    }

    /// The name of the tool or prompt, or the URI of the resource.
    pub fn target(&self) -> Option<Cow<'_, str>> {
        self.params.fields.get_str(self.method.target_key()?)
    }

    /// [`Request::target`], or the error for a request that lacks it.
    pub fn require_target(&self) -> Result<Cow<'_, str>> {
        self.target().ok_or_else(|| {
            let key = self.method.target_key().unwrap_or("name");
            Error::new(ErrorKind::InvalidParams, format!("`{}` needs the string `params.{key}`", self.method))
        })
    }

    /// The arguments of a tool or prompt.
    pub fn arguments(&self) -> Option<&Json> {
        self.params.fields.get("arguments").filter(|arguments| !arguments.is_null())
    }

    /// Deserializes the params.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.params
            .decode()
            .map_err(|error| Error::new(ErrorKind::InvalidParams, format!("bad params for `{}`: {error}", self.method)))
    }

    /// Whether it may be sent again although an earlier attempt may have run.
    #[doc(hidden)]
    pub fn is_repeatable(&self) -> bool {
        let only_reads = self.method.is_cacheable()
            || matches!(self.method, Method::GetPrompt | Method::Complete | Method::Listen | Method::ReadDirectory);
        // The state of a round counts once, and the lost attempt may have used it.
        (self.idempotent || only_reads || self.method.is_about_task())
            && self.params.fields.get("requestState").is_none()
    }

    /// Takes out the `requestState` of a retry.
    #[doc(hidden)]
    pub fn take_state(&mut self) -> Result<Option<String>> {
        let state = self.params.fields.remove("requestState").map(|state| state.decode());
        state
            .unwrap_or(Ok(None))
            .map_err(|_| Error::new(ErrorKind::InvalidParams, "`requestState` must be the string that the server sent"))
    }

    /// Takes out the `inputResponses` of a retry.
    pub(crate) fn take_responses(&mut self) -> Result<toolbus_protocol::Object> {
        let Some(responses) = self.params.fields.remove("inputResponses") else {
            return Ok(toolbus_protocol::Object::new());
        };
        let valid = responses.to_object().ok().filter(|all| all.iter().all(|(_, one)| one.is_object()));
        valid.ok_or_else(|| {
            Error::new(ErrorKind::InvalidParams, "`inputResponses` must map each key to a result object")
        })
    }
}
