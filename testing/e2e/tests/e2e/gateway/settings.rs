//! Each setting that no other test varies changes what the gateway does.

use std::sync::atomic::{AtomicUsize, Ordering};

use toolbus_gateway::Gateway;

use super::questions::agreed;
use crate::support::mock::{mock, tool};
use crate::support::raw::{Raw, initialize, message};
use crate::support::*;

#[tokio::test]
async fn g12_timeouts() {
    let served = serve(sample("sample")).await;
    let config = [
        by_url("idle", &served.url) + "timeout = \"1s\"\n",
        by_url("total", &served.url) + "max_timeout = \"1s\"\n",
        by_script("mute", "cat >/dev/null") + "connect_timeout = \"100ms\"\n",
    ];
    let rig = gateway(&config.concat()).await;
    let (client, slow) = (rig.connect(MODERN).await, json!({ "count": 100, "millis": 20 }));
    let (silent, renewed, long) = tokio::join!(
        client.call_tool("idle__hold", json!({ "id": 1 })),
        client.call_tool("idle__steps", &slow),
        client.call_tool("total__steps", &slow),
    );
    says(silent.unwrap_err(), &["upstream `idle`", "1s", "`timeout`"]);
    assert_eq!(renewed.unwrap().text(), "done");
    says(long.unwrap_err(), &["1s", "`max_timeout`"]);
    says(rig.status(2), &["100ms", "`connect_timeout`"]);
    soon(call(&client, "idle__journal", json!({ "until": "ended 1" }))).await;
}

#[tokio::test]
async fn g12_no_shorter_timeout_hides_below_a_long_one() {
    let rig = gateway(&(by_stdio("up", LEGACY) + "timeout = \"1h\"")).await;
    let client = rig.connect_as(Principal::new("ann")).await;
    let day = Timeout::new(std::time::Duration::from_secs(86_400));
    let held = tokio::spawn(client.call_tool("up__hold", json!({ "id": 1 })).timeout(day).into_future());
    call(&client, "up__journal", json!({ "until": "holding 1" })).await;
    tokio::time::pause();
    tokio::time::sleep(std::time::Duration::from_secs(3000)).await;
    tokio::time::resume();
    call(&client, "up__write", json!({ "entry": "release 1" })).await;
    assert_eq!(held.await.unwrap().unwrap().text(), "released 1");
}

#[tokio::test]
async fn g12_refresh_and_a_ttl_load_the_lists_again() {
    for (setting, ttl) in [("refresh = \"50ms\"", 0), ("", 1)] {
        let loads = AtomicUsize::new(0);
        let next =
            move || json!({ "tools": [tool(&format!("v{}", loads.fetch_add(1, Ordering::Relaxed)))], "ttlMs": ttl });
        let upstream = mock(move |seen| if seen.method == "tools/list" { seen.result(next()) } else { None }).await;
        let rig = gateway(&(by_url("up", &upstream.url) + setting)).await;
        let client = rig.connect(MODERN).await;
        eventually(async || tool_names(&client).await != ["up__v0"]).await;
    }
}

#[tokio::test]
async fn g12_how_an_upstream_is_started_or_reached() {
    let served = serve(sample("sample")).await;
    let config = [
        by_script("process", "HERE=$(pwd -P) exec \"$0\" 2025-11-25")
            + "cwd = \"/\"\nenv.N = 5\nroots = [\"/a b/c/..\"]\n",
        by_url("remote", &served.url) + "headers.X-Key = \"k ${GIVES_v}\"\nversions = 2025-06-18\nprefix = \"\"\n",
        by_url("off", &served.url) + "enabled = false\n",
    ];
    let rig = gateway(&config.concat()).await;
    let client = rig.connect(MODERN).await;
    assert_eq!(call(&client, "process__env", json!({ "name": "HERE" })).await, "/");
    assert_eq!(call(&client, "process__env", json!({ "name": "N" })).await, "5");
    assert_eq!(call(&client, "process__roots", json!({})).await, "file:///a%20b/");
    assert_eq!(call(&client, "header", json!({ "name": "x-key" })).await, "k v");
    says(rig.status(1), &["up (2025-06-18)"]);
    assert_eq!(rig.gateway.upstreams().len(), 2);
}

#[tokio::test]
async fn g12_who_may_call() {
    let rig = gateway(
        "versions = \"2026-07-28\"\nallowed_hosts = [\"mcp.example\"]\nallowed_origins = [\"https://app.example\"]",
    )
    .await;
    let list = Raw::modern(&rig.url, "tools/list", json!({}));
    assert_eq!(list.header("host", "mcp.example").header("origin", "https://app.example").send().await.status, 200);
    says(list.header("host", "other.example").refusal().await.2, &["allowed_hosts"]);
    says(client(LEGACY).connect(Http::new(&rig.url)).await.err().unwrap(), &["offers 2026-07-28", "allows 2025-11-25"]);

    let bind = async |text: &str| Gateway::start(parse(text)?).await?.bind(None).await;
    says(bind("listen = \"0.0.0.0:0\"").await.err().unwrap(), &["allow_anonymous = true"]);
    assert!(bind("listen = \"0.0.0.0:0\"\nallow_anonymous = true").await.unwrap().address().ip().is_unspecified());
}

