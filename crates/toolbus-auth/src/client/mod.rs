//! The OAuth client.

mod browser;
mod challenge;
mod discovery;
mod dpop;
pub(crate) mod grants;
mod registration;
mod session;
mod store;
pub(crate) mod token;
mod users;

use std::sync::Arc;

use toolbus_core::{BoxFuture, Result};
use toolbus_http::{Auth, Authorizer};

use self::session::Session;
pub use self::store::{FileStore, TokenStore};
pub use self::users::{PendingGrant, UserGrant, UserToken};
use crate::provider::Provider;
use crate::web::Web;
use crate::{Credentials, Vendor};

type Supplier = Arc<dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync>;
type Opener = Arc<dyn Fn(String) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Gets and renews the tokens for an [`Http`](toolbus_http::Http) transport.
///
/// When the server asks for authorization, the client finds the authorization server, registers if
/// it must, and gets a token for this server alone. It asks for more scopes when a call needs
/// them. However many calls wait, one renewal runs at a time.
///
/// ```no_run
/// # use toolbus_auth::{FileStore, OAuth};
/// # use toolbus_http::Http;
/// let oauth = OAuth::browser().store(FileStore::for_user()?);
/// let orders = Http::new("https://orders.example.com/mcp").auth(oauth);
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct OAuth {
    grant: Grant,
    client: Option<Credentials>,
    metadata_document: Option<String>,
    name: String,
    scopes: Vec<String>,
    issuer: Option<String>,
    any_issuer: bool,
    assumes_pkce: bool,
    audience: Option<String>,
    dpop: bool,
    anew: bool,
    eager: bool,
    /// Whether the server is no MCP server, and so says nothing of its authorization server.
    is_for_api: bool,
    /// One that has no metadata.
    given: Option<Provider>,
    redirect_port: u16,
    store: Arc<dyn TokenStore>,
    web: Web,
}

toolbus_protocol::opaque_debug!(OAuth);

#[derive(Clone)]
enum Grant {
    /// With no opener, only a saved token is used.
    Code(Option<Opener>),
    ClientCredentials,
    Assertion(Supplier),
    Exchange(Supplier),
    Enterprise {
        idp_issuer: String,
        idp_client: Credentials,
        id_token: Supplier,
    },
}

