//! The `echo` tool on rmcp, in its fastest setup: JSON replies, and a router that is built once.

use std::sync::{Arc, LazyLock};

use hyper_util::service::TowerToHyperService;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};

static ROUTER: LazyLock<ToolRouter<Echo>> = LazyLock::new(Echo::tool_router);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    text: String,
}

struct Echo;

#[tool_router]
impl Echo {
    #[tool(description = "Return the text.")]
    async fn echo(&self, Parameters(arguments): Parameters<Arguments>) -> String {
        arguments.text
    }
}

#[tool_handler(router = ROUTER)]
impl ServerHandler for Echo {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let config = StreamableHttpServerConfig::default().with_json_response(true);
    let service = StreamableHttpService::new(|| Ok(Echo), Arc::new(LocalSessionManager::default()), config);
    bench_peers::serve(TowerToHyperService::new(service)).await
}
