//! What our server must and must not do.

use toolbus::server::{ResourceDef, ToolDef};
use toolbus::{Next, Request};

use super::*;

#[items]
mod pages {
    use super::*;

    #[resource("file:///docs/{name}")]
    #[resource("file:///tree/{+name}", name = "tree")]
    #[resource("doc://{name}", name = "own")]
    fn page(name: String) -> String {
        name
    }
}

#[tokio::test]
async fn a_templates_variable_cannot_leave_its_folder() {
    let client = test_client(Server::new("docs", "1").items(pages::items()), MODERN).await;
    for uri in [
        "file:///docs/..%2Fa",
        "file:///docs/%2Fa",
        "file:///docs/C:%5Ca",
        "file:///tree/a/../b",
        "doc://..%5Ca",
        "doc://a%00",
    ] {
        assert_eq!(client.read_resource(uri).await.unwrap_err().kind(), ErrorKind::ResourceNotFound, "{uri}");
    }
    for (uri, name) in [("file:///docs/a..b", "a..b"), ("file:///tree/a/b", "a/b"), ("doc://a:b", "a:b")] {
        assert_eq!(client.read_resource(uri).await.unwrap().text(), name);
    }
}

#[tokio::test]
async fn a_failure_of_a_tools_own_client_is_the_tools_failure() {
    let fails = |name, kind| ToolDef::new(name, move || async move { Err::<(), _>(Error::new(kind, "elsewhere")) });
    let server = Server::new("outer", "1").tool(fails("a", ErrorKind::UnsupportedVersion));
    let client = test_client(server.tool(fails("b", ErrorKind::MissingCapability)), MODERN).await;
    for name in ["a", "b"] {
        assert!(client.call_tool(name, ()).await.unwrap().failed());
    }
}

#[tokio::test]
async fn a_made_up_state_does_not_keep_a_call_from_being_a_task() {
    let dir = tempfile::tempdir().unwrap();
    let served = serve(e2e::jobs(&dir.path().join("journal"))).await;
    let reply = raw(&served.url, "tools/call", json!({ "name": "strict", "requestState": "x" })).await;
    assert_eq!(reply["result"]["resultType"], "task");
}

#[tokio::test]
async fn a_subscription_carries_no_log() {
    let server = sample("a").filter(async |request: Request, next: Next| {
        request.context.log(LogLevel::Error, "too early");
        next.run(request).await
    });
    let served = serve(server).await;
    let params = json!({ "notifications": {}, "_meta": { "io.modelcontextprotocol/logLevel": "debug" } });
    let first = Raw::modern(&served.url, "subscriptions/listen", params).send().await.message().await;
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
}

#[tokio::test]
async fn completions_have_the_rate_too_and_use_up_no_calls() {
    let served = serve(sample("a").rate(1, Duration::from_secs(3600))).await;
    let params =
        json!({ "ref": { "type": "ref/prompt", "name": "greet" }, "argument": { "name": "who", "value": "" } });
    let complete = Raw::modern(&served.url, "completion/complete", params);
    assert_eq!(complete.refusal().await.1, 0);
    says(complete.refusal().await.2, &["`rate`"]);
    assert_eq!(call(&served.connect(MODERN).await, "echo", json!({ "text": "a" })).await, "a");
}

#[tokio::test]
async fn a_negative_lifetime_is_sent_as_none() {
    let stale = || async { Ok(ReadResourceResult::new([ResourceContents::new("a://b").text("c")]).ttl_ms(-5)) };
    let served = serve(Server::new("a", "1").resource(ResourceDef::new("a://b", "b", stale))).await;
    let reply = Raw::modern(&served.url, "resources/read", json!({ "uri": "a://b" })).send().await.json().await;
    assert_eq!(reply["result"]["ttlMs"], 0);
}

#[tokio::test]
async fn a_notification_is_never_answered_and_never_silently_lost() {
    let (broken, ping) = (notification("notifications/cancelled", json!([1])), message(7, "ping", json!({})));
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", r#"printf '%s\n' "$1" "$2" | "$0""#, UPSTREAM, &broken.to_string(), &ping.to_string()]);
    let written: Value = serde_json::from_slice(&soon(shell.output()).await.unwrap().stdout).unwrap();
    assert_eq!(written["id"], 7);

    let served = serve(sample("a")).await;
    let stray = Raw::post(&served.url, notification("notifications/initialized", json!({})));
    assert_eq!(stray.header("mcp-protocol-version", LEGACY.as_str()).send().await.status, 400);
}

#[tokio::test]
async fn a_legacy_clients_refusal_to_answer_ends_its_task() {
    let dir = tempfile::tempdir().unwrap();
    let served = serve(e2e::jobs(&dir.path().join("journal"))).await;
    let session = Raw::session(&served.url, LEGACY).await;
    let send = async |method, params| session.body(message(1, method, params)).send().await;
    let created = send("tools/call", json!({ "name": "pay_later", "arguments": { "id": 1 }, "task": {} })).await;
    let task = json!({ "taskId": created.json().await["result"]["task"]["taskId"] });
    let mut result = send("tasks/result", task.clone()).await;
    result.event().await;
    let refusal =
        json!({ "jsonrpc": "2.0", "id": result.message().await["id"], "error": { "code": -1, "message": "no" } });
    session.body(refusal).send().await;
    says(result.message().await, &["the task was cancelled"]);
    assert_eq!(send("tasks/get", task).await.json().await["result"]["status"], "cancelled");
}
