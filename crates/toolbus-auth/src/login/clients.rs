//! The MCP clients: those that have registered (RFC 7591), and those whose id is the URL of their metadata.

use std::num::NonZero;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::{HeaderMap, Method};
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use toolbus_core::store::{Expiry, Rate};
use toolbus_core::{Error, Result};
use url::Url;

use super::{SignIn, refusal};
use crate::server::claims::{Claims, strings, time};
use crate::server::jwt;
use crate::server::keys::KeySet;
use crate::web::{Web, is_loopback};
use crate::{Params, ResourceServer, jose, quoted};

pub(super) const METHODS: [&str; 4] = ["none", "client_secret_basic", "client_secret_post", "private_key_jwt"];
/// Anyone can register. So those with which nobody has signed in are kept apart, and the oldest of them make room.
const NEW: (&str, Duration, usize) = ("clients/new/", Duration::from_secs(30 * 86_400), 10_000);
/// While these are full, further ones stay among the new.
const USED: (&str, Duration, usize) = ("clients/used/", Duration::from_secs(400 * 86_400), 100_000);
const PER_MINUTE: u32 = 600;
/// The schemes of editors that take their answer at no other address.
const EDITORS: [&str; 5] = ["cursor", "vscode", "vscode-insiders", "windsurf", "zed"];
const MAX_URI: usize = 512;
const MAX_URIS: usize = 10;
/// How many documents are kept, and for how many seconds without and with a `max-age`.
const DOCUMENTS: (NonZero<usize>, u64, u64) = (NonZero::new(1000).expect("it is not 0"), 300, 86_400);
const FETCHES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    #[serde(default)]
    pub client_id: String,
    pub client_name: Option<String>,
    redirect_uris: Vec<String>,
    token_endpoint_auth_method: Option<String>,
    jwks_uri: Option<String>,
    secret_digest: Option<String>,
}

pub(super) struct Documents {
    known: Mutex<LruCache<String, (u64, Client, KeySet)>>,
    fetches: Semaphore,
}

impl Documents {
    pub fn new() -> Self {
        Self { known: Mutex::new(LruCache::sparse(DOCUMENTS.0)), fetches: Semaphore::new(FETCHES) }
    }
}

fn unknown(why: impl Into<String>) -> Error {
    refusal("invalid_client", why)
}

/// A name or a password in front of the host would pass for the host on the consent page.
fn is_bare(url: &Url) -> bool {
    url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
}

impl Client {
    fn parse(json: &[u8]) -> Result<Self> {
        let misfit = |why: &str| refusal("invalid_client_metadata", why);
        let mut client: Self =
            serde_json::from_slice(json).map_err(|_| misfit("it must be JSON with a list of `redirect_uris`"))?;
        let is_fit = |uri: &String| {
            let url = Url::parse(uri).ok().filter(|url| uri.len() <= MAX_URI && is_bare(url));
            url.is_some_and(|url| {
                url.scheme() == "https"
                    || EDITORS.contains(&url.scheme())
                    || (url.scheme() == "http" && is_loopback(&url))
            })
        };
        if !(1..=MAX_URIS).contains(&client.redirect_uris.len()) || !client.redirect_uris.iter().all(is_fit) {
            let why = format!(
                "it needs 1 to {MAX_URIS} `redirect_uris` of up to {MAX_URI} bytes, each https or on loopback, with no password or fragment"
            );
            return Err(refusal("invalid_redirect_uri", why));
        }
        if client.token_endpoint_auth_method.as_deref().is_some_and(|method| !METHODS.contains(&method)) {
            return Err(misfit(&format!("its `token_endpoint_auth_method` must be one of {}", METHODS.join(", "))));
        }
        if client.signs() && client.jwks_uri.as_ref().is_none_or(|uri| uri.len() > MAX_URI) {
            return Err(misfit("`private_key_jwt` needs a `jwks_uri`"));
        }
        client.jwks_uri = client.jwks_uri.take().filter(|_| client.signs());
        (client.client_name, client.secret_digest) =
            (client.client_name.take().map(|name| format!("{name:.100}")), None);
        Ok(client)
    }