fn supplier<F>(supply: impl Fn() -> F + Send + Sync + 'static) -> Supplier
where
    F: Future<Output = Result<String>> + Send + 'static,
{
    Arc::new(move || Box::pin(supply()))
}

impl OAuth {
    fn new(grant: Grant, client: Option<Credentials>) -> Self {
        let (name, store) = ("toolbus".into(), Arc::new(store::MemoryStore::default()));
        let (metadata_document, scopes, issuer, web) = Default::default();
        Self {
            grant,
            client,
            metadata_document,
            name,
            scopes,
            issuer,
            any_issuer: false,
            assumes_pkce: false,
            audience: None,
            dpop: false,
            anew: false,
            eager: false,
            is_for_api: false,
            given: None,
            redirect_port: 0,
            store,
            web,
        }
    }

    /// Signs the user in through their browser. The URL is also printed to stderr.
    pub fn browser() -> Self {
        Self::authorization_code(browser::open)
    }

    /// The authorization code flow with PKCE. `open` shows the user the URL, and the answer comes
    /// back to a port on loopback. Timeouts wait for the user, for up to 5 min.
    pub fn authorization_code<F>(open: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(Grant::Code(Some(Arc::new(move |url| Box::pin(open(url))))), None)
    }

    /// Uses and refreshes what an earlier sign-in left in the store, and never asks the user.
    pub fn saved(store: impl TokenStore) -> Self {
        Self::new(Grant::Code(None), None).store(store)
    }

    /// Acts as the client itself, with no user.
    pub fn client_credentials(client: Credentials) -> Self {
        Self::new(Grant::ClientCredentials, Some(client))
    }

    /// Exchanges a JWT from the workload's platform for a token (RFC 7523). The token of a Kubernetes service account
    /// is such a JWT.
    pub fn workload_identity<F>(client: Credentials, jwt: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        Self::new(Grant::Assertion(supplier(jwt)), Some(client))
    }

    /// Exchanges a caller's access token for a token on their behalf (RFC 8693). The caller's token is sent only to
    /// `issuer`.
    pub fn token_exchange<F>(issuer: &str, client: Credentials, token: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        Self::new(Grant::Exchange(supplier(token)), Some(client)).issuer(issuer)
    }

    /// Uses enterprise-managed authorization. The company's identity provider exchanges the user's ID token for a
    /// grant. The server's authorization server then exchanges that grant for a token.
    pub fn enterprise<F>(
        client: Credentials,
        idp_issuer: &str,
        idp_client: Credentials,
        id_token: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        Self::new(
            Grant::Enterprise { idp_issuer: idp_issuer.into(), idp_client, id_token: supplier(id_token) },
            Some(client),
        )
    }

    /// Uses a client that was registered beforehand. A secret or a key needs [`OAuth::issuer`] too, so
    /// that the server cannot choose who gets it.
    pub fn client(self, client: Credentials) -> Self {
        Self { client: Some(client), ..self }
    }

    /// Uses this https URL as the client's id, where the authorization server takes Client ID
    /// Metadata Documents. Elsewhere the client registers dynamically.
    pub fn metadata_document(self, url: &str) -> Self {
        Self { metadata_document: Some(url.into()), ..self }
    }

    /// Sets the name under which the client registers.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Asks for this scope besides those that the server names.
    pub fn scope(mut self, scope: &str) -> Self {
        self.scopes.push(scope.into());
        self
    }

    /// Uses only the authorization server with this issuer. The MCP server may name it by another URL, which helps if a
    /// provider's metadata is wrong.
    pub fn issuer(self, issuer: &str) -> Self {
        Self { issuer: Some(issuer.into()), ..self }
    }

    /// Presents a secret, a key or an assertion to whichever authorization server the MCP server names. Use it
    /// in place of [`OAuth::issuer`] only for a server that you trust with them.
    pub fn any_issuer(self) -> Self {
        Self { any_issuer: true, ..self }
    }

    /// Signs in even if the provider's metadata does not list PKCE. The specification forbids that, but Entra and
    /// Cognito support PKCE without listing it.
    pub fn assume_pkce(self) -> Self {
        Self { assumes_pkce: true, ..self }
    }

    /// Sends this as the `audience` parameter, which tells Auth0 which API the token is for.
    pub fn audience(self, audience: &str) -> Self {
        Self { audience: Some(audience.into()), ..self }
    }

    /// Names the provider's vendor. You need this only if neither its host nor its metadata shows it.
    pub fn vendor(mut self, vendor: Vendor) -> Self {
        self.web.vendor = Some(vendor);
        self
    }

    /// Lets the hosts that the user has named be private.
    fn bound_to(mut self, server: &str) -> Self {
        let idp = if let Grant::Enterprise { idp_issuer, .. } = &self.grant { Some(&**idp_issuer) } else { None };
        self.web
            .named
            .extend([Some(server), self.issuer.as_deref(), idp].into_iter().filter_map(|url| url?.parse().ok()));
        self
    }

    fn has_unbound_secret(&self) -> bool {
        let is_secret =
            self.client.as_ref().is_some_and(Credentials::is_confidential) || matches!(self.grant, Grant::Assertion(_));
        is_secret && self.issuer.is_none() && !self.any_issuer
    }

    /// Binds tokens to a key (DPoP, RFC 9449). That happens anyway where the server demands it.
    pub fn dpop(self) -> Self {
        Self { dpop: true, ..self }
    }

    /// Uses the redirect URI `http://127.0.0.1:PORT/callback`. You need this if the client's registration has a fixed
    /// port.
    pub fn redirect_port(self, port: u16) -> Self {
        Self { redirect_port: port, ..self }
    }

    /// Keeps the user's tokens and the registration here. By default they last as long as this value.
    pub fn store(self, store: impl TokenStore) -> Self {
        Self { store: Arc::new(store), ..self }
    }

    /// Signs in again even if the store has a token, as a user does to change their account.
    pub fn anew(self) -> Self {
        Self { anew: true, ..self }
    }

    /// Gets tokens for a REST API. The token comes from [`OAuth::issuer`] or [`OAuth::token_url`] before the first
    /// request. The API is not asked who issues its tokens.
    pub fn for_api(self) -> Self {
        Self { is_for_api: true, ..self.eager() }
    }

    /// Gets tokens at this endpoint, for a provider that has no metadata.
    pub fn token_url(mut self, url: &str) -> Self {
        self.web.named.extend(url.parse().ok());
        let vendor = Vendor::of_issuer(url);
        Self {
            given: Some(Provider {
                issuer: url.into(),
                token_endpoint: Some(url.into()),
                vendor,
                ..Provider::default()
            }),
            ..self
        }
    }

    /// Gets a token before the first request, for a server that asks for one only on some calls.
    pub fn eager(self) -> Self {
        Self { eager: true, ..self }
    }

    /// Reaches the authorization server through this proxy, or with `""` through none. By default
    /// the environment decides.
    pub fn proxy(mut self, url: &str) -> Self {
        self.web.proxy = Some(url.into());
        self
    }

    /// Allows an authorization server at a private or link-local address, or on plain HTTP. By default, only the hosts
    /// of the server and of `issuer` may be private.
    pub fn allow_private(mut self) -> Self {
        self.web.allows_private = true;
        self
    }

    /// Trusts the certificates in this PEM text for the authorization server, besides the system's.
    pub fn extra_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.web.authorities.push(pem.into());
        self
    }
}

impl Auth for OAuth {
    fn for_server(&self, url: &str) -> Arc<dyn Authorizer> {
        Arc::new(Session::new(self.clone().bound_to(url), url))
    }
}
