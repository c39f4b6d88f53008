//! The browser's way: from the client to our consent page, to the provider, and back to the client.
//!
//! Nothing is stored until the provider has named the person. Until then the request travels sealed, and opens only in the
//! browser that has begun it. So a link to the provider that someone else has consented to is worth nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde::{Deserialize, Serialize};
use toolbus_core::{Error, ErrorKind, Result};
use url::Url;

use super::{Login, SignIn, refusal};
use crate::server::claims::is_same_uri;
use crate::web::is_loopback;
use crate::{Browser, Page, Params, jose};

/// How long a person has for each step.
const STEP_TTL: Duration = Duration::from_secs(900);
const MAX_STATE: usize = 1024;
const MAX_SCOPES: usize = 1024;

/// What a client has asked for. For the server's own pages there is no client, and `redirect` is a path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Authorization {
    pub client_id: String,
    pub redirect: String,
    pub challenge: String,
    pub resource: String,
    pub scopes: Vec<String>,
    state: Option<String>,
}

enum Next {
    Show(Page),
    Go(String),
}

fn invalid(why: &str) -> Error {
    refusal("invalid_request", why)
}

fn stale() -> Error {
    invalid(
        "this sign-in has expired, or was begun in another browser. Start it again from your application, with cookies allowed",
    )
}

impl SignIn {
    /// A fault is shown here. Anyone can register an address, and we send nobody there before they have seen it.
    pub(super) async fn guide(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let (mut browser, params) = (Browser::of(request.headers(), &self.origin), Params::of(request));
        let next = match request.uri().path() {
            "/oauth/authorize" => self.ask_consent(&browser, &params).await,
            "/oauth/consent" => self.take_consent(&browser, &params).await,
            "/oauth/login" => self.enter(&browser, &params).await,
            _ => self.come_back(&mut browser, &params).await,
        };
        match next {
            Ok(Next::Show(page)) => browser.show(page),
            Ok(Next::Go(url)) => browser.redirect(&url),
            Err(error) => {
                let (status, why) = match error.kind() {
                    ErrorKind::Unauthorized => (StatusCode::BAD_REQUEST, format!("{error:#}")),
                    ErrorKind::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")),
                    _ => {
                        tracing::warn!("a sign-in has failed: {error:#}");
                        (
                            StatusCode::SERVICE_UNAVAILABLE,
                            "the identity provider cannot be used now; the server's log has the details".into(),
                        )
                    }
                };
                browser.show(Page::failure(status, &format!("You are not signed in: {why}.")))
            }
        }
    }

    /// The resource that a client means, and its name for people.
    pub(super) fn resource(&self, asked: Option<&str>) -> Result<(&str, &str)> {
        let own = &*self.settings.resource;
        let mut all = [(own, own)].into_iter().chain(self.login.resources.iter().map(|(url, name)| (&**url, &**name)));
        let is_meant = |(url, _): &(&str, &str)| {
            asked.is_none_or(|asked| is_same_uri(asked.trim_end_matches('/'), url.trim_end_matches('/')))
        };
        all.find(is_meant)
            .ok_or_else(|| refusal("invalid_target", format!("the `resource` is not this server, which is {own}")))
    }

    async fn ask_consent(&self, browser: &Browser, params: &Params) -> Result<Next> {
        let (client, _) =
            self.client(params.get("client_id").ok_or_else(|| invalid("the request has no `client_id`"))?).await?;
        let redirect = client.redirect(params.get("redirect_uri"));
        let redirect =
            redirect.ok_or_else(|| invalid("the `redirect_uri` is not one that the application has registered"))?;
        let challenge = params
            .get("code_challenge")
            .filter(|it| it.len() == 43 && params.get("code_challenge_method") == Some("S256"));
        let (Some(challenge), Some("code")) = (challenge, params.get("response_type")) else {
            return Err(invalid("the request needs `response_type=code`, and PKCE with S256"));
        };
        let (state, scope) = (params.get("state"), params.get("scope").unwrap_or_default());
        if state.is_some_and(|state| state.len() > MAX_STATE) || scope.len() > MAX_SCOPES {
            return Err(invalid(&format!("the `state` or the `scope` has more than {MAX_STATE} bytes")));
        }
        let (resource, name) = self.resource(params.get("resource"))?;
        // With a scope of its own choice, a client could get a token for another API, and the claims of that.
        let offered = self.login.scopes.iter().chain(&self.login.step_up);
        let wanted = offered.filter(|own| scope.split_whitespace().any(|it| it == *own));
        let scopes = Vec::from_iter(BTreeSet::from_iter(self.settings.scopes.iter().chain(wanted).cloned()));

        let url = Url::parse(&redirect)?;
        let mut page = Page::new("Let this application act as you?");
        page = page.fact(
            "Application (its name is not verified)",
            client.client_name.as_deref().unwrap_or("It has given no name"),
        );
        page = client
            .is_document()
            .then_some(&client.client_id)
            .into_iter()
            .fold(page, |page, id| page.fact("Described at", id));
        page = page.fact("Gets access to", name);
        page =
            page.fact("Your sign-in is sent to", url.host_str().unwrap_or(url.scheme())).fact("In full", url.as_str());
        page = if scopes.is_empty() { page } else { page.fact("Scopes", &scopes.join(" ")) };
        page = page.say(match url.scheme() != "https" || is_loopback(&url) {
            true => "That is a program on this computer, and any program can give itself any name.",
            false => "Check that you know and trust that site.",
        });
        let (client_id, challenge, resource) = (client.client_id, challenge.into(), resource.into());
        let asked = Authorization { client_id, redirect, challenge, resource, scopes, state: state.map(String::from) };
        let sealed = self.vault()?.seal(&format!("consent {}", browser.proof()), STEP_TTL, &asked)?;
        let page = page.say("Allow it only if you have just started this yourself.");
        Ok(Next::Show(page.form(
            "/oauth/consent",
            &[("request", &sealed)],
            None,
            &[("allow", "Allow"), ("deny", "Deny")],
        )))
    }

