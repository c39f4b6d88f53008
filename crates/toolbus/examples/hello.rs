//! A whole server, on stdio: `cargo run --example hello`.

use toolbus::prelude::*;

/// Greet someone.
#[tool]
async fn greet(name: String) -> String {
    format!("Hello, {name}!")
}

#[tokio::main]
async fn main() -> Result<()> {
    Server::new("hello", "1.0.0").tool(greet).serve_stdio().await
}
