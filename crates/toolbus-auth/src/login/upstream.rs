//! What the provider says of a person: at their sign-in, and at each refresh.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::Value;
use tokio::time::Instant;
use toolbus_core::{Error, ErrorKind, Result};

use super::{SignIn, refusal};
use crate::client::grants::{self, Trip};
use crate::client::token::{self, Token};
use crate::provider::{Provider, lists};
use crate::server::claims::{Claims, LEEWAY, strings, time};
use crate::server::jwt;
use crate::{Params, Vendor, denied, jose, quoted, web};

/// How long the provider's metadata is kept.
const FRESH: Duration = Duration::from_secs(600);
/// These are about one token, and not about its owner.
const OF_TOKEN: [&str; 14] = [
    "at_hash",
    "aud",
    "azp",
    "c_hash",
    "client_id",
    "exp",
    "iat",
    "jti",
    "nbf",
    "nonce",
    "scope",
    "scp",
    "token_use",
    "typ",
];

/// The provider's refusal that ends a sign-in.
fn has_left(why: &str) -> Error {
    refusal("invalid_grant", format!("{why}; sign in again"))
}

impl SignIn {
    pub(super) async fn provider(&self) -> Result<Arc<Provider>> {
        let (mut known, issuer) = (self.provider.lock().await, self.settings.issuer.as_deref().unwrap_or_default());
        if let Some((_, provider)) = known.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(provider.clone());
        }
        let provider = match (Provider::discover(&self.settings.web, issuer, issuer).await, known.take()) {
            (Ok(provider), _) => Arc::new(provider),
            (Err(_), Some((_, old))) => old,
            (Err(error), None) => return Err(error.with_kind(ErrorKind::Unavailable)),
        };
        Ok(known.insert((Instant::now(), provider)).1.clone())
    }

    fn callback(&self) -> String {
        format!("{}/oauth/callback", self.origin)
    }

    /// Where a person signs in. `scopes` are those that their client wants.
    pub(super) async fn provider_url(
        &self,
        verifier: &str,
        state: String,
        scopes: &[String],
        is_lasting: bool,
    ) -> Result<String> {
        let provider = &*self.provider().await?;
        let usual = match provider.vendor {
            // It keeps ten tokens for each set of scopes, and visits to our pages must not push out a client's.
            Vendor::GitHub if !is_lasting => vec!["read:org"],
            Vendor::GitHub => vec!["read:user", "read:org"],
            // Without its own scope, a provider that has such a claim leaves it out.
            Vendor::Standard | Vendor::Okta => ["openid", "profile", "email"]
                .into_iter()
                .chain(Some("groups").filter(|it| lists(&provider.scopes_supported, it)))
                .collect(),
            _ => vec!["openid", "profile", "email"],
        };
        let scopes = BTreeSet::from_iter(
            usual.into_iter().chain(self.login.scopes.iter().chain(scopes).map(String::as_str)).map(String::from),
        );
        let mut more = vec![("state", state), ("nonce", jose::digest(&format!("nonce {verifier}")))];
        more.extend(self.login.audience.clone().map(|audience| ("audience", audience)));
        let trip = Trip { provider, redirect: &self.callback(), verifier };
        Ok(trip.url(&self.settings.web, &self.login.client.id, &scopes, is_lasting, more)?.into())
    }

    /// Trades the provider's answer for its token, and the claims of the person.
    pub(super) async fn redeem(&self, verifier: &str, answer: &Params) -> Result<(Token, Claims)> {
        let provider = &*self.provider().await?;
        let form = Trip { provider, redirect: &self.callback(), verifier }.grant(answer)?;
        let token = token::request(&self.settings.web, provider, &self.login.client, None, form).await?;
        let claims = self.claims(&token, Some(&jose::digest(&format!("nonce {verifier}")))).await?;
        Ok((token, claims.ok_or_else(|| denied("the provider has given no ID token, and has no `userinfo_endpoint`"))?))
    }

    /// The provider's next token, or the same where it gives no refresh tokens.
    pub(super) async fn renew(&self, old: &Token) -> Result<Token> {
        let provider = &*self.provider().await?;
        match grants::renew(&self.settings.web, provider, &self.login.client, "", old).await {
            None if provider.userinfo_endpoint.is_some() => Ok(old.clone()),
            None => Err(has_left("the provider has given no refresh token")),
            Some(Err(error)) if token::has_ended(&error) => {
                tracing::info!("a sign-in has ended: {error}");
                Err(has_left("the provider has ended this sign-in"))
            }
            Some(outcome) => outcome.map_err(|error| error.with_kind(ErrorKind::Unavailable)),
        }
    }

    /// The claims of a token's owner, if the provider tells any. Those of the ID token count over the others.
    pub(super) async fn claims(&self, token: &Token, nonce: Option<&str>) -> Result<Option<Claims>> {
        let signed = match &token.id_token {
            Some(id_token) => Some(self.check_id_token(id_token, nonce).await?),
            None => None,
        };
        let provider = self.provider().await?;
        // Entra's is part of another API, which takes no token for ours and tells nothing new.
        let asked = match provider
            .userinfo_endpoint
            .as_ref()
            .filter(|_| provider.vendor != Vendor::Entra || signed.is_none())
        {
            Some(url) => self.user_info(&provider, url, token).await?,
            None => None,
        };
        let (subject, other) = (
            signed.as_ref().or(asked.as_ref()).and_then(|it| it.get("sub")),
            asked.as_ref().and_then(|it| it.get("sub")),
        );
        match subject {
            None if nonce.is_none() && (token.refresh.is_none() || provider.vendor == Vendor::GitHub) => {
                return Err(has_left("the provider no longer accepts its token"));
            }
            None => return Ok(None),
            Some(subject) if other.is_some_and(|other| other != subject) => {
                return Err(denied("the provider names two people"));
            }
            Some(_) => {}
        }
        // Entra's may be for another API, and then has that one's roles.
        let of_access = of_access_token(token).filter(|_| provider.vendor != Vendor::Entra);
        let mut claims = Claims::from_iter([of_access, asked, signed].into_iter().flatten().flatten());
        claims.retain(|name, _| !OF_TOKEN.contains(&&**name));
        Ok(Some(claims))
    }

    async fn check_id_token(&self, id_token: &str, nonce: Option<&str>) -> Result<Claims> {
        let faulty = |error: Error| error.context("the provider's ID token is refused");
        let claims = jwt::verify(&self.settings, &self.keys, &[], id_token).await.map_err(faulty)?;
        let is_ours = strings(&claims, "aud").any(|audience| audience == self.login.client.id)
            && nonce.is_none_or(|nonce| strings(&claims, "nonce").eq([nonce]))
            && time(&claims, "exp").is_some_and(|expiry| expiry.saturating_add(LEEWAY) > jose::now());
        if is_ours {
            Ok(claims)
        } else {
            Err(faulty(denied("it has expired, or is for another application or sign-in")))
        }
    }

    /// `None` if the provider refuses the token there.
    async fn get(&self, provider: &Provider, url: &str, token: &Token) -> Result<Option<Value>> {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::try_from(token.authorization())?)]);
        let response = self.settings.web.send(Method::GET, url, headers, Default::default()).await?;
        // Its rate limit is a 403, and says nothing of the person.
        if provider.vendor == Vendor::GitHub && !matches!(response.status(), StatusCode::OK | StatusCode::UNAUTHORIZED)
        {
            return Err(Error::new(ErrorKind::Unavailable, format!("GitHub's API answers {}", response.status())));
        }
        Ok(web::parse(&response).filter(|_| response.status() == StatusCode::OK))
    }

    async fn user_info(&self, provider: &Provider, url: &str, token: &Token) -> Result<Option<Claims>> {
        let Some(Value::Object(mut user)) = self.get(provider, url, token).await? else { return Ok(None) };
        if provider.vendor != Vendor::GitHub {
            return Ok(Some(user));
        }
        let listed = self.get(provider, &format!("{url}/orgs?per_page=100"), token).await?;
        let orgs =
            listed.as_ref().and_then(Value::as_array).into_iter().flatten().map(|org| org["login"].clone()).collect();
        let mut take = |name: &str| user.remove(name).filter(|value| !value.is_null());
        let claims = [
            ("sub", take("id").map(|id| id.to_string().into())),
            ("preferred_username", take("login")),
            ("name", take("name")),
            ("email", take("email")),
            ("orgs", Some(orgs)),
        ];
        Ok(Some(claims.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()))
    }

    /// Of the scopes that a client `wants`, those that the provider has given this person.
    pub(super) fn granted(&self, token: &Token, wants: &[String]) -> Vec<String> {
        let mut given = of_access_token(token).map_or(Vec::new(), |claims| self.settings.scopes_in(&claims));
        match &token.granted {
            Some(all) => given.extend(all.split([' ', ',']).map(String::from)),
            // A provider that names none may have passed over any. Those that everyone needs mean nothing more than a sign-in.
            None => given.extend(self.settings.scopes.iter().cloned()),
        }
        wants.iter().filter(|scope| given.contains(scope)).cloned().collect()
    }

    /// Fails unless the login lets in a person with these claims.
    pub(crate) fn check_claims(&self, claims: &Claims) -> Result<()> {
        let person = self.settings.owner(claims.clone(), &[])?;
        let Some((name, _)) = self.login.claims.iter().find(|(name, value)| !person.has_claim(name, value)) else {
            return Ok(());
        };
        tracing::warn!("{} may not sign in, since their claim {name:?} does not match", quoted(person.subject()));
        Err(refusal(
            "invalid_grant",
            format!(
                "this account is not let in here, since its claim {name:?} does not match; use your company's account"
            ),
        ))
    }
}

/// Keycloak and Cognito have some claims only there. It has come straight from the provider, so it needs no check.
fn of_access_token(token: &Token) -> Option<Claims> {
    jwt::is_jwt(&token.access).then(|| jsonwebtoken::dangerous::insecure_decode_claims(&token.access).ok())?
}
