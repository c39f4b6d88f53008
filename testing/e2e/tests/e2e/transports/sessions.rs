//! Streamable HTTP with a session.

use std::time::Duration;

use crate::support::raw::{Raw, initialize, message};
use crate::support::*;

fn hold(session: &Raw, id: u32) -> Raw {
    session.body(message(
        id,
        "tools/call",
        json!({ "name": "hold", "arguments": { "id": id }, "_meta": { "progressToken": id } }),
    ))
}

fn ping(session: &Raw) -> Raw {
    session.body(message(99, "ping", json!({})))
}

async fn pass(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_broken_stream_is_resumed_and_is_no_cancellation() {
    let served = serve(sample("sample")).await;
    let (session, other) = (Raw::session(&served.url, LEGACY).await, served.connect(MODERN).await);
    let mut stream = hold(&session, 1).send().await;
    let priming = stream.event().await.unwrap();
    assert_eq!(priming.message, Value::Null);
    drop(stream);
    call(&other, "write", json!({ "entry": "release 1" })).await;

    let mut stream = session.verb("GET").header("last-event-id", &priming.id).send().await;
    assert_eq!(stream.message().await, Value::Null);
    assert_eq!(stream.message().await["method"], "notifications/progress");
    let last = stream.event().await.unwrap();
    assert_eq!(last.message["result"]["content"][0]["text"], "released 1");
    assert!(stream.event().await.is_none());
    for id in [&*last.id, "7-0", "0-99", "x"] {
        assert_eq!(session.verb("GET").header("last-event-id", id).send().await.status, 410);
    }
}

#[tokio::test]
async fn a_notification_or_a_delete_cancels() {
    let served = serve(sample("sample")).await;
    let (session, other) = (Raw::session(&served.url, Revision::V2025_06_18).await, served.connect(MODERN).await);
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    for (id, ending) in [(1, session.body(cancel)), (2, session.verb("DELETE"))] {
        let mut stream = hold(&session, id).send().await;
        assert_eq!(stream.message().await["method"], "notifications/progress");
        ending.send().await;
        assert!(stream.event().await.is_none());
        soon(call(&other, "journal", json!({ "until": format!("ended {id}") }))).await;
    }
    assert_eq!(ping(&session).send().await.status, 404);
}

#[tokio::test]
async fn changes_wait_for_the_get_stream_and_go_out_once() {
    let served = serve(sample("sample")).await;
    let session = Raw::session(&served.url, Revision::V2025_06_18).await;
    let grow = |name| session.body(message(1, "tools/call", json!({ "name": "grow", "arguments": { "name": name } })));
    grow("a").send().await;
    let mut first = session.verb("GET").send().await;
    assert_eq!(first.event().await.unwrap().id, "0-1");
    let mut second = session.verb("GET").send().await;
    grow("b").send().await;
    assert!(first.event().await.is_none());
    let event = second.event().await.unwrap();
    assert_eq!((&*event.id, &event.message["method"]), ("0-2", &json!("notifications/tools/list_changed")));
}

#[tokio::test]
async fn s17_a_client_that_takes_only_json_is_asked_on_its_get_stream() {
    let served = serve(sample("sample")).await;
    let session = Raw::session(&served.url, Revision::V2025_06_18).await;
    let pay = session.header("accept", "application/json").body(message(
        1,
        "tools/call",
        json!({ "name": "pay", "arguments": { "id": 1 } }),
    ));
    let answer = async {
        let id = session.verb("GET").send().await.message().await["id"].clone();
        let result = json!({ "action": "accept", "content": { "confirm": true } });
        session.body(json!({ "jsonrpc": "2.0", "id": id, "result": result })).send().await
    };
    says(tokio::join!(pay.send(), answer).0.text().await, &["paid 1"]);
}

#[tokio::test]
async fn only_2025_03_26_has_batches() {
    let served = serve(sample("sample")).await;
    let batch = json!([message(1, "ping", json!({})), { "jsonrpc": "2.0", "method": "notifications/x" }, message(2, "no/such", json!({}))]);
    let mut answers = Raw::session(&served.url, Revision::V2025_03_26).await.body(&batch).send().await.json().await;
    answers.as_array_mut().unwrap().sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(
        (&answers[0]["result"], &answers[1]["error"]["code"], &answers[2]),
        (&json!({}), &json!(-32601), &Value::Null)
    );
    let session = Raw::session(&served.url, LEGACY).await;
    assert_eq!(session.body(batch).refusal().await.0, 400);
    assert_eq!(session.body("{").refusal().await.1, -32700);
    assert_eq!(ping(&session).header("mcp-protocol-version", "1999-01-01").refusal().await.0, 400);
    assert_eq!(ping(&session).send().await.status, 200);
}

#[tokio::test]
async fn s15_only_idle_sessions_expire() {
    let served = serve(sample("sample")).await;
    let half = Raw::post(&served.url, initialize(LEGACY));
    let half = half.header("mcp-session-id", half.send().await.headers["mcp-session-id"].to_str().unwrap());
    let [idle, calling, listening] =
        futures_util::future::join_all([(); 3].map(|()| Raw::session(&served.url, LEGACY)))
            .await
            .try_into()
            .ok()
            .unwrap();
    drop(hold(&calling, 1).send().await);
    let _stream = listening.verb("GET").send().await;

    pass(Duration::from_secs(90)).await;
    assert_eq!((ping(&half).send().await.status, ping(&idle).send().await.status), (404, 200));
    pass(Limits::default().session_timeout + Duration::from_secs(60)).await;
    for (session, status) in [(idle, 404), (calling, 200), (listening, 200)] {
        assert_eq!(ping(&session).send().await.status, status);
    }
}

#[tokio::test]
async fn s15_both_transports_count_against_the_cap_until_they_end() {
    let served = serve(sample("sample").limits(limits(|limits| limits.max_sessions = 1))).await;
    let (open, stream) =
        (Raw::post(&served.url, initialize(LEGACY)), Raw::new("GET", &served.url.replace("/mcp", "/sse")));
    let held = stream.send().await;
    assert_eq!(open.refusal().await.0, 503);
    drop(held);
    let mut session = None;
    eventually(async || session.insert(client(LEGACY).connect(Http::new(&served.url)).await).is_ok()).await;
    says(stream.refusal().await.2, &["max_sessions"]);
    session.unwrap().unwrap().close().await;
    eventually(async || open.send().await.status == 200).await;
}

#[tokio::test]
async fn the_responses_of_a_batch_are_bounded() {
    let served = serve(sample("sample").limits(limits(|limits| limits.max_message_bytes = 10_000))).await;
    let batch: Value = (1..=50).map(|id| message(id, "tools/list", json!({}))).collect();
    let answers = Raw::session(&served.url, Revision::V2025_03_26).await.body(batch).send().await.json().await;
    assert!(answers[0]["result"].is_object() && answers[49]["id"].is_u64() && answers.to_string().len() < 20_000);
    says(&answers[49]["error"]["message"], &["max_message_bytes"]);
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_call() {
    #[tool]
    async fn flood(context: Context, ended: State<tokio::sync::Notify>) {
        let sink = context.sink().clone();
        tokio::spawn(async move {
            sink.cancelled().await;
            ended.notify_one();
        });
        loop {
            context.sink().ready().await;
            context.log(LogLevel::Error, "x".repeat(1 << 20));
        }
    }
    #[tool]
    async fn ended(ended: State<tokio::sync::Notify>) {
        ended.notified().await;
    }
    let served = serve(sample("sample").state(tokio::sync::Notify::new()).tool(flood).tool(ended)).await;
    let params = json!({ "name": "flood", "_meta": { "io.modelcontextprotocol/logLevel": "info" } });
    let _unread = Raw::modern(&served.url, "tools/call", params).send().await;
    pass(Duration::from_secs(200)).await;
    soon(call(&served.connect(MODERN).await, "ended", json!({}))).await;
}
