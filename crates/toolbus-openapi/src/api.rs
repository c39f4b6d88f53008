//! A converted document, and calls of its tools.

use std::collections::HashMap;
use std::sync::Arc;

use toolbus_core::overload::aside;
use toolbus_core::{Error, ErrorKind, Request, Result};
use toolbus_http::Authorizer;
use toolbus_protocol::Node;
use toolbus_protocol::types::{CallToolResult, Tool};

use crate::convert::NO_SERVER;
use crate::operation::{FIELDS, Operation, Server};
use crate::reply::{Fields, Reader, STATUS};
use crate::request::{self, Given, Parts, Reserved, Routes};
use crate::settings::Settings;
use crate::text::one_line;

/// The tools of one version of a document. [`OpenApi::load`](crate::OpenApi::load) makes it, and clones share it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let document = "openapi: 3.1.0\npaths:\n  /pets/{id}:\n    get: {summary: Find a pet.}";
/// let api = toolbus_openapi::OpenApi::from_bytes(document).url("https://pets.example.com").load().await?;
/// assert_eq!(api.tools()[0].name, "get_pets_by_id");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Api(Arc<Inner>);

toolbus_protocol::opaque_debug!(Api);

struct Inner {
    converted: Converted,
    settings: Settings,
    authorizer: Option<Arc<dyn Authorizer>>,
}

pub(crate) struct Converted {
    pub title: String,
    pub version: String,
    pub server: Option<Arc<Server>>,
    pub tools: Vec<Tool>,
    pub operations: HashMap<String, Operation>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    pub routes: Routes,
    pub reserved: Reserved,
    /// Whether some operation has an `If-Match` parameter, for which a model needs the `ETag` of a reply.
    pub takes_etags: bool,
}

/// An operation that is not a tool.
///
/// ```
/// fn report(api: &toolbus_openapi::Api) {
///     for skipped in api.skipped().iter().filter(|skipped| skipped.is_fault) {
///         eprintln!("{}: {}", skipped.operation, skipped.reason);
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// Its method and its path.
    pub operation: String,
    /// Why it was left out.
    pub reason: String,
    /// False if it is deprecated or was not selected.
    pub is_fault: bool,
}

impl Skipped {
    pub(crate) fn faulty(method: &str, path: &str, reason: String) -> Self {
        Self {
            operation: one_line(&format!("{method:.20} {path}"), 300),
            reason: one_line(&reason, 500),
            is_fault: true,
        }
    }
}

/// The credentials of one call.
///
/// ```
/// let caller = toolbus_openapi::Caller::Token("0123456789abcdef".into());
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub enum Caller {
    /// Those of the settings.
    Shared,
    /// A token or a key, which goes where the operation's security scheme says.
    Token(String),
    /// What authorizes the request.
    Auth(Arc<dyn Authorizer>),
}

toolbus_protocol::opaque_debug!(Caller);

impl Api {
    /// The `last` version's authorizer is kept with its token, unless the API has moved.
    pub(crate) fn new(converted: Converted, settings: Settings, last: Option<&Self>) -> Self {
        let url = converted.server.as_ref().map(|server| &*server.url);
        let kept = last.filter(|last| last.url() == url).and_then(|last| last.0.authorizer.clone());
        let authorizer = kept.or_else(|| Some(settings.auth.as_ref()?.for_server(url?)));
        Self(Arc::new(Inner { converted, settings, authorizer }))
    }

    /// The document's title.
    pub fn title(&self) -> &str {
        &self.0.converted.title
    }

    /// The version that the document gives its API.
    pub fn version(&self) -> &str {
        &self.0.converted.version
    }

    /// Where requests go, unless an operation has a server of its own.
    pub fn url(&self) -> Option<&str> {
        self.0.converted.server.as_ref().map(|server| &*server.url)
    }

    /// In the document's order.
    pub fn tools(&self) -> &[Tool] {
        &self.0.converted.tools
    }

    /// The operations that are not tools.
    pub fn skipped(&self) -> &[Skipped] {
        &self.0.converted.skipped
    }

