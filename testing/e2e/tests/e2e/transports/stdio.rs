//! Lines on a pair of streams, and the processes behind them.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::raw::{initialize, message, stateless};
use crate::support::*;

/// Everything that a server says to this input, by the time the input has ended.
async fn converse(server: Server, input: Vec<u8>) -> Vec<Value> {
    let endpoint = server.build().await.unwrap();
    let mut output = Vec::new();
    soon(endpoint.serve_io(&*input, &mut output)).await.unwrap();
    output
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
        .map(|line| serde_json::from_slice(line).unwrap())
        .collect()
}

fn tool(id: u32, name: &str, arguments: Value) -> Value {
    stateless(id, "tools/call", json!({ "name": name, "arguments": arguments }))
}

#[tokio::test]
async fn bad_lines_are_refused_and_the_rest_is_served() {
    let long = tool(3, "echo", json!({ "text": "x".repeat(100_000) }));
    let mut input =
        format!("\u{feff}{}\r\n\r\nnot json\n{long}\n{{\"id\":4}}\n", tool(1, "echo", json!({ "text": "a" })))
            .into_bytes();
    input.extend(b"\"\xff\"\n");
    input.extend(tool(5, "echo", json!({ "text": "no line break" })).to_string().bytes());
    let said = converse(sample("sample").limits(limits(|limits| limits.max_message_bytes = 1000)), input).await;
    let mut outcomes: Vec<_> = said.iter().map(|one| (one["id"].as_u64(), one["error"]["code"].as_i64())).collect();
    outcomes.sort_unstable();
    let (parse, invalid) = (Some(-32700), Some(-32600));
    assert_eq!(
        outcomes,
        [(None, parse), (None, parse), (Some(1), None), (Some(3), invalid), (Some(4), invalid), (Some(5), None)]
    );
}

