//! client → gateway → server A → gateway → server B, each in a process of its own.

use std::process::Stdio;
use std::sync::Arc;

use axum::body::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};

use crate::support::*;

const HOP: &str = env!("CARGO_BIN_EXE_test-hop");

/// An OTLP receiver, and the logs of the processes that export to it.
#[derive(Clone, Default)]
struct Observer {
    origin: String,
    protocol: &'static str,
    exports: Arc<Mutex<Vec<Bytes>>>,
    logs: Arc<Mutex<Vec<(&'static str, Value)>>>,
}

impl Observer {
    async fn new(protocol: &'static str) -> Self {
        let observer = Self { protocol, ..Self::default() };
        let exports = observer.exports.clone();
        let receive = async move |headers: http::HeaderMap, body: Bytes| {
            assert_eq!(headers["x-key"], "k");
            exports.lock().push(body);
        };
        Self {
            origin: serve_app(axum::Router::new().route("/v1/traces", axum::routing::post(receive))).await,
            ..observer
        }
    }

    fn start(&self, name: &'static str, program: &str, arguments: &[&str]) -> Child {
        let mut command = Command::new(program);
        command.args(arguments).env_remove(e2e::WIRE_LOG_DIR).envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*self.origin),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k"),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
            ("OTEL_SERVICE_NAME", name),
            ("TOOLBUS_LOG", if name == "b" { "info,toolbus::arguments=trace" } else { "info" }),
            ("TOOLBUS_LOG_FORMAT", "json"),
        ]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut lines, logs) = (BufReader::new(child.stderr.take().unwrap()).lines(), self.logs.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                logs.lock().push((name, serde_json::from_str(&line).unwrap_or(Value::String(line))));
            }
        });
        child
    }

    /// Each span as its service, and then its own fields.
    fn spans(&self, trace: &Value) -> Vec<(String, Value)> {
        let each = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut spans = Vec::new();
        for export in self.exports.lock().iter() {
            for resource in each(&serde_json::from_slice::<Value>(export).unwrap()["resourceSpans"]) {
                let own = each(&resource["scopeSpans"]).into_iter().flat_map(|scope| each(&scope["spans"]));
                let service = attribute(&resource["resource"], "service.name");
                spans.extend(own.filter(|span| span["traceId"] == *trace).map(|span| (service.clone(), span)));
            }
        }
        spans
    }

    fn events(&self, holds: impl Fn(&str, &Value) -> bool) -> Vec<(&'static str, Value)> {
        self.logs.lock().iter().filter(|(name, event)| holds(name, event)).cloned().collect()
    }

    /// Runs the client, and returns what it printed and the id of its trace.
    async fn call(&self, url: &str, tool: &str, arguments: Value, budget_ms: &str) -> (String, Value) {
        let is_its = |name: &str, event: &Value| name == "client" && event["tool"] == tool;
        let before = self.events(is_its).len();
        let mut client = self.start("client", HOP, &["call", url, tool, &arguments.to_string(), budget_ms]);
        let printed = first_line(client.stdout.take().unwrap()).await;
        assert!(client.wait().await.unwrap().success());
        eventually(async || self.events(is_its).len() > before).await;
        (printed, self.events(is_its)[before].1["trace_id"].clone())
    }
}

fn attribute(holder: &Value, key: &str) -> String {
    let found = holder["attributes"].as_array().into_iter().flatten().find(|attribute| attribute["key"] == key);
    found.and_then(|attribute| attribute["value"]["stringValue"].as_str()).unwrap_or_default().into()
}

async fn first_line(output: impl AsyncRead + Unpin) -> String {
    soon(BufReader::new(output).lines().next_line()).await.unwrap().unwrap()
}

