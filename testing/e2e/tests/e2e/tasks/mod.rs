//! Tasks, stores and replicas.

mod crash;
mod gateway;
mod interop;
mod legacy;
mod replicas;
mod sdk;
mod stores;

use std::process::Stdio;
use std::time::Duration;

use e2e::Journal;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use toolbus::client::{Started, TaskHandle};

use crate::support::daemons::{Nginx, Redis, steady_port};
use crate::support::raw::{Raw, message};
use crate::support::*;

/// A folder with a journal in it.
struct Site {
    dir: TempDir,
    journal: Journal,
}

impl Site {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { journal: Journal(dir.path().join("journal")), dir }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().into()
    }

    fn server(&self) -> Server {
        e2e::jobs(&self.journal.0)
    }

    fn sqlite(&self) -> String {
        format!("sqlite://{}", self.path("tasks.db"))
    }

    /// The table of an upstream that is the server as a process.
    fn by_stdio(&self, name: &str, revision: Revision) -> String {
        by_script(name, &format!("exec \"$0\" {revision} --jobs '{}'", self.path("journal")))
    }

    /// The server as a process on HTTP, and its URL.
    async fn process(&self, store: &str, lease_ms: u64, port: u16) -> (Child, String) {
        let mut command = Command::new(UPSTREAM);
        command.args(["--jobs", &self.path("journal"), "--store", store, "--lease-ms", &lease_ms.to_string()]);
        command.args(["--listen", &format!("127.0.0.1:{port}")]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let url = soon(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await.unwrap().unwrap();
        (child, url)
    }

    async fn until(&self, entry: &str) {
        soon(self.journal.until(entry, 1)).await;
    }
}

async fn start(client: &Client, tool: &str, arguments: Value) -> TaskHandle {
    match client.call_tool(tool, arguments).start().await.unwrap() {
        Started::Task(task) => task,
        Started::Done(result) => panic!("{tool} is no task: {}", result.text()),
    }
}

async fn until_status(task: &TaskHandle, status: TaskStatus) -> Task {
    eventually(async || task.get().await.is_ok_and(|now| now.status == status)).await;
    task.get().await.unwrap()
}

async fn text_of(task: &TaskHandle) -> String {
    soon(task.wait().into_future()).await.unwrap().text()
}

async fn failure_of(task: &TaskHandle) -> Error {
    soon(task.wait().into_future()).await.unwrap_err()
}

/// A client that says yes to everything.
fn agreeing(versions: impl Into<Versions>) -> toolbus::client::ClientBuilder {
    client(versions).on_elicit(|_| async { Ok(ElicitResult::accept(json!({ "confirm": true }))) })
}

fn declaring(mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({ "elicitation": {}, "extensions": { TASKS: {} } });
    params
}

/// The response to a modern request of a client that has tasks.
async fn raw(url: &str, method: &str, params: Value) -> Value {
    let name = params.get("taskId").or(params.get("name")).and_then(Value::as_str).unwrap_or_default().to_owned();
    Raw::modern(url, method, declaring(params)).header("mcp-name", &name).send().await.json().await
}

/// The params of the retry that says yes to the question in a response.
fn yes_to(mut params: Value, asked: &Value) -> Value {
    let key = asked["result"]["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
    params["inputResponses"] = json!({ key: { "action": "accept", "content": { "confirm": true } } });
    params["requestState"] = asked["result"]["requestState"].clone();
    params
}

/// The response that says yes to a legacy server's question.
fn yes(question: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "accept", "content": { "confirm": true } } })
}
