//! A legacy upstream whose questions and logs name no call, as those of other SDKs do.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Notify;

use crate::support::mock;
use crate::support::raw::Raw;
use crate::support::*;

/// A gateway in front of a process whose lines the test reads and writes.
struct Puppet {
    rig: Rig,
    lines: tokio::io::Lines<BufReader<tokio::net::unix::pipe::Receiver>>,
    output: tokio::net::unix::pipe::Sender,
    _dir: tempfile::TempDir,
}

impl Puppet {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (input, output) = (dir.path().join("in"), dir.path().join("out"));
        assert!(std::process::Command::new("mkfifo").args([&input, &output]).status().unwrap().success());
        let config =
            by_script("up", &format!("cat {output:?} & exec 3>&1; cat >{input:?}")) + "versions = \"2025-11-25\"\n";
        let mut options = tokio::net::unix::pipe::OpenOptions::new();
        // With both ends open here, neither side sees the other as absent.
        options.read_write(true);
        let lines = BufReader::new(options.open_receiver(&input).unwrap()).lines();
        let mut puppet =
            Self { rig: gateway(&config).await, lines, output: options.open_sender(&output).unwrap(), _dir: dir };
        let server = json!({ "name": "puppet", "version": "1" });
        puppet
            .answer(
                "initialize",
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": server }),
            )
            .await;
        puppet.answer("tools/list", json!({ "tools": [mock::tool("t")] })).await;
        puppet
    }

    /// The id of the next message with this method, or of the next response.
    async fn next(&mut self, method: Option<&str>) -> Value {
        loop {
            let message: Value = serde_json::from_str(&soon(self.lines.next_line()).await.unwrap().unwrap()).unwrap();
            if message["method"].as_str() == method {
                return message["id"].clone();
            }
        }
    }

    async fn say(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.output.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn answer(&mut self, method: &str, result: Value) {
        let id = self.next(Some(method)).await;
        self.say(json!({ "id": id, "result": result })).await;
    }

    async fn ask(&mut self, id: &str) {
        let params = json!({ "message": "Sure?", "requestedSchema": { "type": "object", "properties": {} } });
        self.say(json!({ "id": id, "method": "elicitation/create", "params": params })).await;
    }

    async fn finish(&mut self, id: Value) {
        self.say(json!({ "id": id, "result": { "content": [] } })).await;
    }
}

#[tokio::test]
async fn an_abandoned_call_does_not_swallow_anothers_question() {
    let mut puppet = Puppet::new().await;
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let abandoning = Raw::modern(&puppet.rig.url, "tools/call", json!({ "name": "up__t", "_meta": meta }));
    tokio::join!(abandoning.send(), async {
        puppet.next(Some("tools/call")).await;
        puppet.ask("never answered").await;
    });
    let client = puppet.rig.connect(MODERN).await;
    tokio::join!(soon(call(client.decline().decline(), "up__t", json!({}))), async {
        let id = puppet.next(Some("tools/call")).await;
        for question in ["first", "second"] {
            puppet.ask(question).await;
            assert_eq!(puppet.next(None).await, question);
        }
        puppet.finish(id).await;
    });
}

#[tokio::test]
async fn a_withdrawn_question_does_not_hold_back_the_result() {
    let (mut puppet, asked) = (Puppet::new().await, Arc::new(Notify::new()));
    let asking = asked.clone();
    let silent = client(LEGACY).on_elicit(move |_| {
        asking.notify_one();
        std::future::pending()
    });
    let client = silent.connect(Http::new(&puppet.rig.url)).await.unwrap();
    tokio::join!(soon(call(&client, "up__t", json!({}))), async {
        let id = puppet.next(Some("tools/call")).await;
        puppet.ask("q").await;
        asked.notified().await;
        puppet.say(json!({ "method": "notifications/cancelled", "params": { "requestId": "q" } })).await;
        puppet.finish(id).await;
    });
}

#[tokio::test]
async fn what_names_no_call_reaches_no_caller_by_a_guess() {
    let mut puppet = Puppet::new().await;
    let (a, b) = (puppet.rig.connect(MODERN).await, puppet.rig.connect(MODERN).await);
    tokio::join!(call(&a, "up__t", json!({})), call(&b, "up__t", json!({})), async {
        let ids = [puppet.next(Some("tools/call")).await, puppet.next(Some("tools/call")).await];
        for (id, data) in ids.into_iter().zip(["either's", "the last one's"]) {
            puppet.say(json!({ "method": "notifications/message", "params": { "level": "info", "data": data } })).await;
            puppet.say(json!({ "id": null, "error": { "code": -32601, "message": "about a notification" } })).await;
            puppet.finish(id).await;
        }
    });
    assert!([a.logs(), b.logs()].concat().iter().all(|message| message.data != "either's"));
}
