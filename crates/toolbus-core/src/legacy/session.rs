//! A legacy client's session, which turns each of its requests into a stateless one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolbus_protocol::legacy::{InitializeParams, SetLevelParams};
use toolbus_protocol::types::{ListenParams, LogLevel, SubscriptionFilter};
use toolbus_protocol::{Json, Malformed, Message, Method, Object, Payload, RequestId, Revision, RpcError, meta};

use super::asking::Asking;
use super::downgrade;
use crate::edge::{Endpoint, Exchange, Reply};
use crate::{Call, Context, Error, ErrorKind, Event, Place, Request, Result, Sink, rounds};

/// What `initialize` and `logging/setLevel` settled.
#[derive(Clone)]
struct Terms {
    revision: Revision,
    capabilities: Json,
    client_info: Option<Json>,
    log_level: LogLevel,
}

pub(crate) struct Session {
    endpoint: Endpoint,
    terms: Mutex<Option<Terms>>,
    asking: Asking,
    /// Where changes go: the GET stream, or the one channel.
    events: Sink,
    /// Subscriptions by URI. `None` is the one for the lists.
    watches: Mutex<HashMap<Option<String>, DropGuard>>,
    closing: CancellationToken,
}

impl Session {
    /// A session that waits for `initialize`, and the stream of its change notifications.
    pub fn new(endpoint: Endpoint, closing: CancellationToken) -> (Arc<Self>, Exchange) {
        let events = Sink::default();
        let closed = closing.clone().cancelled_owned();
        let stream = Call::new(events.clone(), async move {
            closed.await;
            Ok(Payload::default())
        });
        // Change notifications read the same in every legacy revision.
        let mut listen = Request::new(Method::Listen, Object::new(), Context::default());
        let reply = Reply { id: None, ..Reply::to(0.into(), &mut listen, Revision::V2024_11_05, downgrade::conclude) };
        let asking = Asking::new(closing.clone(), endpoint.limits().input_timeout);
        let session = Self { endpoint, terms: Mutex::default(), asking, events, watches: Mutex::default(), closing };
        (Arc::new(session), Exchange::running(stream, reply))
    }

    pub fn revision(&self) -> Option<Revision> {
        self.terms.lock().as_ref().map(|terms| terms.revision)
    }

    /// Whether a request without a revision of its own belongs to this session.
    pub fn accepts(&self, method: &Method) -> bool {
        matches!(method, Method::Initialize | Method::Ping) || self.revision().is_some()
    }

    pub fn admit_batch(&self, messages: &[Result<Message, Malformed>]) -> Result<()> {
        let initializes = |message: &_| matches!(message, Ok(Message::Request { method: Method::Initialize, .. }));
        if self.revision() == Some(Revision::V2025_03_26) && !messages.iter().any(initializes) {
            return Ok(());
        }
        let message = "batches exist only in revision 2025-03-26, after `initialize`; send each message alone";
        Err(Error::new(ErrorKind::InvalidRequest, message))
    }

    pub fn answered(&self, id: Option<RequestId>, outcome: Result<Payload, RpcError>) {
        self.asking.answered(id, outcome);
    }

    pub fn start(self: &Arc<Self>, id: RequestId, mut request: Request) -> Result<(Call, Reply)> {
        // State changes here, not in the call, since a client may send its next request at once.
        match request.method {
            Method::Initialize => self.agree(&request)?,
            Method::SetLogLevel => self.set_level(&request)?,
            _ => {}
        }
        let mut revision = Revision::V2025_11_25;
        if let Some(terms) = self.terms.lock().clone() {
            revision = terms.revision;
            request.context.capabilities = Some(terms.capabilities);
            request.context.client_info = terms.client_info;
            request.context.log_level = Some(terms.log_level);
        }
        self.endpoint.receive(&mut request, revision, &id)?;
        let reply = Reply::to(id, &mut request, revision, downgrade::conclude);
        let session = self.clone();
        let call = Call::new(request.context.sink.clone(), async move { session.serve(revision, request).await });
        Ok((call, reply))
    }

