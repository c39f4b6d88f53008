//! Requirements of the specification that the conformance suite does not check.

mod peers;
mod server;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::response::{IntoResponse, Response};

use crate::support::mock::*;
use crate::support::raw::{Raw, message};
use crate::support::tasks::*;
use crate::support::*;

fn failure(request: &Seen, error: Value) -> Option<Response> {
    let body = json!({ "jsonrpc": "2.0", "id": request.message["id"], "error": error });
    Some(([("content-type", "application/json")], body.to_string()).into_response())
}

/// These messages, and then an empty result.
fn stream(request: &Seen, messages: &[Value]) -> Option<Response> {
    let last = json!({ "jsonrpc": "2.0", "id": request.message["id"], "result": { "content": [] } });
    events(String::from_iter(messages.iter().chain([&last]).map(|message| format!("data: {message}\n\n"))))
}

fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// A mock of the modern revision.
async fn modern(answer: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) -> Mock {
    mock(move |request| match &*request.method {
        "server/discover" => {
            request.result(json!({ "supportedVersions": [MODERN.as_str()], "capabilities": { "tools": {} } }))
        }
        _ => answer(request),
    })
    .await
}
