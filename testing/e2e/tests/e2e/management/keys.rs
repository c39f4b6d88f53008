//! Keys in the store.

use super::*;

async fn create(replica: &Replica, operator: &str, key: Value) -> String {
    let (status, made) = replica.post(operator, "/keys", key).await;
    assert_eq!(status, 200, "{made}");
    made["key"].as_str().unwrap().into()
}

async fn status(replica: &Replica, key: &str) -> u16 {
    echo(&replica.rig.url, key).send().await.status
}

#[tokio::test]
async fn a_key_works_in_each_replica_until_it_is_rotated_or_revoked() {
    let up = serve(sample("up")).await;
    let (store, [one, two]) = replicas(&company(&up.url)).await;
    let [printed, _] = one.command(OLI, "keys create --tenant acme --name ci --expires 90d --toolset echo").await;
    let first = printed.strip_suffix('\n').unwrap();
    assert_eq!(status(&two, first).await, 200);
    assert_eq!(tool_names(&two.caller(first).await).await, ["up__echo"]);
    assert!(two.get(OLI, "/keys?search=ci").await["keys"][0]["last_used"].is_string());
    says(&two.command(OLI, "keys list").await[0], &["ci", "store", "ann", "config"]);
    for entry in std::fs::read_dir(store.path()).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(entry.unwrap().path()).unwrap())
                .contains(&first[first.len() - 20..])
        );
    }

    let rotate =
        async |body| one.post(OLI, "/keys/ci/rotate?tenant=acme", body).await.1["key"].as_str().unwrap().to_owned();
    let second = rotate(json!({ "overlap": "1h" })).await;
    assert_eq!([status(&two, &second).await, status(&two, first).await], [200, 200]);
    let third = rotate(json!({})).await;
    eventually(async || status(&two, first).await == 401 && status(&two, &second).await == 401).await;

    let listen =
        Raw::modern(&two.rig.url, "subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
    let mut stream = listen.header("authorization", &format!("Bearer {third}")).send().await;
    stream.message().await;
    says(&one.command(OLI, "keys revoke ci --tenant acme").await[1], &["is revoked"]);
    assert_eq!(status(&one, &third).await, 401);
    while stream.event().await.is_some() {}
    assert_eq!(status(&two, &third).await, 401);
}

#[tokio::test]
async fn a_key_expires_and_never_has_more_than_its_tenant() {
    let up = serve(sample("up")).await;
    let (_store, [only]) = replicas(&company(&up.url)).await;
    let wide = create(&only, OLI, json!({ "tenant": "globex", "name": "wide", "toolsets": ["all"] })).await;
    assert_eq!(tool_names(&only.caller(&wide).await).await, ["up__echo"]);
    let brief = create(&only, OLI, json!({ "tenant": "acme", "name": "brief", "expires": "1s" })).await;
    eventually(async || status(&only, &brief).await == 401).await;
    assert_eq!(only.get(OLI, "/keys?search=brief").await["keys"][0]["is_expired"], true);
    for (key, why) in [
        (json!({ "tenant": "acme", "name": "ann" }), "has that name already"),
        (json!({ "tenant": "acne", "name": "a" }), "acme"),
        (json!({ "name": "a" }), "name the key's `tenant`"),
        (json!({ "tenant": "acme", "name": "a\nb" }), "`name` must"),
        (json!({ "tenant": "acme", "name": "a", "expires": "soon" }), "90d"),
        (json!({ "tenant": "acme", "name": "a", "toolset": ["echo"] }), "toolsets"),
    ] {
        says(only.post(OLI, "/keys", key).await.1, &[why]);
    }
}

#[tokio::test]
async fn a_tenants_operator_manages_only_its_keys() {
    let up = serve(sample("up")).await;
    let (_store, [only]) = replicas(&company(&up.url)).await;
    let theirs = create(&only, OLI, json!({ "tenant": "globex", "name": "theirs" })).await;
    create(&only, IDA, json!({ "name": "ours" })).await;
    let listed = only.get(IDA, "/keys").await;
    assert_eq!([&listed["total"], &listed["keys"][1]["tenant"]], [&json!(2), &json!("acme")]);
    for (path, body) in [
        ("/keys", json!({ "tenant": "globex", "name": "more" })),
        ("/keys", json!({ "name": "more", "scopes": ["toolbus:metrics"] })),
        ("/keys/theirs/rotate?tenant=globex", json!({})),
        ("/keys/theirs/revoke?tenant=globex", json!({})),
    ] {
        assert_eq!(only.post(IDA, path, body).await.0, 403, "{path}");
    }
    assert_eq!((status(&only, &theirs).await, only.post(&theirs, "/keys", json!({})).await.0), (200, 401));
}

#[tokio::test]
async fn a_key_is_revoked_while_the_config_is_broken() {
    let (up, store) = (serve(sample("up")).await, tempfile::tempdir().unwrap());
    let config = store_in(&store) + &company(&up.url);
    let (_dir, path) = file("toolbus.toml", &config);
    let (other, own) = (run_gateway(&path).await, Replica::of(gateway(&config).await).await);
    let key = create(&own, OLI, json!({ "tenant": "acme", "name": "ci" })).await;
    assert_eq!(echo(&other.url, &key).send().await.status, 200);
    std::fs::write(&path, config + "[broken").unwrap();
    signal("HUP", other.child.id().unwrap());
    own.post(OLI, "/keys/ci/revoke?tenant=acme", json!({})).await;
    eventually(async || echo(&other.url, &key).send().await.status == 401).await;
    assert_eq!(echo(&other.url, ANN).send().await.status, 200);
}

#[tokio::test]
async fn a_key_has_its_tenants_scopes_unless_it_names_its_own() {
    let up = serve(sample("up")).await;
    let scopes = "tenants.acme.scopes = [\"read\", \"echo\"]\ntools.\"up/echo\".scopes = [\"echo\"]";
    let (_store, [only]) = replicas(&(company(&up.url) + scopes)).await;
    for (name, scopes, expected) in [("usual", Value::Null, 200), ("narrow", json!(["read"]), 403)] {
        let key = create(&only, OLI, json!({ "tenant": "acme", "name": name, "scopes": scopes })).await;
        assert_eq!(status(&only, &key).await, expected, "{name}");
    }
}
