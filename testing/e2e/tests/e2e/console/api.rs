//! Who may see and do what.

use super::*;
use crate::support::tasks::{start, until_status};

/// One member of each item.
fn each(all: &Value, member: &str) -> Vec<Value> {
    all.as_array().unwrap().iter().map(|item| item[member].clone()).collect()
}

#[tokio::test]
async fn each_route_needs_the_right_key_and_refuses_other_sites() {
    let console = Console::start(&people()).await;
    let reads = ["catalog", "upstreams", "calls", "tasks"].map(|path| ("GET", path));
    for (verb, path) in reads.into_iter().chain([("POST", "cancel?id=1"), ("POST", "trial?method=tools/call")]) {
        assert_eq!(console.request("ann", verb, path).send().await.status, 401, "{path}");
        assert_eq!(console.request("cat", verb, path).send().await.status, 403, "{path}");
        assert_eq!(console.request("oli", verb, path).header("sec-fetch-site", "same-site").send().await.status, 403);
    }
    assert_eq!(console.get("ida", "upstreams").await, json!({ "total": 0, "upstreams": [], "config": null }));
    for path in ["catalog", "catalog?tenant=globex"] {
        assert_eq!(console.request("ida", "GET", path).send().await.status, 403, "{path}");
    }
    assert_eq!(console.get("cat", "session").await["tenants"], Value::Null);
    assert_eq!(console.get("ida", "session").await["tenants"], json!(["acme"]));
    let page = Raw::new("GET", &format!("{}/", console.origin)).send().await;
    says(page.headers["content-security-policy"].to_str().unwrap(), &["default-src 'none'", "frame-ancestors 'none'"]);
}

#[tokio::test]
async fn the_printed_link_works_once() {
    let mut rig = gateway("").await;
    let link = rig.gateway.serve_console(Some("127.0.0.1:0")).await.unwrap();
    let (origin, secret) = link.split_once("/#enter/").unwrap();
    let session = async |key: &str| {
        Raw::new("GET", &format!("{origin}/console/session"))
            .header("authorization", &format!("Bearer {key}"))
            .send()
            .await
            .status
    };
    let enter = Raw::post(&format!("{origin}/console/enter"), secret);
    assert_eq!((session(secret).await, enter.body("guess").send().await.status), (401, 401));
    let key = enter.send().await.json().await["key"].as_str().unwrap().to_owned();
    assert_eq!((session(&key).await, enter.send().await.status, enter.body(&key).send().await.status), (200, 401, 401));
}

