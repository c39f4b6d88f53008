//! Three tools in place of hundreds.

use toolbus::server::ToolDef;

use super::*;

async fn found(client: &Client, query: Value) -> Vec<String> {
    let result: Value = serde_json::from_str(&call(client, "search_tools", query).await).unwrap();
    result["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn search_ranks_what_the_caller_sees_and_calls_pass_the_same_policy() {
    let tool = |name: &str, description: &str| ToolDef::new(name, || async { Ok("ran") }).description(description);
    let server = (0..300)
        .fold(sample("sample"), |server, id| server.tool(tool(&format!("report_{id}"), "Show a report of orders.")));
    let server = server
        .tool(tool("cancelOrder", "Stops a shipment. The customer gets a refund."))
        .tool(tool("refund_order", "Gives the money back."))
        .tool(tool("refund_all", "Refunds every order."));
    let served = serve(server).await;
    let rule = "[[rules]]\neffect = \"deny\"\ntools = [\"up/pay\"]\nwhen = \"args.id > 9\"\n";
    let tenants = tenant("plain", &["up/echo"]) + &tenant("acme", &["up/*", "!up/refund_all"]) + "search = true\n";
    let rig = gateway(&(by_url("up", &served.url) + rule + &tenants)).await;
    for era in ERAS {
        let acme = as_tenant(&rig, "acme", era).await;
        assert_eq!(tool_names(&acme).await, ["search_tools", "describe_tool", "call_tool"]);
        assert_eq!(
            found(&acme, json!({ "query": "refunding orders", "limit": 2 })).await,
            ["up__refund_order", "up__cancelOrder"]
        );
        assert_eq!(found(&acme, json!({ "query": "Cancel" })).await, ["up__cancelOrder"]);
        assert_eq!(
            (found(&acme, json!({ "query": "report" })).await.len(), found(&acme, json!({ "query": "?" })).await.len()),
            (10, 0)
        );
        says(call(&acme, "describe_tool", json!({ "name": "up__pay" })).await, &["inputSchema", "\"id\""]);

        let through = |name: &str, arguments: Value| json!({ "name": name, "arguments": arguments });
        assert_eq!(call(acme.confirm(), "call_tool", through("up__pay", json!({ "id": 1 }))).await, "paid 1");
        assert_eq!(call(&acme, "call_tool", through("up__region", json!({ "region": "eu" }))).await, "eu");
        says(refused(&acme, "call_tool", through("up__pay", json!({ "id": 10 }))).await, &["policy"]);
        says(refused(&acme, "call_tool", through("up__pay", json!({}))).await, &["invalid arguments"]);
        for helper in ["call_tool", "describe_tool"] {
            says(refused(&acme, helper, json!({ "name": "up__refund_all" })).await, &["there is no tool named"]);
            says(refused(&acme, helper, json!({ "name": "call_tool" })).await, &["there is no tool named"]);
        }
    }
    says(
        as_tenant(&rig, "plain", MODERN).await.call_tool("search_tools", ()).await.unwrap_err(),
        &["there is no tool named"],
    );

    let rig = gateway(&format!("search = true\n{}", by_url("up", &served.url))).await;
    assert_eq!(found(&*rig.connect(MODERN).await, json!({ "query": "refund every" })).await[0], "up__refund_all");
    assert_eq!(found(&*gateway("search = true").await.connect(MODERN).await, json!({ "query": "any" })).await, [""; 0]);
}
