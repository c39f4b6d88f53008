//! From a request's headers to its caller, and what is said to a caller who is refused.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use jsonwebtoken::Algorithm;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::json;
use toolbus_core::replicas::Replicas;
use toolbus_core::{BoxFuture, Error, ErrorKind, Principal, Result};
use toolbus_http::{Authenticator, Challenge};
use url::Url;

use super::introspection::Introspection;
use super::keys::KeySet;
use super::{ApiKeys, KeyDigest, ResourceServer, claims, jwt};
use crate::login::{self, SignIn};
use crate::{denied, jose};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
const MAX_TOKEN: usize = 16 << 10;
/// How many checked tokens are remembered, and for how many seconds.
const REMEMBERED: (NonZero<usize>, u64) = (NonZero::new(10_000).expect("it is not 0"), 60);

pub(super) struct Verifier {
    state: Arc<State>,
    /// The name and the resource of the endpoint that it guards, unless that is the main one.
    endpoint: Option<(String, String)>,
}

/// What all endpoints share.
struct State {
    settings: ResourceServer,
    host: String,
    metadata_url: String,
    metadata_path: String,
    algorithms: Vec<Algorithm>,
    api_keys: ApiKeys,
    keys: KeySet,
    sign_in: Option<Arc<SignIn>>,
    introspection: Introspection,
    checked: Mutex<LruCache<KeyDigest, (u64, Principal)>>,
}

impl Verifier {
    pub fn new(settings: ResourceServer, resource: &Url, algorithms: Vec<Algorithm>, api_keys: ApiKeys) -> Self {
        let metadata_path = format!("{WELL_KNOWN}{}", resource.path().trim_end_matches('/'));
        let keys = KeySet::default();
        let state = State {
            sign_in: SignIn::new(&settings, resource, keys.clone()),
            api_keys,
            settings,
            host: resource.host_str().unwrap_or_default().into(),
            metadata_url: resource.origin().ascii_serialization() + &metadata_path,
            metadata_path,
            algorithms,
            keys,
            introspection: Introspection::new(),
            checked: Mutex::new(LruCache::sparse(REMEMBERED.0)),
        };
        Self { state: Arc::new(state), endpoint: None }
    }
}

impl State {
    async fn signed_in(&self, sign_in: &SignIn, token: &str, endpoint: Option<&str>) -> Result<Principal> {
        match (sign_in.owner(&self.settings.resource, token).await, endpoint) {
            (Err(error), Some(own)) if error.kind() == ErrorKind::Unauthorized => sign_in.owner(own, token).await,
            (outcome, _) => outcome,
        }
    }

    /// `endpoint` is a resource besides the server's own.
    async fn caller(&self, token: &str, endpoint: Option<&str>) -> Result<Principal> {
        let digest = KeyDigest::of(token);
        // No token has a line break.
        let fingerprint = endpoint.map_or(digest, |resource| KeyDigest::of(&format!("{resource}\n{digest}")));
        let checked = || {
            self.checked
                .lock()
                .get(&fingerprint)
                .filter(|(until, _)| jose::now() < *until)
                .map(|(_, caller)| caller.clone())
        };
        if let Some(caller) = self.api_keys.holder(digest).cloned().or_else(checked) {
            return Ok(caller);
        }
        if let Some(sign_in) = self.sign_in.as_ref().filter(|_| token.starts_with(login::ACCESS)) {
            let known = self.checked.lock().peek(&fingerprint).map(|(_, caller)| caller.clone());
            let caller = match (Box::pin(self.signed_in(sign_in, token, endpoint)).await, known) {
                // While the store is away, a token that was good stays so until it expires.
                (Err(error), Some(known)) if error.kind() != ErrorKind::Unauthorized => known,
                (outcome, _) => outcome.inspect_err(|_| drop(self.checked.lock().pop(&fingerprint)))?,
            };
            self.checked.lock().put(fingerprint, (jose::now() + login::RECHECK, caller.clone()));
            return Ok(caller);
        }
        let claims = match jwt::is_jwt(token) && self.settings.issuer.is_some() {
            true => Box::pin(jwt::verify(&self.settings, &self.keys, &self.algorithms, token)).await?,
            false => Box::pin(self.introspection.ask(&self.settings, token)).await?,
        };
        self.sign_in.iter().try_for_each(|sign_in| sign_in.check_claims(&claims))?;
        let until = claims::time(&claims, "exp").unwrap_or(u64::MAX).min(jose::now() + REMEMBERED.1);
        let caller = self.settings.principal(claims, token, endpoint)?;
        self.checked.lock().put(fingerprint, (until, caller.clone()));
        Ok(caller)
    }
}

