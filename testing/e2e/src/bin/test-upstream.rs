//! The sample server, on stdio.

use clap::Parser;
use toolbus::{Result, Versions};

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "..")]
    versions: Versions,
}

#[tokio::main(flavor = "multi_thread", worker_threads = 1)]
async fn main() -> Result<()> {
    e2e::sample("sample").versions(Arguments::parse().versions).serve_stdio().await
}