    async fn take_consent(&self, browser: &Browser, form: &Params) -> Result<Next> {
        let (vault, purpose) = (self.vault()?, format!("consent {}", browser.proof()));
        let asked: Authorization =
            form.get("request").and_then(|sealed| vault.open(&purpose, sealed)).ok_or_else(stale)?;
        match form.get("action") {
            Some("allow") => self.to_provider(browser, asked).await,
            _ => self
                .to_client(&asked, &[("error", "access_denied"), ("error_description", "the user has not allowed it")]),
        }
    }

    /// The server's own pages need no consent.
    async fn enter(&self, browser: &Browser, params: &Params) -> Result<Next> {
        let next = params.get("next").filter(|path| path.starts_with('/') && path.len() <= MAX_STATE);
        let redirect = next.ok_or_else(|| invalid("`next` must be a path"))?.into();
        self.to_provider(browser, Authorization { redirect, resource: Login::PAGES.into(), ..Authorization::default() })
            .await
    }

    async fn to_provider(&self, browser: &Browser, asked: Authorization) -> Result<Next> {
        let verifier = jose::random();
        let state = self.vault()?.seal(&format!("state {}", browser.proof()), STEP_TTL, &(&verifier, &asked))?;
        self.provider_url(&verifier, state, &asked.scopes, !asked.client_id.is_empty()).await.map(Next::Go)
    }

    fn to_client(&self, asked: &Authorization, answer: &[(&str, &str)]) -> Result<Next> {
        let (mut url, state) = (Url::parse(&asked.redirect)?, asked.state.as_deref().map(|state| ("state", state)));
        url.query_pairs_mut().extend_pairs(answer).extend_pairs(state).append_pair("iss", &self.origin);
        Ok(Next::Go(url.into()))
    }

    async fn come_back(&self, browser: &mut Browser, answer: &Params) -> Result<Next> {
        let (vault, purpose) = (self.vault()?, format!("state {}", browser.proof()));
        let (verifier, asked): (String, Authorization) =
            answer.get("state").and_then(|state| vault.open(&purpose, state)).ok_or_else(stale)?;
        if answer.get("error") == Some("access_denied") && !asked.client_id.is_empty() {
            let why =
                format!("{:.300}", answer.get("error_description").unwrap_or("the identity provider has refused"));
            return self.to_client(&asked, &[("error", "access_denied"), ("error_description", &why)]);
        }
        let signed_in =
            self.redeem(&verifier, answer).await.inspect_err(|error| tracing::warn!("a sign-in has failed: {error:#}"));
        if signed_in.is_err() && !asked.client_id.is_empty() {
            // The client would otherwise go on waiting.
            let why = "the identity provider has not signed you in; the server's log has the details";
            return self.to_client(&asked, &[("error", "server_error"), ("error_description", why)]);
        }
        let (token, claims) = signed_in?;
        self.check_claims(&claims)?;
        if asked.client_id.is_empty() {
            browser.set_cookie(Login::COOKIE, &self.open_pages(token, claims, &asked).await?, self.login.token_ttl);
            return Ok(Next::Go(format!("{}{}", self.origin, asked.redirect)));
        }
        self.to_client(&asked, &[("code", &self.open_session(token, claims, &asked).await?)])
    }
}
