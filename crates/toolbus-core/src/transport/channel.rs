//! The client's end of a transport with one channel in each direction.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolbus_protocol::{Malformed, Message, Method, Object, Packet, Payload, RequestId, Revision, RpcError};

use super::lines::{self, Line};
use super::throttle::Throttle;
use super::{Inbox, Wire, spawn_if_running};
use crate::client::{Traffic, lenient};
use crate::{BoxFuture, Error, ErrorKind, Request, Result};

/// How much of a line that is not MCP is searched for secrets. Far less is shown.
const NOISE: usize = 64 << 10;

struct Waiting {
    outcome: oneshot::Sender<Result<Payload>>,
    is_subscription: bool,
    /// Whether it is the probe or `initialize`.
    is_opening: bool,
}

struct ChannelState {
    inbox: Arc<Inbox>,
    waiting: Mutex<HashMap<RequestId, Waiting>>,
    noise: Mutex<Throttle>,
    /// Only a process has one.
    started: OnceLock<CancellationToken>,
    why_closed: OnceLock<Error>,
    closed: CancellationToken,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// The side of a channel that a transport feeds with what the server sends. The transport drops
/// it once its process or connection is gone.
///
/// ```
/// # use bytes::Bytes;
/// # use tokio::sync::mpsc::{Receiver, Sender};
/// # use std::sync::Arc;
/// # use toolbus_core::transport::{Driver, Inbox, Wire};
/// fn over_channels(inbox: Arc<Inbox>, to_server: Sender<Bytes>, mut from_server: Receiver<Bytes>) -> Arc<dyn Wire> {
///     let (driver, mut frames, wire) = Driver::open(inbox);
///     tokio::spawn(async move {
///         let write = async { while let Some(frame) = frames.recv().await && to_server.send(frame).await.is_ok() {} };
///         let read = async { while let Some(frame) = from_server.recv().await { driver.receive(frame) } };
///         tokio::select! { () = write => {}, () = read => {}, () = driver.stopping() => {} }
///     });
///     wire
/// }
/// ```
pub struct Driver(Arc<ChannelState>);

toolbus_protocol::opaque_debug!(Driver);

struct Channel {
    shared: Arc<ChannelState>,
    outgoing: mpsc::Sender<Bytes>,
    _stop: DropGuard,
}

impl Driver {
    /// A driver, the frames that it must send, and the wire that they come from.
    pub fn open(inbox: Arc<Inbox>) -> (Self, mpsc::Receiver<Bytes>, Arc<dyn Wire>) {
        let (outgoing, frames) = mpsc::channel(64);
        let [closed, stop, stopped] = std::array::from_fn(|_| CancellationToken::new());
        let guard = stop.clone().drop_guard();
        let shared = Arc::new(ChannelState {
            inbox,
            waiting: Mutex::default(),
            noise: Mutex::default(),
            started: OnceLock::new(),
            why_closed: OnceLock::new(),
            closed,
            stop,
            stopped,
        });
        (Self(shared.clone()), frames, Arc::new(Channel { shared, outgoing, _stop: guard }))
    }

    /// The server counts as starting until the guard is dropped.
    pub(super) fn starting(&self) -> DropGuard {
        self.0.started.get_or_init(CancellationToken::new).clone().drop_guard()
    }

    /// Waits until the wire is closed or dropped.
    pub async fn stopping(&self) {
        self.0.stop.cancelled().await;
    }

    /// Takes in one message or batch. It never waits, so no call can hold up another.
    pub fn receive(&self, bytes: Bytes) {
        self.take(self.0.inbox.parse(bytes.clone()), bytes);
    }

    /// [`Driver::receive`] for a transport that can wait, so that a large message is read off the serving threads.
    pub async fn read(&self, bytes: Bytes) {
        tokio::task::coop::consume_budget().await;
        self.take(self.0.inbox.read(&bytes, None).await, bytes);
    }

