//! The OAuth settings that an `auth/*` scenario describes.

use toolbus::auth::{Credentials, OAuth};
use toolbus::prelude::*;
use toolbus::serde_json::Value;

pub(crate) fn oauth(scenario: &str, context: &Value) -> Result<OAuth> {
    let text = |key: &str| context[key].as_str();
    let given = |key: &str| {
        let value = text(key).unwrap_or_default().to_owned();
        move || std::future::ready(Ok(value.clone()))
    };
    let client = match (text("client_id"), text("client_secret"), text("private_key_pem")) {
        (Some(id), Some(secret), _) => Some(Credentials::secret(id, secret)),
        (Some(id), _, Some(key)) => {
            Some(Credentials::private_key(id, key.as_bytes(), text("signing_algorithm").unwrap_or("ES256"), None)?)
        }
        (id, ..) => id.map(Credentials::public),
    };
    let oauth = match (client, text("idp_issuer").zip(text("idp_client_id"))) {
        (Some(client), Some((idp, id))) => {
            OAuth::enterprise(client, idp, Credentials::public(id), given("idp_id_token"))
        }
        (Some(client), _) if text("valid_jwt").is_some() => OAuth::workload_identity(client, given("valid_jwt")),
        (Some(client), _) if scenario.contains("client-credentials") => OAuth::client_credentials(client),
        (client, _) => client.into_iter().fold(OAuth::authorization_code(browse), OAuth::client),
    };
    // A scenario does not say where its authorization server is.
    let oauth = oauth.any_issuer().metadata_document("https://conformance-test.local/client-metadata.json");
    Ok(if scenario.contains("dpop") { oauth.dpop() } else { oauth })
}

/// Follows redirects as a browser does. The suite's pages ask the user nothing.
async fn browse(mut url: String) -> Result<()> {
    let browser =
        hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http::<String>();
    while let Some(next) = browser.get(url.parse()?).await?.headers().get("location") {
        url = next.to_str()?.into();
    }
    Ok(())
}
