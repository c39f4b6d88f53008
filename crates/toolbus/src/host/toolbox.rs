//! The tools of many servers, under one set of names.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use toolbus_config::names;

use super::member::Member;
use super::{ModelApi, Reply, file};
use crate::client::{Client, ClientBuilder};
use crate::transport::Transport;
use crate::types::{CallToolResult, Content, Tool};
use crate::{Error, ErrorKind, Json, Result};

/// Connects to many servers, and offers their tools as `server__tool`. Clones share the connections.
///
/// A server that is down is retried in the background, and does not delay the others. When a server's tools change, the
/// toolbox follows.
///
/// ```no_run
/// # use toolbus::{host::Toolbox, prelude::*};
/// # async fn demo() -> Result<()> {
/// let toolbox = Toolbox::builder(Client::builder("my-agent", "1.0.0"))
///     .server("orders", Http::new("https://orders.example.com/mcp"))
///     .file(".mcp.json")?
///     .connect()
///     .await;
/// let result = toolbox.call("orders__query_order", json!({ "order_id": "A-1001" })).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Toolbox(Arc<Inner>);

struct Inner {
    /// Each with the start of its tools' names.
    members: Vec<(String, Arc<Member>)>,
    changed: watch::Sender<()>,
    tasks: Mutex<JoinSet<()>>,
}

/// Sets up a [`Toolbox`].
///
/// ```
/// # use toolbus::{host::Toolbox, prelude::*};
/// let builder = Toolbox::builder(Client::builder("my-agent", "1.0.0")).server("desk", Process::new("order-desk"));
/// ```
#[must_use]
pub struct ToolboxBuilder {
    client: ClientBuilder,
    members: Vec<Member>,
    startup_wait: Duration,
}

impl ToolboxBuilder {
    /// Adds a server. It replaces an earlier one of that name.
    pub fn server(mut self, name: &str, transport: impl Transport) -> Self {
        self.add(Member::new(name, self.client.clone(), Ok(Arc::new(transport))));
        self
    }

    /// Adds the servers in an editor's or an agent's file, such as `.mcp.json`, with their limits on tools.
    ///
    /// Its commands will be run, so the file must be one that your user trusts.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        file::read(path.as_ref(), &self.client)?.into_iter().for_each(|member| self.add(member));
        Ok(self)
    }

    fn add(&mut self, member: Member) {
        self.members.retain(|earlier| earlier.name != member.name);
        self.members.push(member);
    }

    /// Sets how long [`connect`](Self::connect) waits for slow servers. The tools of a slower server are added when it
    /// is ready. The default is 30 s.
    pub fn startup_wait(self, startup_wait: Duration) -> Self {
        Self { startup_wait, ..self }
    }

    /// Connects to all at once. [`Toolbox::problems`] then says which are down.
    pub async fn connect(self) -> Toolbox {
        let all = Vec::from_iter(self.members.iter().map(|member| member.name.clone()));
        let (changed, mut changes) = watch::channel(());
        let members = Vec::from_iter(self.members.into_iter().map(|it| (prefix(&it.name, &all), Arc::new(it))));
        let tasks = JoinSet::from_iter(members.iter().map(|(_, member)| member.clone().keep_up(changed.clone())));
        let settling = async {
            while !members.iter().all(|(_, member)| member.state.lock().is_settled) && changes.changed().await.is_ok() {
            }
        };
        let _ = tokio::time::timeout(self.startup_wait, settling).await;
        Toolbox(Arc::new(Inner { members, changed, tasks: tasks.into() }))
    }
}

/// Gemini wants a letter or `_` first.
fn prefix(name: &str, all: &[String]) -> String {
    let start = if name.starts_with(|c: char| c.is_ascii_digit() || c == '-') { "_" } else { "" };
    let is_taken = |plain: &str| all.iter().any(|other| other != name && names::sanitize(other) == plain);
    let whole = names::expose(start, name, is_taken);
    // Behind a filler, it is cut to the room that a prefix has.
    let filler = "_".repeat(names::MAX_NAME - names::MAX_PREFIX + 2);
    format!("{}__", &names::expose(&filler, &whole, |_| false)[filler.len()..])
}

impl Toolbox {
    /// Each server gets a client with these settings and callbacks.
    pub fn builder(client: ClientBuilder) -> ToolboxBuilder {
        ToolboxBuilder { client, members: Vec::new(), startup_wait: Duration::from_secs(30) }
    }