    fn take(&self, packet: Result<Packet, Malformed>, bytes: Bytes) {
        self.0.inbox.tap(Traffic::Received, &bytes);
        let messages = match packet {
            Ok(Packet::Single(message)) => return self.deliver(message),
            Ok(Packet::Batch(messages)) => messages,
            Err(malformed) if malformed.id.is_some() => vec![Err(malformed)],
            Err(malformed) => vec![Err(Malformed::unread(&bytes, &bytes, malformed.error.message))],
        };
        // A line of a log in JSON may have an `id` and an `error` too.
        let is_rpc = || memchr::memmem::find(&bytes, b"\"jsonrpc\"").is_some();
        for message in messages {
            match message {
                Ok(message) => self.deliver(message),
                Err(malformed) if malformed.is_response && malformed.id.is_some() && is_rpc() => {
                    self.unreadable(malformed)
                }
                Err(_) => {
                    // It is cut only after its secrets are hidden, or part of one would show.
                    let line =
                        self.0.inbox.redact(String::from_utf8_lossy(&bytes[..bytes.len().min(NOISE)]).trim_end());
                    let line = format!("{line:.200}");
                    if let Some(why) = lenient::foreign_framing(&line) {
                        return self.fail(Error::new(ErrorKind::Protocol, why));
                    }
                    if self.0.noise.lock().admit() {
                        self.0.inbox.tap(Traffic::Noise, line.as_bytes());
                        tracing::warn!(line, "skipped output that is not MCP");
                    }
                    return;
                }
            }
        }
    }

    fn deliver(&self, message: Message) {
        match message {
            Message::Response { id: Some(id), outcome } => {
                self.settle(&id, outcome.map_err(|error| self.0.inbox.error(error)))
            }
            Message::Response { id: None, outcome: Err(error) } => {
                // The server could not read something. If a request is alone, that may be the one.
                let is_unread = matches!(error.code, RpcError::PARSE_ERROR | RpcError::INVALID_REQUEST);
                let mut waiting = self.0.waiting.lock();
                if waiting.values().filter(|call| !call.is_subscription).count() == 1
                    && let Some((_, call)) =
                        waiting.extract_if(|_, call| call.is_opening || (is_unread && !call.is_subscription)).next()
                {
                    let error = self.0.inbox.error(error);
                    let _ = call.outcome.send(Err(if call.is_opening {
                        error
                    } else {
                        error.with_kind(ErrorKind::Protocol)
                    }));
                }
            }
            message => {
                // A modern server may end a subscription by cancelling it.
                if let Message::Notification { method: Method::Cancelled, params } = &message
                    && let Some(id) = params.fields.get("requestId").and_then(RequestId::from_json)
                    && self.0.waiting.lock().get(&id).is_some_and(|call| call.is_subscription)
                {
                    self.settle(&id, Ok(Payload::default()));
                }
                self.0.inbox.receive(message, None);
            }
        }
    }

    /// Fails the call whose response cannot be read or, if it names none, every call.
    pub fn unreadable(&self, malformed: Malformed) {
        let error =
            Error::new(ErrorKind::Protocol, format!("the server's message is refused: {}", malformed.error.message));
        match malformed.id {
            Some(id) if malformed.is_response => self.settle(&id, Err(error)),
            None if malformed.is_response => {
                let mut waiting = self.0.waiting.lock();
                waiting
                    .extract_if(|_, call| !call.is_subscription)
                    .for_each(|(_, call)| drop(call.outcome.send(Err(error.clone()))));
            }
            _ => tracing::warn!("{error}"),
        }
    }

    /// Ends one call.
    pub fn settle(&self, id: &RequestId, outcome: Result<Payload>) {
        if let Some(call) = self.0.waiting.lock().remove(id) {
            let _ = call.outcome.send(outcome);
        }
    }

    /// Closes the wire, and fails its calls with this error.
    pub fn fail(&self, error: Error) {
        self.0.fail(error);
    }

