//! Guards with detectors, patterns and paths.

use super::*;

#[tokio::test]
async fn what_a_guard_redacts_comes_back_on_no_path_and_operators_see_only_counts() {
    const EMAIL: &str = "planted@example.com";
    for era in ERAS {
        let (served, (_dir, audit)) = (serve(leaky(EMAIL).versions(era)).await, file("audit.jsonl", ""));
        let guard = "guards = [{ name = \"mail\", tools = [\"up/*\"], on = \"both\", redact = [\"email\"] }]\n";
        let mut rig = gateway(&(around_leaky(audit.as_ref()) + guard + &by_url("up", &served.url))).await;
        take_every_path(&rig, EMAIL, "[redacted email]", true).await;
        rig.connect(MODERN).await.call_tool("up__tell", json!({ "to": EMAIL, "last": true })).await.unwrap();
        rig.connect(MODERN).await.call_tool("up__absent", json!({ "to": EMAIL })).await.unwrap_err();
        let seen = seen_by_operators(&mut rig, audit.as_ref(), "up__absent").await;
        assert!(seen.iter().all(|text| !text.contains(EMAIL)), "{seen:?}");
        for text in &seen[..2] {
            says(text, &[r#""guards":[{"#, r#""check":"email""#, r#""count":4"#]);
        }
        says(&seen[2], &[r#"toolbus_guard_hits_total{guard="mail",check="email",action="redact"}"#]);
    }
}

#[tokio::test]
async fn a_blocked_result_is_withheld_from_its_tenant_alone() {
    let served = serve(leaky("4111 1111 1111 1111")).await;
    let rig = gateway(&format!(
        r#"toolsets.all = ["*"]
        tenants = {{ a = {{ keys = ["key-of-the-tenant-a"], toolsets = ["all"] }}, b = {{ keys = ["key-of-the-tenant-b"], toolsets = ["all"] }} }}
        guards = [{{ tenants = ["a"], tools = ["up/*", "!up/data"], block = ["card"] }}]
        {}"#,
        by_url("up", &served.url)
    ))
    .await;
    let [a, b] = ["a", "b"].map(|tenant| rig.connect_as(Principal::new("someone").in_tenant(tenant)));
    let (a, b) = (a.await, b.await);
    for tool in ["up__tell", "up__remote", "up__fail", "up__ask"] {
        let result = a.call_tool(tool, ()).await.unwrap();
        assert_eq!(
            (result.failed(), &*result.text()),
            (true, "the call has run, but its result is withheld: a guard has found \"card\"")
        );
    }
    says(a.read_resource("note://broken").await.unwrap_err(), &["its error is withheld"]);
    says(
        call(&a, "up__data", json!({})).await + &call(&b, "up__tell", json!({})).await,
        &["line\\n4111", "it is 4111"],
    );
}

#[tokio::test]
async fn arguments_are_guarded_before_the_rules_and_without_the_fixed_ones() {
    let upstream = mock::mock(|_| None).await;
    let config = format!(
        r#"tools."up/one".fixed.owner = "ours@example.com"
        guards = [{{ name = "out", on = "arguments", redact = ["email"], block = ["badge"], patterns.badge = 'B-\d{{4}}' }}]
        rules = [{{ effect = "deny", when = "args.to.contains('@')" }}]
        {}"#,
        by_url("up", &upstream.url)
    );
    let rig = gateway(&config).await;
    let client = rig.connect(MODERN).await;
    call(&client, "up__one", json!({ "to": "ann@example.com" })).await;
    says(
        client.call_tool("up__one", json!({ "to": "x", "deep": [{ "B-1234": 1 }] })).await.unwrap().text(),
        &["has not run", "badge"],
    );
    let sent =
        Vec::from_iter(upstream.seen("tools/call").iter().map(|seen| seen.message["params"]["arguments"].clone()));
    assert_eq!(sent, [json!({ "to": "[redacted email]", "owner": "ours@example.com" })]);
    let explained =
        toolbus_gateway::explain(parse(&config).unwrap(), None, "up__one", json!({ "to": "ann@example.com" }).into())
            .await;
    says(
        explained.unwrap().steps.join("\n"),
        &["the guard \"out\" checks its arguments: badge, email", "redact email, 1 found"],
    );
}

#[tokio::test]
async fn a_path_takes_a_value_out_of_the_data_and_of_every_copy() {
    let guard = "guards = [{ paths = { pay = \"$.staff[*].pay\", home = \"$..home\" } }]\n";
    let rig = gateway(&(guard.to_owned() + &by_url("up", &mirror().await.url))).await;
    let data = json!({ "staff": [{ "name": "Ann", "pay": 91_500, "home": { "street": "12 Elm Road", "is_own": true } }], "pay": "monthly" });
    let blocks = [data.to_string(), "Ann of 12 Elm Road gets 91500, not 915001 or 191500. That is true.".into()]
        .map(|text| json!({ "type": "text", "text": text }));
    let result = rig
        .connect(MODERN)
        .await
        .call_tool("up__one", json!({ "content": blocks, "structuredContent": data }))
        .await
        .unwrap();
    let (result, expected) = (
        json!(result),
        json!({ "staff": [{ "name": "Ann", "pay": "[redacted pay]", "home": "[redacted home]" }], "pay": "monthly" }),
    );
    assert_eq!(result["structuredContent"], expected);
    assert_eq!(serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap()).unwrap(), expected);
    assert_eq!(result["content"][1]["text"], "Ann of [redacted] gets [redacted], not 915001 or 191500. That is true.");
}

#[tokio::test]
async fn a_redacted_result_fits_the_schema_that_is_listed() {
    let properties = json!({ "to": { "$ref": "#/$defs/address" }, "card": { "type": "integer", "minimum": 1, "description": "Its number" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["to", "card"], "additionalProperties": false,
        "$defs": { "address": { "type": "string", "format": "email", "pattern": "@" } } });
    let upstream = mock::mock(move |seen| {
        match &*seen.method {
        "tools/list" => seen.result(json!({ "tools": [{ "name": "one", "inputSchema": { "type": "object" }, "outputSchema": schema }] })),
        "tools/call" => seen.result(json!({ "content": [], "structuredContent": { "to": "ann@example.com", "card": 4_111_111_111_111_111_u64 } })),
        _ => None,
    }
    });
    let rig =
        gateway(&("guards = [{ redact = [\"email\", \"card\"] }]\n".to_owned() + &by_url("up", &upstream.await.url)))
            .await;
    let client = rig.connect(LEGACY).await;
    let (listed, result) = (
        json!(client.list_tools().await.unwrap())[0]["outputSchema"].clone(),
        json!(client.call_tool("up__one", ()).await.unwrap()),
    );
    assert_eq!(result["structuredContent"], json!({ "to": "[redacted email]", "card": "[redacted card]" }));
    let validator = jsonschema::options().should_validate_formats(true).build(&listed).unwrap();
    assert!(validator.is_valid(&result["structuredContent"]) && !validator.is_valid(&json!({ "to": [], "card": 1 })));
    assert_eq!(listed["properties"]["card"]["description"], "Its number");
}

#[tokio::test]
async fn hidden_characters_are_stripped_or_blocked_in_descriptions_too() {
    const HIDDEN: &str = "\u{E0053}\u{E0045}\u{202E}";
    let tool = json!({ "name": "one", "description": format!("Adds.{HIDDEN}"), "inputSchema": { "type": "object" } });
    let upstream = mock::mock(move |seen| match &*seen.method {
        "tools/list" => seen.result(json!({ "tools": [tool, mock::tool("two")] })),
        "tools/call" => seen.result(text_result(format!("ann@exa{HIDDEN}mple.com{HIDDEN}"))),
        _ => None,
    });
    let upstream = by_url("up", &upstream.await.url);
    let rig = gateway(&format!("guards = [{{ redact = [\"email\", \"invisible\"] }}]\n{upstream}")).await;
    let client = rig.connect(MODERN).await;
    assert_eq!(client.list_tools().await.unwrap()[0].description.as_deref(), Some("Adds."));
    assert_eq!(call(&client, "up__one", json!({})).await, "[redacted email]");
    rig.reload(&format!("guards = [{{ block = [\"invisible\"] }}]\n{upstream}"));
    let client = rig.connect(MODERN).await;
    assert_eq!(tool_names(&client).await, ["up__two"]);
    says(client.call_tool("up__two", ()).await.unwrap().text(), &["withheld", "invisible"]);
}

#[test]
fn a_guard_that_would_not_act_is_refused() {
    for (guard, words) in [
        ("redact = [\"emails\"]", "did you mean \"email\""),
        ("name = \"idle\"", "does nothing"),
        ("patterns.a = '(?=x)'", "look-around"),
        ("paths.a = 'salary'", "$..name"),
        ("paths.a = '$[?(@.b)]'", "no filter"),
        ("redact = [\"ssn\"], tools = [\"up/up__one\"]", "the upstream's own"),
        ("redact = [\"ssn\"], fail_open = true", "goes with `webhook`"),
    ] {
        says(
            parse(&format!("guards = [{{ {guard} }}]\nupstreams.up.url = \"https://up.test\"")).err().unwrap(),
            &[words],
        );
    }
}

#[tokio::test]
async fn what_an_upstream_says_of_its_task_passes_the_guards_of_its_tool() {
    const EMAIL: &str = "planted@example.com";
    let failing = async || Err::<(), _>(Error::new(ErrorKind::Internal, format!("no {EMAIL}")));
    let asking = async |ask: Ask| ask.confirm(format!("Use {EMAIL}?")).await.map(|()| "asked");
    let server =
        Server::new("up", "1").tool(ToolDef::new("fail", failing).task()).tool(ToolDef::new("ask", asking).task());
    let served = serve(server).await;
    let guard = "guards = [{ tools = [\"up/fail\", \"up/ask\"], redact = [\"email\"] }]\n";
    let rig = gateway(&(guard.to_owned() + &by_url("up", &served.url))).await;
    for (tool, status) in [("up__fail", "failed"), ("up__ask", "input_required")] {
        let id = tasks::raw(&rig.url, "tools/call", json!({ "name": tool })).await["result"]["taskId"].clone();
        let poll = async || tasks::raw(&rig.url, "tasks/get", json!({ "taskId": id })).await["result"].clone();
        eventually(async || poll().await["status"] == status).await;
        let shown = poll().await.to_string();
        assert!(shown.contains("[redacted email]") && !shown.contains(EMAIL), "{shown}");
    }
}