#[tokio::test]
async fn one_trace_and_one_budget_run_through_every_hop() {
    let observer = Observer::new("http/json").await;
    let (mut a, mut b) =
        (observer.start("a", HOP, &["serve", "2026-07-28"]), observer.start("b", HOP, &["serve", "2025-11-25"]));
    let upstreams = by_url("a", &first_line(a.stdout.take().unwrap()).await)
        + &by_url("b", &first_line(b.stdout.take().unwrap()).await);
    let (_dir, path) = file("toolbus.toml", &format!("startup_wait = \"30s\"\n{upstreams}"));
    let _gateway = observer.start("gateway", GATEWAY, &["serve", &path, "--listen", "127.0.0.1:0"]);
    let serving =
        || observer.events(|_, event| event["message"].as_str().is_some_and(|text| text.contains("serving on")));
    eventually(async || !serving().is_empty()).await;
    let url = serving()[0].1["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
    let relay = |forever| json!({ "url": url, "tool": "b__leaf", "forever": forever });

    let (printed, trace) = observer.call(&url, "a__relay", relay(false), "60000").await;
    let budgets: Vec<u64> = printed.split(' ').map(|millis| millis.parse().unwrap()).collect();
    assert!(60_000 > budgets[0] && budgets[0] > budgets[1] && budgets[1] > 0, "{budgets:?}");

    let expected = [
        ("client", 3, "tools/call a__relay"),
        ("gateway", 2, "tools/call a__relay"),
        ("gateway", 3, "tools/call relay"),
        ("a", 2, "tools/call relay"),
        ("a", 1, "own work"),
        ("a", 3, "tools/call b__leaf"),
        ("gateway", 2, "tools/call b__leaf"),
        ("gateway", 3, "tools/call leaf"),
        ("b", 2, "tools/call leaf"),
    ];
    eventually(async || observer.spans(&trace).len() >= expected.len()).await;
    let (spans, mut parent) = (observer.spans(&trace), json!(""));
    assert_eq!(spans.len(), expected.len());
    for (service, kind, name) in expected {
        let (own_service, span) = spans
            .iter()
            .find(|(_, span)| span["parentSpanId"] == parent)
            .unwrap_or_else(|| panic!("{name}: {spans:#?}"));
        assert_eq!((&**own_service, &span["kind"], &span["name"]), (service, &json!(kind), &json!(name)));
        if let Some(tool) = name.strip_prefix("tools/call ") {
            let keys = ["mcp.method.name", "gen_ai.operation.name", "gen_ai.tool.name", "mcp.protocol.version"];
            let revision = if tool == "leaf" { LEGACY } else { MODERN };
            assert_eq!(keys.map(|key| attribute(span, key)), ["tools/call", "execute_tool", tool, revision.as_str()]);
        }
        parent = span["spanId"].clone();
    }

    let logged = || observer.events(|_, event| event["trace_id"] == trace);
    eventually(async || logged().len() == 12).await;
    for (name, sent, served) in [("client", 1, 0), ("gateway", 2, 2), ("a", 1, 1), ("b", 0, 1)] {
        let count =
            |message: &str| logged().iter().filter(|(own, event)| *own == name && event["message"] == message).count();
        assert_eq!(["client send", "server entry", "handler done"].map(count), [sent, served, served], "{name}");
    }
    for (name, event) in logged() {
        assert!(
            event["tool"].is_string() && event["duration_ms"].is_number() && event["outcome"].is_string(),
            "{event}"
        );
        assert_eq!(event.to_string().contains("forever"), name == "b" && event["message"] == "server entry");
    }
    assert_eq!(observer.events(|_, event| !event.is_object()), []);

    // Progress flows all the while, and does not renew the budget.
    let (printed, trace) = observer.call(&url, "a__relay", relay(true), "2000").await;
    says(printed, &["time budget is spent"]);
    let ended = || {
        observer.events(|name, event| name == "b" && event["trace_id"] == trace && event["message"] == "handler done")
    };
    eventually(async || !ended().is_empty()).await;
    assert!(["budget_spent", "cancelled"].contains(&ended()[0].1["outcome"].as_str().unwrap()));
}

#[tokio::test]
async fn spans_are_protobuf_by_default_and_leave_before_the_exit() {
    let (observer, served) = (Observer::new("").await, serve(sample("sample")).await);
    let (_, trace) = observer.call(&served.url, "echo", json!({ "text": "x" }), "60000").await;
    let id = u128::from_str_radix(trace.as_str().unwrap(), 16).unwrap().to_be_bytes();
    assert!(observer.exports.lock().concat().windows(16).any(|bytes| bytes == id));
}
