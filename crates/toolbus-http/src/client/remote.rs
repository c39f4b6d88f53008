//! A server as one wire sees it: reading its replies, and knowing when it is lost.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use toolbus_core::client::Traffic;
use toolbus_core::transport::Inbox;
use toolbus_core::{Context, Error, ErrorKind, Result};
use toolbus_protocol::{Message, Packet, Payload, RequestId, Revision, RpcError};

use super::Authorizer;
use super::agent::{Agent, Response, Sent};
use super::auth::recover;
use super::events::{Event, Parser, Position};
use super::incoming::Incoming;
use crate::body::{self, Room, Unread};
use crate::headers::{EVENTS, JSON, has_type};

pub(super) struct Remote {
    pub agent: Arc<Agent>,
    authorizer: Option<Arc<dyn Authorizer>>,
    pub inbox: Arc<Inbox>,
    /// Set once a stateless request has succeeded.
    pub is_modern: OnceLock<()>,
    /// The requests of a session that are out. Some servers answer them on the GET stream.
    pub awaited: Mutex<HashMap<RequestId, oneshot::Sender<Result<Payload>>>>,
    why_closed: OnceLock<Error>,
    closed: CancellationToken,
}

/// The id and context of the request that a reply belongs to.
pub(super) type Owner<'a> = (u64, &'a Context);

/// How a reply ended.
pub(super) enum Reply {
    Answered(Result<Payload>),
    /// A stream ended or broke before the response.
    Cut(Position, Error),
}

/// A response whose status is not a success.
pub(super) struct Rejection {
    pub status: StatusCode,
    /// The JSON-RPC error in the body, and whether it has an id.
    pub rpc: Option<(RpcError, bool)>,
    /// The start of what the body says.
    text: String,
    retry_after: Option<Duration>,
}

pub(super) struct Events<'a> {
    remote: &'a Remote,
    body: Incoming,
    pub parser: Parser,
}

impl Remote {
    pub fn new(agent: Arc<Agent>, authorizer: Option<Arc<dyn Authorizer>>, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self {
            agent,
            authorizer,
            inbox,
            is_modern: OnceLock::new(),
            awaited: Mutex::default(),
            why_closed: OnceLock::new(),
            closed: CancellationToken::new(),
        })
    }

    /// Sends a request, and again for as long as the authorizer can do something about a refusal.
    pub async fn send(
        &self,
        context: Option<&Context>,
        method: Method,
        uri: &Uri,
        headers: impl Fn(&mut HeaderMap) -> Result<()>,
        body: Bytes,
    ) -> Result<Response> {
        let mut earlier = 0;
        loop {
            let response =
                self.agent.send(self.authorizer.as_deref(), method.clone(), uri, &headers, body.clone()).await?;
            // Nobody should have to sign in to say goodbye.
            if method == Method::DELETE || !recover(self.authorizer.as_deref(), &response, earlier, context).await? {
                return Ok(response);
            }
            earlier += 1;
        }
    }

    pub fn fail(&self, error: Error) {
        self.why_closed.get_or_init(|| error.with_kind(ErrorKind::Disconnected));
        self.closed.cancel();
    }

    pub fn why_closed(&self) -> Option<&Error> {
        self.why_closed.get()
    }

    pub async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        self.why_closed.get().expect("`fail` sets it first").clone()
    }

    pub fn encode(&self, revision: Revision, message: &Message) -> Result<Bytes> {
        let (bytes, limits) = (self.inbox.encode(revision, message), self.inbox.limits());
        if bytes.len() <= limits.max_message_bytes {
            Ok(bytes)
        } else {
            Err(Error::new(ErrorKind::Limit, limits.too_large()))
        }
    }

    pub fn events(&self, response: Response, position: Position) -> Events<'_> {
        let mut parser = Parser::default();
        parser.position = position;
        Events { remote: self, body: response.into_body(), parser }
    }

    /// Reads a successful response as far as the answer to its request.
    pub async fn reply(&self, response: Response, owner: Owner<'_>, position: Position) -> Reply {
        if has_type(response.headers(), EVENTS) {
            return Box::pin(self.events(response, position).until_answer(Some(owner))).await;
        }
        let unanswered = |what: &str| {
            let message = format!("the server answered with {what}; check that the URL is its MCP endpoint");
            Err(Error::new(ErrorKind::Protocol, message))
        };
        let is_json = has_type(response.headers(), JSON);
        let open = || owner.1.reservation();
        let room = Room::new(&open, Some(owner.1.sink()));
        Reply::Answered(match body::read(response.into_body(), self.inbox.limits().max_message_bytes, room).await {
            Ok(bytes) => {
                let fault = match self.deliver(&bytes, Some(owner)).await {
                    Some(outcome) => return Reply::Answered(outcome),
                    None if !is_json => "neither JSON nor a stream of events".into(),
                    None => match self.inbox.read(&bytes, owner.1.principal()).await {
                        Ok(_) => "JSON that is not the response, or has another id".into(),
                        Err(malformed) => format!("something other than a response ({})", malformed.error.message),
                    },
                };
                unanswered(&fault)
            }
            Err(Unread::TooLarge) => Err(self.too_large()),
            Err(Unread::NoRoom(error)) => Err(error),
            Err(Unread::Broken(why)) => Err(self.agent.broken(&why)),
        })
    }

    /// Passes on what a body or an event holds, and returns the answer to `owner` if it is there.
    async fn deliver(&self, bytes: &Bytes, owner: Option<Owner<'_>>) -> Option<Result<Payload>> {
        self.inbox.tap(Traffic::Received, bytes);
        let packet = self.inbox.read(bytes, owner.and_then(|(_, context)| context.principal())).await;
        let is_ours =
            |id: &Option<RequestId>| owner.is_some_and(|(ours, _)| id.as_ref().is_none_or(|id| *id == ours.into()));
        let one = |message| match message {
            Ok(Message::Response { id, outcome }) if is_ours(&id) => {
                Some(outcome.map_err(|error| self.inbox.error(error)))
            }
            Ok(Message::Response { id: Some(id), outcome }) => {
                let _ = self.awaited.lock().remove(&id)?.send(outcome.map_err(|error| self.inbox.error(error)));
                None
            }
            Ok(message) => {
                self.inbox.receive(message, owner);
                None
            }
            Err(toolbus_protocol::Malformed { id, is_response, error, .. }) => {
                let error =
                    Error::new(ErrorKind::Protocol, format!("the server's message is refused: {}", error.message));
                tracing::debug!("{error}");
                (is_response && is_ours(&id)).then_some(Err(error))
            }
        };
        match packet {
            Ok(Packet::Single(message)) => one(Ok(message)),
            Ok(Packet::Batch(messages)) => messages.into_iter().filter_map(one).last(),
            Err(malformed) => one(Err(malformed)),
        }
    }

    fn too_large(&self) -> Error {
        Error::new(ErrorKind::Protocol, format!("the server's message is refused: {}", self.inbox.limits().too_large()))
    }

    pub async fn rejection(&self, response: Response) -> Rejection {
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let sent = response.extensions().get::<Sent>().and_then(|sent| sent.0.to_str().ok()?.rsplit(' ').next());
        let token = sent.filter(|token| !token.is_empty()).map(String::from);
        let mut bytes = body::read(response.into_body(), 64 << 10, Room::free()).await.unwrap_or_default();
        if let Some(token) = token {
            bytes = String::from_utf8_lossy(&bytes).replace(&token, "[hidden]").into();
        }
        self.inbox.tap(Traffic::Received, &bytes);
        let rpc = match Packet::parse(bytes.clone(), self.inbox.limits().max_depth) {
            Ok(Packet::Single(Message::Response { id, outcome: Err(error) })) => Some((error, id.is_some())),
            _ => None,
        };
        let text = rpc.as_ref().map_or_else(|| String::from_utf8_lossy(&bytes), |(error, _)| (&error.message).into());
        let text =
            self.inbox.redact(text.trim()).chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Rejection { status, rpc, text, retry_after }
    }

    /// The error that a rejection stands for. A server that fails says nothing about its era, so
    /// for a probe only a 4xx counts as the server's own answer.
    pub fn error(&self, Rejection { status, rpc, text, retry_after }: Rejection, is_probe: bool) -> Error {
        let (kind, advice) = match (status.as_u16(), rpc) {
            (401 | 403, _) => (ErrorKind::Unauthorized, "; check the credentials"),
            (413 | 429, _) => (ErrorKind::Limit, ""),
            (400..500, Some((error, _))) => return self.inbox.error(error),
            (500.., Some((error, true))) if !is_probe => return self.inbox.error(error),
            (408 | 500.., _) => (ErrorKind::Disconnected, ""),
            _ => (ErrorKind::InvalidRequest, "; check that the URL is its MCP endpoint"),
        };
        // A page of HTML says no more than the status does, and may repeat the URL's path.
        let said = if text.is_empty() || text.starts_with('<') || status == 429 {
            String::new()
        } else {
            format!(" ({text})")
        };
        let wait = retry_after.map_or(String::new(), |wait| format!("; try again in {wait:?}"));
        // An intermediary passes a limit on to its callers, who must not learn the address.
        let who = if kind == ErrorKind::Limit { "the server" } else { &self.agent.origin };
        let error = Error::new(kind, format!("{who} answered {status}{said}{advice}{wait}"));
        // A 429 without the header is still worth another attempt.
        let retry_after = retry_after.or((status == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::ZERO));
        retry_after.into_iter().fold(error, Error::with_retry_after)
    }
}

