//! The gateway as a resource server, and as the client of protected upstreams.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::issuer::Issuer;
use super::*;

#[tokio::test]
async fn g7_each_caller_reaches_the_upstream_as_themselves_and_gets_their_own_catalog() {
    for era in ERAS {
        let issuer = Issuer::start().await;
        let upstream = guarded(|auth| auth.issuer(&issuer.url)).await;
        let rig = gateway_at_known_url(&format!(
            "auth = {{ resource = \"URL\", issuer = {0:?} }}\n{1}versions = \"{era}\"\nlists_by_caller = true
            auth = {{ grant = \"token_exchange\", issuer = {0:?}, client_id = \"gateway\", client_secret = \"secret\" }}",
            issuer.url,
            by_url("up", &upstream),
        ))
        .await;
        for (name, sees_private) in [("ada", true), ("bob", false), ("ada", true)] {
            let token = issuer.token(&rig.url, json!({ "sub": name }));
            let client = client(era).connect(bearing(&rig.url, &token)).await.unwrap();
            assert_eq!(tool_names(&client).await.contains(&"up__private".into()), sees_private);
            assert_eq!(call(&client, "up__whoami", json!({})).await, name);
            assert_eq!(client.call_tool("up__private", ()).await.is_ok(), sees_private);
        }
        assert_eq!(issuer.count("token-exchange"), 2);

        let narrower = issuer.token(&rig.url, json!({ "sub": "ada", "scope": "other" }));
        let client = client(era).connect(bearing(&rig.url, &narrower)).await.unwrap();
        assert_eq!(call(&client, "up__whoami", json!({})).await, "ada");
        assert_eq!(issuer.count("token-exchange"), 3, "a token with other scopes is exchanged on its own");
    }
}

#[tokio::test]
async fn scopes_and_claims_come_from_the_config() {
    let issuer = Issuer::start().await;
    let upstream = guarded(|auth| auth.issuer(&issuer.url)).await;
    let rig = gateway_at_known_url(&format!(
        "auth = {{ resource = \"URL\", issuer = {0:?}, keys.robot = {{ key = \"0123456789abcdef\" }} }}\n{1}
        auth = {{ grant = \"client_credentials\", issuer = {0:?}, client_id = \"gateway\", client_secret = \"secret\" }}
        claims = {{ groups = \"staff\" }}\n[tools.\"up/write\"]\nscopes = [\"edit\"]",
        issuer.url,
        by_url("up", &upstream),
    ))
    .await;
    let staff = |scope: &str| issuer.token(&rig.url, json!({ "groups": ["staff"], "scope": scope }));
    for era in ERAS {
        let robot = client(era).connect(bearing(&rig.url, "0123456789abcdef")).await.unwrap();
        assert_eq!(tool_names(&robot).await, [""; 0]);
        says(robot.call_tool("up__whoami", ()).await.unwrap_err(), &["there is no tool named"]);
        let editor = client(era).connect(bearing(&rig.url, &staff("edit"))).await.unwrap();
        assert_eq!(call(&editor, "up__whoami", json!({})).await, "service");
        assert_eq!(call(&editor, "up__write", json!({})).await, "written");
    }
    let reply = raw_call(&rig.url, "up__write", &staff("")).send().await;
    assert_eq!(reply.status, 403);
    says(reply.headers["www-authenticate"].to_str().unwrap(), &["scope=\"edit\""]);
}

#[tokio::test]
async fn login_prints_the_url_and_the_gateway_uses_the_saved_token() {
    let (issuer, dir) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let upstream = guarded(|auth| auth.issuer(&issuer.url)).await;
    let mut command = tokio::process::Command::new(GATEWAY);
    command.args(["login", &upstream]).env("TOOLBUS_TOKENS", dir.path()).env("BROWSER", "true");
    // The second time a token is saved already, and the user is asked all the same.
    for _ in 0..2 {
        let mut login = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut lines, mut printed) = (BufReader::new(login.stderr.take().unwrap()).lines(), String::new());
        while let Some(line) = soon(lines.next_line()).await.unwrap() {
            if line.trim().starts_with(&issuer.url) {
                browse(line.trim().into()).await.unwrap();
            }
            printed += &line;
        }
        says(printed, &[&issuer.url, "Signed in. The server lists 3 tools."]);
    }
    let rig =
        gateway(&format!("{}auth = {{ grant = \"login\", tokens = {:?} }}", by_url("up", &upstream), dir.path())).await;
    let client = rig.connect(MODERN).await;
    assert_eq!(call(&client, "up__whoami", json!({})).await, "ada");
}

#[tokio::test]
async fn a_subscription_ends_when_its_token_expires() {
    let issuer = Issuer::start().await;
    let rig = gateway_at_known_url(&format!("auth = {{ resource = \"URL\", issuer = {:?} }}", issuer.url)).await;
    // Only the leeway for the provider's clock is left of it.
    let token = issuer.token(&rig.url, json!({ "exp": super::issuer::now() }));
    let listen = Raw::modern(&rig.url, "subscriptions/listen", json!({ "notifications": {} }));
    let stream = listen.header("authorization", &format!("Bearer {token}")).send().await;
    assert_eq!(stream.status, 200);
    says(soon(stream.text()).await, &["acknowledged"]);
}

#[tokio::test]
async fn the_gateway_terminates_tls() {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (_dir, both) = file("both.pem", &(made.cert.pem() + &made.signing_key.serialize_pem()));
    let upstream = serve(tools()).await;
    let rig =
        gateway(&format!("tls = {{ certificate = {both:?}, key = {both:?} }}\n{}", by_url("up", &upstream.url))).await;
    assert!(rig.url.starts_with("https://"));
    for era in ERAS {
        let client = client(era).connect(Http::new(&rig.url).extra_ca(made.cert.pem())).await.unwrap();
        assert_eq!(tool_names(&client).await, ["up__whoami", "up__write"]);
    }
}

#[tokio::test]
async fn a_subscription_ends_when_a_reload_changes_who_its_caller_is_or_where_they_are() {
    let (issuer, next, upstream) = (Issuer::start().await, Issuer::start().await, mock::mock(|_| None).await);
    let config = format!(
        "auth = {{ resource = \"URL\", issuer = {:?} }}\ntoolsets.all = [\"*\"]\nendpoints.small.toolsets = [\"all\"]
        tenants.acme = {{ claims.sub = \"ada\", toolsets = [\"all\"] }}\n{}",
        issuer.url,
        by_url("up", &upstream.url)
    );
    for (old, new) in [("acme", "globex"), ("small", "large"), (&*issuer.url, &*next.url)] {
        let rig = gateway_at_known_url(&config).await;
        let listen = Raw::modern(&format!("{}/small", rig.url), "subscriptions/listen", json!({ "notifications": {} }));
        let stream =
            listen.header("authorization", &format!("Bearer {}", issuer.token(&rig.url, json!({})))).send().await;
        rig.reload(&config.replace("URL", &rig.url).replace(old, new));
        says(soon(stream.text()).await, &["acknowledged"]);
    }
}

#[tokio::test]
async fn a_key_needs_the_scopes_that_auth_demands_of_everyone() {
    let [full, bare] = ["full", "bare"].map(|name| format!("{name}-0123456789abcdef"));
    let upstream = mock::mock(|_| None).await;
    let keys = format!("keys.full = {{ key = {full:?}, scopes = [\"mcp\"] }}, keys.bare.key = {bare:?}");
    let rig = gateway(&format!("auth = {{ scopes = [\"mcp\"], {keys} }}\n{}", by_url("up", &upstream.url))).await;
    for (key, status) in [(full, 200), (bare, 403)] {
        assert_eq!(raw_call(&rig.url, "up__one", &key).send().await.status, status);
    }
}

#[tokio::test]
async fn the_host_of_the_public_url_is_let_in_without_a_further_setting() {
    let (key, resource) = ("key-0123456789abcdef", "https://mcp.example.com/mcp");
    let rig = gateway(&format!("auth = {{ resource = {resource:?}, keys.ann.key = {key:?} }}")).await;
    let server =
        guarded_by(|_| ResourceServer::new(resource).api_key(key, Principal::new("ann")).build().unwrap()).await;
    for url in [&rig.url, &server] {
        let list = Raw::modern(url, "tools/list", json!({})).header("authorization", &format!("Bearer {key}"));
        for (host, status) in [("mcp.example.com", 200), ("other.example.com", 403)] {
            assert_eq!(list.header("host", host).send().await.status, status, "{host} at {url}");
        }
    }
}
