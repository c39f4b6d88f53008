//! A legacy HTTP server that does what no real one should.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use super::{Value, json, serve_app};

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Clone)]
pub struct Seen {
    /// The JSON-RPC method, or else the HTTP one.
    pub method: String,
    pub message: Value,
    pub text: String,
    pub headers: HeaderMap,
}

impl Seen {
    /// A response whose result has this text.
    pub fn result(&self, result: impl std::fmt::Display) -> Option<Response> {
        let body = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.message["id"]);
        Some(([("content-type", "application/json")], body).into_response())
    }
}

pub fn status(code: u16) -> Option<Response> {
    Some(StatusCode::from_u16(code).unwrap().into_response())
}

pub fn events(text: String) -> Option<Response> {
    Some(([("content-type", "text/event-stream")], text).into_response())
}

/// Where `answer` gives nothing, the mock acts as a server of 2025-11-25 with no session.
pub async fn mock(answer: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) -> Mock {
    let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
    let log = seen.clone();
    let handler = move |verb: Method, headers: HeaderMap, body: Bytes| {
        let message: Value = serde_json::from_slice(&body).unwrap_or_default();
        let method = message["method"].as_str().unwrap_or(verb.as_str()).into();
        let request = Seen { method, message, text: String::from_utf8_lossy(&body).into(), headers };
        log.lock().push(request.clone());
        std::future::ready(answer(&request).or_else(|| usual(&request)).unwrap())
    };
    Mock { url: serve_app(axum::Router::new().fallback(handler)).await + "/mcp", seen }
}

pub fn usual(request: &Seen) -> Option<Response> {
    match &*request.method {
        "initialize" => request.result(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "tools": { "listChanged": true } },
            "serverInfo": { "name": "mock", "version": "1" },
        })),
        "tools/list" => request.result(json!({ "tools": [tool("one")] })),
        "tools/call" => {
            request.result(json!({ "content": [{ "type": "text", "text": request.message["params"]["name"] }] }))
        }
        "GET" | "DELETE" => status(405),
        "server/discover" => status(400),
        _ => status(202),
    }
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

impl Mock {
    pub fn seen(&self, method: &str) -> Vec<Seen> {
        self.seen.lock().iter().filter(|seen| seen.method == method).cloned().collect()
    }
}
