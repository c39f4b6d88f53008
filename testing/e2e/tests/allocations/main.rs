//! Allocations per call. They follow a call's CPU time closely, and are the same on any machine.

mod growth;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use toolbus::prelude::*;
use toolbus::server::{HttpServer, Listener};
use toolbus_gateway::{Config, Gateway};

const CALLS: u64 = 200;

/// Return the text.
#[tool]
async fn echo(text: String) -> String {
    text
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn server() -> Listener {
    HttpServer::new(&Server::new("test", "1.0.0").tool(echo).build().await.unwrap()).bind("127.0.0.1:0").await.unwrap()
}

/// Counts what this thread allocates while it serves. The client runs on `others`.
fn per_call(own: &Runtime, others: &Runtime, listener: Listener, tool: &'static str) -> u64 {
    let http = Http::new(&listener.url()).header("authorization", "Bearer key-of-the-benchmark");
    own.spawn(listener.serve_until(std::future::pending()));
    let client = own.block_on(others.spawn(Client::builder("test", "1.0.0").connect(http))).unwrap().unwrap();
    let run = || {
        let (client, (done, waiting)) = (client.clone(), oneshot::channel());
        others.spawn(async move {
            for _ in 0..CALLS {
                assert_eq!(client.call_tool(tool, json!({ "text": "hello" })).await.unwrap().text(), "hello");
            }
            done.send(())
        });
        own.block_on(waiting).unwrap();
    };
    run();
    allocation_counter::measure(run).count_total / CALLS
}

/// One that has fallen far fails too, so that the bound follows it.
fn assert_about(count: u64, bound: u64) {
    println!("{count} allocations per call");
    assert!((bound - 8..=bound).contains(&count), "the bound is {bound}");
}

#[test]
fn a_call_of_a_server() {
    let own = runtime();
    assert_about(per_call(&own, &Runtime::new().unwrap(), own.block_on(server()), "echo"), 31);
}

#[test]
fn a_hop_with_a_key_a_rate_a_rule_and_metrics() {
    let (own, others) = (runtime(), Runtime::new().unwrap());
    let upstream = others.block_on(server());
    let config =
        format!("{}[upstreams.up]\nurl = {:?}", include_str!("../../../../bench/ours/gateway.toml"), upstream.url());
    others.spawn(upstream.serve_until(std::future::pending()));
    let gateway = own.block_on(Gateway::start(Config::parse(&config, "toolbus.toml", |_| None).unwrap())).unwrap();
    assert_about(per_call(&own, &others, own.block_on(gateway.bind(Some("127.0.0.1:0"))).unwrap(), "up__echo"), 61);
}

#[test]
fn an_idle_stream_keeps_no_buffers() {
    const STREAMS: i64 = 100;
    let (own, others) = (runtime(), Runtime::new().unwrap());
    let listener = own.block_on(server());
    let address = listener.url().split('/').nth(2).unwrap().to_owned();
    own.spawn(listener.serve_until(std::future::pending()));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({ "notifications": { "toolsListChanged": true }, "_meta": meta });
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params }).to_string();
    let request = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nmcp-method: subscriptions/listen\r\n\
         mcp-protocol-version: 2026-07-28\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let open = move |_| {
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        assert!(BufReader::new(&socket).lines().any(|line| line.unwrap().contains("acknowledged")));
        socket
    };
    let (opening, mut held) = (others.spawn_blocking(|| Vec::from_iter((0..STREAMS).map(open))), Vec::new());
    let each = allocation_counter::measure(|| held = own.block_on(opening).unwrap()).bytes_current / STREAMS;
    assert!((4096..=14_000).contains(&each), "{each} bytes each");
}
