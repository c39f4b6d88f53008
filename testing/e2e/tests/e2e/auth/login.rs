//! The gateway, or a server, as the authorization server that clients see.

use toolbus::auth::{Credentials, Login};

use super::browser::*;
use super::issuer::{Issuer, now};
use super::*;

async fn start(more: &str) -> (Issuer, Rig, App) {
    let (issuer, upstream) = (Issuer::start().await, mock::mock(|_| None).await);
    let rig = gateway_at_known_url(&format!("{}{more}\n{}", with_login(&issuer), by_url("up", &upstream.url))).await;
    let app = App::register(&rig.url, "<b>Editor</b>", "none").await;
    (issuer, rig, app)
}

async fn status(rig: &Rig, token: &str) -> u16 {
    raw_call(&rig.url, "up__one", token).send().await.status
}

#[tokio::test]
async fn a_server_signs_in_a_client_that_knows_only_its_url() {
    let issuer = Issuer::start().await;
    let url =
        guarded(|auth| auth.issuer(&issuer.url).login(Login::new(Credentials::secret("toolbus", "hush-hush")))).await;
    for era in ERAS {
        let user = OAuth::authorization_code(async |link: String| {
            let browser = Browser::default();
            assert_eq!(browser.press(&browser.open(&link).await, "allow", &[]).await.status, 200);
            Ok(())
        });
        call_100_times(&client(era).connect(Http::new(&url).auth(user)).await.unwrap(), "whoami").await;
    }
    assert_eq!((issuer.count("/register"), issuer.count("authorization_code")), (0, 2));
}

#[tokio::test]
async fn the_consent_page_names_the_client_and_works_only_in_its_own_browser() {
    let (issuer, _rig, app) = start("").await;
    let (own, victim) = (Browser::default(), Browser::default());
    let page = own.open(&app.link(&[("state", "a&b")])).await;
    says(&page.html, &["&#60;b&#62;Editor", REDIRECT]);
    assert_eq!(issuer.count("/authorize"), 0);
    says(victim.press(&page, "allow", &[]).await.html, &["another browser"]);
    let to_provider = own.press_until(&page, "allow", &[], &issuer.url).await.url;
    says(victim.open(&to_provider).await.html, &["another browser"]);
    let denied = own.press(&page, "deny", &[]).await;
    assert_eq!([denied.param("error"), denied.param("state")], ["access_denied", "a&b"]);
    assert_eq!(issuer.count("authorization_code"), 0);
}

#[tokio::test]
async fn a_request_that_is_not_as_registered_sends_the_browser_nowhere() {
    let (_issuer, _rig, app) = start("").await;
    for (change, word) in [
        (("redirect_uri", "https://app.example.com/back/../elsewhere"), "redirect_uri"),
        (("code_challenge_method", "plain"), "S256"),
        (("resource", "https://other.example.com/mcp"), "resource"),
        (("client_id", "nobody"), "not registered"),
        (("state", &"x".repeat(2000)), "1024 bytes"),
        (("scope", &"x".repeat(2000)), "1024 bytes"),
    ] {
        let page = Browser::default().open(&app.link(&[change])).await;
        assert!(page.status == 400 && page.html.contains(word), "{page:?}");
    }
}

#[tokio::test]
async fn a_clients_document_is_not_fetched_from_a_private_address() {
    let (_issuer, _rig, app) = start("").await;
    let private = mock::mock(|_| None).await;
    says(Browser::default().open(&app.link(&[("client_id", &private.url)])).await.html, &["public address"]);
    assert!(private.seen("GET").is_empty());
}

#[tokio::test]
async fn a_code_works_once_and_only_as_it_was_asked_for() {
    let (issuer, rig, app) = start("").await;
    let (code, other) = (app.code(&[]).await, App::register(&rig.url, "Other", "none").await);
    assert_eq!(other.redeem(&code, &[]).await["error"], "invalid_grant");
    for change in [("redirect_uri", "https://app.example.com/other"), ("code_verifier", "another")] {
        assert_eq!(app.redeem(&code, &[change]).await["error"], "invalid_grant");
    }
    assert_eq!(app.redeem(&code, &[("resource", "https://other.example.com/mcp")]).await["error"], "invalid_target");
    let tokens = app.redeem(&code, &[("resource", &rig.url)]).await;
    assert_eq!(status(&rig, access(&tokens)).await, 200);
    assert!(issuer.state().issued.iter().all(|token| !tokens.to_string().contains(token)));
    assert_eq!(app.redeem(&code, &[]).await["error"], "invalid_grant");
    assert_eq!(status(&rig, access(&tokens)).await, 401);
}