#[tokio::test]
async fn calls_are_filtered_and_keep_secrets_and_tenants_apart() {
    let served = serve(sample("sample")).await;
    let console = Console::start(&(by_url("up", &served.url) + &people())).await;
    let (ann, gil) = (console.caller("ann").await, console.caller("gil").await);
    call(&gil, "up__echo", json!({ "text": "hello" })).await;
    assert!(ann.call_tool("up__steps", json!({ "count": "many", "api_key": "hunter2" })).await.unwrap().failed());
    gil.call_tool("up__whoami", json!({})).await.unwrap_err();

    let calls = async |who, query: &str| console.get(who, &format!("calls?{query}")).await["calls"].clone();
    let all = calls("oli", "").await;
    assert_eq!(each(&all, "name"), ["up__whoami", "up__steps", "up__echo"]);
    assert_eq!(all[2]["arguments"], r#"{"text":"hello"}"#);
    assert!(!all.to_string().contains("hunter2"));
    assert_eq!(each(&calls("ida", "").await, "name"), ["up__steps"]);
    assert_eq!(each(&calls("oli", "search=GIL+echo").await, "name"), ["up__echo"]);
    assert_eq!(each(&calls("oli", "outcome=ok&tenant=globex").await, "name"), ["up__echo"]);
    let trace = console.get("oli", &format!("trace?id={}", all[1]["trace_id"].as_str().unwrap())).await;
    assert_eq!(each(&trace["calls"], "name"), ["up__steps"]);
    assert_eq!(each(&console.get("oli", "catalog?tenant=globex").await["tools"], "id"), ["up/echo"]);
    assert_eq!(console.get("oli", "upstreams").await["upstreams"][0]["chart"]["total"]["calls"], 1);

    console.rig.reload(&(by_url("up", &served.url) + &people().replace("arguments = true", "")));
    call(&gil, "up__echo", json!({ "text": "hello" })).await;
    assert_eq!(calls("oli", "").await[0]["arguments"], Value::Null);
}

#[tokio::test]
async fn a_trial_is_held_to_the_tenants_grants() {
    let served = serve(sample("sample")).await;
    let console = Console::start(&(by_url("up", &served.url) + &people())).await;
    let whoami = async |who, tenant: &str| {
        let request = console.request(who, "POST", &format!("trial?method=tools/call&tenant={tenant}"));
        request.body(json!({ "name": "up__whoami" })).send().await.text().await
    };
    says(whoami("oli", "acme").await, &["\"result\"", "sample"]);
    says(whoami("oli", "globex").await, &["\"failure\"", "there is no tool"]);
    says(whoami("ida", "globex").await, &["for other tenants"]);
}

#[tokio::test]
async fn tasks_of_the_gateway_and_of_upstreams_are_listed_and_cancelled() {
    let (_dir, journal) = file("journal", "");
    let (jobs, plain) = (serve(e2e::jobs(journal.as_ref())).await, serve(sample("sample")).await);
    let config = by_url("jobs", &jobs.url) + &by_url("up", &plain.url) + "[tools.\"up/hold\"]\ntask = true\n";
    let console = Console::start(&(config + &people())).await;
    let ann = console.caller("ann").await;
    for tool in ["jobs__hold", "up__hold"] {
        let task = start(&ann, tool, json!({ "id": 1 })).await;
        let latest = async || console.get("ida", "tasks").await["tasks"][0].clone();
        eventually(async || latest().await["progress"]["total"].is_number()).await;
        let shown = latest().await;
        assert_eq!([&shown["tool"], &shown["principal"], &shown["status"]], [tool, "ann", "working"]);
        assert_eq!(console.request("ida", "POST", &format!("cancel?id={}", task.id())).send().await.status, 200);
        until_status(&task, TaskStatus::Cancelled).await;
    }
}

#[tokio::test]
async fn the_error_of_a_task_does_not_give_away_hidden_arguments() {
    /// Fails, with an error that quotes its arguments.
    #[toolbus::tool(task)]
    async fn log_in(is_internal: bool, user: String, password: Option<String>) -> toolbus::Result<()> {
        let kind = if is_internal { ErrorKind::Internal } else { ErrorKind::Failed };
        Err(toolbus::Error::new(kind, format!("refused {user} with {password:?}")))
    }

    let up = serve(Server::new("up", "1.0.0").tool(log_in)).await;
    let upstreams = by_url("theirs", &up.url) + &by_url("ours", &up.url) + "[tools.\"ours/log_in\"]\ntask = true\n";
    for has_arguments in [true, false] {
        let people = people().replace("arguments = true", &format!("arguments = {has_arguments}"));
        let console = Console::start(&format!("{upstreams}{people}")).await;
        let ann = console.caller("ann").await;
        for tool in ["theirs__log_in", "ours__log_in"] {
            for (is_internal, password) in [(false, None), (false, Some("hunter2")), (true, Some("hunter2"))] {
                let mut arguments = json!({ "is_internal": is_internal, "user": "carol" });
                password.into_iter().for_each(|password| arguments["password"] = password.into());
                let task = start(&ann, tool, arguments).await;
                until_status(&task, if is_internal { TaskStatus::Failed } else { TaskStatus::Completed }).await;
                let all = console.get("ida", "tasks?status=failed").await;
                let row = all["tasks"].as_array().unwrap().iter().find(|row| row["id"] == task.id()).unwrap();
                let is_open = has_arguments && password.is_none();
                says(&row["error"], &[if is_open { "refused carol" } else { "is not kept" }]);
                assert!(row["message"].is_null(), "{row}");
            }
        }
    }
}

#[tokio::test]
async fn the_operator_of_a_tenant_learns_no_names_of_other_tenants_or_their_toolsets() {
    let up = serve(sample("up")).await;
    let console =
        Console::start(&(by_url("up", &up.url) + &people().replace("some = ", "spare = [\"*/pay\"]\nsome = "))).await;
    assert_eq!(console.get("oli", "session").await["toolsets"], json!(["all", "some", "spare"]));
    assert_eq!(console.get("ida", "session").await["toolsets"], json!(["all", "spare"]));
    for (new, refusal, other) in [
        (json!({ "name": "ci", "toolsets": ["som"] }), "no toolset", "some"),
        (json!({ "name": "ci", "tenant": "globe" }), "for other tenants", "globex"),
    ] {
        let request = Raw::new("POST", &format!("{}/keys", console.origin)).body(new);
        let text = request.header("authorization", &format!("Bearer {}", key("ida"))).send().await.text().await;
        assert!(text.contains(refusal) && !text.contains(other), "{text}");
    }
}

#[tokio::test]
async fn a_trial_that_waits_for_approval_runs_only_if_its_caller_is_still_an_operator_there() {
    let served = serve(sample("sample")).await;
    let config =
        format!("rules = [{{ effect = \"approve\", role = \"finance\" }}]\n{}{}", by_url("up", &served.url), people());
    for (tenant, is_refused) in [("acme", false), ("globex", true)] {
        let console = Console::start(&config).await;
        let trial = console.request("ida", "POST", "trial?method=tools/call&tenant=acme");
        says(trial.body(json!({ "name": "up__whoami" })).send().await.text().await, &["taskId"]);
        eventually(async || console.get("cat", "approvals").await["total"] == 1).await;
        console.rig.reload(&config.replace("tenants = [\"acme\"]", &format!("tenants = [{tenant:?}]")));
        let id = console.get("cat", "approvals").await["approvals"][0]["id"].as_str().unwrap().to_owned();
        let approve = Raw::post(&format!("{}/approvals/{id}/approve", console.origin), "{}");
        assert_eq!(approve.header("authorization", &format!("Bearer {}", key("cat"))).send().await.status, 200);
        let task = async || console.get("oli", "tasks").await["tasks"][0].clone();
        eventually(async || task().await["status"] == "completed").await;
        assert_eq!(task().await["error"].to_string().contains("no longer accepted"), is_refused);
    }
}
