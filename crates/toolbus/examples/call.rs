//! Lists a server's tools, or calls one and answers its confirmations at the terminal:
//! `cargo run --example call -- http://127.0.0.1:8080/mcp orders__refund '{"order_id": "A-1001"}'`.

use toolbus::Json;
use toolbus::prelude::*;
use toolbus::types::{ElicitParams, ElicitResult};

async fn confirm(question: ElicitParams) -> Result<ElicitResult> {
    println!("{} [y/N]", question.message);
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
    Ok(match line.as_deref() {
        Some("y") => ElicitResult::accept(json!({ "confirm": true })),
        _ => ElicitResult::decline(),
    })
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().ok_or_else(|| Error::msg("usage: call URL [TOOL [JSON]]"))?;
    let client = Client::builder("call", "1.0.0").on_elicit(confirm).connect(Http::new(&url)).await?;
    match arguments.next() {
        Some(tool) => {
            let json: Json = arguments.next().as_deref().unwrap_or("{}").parse()?;
            println!("{}", client.call_tool(&tool, json).await?.text());
        }
        None => {
            for tool in client.list_tools().await? {
                println!("{}: {}", tool.name, tool.description.unwrap_or_default());
            }
        }
    }
    client.close().await;
    Ok(())
}