#[tokio::test]
async fn refreshes_may_race_and_an_older_refresh_token_ends_the_sign_in() {
    let (issuer, rig, app) = start("").await;
    let first = app.sign_in(&issuer, "ada", &[]).await;
    let racing = futures_util::future::join_all((0..8).map(|_| app.refresh(&first))).await;
    assert!(
        racing.iter().all(
            |it| it["refresh_token"] == racing[0]["refresh_token"] && it["refresh_token"] != first["refresh_token"]
        )
    );
    assert_eq!(issuer.count("refresh_token"), 1);
    issuer.state().is_down = true;
    assert_eq!(app.refresh(&racing[0]).await["error"], "temporarily_unavailable");
    issuer.state().is_down = false;
    let third = app.refresh(&racing[0]).await;
    assert_eq!(status(&rig, access(&third)).await, 200);
    assert_eq!(app.refresh(&first).await["error"], "invalid_grant");
    assert_eq!(
        (status(&rig, access(&third)).await, &app.refresh(&third).await["error"]),
        (401, &json!("invalid_grant"))
    );
}

#[tokio::test]
async fn a_refresh_brings_new_groups_and_ends_for_someone_who_has_left() {
    let (issuer, rig, app) =
        start("toolsets.all = [\"*\"]\ngroups.eng = { claims.groups = \"eng\", toolsets = [\"all\"] }").await;
    let tools = async |tokens: &Value| {
        tool_names(&client(MODERN).connect(bearing(&rig.url, access(tokens))).await.unwrap()).await
    };
    let tokens = app.sign_in(&issuer, "bob", &[]).await;
    assert_eq!(tools(&tokens).await, [""; 0]);
    issuer.state().people.insert("bob", json!({ "groups": ["eng"] }));
    let tokens = app.refresh(&tokens).await;
    assert_eq!(tools(&tokens).await, ["up__one"]);
    issuer.state().people.insert("bob", Value::Null);
    assert_eq!(app.refresh(&tokens).await["error"], "invalid_grant");
    assert_eq!(status(&rig, access(&tokens)).await, 401);
}

#[tokio::test]
async fn a_confidential_client_needs_its_secret_and_can_revoke() {
    let (_issuer, rig, _) = start("").await;
    let app = App::register(&rig.url, "Site", "client_secret_post").await;
    let (code, secret) = (app.code(&[]).await, ("client_secret", app.registration["client_secret"].as_str().unwrap()));
    assert_eq!(app.redeem(&code, &[]).await["error"], "invalid_client");
    let tokens = app.redeem(&code, &[secret]).await;
    assert_eq!(status(&rig, access(&tokens)).await, 200);
    app.post("revoke", &[secret, ("token", access(&tokens))]).await;
    assert_eq!(status(&rig, access(&tokens)).await, 401);
}

#[tokio::test]
async fn the_providers_own_tokens_work_and_those_of_another_gateway_do_not() {
    let ((issuer, rig, _), (other_issuer, _other, other_app)) = (start("").await, start("").await);
    assert_eq!(status(&rig, &issuer.token(&rig.url, json!({}))).await, 200);
    assert_eq!(status(&rig, &issuer.token("https://other.example.com/mcp", json!({}))).await, 401);
    assert_eq!(status(&rig, access(&other_app.sign_in(&other_issuer, "ada", &[]).await)).await, 401);
    assert_eq!(Raw::post(&format!("{}/oauth/register", origin(&rig.url)), "x".repeat(40_000)).send().await.status, 413);
}

