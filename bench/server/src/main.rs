//! An ordinary server with default settings and the tool `echo {text}`.

use clap::Parser;
use toolbus::prelude::*;
use toolbus::serde_json::Value;
use toolbus::server::ToolDef;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// Serve HTTP at this address, in place of stdio
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Add this many tools of a typical size, named tool_0 and so on
    #[arg(long, default_value_t = 0)]
    tools: usize,
}

/// Return the text.
#[tool]
async fn echo(text: String) -> String {
    text
}

/// No two have the same schema, so nothing about them can be shared.
fn typical(number: usize) -> ToolDef {
    let text =
        |what: &str| json!({ "type": "string", "description": format!("The {what} of a record in table {number}") });
    let properties = json!({
        "text": text("words to look for in the title"),
        "owner": text("owner"),
        "status": { "enum": ["open", "closed", "archived"] },
        "limit": { "type": "integer", "minimum": 1, "maximum": 100 + number },
        "tags": { "type": "array", "items": text("tag") },
    });
    let run =
        |Args(arguments): Args<Value>| async move { Ok(arguments["text"].as_str().unwrap_or_default().to_owned()) };
    ToolDef::new(&format!("tool_{number}"), run)
        .description(&format!(
            "Search table {number} by words, owner, status and tags, and return the newest records first."
        ))
        .input_schema(json!({ "type": "object", "properties": properties, "required": ["text"] }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { listen, tools } = Arguments::parse();
    let server = Server::new("bench-server", env!("CARGO_PKG_VERSION")).tool(echo);
    let server = (0..tools).map(typical).fold(server, Server::tool);
    match listen {
        Some(address) => server.serve_http(&address).await,
        None => server.serve_stdio().await,
    }
}
