//! The typed client.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Method, Object, Payload, Revision};

use super::{ClientBuilder, Connection, Pending, Resubscribe, Settings, Subscription, list_all};
use crate::mirror::ParamHeaders;
use crate::transport::Transport;
use crate::{BoxFuture, Call, Context, Error, ErrorKind, Filter, Handler, Next, Request, Result, Timeout, rounds};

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
    /// From the last list of tools.
    param_headers: ArcSwap<HashMap<String, ParamHeaders>>,
    closed: CancellationToken,
}

impl Client {
    /// Starts to set up a client with this name and version.
    pub fn builder(name: &str, version: &str) -> ClientBuilder {
        ClientBuilder::new(Implementation::new(name, version))
    }

    pub(super) async fn connect(settings: Settings, transport: Arc<dyn Transport>) -> Result<Self> {
        let connection = Arc::new(Connection::new(settings, transport));
        let link = connection.link().await?;
        let chain = connection.settings().filters.around(connection.clone());
        let (revision, server) = (link.revision, link.server.clone());
        let (param_headers, closed) = Default::default();
        Ok(Self(Arc::new(Inner { connection, chain, revision, server, param_headers, closed })))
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
    pub async fn list_tools(&self) -> Result<Vec<Tool>> {
        let mut tools: Vec<Tool> = self.list(Method::ListTools).await?;
        if self.0.connection.is_stateless() {
            let mut headers = HashMap::new();
            tools.retain(|tool| match ParamHeaders::from_schema(&tool.input_schema) {
                Ok(found) => headers.insert(tool.name.clone(), found).is_none(),
                Err(error) => {
                    tracing::warn!(tool = tool.name, "left out a tool: {error}");
                    false
                }
            });
            self.0.param_headers.store(Arc::new(headers));
        }
        Ok(tools)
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

    async fn list<T: DeserializeOwned>(&self, method: Method) -> Result<Vec<T>> {
        let fetch = |params| Pending::<()>::new(self, method.clone(), Ok(params)).raw();
        let listing = list_all(&method, &self.settings().limits, fetch).await?;
        let decode = |item: &Json| {
            item.decode().inspect_err(|error| tracing::warn!("left out an item of `{method}`: {error}")).ok()
        };
        Ok(listing.items.iter().filter_map(decode).collect())
    }

    /// Calls a tool. `arguments` is anything that serializes to an object, or `()` for none.
    ///
    /// A tool that fails gives `Ok`, with [`CallToolResult::failed`] set, for the model to read.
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
        let mut call = Call::new(request.context.sink.clone(), async move {
            closed.run_until_cancelled(Resubscribe.call(request, chain)).await.unwrap_or_else(|| Ok(Payload::default()))
        });
        let granted = self.settings().timeout.run(&Default::default(), call.acknowledged()).await?;
        Ok(Subscription { call, granted })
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

    pub(super) fn context(&self) -> Context {
        Context { log_level: self.settings().log.as_ref().map(|(level, _)| level.clone()), ..Context::default() }
    }

    /// Runs a request through all its rounds. Each round has the whole timeout.
    pub(super) async fn send(&self, request: Request, timeout: Timeout) -> Result<Payload> {
        let (settings, round) = (self.settings(), Round { client: self.clone(), timeout });
        rounds::complete(&round, request, &settings.limits, |question| settings.inputs.answer(question)).await
    }
}

struct Round {
    client: Client,
    timeout: Timeout,
}

impl Round {
    async fn once(&self, mut request: Request) -> Result<Payload> {
        let inner = &self.client.0;
        if request.method == Method::CallTool {
            let headers = request.target().and_then(|name| inner.param_headers.load().get(&*name).cloned());
            request.param_headers = headers.unwrap_or_default();
        }
        self.timeout.run(&request.context.sink.clone(), inner.chain.run(request)).await
    }
}

impl Handler for Round {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            match self.once(request.clone()).await {
                // The tool's schema says which headers it needs, and we may not have seen it yet.
                Err(error) if error.kind() == ErrorKind::HeaderMismatch && request.method == Method::CallTool => {
                    Box::pin(self.client.list_tools()).await?;
                    self.once(request).await
                }
                outcome => outcome,
            }
        })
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
