//! An ordinary server with default settings and the tool `echo {text}`.

use clap::Parser;
use toolbus::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// Serve HTTP at this address, in place of stdio
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

/// Return the text.
#[tool]
async fn echo(text: String) -> String {
    text
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let server = Server::new("bench-server", env!("CARGO_PKG_VERSION")).tool(echo);
    match Arguments::parse().listen {
        Some(address) => server.serve_http(&address).await,
        None => server.serve_stdio().await,
    }
}
