//! One client of a connection or a session: its running calls, and the era of each request.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::{Json, Malformed, Message, Method, Packet, Payload, RequestId, Revision, meta};

use super::{Endpoint, Exchange, bounds};
use crate::context::Carried;
use crate::legacy::Session;
use crate::{Context, Error, ErrorKind, Limits, Principal, Request, Result, Sink, Snapshot};

/// What a transport knows about where a message came from.
///
/// ```
/// # use toolbus_core::{Principal, edge::Origin};
/// let origin = Origin::http(Some(Principal::new("ann")), http::HeaderMap::new());
/// ```
#[derive(Clone, Default)]
pub struct Origin {
    principal: Option<Principal>,
    headers: Option<Arc<HeaderMap>>,
    endpoint: Option<Arc<str>>,
}

toolbus_protocol::opaque_debug!(Origin);

impl Origin {
    /// An HTTP request.
    pub fn http(principal: Option<Principal>, headers: HeaderMap) -> Self {
        Self { principal, headers: Some(Arc::new(headers)), endpoint: None }
    }

    /// Says at which [named endpoint](crate::Snapshot::endpoint) the request came in.
    #[must_use]
    pub fn at(self, endpoint: Option<Arc<str>>) -> Self {
        Self { endpoint, ..self }
    }

    pub(crate) fn with_principal(self, principal: Principal) -> Self {
        Self { principal: Some(principal), ..self }
    }

    pub(super) fn into_context(self) -> Context {
        let (Self { principal, headers, endpoint }, mut snapshot) = (self, Snapshot::default());
        (snapshot.principal, snapshot.endpoint) = (principal, endpoint);
        Carried { headers, snapshot, ..Carried::default() }.into_context()
    }
}

type Running = Arc<Mutex<HashMap<RequestId, Sink>>>;

/// Keeps a call where a cancellation can find it.
pub(crate) struct Registration(Running, RequestId);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// The server's view of one connection or one legacy session. Dropping it cancels its calls.
///
/// ```
/// # use toolbus_core::edge::{Exchange, Origin, Peer};
/// # use toolbus_protocol::Packet;
/// fn on_message(peer: &Peer, message: bytes::Bytes) -> Option<Exchange> {
///     peer.receive(Packet::parse(message, 128), Origin::default())
/// }
/// ```
pub struct Peer {
    endpoint: Endpoint,
    shared: bool,
    running: Running,
    session: Arc<Session>,
    closing: CancellationToken,
}

toolbus_protocol::opaque_debug!(Peer);

impl Peer {
    /// A new peer, and the stream of what is sent to it outside any request. `shared` says that
    /// the messages of all its requests travel on one stream.
    pub fn new(endpoint: &Endpoint, shared: bool) -> (Self, Exchange) {
        let closing = endpoint.shutdown().closing.child_token();
        let (session, events) = Session::new(endpoint.clone(), closing.clone());
        (Self { endpoint: endpoint.clone(), shared, running: Running::default(), session, closing }, events)
    }

    /// Takes in what the client sent. Notifications and responses get no exchange.
    pub fn receive(&self, packet: Result<Packet, Malformed>, origin: Origin) -> Option<Exchange> {
        match packet {
            Ok(Packet::Single(message)) => self.receive_one(Ok(message), origin),
            Err(malformed) => self.receive_one(Err(malformed), origin),
            Ok(Packet::Batch(messages)) => {
                if let Err(error) = self.session.admit_batch(&messages) {
                    return Some(Exchange::refuse(None, error.to_rpc()));
                }
                let parts: Vec<_> = messages.into_iter().filter_map(|m| self.receive_one(m, origin.clone())).collect();
                let room = self.endpoint.byte_budget().reservation(origin.principal.as_ref());
                (!parts.is_empty()).then(|| Exchange::batch(parts, room, self.endpoint.limits().max_message_bytes))
            }
        }
    }

