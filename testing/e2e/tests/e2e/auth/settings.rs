//! Each key of `[auth]` and of an upstream's `auth` changes what the gateway does.

use super::issuer::Issuer;
use super::*;
use crate::transports::http_client::with_tls;

const RESOURCE: &str = "https://mcp.example/mcp";

#[tokio::test]
async fn g12_which_tokens_are_accepted() {
    let (issuer, other) = (Issuer::start().await, Issuer::start().await);
    let (secure, pem) = with_tls(&other.url, "http/1.1").await;
    let (_dir, ca) = file("ca.pem", &pem);
    let opaque = json!({ "active": true, "sub": "ada", "aud": RESOURCE });
    issuer.state().opaque.insert("ours".into(), opaque.clone());
    other.state().opaque.insert("theirs".into(), opaque);
    let (usual, foreign) =
        (issuer.token(RESOURCE, json!({ "scope": "admin" })), other.token(RESOURCE, json!({ "iss": issuer.url })));
    let asking = "introspection.client_id = \"a\"\nintrospection.client_secret = \"b\"\n";
    let behind_tls = format!("jwks_url = {:?}\n", secure.replace("/mcp", "/keys"));
    for (base, setting, token, without, with) in [
        ("", "audiences = [\"api\"]".into(), &*issuer.token("api", json!({})), 401, 200),
        ("", "algorithms = [\"RS256\"]".into(), &usual, 200, 401),
        ("", format!("jwks_url = \"{}/keys\"", other.url), &foreign, 401, 200),
        (&behind_tls, format!("ca = {ca:?}"), &foreign, 503, 200),
        ("", "scopes = [\"read\"]".into(), &usual, 200, 403),
        ("scopes = [\"read\"]\n", "implies.admin = [\"read\"]".into(), &usual, 403, 200),
        ("", asking.into(), "ours", 401, 200),
        (asking, format!("introspection.url = \"{}/introspect\"", other.url), "theirs", 401, 200),
        (
            "scopes = [\"read\"]\nkeys.a.key = \"0123456789abcdef\"\n",
            "keys.a.scopes = [\"read\"]".into(),
            "0123456789abcdef",
            403,
            200,
        ),
    ] {
        for (setting, expected) in [("", without), (&*setting, with)] {
            let rig =
                gateway(&format!("[auth]\nresource = {RESOURCE:?}\nissuer = {:?}\n{base}{setting}", issuer.url)).await;
            let list =
                Raw::modern(&rig.url, "tools/list", json!({})).header("authorization", &format!("Bearer {token}"));
            assert_eq!(list.send().await.status, expected, "{base}{setting}");
        }
    }
}

#[tokio::test]
async fn g12_how_the_gateway_gets_its_own_token() {
    let issuer = Issuer::start().await;
    let upstream = guarded(|auth| auth.issuer(&issuer.url)).await;
    let (_dir, key) =
        file("key.pem", &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem());
    let start = async |settings: &str| {
        let auth = format!(
            "[upstreams.up.auth]\ngrant = \"client_credentials\"\nissuer = {:?}\nclient_id = \"me\"\n",
            issuer.url
        );
        let rig = gateway(&(by_url("up", &upstream) + &auth + settings)).await;
        rig.gateway.started().await;
        rig.status(0)
    };
    says(start("client_secret = \"it\"").await, &["up ("]);
    let (headers, form) = issuer.state().last_request.clone();
    assert!(
        headers["authorization"] == "Basic bWU6aXQ=" && !headers.contains_key("dpop") && !form.contains_key("scope")
    );

    start(&format!("private_key = {key:?}\nalgorithm = \"ES256\"\nkey_id = \"k1\"\nscopes = [\"write\"]\ndpop = true"))
        .await;
    let (headers, form) = issuer.state().last_request.clone();
    let assertion = jsonwebtoken::decode_header(&form["client_assertion"]).unwrap();
    assert_eq!((assertion.alg, assertion.kid.as_deref()), (jsonwebtoken::Algorithm::ES256, Some("k1")));
    assert!(form["scope"] == "write" && headers.contains_key("dpop"));

    // The same provider, at an address that the config does not name. `localhost` would count as named.
    issuer.state().token_endpoint = Some(issuer.url.replace("127.0.0.1", "0.0.0.0") + "/token");
    says(start("client_secret = \"it\"").await, &["down", "allow_private"]);
    says(start("client_secret = \"it\"\nallow_private = true").await, &["up ("]);
}
