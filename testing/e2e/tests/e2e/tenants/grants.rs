//! Who a caller is, and what exists for them.

use super::*;
use crate::auth::gateway_at_known_url;
use crate::auth::issuer::Issuer;

#[tokio::test]
async fn a_key_names_its_tenant_and_what_is_not_granted_does_not_exist() {
    let (a, b) = (serve(sample("a")).await, serve(sample("b")).await);
    // The second key is the SHA-256 of `key("globex")`.
    let rig = gateway(&format!(
        r#"{}{}
        [toolsets]
        reading = ["a/echo", "a/w*", "!a/write", "a/greet"]
        everything = ["b/*"]
        [tenants.acme]
        keys = ["${{GIVES_acme}}-0123456789abcdef"]
        toolsets = ["reading"]
        [tenants.globex]
        keys.robot = "sha256:9e4a05d11693dc3c4cc9c172498e5e565061347ada898a780ffcc24e957bd5d2"
        scopes = ["toolbus:metrics"]
        toolsets = ["everything"]"#,
        by_url("a", &a.url),
        by_url("b", &b.url),
    ))
    .await;
    for era in ERAS {
        let (acme, globex) = (as_tenant(&rig, "acme", era).await, as_tenant(&rig, "globex", era).await);
        assert_eq!(tool_names(&acme).await, ["a__echo", "a__whoami"]);
        assert_eq!(acme.list_prompts().await.unwrap()[0].name, "a__greet");
        assert!(acme.list_resources().await.unwrap().is_empty() && acme.list_templates().await.unwrap().is_empty());
        assert!(!acme.server().instructions.as_ref().unwrap().contains("Ask b"));
        assert_eq!(globex.list_resources().await.unwrap()[0].uri, "note://common");
        assert_eq!(call(&globex, "b__echo", json!({ "text": "x" })).await, "x");
        assert_eq!(acme.read_resource("note://common").await.unwrap_err().kind(), ErrorKind::ResourceNotFound);
    }
    let told = async |tool: &str| raw_call(&rig, "acme", tool, json!({})).refusal().await;
    for (there, absent) in [("a__crash", "a__crush"), ("b__crash", "c__crash")] {
        let (status, code, message) = told(there).await;
        assert_eq!((status, code, message.replace(there, absent)), told(absent).await);
    }
    let reply = raw_call(&rig, "nobody", "a__echo", json!({})).send().await;
    assert_eq!(
        (reply.status, reply.headers["www-authenticate"].to_str().unwrap()),
        (401, "Bearer error=\"invalid_token\"")
    );
    assert_eq!(Raw::modern(&rig.url, "tools/list", json!({})).send().await.status, 401);
    says(rig.metrics(&key("acme")).await, &["toolbus:metrics"]);
    says(rig.metrics(&key("globex")).await, &["tool=\"b__echo\",tenant=\"globex\"} 2"]);
    assert_eq!(tool_names(&*rig.connect_as(Principal::new("in no tenant")).await).await, [""; 0]);
    says(rig.gateway.serve_stdio().await.unwrap_err(), &["[tenants]"]);
}

#[tokio::test]
async fn claims_place_a_token_in_a_tenant() {
    let (issuer, served) = (Issuer::start().await, serve(sample("a")).await);
    let rig = gateway_at_known_url(&format!(
        "auth = {{ resource = \"URL\", issuer = {:?}, tenant_claim = \"org\" }}\n{}{}claims = {{ groups = \"ops\", site = \"eu\" }}\n{}claims.groups = \"ops\"",
        issuer.url,
        by_url("a", &served.url),
        tenant("narrow", &["a/echo"]),
        tenant("wide", &["a/env"]),
    ))
    .await;
    for (claims, expected) in [
        (json!({ "groups": ["staff", "ops"], "site": "eu" }), &["a__echo"][..]),
        (json!({ "groups": "ops" }), &["a__env"]),
        (json!({ "org": "narrow", "groups": "ops" }), &["a__echo"]),
        (json!({ "org": "other", "site": "eu" }), &[]),
    ] {
        let caller = any_client().connect(bearing(&rig.url, &issuer.token(&rig.url, claims))).await.unwrap();
        assert_eq!(tool_names(&caller).await, expected);
    }
    assert_eq!(tool_names(&*as_tenant(&rig, "wide", MODERN).await).await, ["a__env"]);
}

