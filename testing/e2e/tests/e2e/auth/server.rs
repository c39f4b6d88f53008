//! The resource server.

use toolbus::auth::Credentials;

use super::issuer::{Issuer, now};
use super::*;
use crate::support::raw::{initialize, message};

async fn status(url: &str, token: &str) -> u16 {
    raw_call(url, "whoami", token).send().await.status
}

#[tokio::test]
async fn a_bad_token_is_refused_and_the_log_says_why_without_it() {
    let (issuer, other) = (Issuer::start().await, Issuer::start().await);
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let good = issuer.token(&url, json!({}));
    let claims = good.split('.').nth(1).unwrap();
    for (token, why) in [
        (issuer.token(&url, json!({ "exp": now() - 60 })), "it has expired"),
        (issuer.token(&url, json!({ "exp": null })), "it has no expiry"),
        (issuer.token(&url, json!({ "nbf": now() + 600 })), "not valid yet"),
        (issuer.token("https://other.example/mcp", json!({})), "its audience is \"https://other.example/mcp\""),
        (other.token(&url, json!({})), &format!("its issuer is {:?}", other.url)),
        (other.token(&url, json!({ "iss": issuer.url })), "its signature is not by the issuer's key"),
        // The headers are {"alg":"none"} and {"alg":"HS256"}.
        (format!("eyJhbGciOiJub25lIn0.{claims}."), "it is unsigned"),
        (format!("eyJhbGciOiJIUzI1NiJ9.{claims}.AAAA"), "its algorithm HS256"),
        // This one is {"alg":"ES256","crit":["x"]}.
        (format!("eyJhbGciOiJFUzI1NiIsImNyaXQiOlsieCJdfQ.{claims}.AAAA"), "its algorithm ES256, or an extension"),
        ("not-a-token-of-anyone".into(), "neither a known API key nor a JWT"),
    ] {
        let reply = raw_call(&url, "whoami", &token).send().await;
        assert_eq!(reply.status, 401, "{why}");
        says(reply.headers["www-authenticate"].to_str().unwrap(), &["Bearer error=\"invalid_token\""]);
        assert!(!logged(why).is_empty(), "{why}");
        assert_eq!(logged(&token), [""; 0]);
    }
    assert_eq!((status(&url, &good).await, other.count("/keys")), (200, 0));
    // The issuer's clock may be a little ahead.
    assert_eq!(status(&url, &issuer.token(&url, json!({ "nbf": now() + 2 }))).await, 200);
}

#[tokio::test]
async fn challenges_lead_to_the_metadata_and_name_the_scopes() {
    let issuer = Issuer::start().await;
    let url = guarded(|auth| auth.issuer(&issuer.url).scope("read").implies("admin", "write")).await;
    let metadata = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp");
    let reply = Raw::post(&url, initialize(LEGACY)).send().await;
    assert_eq!(reply.status, 401);
    assert_eq!(reply.headers["www-authenticate"], format!("Bearer scope=\"read\", resource_metadata={metadata:?}"));
    let published = Raw::new("GET", &metadata).send().await.json().await;
    assert_eq!((&published["resource"], &published["authorization_servers"]), (&json!(url), &json!([issuer.url])));

    for (granted, tool, needed) in [("", "whoami", "read"), ("read", "write", "read write")] {
        let reply = raw_call(&url, tool, &issuer.token(&url, json!({ "scope": granted }))).send().await;
        assert_eq!(reply.status, 403);
        says(
            reply.headers["www-authenticate"].to_str().unwrap(),
            &["insufficient_scope", &format!("scope={needed:?}")],
        );
    }
    let admin = issuer.token(&url, json!({ "scp": ["read", "admin"] }));
    says(raw_call(&url, "write", &admin).send().await.text().await, &["written"]);
}

#[tokio::test]
async fn what_a_caller_may_never_use_does_not_exist_for_them() {
    let (ada, bob) = ("ada's-0123456789abcdef", "bob's-0123456789abcdef");
    let url = guarded(|auth| auth.api_key(ada, Principal::new("ada")).api_key(bob, Principal::new("bob"))).await;
    for era in ERAS {
        let ada = client(era).connect(bearing(&url, ada)).await.unwrap();
        let bob = client(era).connect(bearing(&url, bob)).await.unwrap();
        assert_eq!(tool_names(&ada).await, ["whoami", "write", "private"]);
        assert_eq!(tool_names(&bob).await, ["whoami", "write"]);
        assert_eq!(call(&ada, "private", json!({})).await, "for ada");
        says(bob.call_tool("private", ()).await.unwrap_err(), &["there is no tool named"]);
        let near_miss = bob.call_tool("privat", ()).await.unwrap_err().to_string();
        assert!(!near_miss.contains("private"), "{near_miss}");
    }
}

