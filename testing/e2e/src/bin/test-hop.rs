//! A server or a client with telemetry, as one process of a chain.

use std::time::Duration;

use clap::Parser;
use toolbus::prelude::*;
use toolbus::server::HttpServer;
use toolbus::telemetry::Telemetry;
use toolbus::{Json, Snapshot, Versions};
use tracing::Instrument;

#[derive(Parser)]
enum Role {
    /// Prints its URL, and serves
    Serve { versions: Versions },
    /// Prints the outcome of one call
    Call { url: String, tool: String, arguments: String, budget_ms: u64 },
}

/// Returns the budget that it has, and then what `tool` at `url` returns.
#[tool]
async fn relay(url: String, tool: String, forever: bool, snapshot: Snapshot) -> Result<String> {
    let budget = snapshot.budget().unwrap_or_default().as_millis();
    let client = Client::builder("hop", "1.0.0").connect(Http::new(&url)).await?;
    let calling = async { client.call_tool(&tool, json!({ "forever": forever })).await };
    let result = calling.instrument(tracing::info_span!("own work")).await?;
    Ok(format!("{budget} {}", result.text()))
}

/// Returns the budget that it has, or reports progress until it is stopped.
#[tool]
async fn leaf(forever: bool, snapshot: Snapshot, progress: Progress) -> String {
    for step in (0..).take_while(|_| forever) {
        progress.report(step, u32::MAX);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    snapshot.budget().unwrap_or_default().as_millis().to_string()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let _telemetry = Telemetry::new("unnamed").install()?;
    match Role::parse() {
        Role::Serve { versions } => {
            let endpoint = Server::new("hop", "1.0.0").versions(versions).tool(relay).tool(leaf).build().await?;
            let listener = HttpServer::new(&endpoint).bind("127.0.0.1:0").await?;
            println!("{}", listener.url());
            listener.serve().await
        }
        Role::Call { url, tool, arguments, budget_ms } => {
            let client = Client::builder("hop", "1.0.0").connect(Http::new(&url)).await?;
            let outcome =
                client.call_tool(&tool, arguments.parse::<Json>()?).budget(Duration::from_millis(budget_ms)).await;
            println!("{}", outcome.map_or_else(|error| error.to_string(), |result| result.text()));
            Ok(())
        }
    }
}
