//! The typed client.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Method, Object, Payload, Revision};

use super::pending::Course;
use super::tools::Declared;
use super::{Catalog, ClientBuilder, Connection, Pending, Resubscribe, Settings, Subscription, TaskHandle};
use crate::tasks::Poller;
use crate::transport::{Transport, spawn_if_running};
use crate::{Call, Context, Error, ErrorKind, Filter, Next, Outbound, Request, Result, Snapshot, Timeout, rounds};

/// A connection to one server, of any revision. Clones share it.
///
/// ```no_run
/// # use toolbus_core::{client::Client, transport::Process};
/// # async fn demo() -> toolbus_core::Result<()> {
/// let client = Client::builder("my-agent", "1.0.0").connect(Process::new("order-desk")).await?;
/// let result = client.call_tool("query_order", serde_json::json!({"order_id": "A-1"})).await?;
/// println!("{}", result.text());
/// client.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    connection: Arc<Connection>,
    chain: Next,
    /// As they were when the client connected.
    revision: Revision,
    server: DiscoverResult,
    catalog: Catalog,
    closed: CancellationToken,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("revision", &self.0.revision).finish_non_exhaustive()
    }
}

impl Client {
    /// Starts to set up a client with this name and version.
    pub fn builder(name: &str, version: &str) -> ClientBuilder {
        ClientBuilder::new(Implementation::new(name, version))
    }

    pub(super) async fn connect(settings: Settings, transport: Arc<dyn Transport>) -> Result<Self> {
        let connection = Arc::new(Connection::new(settings, transport));
        let link = connection.link().await?;
        let Settings { filters, retry, timeout, limits, refresh, validate, .. } = connection.settings().clone();
        let name = link.server.server_info().map_or("unnamed".into(), |info| format!("{:.64}", info.name));
        let sending =
            Next::new(connection.clone()).preceded_by(Arc::new(Outbound::to(&name))).preceded_by(Arc::new(retry));
        let listing = filters.around(sending.clone().into_handler()).preceded_by(Arc::new(timeout)).into_handler();
        let catalog = Catalog::new(&format!("the server {name:?}"), listing, limits, refresh, validate);
        catalog.expect(&link.server.capabilities);
        let lists_first = validate || (link.legacy.is_some() && link.server.capabilities.has_tasks());
        let chain = filters.around(
            sending.preceded_by(Arc::new(Declared { catalog: catalog.clone(), lists_first, retry })).into_handler(),
        );
        let (revision, server) = (link.revision, link.server.clone());
        Ok(Self(Arc::new(Inner { connection, chain, revision, server, catalog, closed: CancellationToken::new() })))
    }

    /// The revision that is spoken.
    pub fn revision(&self) -> Revision {
        self.0.connection.revision().unwrap_or(self.0.revision)
    }

    /// What the server said about itself when the client connected.
    pub fn server(&self) -> &DiscoverResult {
        &self.0.server
    }

    /// Lists the tools, through all pages. A malformed one is left out with a warning.
    ///
    /// Each list is kept for as long as the server's hints allow; see [`Catalog`]. If it cannot be
    /// read again, the old one is returned with a warning.
    pub async fn list_tools(&self) -> Result<Vec<Tool>> {
        self.list(Method::ListTools).await
    }

    /// Lists the prompts, through all pages.
    pub async fn list_prompts(&self) -> Result<Vec<Prompt>> {
        self.list(Method::ListPrompts).await
    }

    /// Lists the resources, through all pages.
    pub async fn list_resources(&self) -> Result<Vec<Resource>> {
        self.list(Method::ListResources).await
    }

    /// Lists the resource templates, through all pages.
    pub async fn list_templates(&self) -> Result<Vec<ResourceTemplate>> {
        self.list(Method::ListTemplates).await
    }

    /// The server's skills, or none if it lacks that extension. No file of theirs is read.
    pub async fn list_skills(&self) -> Result<Vec<Skill>> {
        if self.server().capabilities.has_skills() { self.list(Method::ListSkills).await } else { Ok(Vec::new()) }
    }

    /// The current entry of the skill whose `SKILL.md` has this URI. This also works for a skill that the server does
    /// not list.
    pub async fn get_skill(&self, uri: &str) -> Result<Skill> {
        let params = Json::from(Object::new().with("uri", uri));
        let GetSkillResult { skill, .. } = self.request(Method::GetSkill.as_str(), params).await?;
        let unfit = |why| Error::new(ErrorKind::Protocol, format!("the skill {uri:?} cannot be used: {why}"));
        skill.fault().map_or(Ok(skill), |why| Err(unfit(why)))
    }

    async fn list<T: DeserializeOwned>(&self, method: Method) -> Result<Vec<T>> {
        let (catalog, caller) = (&self.0.catalog, Snapshot::current());
        let list = caller.bound(catalog.fresh(&method, &caller)).await.or_else(|error| {
            let kept = catalog.kept(&method, &caller).ok_or_else(|| error.clone())?;
            tracing::warn!(error = format!("{error:#}"), "`{method}` failed, so the old list is used");
            Ok::<_, Error>(kept)
        })?;
        list.entries().iter().map(|entry| Ok(entry.declared.decode()?)).collect()
    }

