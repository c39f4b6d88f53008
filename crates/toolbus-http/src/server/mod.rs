//! The server: guards, routes, and the choice between the stateless form and a session.

mod accept;
mod auth;
mod challenge;
mod connections;
mod guard;
mod handover;
mod legacy;
mod listen;
mod named;
mod reply;
mod rest;
mod socket;
mod stateless;
#[cfg(feature = "tls")]
mod tls;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use toolbus_core::edge::{Endpoint, Origin};
use toolbus_core::overload::{ByteBudget, aside};
use toolbus_core::{BoxFuture, Principal, Quota};
use toolbus_protocol::{Malformed, Packet};

use self::accept::Accept;
pub use self::auth::Authenticator;
pub use self::challenge::Challenge;
use self::connections::Busy;
use self::guard::Guard;
use self::legacy::Legacy;
pub use self::listen::Listener;
pub use self::reply::Body;
use self::reply::{Refusal, Response};
use self::rest::{Incoming, Rest};
#[cfg(feature = "tls")]
pub use self::tls::Tls;
use crate::body::{BoxError, Room, Unread};
use crate::cohort;
use crate::headers::{JSON, METHOD, SESSION, has_type};

/// How long the body of a sign-in's request may take.
const SIGN_IN_WAIT: std::time::Duration = std::time::Duration::from_secs(10);

/// An endpoint over HTTP, for clients of every revision. Clones share its sessions.
///
/// It can [listen](HttpServer::bind) by itself, and it is a tower service. As a service, it
/// speaks the HTTP+SSE transport of 2024-11-05 on a path that ends in `/sse`, and Streamable HTTP
/// on any other. A [`Principal`] that your middleware puts into a request's extensions becomes
/// the caller.
///
/// ```no_run
/// # use toolbus_core::server::Server;
/// # use toolbus_http::HttpServer;
/// # async fn demo() -> toolbus_core::Result<()> {
/// let endpoint = Server::new("demo", "1.0.0").build().await?;
/// let mcp = HttpServer::new(&endpoint).allow_host("tools.example.com");
/// let app = axum::Router::new().route_service("/mcp", mcp.clone()).route_service("/sse", mcp);
///
/// let signal = toolbus_core::termination()?;
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
/// // Open streams would hold up axum's shutdown, so the endpoint is told to close them.
/// let stop = async move { signal.await; endpoint.shutdown().begin() };
/// axum::serve(listener, app).with_graceful_shutdown(stop).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct HttpServer(Arc<Inner>);

toolbus_protocol::opaque_debug!(HttpServer);

#[derive(Clone)]
struct Inner {
    endpoint: Endpoint,
    guard: Guard,
    auth: Option<Arc<dyn Authenticator>>,
    health: Vec<(String, Arc<dyn Fn() -> bool + Send + Sync>)>,
    metrics: Option<Arc<dyn Fn(usize) -> String + Send + Sync>>,
    streams: Arc<AtomicUsize>,
    /// Requests that are being read, worked on or answered, and the streams among them.
    requests: (Quota, Quota),
    legacy: Arc<Legacy>,
    names: Option<named::Names>,
    /// Whether every path comes here, and not only those that an app routes to us.
    standalone: bool,
}

impl HttpServer {
    /// Serves `endpoint` to clients that reach it as `localhost` or by an IP address.
    pub fn new(endpoint: &Endpoint) -> Self {
        let (guard, auth, health, metrics, streams) = Default::default();
        Self(Arc::new(Inner {
            endpoint: endpoint.clone(),
            guard,
            auth,
            health,
            metrics,
            streams,
            requests: connections::requests(endpoint.limits()),
            legacy: Legacy::new(endpoint),
            names: None,
            standalone: false,
        }))
    }

    /// Accepts this name in the `Host` header, on any port. Other names are refused, which prevents DNS rebinding. `*`
    /// accepts every name, and is safe only if callers must authenticate.
    pub fn allow_host(mut self, host: &str) -> Self {
        Arc::make_mut(&mut self.0).guard.allow_host(host);
        self
    }

