//! Starting and following tasks, and answering questions by hand.

use toolbus::client::{Started, TaskHandle};

use super::raw::Raw;
use super::*;

pub async fn start(client: &Client, tool: &str, arguments: Value) -> TaskHandle {
    match client.call_tool(tool, arguments).start().await.unwrap() {
        Started::Task(task) => task,
        Started::Done(result) => panic!("{tool} is no task: {}", result.text()),
    }
}

pub async fn until_status(task: &TaskHandle, status: TaskStatus) -> Task {
    eventually(async || task.get().await.is_ok_and(|now| now.status == status)).await;
    task.get().await.unwrap()
}

pub async fn text_of(task: &TaskHandle) -> String {
    soon(task.wait().into_future()).await.unwrap().text()
}

pub async fn failure_of(task: &TaskHandle) -> Error {
    soon(task.wait().into_future()).await.unwrap_err()
}

/// A client that says yes to everything.
pub fn agreeing(versions: impl Into<Versions>) -> toolbus::client::ClientBuilder {
    client(versions).on_elicit(|_| async { Ok(ElicitResult::accept(json!({ "confirm": true }))) })
}

pub fn declaring(mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({ "elicitation": {}, "extensions": { TASKS: {} } });
    params
}

/// The response to a modern request of a client that has tasks.
pub async fn raw(url: &str, method: &str, params: Value) -> Value {
    let name = params.get("taskId").or(params.get("name")).and_then(Value::as_str).unwrap_or_default().to_owned();
    Raw::modern(url, method, declaring(params)).header("mcp-name", &name).send().await.json().await
}

/// The params of the retry that says yes to the question in a response.
pub fn yes_to(mut params: Value, asked: &Value) -> Value {
    let key = asked["result"]["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
    params["inputResponses"] = json!({ key: { "action": "accept", "content": { "confirm": true } } });
    params["requestState"] = asked["result"]["requestState"].clone();
    params
}

/// The response that says yes to a legacy server's question.
pub fn yes(question: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "accept", "content": { "confirm": true } } })
}
