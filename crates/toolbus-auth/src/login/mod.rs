//! An authorization server for MCP clients, in front of a provider that has one application for all of them.
//!
//! | Module | Job |
//! |---|---|
//! | [`clients`] | Registration, metadata documents, and how a client proves itself |
//! | [`authorize`] | The browser's way: consent, the provider, and back to the client |
//! | [`upstream`] | What the provider says of a person |
//! | [`sessions`] | A person's sign-in with one client, and its tokens |
//! | [`endpoints`] | The routes that clients call |

mod authorize;
mod clients;
mod endpoints;
mod sessions;
mod upstream;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use toolbus_core::replicas::{Replicas, Vault};
use toolbus_core::{Error, ErrorKind, Result};
use url::Url;

use self::clients::Documents;
pub(crate) use self::sessions::{ACCESS, RECHECK};
use crate::provider::Provider;
use crate::server::keys::KeySet;
use crate::{Credentials, ResourceServer};

const METADATA: &str = "/.well-known/oauth-authorization-server";

/// The application that a company has registered at its provider, for [`ResourceServer::login`].
///
/// Its redirect URI there is `/oauth/callback` at the server's origin. Sign-ins are kept in the server's store,
/// encrypted. A store that replicas share needs the server's `secret` for that.
///
/// ```
/// # use toolbus_auth::{Credentials, Login, ResourceServer};
/// let login = Login::new(Credentials::secret("orders", "the secret")).scope("groups");
/// let auth = ResourceServer::new("https://orders.example.com/mcp").issuer("https://login.example.com").login(login).build()?;
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Login {
    pub(crate) client: Credentials,
    scopes: Vec<String>,
    step_up: Vec<String>,
    audience: Option<String>,
    claims: Vec<(String, String)>,
    token_ttl: Duration,
    session_ttl: Duration,
    /// With what a user is told that each is.
    resources: Vec<(String, String)>,
    allows_private: bool,
}

toolbus_protocol::opaque_debug!(Login);

impl Login {
    /// The cookie in which a browser that was sent to `/oauth/login?next=PATH` gets a token for [`Login::PAGES`].
    pub const COOKIE: &str = "session";
    /// The resource that stands for the server's own pages.
    pub const PAGES: &str = "pages";

    /// Takes the id of the application at the provider, and its secret or key.
    pub fn new(client: Credentials) -> Self {
        let (scopes, step_up, audience, claims, resources, allows_private) = Default::default();
        let (token_ttl, session_ttl) = (Duration::from_secs(900), Duration::from_secs(30 * 86_400));
        Self { client, scopes, step_up, audience, claims, token_ttl, session_ttl, resources, allows_private }
    }

    /// Asks the provider for this scope, besides `openid`, `profile` and `email`.
    pub fn scope(mut self, scope: &str) -> Self {
        self.scopes.push(scope.into());
        self
    }

    /// Requests this scope from the provider when a client asks for it, for example because a tool needs it. A scope
    /// that you have not named here or in [`Login::scope`] is never requested.
    pub fn step_up(mut self, scope: &str) -> Self {
        self.step_up.push(scope.into());
        self
    }

    /// Sends this as the `audience` parameter. Auth0 needs it.
    pub fn audience(self, audience: &str) -> Self {
        Self { audience: Some(audience.into()), ..self }
    }

    /// Lets in only those who have this claim.
    pub fn claim(mut self, name: &str, value: &str) -> Self {
        self.claims.push((name.into(), value.into()));
        self
    }

    /// Sets how long an access token lasts. A change at the provider takes effect within that time. The default is 15
    /// minutes.
    pub fn token_ttl(self, token_ttl: Duration) -> Self {
        Self { token_ttl, ..self }
    }

    /// How long a sign-in lasts without a refresh. 30 days by default.
    pub fn session_ttl(self, session_ttl: Duration) -> Self {
        Self { session_ttl, ..self }
    }

    /// Also issues tokens for this other resource. They give no access to the server. Users see the resource as `name`.
    pub fn resource(mut self, resource: &str, name: &str) -> Self {
        self.resources.push((resource.into(), name.into()));
        self
    }

    /// Fetches clients' metadata documents from private addresses too.
    pub fn allow_private(self) -> Self {
        Self { allows_private: true, ..self }
    }

    pub(crate) fn is_restricted(&self) -> bool {
        !self.claims.is_empty()
    }
}

pub(crate) struct SignIn {
    /// It is our name as an issuer too.
    pub origin: String,
    login: Login,
    settings: ResourceServer,
    replicas: OnceLock<Replicas>,
    keys: KeySet,
    provider: tokio::sync::Mutex<Option<(tokio::time::Instant, Arc<Provider>)>>,
    documents: Documents,
    /// Whether this process has ended a sign-in since this was last reset.
    pub has_revoked: AtomicBool,
}

pub(crate) fn serves(path: &str) -> bool {
    path.starts_with("/oauth/") || path.starts_with(METADATA)
}

/// A refusal with the `error` code that OAuth has for it.
fn refusal(code: &str, why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unauthorized, why).with_data(code)
}

impl SignIn {
    pub fn new(settings: &ResourceServer, resource: &Url, keys: KeySet) -> Option<Arc<Self>> {
        let (login, origin, mut settings) =
            (settings.login.clone()?, resource.origin().ascii_serialization(), settings.clone());
        settings.web.prefers_openid = true;
        let (replicas, provider, has_revoked) = Default::default();
        Some(Arc::new(Self {
            origin,
            login,
            settings,
            replicas,
            keys,
            provider,
            has_revoked,
            documents: Documents::new(),
        }))
    }

    pub fn attach(&self, replicas: &Replicas) {
        if let Err(error) = self.replicas.get_or_init(|| replicas.clone()).vault().check() {
            tracing::error!("nobody can sign in: {error}");
        }
    }

    fn replicas(&self) -> Result<&Replicas> {
        self.replicas.get().ok_or_else(|| Error::new(ErrorKind::Setup, "a login needs a server that has a store"))
    }

    fn vault(&self) -> Result<&Vault> {
        self.replicas().map(Replicas::vault)
    }

    pub async fn serve(self: &Arc<Self>, request: Request<Bytes>) -> Response<Bytes> {
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/oauth/authorize" | "/oauth/callback" | "/oauth/login")
            | (&Method::POST, "/oauth/consent") => self.guide(&request).await,
            _ => self.answer(&request).await,
        }
    }
}
