//! The resource server.

mod api_keys;
pub(crate) mod claims;
mod introspection;
pub(crate) mod jwt;
pub(crate) mod keys;
mod verifier;

use std::collections::BTreeSet;
use std::sync::Arc;

use jsonwebtoken::Algorithm;
use toolbus_core::{Error, ErrorKind, Principal, Result};
use toolbus_http::Authenticator;

pub use self::api_keys::{ApiKeys, KeyDigest};
use self::verifier::Verifier;
pub use self::verifier::bearer;
use crate::web::Web;
use crate::{Credentials, Login, Vendor};

/// Decides who calls an [`HttpServer`](toolbus_http::HttpServer), from a JWT, an opaque token or
/// an API key. The server then publishes its resource metadata, and sends 401 and 403 challenges.
///
/// ```no_run
/// # use toolbus_auth::ResourceServer;
/// # use toolbus_core::server::Server;
/// # use toolbus_http::HttpServer;
/// # async fn demo() -> toolbus_core::Result<()> {
/// let auth = ResourceServer::new("https://mcp.example.com/mcp").issuer("https://login.example.com").build()?;
/// let endpoint = Server::new("demo", "1.0.0").build().await?;
/// HttpServer::new(&endpoint).auth(auth).bind("0.0.0.0:8080").await?.serve().await
/// # }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ResourceServer {
    pub(crate) resource: String,
    pub(crate) issuer: Option<String>,
    pub(crate) login: Option<Login>,
    audiences: Vec<String>,
    endpoints: BTreeSet<String>,
    pub(crate) jwks_url: Option<String>,
    algorithms: Vec<String>,
    introspection: Option<(Credentials, Option<String>)>,
    keys: Vec<(String, Principal)>,
    pub(crate) scopes: Vec<String>,
    implied: Vec<(String, String)>,
    tenant_claim: Option<String>,
    pub(crate) web: Web,
}

toolbus_protocol::opaque_debug!(ResourceServer);

impl ResourceServer {
    /// `resource` is the URL at which clients reach the endpoint. Tokens must be meant for it.
    pub fn new(resource: &str) -> Self {
        Self { resource: resource.into(), web: Web { is_own: true, ..Web::default() }, ..Self::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Accepts the JWTs of this authorization server, whose keys are found through its metadata.
    pub fn issuer(self, issuer: &str) -> Self {
        self.with(|server| server.issuer = Some(issuer.into()))
    }

    /// Makes this server the clients' authorization server, and signs their users in at the issuer. A client then needs
    /// only the server's URL. It gets a token from this server, and never one from the issuer.
    pub fn login(self, login: Login) -> Self {
        self.with(|server| server.login = Some(login))
    }

    /// Names the issuer's vendor. You need this only if neither its host nor its metadata shows it.
    pub fn vendor(self, vendor: Vendor) -> Self {
        self.with(|server| server.web.vendor = Some(vendor))
    }

    fn vendor_or_guess(&self) -> Vendor {
        self.web.vendor.unwrap_or(Vendor::of_issuer(self.issuer.as_deref().unwrap_or_default()))
    }

    /// Also accepts tokens with this audience. Use it if your provider does not put the resource's URL there. Cognito's
    /// access tokens have no audience, so for Cognito pass the id of an app client.
    pub fn audience(self, audience: &str) -> Self {
        self.with(|server| server.audiences.push(audience.into()))
    }

    /// Makes the [named endpoint](toolbus_http::HttpServer::named_endpoints) `RESOURCE/NAME` a resource with its own
    /// metadata. It accepts tokens for itself and for the whole server. A token for it works nowhere else.
    pub fn endpoint(self, name: &str) -> Self {
        self.with(|server| _ = server.endpoints.insert(name.into()))
    }

    fn resource_of(&self, endpoint: &str) -> String {
        format!("{}/{endpoint}", self.resource.trim_end_matches('/'))
    }

    /// Reads the keys from here, and not from where the metadata says.
    pub fn jwks_url(self, url: &str) -> Self {
        self.with(|server| server.jwks_url = Some(url.into()))
    }

    /// Accepts this signature algorithm. Once you name one, only the named ones are accepted. By default, every
    /// public-key algorithm is accepted. HMAC and `none` never are.
    pub fn algorithm(self, name: &str) -> Self {
        self.with(|server| server.algorithms.push(name.into()))
    }

    /// Asks the issuer about tokens that are not JWTs (RFC 7662), at `url` or else where its
    /// metadata says. An answer is kept for a minute.
    pub fn introspection(self, client: Credentials, url: Option<&str>) -> Self {
        self.with(|server| server.introspection = Some((client, url.map(String::from))))
    }

    /// Accepts `Authorization: Bearer KEY` as this caller. A key has at least 16 characters.
    pub fn api_key(self, key: &str, caller: Principal) -> Self {
        self.with(|server| server.keys.push((key.into(), caller)))
    }

    /// Requires this scope for every request, and tells clients to request it when they sign in.
    pub fn scope(self, scope: &str) -> Self {
        self.with(|server| server.scopes.push(scope.into()))
    }

    /// Gives whoever has the scope `broad` the scope `narrow` too.
    pub fn implies(self, broad: &str, narrow: &str) -> Self {
        self.with(|server| server.implied.push((broad.into(), narrow.into())))
    }

    /// Takes the caller's tenant from this claim.
    pub fn tenant_claim(self, claim: &str) -> Self {
        self.with(|server| server.tenant_claim = Some(claim.into()))
    }

    /// Trusts the certificates in this PEM text for the issuer, besides the system's.
    pub fn extra_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|server| server.web.authorities.push(pem.into()))
    }

