//! The ways to get a token from scratch, and the way to refresh one.

use std::collections::BTreeSet;

use tokio::net::TcpListener;
use toolbus_core::Result;

use super::discovery::Found;
use super::dpop::Key;
use super::store::Record;
use super::token::{self, Token};
use super::{Grant, OAuth, Opener, browser, registration};
use crate::credentials::Form;
use crate::provider::{Provider, lists};
use crate::web::Web;
use crate::{Credentials, Params, Vendor, denied, jose, quoted};

const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

fn token_type(name: &str) -> String {
    format!("urn:ietf:params:oauth:token-type:{name}")
}

fn joined(scopes: impl IntoIterator<Item = String>) -> Option<(&'static str, String)> {
    Some(("scope", Vec::from_iter(scopes).join(" "))).filter(|(_, scope)| !scope.is_empty())
}

pub(super) async fn obtain(settings: &OAuth, server: &str, found: &Found, scopes: BTreeSet<String>) -> Result<Token> {
    let (mut client, mut scope) = (settings.client.clone(), joined(scopes.clone()));
    let mut form: Form = match &settings.grant {
        Grant::ClientCredentials => vec![("grant_type", "client_credentials".into())],
        Grant::Assertion(jwt) => vec![("grant_type", JWT_BEARER.into()), ("assertion", jwt().await?)],
        Grant::Exchange(token) if found.provider.vendor == Vendor::Entra => {
            vec![
                ("grant_type", JWT_BEARER.into()),
                ("assertion", token().await?),
                ("requested_token_use", "on_behalf_of".into()),
            ]
        }
        Grant::Exchange(token) => {
            vec![
                ("grant_type", EXCHANGE.into()),
                ("subject_token", token().await?),
                ("subject_token_type", token_type("access_token")),
            ]
        }
        Grant::Enterprise { idp_issuer, idp_client, id_token } => {
            let mut form = vec![
                ("grant_type", EXCHANGE.into()),
                ("requested_token_type", token_type("id-jag")),
                ("audience", found.provider.issuer.clone()),
                ("resource", found.resource.clone()),
                ("subject_token", id_token().await?),
                ("subject_token_type", token_type("id_token")),
            ];
            form.extend(scope.take());
            let idp = Provider::discover(&settings.web, idp_issuer, idp_issuer).await?;
            vec![
                ("grant_type", JWT_BEARER.into()),
                ("assertion", token::request(&settings.web, &idp, idp_client, None, form).await?.access),
            ]
        }
        Grant::Code(Some(open)) => {
            let (credentials, form) = sign_in(settings, found, open, &scopes).await?;
            (client, scope) = (Some(credentials), None);
            form
        }
        Grant::Code(None) => {
            let flags = String::from_iter(scopes.iter().map(|scope| format!(" --scope {}", quoted(scope))));
            return Err(denied(format!(
                "no saved token can be used; run `toolbus login {}{flags}`",
                server.split('?').next().unwrap_or(server)
            )));
        }
    };
    form.extend(scope.into_iter().chain(found.provider.resource(&found.resource)));
    form.extend(
        settings.audience.clone().filter(|_| !matches!(settings.grant, Grant::Code(_))).map(|it| ("audience", it)),
    );
    let client = client.ok_or_else(|| denied("this grant needs a client"))?;
    let key = found.needs_dpop.then(Key::generate).transpose()?;
    Ok(Token { scopes, ..token::request(&settings.web, &found.provider, &client, key, form).await? })
}

pub(super) async fn refresh(settings: &OAuth, found: &Found, record: &Record, old: &Token) -> Option<Result<Token>> {
    let registered = record.registration.as_ref().map(|registration| registration.credentials());
    let client = settings.client.clone().into_iter().chain(registered).find(|client| client.id == old.client_id);
    let client = client.unwrap_or_else(|| Credentials::public(&old.client_id));
    renew(&settings.web, &found.provider, &client, &found.resource, old).await
}

/// `None` if there is no refresh token.
pub(crate) async fn renew(
    web: &Web,
    provider: &Provider,
    client: &Credentials,
    resource: &str,
    old: &Token,
) -> Option<Result<Token>> {
    let mut form = vec![("grant_type", "refresh_token".into()), ("refresh_token", old.refresh.clone()?)];
    form.extend(provider.resource(resource));
    let new = token::request(web, provider, client, old.key.clone(), form).await;
    Some(new.map(|new| Token { refresh: new.refresh.or(old.refresh.clone()), scopes: old.scopes.clone(), ..new }))
}

/// One trip of a user to a provider, with PKCE.
pub(crate) struct Trip<'a> {
    pub provider: &'a Provider,
    pub redirect: &'a str,
    pub verifier: &'a str,
}

