//! Arguments and results against their schemas.

use std::collections::BTreeMap;

use toolbus::server::ToolDef;

use crate::support::*;

#[tool]
async fn plan(
    count: u8,
    tags: Vec<String>,
    limits: Option<BTreeMap<String, u32>>,
    note: Option<String>,
    any: Option<Value>,
) -> String {
    json!([count, tags, limits, note, any]).to_string()
}

/// A tool with this input schema, which returns its arguments as they reached it.
fn checked(schema: Value) -> Server {
    let echo = |request: Request| async move { Ok(request.arguments().map(ToString::to_string)) };
    Server::new("test", "1.0.0").tool(ToolDef::new("t", echo).input_schema(schema))
}

#[tokio::test]
async fn s4_a_string_is_converted_only_where_no_string_is_allowed() {
    let client = test_client(Server::new("test", "1.0.0").tool(plan), MODERN).await;
    for (arguments, expected) in [
        (
            json!({ "count": "5", "tags": "[\"1\"]", "limits": "{\"a\":\"2\"}", "note": "[1]", "any": "5" }),
            r#"[5,["1"],{"a":2},"[1]","5"]"#,
        ),
        (json!({ "count": 5.0, "tags": ["null"], "limits": null, "note": null }), r#"[5,["null"],null,null,null]"#),
    ] {
        assert_eq!(call(&client, "plan", arguments).await, expected);
    }
    for count in ["five", "5.5", "300", "[5]"] {
        assert!(client.call_tool("plan", json!({ "count": count, "tags": [] })).await.unwrap().failed(), "{count}");
    }
}

#[tokio::test]
async fn s5_each_bad_path_says_what_was_expected_and_what_came() {
    for era in ERAS {
        let client = test_client(Server::new("test", "1.0.0").tool(plan), era).await;
        let result = client.call_tool("plan", json!({ "tags": ["a", 7], "limits": { "x": -1 } })).await.unwrap();
        assert!(result.failed());
        let faults = [
            "count: expected integer, but it is missing",
            "limits.x: expected at least 0, got -1",
            "tags[1]: expected string, got 7",
        ];
        // The order depends on serde_json's `preserve_order`.
        let mut parts = Vec::from_iter(result.text().split("\n- ").map(String::from));
        parts[1..].sort();
        assert_eq!(parts, [&["invalid arguments for \"plan\":"][..], &faults].concat());
    }
}

#[tokio::test]
async fn both_drafts_are_understood() {
    let pair = json!([{ "type": "string" }, { "type": "boolean" }]);
    let old = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": { "p": { "items": pair } } });
    for schema in [old, json!({ "type": "object", "properties": { "p": { "prefixItems": pair } } })] {
        let client = test_client(checked(schema), MODERN).await;
        assert_eq!(call(&client, "t", json!({ "p": ["a", true] })).await, r#"{"p":["a",true]}"#);
        says(client.call_tool("t", json!({ "p": ["a", 1] })).await.unwrap().text(), &["p[1]"]);
    }
}

#[tokio::test]
async fn a_ref_never_leaves_the_document_and_a_schema_is_bounded() {
    let (server, (_dir, path)) = (mock::mock(|_| None).await, file("schema.json", "{}"));
    let deep = (0..300).fold(json!({}), |inner, _| json!({ "not": inner }));
    for property in [json!({ "$ref": server.url }), json!({ "$ref": format!("file://{path}") }), deep] {
        let fault = checked(json!({ "type": "object", "properties": { "p": property } })).build().await.err().unwrap();
        says(fault, &["does not compile"]);
    }
    assert_eq!(server.seen("GET").len(), 0);
}

#[tokio::test]
async fn a_result_is_held_to_its_schema_unless_validation_is_off() {
    let server = || {
        let wrong = ToolDef::new("wrong", || async { Ok(json!({ "n": "x" })) });
        let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "required": ["n"] });
        checked(schema.clone()).tool(wrong.output_schema(schema))
    };
    says(test_client(server(), MODERN).await.call_tool("wrong", ()).await.unwrap_err(), &["output schema", "n:"]);
    let lax = test_client(server().validate(false), MODERN).await;
    assert_eq!(
        (call(&lax, "wrong", json!({})).await, call(&lax, "t", json!({})).await),
        (r#"{"n":"x"}"#.into(), "{}".into())
    );
}

#[tokio::test]
async fn s5_a_tagged_enum_is_explained_by_its_tag() {
    #[derive(serde::Serialize, serde::Deserialize, JsonSchema)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Target {
        Id { id: i64 },
        Title { title: String },
    }
    #[tool]
    async fn open(target: Target) -> String {
        json!(target).to_string()
    }
    let client = test_client(Server::new("test", "1.0.0").tool(open), MODERN).await;
    for (target, expected) in [
        (json!({ "kind": "id" }), "target.id: expected integer, but it is missing"),
        (json!({ "kind": "Id", "id": 1 }), r#"target.kind: expected "id" or "title", got "Id""#),
        (json!({ "id": 1 }), r#"form 1: target.kind: expected "id", but it is missing"#),
        (json!({ "kind": "id", "id": "1" }), r#""id":1"#),
    ] {
        says(client.call_tool("open", json!({ "target": target })).await.unwrap().text(), &[expected]);
    }
}

#[tokio::test]
async fn a_misspelled_argument_is_refused_and_a_foreign_one_is_ignored() {
    #[tool]
    async fn delete(dry_run: Option<bool>) -> bool {
        dry_run.unwrap_or(false)
    }
    let client = test_client(Server::new("test", "1.0.0").tool(delete), MODERN).await;
    for name in ["dryRun", "dry-run", "dry_rnu"] {
        says(
            client.call_tool("delete", json!({ name: true })).await.unwrap().text(),
            &[&format!("{name}: unknown; did you mean dry_run?")],
        );
    }
    assert_eq!(call(&client, "delete", json!({ "dry_run": true, "sessionId": "s" })).await, "true");
}

#[tokio::test]
async fn neither_a_value_nor_a_schema_makes_the_work_explode() {
    let branch =
        |op| json!({ "type": "object", "properties": { "op": { "const": op }, "x": { "$ref": "#/$defs/e" } } });
    let expression = json!({ "oneOf": [branch("not"), branch("neg"), { "type": "string" }] });
    let schema =
        json!({ "type": "object", "properties": { "e": { "$ref": "#/$defs/e" } }, "$defs": { "e": expression } });
    let client = test_client(checked(schema), MODERN).await;
    let nested = |depth, leaf| json!({ "e": (0..depth).fold(leaf, |inner, _| json!({ "op": "not", "x": inner })) });
    call(&client, "t", nested(60, json!("leaf"))).await;
    says(client.call_tool("t", nested(60, json!(1))).await.unwrap().text(), &["too deep to say where"]);
    says(client.call_tool("t", nested(2, json!(1))).await.unwrap().text(), &["e.x.x: expected"]);

    let link = |n| json!({ "$ref": format!("#a{n}") });
    let doubling: Value = (0..40)
        .map(|n| {
            (format!("d{n}"), json!({ "$anchor": format!("a{n}"), "allOf": [link((n + 1) % 40), link((n + 1) % 40)] }))
        })
        .collect();
    says(
        checked(json!({ "type": "object", "properties": { "p": link(0) }, "$defs": doubling }))
            .build()
            .await
            .err()
            .unwrap(),
        &["100000 parts"],
    );
}
