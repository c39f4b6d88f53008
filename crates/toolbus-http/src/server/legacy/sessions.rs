//! The table of Streamable HTTP sessions, and the requests that open, find and end one.

use std::collections::HashMap;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, StatusCode};
use parking_lot::RwLock;
use toolbus_core::edge::Endpoint;
use toolbus_protocol::{Malformed, Message, Method, Packet, RequestId, meta};

use super::session::{Busy, Session};
use super::{Places, unknown_session};
use crate::headers::{LAST_EVENT, SESSION, VERSION};
use crate::server::{Accept, Refusal, Response, origin, principal, reply};

pub(crate) struct Sessions {
    endpoint: Endpoint,
    places: Places,
    all: RwLock<HashMap<String, Arc<Session>>>,
}

impl Sessions {
    pub(super) fn new(endpoint: &Endpoint, places: Places) -> Arc<Self> {
        Arc::new(Self { endpoint: endpoint.clone(), places, all: RwLock::default() })
    }

    /// Whether a POST opens a session or belongs to one. This is where its era is decided.
    pub fn claims(&self, head: &Parts, packet: &Result<Packet, Malformed>) -> bool {
        match packet {
            Ok(Packet::Single(Message::Request { params, .. }))
                if params.meta.get(meta::PROTOCOL_VERSION).is_some() =>
            {
                false
            }
            Ok(Packet::Single(Message::Request { method: Method::Initialize, .. })) => true,
            _ => self.is_named_in(head),
        }
    }

    /// A server with no legacy revision ignores the header.
    fn is_named_in(&self, head: &Parts) -> bool {
        head.headers.contains_key(&SESSION) && self.endpoint.versions().legacy().next().is_some()
    }

    pub async fn post(self: &Arc<Self>, packet: Result<Packet, Malformed>, head: Parts) -> Result<Response, Refusal> {
        let (id, opens) = match &packet {
            Ok(Packet::Single(Message::Request { id, method, .. })) => {
                (Some(id.clone()), *method == Method::Initialize)
            }
            _ => (None, false),
        };
        let accept = Accept::of(&head.headers)?;
        if opens {
            return self.open(id, packet, head, accept).await;
        }
        let session = self.find(&head).map_err(|refusal| refusal.answering(id.clone()))?;
        let is_broken_response = matches!(packet, Err(Malformed { is_response: true, .. }));
        match session.peer.receive(packet, origin(head)) {
            Some(exchange) => Ok(session.respond(exchange, accept, id.is_some()).await),
            None if is_broken_response => {
                Err(Refusal::new(StatusCode::BAD_REQUEST, "this is not a valid JSON-RPC response"))
            }
            None => Ok(reply::empty(StatusCode::ACCEPTED)),
        }
    }

    async fn open(
        self: &Arc<Self>,
        request: Option<RequestId>,
        packet: Result<Packet, Malformed>,
        head: Parts,
        accept: Accept,
    ) -> Result<Response, Refusal> {
        let (id, place) = self.places.take(principal(&head)).map_err(|refusal| refusal.answering(request))?;
        let (session, events) = Session::new(&self.endpoint, principal(&head).cloned());
        let (mut response, succeeded) = session.initialize(packet, origin(head), accept).await;
        if succeeded {
            response.headers_mut().insert(&SESSION, HeaderValue::from_str(&id).expect("hex digits fit a header"));
            self.all.write().insert(id.clone(), session.clone());
            let (table, living) = (Arc::downgrade(self), session.live(events));
            self.endpoint.shutdown().spawn(async move {
                living.await;
                drop((table.upgrade().and_then(|table| table.all.write().remove(&id)), place));
            });
        }
        Ok(response)
    }

    pub fn get(&self, head: &Parts) -> Result<Response, Refusal> {
        let session = self.find(head)?;
        Accept::of(&head.headers)?.require_events()?;
        session.stream(head.headers.get(&LAST_EVENT))
    }

    pub fn delete(&self, head: &Parts) -> Result<Response, Refusal> {
        let session = self.find(head)?;
        self.all.write().remove(session_id(head));
        session.peer.abort();
        Ok(reply::empty(StatusCode::OK))
    }

    fn find(&self, head: &Parts) -> Result<Busy, Refusal> {
        if !self.is_named_in(head) {
            return Err(Refusal::post_only());
        }
        let session = self.all.read().get(session_id(head)).cloned();
        let session =
            session.filter(|session| session.owner.as_ref() == principal(head)).ok_or_else(unknown_session)?;
        let versions = self.endpoint.versions();
        if head.headers.get(&VERSION).is_some_and(|named| versions.legacy().all(|known| named != known.as_str())) {
            let agreed = session.peer.revision().map_or("", |revision| revision.as_str());
            let message = format!("`MCP-Protocol-Version` must be {agreed}, which `initialize` agreed on");
            return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
        }
        Ok(Busy::new(session))
    }
}

fn session_id(head: &Parts) -> &str {
    head.headers.get(&SESSION).and_then(|id| id.to_str().ok()).unwrap_or_default()
}
