//! An ordinary server with default settings. The peers have the same tools.

use serde::{Deserialize, Serialize};
use toolbus::prelude::*;
use toolbus::serde_json::Value;
use toolbus::server::{ServerHandle, ToolDef};

/// Return the text.
#[tool]
async fn echo(text: String) -> String {
    text
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Speed {
    Standard,
    Express,
}

#[derive(Serialize, JsonSchema)]
struct Quote {
    customer: String,
    item: String,
    total: f64,
    speed: Speed,
    tags: Vec<String>,
    note: Option<String>,
}

/// Price an order.
#[tool]
#[expect(clippy::too_many_arguments)]
async fn quote(
    customer: String,
    item: String,
    count: u32,
    price: f64,
    gift: bool,
    speed: Speed,
    tags: Vec<String>,
    note: Option<String>,
) -> Quote {
    Quote { customer, item, total: f64::from(count) * price + f64::from(gift), speed, tags, note }
}

/// Announce that a resource has changed.
#[tool]
async fn touch(uri: String, server: ServerHandle) {
    server.resource_updated(&uri);
}

/// The news.
#[resource("news://today")]
async fn news() -> &'static str {
    "None."
}

/// No two have the same schema, so nothing about them can be shared.
fn typical(number: usize) -> ToolDef {
    let schema = include_str!("../typical.json").replace("NUMBER", &number.to_string());
    let run =
        |Args(arguments): Args<Value>| async move { Ok(arguments["text"].as_str().unwrap_or_default().to_owned()) };
    ToolDef::new(&format!("tool_{number}"), run)
        .description(&format!("Search table {number}, and return the newest records first."))
        .input_schema(toolbus::serde_json::from_str::<Value>(&schema).expect("the file is JSON"))
}

/// With this many more tools of a typical size, named `tool_0` and so on.
pub fn server(tools: usize) -> Server {
    let server = Server::new("bench", "1.0.0").tool(echo).tool(quote).tool(touch).resource(news);
    (0..tools).map(typical).fold(server, Server::tool)
}
