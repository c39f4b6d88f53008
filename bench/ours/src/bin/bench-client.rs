//! The client that the benchmarks measure, alone or with a gateway and a server in its process.

use clap::Parser;
use tokio::runtime::Builder;
use toolbus::prelude::*;
use toolbus::server::HttpServer;
use toolbus_gateway::{Config, Gateway};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Role {
    /// Call `echo` so many times
    Alone { url: String, calls: usize },
    /// Run a client, a gateway and a server over HTTP, with a thread for each core. No other process then needs a
    /// core, so the time shows how the three scale
    Chain { calls: usize },
}

fn main() -> Result<()> {
    let role = Role::parse();
    let mut runtime =
        if matches!(role, Role::Chain { .. }) { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    runtime.enable_all().build()?.block_on(async {
        match role {
            Role::Alone { url, calls } => call_many(Http::new(&url), "echo", calls).await,
            Role::Chain { calls } => chain(calls).await,
        }
    })
}

async fn chain(calls: usize) -> Result<()> {
    let server = HttpServer::new(&bench_ours::server(0).build().await?).bind("127.0.0.1:0").await?;
    let config = format!("{}[upstreams.up]\nurl = {:?}", include_str!("../../gateway.toml"), server.url());
    tokio::spawn(server.serve_until(std::future::pending()));
    let gateway = Gateway::start(Config::parse(&config, "toolbus.toml", |_| None)?).await?;
    let listener = gateway.bind(Some("127.0.0.1:0")).await?;
    let http = Http::new(&listener.url()).header("authorization", "Bearer key-of-the-benchmark");
    tokio::spawn(listener.serve_until(std::future::pending()));
    call_many(http, "up__echo", calls).await
}

/// Makes so many small calls, 32 at once, and checks each result.
async fn call_many(server: Http, tool: &'static str, calls: usize) -> Result<()> {
    let (client, mut callers) = (Client::builder("bench", "1.0.0").connect(server).await?, tokio::task::JoinSet::new());
    for _ in 0..32 {
        let client = client.clone();
        callers.spawn(async move {
            for _ in 0..calls / 32 {
                assert_eq!(client.call_tool(tool, json!({ "text": "hello there" })).await?.text(), "hello there");
            }
            Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}
