//! The client's transport.

mod addresses;
mod agent;
mod auth;
mod connector;
mod events;
mod fetch;
mod http1;
mod incoming;
mod legacy;
mod network;
mod pool;
mod remote;
mod stateless;
mod trust;
#[cfg(feature = "web")]
mod web;

use std::sync::{Arc, OnceLock};

use toolbus_core::transport::{Inbox, Transport, Wire};
use toolbus_core::{BoxFuture, Result};

use self::agent::Agent;
pub use self::auth::{Auth, Authorizer, Refused};
pub use self::fetch::Fetched;
use self::network::{Network, Proxy};
use self::remote::Remote;
#[cfg(feature = "web")]
pub use self::web::WebClient;

/// Reaches a server at a URL, over whichever HTTP transport it speaks.
///
/// TLS trusts the system's roots. A proxy comes from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and
/// `NO_PROXY`, and is not used for loopback. A redirect is followed only within the same origin,
/// so headers never reach another. Errors show the URL's origin alone, since its path or query
/// may hold a secret. A fault in the settings is reported on connecting.
///
/// ```
/// # use toolbus_http::Http;
/// let orders = Http::new("https://orders.example.com/mcp").header("Authorization", "Bearer 123");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Http {
    options: Options,
    authorizer: Option<Arc<dyn Authorizer>>,
    /// Holds the pool of connections, which all wires of this transport share.
    agent: Arc<OnceLock<Result<Arc<Agent>>>>,
}

toolbus_protocol::opaque_debug!(Http);

#[derive(Clone, Default)]
struct Options {
    url: String,
    headers: Vec<(String, String)>,
    network: Network,
    only_sse: bool,
    address: Option<std::net::IpAddr>,
}

impl Http {
    /// The server at this `http:` or `https:` URL.
    pub fn new(url: &str) -> Self {
        Self { options: Options { url: url.into(), ..Options::default() }, authorizer: None, agent: Arc::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        Self { agent: Arc::default(), ..self }
    }

    /// Copies these settings for a server at another URL. The [`Http::auth`] is not copied.
    pub fn url(self, url: &str) -> Self {
        Self { authorizer: None, ..self.with(|options| options.url = url.into()) }
    }

    /// Connects to this address, and does not look up the URL's host. `Host` and TLS still use the name in the URL.
    /// This has no effect behind a proxy.
    pub fn address(self, address: std::net::IpAddr) -> Self {
        self.with(|options| options.address = Some(address))
    }

    /// Sends a header with every request.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.with(|options| options.headers.push((name.into(), value.into())))
    }

    /// Authorizes every request, as with `OAuth`.
    pub fn auth(self, auth: impl Auth) -> Self {
        Self { authorizer: Some(auth.for_server(&self.options.url)), ..self }
    }

    /// Refuses to connect to a private, loopback or link-local address. Behind a proxy, only an
    /// address in the URL can be checked.
    pub fn public_only(self) -> Self {
        self.with(|options| options.network.public_only = true)
    }

    /// Trusts the certificates in this PEM text as well as the system's.
    pub fn extra_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|options| options.network.authorities.push(pem.into()))
    }

    /// Goes through this `http://[USER:PASSWORD@]HOST:PORT` proxy, whatever the environment says.
    pub fn proxy(self, url: &str) -> Self {
        self.with(|options| options.network.proxy = Proxy::Given(url.into()))
    }

    /// Uses no proxy, whatever the environment says.
    pub fn no_proxy(self) -> Self {
        self.with(|options| options.network.proxy = Proxy::Direct)
    }

    /// Uses the HTTP+SSE transport of 2024-11-05 without trying Streamable HTTP first.
    pub fn sse(self) -> Self {
        self.with(|options| options.only_sse = true)
    }

    /// Reports a fault in the settings, without connecting.
    pub fn check(&self) -> Result<()> {
        self.agent().map(drop)
    }

    fn agent(&self) -> Result<Arc<Agent>> {
        self.agent.get_or_init(|| Agent::new(&self.options).map(Arc::new)).clone()
    }
}

impl Transport for Http {
    fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>> {
        Box::pin(async move {
            Ok(legacy::wire(Remote::new(self.agent()?, self.authorizer.clone(), inbox), self.options.only_sse))
        })
    }
}
