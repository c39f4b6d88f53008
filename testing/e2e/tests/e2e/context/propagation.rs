//! The trace, tenant, budget and baggage, on the wire and between calls.

use std::time::Duration;

use toolbus::Snapshot;

use crate::support::mock::mock;
use crate::support::raw::Raw;
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

#[tool]
async fn inspect(snapshot: Snapshot) -> String {
    json!([snapshot.trace_id(), snapshot.tenant(), snapshot.baggage("k"), snapshot.budget().map(|left| left.as_secs())])
        .to_string()
}

fn inspecting(url: &str, meta: Value) -> Raw {
    Raw::modern(url, "tools/call", json!({ "name": "inspect", "_meta": meta }))
}

/// What the tool saw, and the `traceparent` of the result.
async fn seen(request: Raw) -> (Value, String) {
    let result = request.send().await.json().await["result"].clone();
    (
        serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap(),
        result["_meta"]["traceparent"].as_str().unwrap().into(),
    )
}

#[tokio::test]
async fn meta_goes_before_headers_and_a_malformed_trace_starts_a_new_one() {
    let served = serve(sample("sample").tool(inspect)).await;
    let with_headers = |meta| inspecting(&served.url, meta).header("traceparent", PARENT).header("baggage", "k=header");
    assert_eq!(seen(with_headers(json!({}))).await, (json!([TRACE, null, "header", null]), PARENT.into()));
    let other = PARENT.replace("0af7", "1111");
    let meta =
        json!({ "traceparent": other, "baggage": "k=a%20b", "toolbus/budgetMs": 90_900, "toolbus/tenant": "claimed" });
    assert_eq!(seen(with_headers(meta)).await, (json!([other[3..35], null, "a b", 90]), other));
    for malformed in [json!("00-x"), json!(5)] {
        let (seen, echoed) = seen(with_headers(json!({ "traceparent": malformed }))).await;
        assert!(seen[0] != TRACE && seen[0] == echoed[3..35]);
    }
    let trusting = serve(sample("sample").tool(inspect).trust_tenant()).await;
    assert_eq!(seen(inspecting(&trusting.url, json!({ "toolbus/tenant": "claimed" }))).await.0[1], "claimed");
}

#[tokio::test]
async fn a_spent_budget_and_too_much_baggage_are_refused_before_the_tool_runs() {
    let served = serve(sample("sample")).await;
    let write = |meta| {
        Raw::modern(
            &served.url,
            "tools/call",
            json!({ "name": "write", "arguments": { "entry": "ran" }, "_meta": meta }),
        )
    };
    let large = format!("k={}", "x".repeat(4095));
    for (request, advice) in [
        (write(json!({ "toolbus/budgetMs": 0 })), "budget is spent"),
        (write(json!({ "toolbus/budgetMs": -5 })), "budget is spent"),
        (write(json!({ "toolbus/budgetMs": "soon" })), "milliseconds"),
        (write(json!({ "baggage": large })), "max_baggage_bytes"),
        (write(json!({})).header("baggage", &large), "4096"),
    ] {
        says(request.refusal().await.2, &[advice]);
    }
    let client = served.connect(LEGACY).await;
    let spent = client.call_tool("write", json!({ "entry": "ran" })).budget(Duration::ZERO).await;
    assert_eq!(spent.unwrap_err().kind(), ErrorKind::BudgetSpent);
    assert_eq!(call(&client, "journal", json!({})).await, "");
    assert_eq!(write(json!({ "toolbus/budgetMs": 1e30, "baggage": large[..4096] })).refusal().await.1, 0);
}

#[tokio::test]
async fn a_handlers_calls_inherit_and_a_spawned_task_takes_a_snapshot() {
    #[tool]
    async fn outer(how: &str, inner: State<Client>) -> Result<String> {
        let calling = async move { Ok(inner.call_tool("inspect", ()).await?.text()) };
        match how {
            "inline" => calling.await,
            "queued" => {
                tokio::spawn(serde_json::from_value::<Snapshot>(json!(Snapshot::current()))?.scope(calling)).await?
            }
            _ => tokio::spawn(calling).await?,
        }
    }
    #[tool]
    fn blocking(inner: State<Client>) -> Result<String> {
        Ok(tokio::runtime::Handle::current().block_on(inner.call_tool("inspect", ()).into_future())?.text())
    }
    for era in ERAS {
        let inner = client(era)
            .connect(Memory::new(&sample("inner").tool(inspect).trust_tenant().build().await.unwrap()))
            .await
            .unwrap();
        let endpoint = sample("outer").state(inner).tool(outer).tool(blocking).build().await.unwrap();
        let client = client(era)
            .connect(Memory::new(&endpoint).principal(Principal::new("ann").in_tenant("acme")))
            .await
            .unwrap();
        let snapshot = Snapshot::default().with_budget(Duration::from_millis(90_999)).with_baggage("k", "é,").unwrap();
        for (tool, how) in [("outer", "inline"), ("outer", "queued"), ("blocking", ""), ("outer", "lost")] {
            let calling = async { client.call_tool(tool, json!({ "how": how })).meta("traceparent", PARENT).await };
            let seen: Value = serde_json::from_str(&snapshot.clone().scope(calling).await.unwrap().text()).unwrap();
            let inherited = [
                seen[0] == TRACE,
                seen[1] == "acme",
                seen[2] == "é,",
                (1..=90).contains(&seen[3].as_u64().unwrap_or(0)),
            ];
            assert_eq!(inherited, [how != "lost"; 4], "{how}: {seen}");
        }
    }
    says(logged(TRACE).concat(), &["acme", "handler done", "inspect"]);
    says(serde_json::from_value::<Snapshot>(json!({ "version": 2 })).unwrap_err(), &["version 2", "upgrade"]);
}