#[tokio::test]
async fn s12_no_reply_is_lost_under_load_or_at_the_end_of_input() {
    let lines = (1..=1000)
        .map(|id| message(id, "tools/call", json!({ "name": "steps", "arguments": { "count": 1, "millis": 1 } })));
    let input = String::from_iter([initialize(LEGACY)].into_iter().chain(lines).map(|line| format!("{line}\n")));
    let said = converse(sample("sample"), input.into()).await;
    let mut ids: Vec<_> =
        said.iter().filter(|one| one.get("result").is_some()).map(|one| one["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..=1000));
}

#[tokio::test]
async fn s13_a_slow_tool_blocks_neither_other_calls_nor_its_own_cancellation() {
    #[tool]
    fn spin(cancellation: Cancellation, progress: Progress) {
        progress.report(0, 1);
        while !cancellation.is_cancelled() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
    let endpoint = sample("sample").tool(spin).build().await.unwrap();
    let (near, far) = tokio::io::duplex(1024);
    let ((reader, mut writer), (input, output)) = (tokio::io::split(near), tokio::io::split(far));
    let serving = tokio::spawn(async move { endpoint.serve_io(input, output).await });
    let mut lines = BufReader::new(reader).lines();
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    let spinning = stateless(1, "tools/call", json!({ "name": "spin", "_meta": { "progressToken": 1 } }));
    for (line, expected) in [(spinning, "progress"), (tool(2, "echo", json!({ "text": "quick" })), "quick")] {
        writer.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        says(soon(lines.next_line()).await.unwrap().unwrap(), &[expected]);
    }
    writer.write_all(format!("{cancel}\n").as_bytes()).await.unwrap();
    writer.shutdown().await.unwrap();
    assert_eq!(soon(lines.next_line()).await.unwrap(), None);
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn s13_a_subscription_that_nobody_reads_blocks_no_call() {
    for era in ERAS {
        let client = client(era).connect(script("exec \"$0\"")).await.unwrap();
        let mut unread =
            client.subscribe(SubscriptionFilter::new().resource_subscriptions(["note://common"])).await.unwrap();
        for _ in 0..300 {
            soon(call(&client, "touch", json!({ "uri": "note://common" }))).await;
        }
        assert_eq!(unread.next().await, Some(Change::Resource("note://common".into())));
    }
}

#[tokio::test]
async fn s16_nothing_follows_a_result() {
    #[tool]
    async fn late(progress: Progress) {
        tokio::spawn(async move { progress.report(1, 1) });
    }
    let late_call = stateless(1, "tools/call", json!({ "name": "late", "_meta": { "progressToken": 1 } }));
    let slow_call = tool(2, "steps", json!({ "count": 1, "millis": 20 }));
    let said = converse(sample("sample").tool(late), format!("{late_call}\n{slow_call}\n").into()).await;
    assert_eq!(Vec::from_iter(said.iter().map(|one| &one["id"])), [1, 2]);
}

#[tokio::test]
async fn s10_closing_ends_descendants_even_if_they_ignore_signals() {
    let stubborn = script("trap '' TERM; sleep 1000 & CHILD=$! SHELL_PID=$$ \"$0\"; wait");
    let client = any_client().connect(stubborn).await.unwrap();
    let mut pids = vec![pid(&client, "whoami").await];
    for name in ["CHILD", "SHELL_PID"] {
        pids.push(call(&client, "env", json!({ "name": name })).await.parse().unwrap());
    }
    assert!(pids.iter().copied().all(is_alive));
    client.close().await;
    eventually(async || !pids.iter().copied().any(is_alive)).await;
}

#[tokio::test]
async fn s11_noise_on_stdout_and_a_flood_on_stderr_do_no_harm() {
    let noisy = r#"printf '\357\273\277Starting up 41\n\n{"level":"info"}\n[1]\nReceived: {"jsonrpc":"2.0","id":1,"result":{}}\n'; yes 'é' | head -c 200000 | tr -d '\n' >&2; exec "$0""#;
    for era in ERAS {
        let client = client(era).connect(script(noisy)).await.unwrap();
        assert_eq!(call(&client, "echo", json!({ "text": "x" })).await, "x");
        says(logged("Starting up 41").concat(), &["skipped"]);
        let error = client.call_tool("crash", json!({ "words": "\nout of memory" })).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Disconnected);
        says(error, &["exit status: 3", "out of memory"]);
    }
}

#[tokio::test]
async fn s18_a_message_past_a_limit_fails_its_own_call_at_once() {
    #[tool]
    async fn large(size: usize) -> String {
        "x".repeat(size)
    }
    let small = || limits(|limits| limits.max_message_bytes = 5000);
    let (strict, lax) = (serve(sample("strict").limits(small())).await, serve(sample("lax").tool(large)).await);
    for (era, transport) in ERAS.into_iter().flat_map(|era| [(era, "memory"), (era, "/mcp")]).chain([(LEGACY, "/sse")])
    {
        let connect = async |served: &Served, limits| match client(era).limits(limits) {
            builder if transport == "memory" => builder.connect(Memory::new(&served.endpoint)).await.unwrap(),
            builder if transport == "/sse" => {
                builder.connect(Http::new(&served.url.replace("/mcp", "/sse")).sse()).await.unwrap()
            }
            builder => builder.connect(Http::new(&served.url)).await.unwrap(),
        };
        let (to_strict, to_lax) = (connect(&strict, Limits::default()).await, connect(&lax, small()).await);
        let long = json!({ "text": "x".repeat(6000) });
        for pending in [
            to_strict.call_tool("echo", &long),
            to_lax.call_tool("echo", &long),
            to_lax.call_tool("large", json!({ "size": 6000 })),
        ] {
            says(soon(pending.into_future()).await.unwrap_err(), &["5000", "max_message_bytes"]);
        }
        for client in [to_strict, to_lax] {
            assert_eq!(call(&client, "echo", json!({ "text": "x" })).await, "x", "{era} {transport}");
        }
    }
}