    fn signs(&self) -> bool {
        self.token_endpoint_auth_method.as_deref() == Some("private_key_jwt")
    }

    pub fn is_document(&self) -> bool {
        self.client_id.contains("://")
    }

    /// The one that was asked for, or else its only one. An address on loopback fits with any port (RFC 8252, 7.3).
    pub fn redirect(&self, asked: Option<&str>) -> Option<String> {
        let Some(asked) = asked else {
            return self.redirect_uris.first().filter(|_| self.redirect_uris.len() == 1).cloned();
        };
        let portless = |mut url: Url| url.set_port(None).ok().map(|()| url);
        let is_local = |url: &Url| url.scheme() == "http" && is_loopback(url) && url.as_str() == asked;
        let local = Url::parse(asked).ok().filter(is_local).and_then(portless);
        let fits = |own: &String| own == asked || (local.is_some() && Url::parse(own).ok().and_then(portless) == local);
        self.redirect_uris.iter().any(fits).then(|| asked.into())
    }
}

impl SignIn {
    pub(super) async fn register(&self, body: &[u8]) -> Result<Value> {
        let mut client = Client::parse(body)?;
        if let Some((_, wait)) =
            self.replicas()?.spend(&[Rate::new(&["registrations"], PER_MINUTE, Duration::from_secs(60))]).await
        {
            return Err(Error::overloaded("too many clients are registering", wait));
        }
        // MCP clients that name no method have no place for a secret.
        let method = client.token_endpoint_auth_method.get_or_insert("none".into()).clone();
        let secret = method.starts_with("client_secret").then(jose::random);
        (client.client_id, client.secret_digest) = (jose::sortable_id(), secret.as_deref().map(jose::digest));
        let vault = self.vault()?;
        vault.update(&format!("{}{}", NEW.0, client.client_id), Expiry::After(NEW.1), |_| Some(client.clone())).await?;
        vault.trim(NEW.0, NEW.2).await?;
        let mut answer = json!({
            "client_id": client.client_id, "client_id_issued_at": jose::now(), "client_name": client.client_name,
            "redirect_uris": client.redirect_uris, "token_endpoint_auth_method": method, "jwks_uri": client.jwks_uri,
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "client_secret_expires_at": secret.as_ref().map(|_| 0), "client_secret": secret,
        });
        answer.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        Ok(answer)
    }

    /// Keeps a registration for long, since someone uses it.
    pub(super) async fn note_use(&self, client: &Client) -> Result<()> {
        let (vault, [used, new]) = (self.vault()?, [USED.0, NEW.0].map(|it| format!("{it}{}", client.client_id)));
        if client.is_document()
            || vault.update(&used, Expiry::After(USED.1), |old: Option<Client>| old).await?.is_some()
        {
            return Ok(());
        }
        if vault.count(USED.0).await? >= USED.2 {
            return vault.update(&new, Expiry::After(NEW.1), |old: Option<Client>| old).await.map(drop);
        }
        vault.update(&used, Expiry::After(USED.1), |_| Some(client.clone())).await?;
        vault.delete(&new).await.map(drop)
    }

    pub(super) async fn client(&self, id: &str) -> Result<(Client, KeySet)> {
        if id.contains("://") {
            return self.document(id).await;
        }
        for prefix in [USED.0, NEW.0, USED.0].into_iter().filter(|_| id.len() <= 64) {
            if let Some(client) = self.vault()?.read(&format!("{prefix}{id}")).await? {
                return Ok((client, KeySet::default()));
            }
        }
        Err(unknown(
            "this application is not registered here; remove this server from the application, and add it again",
        ))
    }

    fn web_of_clients(&self) -> Web {
        Web {
            authorities: self.settings.web.authorities.clone(),
            allows_private: self.login.allows_private,
            ..Web::default()
        }
    }