    /// Calls a tool. `arguments` is anything that serializes to an object, or `()` for none.
    ///
    /// A tool that fails gives `Ok`, with [`CallToolResult::failed`] set, for the model to read.
    /// If the server makes the call a task, awaiting it waits for the task; see also [`Pending::start`].
    pub fn call_tool(&self, name: &str, arguments: impl Serialize) -> Pending<CallToolResult> {
        Pending::new(self, Method::CallTool, named(name, &arguments))
    }

    /// Fills in a prompt. The values in `arguments` are strings.
    pub fn get_prompt(&self, name: &str, arguments: impl Serialize) -> Pending<GetPromptResult> {
        Pending::new(self, Method::GetPrompt, named(name, &arguments))
    }

    /// Reads a resource.
    pub fn read_resource(&self, uri: &str) -> Pending<ReadResourceResult> {
        Pending::new(self, Method::ReadResource, Ok(Object::new().with("uri", uri).into()))
    }

    /// Asks for suggestions for an argument.
    pub fn complete(&self, params: CompleteParams) -> Pending<CompleteResult> {
        self.request(Method::Complete.as_str(), params)
    }

    /// Sends any request, such as one of an extension.
    pub fn request<T>(&self, method: &str, params: impl Serialize) -> Pending<T> {
        Pending::new(self, method.into(), Payload::encode(&params).map_err(|error| not_an_object(&error)))
    }

    /// Watches for changes. It returns once the server has acknowledged.
    pub async fn subscribe(&self, filter: SubscriptionFilter) -> Result<Subscription> {
        let request = Request::new(Method::Listen, Payload::encode(&ListenParams::new(filter))?, Context::default());
        let (chain, closed) = (self.0.chain.clone(), self.0.closed.clone());
        let mut call = Call::new(request.context.0.sink.clone(), async move {
            closed.run_until_cancelled(Resubscribe.call(request, chain)).await.unwrap_or_else(|| Ok(Payload::default()))
        });
        let granted = self.settings().timeout.run(&Default::default(), call.acknowledged()).await?;
        Ok(Subscription { call, granted, catalog: self.0.catalog.clone() })
    }

    /// Ends the session, or stops the server's process, and waits until that is done. Dropping
    /// the last clone does the same without waiting.
    pub async fn close(&self) {
        self.0.closed.cancel();
        self.0.connection.close().await;
    }

    pub(super) fn settings(&self) -> &Settings {
        self.0.connection.settings()
    }

    pub(super) fn context(&self, snapshot: Snapshot) -> Context {
        let mut context = Context::from(snapshot);
        context.0.log_level = self.settings().log.as_ref().map(|(level, _)| level.clone());
        context
    }

    /// Runs a request through all its rounds and then its task. Each request has the whole timeout.
    pub(super) async fn send(&self, request: Request, timeout: Timeout, course: Course) -> Result<Payload> {
        let (settings, round) = (self.settings(), self.0.chain.clone().preceded_by(Arc::new(timeout)).into_handler());
        let call = (settings.inputs.handles(&Method::Elicit) && request.method.target_key().is_some())
            .then(|| request.clone());
        let (context, answer) = (request.context.clone(), |question| settings.inputs.answer(question, call.as_ref()));
        let follow = async |id: &str| Poller::new(&*round, id, &context, timeout.in_all()).outcome(answer).await;
        let work = async {
            if let Course::Resumed(id) = &course {
                return Box::pin(follow(id)).await;
            }
            let tool = request.params.fields.get("name").filter(|_| request.method == Method::CallTool).cloned();
            let result = rounds::complete(&*round, request, &settings.limits, answer).await?;
            let is_awaited = course == Course::Whole && tool.is_some() && result.is_task();
            let Some(id) = result.fields.get_str("taskId").filter(|_| is_awaited) else { return Ok(result) };
            let mut unwanted = Unwanted(Some((self.task(&id), context.0.snapshot.clone().without_budget())));
            let result = Box::pin(follow(&id)).await?;
            unwanted.0 = None;
            let tools = self.0.catalog.kept(&Method::ListTools, &context.0.snapshot);
            let declared = tools.as_ref().and_then(|tools| tools.get(&tool.as_ref()?.as_str()?));
            match declared {
                Some(tool) => tool.contract.verify(&result, &context).await.map(|()| result),
                None => Ok(result),
            }
        };
        context.0.snapshot.bound(work).await
    }
}

/// Cancels the task of a call that its caller has given up, since nobody else knows its id.
struct Unwanted(Option<(TaskHandle, Snapshot)>);

impl Drop for Unwanted {
    fn drop(&mut self) {
        if let Some((task, caller)) = self.0.take() {
            spawn_if_running(caller.scope(async move { drop(task.cancel().await) }));
        }
    }
}

fn named(name: &str, arguments: &impl Serialize) -> Result<Payload> {
    let arguments = match Json::encode(arguments).map_err(|error| not_an_object(&error))? {
        none if none.is_null() => Json::EMPTY_OBJECT,
        object if object.is_object() => object,
        _ => return Err(not_an_object(&"pass a struct, a map or `()`")),
    };
    Ok(Object::new().with("name", name).with("arguments", arguments).into())
}

fn not_an_object(why: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidParams, format!("the arguments must serialize to a JSON object: {why}"))
}
