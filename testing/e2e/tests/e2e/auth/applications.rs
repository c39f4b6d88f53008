//! The applications that sign people in at the gateway: what they may register, and how they prove who they are.

use axum::response::IntoResponse;

use super::browser::*;
use super::issuer::{Issuer, now};
use super::*;

/// Applications' documents and keys may be on loopback.
async fn start() -> (Issuer, Rig) {
    let issuer = Issuer::start().await;
    let rig = gateway_at_known_url(&with_login(&issuer).replace("login = {", "login = { allow_private = true,")).await;
    (issuer, rig)
}

#[tokio::test]
async fn a_code_is_never_sent_in_the_clear_or_to_an_address_that_was_not_registered() {
    let (_issuer, rig) = start().await;
    let long = format!("{REDIRECT}/{}", "x".repeat(512));
    for unfit in
        ["http://app.example.com/", "ftp://localhost/", "https://a.example.com/#b", "https://a@b.example.com/", &long]
    {
        let app = App::register_as(&rig.url, json!({ "redirect_uris": [unfit] })).await;
        assert_eq!(app.registration["error"], "invalid_redirect_uri", "{unfit}");
    }
    let app = App::register_as(&rig.url, json!({ "redirect_uris": [REDIRECT, "http://localhost/back"] })).await;
    let open = async |link: String| Browser::default().open(&link).await;
    for (redirect, status, words) in [
        (REDIRECT, 200, "trust that site"),
        ("http://localhost:5000/back", 200, "a program on this computer"),
        ("https://app.example.com:8443/back", 400, "redirect_uri"),
        ("http://localhost:5000/other/../back", 400, "redirect_uri"),
    ] {
        let page = open(app.link(&[("redirect_uri", redirect)])).await;
        assert!(page.status == status && page.html.contains(words), "{redirect}: {page:?}");
    }
    let without_redirect = |app: &App| app.link(&[]).replace(&form(&[("redirect_uri", REDIRECT)]), "");
    assert_eq!(open(without_redirect(&app)).await.status, 400);
    assert_eq!(open(without_redirect(&App::register(&rig.url, "App", "none").await)).await.status, 200);
}

#[tokio::test]
async fn an_application_with_keys_needs_a_fresh_assertion_that_it_has_signed_for_this_gateway() {
    let ((_issuer, rig), own, stranger) = (start().await, Issuer::start().await, Issuer::start().await);
    let mut metadata = json!({ "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "private_key_jwt" });
    assert_eq!(App::register_as(&rig.url, metadata.clone()).await.registration["error"], "invalid_client_metadata");
    metadata["jwks_uri"] = format!("{}/keys", own.url).into();
    let app = App::register_as(&rig.url, metadata).await;
    let (code, id) = (app.code(&[]).await, &app.registration["client_id"]);
    let endpoint = format!("{}/oauth/token", origin(&rig.url));
    let sign =
        |by: &Issuer, audience: &str, expiry: u64| by.token(audience, json!({ "iss": id, "sub": id, "exp": expiry }));

    assert_eq!(app.redeem(&code, &[]).await["error"], "invalid_client");
    for (fault, assertion) in [
        ("signer", sign(&stranger, &endpoint, now() + 60)),
        ("audience", sign(&own, "https://other.example.com/oauth/token", now() + 60)),
        ("expired", sign(&own, &endpoint, now() - 1)),
        ("lasting", sign(&own, &endpoint, now() + 86_400)),
    ] {
        assert_eq!(app.redeem(&code, &[("client_assertion", &assertion)]).await["error"], "invalid_client", "{fault}");
    }
    let assertion = sign(&own, &endpoint, now() + 60);
    access(&app.redeem(&code, &[("client_assertion", &assertion)]).await);
    assert_eq!(app.redeem(&app.code(&[]).await, &[("client_assertion", &assertion)]).await["error"], "invalid_client");
}

#[tokio::test]
async fn a_document_counts_only_at_its_own_plain_address_with_a_name_and_no_secret() {
    let ((_issuer, rig), served) = (start().await, Arc::new(parking_lot::Mutex::new((200, Value::Null))));
    let shared = served.clone();
    let site = serve_app(axum::Router::new().fallback(move || {
        let (status, document) = shared.lock().clone();
        let status = http::StatusCode::from_u16(status).unwrap();
        std::future::ready((status, [("cache-control", "no-store")], document.to_string()).into_response())
    }))
    .await;
    let app = App::register(&rig.url, "App", "none").await;
    for (path, status, (key, value), expected) in [
        ("/app", 200, ("logo_uri", Value::Null), 200),
        ("/app", 200, ("client_id", json!("https://other.example.com/app")), 400),
        ("/app", 200, ("client_name", Value::Null), 400),
        ("/app", 200, ("token_endpoint_auth_method", json!("client_secret_post")), 400),
        ("/app", 404, ("logo_uri", Value::Null), 503),
        ("/", 200, ("logo_uri", Value::Null), 400),
        ("/other/../app", 200, ("logo_uri", Value::Null), 400),
        ("/app#part", 200, ("logo_uri", Value::Null), 400),
    ] {
        let id = format!("{site}{path}");
        let mut document = json!({ "client_id": id, "client_name": "App", "redirect_uris": [REDIRECT] });
        document[key] = value;
        *served.lock() = (status, document);
        assert_eq!(Browser::default().open(&app.link(&[("client_id", &id)])).await.status, expected, "{path} {key}");
    }
}

#[tokio::test]
async fn the_token_endpoint_answers_with_oauths_statuses_and_to_pages_of_any_origin() {
    let (_issuer, rig) = start().await;
    let (app, url) = (App::register(&rig.url, "App", "none").await, format!("{}/oauth/token", origin(&rig.url)));
    for (id, status) in [("nobody", 401), (app.registration["client_id"].as_str().unwrap(), 400)] {
        let reply = Raw::post(&url, form(&[("client_id", id), ("grant_type", "refresh_token")])).send().await;
        assert_eq!((reply.status, reply.headers.contains_key("www-authenticate")), (status, status == 401));
    }
    let preflight = Raw::new("OPTIONS", &url).header("origin", "https://app.example.com").send().await;
    assert!(preflight.status == 200 && preflight.headers["access-control-allow-origin"] == "*");
}