#[tokio::test(start_paused = true)]
async fn neither_progress_nor_a_question_stops_the_budget() {
    for era in ERAS {
        let endpoint = sample("sample").build().await.unwrap();
        let client = client(era).on_elicit(|_| std::future::pending()).connect(Memory::new(&endpoint)).await.unwrap();
        for (tool, arguments) in [
            ("steps", json!({ "count": 99, "millis": 1000 })),
            ("pay", json!({ "id": 1 })),
            ("hold", json!({ "id": 1 })),
        ] {
            let began = tokio::time::Instant::now();
            says(
                client.call_tool(tool, arguments).budget(Duration::from_secs(5)).await.unwrap_err(),
                &["budget is spent"],
            );
            assert_eq!(began.elapsed().as_secs(), 5);
        }
        call(&client, "journal", json!({ "until": "ended 1" })).await;
    }
}

#[tokio::test]
async fn the_rounds_of_a_call_share_one_trace() {
    #[tool]
    async fn twice(ask: Ask, snapshot: Snapshot) -> Result<bool> {
        let first = ask.once("trace", async { Ok(snapshot.trace_id()) }).await?;
        ask.confirm("Sure?").await?;
        Ok(first == snapshot.trace_id())
    }
    for era in ERAS {
        assert_eq!(
            call(test_client(sample("sample").tool(twice), era).await.confirm(), "twice", json!({})).await,
            "true"
        );
    }
}

#[tokio::test]
async fn the_gateway_forwards_only_what_is_allowed_and_names_the_tenant_itself() {
    let upstream = mock(|_| None).await;
    let allowing =
        "forward_baggage = [\"a\"]\nforward_headers = [\"X-Request-Id\", \"X-Own\"]\nheaders.X-Own = \"gateway\"\n";
    let rig = gateway(&(by_url("open", &upstream.url) + allowing + &by_url("closed", &upstream.url))).await;
    let meta = json!({ "traceparent": PARENT, "tracestate": "v=1", "baggage": "a=1,b=2", "toolbus/tenant": "claimed", "toolbus/budgetMs": 9000 });
    for name in ["open__one", "closed__one"] {
        let request = Raw::modern(&rig.url, "tools/call", json!({ "name": name, "_meta": meta }));
        let names = ["authorization", "cookie", "x-request-id", "x-own", "x-other"];
        let reply =
            names.iter().fold(request, |request, name| request.header(name, "caller")).send().await.json().await;
        assert_eq!(reply["result"]["_meta"]["traceparent"], PARENT);
        let seen = upstream.seen("tools/call").pop().unwrap();
        let (sent, is_open) = (&seen.message["params"]["_meta"], name == "open__one");
        let expected = [None, None, is_open.then_some("caller"), is_open.then_some("gateway"), None];
        assert_eq!(names.map(|name| seen.headers.get(name).map(|value| value.to_str().unwrap())), expected);
        assert_eq!(
            [&sent["traceparent"], &sent["tracestate"], &sent["baggage"], &sent["toolbus/tenant"]],
            [&json!(PARENT), &json!("v=1"), &json!(is_open.then_some("a=1")), &Value::Null]
        );
        assert!(sent["toolbus/budgetMs"].as_u64().unwrap() < 9000);
    }
    let verified = rig.connect_as(Principal::new("ann").in_tenant("acme")).await;
    verified.request::<Value>("tools/call", json!({ "name": "open__one", "_meta": meta })).await.unwrap();
    assert_eq!(upstream.seen("tools/call").pop().unwrap().message["params"]["_meta"]["toolbus/tenant"], "acme");
}
