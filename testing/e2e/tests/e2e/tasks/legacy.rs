//! The 2025-11-25 form, on the wire.

use super::*;

const RELATED: &str = "io.modelcontextprotocol/related-task";

async fn ask(session: &Raw, method: &str, params: Value) -> Value {
    session.body(message(1, method, params)).send().await.json().await
}

async fn create(session: &Raw, name: &str, arguments: Value) -> Value {
    let params = json!({ "name": name, "arguments": arguments, "task": { "ttl": 1000 } });
    let task = ask(session, "tools/call", params).await["result"]["task"].clone();
    assert_eq!((&task["status"], &task["ttl"]), (&json!("working"), &json!(48 * 3_600_000)));
    json!({ "taskId": task["taskId"] })
}

#[tokio::test]
async fn a_session_has_the_methods_and_the_errors_of_its_revision() {
    let site = Site::new();
    let served = serve(site.server()).await;
    let offered = async |revision| {
        Raw::post(&served.url, raw::initialize(revision)).send().await.json().await["result"]["capabilities"].clone()
    };
    assert_eq!(offered(LEGACY).await["tasks"], json!({ "cancel": {}, "requests": { "tools": { "call": {} } } }));
    assert!(!offered(Revision::V2025_06_18).await.to_string().contains("tasks"));

    let session = Raw::session(&served.url, LEGACY).await;
    let code = async |method: &str, params| ask(&session, method, params).await["error"]["code"].clone();
    assert_eq!(code("tools/call", json!({ "name": "strict" })).await, -32601);
    assert_eq!(code("tools/call", json!({ "name": "plain", "arguments": { "id": 1 }, "task": {} })).await, -32601);
    assert_eq!(code("tasks/list", json!({})).await, -32601);
    assert_eq!(code("tasks/get", json!({ "taskId": "none" })).await, -32602);
    assert_eq!(site.journal.count("called 1"), 0);

    for (name, arguments, text) in
        [("fail", json!({ "is_internal": false }), "out of paper"), ("hold", json!({}), "invalid")]
    {
        let task = create(&session, name, arguments).await;
        let result = ask(&session, "tasks/result", task.clone()).await["result"].clone();
        assert_eq!((&result["isError"], &result["_meta"][RELATED]), (&json!(true), &task));
        says(&result, &[text]);
        assert_eq!(ask(&session, "tasks/get", task.clone()).await["result"]["status"], "failed");
        assert_eq!(code("tasks/cancel", task).await, -32602);
    }
    let held = create(&session, "hold", json!({ "id": 2 })).await;
    assert_eq!(ask(&session, "tasks/cancel", held).await["result"]["status"], "cancelled");
}

#[tokio::test]
async fn progress_and_questions_name_their_task() {
    let site = Site::new();
    let served = serve(site.server()).await;
    let session = Raw::session(&served.url, LEGACY).await;
    let mut events = session.verb("GET").send().await;
    let params = json!({ "name": "hold", "arguments": { "id": 1 }, "task": {}, "_meta": { "progressToken": "p" } });
    let id = ask(&session, "tools/call", params).await["result"]["task"]["taskId"].clone();
    events.event().await;
    let progress = events.message().await["params"].clone();
    assert_eq!([&progress["progressToken"], &progress["_meta"][RELATED]["taskId"]], [&json!("p"), &id]);
    site.journal.note("release 1");
    let status = events.message().await;
    assert_eq!([&status["method"], &status["params"]["status"]], ["notifications/tasks/status", "completed"]);

    let task = create(&session, "pay_later", json!({ "id": 2 })).await;
    let mut waiting = session.body(message(2, "tasks/result", task.clone())).send().await;
    waiting.event().await;
    let question = waiting.message().await;
    assert_eq!((&question["params"]["_meta"][RELATED], question["params"].get("task")), (&task, None));
    assert_eq!(ask(&session, "tasks/get", task).await["result"]["status"], "input_required");
    session.body(yes(&question)).send().await;
    says(waiting.message().await, &["paid 2"]);
}

#[tokio::test]
async fn a_caller_lists_their_own_tasks_page_by_page() {
    let site = Site::new();
    let endpoint = site.server().build().await.unwrap();
    let connect =
        async |name| client(LEGACY).connect(Memory::new(&endpoint).principal(Principal::new(name))).await.unwrap();
    let (ann, bob) = (connect("ann").await, connect("bob").await);
    let mut made = Vec::new();
    for id in 0..60 {
        made.push(start(&ann, "work", json!({ "id": id })).await.id().to_owned());
    }
    let first: Value = ann.request("tasks/list", json!({})).await.unwrap();
    let next = json!({ "cursor": first["nextCursor"] });
    let second: Value = ann.request("tasks/list", &next).await.unwrap();
    let listed = [&first, &second].into_iter().flat_map(|page| page["tasks"].as_array().unwrap());
    let mut listed = Vec::from_iter(listed.map(|task| task["taskId"].as_str().unwrap()));
    listed.sort();
    made.sort();
    assert_eq!((listed, second.get("nextCursor")), (made.iter().map(String::as_str).collect(), None));
    assert_eq!(bob.request::<Value>("tasks/list", json!({})).await.unwrap()["tasks"], json!([]));
    assert_eq!(bob.request::<Value>("tasks/list", next).await.unwrap_err().remote_code(), Some(-32602));
}