    /// What is wrong with the document or the settings, and costs no tool.
    pub fn notes(&self) -> &[String] {
        &self.0.converted.notes
    }

    /// Whether both come from one version of the document.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The HTTP status, if this error of a call stands for the API's own answer.
    pub fn status(error: &Error) -> Option<u16> {
        Node::from(error.data().filter(|_| error.remote_code().is_none())?).get(STATUS)?.text().parse().ok()
    }

    /// Asks for a sign of life, with a `HEAD` request that has no credentials. Any answer but 502 to 504 is one.
    pub async fn probe(&self) -> Result<()> {
        let Some(server) = &self.0.converted.server else { return Ok(()) };
        let request = http::Request::head(format!("{}/", server.url)).body(Default::default())?;
        match server.http.fetch(request, 0, &Default::default()).await?.status {
            status if matches!(status.as_u16(), 502..=504) => {
                Err(Error::new(ErrorKind::Unavailable, format!("the API answers {status}")))
            }
            _ => Ok(()),
        }
    }

    /// Answers a `tools/call`. It does not hold the arguments to the tool's schema.
    ///
    /// A 4xx or a 5xx is an error with a [status](Api::status). A 429 is of the kind `Limit`, and 502 to 504 are
    /// `Disconnected`, so that [`Retry`](toolbus_core::Retry) and [`Breaker`](toolbus_core::Breaker) act on them.
    pub async fn call(&self, request: &Request) -> Result<CallToolResult> {
        self.call_as(request, &Caller::Shared).await
    }

    /// [`Api::call`] with a caller's own credentials.
    pub async fn call_as(&self, request: &Request, caller: &Caller) -> Result<CallToolResult> {
        let (Inner { converted, settings, authorizer }, context) = (&*self.0, &request.context);
        let name = request.require_target()?;
        let unknown = || Error::unknown_name("tool", &name, converted.operations.keys().map(|name| &**name));
        let operation = converted.operations.get(&*name).ok_or_else(unknown)?;
        let server = operation.server.as_ref().ok_or_else(|| Error::msg(NO_SERVER))?;
        let invalid =
            |why: String| Error::new(ErrorKind::InvalidArguments, format!("invalid arguments for {name:?}:\n- {why}"));
        if request.arguments().is_some_and(aside::is_heavy_value) {
            aside::step_aside(context.principal()).await;
        }
        let arguments = request.arguments().map(|it| it.to_object()).transpose();
        let arguments = arguments.map_err(|error| invalid(error.to_string()))?.unwrap_or_default();
        let (given, fields) = (
            Given::new(operation, &arguments).map_err(invalid)?,
            Fields::read(arguments.get(FIELDS)).map_err(invalid)?,
        );

        let (mut parts, mut http) = (Parts::default(), server.http.clone());
        if server.is_trusted {
            parts.headers = request.headers.as_deref().cloned().unwrap_or_default();
            context.snapshot().write_headers(&mut parts.headers);
            parts.headers.extend(settings.headers.clone());
            let (own, authorizer) = match caller {
                Caller::Shared => (None, authorizer.as_ref()),
                Caller::Token(token) => (Some(&**token), None),
                Caller::Auth(own) => (None, Some(own)),
            };
            settings.credentials.apply(&operation.security, own, &mut parts).map_err(Error::msg)?;
            http = authorizer.cloned().into_iter().fold(http, |http, auth| http.auth(auth));
        }
        let sent = request::build(operation, &server.url, &given, (&converted.routes, &converted.reserved), &mut parts)
            .map_err(invalid)?;
        let reader = Reader {
            method: operation.method.clone(),
            path: sent.uri().path().into(),
            fields,
            secrets: parts.secrets,
            takes_etags: converted.takes_etags,
            max_bytes: settings.max_message_bytes,
        };
        let reply = http.fetch(sent, settings.max_message_bytes, context).await?;
        if reply.body.as_deref().is_some_and(aside::is_heavy) {
            aside::step_aside(context.principal()).await;
        }
        reader.read(&reply)
    }
}
