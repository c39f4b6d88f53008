//! Putting a gateway together.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use toolbus::server::{Endpoint, HttpServer, Server};
use toolbus::store::Store;
use toolbus::unstable::{Replicas, Tasks};
use toolbus::{Error, ErrorKind, Object, Payload, Result};

use super::generation::{self, Generator};
use super::reload::Reloader;
use super::upkeep::{self, Counters, Readiness};
use super::{Gateway, alerts, store};
use crate::api::{Authenticator, ConnectionPages, Peers, Router, metrics};
use crate::builtin::{Composites, ReadResult, Scripts, Search};
use crate::catalog::{Current, discovery::identity};
use crate::config::Config;
use crate::keys::Keys;
use crate::pipeline::{CallInfo, Hooks, KeptResults, Parts, Pipeline};
use crate::telemetry::Telemetry;
use crate::upstream::connector::Servers;
use crate::upstream::{Fleet, Routes, discovery};

/// The most of `startup_wait` that the start spends on discovery.
const SURVEY: Duration = Duration::from_secs(5);
const FIRST_KEYS: Duration = Duration::from_secs(1);

/// Adds your own servers, hooks or store to a gateway before it starts. [`Gateway::builder`] makes one.
///
/// ```
/// # use toolbus::server::{Server, ToolDef};
/// # use toolbus_gateway::{Config, Gateway};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus::Result<()> {
/// let clock = Server::new("clock", "1.0.0").tool(ToolDef::new("now", || async { Ok("noon") }));
/// let gateway = Gateway::builder(Config::default())
///     .upstream("clock", clock)
///     .on_result(async |call, result| {
///         println!("{}/{} has answered", call.upstream(), call.name());
///         Ok(result)
///     })
///     .start()
///     .await?;
/// # gateway.stop().await; Ok(()) }
/// ```
#[must_use]
pub struct GatewayBuilder {
    config: Config,
    servers: Vec<(String, Server)>,
    store: Option<Arc<dyn Store>>,
    hooks: Hooks,
    script_runner: PathBuf,
}

impl GatewayBuilder {
    pub(super) fn new(config: Config) -> Self {
        Self { config, servers: Vec::new(), store: None, hooks: Hooks::default(), script_runner: "toolbus".into() }
    }

    /// Serves a server of this program as the upstream `name`. It sees the gateway's caller as its own.
    ///
    /// To name it in a toolset or a rule, or to give it settings, declare `[upstreams.NAME]` with
    /// `in_process = true` in the config.
    pub fn upstream(mut self, name: &str, server: Server) -> Self {
        self.servers.push((name.into(), server));
        self
    }

