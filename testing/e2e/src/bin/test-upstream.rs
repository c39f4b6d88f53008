//! The sample server or the one of tasks, on stdio or HTTP.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use toolbus::server::HttpServer;
use toolbus::{Limits, Result, Versions};

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "..")]
    versions: Versions,
    /// Serve tasks, with this journal
    #[arg(long)]
    jobs: Option<PathBuf>,
    #[arg(long, default_value = "memory")]
    store: String,
    #[arg(long, default_value = "8000")]
    lease_ms: u64,
    /// Serve HTTP here, and print the URL
    #[arg(long)]
    listen: Option<String>,
}

#[tokio::main(flavor = "multi_thread", worker_threads = 1)]
async fn main() -> Result<()> {
    let Arguments { versions, jobs, store, lease_ms, listen } = Arguments::parse();
    let mut limits = Limits::default();
    limits.lease = Duration::from_millis(lease_ms);
    let server = jobs.map_or_else(|| e2e::sample("sample"), |journal| e2e::jobs(&journal));
    let server = server.versions(versions).limits(limits).store(toolbus::store::open(&store).await?);
    let Some(address) = listen else { return server.serve_stdio().await };
    let listener = HttpServer::new(&server.build().await?).bind(&address).await?;
    println!("{}", listener.url());
    listener.serve().await
}
