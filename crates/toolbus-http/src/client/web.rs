//! Requests that are not MCP, such as those to an identity provider.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use toolbus_core::{Error, ErrorKind, Result};
use url::Origin;

use super::addresses::Resolver;
use super::agent::MAX_REDIRECTS;
use super::network::{self, Network, Proxy};
use crate::body::{self, Room, Unread};

/// A general HTTP client that treats certificates, proxies, redirects and errors as [`Http`](super::Http) does.
/// It keeps its connections to the origin that it used last. Clones share them.
///
/// ```no_run
/// # async fn demo() -> toolbus_core::Result<()> {
/// let request = http::Request::get("https://login.example.com/keys").body(Default::default())?;
/// let response = toolbus_http::WebClient::default().send(request, 1 << 20).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct WebClient {
    network: Network,
    leaves_origin: bool,
    last: Arc<Mutex<Option<(Origin, reqwest::Client)>>>,
}

toolbus_protocol::opaque_debug!(WebClient);

impl WebClient {
    fn with(mut self, change: impl FnOnce(&mut Network)) -> Self {
        change(&mut self.network);
        Self { last: Arc::default(), ..self }
    }

    /// Refuses to connect to a private, loopback or link-local address. Behind a proxy, only an
    /// address in the URL can be checked.
    pub fn public_only(self) -> Self {
        self.with(|network| network.public_only = true)
    }

    /// Also follows a redirect to another host, if the scheme stays. `Authorization` is not sent there.
    pub fn follow_to_other_hosts(self) -> Self {
        Self { leaves_origin: true, last: Arc::default(), ..self }
    }

    /// Trusts the certificates in this PEM text as well as the system's.
    pub fn extra_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|network| network.authorities.push(pem.into()))
    }

    /// Shows a client certificate. The PEM text holds it and its private key.
    pub fn identity(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|network| network.identity = Some(pem.into()))
    }

    /// Goes through this `http://[USER:PASSWORD@]HOST:PORT` proxy, whatever the environment says.
    pub fn proxy(self, url: &str) -> Self {
        self.with(|network| network.proxy = Proxy::Given(url.into()))
    }

    /// Uses no proxy, whatever the environment says.
    pub fn no_proxy(self) -> Self {
        self.with(|network| network.proxy = Proxy::Direct)
    }

    /// Reports a fault in the certificates, without connecting.
    pub fn check(&self) -> Result<()> {
        self.network.tls(false).map(drop)
    }

    /// Sends a request, and reads a body of up to `limit` bytes.
    pub async fn send(&self, request: Request<Bytes>, limit: usize) -> Result<Response<Bytes>> {
        let (origin, response) = self.begin(request).await?;
        let (head, body) = Response::<reqwest::Body>::from(response).into_parts();
        match body::read(Box::pin(body), limit, Room::free()).await {
            Ok(body) => Ok(Response::from_parts(head, body)),
            Err(Unread::Broken(why)) => Err(network::broken(&origin, &network::root_cause(&*why))),
            Err(Unread::NoRoom(error)) => Err(error),
            Err(Unread::TooLarge) => Err(network::broken(&origin, &format!("it is over {limit} bytes"))),
        }
    }

    /// Sends a request, and gives the body as it arrives.
    pub async fn stream(&self, request: Request<Bytes>) -> Result<Response<BoxStream<'static, Result<Bytes>>>> {
        let (origin, response) = self.begin(request).await?;
        let broken = move |why| network::broken(&origin, &network::root_cause(&why));
        Ok(Response::<reqwest::Body>::from(response).map(|body| body.into_data_stream().map_err(broken).boxed()))
    }

    /// Also returns the origin, for messages.
    async fn begin(&self, request: Request<Bytes>) -> Result<(String, reqwest::Response)> {
        let (target, unusable) = (request.uri().clone(), || {
            Error::new(ErrorKind::Setup, "the URL must start with http:// or https://, and hold no credentials")
        });
        let request = reqwest::Request::try_from(request).map_err(|_| unusable())?;
        let url = request.url().clone();
        if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() || url.password().is_some() {
            return Err(unusable());
        }
        let origin = url.origin().ascii_serialization();
        let response = self.client(&target, url.origin())?.execute(request).await.map_err(|error| {
            // Its own message has the whole URL, which may hold a secret.
            let error = error.without_url();
            match error.is_connect() {
                true => network::unreachable(&origin, &error),
                false => network::broken(&origin, &network::root_cause(&error)),
            }
        })?;
        let location = response.headers().get(http::header::LOCATION).filter(|_| response.status().is_redirection());
        let next = location.and_then(|location| url.join(location.to_str().ok()?).ok());
        if let Some(next) = next.filter(|next| next.origin() != url.origin()) {
            return Err(network::foreign_redirect(&origin, &next.origin().ascii_serialization()));
        }
        Ok((origin, response))
    }

    fn client(&self, target: &Uri, origin: Origin) -> Result<reqwest::Client> {
        if let Some((_, client)) = self.last.lock().as_ref().filter(|(last, _)| *last == origin) {
            return Ok(client.clone());
        }
        let (proxy, own) = (self.network.proxy_for(target)?, origin.clone());
        let mut tls = self.network.tls(target.scheme_str() == Some("https"))?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let scheme = target.scheme_str().filter(|_| self.leaves_origin).map(String::from);
        let may_follow = move |url: &url::Url| url.origin() == own || Some(url.scheme()) == scheme.as_deref();
        let redirects = Policy::custom(move |attempt| match may_follow(attempt.url()) {
            true => Policy::limited(MAX_REDIRECTS).redirect(attempt),
            false => attempt.stop(),
        });
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(self.network.resolver_for(target, proxy.is_some())?)
            .redirect(redirects)
            .referer(false)
            .pool_idle_timeout(super::pool::IDLE)
            .user_agent(concat!("toolbus/", env!("CARGO_PKG_VERSION")))
            .no_proxy();
        if let Some(proxy) = proxy {
            let through = reqwest::Proxy::all(proxy.uri().to_string())?;
            builder =
                builder.proxy(proxy.basic_auth().cloned().into_iter().fold(through, reqwest::Proxy::custom_http_auth));
        }
        let client = builder.build()?;
        *self.last.lock() = Some((origin, client.clone()));
        Ok(client)
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move { Ok(Box::new(resolver.addresses(name.as_str()).await?) as Addrs) })
    }
}