impl Trip<'_> {
    /// Where the user is sent. With `is_lasting`, it asks for a refresh token.
    pub fn url(
        &self,
        web: &Web,
        client_id: &str,
        scopes: &BTreeSet<String>,
        is_lasting: bool,
        more: Form,
    ) -> Result<url::Url> {
        let provider = self.provider;
        let mut url = web.vet(provider.endpoint(&provider.authorization_endpoint, "authorization_endpoint")?)?.0;
        let (offline, for_offline) = if is_lasting { provider.offline_access() } else { Default::default() };
        let params = [
            ("response_type", "code".into()),
            ("client_id", client_id.into()),
            ("redirect_uri", self.redirect.into()),
            ("code_challenge", jose::digest(self.verifier)),
            ("code_challenge_method", "S256".into()),
        ];
        let scope = joined(scopes.iter().cloned().chain(offline.filter(|scope| !scopes.contains(scope))));
        url.query_pairs_mut().extend_pairs(params.into_iter().chain(more).chain(scope).chain(for_offline));
        Ok(url)
    }

    /// What trades the provider's answer for a token.
    pub fn grant(&self, answer: &Params) -> Result<Form> {
        let (provider, issuer) = (self.provider, quoted(&self.provider.issuer));
        let is_promised = provider.authorization_response_iss_parameter_supported == Some(true);
        // Whoever has given the endpoints has not given a name to compare with.
        let is_named = provider.token_endpoint.as_ref() != Some(&provider.issuer) && provider.vendor != Vendor::GitHub;
        if is_named && answer.get("iss").map_or(is_promised, |given| given != provider.issuer) {
            return Err(denied(format!("the answer to the sign-in does not say that it is from {issuer}")));
        }
        let code = answer.get("code").ok_or_else(|| {
            let said = ["error", "error_description"].map(|key| answer.get(key).unwrap_or_default()).join(" ");
            denied(format!("{issuer} refused the sign-in: {}", quoted(said.trim())))
        })?;
        let params = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", self.verifier),
            ("redirect_uri", self.redirect),
        ];
        Ok(params.map(|(name, value)| (name, value.into())).into())
    }
}

pub(super) fn check_pkce(settings: &OAuth, provider: &Provider) -> Result<()> {
    let methods = &provider.code_challenge_methods_supported;
    if lists(methods, "S256") || (settings.assumes_pkce && methods.is_none()) {
        return Ok(());
    }
    let advice =
        if methods.is_none() { "; if it supports PKCE anyway, as Entra and Cognito do, set `assume_pkce`" } else { "" };
    Err(denied(format!(
        "{} does not declare PKCE with S256, without which a code could be stolen{advice}",
        quoted(&provider.issuer)
    )))
}

/// What the token is to be for.
pub(super) fn target(settings: &OAuth, found: &Found) -> Form {
    found
        .provider
        .resource(&found.resource)
        .into_iter()
        .chain(settings.audience.clone().map(|it| ("audience", it)))
        .collect()
}

/// Sends the user to the authorization server, and returns what trades their answer for a token.
async fn sign_in(
    settings: &OAuth,
    found: &Found,
    open: &Opener,
    scopes: &BTreeSet<String>,
) -> Result<(Credentials, Form)> {
    let (provider, state, verifier) = (&found.provider, jose::random(), jose::random());
    check_pkce(settings, provider)?;
    settings.web.vet(provider.endpoint(&provider.authorization_endpoint, "authorization_endpoint")?)?;
    let (client, listener, redirect) = client_and_listener(settings, provider).await?;
    let trip = Trip { provider, redirect: &redirect, verifier: &verifier };
    let url = trip.url(
        &settings.web,
        &client.id,
        scopes,
        true,
        [vec![("state", state.clone())], target(settings, found)].concat(),
    )?;
    let answer = tokio::try_join!(browser::answer(&listener, &state), open(url.into()))?.0;
    Ok((client, trip.grant(&Params(answer.into_iter().collect()))?))
}

async fn client_and_listener(settings: &OAuth, provider: &Provider) -> Result<(Credentials, TcpListener, String)> {
    let (bind, redirect) =
        (|port| TcpListener::bind(("127.0.0.1", port)), |port| format!("http://127.0.0.1:{port}/callback"));
    let preset = registration::preset(settings, provider);
    // Many providers insist on the registered port, though RFC 8252 tells them not to.
    let kept = Record::load(&*settings.store, &provider.issuer)
        .await?
        .registration
        .filter(|kept| preset.is_none() && !kept.is_expired());
    // The provider may have deleted it. Other saved tokens still need one that has a secret.
    let kept = kept.filter(|kept| !settings.anew || kept.credentials().shared_secret().is_some());
    if let Some(kept) = kept.filter(|kept| [0, kept.redirect_port].contains(&settings.redirect_port))
        && let Ok(listener) = bind(kept.redirect_port).await
    {
        return Ok((kept.credentials(), listener, redirect(kept.redirect_port)));
    }
    let taken = |error| denied(format!("cannot wait for the sign-in on the port {} ({error})", settings.redirect_port));
    let listener = bind(settings.redirect_port).await.map_err(taken)?;
    let port = listener.local_addr()?.port();
    let client = match preset {
        Some(client) => client,
        None => registration::register(settings, provider, &redirect(port), port).await?,
    };
    Ok((client, listener, redirect(port)))
}
