//! Serving on a socket of our own, over HTTP/1.1 and HTTP/2.

use std::io::ErrorKind as IoKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{Either, TryFutureExt, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::Version;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use toolbus_core::{Error, ErrorKind, Result, termination};

use super::HttpServer;
use super::connections::{Connection, Connections, PAUSE};
use super::handover::Handover;
use super::socket::Socket;

/// How long a connection may wait for a request. Load balancers commonly close theirs at 60 s,
/// and must be the first to do so.
const IDLE: Duration = Duration::from_secs(75);
/// At shutdown, how long a new connection has for its first request. A load balancer cannot send that
/// one elsewhere, since it may have run.
const FIRST_REQUEST: Duration = Duration::from_secs(1);
/// The most that is buffered in each direction, which bounds a request's headers too.
const BUFFER: usize = 128 << 10;
/// The most connections that wait in a socket. With the usual 128, one client's burst costs another a second.
const BACKLOG: usize = 4096;
/// How many connections are accepted before the runtime has to catch up.
const BURST: usize = 8;

/// An [`HttpServer`] with its socket. It serves `/mcp`, `/sse` and the health routes.
///
/// ```no_run
/// # use toolbus_core::server::Server;
/// # use toolbus_http::HttpServer;
/// # async fn demo() -> toolbus_core::Result<()> {
/// let endpoint = Server::new("demo", "1.0.0").build().await?;
/// let listener = HttpServer::new(&endpoint).bind("127.0.0.1:0").await?;
/// println!("serving on {}", listener.url());
/// listener.serve().await
/// # }
/// ```
#[must_use = "nothing is answered before `serve` is awaited"]
pub struct Listener {
    acceptor: Acceptor,
    socket: TcpListener,
    address: SocketAddr,
}

toolbus_protocol::opaque_debug!(Listener);

struct Acceptor {
    server: HttpServer,
    connections: Arc<Connections>,
    #[cfg(feature = "tls")]
    tls: Option<super::Tls>,
}

impl HttpServer {
    /// Opens a socket, such as `127.0.0.1:8080`. With the port 0, the system picks one.
    pub async fn bind(mut self, address: &str) -> Result<Listener> {
        let socket = TcpListener::bind(address).await.map_err(|error| {
            let advice = match error.kind() {
                IoKind::AddrInUse => "stop what listens there, or choose another port",
                IoKind::PermissionDenied => "choose a port above 1023",
                _ => "give an address of this machine and a port, such as 127.0.0.1:8080",
            };
            Error::new(ErrorKind::Setup, format!("cannot listen on {address:?} ({error}); {advice}"))
        })?;
        socket2::SockRef::from(&socket).listen(BACKLOG as i32)?;
        Arc::make_mut(&mut self.0).standalone = true;
        let acceptor = Acceptor {
            connections: Connections::new(self.0.endpoint.limits()),
            server: self,
            #[cfg(feature = "tls")]
            tls: None,
        };
        Ok(Listener { acceptor, address: socket.local_addr()?, socket })
    }
}

impl Listener {
    /// The address of the socket.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Speaks only TLS, with this certificate.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: super::Tls) -> Self {
        self.acceptor.tls = Some(tls);
        self
    }

    /// The URL at which a client on this machine reaches the endpoint.
    pub fn url(&self) -> String {
        #[cfg(feature = "tls")]
        if self.acceptor.tls.is_some() {
            return format!("https://localhost:{}/mcp", self.address.port());
        }
        match self.address.ip().is_unspecified() {
            true => format!("http://localhost:{}/mcp", self.address.port()),
            false => format!("http://{}/mcp", self.address),
        }
    }

    /// Serves until SIGTERM or SIGINT comes, or the endpoint's shutdown begins. Idle streams then
    /// close at once, and running calls get `drain_timeout` to finish.
    pub async fn serve(self) -> Result<()> {
        self.serve_until(termination()?).await;
        Ok(())
    }

    /// [`Listener::serve`], with `stop` in place of the signals.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) {
        let endpoint = self.acceptor.server.0.endpoint.clone();
        let accepting = async {
            let (connections, mut is_failing, mut accepted) = (&self.acceptor.connections, false, 0);
            loop {
                match self.socket.accept().await {
                    Ok((stream, _)) => {
                        connections.room().await;
                        self.acceptor.accept(stream);
                        (is_failing, accepted) = (false, (accepted + 1) % BURST);
                        // A burst waits in the backlog, and not in the runtime's queue ahead of running calls.
                        if accepted == 0 {
                            let _ = tokio::spawn(tokio::task::yield_now()).await;
                        }
                    }
                    Err(error) if matches!(error.kind(), IoKind::ConnectionAborted | IoKind::ConnectionReset) => {}
                    Err(error) => {
                        if !std::mem::replace(&mut is_failing, true) {
                            tracing::warn!("cannot accept a connection ({error}); check the limit on open files");
                        }
                        connections.evict();
                        tokio::time::sleep(PAUSE).await;
                    }
                }
            }
        };
        tokio::select! {
            () = accepting => {}
            () = stop => {}
            () = endpoint.shutdown().begun() => {}
        }
        // Closing the socket would reset the connections that wait in it, whose requests may be on their way.
        endpoint.shutdown().begin();
        let Self { socket, acceptor, .. } = self;
        if let Ok(socket) = socket.into_std() {
            let waiting = Vec::from_iter(socket.incoming().map_while(Result::ok).take(BACKLOG));
            drop(socket);
            let adopt = |stream: std::net::TcpStream| {
                stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)).ok()
            };
            waiting.into_iter().filter_map(adopt).for_each(|stream| acceptor.accept(stream));
        }
        endpoint.shutdown().drain(endpoint.limits().drain_timeout).await;
    }
}