    /// Reads lines until the stream ends.
    pub(super) async fn read_lines(&self, reader: impl AsyncRead + Unpin) {
        let limits = self.0.inbox.limits();
        let mut lines = lines::read(reader, limits.max_message_bytes);
        while let Some(Ok(line)) = lines.next().await {
            let pause = self.0.noise.lock().pause();
            OptionFuture::from(pause.map(tokio::time::sleep_until)).await;
            match line {
                Line::Whole(bytes) => self.read(bytes).await,
                Line::TooLong { head, tail } => self.unreadable(Malformed::unread(&head, &tail, limits.too_large())),
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.fail(Error::new(ErrorKind::Disconnected, "the server closed the connection"));
        self.0.stopped.cancel();
    }
}

impl ChannelState {
    fn fail(&self, error: Error) {
        let mut waiting = self.waiting.lock();
        let error = self.why_closed.get_or_init(|| error);
        waiting.drain().for_each(|(_, call)| drop(call.outcome.send(Err(error.clone()))));
        self.closed.cancel();
    }

    fn why_closed(&self) -> Error {
        let error = self.why_closed.get().cloned();
        error.unwrap_or_else(|| Error::new(ErrorKind::Disconnected, "the server stopped reading"))
    }
}

impl Channel {
    fn frame(&self, revision: Revision, message: &Message) -> Result<Bytes> {
        let (frame, limits) = (self.shared.inbox.encode(revision, message), self.shared.inbox.limits());
        match frame.len() <= limits.max_message_bytes {
            true => Ok(frame),
            false => Err(Error::new(ErrorKind::Limit, limits.too_large())),
        }
    }

    fn unsent(&self) -> Error {
        self.shared.why_closed().with_kind(ErrorKind::Unavailable)
    }
}

impl Wire for Channel {
    fn request(&self, revision: Revision, id: u64, request: Request) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            let Request { method, params, .. } = request;
            let is_subscription = method == Method::Listen;
            // `initialize` must not be cancelled, and nothing may precede it but the probe.
            let cancellable = !matches!(method, Method::Initialize | Method::Discover);
            let frame = self.frame(revision, &Message::Request { id: id.into(), method, params })?;
            let Ok(place) = self.outgoing.reserve().await else {
                return Err(self.closed().await.with_kind(ErrorKind::Unavailable));
            };
            let (outcome, response) = oneshot::channel();
            {
                let mut waiting = self.shared.waiting.lock();
                if self.is_closed() {
                    return Err(self.unsent());
                }
                waiting.insert(id.into(), Waiting { outcome, is_subscription, is_opening: !cancellable });
            }
            place.send(frame);
            let _sent = Sent { channel: self, revision, id: id.into(), cancellable };
            response.await.unwrap_or_else(|_| Err(self.shared.why_closed()))
        })
    }

    fn send(&self, revision: Revision, message: Message) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.outgoing.send(self.frame(revision, &message)?).await.map_err(|_| self.unsent()) })
    }

    fn has_streams(&self) -> bool {
        false
    }

    fn started(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = OptionFuture::from(self.shared.started.get().map(CancellationToken::cancelled)).await })
    }

    fn is_closed(&self) -> bool {
        self.shared.why_closed.get().is_some()
    }

    fn closed(&self) -> BoxFuture<'_, Error> {
        Box::pin(async {
            self.shared.closed.cancelled().await;
            self.shared.why_closed()
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.shared.fail(Error::new(ErrorKind::Disconnected, "the connection was closed"));
        self.shared.stop.cancel();
        Box::pin(self.shared.stopped.cancelled())
    }
}

/// Tells the server when a caller stops waiting.
struct Sent<'a> {
    channel: &'a Channel,
    revision: Revision,
    id: RequestId,
    cancellable: bool,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        if self.channel.shared.waiting.lock().remove(&self.id).is_none() || !self.cancellable {
            return;
        }
        let params = Object::new().with("requestId", &self.id).into();
        let frame = self
            .channel
            .shared
            .inbox
            .encode(self.revision, &Message::Notification { method: Method::Cancelled, params });
        if let Err(mpsc::error::TrySendError::Full(frame)) = self.channel.outgoing.try_send(frame) {
            let outgoing = self.channel.outgoing.clone();
            spawn_if_running(async move { drop(outgoing.send(frame).await) });
        }
    }
}
