//! Responses: one JSON message, a stream of events, or a refusal.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use futures_util::{FutureExt, Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::SizeHint;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use toolbus_core::edge::Frame;
use toolbus_core::overload::ByteBudget;
use toolbus_core::{BoxFuture, Error, Permit};
use toolbus_protocol::{Malformed, RequestId, RpcError};

use super::Accept;
use super::auth::NeededScope;
use super::connections::Busy;
use crate::body::STALL;
use crate::headers::{EVENTS, JSON};

/// After this much silence a reply becomes a stream, and a stream gets a comment, so that no proxy
/// on the way takes the connection for dead.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);

const RETRY: Duration = Duration::from_secs(1);
/// A whole message past this size is written in parts of the next.
const LARGE: usize = 1 << 20;
const PART: usize = ByteBudget::SMALL;

pub(super) type Response = http::Response<Body>;

/// The body of an [`HttpServer`](super::HttpServer)'s response.
///
/// ```
/// fn for_axum(response: http::Response<toolbus_http::Body>) -> axum::response::Response {
///     response.map(axum::body::Body::new)
/// }
/// ```
pub struct Body {
    content: Content,
    /// Its request counts as open for as long as it lives. The second permit is that of a stream that stays open.
    pub(super) open: Option<(Permit, Option<Permit>, Option<Busy>)>,
}

toolbus_protocol::opaque_debug!(Body);

