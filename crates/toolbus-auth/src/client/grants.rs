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
use crate::{Credentials, denied, jose, quoted};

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
                "no saved token will do; run `toolbus login {}{flags}`",
                server.split('?').next().unwrap_or(server)
            )));
        }
    };
    form.extend(scope.into_iter().chain([("resource", found.resource.clone())]));
    let client = client.ok_or_else(|| denied("this grant needs a client"))?;
    let key = found.needs_dpop.then(Key::generate).transpose()?;
    Ok(Token { scopes, ..token::request(&settings.web, &found.provider, &client, key, form).await? })
}

pub(super) async fn refresh(settings: &OAuth, found: &Found, record: &Record, old: &Token) -> Option<Result<Token>> {
    let registered = record.registration.as_ref().map(|registration| registration.credentials());
    let client = settings.client.clone().into_iter().chain(registered).find(|client| client.id == old.client_id);
    let form = vec![
        ("grant_type", "refresh_token".into()),
        ("refresh_token", old.refresh.clone()?),
        ("resource", found.resource.clone()),
    ];
    let client = client.unwrap_or_else(|| Credentials::public(&old.client_id));
    let new = token::request(&settings.web, &found.provider, &client, old.key.clone(), form).await;
    Some(new.map(|new| Token { refresh: new.refresh.or(old.refresh.clone()), scopes: old.scopes.clone(), ..new }))
}

/// Sends the user to the authorization server, and returns what trades their answer for a token.
async fn sign_in(
    settings: &OAuth,
    found: &Found,
    open: &Opener,
    scopes: &BTreeSet<String>,
) -> Result<(Credentials, Form)> {
    let (provider, issuer) = (&found.provider, quoted(&found.provider.issuer));
    if !lists(&provider.code_challenge_methods_supported, "S256") {
        return Err(denied(format!("{issuer} does not declare PKCE with S256, without which a code could be stolen")));
    }
    let mut url = settings.web.vet(provider.endpoint(&provider.authorization_endpoint, "authorization_endpoint")?)?.0;
    let (client, listener, redirect) = client_and_listener(settings, provider).await?;
    let (state, verifier) = (jose::random(), jose::random());
    let offline = lists(&provider.scopes_supported, "offline_access").then(|| "offline_access".to_owned());
    // OpenID Connect ignores `offline_access` unless consent is asked for.
    let consent = offline.as_ref().map(|_| ("prompt", "consent".to_owned()));
    let params = [
        ("response_type", "code".into()),
        ("client_id", client.id.clone()),
        ("redirect_uri", redirect.clone()),
        ("state", state.clone()),
        ("code_challenge", jose::digest(&verifier)),
        ("code_challenge_method", "S256".into()),
        ("resource", found.resource.clone()),
    ];
    url.query_pairs_mut()
        .extend_pairs(params.into_iter().chain(joined(scopes.iter().cloned().chain(offline))).chain(consent));
    let mut answer = tokio::try_join!(browser::answer(&listener, &state), open(url.into()))?.0;

    let is_promised = provider.authorization_response_iss_parameter_supported == Some(true);
    if answer.get("iss").map_or(is_promised, |given| *given != provider.issuer) {
        return Err(denied(format!("the answer to the sign-in does not say that it is from {issuer}")));
    }
    let code = answer.remove("code").ok_or_else(|| {
        let said = ["error", "error_description"].map(|key| answer.remove(key).unwrap_or_default()).join(" ");
        denied(format!("{issuer} refused the sign-in: {}", quoted(said.trim())))
    })?;
    Ok((
        client,
        vec![
            ("grant_type", "authorization_code".into()),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect),
        ],
    ))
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