impl Events<'_> {
    /// The next event. The end of the stream is an error of the kind `Disconnected`.
    pub async fn next(&mut self, mut room: Room<'_>) -> Result<Event> {
        let (agent, limit) = (&self.remote.agent, self.remote.inbox.limits().max_message_bytes);
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(event) = self.parser.next(limit).map_err(|_| self.remote.too_large())? {
                return Ok(Event { data: room.attach(event.data), ..event });
            }
            room.grow(self.parser.held(), limit.min(self.parser.held().saturating_mul(2))).await?;
            let frame = self.body.frame().await.ok_or_else(|| match self.parser.is_inside_event() {
                true => agent.broken(&"the stream ended inside an event, before the blank line that closes one"),
                false => agent.broken(&"the stream ended"),
            })?;
            self.parser.feed(&frame.map_err(|error| agent.broken(&error))?.into_data().unwrap_or_default());
        }
    }

    /// Delivers messages until the answer to `owner` comes or the stream ends.
    pub async fn until_answer(mut self, owner: Option<Owner<'_>>) -> Reply {
        loop {
            if let Some((_, context)) = owner {
                context.sink().ready().await;
            }
            let open = || owner?.1.reservation();
            let message = match self.next(Room::new(&open, owner.map(|(_, context)| context.sink()))).await {
                Ok(event) => event.into_message(),
                Err(error) if error.kind() == ErrorKind::Disconnected => {
                    return Reply::Cut(self.parser.position, error);
                }
                Err(error) => return Reply::Answered(Err(error)),
            };
            if let Some(message) = message
                && let Some(outcome) = self.remote.deliver(&message, owner).await
            {
                discard(self.body);
                return Reply::Answered(outcome);
            }
        }
    }
}

pub(super) fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// Reads the rest of a body aside, since only then can its connection be used again.
pub(super) fn discard(mut body: Incoming) {
    if !http_body::Body::is_end_stream(&body) {
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}