    fn agree(&self, request: &Request) -> Result<()> {
        let InitializeParams { protocol_version, capabilities, .. } = request.decode()?;
        let versions = self.endpoint.versions();
        let asked = protocol_version.parse::<Revision>().ok().filter(|r| r.is_legacy() && versions.contains(*r));
        let revision =
            asked.or(versions.legacy().next()).ok_or_else(|| self.endpoint.unsupported(&protocol_version))?;
        *self.terms.lock() = Some(Terms {
            revision,
            capabilities: Json::encode(&downgrade::client_capabilities(revision, capabilities))?,
            // A copy, so that the session does not keep the whole request's buffer alive.
            client_info: request.params.fields.get("clientInfo").and_then(|info| info.text().parse().ok()),
            log_level: LogLevel::Info,
        });
        Ok(())
    }

    fn set_level(&self, request: &Request) -> Result<()> {
        let SetLevelParams { level, .. } = request.decode()?;
        if let LogLevel::Other(name) = &level {
            let message = format!("{name:?} is no log level; use one such as \"debug\", \"info\" or \"error\"");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
        self.terms.lock().iter_mut().for_each(|terms| terms.log_level = level.clone());
        Ok(())
    }

    async fn serve(&self, revision: Revision, mut request: Request) -> Result<Payload> {
        match request.method {
            Method::Initialize => Box::pin(self.initialize(revision, request.context)).await,
            Method::Ping | Method::SetLogLevel => Ok(Payload::default()),
            Method::Subscribe => Box::pin(self.subscribe(&request)).await,
            Method::Unsubscribe => {
                self.watches.lock().remove(&Some(uri_of(&request)?));
                Ok(Payload::default())
            }
            Method::Discover | Method::Listen => Err(Error::method_not_found(&request.method)),
            _ => {
                // A server that does not declare tasks ignores `task` (2025-11-25, Tasks).
                for key in ["requestState", "inputResponses", "task"] {
                    request.params.fields.remove(key);
                }
                let context = request.context.clone();
                let ask = |question| Box::pin(self.asking.ask(revision, &context, question));
                rounds::complete(&**self.endpoint.handler(), request, self.endpoint.limits(), ask).await
            }
        }
    }

    async fn initialize(&self, revision: Revision, context: Context) -> Result<Payload> {
        let discover = Request::new(Method::Discover, Object::new(), context.clone());
        let Payload { mut fields, meta } = self.endpoint.handler().call(discover).await?;
        if let Err(error) = self.watch(None, SubscriptionFilter::lists(), &context, None).await {
            tracing::debug!("the session will hear of no list changes: {error:#}");
        }
        let mut result = Object::new()
            .with("protocolVersion", revision.as_str())
            .with("capabilities", fields.remove("capabilities").unwrap_or(Json::EMPTY_OBJECT))
            .with("serverInfo", meta.get(meta::SERVER_INFO).unwrap_or(self.endpoint.identity()).clone());
        if let Some(instructions) = fields.remove("instructions") {
            result.set("instructions", instructions);
        }
        Ok(result.into())
    }

    async fn subscribe(&self, request: &Request) -> Result<Payload> {
        let uri = uri_of(request)?;
        let filter = SubscriptionFilter::new().resource_subscriptions([&uri]);
        self.watch(Some(uri), filter, &request.context, Some(self.endpoint.subscription(&request.context)?)).await?;
        Ok(Payload::default())
    }

    /// Opens a subscription, and feeds it into the session's events once it is acknowledged.
    async fn watch(
        &self,
        uri: Option<String>,
        filter: SubscriptionFilter,
        context: &Context,
        place: Option<Place>,
    ) -> Result<()> {
        let params = Payload::encode(&ListenParams::new(filter))?;
        let mut call =
            Call::start(self.endpoint.handler().clone(), Request::new(Method::Listen, params, context.fork()));
        let granted = call.acknowledged().await?;
        if let Some(uri) = uri.as_ref().filter(|_| granted.uris().is_empty()) {
            let message = format!("changes to {uri:?} cannot be watched; check the URI, or read it again when needed");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
        let (stop, events) = (self.closing.child_token(), self.events.clone());
        self.watches.lock().insert(uri, stop.clone().drop_guard());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let _place = place;
            while let Event::Notification(method, params) = call.next().await {
                events.offer_once(Message::Notification { method, params });
            }
        }));
        Ok(())
    }
}

fn uri_of(request: &Request) -> Result<String> {
    let uri = request.params.fields.get_str("uri").map(String::from);
    uri.ok_or_else(|| {
        Error::new(ErrorKind::InvalidParams, format!("`{}` needs the string `params.uri`", request.method))
    })
}
