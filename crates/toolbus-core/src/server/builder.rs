//! Setting a server up.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Method, Payload, Versions, meta};

use super::disclosure::Disclosure;
use super::dispatch::Dispatch;
use super::function::Cloned;
use super::handle::{Factory, Observer, ServerState, Setup};
use super::registry::check_icons;
use super::{Definition, Function, Items, PromptDef, Provider, ResourceDef, ServerHandle, ToolDef, provider};
use crate::edge::Endpoint;
use crate::filter::Filters;
use crate::replicas::Replicas;
use crate::store::{MemoryStore, Store};
use crate::{Context, Filter, Limits, Request, Result, Sealer, Tasks};

/// An MCP server. One server answers clients of every revision.
///
/// The setters never fail. A mistake, such as a duplicate name or missing state, is reported when you build or serve
/// the server.
///
/// ```no_run
/// # use toolbus_core::server::{Server, ToolDef};
/// # async fn demo() -> toolbus_core::Result<()> {
/// Server::new("hello", "1.0.0").tool(ToolDef::new("ping", || async { Ok("pong") })).serve_stdio().await
/// # }
/// ```
#[must_use]
pub struct Server {
    info: Implementation,
    instructions: Option<String>,
    extensions: Option<Map>,
    items: Items,
    providers: Vec<Arc<dyn Provider>>,
    states: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    factories: HashMap<TypeId, Factory>,
    filters: Filters,
    on_run: Vec<Observer>,
    versions: Versions,
    limits: Limits,
    secrets: Vec<String>,
    store: Option<Arc<dyn Store>>,
    rate: Option<(u32, Duration)>,
    cache: Option<(Duration, CacheScope)>,
    validate: bool,
    mask: bool,
    trusts_tenant: bool,
    /// Whether items may come and go, so that every kind of them must be offered from the start.
    dynamic: bool,
    shared: Arc<ServerState>,
}

toolbus_protocol::opaque_debug!(Server);

impl Server {
    /// A server with this name and version, and nothing to offer yet.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            info: Implementation::new(name, version),
            instructions: None,
            extensions: None,
            items: Items::new(),
            providers: Vec::new(),
            states: HashMap::new(),
            factories: HashMap::new(),
            filters: Filters::default(),
            on_run: Vec::new(),
            versions: Versions::default(),
            limits: Limits::default(),
            secrets: Vec::new(),
            store: None,
            rate: None,
            cache: None,
            validate: true,
            mask: false,
            trusts_tenant: false,
            dynamic: false,
            shared: Arc::default(),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Sets the display name.
    pub fn title(self, title: &str) -> Self {
        self.with(|server| server.info.title = Some(title.into()))
    }

    /// Says what the server is, for people.
    pub fn description(self, description: &str) -> Self {
        self.with(|server| server.info.description = Some(description.into()))
    }

    /// Adds an icon.
    pub fn icon(self, icon: impl Into<Icon>) -> Self {
        self.with(|server| server.info.icons.get_or_insert_default().push(icon.into()))
    }

    /// Tells the model how to use the server.
    pub fn instructions(self, instructions: &str) -> Self {
        self.with(|server| server.instructions = Some(instructions.into()))
    }

    /// Declares an extension, with its settings. Its methods are added with [`Server::method`].
    pub fn extension(self, id: &str, settings: Map) -> Self {
        self.with(|server| drop(server.extensions.get_or_insert_default().insert(id.into(), settings.into())))
    }

    /// Adds a tool: a function with `#[tool]`, or a [`ToolDef`].
    pub fn tool<M>(self, tool: impl Definition<ToolDef, M>) -> Self {
        self.items(Items::new().tool(tool))
    }

    /// Adds a prompt: a function with `#[prompt]`, or a [`PromptDef`].
    pub fn prompt<M>(self, prompt: impl Definition<PromptDef, M>) -> Self {
        self.items(Items::new().prompt(prompt))
    }

    /// Adds a resource or a template: a function with `#[resource]`, or a [`ResourceDef`].
    pub fn resource<M>(self, resource: impl Definition<ResourceDef, M>) -> Self {
        self.items(Items::new().resource(resource))
    }

    /// Suggests values for an argument. See [`Items::completion`].
    pub fn completion<P, F>(self, of: &str, argument: &str, suggest: F) -> Self
    where
        Cloned<F>: Function<P, Output = Vec<String>>,
    {
        self.items(Items::new().completion(of, argument, suggest))
    }

