//! The server that the benchmarks measure, and that stands behind each measured hop.

use clap::Parser;
use toolbus::Versions;
use toolbus::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serve on stdio or HTTP
#[derive(Parser)]
struct Options {
    /// Serve HTTP at this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Add this many tools
    #[arg(long, default_value_t = 0)]
    tools: usize,
    /// The revisions to speak
    #[arg(long, default_value = "..")]
    versions: Versions,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { listen, tools, versions } = Options::parse();
    let server = bench_ours::server(tools).versions(versions);
    match listen {
        Some(address) => server.serve_http(&address).await,
        None => server.serve_stdio().await,
    }
}
