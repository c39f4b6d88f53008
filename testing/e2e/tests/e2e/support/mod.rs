//! Starting servers, gateways and clients.

pub mod certificates;
pub mod daemons;
pub mod mock;
pub mod raw;
pub mod stores;
pub mod tasks;

use std::process::Stdio;
use std::time::Duration;

pub use e2e::{logged, sample};
pub use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use toolbus::client::ClientBuilder;
pub use toolbus::prelude::*;
use toolbus::server::{Endpoint, HttpServer};
pub use toolbus::testing::{ERAS, TestClient};
pub use toolbus::transport::Memory;
pub use toolbus::types::*;
pub use toolbus::{Change, Limits, Principal, Revision, Timeout, Versions};
use toolbus_gateway::{Config, Gateway};

pub const LEGACY: Revision = ERAS[0];
pub const MODERN: Revision = ERAS[1];
pub const UPSTREAM: &str = env!("CARGO_BIN_EXE_test-upstream");
/// Where sandboxes keep their files, in place of the user's folder.
pub const STATE: &str = env!("CARGO_TARGET_TMPDIR");
pub const GATEWAY: &str = env!("CARGO_BIN_EXE_test-gateway");

pub fn client(versions: impl Into<Versions>) -> ClientBuilder {
    e2e::record();
    Client::builder("test", "1.0.0").versions(versions)
}

pub fn any_client() -> ClientBuilder {
    client(Versions::default())
}

pub async fn test_client(server: Server, revision: Revision) -> TestClient {
    e2e::record();
    TestClient::new(server, revision).await.unwrap()
}

pub fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

/// The text of a call that must succeed.
pub async fn call(client: &Client, tool: &str, arguments: Value) -> String {
    let result = client.call_tool(tool, arguments).await.unwrap();
    assert!(!result.failed(), "{tool}: {}", result.text());
    result.text()
}

pub async fn tool_names(client: &Client) -> Vec<String> {
    client.list_tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

#[track_caller]
pub fn says(text: impl std::fmt::Display, parts: &[&str]) {
    let text = format!("{text:#}");
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// Waits for a state that nothing announces.
#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
}

/// Turns a hang into a failure.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move {
        tokio::time::timeout(Duration::from_secs(40), future)
            .await
            .unwrap_or_else(|_| panic!("{place}: it never happened"))
    }
}

/// A server on a port of its own, until it is dropped.
pub struct Served {
    pub url: String,
    pub endpoint: Endpoint,
    task: tokio::task::JoinHandle<()>,
}

pub async fn serve(server: Server) -> Served {
    serve_with(server, "127.0.0.1:0", |http| http).await
}

pub async fn serve_with(server: Server, address: &str, change: impl FnOnce(HttpServer) -> HttpServer) -> Served {
    e2e::record();
    let endpoint = server.build().await.unwrap();
    let listener = change(HttpServer::new(&endpoint)).bind(address).await.unwrap();
    Served { url: listener.url(), endpoint, task: tokio::spawn(listener.serve_until(std::future::pending())) }
}

impl Served {
    pub fn address(&self) -> String {
        self.url.split('/').nth(2).unwrap().into()
    }

    pub async fn stop(&mut self) {
        self.endpoint.shutdown().begin();
        (&mut self.task).await.unwrap();
    }

    /// Stops this server, and serves another at the same address.
    pub async fn replace(mut self, server: Server) -> Self {
        self.stop().await;
        serve_with(server, &self.address(), |http| http).await
    }

    pub async fn connect(&self, versions: impl Into<Versions>) -> Client {
        client(versions).connect(Http::new(&self.url)).await.unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.endpoint.shutdown().begin();
    }
}

/// Serves an axum app, and returns its origin.
pub async fn serve_app(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    origin
}

/// The sample server behind a shell script, which runs it as `"$0"`.
pub fn script(text: &str) -> Process {
    recorded(Process::new("sh").args(["-c", text, UPSTREAM]))
}

pub fn recorded(process: Process) -> Process {
    std::env::var(e2e::WIRE_LOG_DIR).into_iter().fold(process, |process, dir| process.env(e2e::WIRE_LOG_DIR, dir))
}

/// A table of the config for [`script`].
pub fn by_script(name: &str, text: &str) -> String {
    let (args, inherited) = (json!(["-c", text, UPSTREAM]), e2e::WIRE_LOG_DIR);
    format!("[upstreams.{name}]\ncommand = \"sh\"\nargs = {args}\ninherit_env = [{inherited:?}]\n")
}

