//! What each vendor's provider does differently, as its own docs describe it.

use toolbus::auth::{Credentials, Login, Vendor};

use super::browser::*;
use super::issuer::Issuer;
use super::*;

#[tokio::test]
async fn metadata_without_pkce_needs_an_opt_in_except_for_the_gateways_own_login() {
    let issuer = Issuer::start().await;
    issuer.state().metadata = json!({ "code_challenge_methods_supported": null });
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    says(format!("{:#}", client(MODERN).connect(Http::new(&url).auth(user())).await.err().unwrap()), &["assume_pkce"]);
    client(MODERN).connect(Http::new(&url).auth(user().assume_pkce().audience("orders"))).await.unwrap();
    let sent = issuer.state().last_sign_in.clone();
    assert_eq!([&sent["code_challenge_method"], &sent["audience"]], ["S256", "orders"]);
    let rig = gateway_at_known_url(&with_login(&issuer)).await;
    assert!(
        App::register(&rig.url, "App", "none").await.sign_in(&issuer, "ada", &[]).await["access_token"].is_string()
    );
}

#[tokio::test]
async fn entra_gets_no_resource_and_no_prompt_and_exchanges_on_behalf_of() {
    let issuer = Issuer::start().await;
    issuer.state().metadata =
        json!({ "cloud_instance_name": "microsoftonline.com", "scopes_supported": ["offline_access"] });
    // The mock's tokens have the `resource` as their audience.
    let url = guarded(|auth| auth.issuer(&issuer.url).audience("")).await;
    client(MODERN).connect(Http::new(&url).auth(user())).await.unwrap();
    let sent = issuer.state().last_sign_in.clone();
    assert!(
        !sent.contains_key("resource") && !sent.contains_key("prompt") && sent["scope"].contains("offline_access"),
        "{sent:?}"
    );

    let token = issuer.token("gateway", json!({}));
    let exchange = OAuth::token_exchange(&issuer.url, Credentials::secret("me", "hush"), move || {
        std::future::ready(Ok(token.clone()))
    });
    client(MODERN).connect(Http::new(&url).auth(exchange.scope("api://orders/.default"))).await.unwrap();
    let sent = issuer.state().last_request.1.clone();
    assert_eq!(
        [&sent["grant_type"], &sent["requested_token_use"]],
        ["urn:ietf:params:oauth:grant-type:jwt-bearer", "on_behalf_of"]
    );
}

#[tokio::test]
async fn access_tokens_of_entra_and_cognito_are_let_in_and_their_id_tokens_are_not() {
    let issuer = Issuer::start().await;
    let entra = guarded(|auth| auth.issuer(&issuer.url).audience("app").scope("api://app/x")).await;
    let cognito = guarded(|auth| auth.issuer(&issuer.url).audience("app")).await;
    for (url, claims, status) in [
        (&entra, json!({ "tid": "t", "ver": "2.0", "azp": "c", "scp": "x" }), 200),
        (&entra, json!({ "tid": "t", "ver": "2.0", "azp": "c", "roles": ["x"] }), 200),
        (&entra, json!({ "tid": "t", "ver": "2.0", "roles": ["x"] }), 401),
        (&entra, json!({ "roles": ["api://app/x"] }), 403),
        (&cognito, json!({ "aud": null, "client_id": "app", "token_use": "access" }), 200),
        (&cognito, json!({ "aud": null, "client_id": "other", "token_use": "access" }), 401),
        (&cognito, json!({ "token_use": "id" }), 401),
        (&cognito, json!({ "nonce": "n" }), 401),
        (&cognito, json!({ "azp": "app" }), 401),
        (&cognito, json!({ "auth_time": 1 }), 401),
        (&cognito, json!({ "auth_time": 1, "scope": "x" }), 200),
    ] {
        assert_eq!(
            raw_call(url, "whoami", &issuer.token("app", claims.clone())).send().await.status,
            status,
            "{claims}"
        );
    }
}

#[tokio::test]
async fn okta_gets_an_assertion_for_its_token_endpoint() {
    let issuer = Issuer::start().await;
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
    for (vendor, audience) in [(Vendor::Okta, format!("{}/token", issuer.url)), (Vendor::Standard, issuer.url.clone())]
    {
        let oauth = OAuth::client_credentials(Credentials::private_key("me", key.as_bytes(), "ES256", None).unwrap());
        client(MODERN).connect(Http::new(&url).auth(oauth.issuer(&issuer.url).vendor(vendor))).await.unwrap();
        let claims: Value =
            jsonwebtoken::dangerous::insecure_decode_claims(&issuer.state().last_request.1["client_assertion"])
                .unwrap();
        assert_eq!(claims["aud"], audience);
    }
}

