//! The HTTP server, as a client without a session sees it.

use axum::middleware::map_request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use toolbus::server::HttpServer;

use crate::support::raw::{Raw, message, stateless};
use crate::support::*;

fn echo(url: &str) -> Raw {
    Raw::modern(url, "tools/call", json!({ "name": "echo", "arguments": { "text": "hi" } }))
}

#[tokio::test]
async fn bad_input_gets_the_error_that_the_specification_names() {
    let served = serve(sample("sample").limits(limits(|limits| limits.max_message_bytes = 2000))).await;
    let (url, good) = (&served.url, echo(&served.url));
    let future = stateless(1, "tools/list", json!({})).to_string().replace("2026-07-28", "2099-01-01");
    let region = Raw::modern(url, "tools/call", json!({ "name": "region", "arguments": { "region": "eu" } }));
    for (request, status, code, advice) in [
        (good.body("{"), 400, -32700, "not valid JSON"),
        (good.body("5"), 400, -32600, "JSON-RPC"),
        (good.body(r#"{"jsonrpc":"2.0","id":1,"method":"a","method":"b"}"#), 400, -32600, "method"),
        (good.body(json!([message(1, "ping", json!({}))])), 400, -32600, "session"),
        (good.body("[".repeat(200)), 400, -32600, "max_depth"),
        (good.body(" ".repeat(2001)), 413, -32600, "max_message_bytes"),
        (good.body(message(1, "tools/list", json!({}))), 400, -32602, "protocolVersion"),
        (good.header("content-type", "text/plain"), 415, -32600, "application/json"),
        (good.header("mcp-protocol-version", ""), 400, -32020, "2026-07-28"),
        (good.header("mcp-method", "tools/list"), 400, -32020, "tools/call"),
        (good.header("mcp-name", "pay"), 400, -32020, "echo"),
        (good.header("mcp-name", "=?base64?!?="), 400, -32020, "Base64"),
        (region.header("mcp-param-region", "us"), 400, -32020, "region"),
        (good.body(future).header("mcp-protocol-version", "2099-01-01"), 400, -32022, "2024-11-05 to 2026-07-28"),
        (Raw::modern(url, "no/such", json!({})), 404, -32601, "no/such"),
        (Raw::modern(url, "ping", json!({})), 404, -32601, "ping"),
        (
            Raw::modern(url, "tools/call", json!({ "name": "pay", "arguments": { "id": 1 } })),
            400,
            -32021,
            "elicitation",
        ),
        (Raw::modern(url, "tools/list", json!({ "cursor": "x" })), 200, -32602, "cursor"),
        (good.verb("GET"), 405, -32600, "POST"),
        (good.verb("PUT"), 405, -32600, "POST"),
        (echo(&url.replace("/mcp", "/")), 404, -32600, "/mcp"),
    ] {
        let refusal = request.refusal().await;
        assert_eq!((refusal.0, refusal.1), (status, code), "{}", refusal.2);
        says(refusal.2, &[advice]);
    }
    says(good.header("mcp-name", "=?base64?ZWNobw==?=").send().await.text().await, &["\"hi\""]);
}

#[tokio::test]
async fn a_connection_goes_on_after_a_refusal_and_a_chunked_body_has_the_limit_too() {
    let served = serve(sample("sample").limits(limits(|limits| limits.max_message_bytes = 10))).await;
    let head = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";
    let requests = format!(
        "{head}content-length: 1\r\n\r\n{{{head}transfer-encoding: chunked\r\n\r\n6\r\n123456\r\n6\r\n123456\r\n"
    );
    let (mut socket, mut replies) = (tokio::net::TcpStream::connect(served.address()).await.unwrap(), String::new());
    socket.write_all(requests.as_bytes()).await.unwrap();
    soon(socket.read_to_string(&mut replies)).await.unwrap();
    says(replies, &["400 Bad Request", "413 Payload Too Large"]);
}

#[tokio::test]
async fn s17_the_reply_has_a_type_that_the_client_accepts() {
    let served = serve(sample("sample")).await;
    let steps = json!({ "name": "steps", "arguments": { "count": 1 }, "_meta": { "progressToken": "t" } });
    let session = Raw::session(&served.url, LEGACY).await;
    let quiet = [echo(&served.url), session.body(message(1, "ping", json!({})))];
    let talking =
        [Raw::modern(&served.url, "tools/call", steps.clone()), session.body(message(2, "tools/call", steps))];
    let (json, events) = ("application/json", "text/event-stream");
    for (accept, expected) in
        [("", [json, events]), ("*/*", [json, events]), (json, [json, json]), (events, [events, events])]
    {
        for (request, expected) in
            quiet.iter().map(|r| (r, expected[0])).chain(talking.iter().map(|r| (r, expected[1])))
        {
            let reply = request.header("accept", accept).send().await;
            assert_eq!((reply.status, reply.headers["content-type"].to_str().unwrap()), (200, expected), "{accept}");
            says(reply.text().await, &["\"result\""]);
        }
    }
    assert_eq!(quiet[0].header("accept", "text/html").send().await.status, 406);
}

#[tokio::test]
async fn s20_the_guards_name_their_settings() {
    let allow = |http: HttpServer| http.allow_host("Tools.example:443").allow_origin("https://app.example/");
    let served = serve_with(sample("sample"), "127.0.0.1:0", allow).await;
    let request = echo(&served.url);
    for host in ["localhost", "10.1.2.3:80", "[::1]:80", "[::1]", "tools.example:8443"] {
        assert_eq!(request.header("host", host).send().await.status, 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:80"] {
        let (status, _, message) = request.header("host", host).refusal().await;
        assert_eq!(status, 403);
        says(message, &["allow_host"]);
    }
    for origin in ["null", "http://tools.example", "https://app.example.other.example", "http://10.1.2.3", "localhost"]
    {
        says(request.header("origin", origin).refusal().await.2, &["allow_origin"]);
    }
    let local = request.header("origin", "http://localhost:3000").send().await;
    assert_eq!((local.status, local.headers.get("access-control-allow-origin")), (200, None));
    let page = request.header("origin", "https://app.example");
    assert_eq!(page.send().await.headers["access-control-allow-origin"], "https://app.example");
    let preflight = page.verb("OPTIONS").header("access-control-request-headers", "mcp-name").send().await;
    assert_eq!(
        (preflight.status, preflight.headers["access-control-allow-headers"].to_str().unwrap()),
        (204, "mcp-name")
    );
}

#[tokio::test]
async fn hanging_up_cancels_over_both_versions_of_http() {
    let served = serve(sample("sample")).await;
    let client = served.connect(MODERN).await;
    for id in [1, 2] {
        let params = json!({ "name": "hold", "arguments": { "id": id }, "_meta": { "progressToken": id } });
        let request = Raw::modern(&served.url, "tools/call", params);
        let mut reply = if id == 2 { request.http2() } else { request }.send().await;
        assert_eq!(reply.message().await["params"]["progressToken"], id);
        assert_eq!(reply.headers["x-accel-buffering"], "no");
        drop(reply);
        soon(call(&client, "journal", json!({ "until": format!("ended {id}") }))).await;
    }
}

#[tokio::test]
async fn mounts_in_an_app_whose_middleware_names_the_caller() {
    let mcp = HttpServer::new(&sample("sample").build().await.unwrap());
    let sign_in = async |mut request: axum::extract::Request| {
        if let Some(user) = request.headers().get("authorization").cloned() {
            request.extensions_mut().insert(Principal::new(user.to_str().unwrap()));
        }
        request
    };
    let tools = axum::Router::new().route_service("/mcp", mcp.clone()).route_service("/sse", mcp);
    let origin = serve_app(axum::Router::new().nest("/api", tools).layer(map_request(sign_in))).await;
    for (path, revision) in [("mcp", MODERN), ("mcp", LEGACY), ("sse", Revision::V2024_11_05)] {
        let http = Http::new(&format!("{origin}/api/{path}")).header("Authorization", "ann");
        let http = if path == "sse" { http.sse() } else { http };
        says(call(&client(revision).connect(http).await.unwrap(), "whoami", json!({})).await, &[" ann"]);
    }

    let opened = Raw::post(&format!("{origin}/api/mcp"), raw::initialize(LEGACY)).header("authorization", "ann");
    let id = opened.send().await.headers["mcp-session-id"].to_str().unwrap().to_owned();
    let in_session = opened.header("mcp-session-id", &id).body(message(1, "ping", json!({})));
    let mut stream = Raw::new("GET", &format!("{origin}/api/sse")).header("authorization", "ann").send().await;
    let in_channel = Raw::post(
        &format!("{origin}/api/sse{}", stream.message().await.as_str().unwrap()),
        message(1, "ping", json!({})),
    );
    for (request, status) in [(in_session, 200), (in_channel, 202)] {
        for (user, status) in [("bob", 404), ("", 404), ("ann", status)] {
            assert_eq!(request.header("authorization", user).send().await.status, status);
        }
    }
}