enum Content {
    Whole(Option<Bytes>),
    /// A large message, with the number of bytes that are still to come.
    Parts(mpsc::Receiver<Bytes>, u64),
    /// The mutex only makes the body `Sync`.
    Events(mpsc::Receiver<Bytes>, Option<Counted>, Option<Mutex<BoxFuture<'static, ()>>>),
    /// A stream that is written without hyper.
    Taken,
}

struct Counted(Arc<AtomicUsize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Body {
    /// Ends it when `end` completes at the latest, if it is a stream.
    pub(super) fn end_at(&mut self, end: BoxFuture<'static, ()>) {
        if let Content::Events(.., slot) = &mut self.content {
            *slot = Some(Mutex::new(match slot.take() {
                Some(other) => Box::pin(select(other.into_inner(), end).map(drop)),
                None => end,
            }));
        }
    }

    /// Takes a stream that stays open with no call behind it, and leaves a body that never goes on.
    pub(super) fn take_if_standing(&mut self) -> Option<Self> {
        matches!(self, Self { content: Content::Events(..), open: Some((_, Some(_), _)) })
            .then(|| std::mem::replace(self, Self { content: Content::Taken, open: None }))
    }

    /// Counts it among `streams` for as long as it lives, if it is one.
    pub(super) fn count_in(&mut self, streams: &Arc<AtomicUsize>) {
        if let Content::Events(_, counted, _) = &mut self.content {
            streams.fetch_add(1, Ordering::Relaxed);
            *counted = Some(Counted(streams.clone()));
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Infallible>>> {
        let chunk = match &mut self.get_mut().content {
            Content::Whole(bytes) => Poll::Ready(bytes.take()),
            Content::Parts(parts, left) => {
                parts.poll_recv(cx).map(|part| part.inspect(|part| *left -= part.len() as u64))
            }
            Content::Events(events, _, end) => {
                if end.take_if(|end| end.get_mut().as_mut().poll(cx).is_ready()).is_some() {
                    events.close();
                }
                events.poll_recv(cx)
            }
            Content::Taken => Poll::Pending,
        };
        chunk.map(|chunk| chunk.map(|bytes| Ok(http_body::Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.content, Content::Whole(None) | Content::Parts(_, 0))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Content::Parts(_, left) => SizeHint::with_exact(*left),
            Content::Events(..) | Content::Taken => SizeHint::default(),
        }
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body { content: Content::Whole(None), open: None });
    *response.status_mut() = status;
    response
}

fn typed(status: StatusCode, media_type: &'static str, content: Content) -> Response {
    let mut response = empty(status).map(|_| Body { content, open: None });
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(super) fn health(is_well: bool) -> Response {
    let (status, text) =
        if is_well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") };
    typed(status, "text/plain", Content::Whole(Some(text.into())))
}

pub(super) fn metrics(text: String) -> Response {
    typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", Content::Whole(Some(text.into())))
}

pub(super) fn json(status: StatusCode, body: Bytes) -> Response {
    typed(status, JSON, whole(body))
}

/// hyper would keep a message for as long as a client does not read it. So a large one is handed over in parts, and
/// dropped if the client stalls.
fn whole(body: Bytes) -> Content {
    if body.len() <= LARGE {
        return Content::Whole(Some(body));
    }
    let ((sender, receiver), size) = (mpsc::channel(2), body.len() as u64);
    tokio::spawn(async move { send(&sender, body).await });
    Content::Parts(receiver, size)
}

/// Says whether the client has taken it all. The parts are copies, since a slice would keep the whole alive.
async fn send(sender: &mpsc::Sender<Bytes>, bytes: Bytes) -> bool {
    if bytes.len() <= PART {
        return sender.send_timeout(bytes, STALL).await.is_ok();
    }
    for part in bytes.chunks(PART) {
        if sender.send_timeout(Bytes::copy_from_slice(part), STALL).await.is_err() {
            return false;
        }
    }
    true
}

/// A response that no other message precedes.
pub(super) fn single(status: StatusCode, frame: Frame, accept: Accept) -> Response {
    let mut response = match accept.json || !status.is_success() || frame.needed_scope.is_some() {
        true => json(status, frame.bytes),
        false if frame.bytes.len() > PART => events(as_event(frame.bytes)),
        false => typed(status, EVENTS, Content::Whole(Some(event("", &frame.bytes)))),
    };
    if let Some(scope) = frame.needed_scope {
        response.extensions_mut().insert(NeededScope(scope));
    }
    response
}

/// An event that holds a message. `fields` are whole lines that go before it.
pub(super) fn event(fields: &str, message: &[u8]) -> Bytes {
    [fields.as_bytes(), b"event: message\ndata: ", message, b"\n\n"].concat().into()
}

/// [`event`] in pieces. A large message is not copied, so it keeps its room in the budget until it is written.
pub(super) fn as_event(message: Bytes) -> impl Stream<Item = Bytes> + Send {
    let pieces = match message.len() > PART {
        true => vec![Bytes::from_static(b"event: message\ndata: "), message, Bytes::from_static(b"\n\n")],
        false => vec![event("", &message)],
    };
    futures_util::stream::iter(pieces)
}

pub(super) fn events(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let (sender, receiver) = mpsc::channel(4);
    // A stream that hyper does not read would stop its call, and that call's timeouts with it.
    tokio::spawn(async move {
        let mut events = pin!(events);
        loop {
            let event = tokio::select! {
                () = sender.closed() => return,
                next = timeout(KEEP_ALIVE, events.next()) => next.unwrap_or(Some(Bytes::from_static(b":\n\n"))),
            };
            let Some(event) = event else { return };
            if !send(&sender, event).await {
                return;
            }
        }
    });
    let mut response = typed(StatusCode::OK, EVENTS, Content::Events(receiver, None, None));
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
    response
}

/// A request that reaches no handler.
pub(super) struct Refusal {
    status: StatusCode,
    id: Option<RequestId>,
    error: RpcError,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, id: None, error: RpcError::new(RpcError::INVALID_REQUEST, message) }
    }

    /// The request has not run, and may be sent again in a moment.
    pub fn busy(why: &Error) -> Self {
        let error = if why.retry_after().is_some() { why.clone() } else { Error::overloaded(&why.to_string(), RETRY) };
        Self { status: StatusCode::TOO_MANY_REQUESTS, id: None, error: error.to_rpc() }
    }

    pub fn post_only() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "this is an MCP endpoint; POST JSON-RPC messages to it")
    }

    pub fn of(id: Option<RequestId>, error: RpcError) -> Self {
        Self { status: StatusCode::BAD_REQUEST, id, error }
    }

    /// Names the request, since some revisions have no error without an id.
    pub fn answering(self, id: Option<RequestId>) -> Self {
        Self { id, ..self }
    }
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::of(malformed.id.filter(|_| !malformed.is_response), malformed.error)
    }
}

impl From<Refusal> for Response {
    fn from(Refusal { status, id, error }: Refusal) -> Self {
        let mut response = json(status, Frame::refusal(id, error).bytes);
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, RETRY.as_secs().into());
        }
        response
    }
}