#[tokio::test]
async fn keycloaks_nested_claims_flags_and_lists_match() {
    let (issuer, upstream) = (Issuer::start().await, mock::mock(|_| None).await);
    let rig = gateway_at_known_url(&format!(
        "auth = {{ resource = \"URL\", issuer = {:?}, tenant_claim = \"organization\" }}\ntoolsets.all = [\"*\"]
        tenants.acme.toolsets = [\"all\"]\n{}claims = {{ \"realm_access.roles\" = \"eng\", email_verified = true }}",
        issuer.url,
        by_url("up", &upstream.url)
    ))
    .await;
    for (is_verified, count) in [(true, 1), (false, 0)] {
        let claims = json!({ "organization": ["other", "acme"], "realm_access": { "roles": ["eng"] }, "email_verified": is_verified });
        let client = client(MODERN).connect(bearing(&rig.url, &issuer.token(&rig.url, claims))).await.unwrap();
        assert_eq!(tool_names(&client).await.len(), count);
    }
}

#[tokio::test]
async fn an_issuer_on_another_origin_works_once_it_is_named() {
    let (alias, issuer) = (Issuer::start().await, Issuer::start().await);
    alias.state().metadata = json!({ "issuer": issuer.url });
    let (published, name) = (alias.url.clone(), &issuer.url);
    let server = mock::mock(move |seen| match seen.headers.get("host").filter(|_| seen.method == "GET") {
        Some(host) => {
            let metadata = json!({ "resource": format!("http://{}", host.to_str().unwrap()), "authorization_servers": [published] });
            Some(axum::response::IntoResponse::into_response(metadata.to_string()))
        }
        None => mock::status(401).filter(|_| !seen.headers.contains_key("authorization")),
    })
    .await;
    let connect = async |oauth: OAuth| {
        client(LEGACY).connect(Http::new(&server.url).auth(oauth)).await.map_err(|error| format!("{error:#}"))
    };
    says(connect(user()).await.err().unwrap(), &[name, "set `issuer`"]);
    connect(user().issuer(name)).await.unwrap();
    assert_eq!((alias.count("/authorize"), issuer.count("/authorize")), (0, 1));
}

#[tokio::test]
async fn a_trailing_slash_in_the_issuer_is_shown_beside_the_real_name() {
    let issuer = Issuer::start().await;
    let (url, slashed) = (guarded(|auth| auth.issuer(&issuer.url)).await, format!("{}/", issuer.url));
    let error = client(MODERN).connect(Http::new(&url).auth(user().issuer(&slashed))).await.err().unwrap();
    says(format!("{error:#}"), &[&format!("{slashed:?}"), &format!("{:?}", issuer.url)]);
}

#[tokio::test]
async fn google_is_asked_for_offline_access_and_only_the_companys_domain_gets_in() {
    let issuer = Issuer::start().await;
    issuer.state().people.insert("ada", json!({ "hd": "example.com" }));
    let config =
        with_login(&issuer).replace("login = {", "provider = \"google\", login = { claims.hd = \"example.com\",");
    let rig = gateway_at_known_url(&config).await;
    let (app, browser) = (App::register(&rig.url, "App", "none").await, Browser::default());
    access(&app.refresh(&app.sign_in(&issuer, "ada", &[]).await).await);
    let sent = issuer.state().last_sign_in.clone();
    assert_eq!([&sent["access_type"], &sent["prompt"], &sent["scope"]], ["offline", "consent", "email openid profile"]);
    issuer.state().at_keyboard = Some("eve");
    says(browser.press(&browser.open(&app.link(&[])).await, "allow", &[]).await.html, &["not let in"]);
}

#[tokio::test]
async fn github_names_a_person_by_its_api_and_its_rate_limit_ends_no_sign_in() {
    use axum::extract::RawQuery;
    use axum::routing::{get, post};

    let orgs = Arc::new(parking_lot::Mutex::new((http::StatusCode::OK, r#"[{"login":"acme"}]"#)));
    let (listed, back) = (orgs.clone(), async |RawQuery(query): RawQuery| {
        let query = BTreeMap::from_iter(url::form_urlencoded::parse(query.as_ref().unwrap().as_bytes()).into_owned());
        axum::response::Redirect::to(&format!("{}?code=1&state={}", query["redirect_uri"], query["state"]))
    });
    let user = Arc::new(parking_lot::Mutex::new((http::StatusCode::OK, r#"{"id":7,"login":"ada","email":null}"#)));
    let named = user.clone();
    let github = axum::Router::new()
        .route("/login/oauth/authorize", get(back))
        .route(
            "/login/oauth/access_token",
            post(r#"{"access_token":"gho_1","token_type":"bearer","scope":"read:org,read:user"}"#),
        )
        .route("/api/v3/user", get(move || std::future::ready(*named.lock())))
        .route("/api/v3/user/orgs", get(move || std::future::ready(*listed.lock())));
    let login = Login::new(Credentials::secret("toolbus", "hush-hush")).claim("orgs", "acme");
    let github = serve_app(github).await;
    let url = guarded(|auth| auth.issuer(&github).vendor(Vendor::GitHub).login(login)).await;
    let app = App::register(&url, "App", "none").await;
    let tokens = app.redeem(&app.code(&[]).await, &[]).await;
    assert_eq!(
        call(&client(MODERN).connect(bearing(&url, access(&tokens))).await.unwrap(), "whoami", json!({})).await,
        "7"
    );
    *orgs.lock() = (http::StatusCode::FORBIDDEN, r#"{"message":"API rate limit exceeded"}"#);
    assert_eq!(app.refresh(&tokens).await["error"], "temporarily_unavailable");
    *orgs.lock() = (http::StatusCode::OK, "[]");
    assert_eq!(app.refresh(&tokens).await["error"], "invalid_grant");

    *orgs.lock() = (http::StatusCode::OK, r#"[{"login":"acme"}]"#);
    let tokens = app.redeem(&app.code(&[]).await, &[]).await;
    *user.lock() = (http::StatusCode::UNAUTHORIZED, r#"{"message":"Bad credentials"}"#);
    assert_eq!(app.refresh(&tokens).await["error"], "invalid_grant");
}

#[test]
fn a_provider_at_which_anyone_has_an_account_needs_a_claim() {
    let config = |more| {
        parse(&format!(
            "auth = {{ resource = \"https://mcp.test/mcp\", issuer = \"https://accounts.google.com\", login = {{ client_id = \"a\"{more} }} }}"
        ))
    };
    says(config("").err().unwrap(), &["`hd`"]);
    assert!(config(", claims.hd = \"example.com\"").is_ok());
}
