//! The same tools on tower-mcp.

use bench_peers::{Order, Outcome, Text, flag};
use hyper_util::service::TowerToHyperService;
use tower_mcp::{CallToolResult, HttpTransport, McpRouter, StdioTransport, ToolBuilder};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let echo = async |input: Text| Ok(CallToolResult::text(input.text));
    let quote = async |order: Order| CallToolResult::from_serialize(&bench_peers::quote(order));
    let router = McpRouter::new()
        .server_info("bench", "1.0.0")
        .tool(ToolBuilder::new("echo").description("Return the text.").handler(echo).build())
        .tool(ToolBuilder::new("quote").description("Price an order.").handler(quote).build());
    let router = bench_peers::typical().fold(router, |router, (name, description, schema)| {
        router.tool(ToolBuilder::new(name).description(description).input_schema(schema.into()).handler(echo).build())
    });
    let Some(address) = flag("--listen") else { return Ok(StdioTransport::new(router).run().await?) };
    bench_peers::serve(&address, TowerToHyperService::new(HttpTransport::new(router).into_router_at("/mcp"))).await
}