#[tokio::test]
async fn g7_a_tenant_has_its_own_credentials_processes_and_lists() {
    let (common, private) = (serve(sample("common")).await, serve(sample("private")).await);
    let config = [
        by_url("web", &common.url) + "headers = { X-Key = \"common\", X-Team = \"platform\" }\n",
        by_stdio("local", LEGACY) + "isolation = \"shared\"\nenv.KEY = \"common\"\n",
        tenant("acme", &["*"]) + "upstreams.web.headers.x-key = \"acme\"\n",
        "upstreams.local = { env.KEY = \"acme\", idle_timeout = \"300ms\" }\n".into(),
        tenant("globex", &["*"]),
        tenant("initech", &["*"]) + &format!("upstreams.web.url = {:?}\n", private.url),
    ];
    let rig = gateway(&config.concat()).await;
    let [acme, globex, initech] = [
        as_tenant(&rig, "acme", MODERN).await,
        as_tenant(&rig, "globex", MODERN).await,
        as_tenant(&rig, "initech", MODERN).await,
    ];
    let header = async |client: &Client, name: &str| call(client, "web__header", json!({ "name": name })).await;
    assert_eq!([header(&acme, "x-key").await, header(&acme, "x-team").await], ["acme", "platform"]);
    assert_eq!(header(&globex, "x-key").await, "common");
    assert_ne!(header(&initech, "x-key").await, "common", "a tenant's own server gets no common credential");
    says(call(&initech, "web__whoami", json!({})).await, &["private"]);
    assert_eq!(call(&acme, "local__env", json!({ "name": "KEY" })).await, "acme");
    assert_eq!(call(&globex, "local__env", json!({ "name": "KEY" })).await, "common");

    let mut changes = acme.subscribe(SubscriptionFilter::lists()).await.unwrap();
    call(&acme, "local__grow", json!({ "name": "only_for_acme" })).await;
    assert_eq!(next(&mut changes).await, Change::Tools);
    assert_eq!(call(&acme, "local__only_for_acme", json!({})).await, "grown");
    assert!(!tool_names(&globex).await.contains(&"local__only_for_acme".into()));

    let own = pid(&acme, "local__whoami").await;
    drop(changes);
    acme.close().await;
    eventually(async || !is_alive(own)).await;
}

#[tokio::test]
async fn resources_and_their_changes_keep_to_the_grant() {
    let served = serve(sample("a")).await;
    let grant = "[toolsets.some]\ntools = [\"a/touch\"]\nprompts = []\nresources = [\"a/note://by-id/{id}\", \"!a/note://by-id/1/secret\"]\n";
    let rig = gateway(&format!(
        "{}{grant}[tenants.acme]\nkeys = [{:?}]\ntoolsets = [\"some\"]",
        by_url("a", &served.url),
        key("acme")
    ))
    .await;
    for era in ERAS {
        let acme = as_tenant(&rig, "acme", era).await;
        assert_eq!((acme.list_resources().await.unwrap().len(), acme.list_templates().await.unwrap().len()), (0, 1));
        assert!(acme.read_resource("note://by-id/7").await.is_ok());
        for uri in ["note://common", "a://own", "toolbus://a/note://common", "note://by-id/%2e%2e"] {
            assert_eq!(acme.read_resource(uri).await.unwrap_err().kind(), ErrorKind::ResourceNotFound, "{uri}");
        }
        let watched = SubscriptionFilter::new().resource_subscriptions(vec!["note://by-id/1".to_owned()]);
        let mut changes = acme.subscribe(watched).await.unwrap();
        for uri in ["note://by-id/1/secret", "note://by-id/1"] {
            call(&acme, "a__touch", json!({ "uri": uri })).await;
        }
        assert_eq!(next(&mut changes).await, Change::Resource("note://by-id/1".into()));
    }
}

