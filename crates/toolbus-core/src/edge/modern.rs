//! Serving one stateless request.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::LogLevel;
use toolbus_protocol::{Json, Method, Payload, RequestId, Revision, RpcError, meta};

use super::{Endpoint, Exchange, Origin, Reply, bounds};
use crate::{Call, Error, ErrorKind, Request, Result};

impl Endpoint {
    /// Serves a request that carries its revision in `_meta`, on a stream of its own.
    #[doc(hidden)]
    pub fn exchange(&self, id: RequestId, method: Method, params: Payload, origin: Origin) -> Exchange {
        let mut context = origin.into_context();
        context.0.mirrored = true;
        let checked = bounds::check_request(&method, &params);
        match checked
            .and_then(|()| self.start(id.clone(), Request::new(method, params, context), &self.shutdown().closing))
        {
            Ok((call, reply)) => Exchange::running(call, reply),
            Err(error) => Exchange::refuse(Some(id), error.to_rpc()),
        }
    }

    /// The revision that a stateless request names, if this endpoint serves it.
    #[doc(hidden)]
    pub fn admit(&self, requested: &str) -> Result<Revision> {
        let versions = self.versions();
        if versions.modern().next().is_none() {
            // The modern error would tell the client never to fall back to `initialize`.
            let message = format!("this server speaks {versions}, not {requested:.40}; start with `initialize`");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let served = versions.modern().find(|revision| revision.as_str() == requested);
        served.ok_or_else(|| self.unsupported(requested))
    }

    pub(crate) fn unsupported(&self, requested: &str) -> Error {
        let versions = self.versions();
        let advice = match requested.parse().is_ok_and(|revision| versions.contains(revision)) {
            true => ", and that one starts with `initialize`",
            false => "",
        };
        let message = format!("the client asked for revision {requested:.40}; this server speaks {versions}{advice}");
        Error::new(ErrorKind::UnsupportedVersion, message)
            .with_data(json!({ "supported": versions.names(), "requested": requested }))
    }

    /// Moves the protocol's `_meta` keys into the context and starts the handler. A subscription
    /// ends when `closing` is cancelled.
    pub(super) fn start(
        &self,
        id: RequestId,
        mut request: Request,
        closing: &CancellationToken,
    ) -> Result<(Call, Reply)> {
        let invalid = |key: &str, what: &str| {
            let message = format!("`params._meta` needs \"{key}\", {what}");
            Error::new(ErrorKind::InvalidParams, message)
        };
        let (fields, context) = (&mut request.params.meta, &mut *request.context.0);
        let version = fields.remove(meta::PROTOCOL_VERSION);
        let version = version.as_ref().and_then(Json::as_str);
        let version =
            version.ok_or_else(|| invalid(meta::PROTOCOL_VERSION, "a string, or else start with `initialize`"))?;
        let revision = self.admit(&version)?;
        let capabilities = fields.remove(meta::CLIENT_CAPABILITIES).filter(Json::is_object);
        context.capabilities = Some(capabilities.ok_or_else(|| invalid(meta::CLIENT_CAPABILITIES, "an object"))?);
        context.client_info = fields.remove(meta::CLIENT_INFO);
        context.log_level = match fields.remove(meta::LOG_LEVEL).map(|level| level.decode()) {
            None => None,
            Some(Ok(LogLevel::Other(_)) | Err(_)) => {
                return Err(invalid(meta::LOG_LEVEL, "to be a level such as \"info\""));
            }
            Some(Ok(level)) => Some(level),
        };
        self.receive(&mut request, revision, &id)?;
        let reply = Reply::to(id, &mut request, revision, conclude);
        Ok((self.begin(request, closing)?, reply))
    }

    /// Starts a request of the modern revision whose context is complete.
    pub(super) fn begin(&self, mut request: Request, closing: &CancellationToken) -> Result<Call> {
        let subscription = match request.method {
            Method::Listen => Some((self.subscription(&request.context)?, closing.clone())),
            _ => None,
        };
        let (endpoint, sink) = (self.clone(), request.context.0.sink.clone());
        Ok(Call::new(sink, async move {
            if matches!(request.method, Method::ListTasks | Method::TaskResult) {
                return Err(Error::method_not_found(&request.method));
            }
            let (discover, tool) = (request.method == Method::Discover, request.method == Method::CallTool);
            if tool {
                // Here it means nothing, and a legacy upstream would take it as a request for a task.
                request.params.fields.remove("task");
            }
            let answer = endpoint.handler().call(request);
            let outcome = match subscription {
                Some((_permit, closing)) => Box::pin(until_closing(answer, closing)).await,
                None => answer.await,
            };
            let mut result = match outcome {
                Err(error) if tool && error.is_for_the_model() => tool_failure(&error),
                outcome => outcome?,
            };
            if discover {
                result.fields.set("supportedVersions", json!(endpoint.versions().names()));
            }
            if !discover || result.meta.get(meta::SERVER_INFO).is_none() {
                result.meta.set(meta::SERVER_INFO, endpoint.identity().clone());
            }
            Ok(result)
        }))
    }
}

async fn until_closing(listen: impl Future<Output = Result<Payload>>, closing: CancellationToken) -> Result<Payload> {
    // The handler goes first, so that a subscription is acknowledged before it is ended.
    tokio::select! {
        biased;
        outcome = listen => outcome,
        () = closing.cancelled() => Ok(Payload::default()),
    }
}

impl Reply {
    /// Takes the progress token out of the request, since it means nothing past this hop.
    pub(crate) fn to(
        id: RequestId,
        request: &mut Request,
        revision: Revision,
        conclude: fn(Revision, &Method, Result<Payload>) -> Result<Payload, RpcError>,
    ) -> Self {
        let token = request.params.meta.remove(meta::PROGRESS_TOKEN);
        Self {
            id: Some(id),
            method: request.method.clone(),
            revision,
            progress_token: token.filter(|token| RequestId::from_json(token).is_some()),
            log_level: request.context.0.log_level.clone(),
            progress: f64::NEG_INFINITY,
            shared: false,
            conclude,
            registration: None,
        }
    }
}

fn conclude(_: Revision, method: &Method, outcome: Result<Payload>) -> Result<Payload, RpcError> {
    let mut result = outcome.map_err(|error| error.to_rpc())?;
    result.fill_required(method.is_cacheable());
    Ok(result)
}

/// An `isError` result, from which a model can learn what to do differently (SEP-1303).
///
/// ```
/// # use toolbus_core::{Error, edge::tool_failure};
/// assert_eq!(tool_failure(&Error::msg("pick another day")).fields.get("isError").unwrap().text(), "true");
/// ```
pub fn tool_failure(error: &Error) -> Payload {
    let mut result = Payload::tool_text(&format!("{error:#}"));
    result.fields.set("isError", Json::TRUE);
    result
}
