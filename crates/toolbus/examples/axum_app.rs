//! A server inside an axum app, whose middleware says who calls: `cargo run --example axum_app`.

use axum::extract::Request;
use axum::http::StatusCode;
use toolbus::Principal;
use toolbus::prelude::*;
use toolbus::server::{HttpServer, termination};

/// Say who is calling.
#[tool(read_only)]
async fn whoami(caller: Principal) -> String {
    caller.subject().to_owned()
}

/// A real app would verify a token here.
async fn sign_in(mut request: Request) -> Result<Request, StatusCode> {
    if request.headers().get("authorization").is_none_or(|value| value != "Bearer demo") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    request.extensions_mut().insert(Principal::new("demo-user"));
    Ok(request)
}

#[tokio::main]
async fn main() -> Result<()> {
    let endpoint = Server::new("app", "1.0.0").tool(whoami).build().await?;
    let app = axum::Router::new()
        .route_service("/mcp", HttpServer::new(&endpoint))
        .layer(axum::middleware::map_request(sign_in));

    let signal = termination()?;
    let stop = async move {
        signal.await;
        endpoint.shutdown().begin();
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8081").await?;
    println!("serving on http://127.0.0.1:8081/mcp; send `Authorization: Bearer demo`");
    Ok(axum::serve(listener, app).with_graceful_shutdown(stop).await?)
}