#[tokio::test]
async fn g7_one_tenant_cannot_use_anothers_state() {
    let config = by_stdio("up", LEGACY) + &tenant("acme", &["*"]) + &tenant("globex", &["*"]);
    let rig = gateway(&config).await;
    let retry = question(&rig, "acme", 1).await;
    says(answer(&rig, "globex", &retry).await, &["not issued for this request and caller"]);
    says(answer(&rig, "acme", &retry).await, &["paid 1"]);
}

#[tokio::test]
async fn a_tenants_refused_token_is_not_replaced_by_the_common_one() {
    let issuer = Issuer::start().await;
    let upstream = crate::auth::guarded(|auth| auth.issuer(&issuer.url)).await;
    let grant = format!(
        "auth = {{ grant = \"client_credentials\", issuer = {:?}, client_id = \"gateway\", client_secret = \"secret\" }}\n",
        issuer.url
    );
    let own = "upstreams.up.headers.authorization = \"Bearer revoked\"\n";
    let rig =
        gateway(&(by_url("up", &upstream) + &grant + &tenant("plain", &["*"]) + &tenant("acme", &["*"]) + own)).await;
    assert_eq!(call(&*as_tenant(&rig, "plain", MODERN).await, "up__whoami", json!({})).await, "service");
    says(
        as_tenant(&rig, "acme", MODERN).await.call_tool("up__whoami", ()).await.unwrap_err(),
        &["upstream `up` is not up"],
    );
}

#[tokio::test]
async fn a_tenants_own_server_may_start_slowly_and_an_unset_key_holds_up_no_other() {
    let (dir, _) = file("unused", "");
    let slow = format!("while ! test -e {}/go; do sleep 0.05; done; exec \"$0\"", dir.path().display());
    let config = by_stdio("up", MODERN) + "[toolsets]\nall = [\"*\"]\n[tenants.acme]\ntoolsets = [\"all\"]\n";
    let own = format!(
        "keys = [\"${{UNSET}}\", {:?}]\nupstreams.up = {{ args = {}, max_instances = 1 }}",
        key("acme"),
        json!(["-c", slow, UPSTREAM])
    );
    let rig = gateway(&(config + &own)).await;
    let acme = as_tenant(&rig, "acme", MODERN).await;
    says(acme.call_tool("up__whoami", ()).await.unwrap_err(), &["upstream `up` is not up"]);
    std::fs::write(dir.path().join("go"), "").unwrap();
    eventually(async || acme.call_tool("up__whoami", ()).await.is_ok()).await;
    assert!(acme.read_resource("sample://own").await.is_ok());
}

#[tokio::test]
async fn a_folder_is_read_without_the_files_that_are_not_granted_and_is_cached_for_its_caller_alone() {
    let upstream = mock::mock(|seen| match &*seen.method {
        "initialize" => seen.result(json!({ "protocolVersion": "2025-11-25", "capabilities": { "resources": {} }, "serverInfo": { "name": "files", "version": "1" } })),
        "resources/list" => seen.result(json!({ "resources": [{ "uri": "file:///docs", "name": "docs" }] })),
        "resources/templates/list" => seen.result(json!({ "resourceTemplates": [] })),
        "resources/read" => {
            let contents = ["open", "secret"].map(|name| json!({ "uri": format!("file:///docs/{name}"), "text": name }));
            seen.result(json!({ "contents": contents, "cacheScope": "public", "ttlMs": 1000 }))
        }
        _ => None,
    })
    .await;
    let grant = tenant("acme", &[]).replace("tools = []", r#"resources = ["up/*", "!up/file:///docs/secret"]"#);
    let rig = gateway(&(by_url("up", &upstream.url) + &grant)).await;
    let read =
        Raw::modern(&rig.url, "resources/read", json!({ "uri": "file:///docs" })).header("mcp-name", "file:///docs");
    let result = &read.header("authorization", &format!("Bearer {}", key("acme"))).send().await.json().await["result"];
    assert_eq!(result["contents"], json!([{ "uri": "file:///docs/open", "text": "open" }]));
    assert_eq!(result["cacheScope"], "private");
}
