//! rmcp in its fastest setup: JSON replies, a router that is built once, pipes, and no cache of finished requests.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bench_peers::{Order, Outcome, Quote, Text, flag};
use hyper_util::service::TowerToHyperService;
use rmcp::handler::server::router::tool::{ToolRoute, ToolRouter};
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::model::Tool;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};

static ROUTER: LazyLock<ToolRouter<Tools>> = LazyLock::new(|| {
    bench_peers::typical().fold(Tools::tool_router(), |router, (name, description, schema)| {
        router.with_route(ToolRoute::new(Tool::new(name, description, schema), Tools::echo))
    })
});

struct Tools;

#[tool_router]
impl Tools {
    #[tool(description = "Return the text.")]
    fn echo(&self, Parameters(arguments): Parameters<Text>) -> String {
        arguments.text
    }

    #[tool(description = "Price an order.")]
    fn quote(&self, Parameters(order): Parameters<Order>) -> Json<Quote> {
        Json(bench_peers::quote(order))
    }
}

#[tool_handler(router = ROUTER)]
impl ServerHandler for Tools {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let Some(address) = flag("--listen") else {
        Tools.serve(rmcp::transport::io::stdio_pipes()).await?.waiting().await?;
        return Ok(());
    };
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.completed_cache_ttl = Duration::ZERO;
    let config = StreamableHttpServerConfig::default().with_json_response(true);
    let service = StreamableHttpService::new(|| Ok(Tools), Arc::new(sessions), config);
    bench_peers::serve(&address, TowerToHyperService::new(service)).await
}