#[tokio::test]
async fn the_claims_that_a_sign_in_needs_are_needed_in_the_providers_own_tokens_too() {
    let (issuer, upstream) = (Issuer::start().await, mock::mock(|_| None).await);
    let auth = with_login(&issuer).replace("client_id", "claims.hd = \"example.com\", client_id");
    let rig = gateway_at_known_url(&(auth + &by_url("up", &upstream.url))).await;
    for (claims, expected) in
        [(json!({ "hd": "example.com" }), 200), (json!({ "hd": "other.com" }), 401), (json!({}), 401)]
    {
        assert_eq!(status(&rig, &issuer.token(&rig.url, claims)).await, expected);
    }
}

#[tokio::test]
async fn a_client_can_be_named_by_its_document_and_use_any_port_on_loopback() {
    let site = mock::mock(|seen| {
        let id = format!("http://{}/mcp", seen.headers["host"].to_str().unwrap());
        let document = json!({ "client_id": id, "client_name": "Documented", "redirect_uris": [REDIRECT, "http://127.0.0.1:33418/"] });
        Some(axum::response::IntoResponse::into_response(document.to_string()))
    })
    .await;
    let issuer = Issuer::start().await;
    let rig = gateway_at_known_url(&with_login(&issuer).replace("login = {", "login = { allow_private = true,")).await;
    let mut app = App::register(&rig.url, "App", "none").await;
    app.registration["client_id"] = json!(site.url);
    let open = async |redirect| Browser::default().open(&app.link(&[("redirect_uri", redirect)])).await;
    says(open("http://127.0.0.1:5000/").await.html, &["Documented", &site.url]);
    assert_eq!(open("http://127.0.0.1:5000/other").await.status, 400);
    access(&app.refresh(&app.sign_in(&issuer, "ada", &[]).await).await);
    assert_eq!(site.seen("GET").len(), 1);

    let disguised = json!({ "redirect_uris": ["https://:mcp.example.com@other.example.com/"] });
    let answer = Raw::post(&format!("{}/oauth/register", origin(&rig.url)), disguised).send().await;
    assert_eq!(answer.json().await["error"], "invalid_redirect_uri");
}

#[tokio::test]
async fn the_provider_is_asked_only_for_scopes_that_the_config_names() {
    let (issuer, rig, app) = start("tools.\"up/one\".scopes = [\"write\"]").await;
    assert_eq!(status(&rig, access(&app.sign_in(&issuer, "ada", &[]).await)).await, 403);
    assert_eq!(status(&rig, access(&app.sign_in(&issuer, "ada", &[("scope", "api://other/all")]).await)).await, 403);
    let tokens = app.sign_in(&issuer, "ada", &[("scope", "write api://other/all")]).await;
    assert_eq!(tokens["scope"], "write");
    assert_eq!(issuer.state().last_sign_in["scope"], "email openid profile write");
    assert_eq!(status(&rig, access(&tokens)).await, 200);
}

