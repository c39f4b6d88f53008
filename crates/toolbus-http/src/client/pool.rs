//! The connections to one origin.
//!
//! An HTTP/1.1 connection belongs to one request at a time. An HTTP/2 connection takes fewer requests than servers
//! allow, since one past the server's limit would wait unseen. When all are full, another is opened.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use http_body_util::Full;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use toolbus_core::BoxFuture;
use tower_service::Service;

use super::connector::{Connector, Stream};
use super::{http1, network};
use crate::body::BoxError;
use crate::cohort;

/// Node and uvicorn close an idle connection after 5 s. A call that meets the closing one may
/// have run, and so cannot be sent again.
pub(super) const IDLE: Duration = Duration::from_secs(4);
/// RFC 9113 recommends that a server allow at least 100.
const STREAMS: usize = 64;

type Http1 = Box<http1::Connection<TokioIo<Stream>>>;
type Http2 = SendRequest<Full<Bytes>>;

pub(super) struct Pool {
    connector: Connector,
    /// Whether the connections lead to a proxy that forwards each request.
    is_forwarded: bool,
    open: Arc<Mutex<Open>>,
}

/// Each connection has the time when it was last used.
#[derive(Default)]
pub(super) struct Open {
    /// The latest is last.
    idle: Vec<(Http1, Instant)>,
    shared: Vec<(Http2, Arc<Semaphore>, Instant)>,
    sweeper: Option<AbortOnDropHandle<()>>,
}

enum Lease {
    Http1(Http1),
    Http2(Http2, OwnedSemaphorePermit),
}

/// Why a request has no response.
pub(super) enum Failure {
    NoConnection(BoxError),
    /// The server has not begun it, so it may be sent again.
    Unread(BoxError),
    Broken(BoxError),
}

pub(super) enum Body {
    /// What has been read ahead, and the connection until the body's end has come.
    Http1(Option<Bytes>, Option<(Http1, Weak<Mutex<Open>>)>),
    Http2 {
        body: hyper::body::Incoming,
        _stream: OwnedSemaphorePermit,
    },
}

impl Pool {
    pub fn new(connector: Connector, is_forwarded: bool) -> Self {
        Self { connector, is_forwarded, open: Arc::default() }
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, Failure> {
        cohort::gather(request.body().len()).await;
        let known = self.open.lock().lease();
        let lease = match known {
            Some(lease) => lease,
            None => self.connect(request.uri().clone()).await.map_err(Failure::NoConnection)?,
        };
        match lease {
            Lease::Http1(mut connection) => {
                let broken = |error: std::io::Error| Failure::Broken(error.into());
                let response = connection.send(request, self.is_forwarded).await.map_err(broken)?;
                let ahead = connection.take_data().map_err(broken)?;
                let rest = if connection.is_done() {
                    give_back(&self.open, connection);
                    cohort::gather(ahead.as_ref().map_or(0, Bytes::len)).await;
                    None
                } else {
                    Some((connection, Arc::downgrade(&self.open)))
                };
                Ok(response.map(|()| Body::Http1(ahead, rest)))
            }
            Lease::Http2(sender, stream) => send_http2(sender, stream, request).await,
        }
    }

    /// Boxed, so that TLS and HTTP/2 are compiled here and not in each crate that sends a request.
    fn connect(&self, target: http::Uri) -> BoxFuture<'_, Result<Lease, BoxError>> {
        Box::pin(async move {
            let stream = self.connector.clone().call(target).await?;
            if !stream.connected().is_negotiated_h2() {
                return Ok(Lease::Http1(Box::new(http1::Connection::new(TokioIo::new(stream)))));
            }
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            let mut open = self.open.lock();
            // Of the connections that a burst has opened, only those that it needs are kept.
            if let Some(lease) = open.share() {
                return Ok(lease);
            }
            tokio::spawn(connection);
            let streams = Arc::new(Semaphore::new(STREAMS));
            open.shared.push((sender.clone(), streams.clone(), Instant::now()));
            open.keep_swept(&self.open);
            Ok(Lease::Http2(sender, streams.try_acquire_owned()?))
        })
    }
}

fn send_http2(
    mut sender: Http2,
    stream: OwnedSemaphorePermit,
    request: Request<Bytes>,
) -> BoxFuture<'static, Result<Response<Body>, Failure>> {
    Box::pin(async move {
        match sender.try_send_request(request.map(Full::new)).await {
            Ok(response) => Ok(response.map(|body| Body::Http2 { body, _stream: stream })),
            Err(error) if error.message().is_some() || network::was_not_processed(error.error()) => {
                Err(Failure::Unread(error.into_error().into()))
            }
            Err(error) => Err(Failure::Broken(error.into_error().into())),
        }
    })
}

fn give_back(pool: &Arc<Mutex<Open>>, connection: Http1) {
    if connection.is_reusable() {
        let mut open = pool.lock();
        open.idle.push((connection, Instant::now()));
        open.keep_swept(pool);
    }
}

impl Open {
    fn lease(&mut self) -> Option<Lease> {
        while let Some((mut connection, used)) = self.idle.pop() {
            if used.elapsed() < IDLE && connection.is_quiet() {
                return Some(Lease::Http1(connection));
            }
        }
        self.share()
    }

    fn share(&mut self) -> Option<Lease> {
        self.shared.retain(|(sender, _, used)| used.elapsed() < IDLE && !sender.is_closed());
        self.shared.iter_mut().find_map(|(sender, streams, used)| {
            let stream = streams.clone().try_acquire_owned().ok()?;
            *used = Instant::now();
            Some(Lease::Http2(sender.clone(), stream))
        })
    }

    /// Closes connections that have been idle for too long, for as long as there are any. The runtime of an earlier
    /// sweeper may be gone.
    fn keep_swept(&mut self, own: &Arc<Mutex<Self>>) {
        if self.sweeper.as_ref().is_some_and(|sweeper| !sweeper.is_finished()) {
            return;
        }
        let own = Arc::downgrade(own);
        self.sweeper = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE / 4).await;
                let Some(own) = own.upgrade() else { return };
                let mut open = own.lock();
                open.idle.retain_mut(|(connection, used)| used.elapsed() < IDLE && connection.is_quiet());
                open.shared.retain(|(.., used)| used.elapsed() < IDLE);
                if open.idle.is_empty() && open.shared.is_empty() {
                    return open.sweeper = None;
                }
            }
        })));
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let data = match self.get_mut() {
            Self::Http2 { body, .. } => return Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Http1(ahead @ Some(_), _) | Self::Http1(ahead, None) => ahead.take(),
            Self::Http1(None, rest) => {
                let data = ready!(rest.as_mut().map_or(Poll::Ready(Ok(None)), |(it, _)| it.poll_data(cx)))?;
                if let Some((connection, pool)) = rest.take_if(|(connection, _)| connection.is_done())
                    && let Some(pool) = pool.upgrade()
                {
                    give_back(&pool, connection);
                }
                data
            }
        };
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(ahead, rest) => ahead.is_none() && rest.is_none(),
            Self::Http2 { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(ahead, rest) => {
                let (ahead, rest) = (ahead.as_ref().map_or(0, Bytes::len), rest.as_ref());
                let rest = rest.map_or(Some(0), |(connection, _)| connection.remaining());
                rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + ahead as u64))
            }
            Self::Http2 { body, .. } => body.size_hint(),
        }
    }
}
