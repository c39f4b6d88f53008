//! Serves the warehouse on stdio.

#[tokio::main]
async fn main() -> toolbus::Result<()> {
    warehouse::server().serve_stdio().await
}