#[tokio::test]
async fn g12_a_shared_secret_lets_another_replica_take_the_answer() {
    let served = serve(sample("sample")).await;
    for (secret, expected) in [("secret = \"0123456789abcdef\"\n", "paid 1"), ("", "not issued")] {
        let config = secret.to_owned() + &by_url("up", &served.url);
        let (first, second) = (gateway(&config).await, gateway(&config).await);
        let retry = agreed(&first.url, 1).await;
        says(Raw::modern(&second.url, "tools/call", retry).send().await.text().await, &[expected]);
    }
}

#[tokio::test]
async fn g12_limits() {
    let limits = "limits = { max_message_bytes = 9000, max_depth = 12, max_calls = 1, max_sessions = 1, \
                  max_subscriptions = 1, max_parked = 1, max_baggage_bytes = 5 }\n";
    let rig = gateway(&(limits.to_owned() + &by_stdio("up", LEGACY))).await;
    let tool = |name: &str, arguments: Value| json!({ "name": name, "arguments": arguments });
    let echo = |text: Value| Raw::modern(&rig.url, "tools/call", tool("up__echo", json!({ "text": text })));
    says(echo(json!("x".repeat(9000))).refusal().await.2, &["9000", "max_message_bytes"]);
    says(echo((0..12).fold(json!(0), |inner, _| json!([inner]))).refusal().await.2, &["12", "max_depth"]);

    says(echo(json!("x")).header("baggage", "k=1234").refusal().await.2, &["max_baggage_bytes"]);

    let session = Raw::session(&rig.url, LEGACY).await;
    says(Raw::post(&rig.url, initialize(LEGACY)).refusal().await.2, &["max_sessions"]);
    let mut hold = tool("up__hold", json!({ "id": 1 }));
    hold["_meta"] = json!({ "progressToken": 1 });
    let _held = session.body(message(1, "tools/call", hold)).send().await;
    says(session.body(message(2, "ping", json!({}))).refusal().await.2, &["max_calls"]);

    let listen = Raw::modern(&rig.url, "subscriptions/listen", json!({ "notifications": {} }));
    let _listening = listen.send().await;
    says(listen.refusal().await.2, &["max_subscriptions"]);

    agreed(&rig.url, 1).await;
    says(rig.connect(MODERN).await.call_tool("up__pay", json!({ "id": 2 })).await.unwrap_err(), &["max_parked"]);
}

#[tokio::test]
async fn g12_a_tenant_holds_only_its_share_of_an_upstream() {
    let served = serve(sample("sample")).await;
    let rig = gateway(&format!("limits.tenant_share = 25\n{}max_concurrent = 4", by_url("up", &served.url))).await;
    let of = |tenant| rig.connect_as(Principal::new("ann").in_tenant(tenant));
    let (acme, globex) = (of("acme").await, of("globex").await);
    let _held = tokio::spawn(acme.call_tool("up__hold", json!({ "id": 1 })).into_future());
    call(&globex, "up__journal", json!({ "until": "holding 1" })).await;
    says(acme.call_tool("up__whoami", ()).await.unwrap_err(), &["tenant_share"]);
}

#[tokio::test]
async fn g12_limits_on_waiting() {
    #[tool]
    async fn nag(ask: Ask) -> Result<()> {
        ask.confirm("Sure?").await?;
        ask.confirm("Really?").await
    }
    let served = serve(sample("sample").tool(nag)).await;
    let with = async |limit: &str| gateway(&format!("limits.{limit}\n{}", by_url("up", &served.url))).await;

    let rig = with("max_rounds = 1").await;
    says(rig.connect(LEGACY).await.confirm().call_tool("up__nag", ()).await.unwrap_err(), &["max_rounds"]);

    let rig = with("input_timeout = \"50ms\"").await;
    let silent = client(LEGACY).on_elicit(|_| std::future::pending()).connect(Http::new(&rig.url)).await.unwrap();
    says(silent.call_tool("up__nag", ()).await.unwrap().text(), &["input_timeout"]);

    let rig = with("session_timeout = \"50ms\"\nlimits.max_sessions = 1").await;
    assert_eq!(Raw::post(&rig.url, initialize(LEGACY)).send().await.status, 200);
    eventually(async || Raw::post(&rig.url, initialize(LEGACY)).send().await.status == 200).await;

    let rig = with("drain_timeout = \"51ms\"").await;
    let client = rig.connect(MODERN).await;
    let held = tokio::spawn(client.call_tool("up__hold", json!({ "id": 1 })).into_future());
    call(&client, "up__journal", json!({ "until": "holding 1" })).await;
    soon(rig.gateway.stop()).await;
    assert_eq!(held.await.unwrap().unwrap_err().kind(), ErrorKind::Disconnected);
    assert!(!logged("after 51ms").is_empty());
}