    /// Lets pages from this origin, such as `https://app.example.com`, call the server, and sends
    /// them the CORS headers that they need. `*` lets every page do so.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        Arc::make_mut(&mut self.0).guard.allow_origin(origin);
        self
    }

    /// Accepts only the callers that `auth` verifies, and publishes its metadata.
    ///
    /// If you mount the server in your own app, also route `/.well-known/oauth-protected-resource/{*path}` to it. If
    /// `auth` signs clients in, route `/.well-known/oauth-authorization-server` and `/oauth/{*path}` to it too.
    pub fn auth(mut self, auth: Arc<dyn Authenticator>) -> Self {
        let inner = Arc::make_mut(&mut self.0);
        inner.guard.allow_host(auth.host());
        inner.endpoint.replicas().into_iter().for_each(|replicas| auth.attach(replicas));
        inner.auth = Some(auth);
        self
    }

    /// Serves `/mcp/NAME` too, for each name that `exists`. The handler learns the name from
    /// [`Snapshot::endpoint`](toolbus_core::Snapshot::endpoint). A session or a task belongs to one endpoint.
    pub fn named_endpoints(mut self, exists: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).names = Some(Arc::new(exists));
        self
    }

    /// Answers `GET path` with 200 while `is_well` returns true, and otherwise with 503. `Host` and `Origin` are not
    /// checked here, because a load balancer's probe can use any name.
    pub fn health(mut self, path: &str, is_well: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).health.push((path.into(), Arc::new(is_well)));
        self
    }

    /// Answers `GET /metrics` with the Prometheus text that `render` writes. `render` is given the number of open
    /// streams. `Host` and `Origin` are checked. With [`HttpServer::auth`], the caller needs the scope
    /// `toolbus:metrics`.
    pub fn metrics(mut self, render: impl Fn(usize) -> String + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).metrics = Some(Arc::new(render));
        self
    }

    /// `busy` marks the connection, if it is one of ours.
    async fn answer<B>(self, request: Request<B>, busy: Option<Busy>) -> Result<Response, Infallible>
    where
        B: Incoming,
    {
        cohort::gather(request.body().size_hint().lower().try_into().unwrap_or(usize::MAX)).await;
        let (mut head, body) = request.into_parts();
        let mut body = Rest::new(body, &head);
        if let Some((_, is_well)) = self.0.health.iter().find(|(path, _)| path == head.uri.path()) {
            return Ok(reply::health(is_well()));
        }
        if let Some(auth) = self.0.auth.as_ref().filter(|auth| auth.serves(head.uri.path())) {
            return Ok(Box::pin(self.0.sign_in(&**auth, head, &mut body, busy)).await.unwrap_or_else(Response::from));
        }
        let cors = match self.0.guard.check(&head) {
            Ok(cors) => cors,
            Err(refusal) => return Ok(refusal.into()),
        };
        self.0.names.iter().for_each(|_| named::note(&mut head));
        let own = self.0.auth.as_ref().zip(named::of(&head)).and_then(|(auth, name)| auth.at_endpoint(name));
        let auth = own.as_deref().or(self.0.auth.as_deref());
        let mut response = match &cors {
            Some(_) if head.method == Method::OPTIONS => guard::preflight(&head.headers),
            _ => self.0.route(auth, head, &mut body, busy).await.unwrap_or_else(Response::from),
        };
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
        auth::step_up(auth, &mut response);
        response.body_mut().count_in(&self.0.streams);
        if let Some(origin) = cors {
            guard::share_with(origin, response.headers_mut());
        }
        Ok(response)
    }
}

impl Inner {
    /// Those who have not signed in count as one tenant.
    async fn sign_in<B>(
        &self,
        auth: &dyn Authenticator,
        head: Parts,
        body: &mut Rest<B>,
        _busy: Option<Busy>,
    ) -> Result<Response, Refusal>
    where
        B: Incoming,
    {
        let _permit = self.requests.0.take(Some("")).map_err(|error| Refusal::busy(&error))?;
        let reading = tokio::time::timeout(SIGN_IN_WAIT, body.read(ByteBudget::SMALL, Room::new(&|| None, None)));
        let body = match reading.await {
            Ok(Ok(body)) => body,
            Ok(Err(Unread::TooLarge)) => {
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 32 KiB"));
            }
            _ => return Err(Refusal::new(StatusCode::BAD_REQUEST, "the body broke off")),
        };
        let (head, body) = auth.serve(Request::from_parts(head, body)).await.into_parts();
        Ok(Response::from_parts(head, reply::json(StatusCode::OK, body).into_body()))
    }