    /// Answers a method of your own. See [`Items::method`].
    pub fn method<P>(self, name: &str, answer: impl Function<P, Output: Serialize>) -> Self {
        self.items(Items::new().method(name, answer))
    }

    /// Adds several items at once. Pass a value whose `impl` block has `#[items]`, the `items()` of a module with that
    /// attribute, or [`Items`].
    pub fn items(self, items: impl Into<Items>) -> Self {
        self.with(|server| server.items.extend(items.into()))
    }

    /// Adds a source of declarations that can change while the server runs.
    pub fn provider(self, provider: impl Provider) -> Self {
        self.with(|server| server.providers.push(Arc::new(provider)))
    }

    /// A handle that adds and removes items while the server runs.
    pub fn handle(&mut self) -> ServerHandle {
        self.dynamic = true;
        ServerHandle(self.shared.clone())
    }

    /// Gives functions a value to share, which they take as [`State<T>`](super::State).
    pub fn state<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.with(|server| drop(server.states.insert(TypeId::of::<T>(), Arc::new(value))))
    }

    /// Makes a value for each request whose function takes [`Scoped<T>`](super::Scoped), such as
    /// a database transaction. A call that asks for input gets a new one in each round.
    pub fn scoped<T, F>(self, make: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let factory: Factory = Box::new(move |context| {
            let making = make(context);
            Box::pin(async move { Ok(Box::new(making.await?) as Box<dyn Any + Send>) })
        });
        self.with(|server| drop(server.factories.insert(TypeId::of::<T>(), factory)))
    }

    /// Adds a filter around every request. The first filter that you add is the outermost. Arguments are validated
    /// after the last filter, just before the function runs.
    pub fn filter(self, filter: impl Filter) -> Self {
        self.with(|server| server.filters.add(None, None, filter))
    }

    /// Wraps the requests of one method.
    pub fn filter_method(self, method: Method, filter: impl Filter) -> Self {
        self.with(|server| server.filters.add(Some(method), None, filter))
    }

    /// Wraps the calls of one tool.
    pub fn filter_tool(self, name: &str, filter: impl Filter) -> Self {
        self.with(|server| server.filters.add(Some(Method::CallTool), Some(name), filter))
    }

    /// Calls this each time that a function starts. A function that uses [`Ask`](super::Ask) starts once in each round.
    pub fn on_run(self, observe: impl Fn(&Request) + Send + Sync + 'static) -> Self {
        self.with(|server| server.on_run.push(Box::new(observe)))
    }

    /// Pins a revision, or allows a range. The default is all of them.
    pub fn versions(self, versions: impl Into<Versions>) -> Self {
        self.with(|server| server.versions = versions.into())
    }

    /// Sets the limits on what clients can send and hold open.
    pub fn limits(self, limits: Limits) -> Self {
        self.with(|server| server.limits = limits)
    }

    /// Keeps tasks and encryption keys in this store, under the server's name. The default is this process's memory.
    ///
    /// Replicas with the same store also share rate limits, change notifications and legacy sessions.
    pub fn store(self, store: Arc<dyn Store>) -> Self {
        self.with(|server| server.store = Some(store))
    }

    /// Limits each tenant to this many tool calls in a period. A caller without a tenant is counted alone, and all
    /// anonymous callers are counted together. Each round of a call counts as a call, and a task counts once.
    pub fn rate(self, count: u32, period: Duration) -> Self {
        self.with(|server| server.rate = Some((count, period)))
    }

    /// Sets the secret that encrypts the state of unanswered questions. It must have at least 16 bytes. Without one,
    /// the server uses keys from its store.
    ///
    /// If you add several secrets, the first encrypts new data and any of them can decrypt.
    pub fn secret(self, secret: &str) -> Self {
        self.with(|server| server.secrets.push(secret.into()))
    }

    /// Lets clients keep the lists and the server's description for `ttl`.
    pub fn cache(self, ttl: Duration, scope: CacheScope) -> Self {
        self.with(|server| server.cache = Some((ttl, scope)))
    }

    /// Turns the checks of tools' arguments and results against their schemas on or off. They are
    /// on by default.
    pub fn validate(self, validate: bool) -> Self {
        self.with(|server| server.validate = validate)
    }

    /// Hides unexpected errors from callers. An error that `?` has converted is logged, and the caller gets only a
    /// reference to the log. An error from [`Error::msg`](crate::Error::msg) still reaches the model.
    pub fn mask_errors(self) -> Self {
        self.with(|server| server.mask = true)
    }

    /// Believes the tenant that a request names in `toolbus/tenant`. Use this only if nothing but your gateway can
    /// reach the server.
    pub fn trust_tenant(self) -> Self {
        self.with(|server| server.trusts_tenant = true)
    }

    /// Checks and compiles everything, and returns what a transport can serve.
    pub async fn build(self) -> Result<Endpoint> {
        check_icons(self.info.icons.as_deref())?;
        let secrets = self.secrets.iter().try_fold(Sealer::random(), |sealer, secret| sealer.accepting(secret))?;
        let store = self.store.unwrap_or_else(|| Arc::new(MemoryStore::default()));
        let replicas = Replicas::join(&self.info.name, store, Some(&secrets), self.limits.clone()).await;
        let listener = Arc::downgrade(&self.shared);
        replicas
            .on_change(move |change| listener.upgrade().into_iter().for_each(|shared| shared.hear(change.as_ref())));
        let tasks = Tasks::new(replicas);
        let setup = Setup {
            states: self.states,
            factories: self.factories,
            tasks: tasks.clone(),
            limits: self.limits.clone(),
            validate: self.validate,
            on_run: self.on_run,
        };
        let mut provided = Vec::new();
        for provider in &self.providers {
            provided.push(provider.load().await?);
        }
        let shared = self.shared;
        shared.setup.get_or_init(|| setup);
        shared.edit(|sources| {
            let mut own = self.items;
            own.extend(std::mem::take(&mut sources.own));
            (sources.own, sources.provided) = (own, provided);
        })?;

        let registry = shared.registry.load_full();
        let edits = registry.tools.values().any(|tool| tool.definition.callable.needs.edits)
            || registry.methods.values().any(|method| method.needs.edits);
        let dynamic = self.dynamic || edits || !self.providers.is_empty();
        if !dynamic {
            self.filters.check_tools(|| registry.tools.keys().map(String::as_str))?;
        }
        let offer = |any: bool| (any || dynamic).then(|| ListCapability::new().list_changed(dynamic));
        let mut offers = ServerCapabilities::new().logging(Map::new());
        offers.tools = offer(!registry.tools.is_empty());
        offers.prompts = offer(!registry.prompts.is_empty());
        offers.resources = offer(!registry.resources.is_empty()).map(|offer| offer.subscribe(dynamic));
        offers.completions = (offers.prompts.is_some() || !registry.templates.is_empty()).then(Map::new);
        let extensions = registry.extensions.clone().into_iter().chain(self.extensions.into_iter().flatten());
        offers.extensions = Some(Map::from_iter(extensions)).filter(|all| !all.is_empty());
        if dynamic || registry.tools.values().any(|tool| tool.definition.task_support().is_some()) {
            offers.extensions.get_or_insert_default().insert(TASKS.into(), Map::new().into());
        }

        let mut discovery = DiscoverResult::new(self.versions.names(), offers.clone());
        discovery.instructions = self.instructions;
        let mut discovery = Payload::encode(&discovery)?;
        discovery.meta.set(meta::SERVER_INFO, Json::encode(&self.info)?);
        discovery.meta.set(meta::SESSIONLESS, Json::TRUE);
        if offers.has_tasks() {
            discovery.meta.set(meta::TASKS_DECLARED, Json::TRUE);
        }
        let mut following = tokio::task::JoinSet::new();
        for (slot, provider) in self.providers.into_iter().enumerate() {
            following.spawn(provider::follow(provider, slot, Arc::downgrade(&shared)));
        }
        let dispatch =
            Dispatch { shared, offers, discovery, cache: self.cache, rate: self.rate, _providers: following };
        let inner = self.filters.around(Arc::new(dispatch)).into_handler();
        let handler = Disclosure { inner, mask: self.mask, has_filters: !self.filters.is_empty() };
        Ok(Endpoint::assemble(
            self.trusts_tenant,
            &self.info,
            Arc::new(handler),
            self.versions,
            self.limits,
            Some(tasks),
        ))
    }

    /// Serves one client on standard input and output, until input ends or SIGTERM or SIGINT
    /// comes. Meanwhile, what the program prints goes to standard error.
    pub async fn serve_stdio(self) -> Result<()> {
        self.build().await?.serve_stdio().await
    }
}