#[tokio::test]
async fn a_session_is_its_owners_alone_and_outlives_their_token() {
    let issuer = Issuer::start().await;
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let from = |claims| Raw::post(&url, "").header("authorization", &format!("Bearer {}", issuer.token(&url, claims)));
    let opened = from(json!({})).body(initialize(LEGACY)).send().await;
    let session = opened.headers["mcp-session-id"].to_str().unwrap();
    for (claims, expected) in [(json!({ "sub": "bob" }), 404), (json!({ "jti": "another" }), 200)] {
        let request = from(claims).header("mcp-session-id", session);
        assert_eq!(request.body(message(1, "tools/call", json!({ "name": "whoami" }))).send().await.status, expected);
    }
}

#[tokio::test]
async fn keys_survive_an_outage_and_a_rotation_and_unknown_ones_cause_no_storm() {
    let (issuer, other) = (Issuer::start().await, Issuer::start().await);
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    let started = std::time::Instant::now();
    assert_eq!(status(&url, &issuer.token(&url, json!({}))).await, 200);
    issuer.state().is_down = true;
    assert_eq!(status(&url, &issuer.token(&url, json!({ "jti": "new" }))).await, 200);
    issuer.state().is_down = false;
    for _ in 0..20 {
        other.state().add_key();
        assert_eq!(status(&url, &other.token(&url, json!({ "iss": issuer.url }))).await, 401);
    }
    issuer.state().add_key();
    let rotated = issuer.token(&url, json!({}));
    eventually(async || status(&url, &rotated).await == 200).await;
    assert!(issuer.count("/keys") as u64 <= 1 + started.elapsed().as_secs() / 5);
}

#[tokio::test]
async fn an_opaque_token_is_checked_by_introspection_and_remembered() {
    let issuer = Issuer::start().await;
    let url =
        guarded(|auth| auth.issuer(&issuer.url).introspection(Credentials::secret("server", "secret"), None)).await;
    for (token, audience) in [("ours", &*url), ("theirs", "https://other.example")] {
        issuer.state().opaque.insert(token.into(), json!({ "active": true, "sub": "ada", "aud": audience }));
    }
    for (token, is_active, kind) in [("inactive", false, "access_token"), ("refresh", true, "refresh_token")] {
        let answer = json!({ "active": is_active, "token_type": kind, "sub": "ada", "aud": url });
        issuer.state().opaque.insert(token.into(), answer);
    }
    for (token, expected) in
        [("ours", 200), ("ours", 200), ("theirs", 401), ("revoked", 401), ("inactive", 401), ("refresh", 401)]
    {
        assert_eq!(status(&url, token).await, expected, "{token}");
    }
    assert_eq!(issuer.count("/introspect"), 5);
    issuer.state().is_down = true;
    assert_eq!((status(&url, "ours").await, status(&url, "unseen").await), (200, 503));
}

#[test]
fn a_request_with_two_tokens_or_a_huge_one_has_none() {
    let read = |values: &[&str]| {
        let headers = values.iter().map(|value| (http::header::AUTHORIZATION, value.parse().unwrap())).collect();
        toolbus::auth::bearer(&headers).ok().map(String::from)
    };
    assert_eq!(read(&["Bearer a"]).as_deref(), Some("a"));
    assert_eq!([read(&["Bearer a", "Bearer b"]), read(&[&format!("Bearer {}", "a".repeat(1 << 20))])], [None, None]);
}

#[tokio::test]
async fn a_key_that_the_issuer_has_withdrawn_stops_working() {
    let issuer = Issuer::start().await;
    let url = guarded(|auth| auth.issuer(&issuer.url)).await;
    // A token that has been checked is remembered, so each try takes a new one.
    let mut tokens = Vec::from_iter((0..100).map(|id| issuer.token(&url, json!({ "jti": id.to_string() }))));
    assert_eq!(status(&url, &tokens.pop().unwrap()).await, 200);
    issuer.state().replace_keys();
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(601)).await;
    tokio::time::resume();
    status(&url, &tokens.pop().unwrap()).await;
    eventually(async || issuer.count("/keys") == 2).await;
    eventually(async || status(&url, &tokens.pop().unwrap()).await == 401).await;
}