    async fn route<B>(
        &self,
        auth: Option<&dyn Authenticator>,
        mut head: Parts,
        body: &mut Rest<B>,
        busy: Option<Busy>,
    ) -> Result<Response, Refusal>
    where
        B: Incoming,
    {
        if let Some(auth) = auth {
            let path = head.uri.path().trim_end_matches('/');
            // Clients look for several documents, and take a 401 for more than a no.
            if path.starts_with("/.well-known/") {
                let document = auth
                    .document(path)
                    .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "there is no such document"))?;
                return Ok(reply::json(StatusCode::OK, document.into()));
            }
            if let Some(refusal) = auth::admit(auth, &mut head).await {
                return Ok(refusal);
            }
        }
        self.names.iter().try_for_each(|exists| named::check(&head, exists))?;
        let tenant = principal(&head).and_then(Principal::tenant);
        busy.iter().for_each(|busy| busy.belongs_to(tenant));
        let permit = self.requests.0.take(tenant).map_err(|error| Refusal::busy(&error))?;
        let listens = head.headers.get(&METHOD).is_some_and(|it| it == toolbus_protocol::Method::Listen.as_str());
        let is_stream = head.method == Method::GET || listens;
        let of_stream =
            is_stream.then(|| self.requests.1.take(tenant)).transpose().map_err(|error| Refusal::busy(&error))?;
        if listens {
            head.headers.values_mut().for_each(copy_out);
        }
        let standing = auth.filter(|_| is_stream);
        let lapsed = standing.map(|auth| auth.lapsed(&head.headers, principal(&head)));
        let mut response = self.serve(head, body, listens).await?;
        response.body_mut().open = Some((permit, of_stream, busy));
        lapsed.into_iter().for_each(|lapsed| response.body_mut().end_at(lapsed));
        Ok(response)
    }

    async fn serve<B>(&self, head: Parts, body: &mut Rest<B>, listens: bool) -> Result<Response, Refusal>
    where
        B: Incoming,
    {
        let path = head.uri.path().trim_end_matches('/');
        if let Some(render) = self.metrics.as_ref().filter(|_| path == "/metrics" && head.method == Method::GET) {
            if self.auth.is_some() && principal(&head).is_some_and(|caller| !caller.has_scope("toolbus:metrics")) {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "this needs the scope \"toolbus:metrics\""));
            }
            return Ok(reply::metrics(render(self.streams.load(Ordering::Relaxed))));
        }
        if self.standalone && !matches!(path, "/mcp" | "/sse") && named::of(&head).is_none() {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "there is nothing here; the MCP endpoint is /mcp"));
        }
        match head.method {
            Method::POST => {
                let body = self.read(&head, body).await?;
                let body =
                    if listens && body.len() <= ByteBudget::SMALL { Bytes::copy_from_slice(&body) } else { body };
                let packet = parse(&self.endpoint, &head, &body).await;
                match self.legacy.claims(&head, &packet) {
                    true => Box::pin(self.legacy.serve(head, Some((body, packet)))).await,
                    false => stateless::post(&self.endpoint, packet?, head).await,
                }
            }
            // A client that tries Streamable HTTP first has a session by now, whatever the path.
            Method::GET if path.ends_with("/sse") && !head.headers.contains_key(&SESSION) => {
                self.legacy.open_channel(&head, if self.standalone { path } else { "" })
            }
            Method::GET | Method::DELETE => Box::pin(self.legacy.serve(head, None)).await,
            _ => Err(Refusal::post_only()),
        }
    }

    async fn read<B>(&self, head: &Parts, body: &mut Rest<B>) -> Result<Bytes, Refusal>
    where
        B: Incoming,
    {
        // A page can send the other types to any site without a CORS check.
        if !has_type(&head.headers, JSON) {
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`"));
        }
        let (limits, open) =
            (self.endpoint.limits(), || Some(self.endpoint.byte_budget().reservation(principal(head))));
        match body.read(limits.max_message_bytes, Room::new(&open, None)).await {
            Ok(bytes) => Ok(bytes),
            Err(Unread::NoRoom(error)) => Err(Refusal::busy(&error)),
            Err(Unread::TooLarge) => Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, limits.too_large())),
            Err(Unread::Broken(why)) => {
                Err(Refusal::new(StatusCode::BAD_REQUEST, format!("the body broke off: {why}")))
            }
        }
    }
}

async fn parse(endpoint: &Endpoint, head: &Parts, body: &Bytes) -> Result<Packet, Malformed> {
    let (whole, max_depth) = (body.clone(), endpoint.limits().max_depth);
    let parsed = aside::read(principal(head), body, move || Packet::parse(whole, max_depth)).await;
    parsed.unwrap_or_else(|error| Err(Malformed::unread(body, body, error.to_string())))
}

/// A subscription's headers and body are copied, since a slice would keep hyper's whole buffer for as long as it lasts.
fn copy_out(value: &mut HeaderValue) {
    if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
        copy.set_sensitive(value.is_sensitive());
        *value = copy;
    }
}

fn principal(head: &Parts) -> Option<&Principal> {
    head.extensions.get()
}

fn origin(mut head: Parts) -> Origin {
    let endpoint = named::of(&head).cloned();
    Origin::http(head.extensions.remove(), head.headers).at(endpoint)
}

/// Whose a session is: one caller's, at one endpoint.
#[derive(Clone, PartialEq)]
struct Owner {
    principal: Option<Principal>,
    endpoint: Option<Arc<str>>,
}

impl Owner {
    fn of(head: &Parts) -> Self {
        Self { principal: principal(head).cloned(), endpoint: named::of(head).cloned() }
    }
}

impl<B> tower_service::Service<Request<B>> for HttpServer
where
    B: http_body::Body<Data: Send, Error: Into<BoxError> + Send> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    /// The connection is another's, so the reply itself makes a shutdown wait.
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (server, mut cancelled) = (self.clone(), Box::pin(self.0.endpoint.shutdown().hold()));
        Box::pin(async move {
            let Ok(mut response) = tokio::select! {
                biased;
                response = server.answer(request.map(Box::pin), None) => response,
                () = &mut cancelled => {
                    let why = "the server has shut down before it answered, and the request may have run";
                    return Ok(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, why).into());
                }
            };
            response.body_mut().end_at(cancelled);
            Ok(response)
        })
    }
}