#[tokio::test]
async fn a_wrong_secret_ends_no_sign_in_and_a_new_issuer_gets_no_old_token() {
    let (issuer, rig, app) = start("").await;
    let (tokens, next) = (app.sign_in(&issuer, "ada", &[]).await, Issuer::start().await);
    for (status, body) in [
        (401, r#"{"error":"unauthorized_client"}"#),
        (200, r#"{"error":"incorrect_client_credentials"}"#),
        (403, "<html>"),
    ] {
        issuer.state().refusal = Some((status.try_into().unwrap(), body));
        assert_eq!(app.refresh(&tokens).await["error"], "temporarily_unavailable", "{body}");
    }
    let browser = Browser::default();
    assert_eq!(browser.press(&browser.open(&app.link(&[])).await, "allow", &[]).await.param("error"), "server_error");
    issuer.state().refusal = None;
    let tokens = app.refresh(&tokens).await;
    assert_eq!(status(&rig, access(&tokens)).await, 200);
    rig.reload(&with_login(&next).replace("URL", &rig.url));
    assert_eq!(
        (status(&rig, access(&tokens)).await, &app.refresh(&tokens).await["error"]),
        (401, &json!("invalid_grant"))
    );
    assert_eq!(next.count("refresh_token"), 0);
}

#[tokio::test]
async fn only_its_own_application_refreshes_or_revokes_a_sign_in_and_only_with_the_real_token() {
    let (issuer, rig, app) = start("").await;
    let (tokens, other) = (app.sign_in(&issuer, "ada", &[]).await, App::register(&rig.url, "Other", "none").await);
    let real = tokens["refresh_token"].as_str().unwrap();
    let (session, digest) = real.rsplit_once('.').unwrap();
    let of_next = format!("{}.2.{digest}", session.strip_suffix(".1").unwrap());
    for (sender, token) in [(&other, real), (&app, &format!("{session}.made-up")), (&app, &of_next)] {
        assert_eq!(sender.refresh(&json!({ "refresh_token": token })).await["error"], "invalid_grant");
        sender.post("revoke", &[("token", token)]).await;
    }
    other.post("revoke", &[("token", access(&tokens))]).await;
    let tokens = app.refresh(&tokens).await;
    app.post("revoke", &[("token", tokens["refresh_token"].as_str().unwrap())]).await;
    assert_eq!(status(&rig, access(&tokens)).await, 401);
}

#[tokio::test]
async fn a_sign_in_for_one_endpoint_works_at_no_other() {
    let (issuer, rig, app) = start("endpoints = { a.upstream = \"up\", b.upstream = \"up\" }").await;
    let [a, b] = ["a", "b"].map(|name| format!("{}/{name}", rig.url));
    let code = app.code(&[("resource", &a)]).await;
    assert_eq!(app.redeem(&code, &[("resource", &b)]).await["error"], "invalid_target");
    let (narrow, wide) = (app.redeem(&code, &[]).await, app.sign_in(&issuer, "ada", &[]).await);
    for (tokens, url, expected) in [(&narrow, &a, 200), (&narrow, &b, 401), (&narrow, &rig.url, 401), (&wide, &b, 200)]
    {
        assert_eq!(raw_call(url, "one", access(tokens)).send().await.status, expected, "{url}");
    }
}

#[tokio::test]
async fn nobody_is_signed_in_by_an_id_token_of_another_sign_in_application_or_person() {
    let issuer = Issuer::start().await;
    issuer.state().metadata = json!({ "userinfo_endpoint": format!("{}/userinfo", issuer.url) });
    let rig = gateway_at_known_url(&with_login(&issuer)).await;
    let (app, browser) = (App::register(&rig.url, "App", "none").await, Browser::default());
    let sign_in = async |of_id_token: Value, subject: &str| {
        issuer.state().people.insert("ada", of_id_token);
        issuer.state().user_info = Some(json!({ "sub": subject }));
        browser.press(&browser.open(&app.link(&[])).await, "allow", &[]).await
    };
    for fault in [json!({ "nonce": "another" }), json!({ "aud": "another" }), json!({ "exp": now() - 600 })] {
        assert_eq!(sign_in(fault.clone(), "ada").await.param("error"), "server_error", "{fault}");
    }
    assert_eq!(sign_in(json!({}), "eve").await.param("error"), "server_error");
    access(&app.redeem(&sign_in(json!({}), "ada").await.param("code"), &[]).await);
}

#[tokio::test]
async fn the_providers_refusal_reaches_the_application_and_our_own_pages_lead_only_to_a_path() {
    let (issuer, rig, app) = start("").await;
    let browser = Browser::default();
    let state =
        browser.press_until(&browser.open(&app.link(&[])).await, "allow", &[], &issuer.url).await.param("state");
    let at = |path: &str, query: &[(&str, &str)]| format!("{}/oauth/{path}?{}", origin(&rig.url), form(query));
    let refused = browser.open(&at("callback", &[("state", &state), ("error", "access_denied")])).await;
    assert_eq!(refused.param("error"), "access_denied");
    says(browser.open(&at("login", &[("next", "elsewhere")])).await.html, &["must be a path"]);
}

#[tokio::test]
async fn a_sign_in_that_one_replica_has_revoked_ends_at_the_other() {
    let (issuer, folder) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let config = format!("store = \"sqlite://{}/store.db\"\n{}", folder.path().display(), with_login(&issuer));
    let first = gateway_at_known_url(&config).await;
    let second = gateway(&config.replace("URL", &first.url)).await;
    let app = App::register(&first.url, "App", "none").await;
    let tokens = app.sign_in(&issuer, "ada", &[]).await;
    assert_ne!(status(&second, access(&tokens)).await, 401);
    app.post("revoke", &[("token", access(&tokens))]).await;
    eventually(async || status(&second, access(&tokens)).await == 401).await;
}