/// The token of a request that has exactly one `Authorization` header, with the scheme `Bearer`.
///
/// ```
/// let headers = http::HeaderMap::from_iter([(http::header::AUTHORIZATION, "bearer abc".parse()?)]);
/// assert_eq!(toolbus_auth::bearer(&headers)?, "abc");
/// # Ok::<(), toolbus_core::Error>(())
/// ```
pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let mut values = headers.get_all(AUTHORIZATION).into_iter();
    let value = values.next().filter(|value| values.next().is_none() && value.len() <= MAX_TOKEN);
    let token = value
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token
        .map(|(_, token)| token.trim())
        .ok_or_else(|| denied("the request must have exactly one `Authorization: Bearer` header"))
}

impl Authenticator for Verifier {
    fn authenticate<'a>(&'a self, headers: &'a HeaderMap) -> BoxFuture<'a, Result<Option<Principal>>> {
        Box::pin(async move {
            let caller =
                self.state.caller(bearer(headers)?, self.endpoint.as_ref().map(|(_, resource)| &**resource)).await?;
            match self.state.settings.scopes.iter().all(|scope| caller.has_scope(scope)) {
                true => Ok(Some(caller)),
                false => Err(Error::insufficient_scope(&self.state.settings.scopes)),
            }
        })
    }

    fn lapsed(&self, _: &HeaderMap, caller: Option<&Principal>) -> BoxFuture<'static, ()> {
        let Some(expiry) = caller.and_then(|caller| claims::time(caller.claims(), "exp")) else {
            return Box::pin(std::future::pending());
        };
        Box::pin(tokio::time::sleep(Duration::from_secs(
            expiry.saturating_add(claims::LEEWAY).saturating_sub(jose::now()),
        )))
    }

    fn challenge(&self, error: Option<&str>, scope: Option<&str>) -> HeaderValue {
        let scopes = self.state.settings.scopes.iter().map(String::as_str);
        let mut scopes: Vec<_> = scopes.chain(scope.into_iter().flat_map(str::split_whitespace)).collect();
        scopes.sort_unstable();
        scopes.dedup();
        let url = self.endpoint.iter().fold(self.state.metadata_url.clone(), |url, (name, _)| format!("{url}/{name}"));
        let resource_metadata = self.state.settings.issuer.as_ref().map(|_| &*url);
        Challenge { error, scope: Some(&scopes.join(" ")), resource_metadata }.to_header()
    }

    fn document(&self, path: &str) -> Option<String> {
        let State { settings, metadata_path, .. } = &*self.state;
        let resource = match path.strip_prefix(metadata_path).and_then(|rest| rest.strip_prefix('/')) {
            Some(name) => settings.endpoints.contains(name).then(|| settings.resource_of(name)),
            None => (path == WELL_KNOWN || path == metadata_path).then(|| settings.resource.clone()),
        }?;
        let issuer = settings.issuer.as_ref()?;
        let issuer = self.state.sign_in.as_ref().map_or(issuer, |sign_in| &sign_in.origin);
        let mut document =
            json!({ "resource": resource, "authorization_servers": [issuer], "bearer_methods_supported": ["header"] });
        if !self.state.settings.scopes.is_empty() {
            document["scopes_supported"] = json!(self.state.settings.scopes);
        }
        Some(document.to_string())
    }

    fn host(&self) -> &str {
        &self.state.host
    }

    fn at_endpoint(&self, name: &str) -> Option<Arc<dyn Authenticator>> {
        let settings = &self.state.settings;
        let endpoint = Some((settings.endpoints.get(name)?.clone(), settings.resource_of(name)));
        Some(Arc::new(Self { state: self.state.clone(), endpoint }))
    }

    fn attach(&self, replicas: &Replicas) {
        self.state.sign_in.iter().for_each(|sign_in| sign_in.attach(replicas));
    }

    fn serves(&self, path: &str) -> bool {
        self.state.sign_in.is_some() && login::serves(path)
    }

    fn serve(&self, request: http::Request<Bytes>) -> BoxFuture<'_, http::Response<Bytes>> {
        Box::pin(async move {
            let Some(sign_in) = &self.state.sign_in else { return http::Response::default() };
            let response = sign_in.serve(request).await;
            if sign_in.has_revoked.swap(false, std::sync::atomic::Ordering::Relaxed) {
                self.state.checked.lock().iter_mut().for_each(|(_, (until, _))| *until = 0);
            }
            response
        })
    }

    fn owner<'a>(&'a self, resource: &'a str, token: &'a str) -> BoxFuture<'a, Result<Principal>> {
        Box::pin(async move {
            self.state
                .sign_in
                .as_ref()
                .ok_or_else(|| denied("this server issues no tokens"))?
                .owner(resource, token)
                .await
        })
    }
}