    async fn document(&self, id: &str) -> Result<(Client, KeySet)> {
        if let Some((_, client, keys)) = self.documents.known.lock().get(id).filter(|(until, ..)| jose::now() < *until)
        {
            return Ok((client.clone(), keys.clone()));
        }
        let is_plain = |url: &Url| url.as_str() == id && url.path() != "/" && is_bare(url);
        if id.len() > MAX_URI || !Url::parse(id).is_ok_and(|url| is_plain(&url)) {
            return Err(unknown("a `client_id` that is a URL must be an https one with a path"));
        }
        let busy = |_| Error::overloaded("too many clients' documents are being fetched", Duration::from_secs(1));
        let _turn = self.documents.fetches.try_acquire().map_err(busy)?;
        let fetched = self.web_of_clients().send(Method::GET, id, HeaderMap::new(), Default::default()).await;
        // A client that is called invalid drops its tokens, and its site may be back in a moment.
        let fetched = fetched.and_then(|it| match it.status() {
            status if status.is_success() => Ok(it),
            status => Err(Error::msg(format!("it answers {status}"))),
        });
        let response = fetched.map_err(|error| {
            // The details would tell a stranger what is on our network.
            tracing::info!("cannot fetch the client's document {}: {error:#}", quoted(id));
            Error::overloaded(
                "the application's metadata document cannot be fetched from a public address",
                Duration::from_secs(5),
            )
        })?;
        let client = Client::parse(response.body())
            .map_err(|error| unknown(format!("the application's metadata is not valid: {error}")))?;
        let has_secret =
            client.token_endpoint_auth_method.as_ref().is_some_and(|method| method.starts_with("client_secret"));
        if client.client_id != id || client.client_name.is_none() || has_secret {
            return Err(unknown(
                "the application's metadata must have its own URL as `client_id`, a `client_name`, and no secret",
            ));
        }
        let control = response.headers().get(CACHE_CONTROL).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let age =
            |part: &str| if part.starts_with("no-") { Some(0) } else { part.strip_prefix("max-age=")?.parse().ok() };
        let lifetime =
            control.split(',').filter_map(|part| age(part.trim())).min().unwrap_or(DOCUMENTS.1).min(DOCUMENTS.2);
        let keys = KeySet::default();
        self.documents.known.lock().put(id.into(), (jose::now() + lifetime, client.clone(), keys.clone()));
        Ok((client, keys))
    }

    /// The client that has sent this request, with whatever proof it has registered.
    pub(super) async fn sender(&self, headers: &HeaderMap, form: &Params) -> Result<Client> {
        let basic = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Basic "));
        let basic = basic.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
        let basic = Params::parse(
            basic.map_or(String::new(), |pair| format!("id={}", pair.replacen(':', "&secret=", 1))).as_bytes(),
        );
        let assertion = form.get("client_assertion");
        let claimed = assertion.and_then(|jwt| jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(jwt).ok());
        let id = basic.get("id").or(form.get("client_id")).or(claimed.as_ref().and_then(|it| it.get("sub")?.as_str()));
        let (client, keys) = self.client(id.ok_or_else(|| unknown("the request has no `client_id`"))?).await?;
        let is_proven = match assertion {
            _ if client.secret_digest.is_some() => {
                basic.get("secret").or(form.get("client_secret")).map(jose::digest) == client.secret_digest
            }
            Some(assertion) if client.signs() => self.has_signed(&client, &keys, assertion).await?,
            _ => !client.signs(),
        };
        if is_proven { Ok(client) } else { Err(unknown("the client's secret or assertion is missing or wrong")) }
    }

    async fn has_signed(&self, client: &Client, keys: &KeySet, assertion: &str) -> Result<bool> {
        let _turn = self.documents.fetches.acquire().await?;
        let mut signer = ResourceServer::new("").issuer(&client.client_id);
        (signer.jwks_url, signer.web) = (client.jwks_uri.clone(), self.web_of_clients());
        let Ok(claims) = jwt::verify(&signer, keys, &[], assertion).await else { return Ok(false) };
        let left = time(&claims, "exp").unwrap_or(0).saturating_sub(jose::now());
        let is_for_us = |audience: &str| {
            audience.strip_prefix(&self.origin).is_some_and(|path| matches!(path, "" | "/oauth/token"))
        };
        let is_fit = (1..=3600).contains(&left) && strings(&claims, "aud").any(is_for_us);
        Ok(is_fit && self.replicas()?.claim(&jose::digest(assertion), Duration::from_secs(left)).await?)
    }
}