pub fn by_stdio(name: &str, revision: Revision) -> String {
    by_script(name, &format!("exec \"$0\" {revision}"))
}

pub fn by_url(name: &str, url: &str) -> String {
    format!("[upstreams.{name}]\nurl = {url:?}\n")
}

/// A gateway in this process.
pub struct Rig {
    pub gateway: Gateway,
    pub url: String,
}

pub fn parse(config: &str) -> Result<Config> {
    e2e::record();
    // A loaded machine may take longer to start a process than the default allows.
    let patience = if config.contains("startup_wait") { "" } else { "startup_wait = \"30s\"\n" };
    let store = if config.contains("store =") { "" } else { "store = \"memory\"\n" };
    let variable = |name: &str| match name {
        "XDG_STATE_HOME" | "XDG_CACHE_HOME" => Some(STATE.into()),
        _ => std::env::var(name).ok().or(name.strip_prefix("GIVES_").map(String::from)),
    };
    Config::parse(&format!("{patience}{store}{config}"), "toolbus.toml", variable)
}

pub async fn gateway(config: &str) -> Rig {
    rig(Gateway::builder(parse(config).unwrap()).script_runner(GATEWAY).start().await.unwrap()).await
}

pub async fn rig(gateway: Gateway) -> Rig {
    let listener = gateway.bind(Some("127.0.0.1:0")).await.unwrap();
    let url = listener.url();
    tokio::spawn(listener.serve_until(std::future::pending()));
    Rig { gateway, url }
}

impl Rig {
    pub async fn connect(&self, revision: Revision) -> TestClient {
        TestClient::connect(client(revision), Http::new(&self.url)).await.unwrap()
    }

    pub async fn connect_as(&self, principal: Principal) -> TestClient {
        TestClient::connect(client(MODERN), Memory::new(self.gateway.endpoint()).principal(principal)).await.unwrap()
    }

    pub fn reload(&self, config: &str) {
        self.gateway.reload(parse(config).unwrap()).unwrap();
    }

    pub async fn metrics(&self, key: &str) -> String {
        let scrape = raw::Raw::new("GET", &self.url.replace("/mcp", "/metrics"));
        scrape.header("authorization", &format!("Bearer {key}")).send().await.text().await
    }

    pub fn status(&self, index: usize) -> String {
        self.gateway.upstreams()[index].to_string()
    }
}

pub fn bearing(url: &str, token: &str) -> Http {
    Http::new(url).header("authorization", &format!("Bearer {token}"))
}

pub fn file(name: &str, text: &str) -> (tempfile::TempDir, String) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    std::fs::write(&path, text).unwrap();
    (dir, path.to_str().unwrap().into())
}

/// A file as a release has written it. These are never written again.
pub fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(path)).unwrap()
}

/// `toolbus serve` as a process, once it has printed its snippet.
pub struct Running {
    pub child: Child,
    pub url: String,
    pub printed: String,
}

pub async fn run_gateway(path: &str) -> Running {
    run_gateway_at(path, 0).await
}

pub async fn run_gateway_at(path: &str, port: u16) -> Running {
    run_gateway_by(Command::new(GATEWAY), path, port).await
}

pub async fn run_gateway_by(mut command: Command, path: &str, port: u16) -> Running {
    command.args(["serve", path, "--listen", &format!("127.0.0.1:{port}")]).env("AMBIENT_SECRET", "x");
    if command.as_std().get_envs().all(|(name, _)| name != "HOME" && name != "XDG_STATE_HOME") {
        command.env("XDG_STATE_HOME", STATE);
    }
    let mut child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut lines, mut printed) = (BufReader::new(child.stderr.take().unwrap()).lines(), String::new());
    while !printed.contains("mcpServers\"") {
        printed += &(soon(lines.next_line()).await.unwrap().unwrap_or_else(|| panic!("{printed}")) + "\n");
    }
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    let url = printed.split("serving on ").nth(1).unwrap().lines().next().unwrap().into();
    Running { child, url, printed }
}

/// Sends a signal to a process that the test started.
pub fn signal(name: &str, pid: u32) -> bool {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", &format!("kill -{name} {pid}")]).stderr(Stdio::null()).status().unwrap().success()
}

/// An orphan that has died stays a zombie in a container without an init process.
pub fn is_alive(pid: u32) -> bool {
    signal("0", pid) && !std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}

/// The process that answers a `whoami` tool.
pub async fn pid(client: &Client, tool: &str) -> u32 {
    call(client, tool, json!({})).await.split(' ').nth(1).unwrap().parse().unwrap()
}
