//! Operators and approvers who sign in, and the admin listener's TLS.

use toolbus::toolkit::WebClient;

use super::browser::*;
use super::issuer::Issuer;
use super::*;

#[tokio::test]
async fn claims_name_approvers_and_none_approves_their_own_call() {
    let (issuer, upstream, port) = (Issuer::start().await, mock::mock(|_| None).await, daemons::steady_port());
    issuer.state().people.extend(["ada", "bob"].map(|name| (name, json!({ "groups": ["leads"] }))));
    let mut rig = gateway_at_known_url(&format!(
        "{}rules = [{{ effect = \"approve\", role = \"lead\" }}]\nadmin.listen = \"127.0.0.1:{port}\"
        admin.groups.leads = {{ claims.groups = \"leads\", roles = [\"lead\"] }}\n{}",
        with_login(&issuer),
        by_url("up", &upstream.url)
    ))
    .await;
    let (admin, app) =
        (rig.gateway.serve_admin().await.unwrap().unwrap(), App::register(&rig.url, "App", "none").await);
    // The console's pages find the sign-in, and register, at their own origin.
    let metadata = Raw::new("GET", &format!("{admin}/.well-known/oauth-protected-resource")).send().await.json().await;
    assert_eq!(metadata["authorization_servers"], json!([origin(&rig.url)]));
    assert!(App::register(&admin, "Console", "none").await.registration["client_id"].is_string());
    let as_admin = async |name| app.sign_in(&issuer, name, &[("resource", &admin)]).await;
    let (for_tools, ada, bob, eve) =
        (app.sign_in(&issuer, "ada", &[]).await, as_admin("ada").await, as_admin("bob").await, as_admin("eve").await);
    let ask = async |verb, path: &str, tokens: &Value| {
        Raw::new(verb, &format!("{admin}{path}"))
            .header("authorization", &format!("Bearer {}", access(tokens)))
            .send()
            .await
    };
    assert_eq!(ask("GET", "/approvals", &for_tools).await.status, 401);
    assert_eq!(raw_call(&rig.url, "up__one", access(&ada)).send().await.status, 401);
    assert_eq!(ask("GET", "/approvals", &eve).await.status, 403);
    assert_eq!(ask("GET", "/connections", &bob).await.status, 403);

    let caller = client(MODERN).connect(bearing(&rig.url, access(&for_tools))).await.unwrap();
    let deciding = async {
        let id =
            async || ask("GET", "/approvals", &bob).await.json().await["approvals"][0]["id"].as_str().map(String::from);
        eventually(async || id().await.is_some()).await;
        let path = format!("/approvals/{}/approve", id().await.unwrap());
        says(ask("POST", &path, &ada).await.text().await, &["someone else must approve"]);
        assert_eq!(ask("POST", &path, &bob).await.json().await["decided_by"], "bob");
    };
    assert_eq!(tokio::join!(call(&caller, "up__one", json!({})), deciding).0, "one");
}

#[tokio::test]
async fn beyond_loopback_the_admin_listener_needs_tls_or_a_proxy() {
    says(parse("admin.listen = \"0.0.0.0:8081\"").err().unwrap(), &["[admin.tls]", "behind_proxy"]);
    assert!(parse("admin = { listen = \"0.0.0.0:8081\", behind_proxy = true }").is_ok());

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let ((_a, chain), (_b, key)) =
        (file("chain.pem", &made.cert.pem()), file("key.pem", &made.signing_key.serialize_pem()));
    let mut rig =
        gateway(&format!("admin = {{ listen = \"127.0.0.1:0\", tls = {{ certificate = {chain:?}, key = {key:?} }} }}"))
            .await;
    let url = rig.gateway.serve_admin().await.unwrap().unwrap();
    let _silent = tokio::net::TcpStream::connect(url.strip_prefix("https://").unwrap()).await.unwrap();
    let request = http::Request::get(format!("{url}/approvals")).body(Default::default()).unwrap();
    assert_eq!(WebClient::default().extra_ca(made.cert.pem()).send(request, 4096).await.unwrap().status(), 401);
}
