//! `rmcp-client URL CALLS` calls `echo` so many times, 32 at once.

use bench_peers::Outcome;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let [url, calls] = [1, 2].map(|at| std::env::args().nth(at).unwrap_or_default());
    let calls: usize = calls.parse()?;
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = ().serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), modern).await?;
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..32 {
        let peer = client.peer().clone();
        callers.spawn(async move {
            for _ in 0..calls / 32 {
                let call = CallToolRequestParams::new("echo").with_arguments(rmcp::object!({ "text": "hello there" }));
                let result = peer.call_tool(call).await?;
                assert_eq!(result.content[0].as_text().map(|block| &*block.text), Some("hello there"));
            }
            Outcome::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}