    fn receive_one(&self, message: Result<Message, Malformed>, origin: Origin) -> Option<Exchange> {
        match message {
            Ok(Message::Request { id, method, params }) => {
                let started = self.start(id.clone(), Request::new(method, params, origin.into_context()));
                return Some(started.unwrap_or_else(|error| Exchange::refuse(Some(id), error.to_rpc())));
            }
            Ok(Message::Notification { method: Method::Cancelled, params }) => self.cancel(&params),
            Ok(Message::Notification { .. }) => {}
            Ok(Message::Response { id, outcome }) => {
                let checked = |answer| bounds::check_answer(&answer).map(|()| answer).map_err(|error| error.to_rpc());
                self.session.answered(id, outcome.and_then(checked));
            }
            Err(Malformed { id, is_response: true, error, .. }) => self.session.answered(id, Err(error)),
            Err(Malformed { is_notification: true, error, .. }) if self.shared => {
                tracing::debug!(why = error.message, "ignored a notification");
            }
            Err(Malformed { id, error, .. }) => return Some(Exchange::refuse(id, error)),
        }
        None
    }

    fn start(&self, id: RequestId, request: Request) -> Result<Exchange> {
        bounds::check_request(&request.method, &request.params)?;
        let registration = self.register(&id, request.context.0.sink.clone())?;
        let stateless = request.params.meta.get(meta::PROTOCOL_VERSION).is_some();
        let (call, mut reply) = match !stateless && self.session.accepts(&request.method) {
            true => self.session.start(id, request)?,
            false => self.endpoint.start(id, request, &self.closing)?,
        };
        (reply.shared, reply.registration) = (self.shared, Some(registration));
        Ok(Exchange::running(call, reply))
    }

    fn register(&self, id: &RequestId, sink: Sink) -> Result<Registration> {
        let mut running = self.running.lock();
        let limit = self.endpoint.limits().max_calls;
        if running.len() >= limit {
            return Err(Limits::reached("calls running for this client", limit, "max_calls"));
        }
        if running.contains_key(id) {
            let message = format!("a request with the id {id} is still running; give each its own id");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        running.insert(id.clone(), sink);
        Ok(Registration(self.running.clone(), id.clone()))
    }

    fn cancel(&self, params: &Payload) {
        let id = params.fields.get("requestId").and_then(RequestId::from_json);
        if let Some(sink) = id.and_then(|id| self.running.lock().get(&id).cloned()) {
            tracing::debug!(reason = params.fields.get_str("reason").as_deref(), "the client cancelled a request");
            sink.withdraw();
        }
    }

    /// The revision of the legacy session, once `initialize` has opened one.
    pub fn revision(&self) -> Option<Revision> {
        self.session.revision()
    }

    /// What another replica needs to [resume](Peer::resume) the legacy session, once there is one.
    pub fn memento(&self) -> Option<Json> {
        self.session.memento()
    }

    /// Waits until the memento may differ from what it was when this last returned.
    pub async fn memento_changed(&self) {
        self.session.changed.notified().await;
    }

    /// Goes on with a legacy session in place of `initialize`, and opens its subscriptions again.
    pub async fn resume(&self, memento: &Json, origin: Origin) -> Result<()> {
        self.session.resume(memento, origin.into_context()).await
    }

    /// Sets [`Session::has_hung_up`](crate::Session::has_hung_up).
    pub fn set_hung_up(&self, has_hung_up: bool) {
        self.session.life.has_hung_up.store(has_hung_up, std::sync::atomic::Ordering::Relaxed);
    }

    /// Says that the client will send nothing more. Subscriptions end, and calls that wait for
    /// an answer fail. Other calls go on.
    pub fn close(&self) {
        self.closing.cancel();
    }

    /// Closes the peer and cancels its calls.
    pub fn abort(&self) {
        let sinks: Vec<_> = self.running.lock().values().cloned().collect();
        sinks.iter().for_each(Sink::withdraw);
        self.close();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.abort();
    }
}