    /// Checks the settings. The issuer is first contacted when a token comes.
    pub fn build(mut self) -> Result<Arc<dyn Authenticator>> {
        let fault = |message: &str| Error::new(ErrorKind::Setup, message);
        let resource = Web { allows_private: true, ..Web::default() }
            .vet(&self.resource)
            .map_err(|_| fault("the resource must be the endpoint's URL, such as https://mcp.example.com/mcp"))?
            .0;
        // Keys that travel in the clear could be swapped on the way.
        let introspection = self.introspection.as_ref().and_then(|(_, url)| url.as_ref());
        if [self.issuer.as_ref(), self.jwks_url.as_ref(), introspection]
            .into_iter()
            .flatten()
            .any(|url| self.web.vet(url).is_err())
        {
            return Err(fault("the issuer and its endpoints must be https URLs, or else on loopback"));
        }
        if self.issuer.is_none() && (self.keys.is_empty() || self.introspection.is_some() || self.jwks_url.is_some()) {
            return Err(fault("tokens need an issuer; without one, give at least one API key"));
        }
        if let Some(login) = &self.login {
            if self.issuer.is_none() || self.web.vet(&self.resource).is_err() {
                return Err(fault("a login needs an issuer, and a resource that is an https URL or else on loopback"));
            }
            if matches!(self.vendor_or_guess(), Vendor::Google | Vendor::GitHub) && !login.is_restricted() {
                return Err(fault(
                    "anyone can get an account at this provider; have the login require a claim, such as `hd` for Google or `orgs` for GitHub",
                ));
            }
        }
        let own = Vec::from_iter(self.endpoints.iter().map(|name| self.resource_of(name)));
        self.login = self.login.map(|login| own.iter().fold(login, |login, url| login.resource(url, url)));
        let mut keys = ApiKeys::default();
        for (key, caller) in std::mem::take(&mut self.keys) {
            let digest = KeyDigest::of_new(&key).ok_or_else(|| {
                fault("an API key must have at least 16 characters and no space; make one with `openssl rand -hex 32`")
            })?;
            keys.insert(digest, self.with_implied(caller));
        }
        let algorithm =
            |name: &String| name.parse::<Algorithm>().ok().filter(|algorithm| jwt::is_asymmetric(*algorithm));
        let algorithms: Option<Vec<_>> = self.algorithms.iter().map(algorithm).collect();
        let algorithms = algorithms
            .ok_or_else(|| fault("an algorithm must be one with a public key, such as RS256, PS256, ES256 or EdDSA"))?;
        Ok(Arc::new(Verifier::new(self, &resource, algorithms, keys)))
    }
}