    /// Each tool with its name here, its server, and its own name.
    fn entries(&self) -> Vec<(Tool, &Member, String)> {
        let (mut all, mut taken) = (Vec::new(), HashSet::new());
        for (prefix, member) in &self.0.members {
            let tools = member.state.lock().tools.clone();
            for mut tool in tools.iter().cloned() {
                let is_taken =
                    |plain: &str| tools.iter().filter(|other| names::sanitize(&other.name) == plain).count() > 1;
                let name = names::expose(prefix, &tool.name, is_taken);
                if taken.insert(name.clone()) {
                    let own = std::mem::replace(&mut tool.name, name);
                    all.push((tool, &**member, own));
                }
            }
        }
        all
    }

    /// The tools of all servers. A name fits every model's API, and does not depend on which servers are up.
    pub fn tools(&self) -> Vec<Tool> {
        self.entries().into_iter().map(|(tool, ..)| tool).collect()
    }

    /// The tools of all servers, as the value of `tools` in a request to this API.
    pub fn tools_for(&self, api: ModelApi) -> Value {
        api.tools(&self.tools())
    }

    /// Calls a tool by the name that [`Toolbox::tools`] gives it. Every failure becomes a result that the model can
    /// read.
    pub async fn call(&self, name: &str, arguments: impl Into<Json>) -> CallToolResult {
        let failure = |error: Error| CallToolResult::new([Content::from(format!("{error:#}"))]).is_error(true);
        let (all, arguments) = (self.entries(), arguments.into());
        let Some((_, member, own)) = all.iter().find(|(tool, ..)| tool.name == name) else {
            return failure(Error::unknown_name("tool", name, all.iter().map(|(tool, ..)| &*tool.name)));
        };
        let Some(client) = member.state.lock().client.clone() else {
            return failure(Error::msg("its server is closed"));
        };
        client.call_tool(own, arguments).await.unwrap_or_else(|error| match error.kind() {
            ErrorKind::Timeout | ErrorKind::Disconnected => {
                failure(error.context("the call got no answer, and may have run"))
            }
            _ => failure(error),
        })
    }

    /// Runs the calls in a model's response, in their order.
    ///
    /// `response` is the whole body from the API. The result is what to add to the conversation: the model's own turn,
    /// and then the tools' results. It is empty if the model has called no tool.
    pub async fn answer(&self, api: ModelApi, response: &Value) -> Result<Vec<Value>> {
        let (turn, calls) = api.read(response)?;
        let (tools, mut replies) = (self.tools(), Vec::new());
        for call in calls {
            let tool = tools.iter().find(|tool| call.name == *tool.name);
            let reply = match api.arguments(tool, &call.arguments) {
                Ok(arguments) => Reply::from(self.call(&call.name, arguments).await),
                Err(error) => Reply::failure(&error),
            };
            replies.push((call, reply));
        }
        Ok(if replies.is_empty() { Vec::new() } else { [turn, api.results(&replies)].concat() })
    }

    /// Waits until the tools have changed.
    pub async fn changed(&self) {
        let _ = self.0.changed.subscribe().changed().await;
    }

    /// The servers that are down, by their names, and why.
    pub fn problems(&self) -> Vec<(String, Error)> {
        self.0.members.iter().filter_map(|(_, it)| Some((it.name.clone(), it.state.lock().problem.clone()?))).collect()
    }

    /// The client of one server, for its prompts and resources. `None` until it has connected.
    pub fn client(&self, name: &str) -> Option<Client> {
        self.0.members.iter().find(|(_, member)| member.name == name)?.1.state.lock().client.clone()
    }

    /// Ends all sessions and processes, and waits for that.
    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *self.0.tasks.lock());
        tasks.shutdown().await;
        let clients = Vec::from_iter(self.0.members.iter().filter_map(|(_, member)| member.state.lock().client.take()));
        join_all(clients.iter().map(Client::close)).await;
    }
}

impl fmt::Debug for Toolbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Toolbox").field(&Vec::from_iter(self.0.members.iter().map(|(_, it)| &it.name))).finish()
    }
}

impl fmt::Debug for ToolboxBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolboxBuilder").field(&Vec::from_iter(self.members.iter().map(|it| &it.name))).finish()
    }
}