impl Acceptor {
    /// The futures are boxed because the task would otherwise have room for them twice.
    fn accept(&self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let (server, shutdown, opened) = (self.server.clone(), self.server.0.endpoint.shutdown(), Instant::now());
        let place = self.connections.add();
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let (handshake, closing) = (tokio::time::timeout(IDLE, tls.0.lock().accept(stream)), shutdown.begun());
            return shutdown.spawn(Box::pin(async move {
                tokio::select! {
                    done = handshake => if let Ok(Ok(stream)) = done { connection(server, stream, opened, &place).await },
                    () = place.evicted() => {}
                    _ = async { tokio::join!(closing, tokio::time::sleep_until(opened + FIRST_REQUEST)) } => {}
                }
            }));
        }
        shutdown.spawn(Box::pin(async move { connection(server, stream, opened, &place).await }));
    }
}

pub(super) async fn connection(
    server: HttpServer,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    opened: Instant,
    place: &Connection,
) {
    let socket = Handover::new(Socket::new(stream));
    socket.clone().run(Box::pin(answer_requests(server, socket, opened, place))).await;
}

async fn answer_requests(
    server: HttpServer,
    socket: Handover<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    opened: Instant,
    place: &Connection,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // Each subscription is a stream, so the usual cap of 200 would be too low.
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE).max_concurrent_streams(1024);
    // Bodies that wait for room must not use up the window that the other requests of the connection need.
    builder.http2().initial_stream_window_size(512 << 10).initial_connection_window_size(64 << 20);
    builder.http2().max_send_buf_size(BUFFER);
    builder.http1().max_buf_size(BUFFER);
    let requests = AtomicU64::new(0);
    let service = service_fn(|request: http::Request<_>| {
        requests.fetch_add(1, Ordering::Relaxed);
        let handover = (request.version() == Version::HTTP_11).then(|| socket.clone());
        server.clone().answer(request, Some(place.busy())).map_ok(move |mut response| {
            handover.iter().for_each(|handover| handover.offer(&mut response));
            response
        })
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket.clone()), service));
    // hyper's own timeout covers only HTTP/1.1, only once it has seen the version, and sets a timer for each request.
    let idle = async {
        let mut seen = None;
        while seen.replace(requests.load(Ordering::Relaxed)) != Some(requests.load(Ordering::Relaxed)) {
            tokio::time::sleep(IDLE).await;
        }
    };
    // The set polls these when they are due, and not with each request.
    let closing = async {
        tokio::select! {
            () = idle => false,
            () = server.0.endpoint.shutdown().begun() => false,
            () = place.evicted() => true,
        }
    };
    let mut ends = FuturesUnordered::from_iter([closing]);
    if let Either::Left(_) | Either::Right((Some(true), _)) = select(connection.as_mut(), ends.next()).await {
        return;
    }
    while requests.load(Ordering::Relaxed) == 0 && opened.elapsed() < FIRST_REQUEST {
        if tokio::time::timeout(FIRST_REQUEST / 100, connection.as_mut()).await.is_ok() {
            return;
        }
    }
    // Open streams and running calls go on.
    if requests.load(Ordering::Relaxed) > 0 {
        connection.as_mut().graceful_shutdown();
        select(connection, pin!(place.evicted())).await;
    }
}
