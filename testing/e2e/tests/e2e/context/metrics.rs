//! The gateway's `/metrics`.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::raw::Raw;
use crate::support::*;

async fn after_some_calls() -> String {
    let served = serve(sample("sample")).await;
    let rig = gateway(&(by_url("up", &served.url) + &by_script("bad", "exit 1"))).await;
    let client = rig.connect_as(Principal::new("ann").in_tenant("a\"b\\\n")).await;
    for arguments in [json!({ "text": "x" }), json!({ "text": "y" }), json!({})] {
        client.call_tool("up__echo", arguments).await.unwrap();
    }
    client.read_resource("sample://own").await.unwrap();
    for name in ["made_up_1", "made_up_2"] {
        Raw::modern(&rig.url, "tools/call", json!({ "name": name, "_meta": { "toolbus/tenant": name } })).send().await;
    }
    let _stream = Raw::modern(&rig.url, "subscriptions/listen", json!({ "notifications": {} })).send().await;
    let scrape = Raw::new("GET", &rig.url.replace("/mcp", "/metrics"));
    assert_eq!(scrape.header("host", "other.example").send().await.status, 403);
    scrape.send().await.text().await
}

#[tokio::test]
async fn calls_errors_latency_and_state_are_counted_under_bounded_labels() {
    let (text, echo) = (
        after_some_calls().await,
        r#"upstream="up",variant="default",method="tools/call",tool="up__echo",tenant="a\"b\\\n""#,
    );
    for line in [
        &format!("toolbus_calls_total{{{echo}}} 3"),
        &format!("toolbus_call_errors_total{{{echo},kind=\"invalid_arguments\"}} 1"),
        &format!("toolbus_call_duration_seconds_count{{{echo}}} 3"),
        r#"toolbus_calls_total{upstream="",variant="",method="tools/call",tool="",tenant=""} 2"#,
        r#"toolbus_upstream_up{upstream="up"} 1"#,
        r#"toolbus_upstream_up{upstream="bad"} 0"#,
        "toolbus_open_streams 1",
    ] {
        assert!(text.lines().any(|own| own == line), "{line}\n{text}");
    }
    assert!(!text.contains("made_up"));
}

#[tokio::test]
#[ignore = "needs promtool, which .ci/install brings"]
async fn promtool_accepts_them() {
    let check = |text: &str| {
        let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        promtool.wait().unwrap().success()
    };
    let text = after_some_calls().await;
    assert!(check(&text) && !check(&text.replace("_total", "")));
}