    /// Uses this store in place of the config's.
    pub fn store(self, store: Arc<dyn Store>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Runs each script in a process of this program. The default is `toolbus`, on the `PATH`.
    ///
    /// Your own program can be it, if its `main` starts with `run_script_if_asked` of the feature `script-runner`.
    pub fn script_runner(self, program: impl Into<PathBuf>) -> Self {
        Self { script_runner: program.into(), ..self }
    }

    /// Adds a hook on the arguments of every call of a tool or prompt. It returns the arguments to send, or an
    /// error that refuses the call.
    ///
    /// It runs once the caller is verified and the arguments fit the schema, and before the rules. Arguments that
    /// it changes are validated again. It runs for each round of a call, and again when a task or a held call
    /// goes on, so it should have no effect that must happen once.
    pub fn on_arguments<F>(mut self, hook: impl Fn(CallInfo, Object) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Object>> + Send + 'static,
    {
        self.hooks.arguments.push(hook);
        self
    }

    /// Adds a hook on every final result: of tools, prompts, reads and completions, in every revision, and of
    /// tasks and composites' steps too. It returns the result to pass on, or an error that withholds it.
    ///
    /// A changed result must still fit the tool's output schema. If an upstream keeps a task, the hook runs each time
    /// that the caller fetches its result.
    pub fn on_result<F>(mut self, hook: impl Fn(CallInfo, Payload) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Payload>> + Send + 'static,
    {
        self.hooks.results.push(hook);
        self
    }

    /// Opens the store, and starts the upstreams in the background. One that fails is logged and
    /// tried again, and does not hold up the others.
    pub async fn start(self) -> Result<Gateway> {
        let Self { config, servers, store, hooks, script_runner } = self;
        let limits = config.limits.clone();
        let servers = build(servers).await?;
        let config = generation::complete(config, &servers)?;
        let store = match store {
            Some(store) => store,
            None => store::open(&config).await?,
        };
        let findings = discovery::Findings::default();
        let _ = tokio::time::timeout(
            config.startup_wait.unwrap_or(SURVEY).min(SURVEY),
            discovery::survey(&config, &findings),
        )
        .await;
        let readiness = Arc::new(Readiness::new(findings.borrow().is_partial(&config)));
        let secret = store::sealer(&config)?;
        let replicas = Replicas::join(&identity().name, store.clone(), secret.as_ref(), limits.clone()).await;
        if config.keeps_tokens() {
            replicas.vault().check()?;
        }
        let telemetry = Arc::new(Telemetry::new(&store, replicas.vault(), limits.task_ttl));
        let keys = Arc::new(Keys::new(store.clone()));
        // If the store is away, they are read as soon as it is back.
        if config.has_sign_in() {
            let _ = tokio::time::timeout(FIRST_KEYS, keys.refresh()).await;
        }
        let cache = store::for_lists(&config, &store).await;
        let fleet = Fleet::new(limits.clone(), servers, &replicas, cache.clone());
        let tasks = Tasks::new(replicas.clone());
        let composites = Arc::new(Composites::new(store.clone(), tasks.clone(), telemetry.clone(), &limits));
        let kept_results = Arc::new(KeptResults::new(store.clone(), replicas.vault().clone(), &config));
        let read_result = Arc::new(ReadResult(kept_results.clone()));
        let search = Arc::new(Search::new(cache));
        let scripts = Arc::new(Scripts::new(script_runner, &config, kept_results.clone(), replicas.clone()));
        let generator = Generator {
            fleet: fleet.clone(),
            findings,
            composites: composites.clone(),
            read_result,
            search: search.clone(),
            scripts,
        };
        let authenticator = Arc::new(Authenticator::new(config.clone(), keys.clone(), telemetry.clone())?);
        let tls = super::reload::tls(&config)?;
        telemetry.configure(&config)?;

        // Nothing after this can fail, so no upstream is left running.
        let current = Arc::new(Current::new(generator.generate(config.clone(), None)));
        let routes = Arc::new(Routes::new(fleet.clone()));
        let pipeline = Arc::new(Pipeline::new(Parts {
            current: current.clone(),
            telemetry: telemetry.clone(),
            routes: routes.clone(),
            tasks: tasks.clone(),
            builtins: generator.builtins(),
            store: store.clone(),
            keys: keys.clone(),
            hooks,
            kept_results,
        }));
        let router = Router { current: current.clone(), pipeline: pipeline.clone(), tasks: tasks.clone(), limits };
        let endpoint = Endpoint::with_tasks(&identity(), Arc::new(router), config.versions, &tasks);
        pipeline.approvals().shutdown.get_or_init(|| endpoint.shutdown().clone());
        composites.shutdown.get_or_init(|| endpoint.shutdown().clone());

        let pages = ConnectionPages {
            current: current.clone(),
            accounts: routes.accounts().clone(),
            telemetry: telemetry.clone(),
        };
        authenticator.pages.get_or_init(|| pages);
        let http = serve(&endpoint, &current, &telemetry, &readiness).auth(authenticator.clone());
        let peers = Arc::new(Peers::new(telemetry.clone(), replicas.clone(), store.clone()));
        let (notifying, vault, announcing) = (telemetry.clone(), replicas.vault().clone(), peers.clone());
        let reloader =
            Arc::new(Reloader::new(current.clone(), generator, telemetry.clone(), authenticator, replicas, tls));
        let mut background = JoinSet::from_iter([upkeep::keep_house(current.clone(), fleet, readiness.clone())]);
        background.spawn(upkeep::discover(reloader.clone(), readiness));
        background.spawn(composites.recover(pipeline.clone()));
        background.spawn(search.embed_new_tools(current.clone()));
        background.spawn(upkeep::follow_keys(current.clone(), keys.clone()));
        background.spawn(alerts::watch(current.clone(), telemetry.clone()));
        background.spawn(async move { notifying.notifier.run(store, vault).await });
        background.spawn(async move { announcing.announce_for_ever().await });
        let counters = Counters { telemetry: telemetry.clone(), pipeline: pipeline.clone(), keys };
        background.spawn(counters.clone().save_for_ever());
        Ok(Gateway {
            current,
            pipeline,
            telemetry,
            reloader,
            routes,
            tasks,
            endpoint,
            http,
            counters,
            peers,
            background,
        })
    }
}

async fn build(servers: Vec<(String, Server)>) -> Result<Servers> {
    let mut built = Servers::new();
    for (name, server) in servers {
        let endpoint =
            server.build().await.map_err(|error| error.context(format!("cannot build the upstream {name:?}")))?;
        if name.is_empty() || name.contains('/') || built.insert(name.clone(), endpoint).is_some() {
            let message =
                format!("{name:?} cannot name an upstream; give each server a name of its own, without a slash");
            return Err(Error::new(ErrorKind::Setup, message));
        }
    }
    Ok(built)
}

/// The endpoint over HTTP, with its guards, health checks and metrics.
fn serve(
    endpoint: &Endpoint,
    current: &Arc<Current>,
    telemetry: &Arc<Telemetry>,
    readiness: &Arc<Readiness>,
) -> HttpServer {
    let (shutdown, readiness, watched) = (endpoint.shutdown().clone(), readiness.clone(), current.clone());
    let audited = telemetry.clone();
    let (config, telemetry, current) = (current.config(), telemetry.clone(), current.clone());
    let budget = endpoint.byte_budget().clone();
    let http = HttpServer::new(endpoint)
        .health("/healthz", || true)
        .health("/readyz", move || !shutdown.has_begun() && readiness.check(&watched) && audited.check_room().is_ok())
        .metrics(move |streams| {
            telemetry.metrics.render(streams, |all| {
                metrics::add_bytes(all, &budget);
                metrics::add_upstreams(all, &current.get());
            })
        });
    let http = config.allowed_hosts.iter().fold(http, |http, host| http.allow_host(host));
    config.allowed_origins.iter().fold(http, |http, origin| http.allow_origin(origin))
}

impl fmt::Debug for GatewayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = Vec::from_iter(self.servers.iter().map(|(name, _)| name));
        f.debug_struct("GatewayBuilder")
            .field("config", &self.config.path)
            .field("servers", &servers)
            .finish_non_exhaustive()
    }
}
