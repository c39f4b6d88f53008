//! A running gateway: serving it, and stopping it.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use toolbus::server::{Endpoint, HttpServer, Listener};
use toolbus::unstable::Tasks;
use toolbus::{Error, ErrorKind, Result};

use super::GatewayBuilder;
use super::reload::Reloader;
use super::upkeep::Counters;
use crate::api::admin::{self, AdminState, Pass};
use crate::api::{ConnectionPages, Peers};
use crate::catalog::Current;
use crate::config::{ADMIN_ADDRESS, Config};
use crate::pipeline::Pipeline;
use crate::telemetry::Telemetry;
use crate::upstream::{Awaited, Routes, Status};

/// How often a stopping gateway looks whether answers are still awaited.
const DRAIN_POLL: Duration = Duration::from_millis(25);
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

/// A running gateway. Dropping it ends its upstreams, so keep it for as long as it is served.
pub struct Gateway {
    pub(crate) current: Arc<Current>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(super) reloader: Arc<Reloader>,
    pub(super) routes: Arc<Routes>,
    pub(super) tasks: Tasks,
    pub(super) endpoint: Endpoint,
    pub(super) http: HttpServer,
    pub(super) counters: Counters,
    pub(super) peers: Arc<Peers>,
    pub(super) background: JoinSet<()>,
}

toolbus::unstable::opaque_debug!(Gateway);

impl Gateway {
    /// Opens the store, and starts the upstreams in the background. One that fails is logged and
    /// tried again, and does not hold up the others.
    pub async fn start(config: Config) -> Result<Self> {
        Self::builder(config).start().await
    }

    /// A gateway to which this program adds servers, hooks or a store before it starts.
    pub fn builder(config: Config) -> GatewayBuilder {
        GatewayBuilder::new(config)
    }

    /// For a look at the upstreams: it has no audit log or store, and waits for them as long as they may take.
    pub(super) async fn start_quietly(mut config: Config) -> Result<Self> {
        config.make_transient();
        config.audit = None;
        Self::start(config).await
    }

    /// Applies another config, all at once. Running calls finish. An upstream whose settings have not changed keeps its
    /// processes. After an error, the old config stays.
    pub fn reload(&self, config: Config) -> Result<()> {
        self.reloader.reload(config)
    }

    /// From now on, reloads when a file of the config changes, and on SIGHUP. The log says how it went.
    pub fn watch(&mut self) -> Result<()> {
        #[cfg(unix)]
        let asked = {
            let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
            async move || _ = signal.recv().await
        };
        #[cfg(not(unix))]
        let asked = async || std::future::pending().await;
        self.background.spawn(super::watch::watch(self.reloader.clone(), asked));
        Ok(())
    }

    /// The gateway's routes, to merge into an axum app. They are `/mcp`, `/sse`, the named endpoints, the OAuth
    /// resource metadata, and the routes for sign-in and users' accounts if the config has those. They enforce the
    /// config's keys, tokens, `allowed_hosts` and `allowed_origins`.
    ///
    /// ```no_run
    /// # async fn demo(gateway: toolbus_gateway::Gateway) -> toolbus::Result<()> {
    /// let app = axum::Router::new().route("/", axum::routing::get("Hello")).merge(gateway.router());
    /// axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
    /// # Ok(()) }
    /// ```
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> axum::Router<S> {
        let paths = ["/mcp", "/sse", "/mcp/{*name}", RESOURCE_METADATA, &format!("{RESOURCE_METADATA}/{{*path}}")];
        let config = self.current.config();
        let login =
            ["/.well-known/oauth-authorization-server", "/oauth/{*path}"].into_iter().filter(|_| config.has_login());
        let pages = ConnectionPages::PATHS.into_iter().filter(|_| config.keeps_tokens());
        paths
            .into_iter()
            .chain(login)
            .chain(pages)
            .chain(config.origin().map(|_| ConnectionPages::START))
            .fold(axum::Router::new(), |routes, path| routes.route_service(path, self.with_named_endpoints()))
    }

    fn with_named_endpoints(&self) -> HttpServer {
        let current = self.current.clone();
        self.service().named_endpoints(move |name| current.load().config.endpoints.contains_key(name))
    }

    /// The tower service behind [`Gateway::router`], to mount at paths of your choice. At `/healthz`, `/readyz`
    /// and `/metrics` it answers as the `toolbus` command does. At any other path it serves the main endpoint.
    pub fn service(&self) -> HttpServer {
        self.http.clone()
    }

    /// The endpoint, to serve in memory or over a transport of your own.
    ///
    /// This does not check keys or tokens. Where the config has `[auth]` or `[tenants]`, it refuses every request
    /// to which your own code has not given a [`Principal`](toolbus::Principal).
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Serves the one client on standard input and output, as the anonymous caller.
    pub async fn serve_stdio(&self) -> Result<()> {
        if self.current.load().config.has_grants() {
            let message = "a client on stdio is in no tenant or group, and would see nothing; serve over HTTP, or remove `[tenants]` and `[groups]`";
            return Err(Error::new(ErrorKind::Setup, message));
        }
        self.pipeline.gate().admit_local_user();
        self.endpoint.serve_stdio().await
    }

    /// Opens the socket at `address`, or else at the config's `listen`.
    pub async fn bind(&self, address: Option<&str>) -> Result<Listener> {
        let config = self.current.config();
        let address = address.unwrap_or(&config.listen);
        let listener = self.with_named_endpoints().bind(address).await?;
        if !listener.address().ip().is_loopback() && !config.allow_anonymous && !config.has_sign_in() {
            let message = format!(
                "on {address}, anyone who reaches this machine could call every tool; listen on 127.0.0.1, add `[tenants]` or \
                 `[auth]`, or set `allow_anonymous = true` in toolbus.toml if that is meant"
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        Ok(self.reloader.tls.main.clone().into_iter().fold(listener, Listener::tls))
    }

    /// Serves the console and the admin API in the background if the config has `[admin]`, and returns their URL.
    pub async fn serve_admin(&mut self) -> Result<Option<String>> {
        let Some(address) = self.admin_address() else { return Ok(None) };
        self.listen_for_admins(&address, Pass::None).await.map(Some)
    }

    /// Like [`Gateway::serve_admin`], but the config needs no `[admin]`. It returns a link that lets one browser in as
    /// an operator. If neither `address` nor the config gives an address, it uses port 8081 on loopback, or else any
    /// free port.
    pub async fn serve_console(&mut self, address: Option<&str>) -> Result<String> {
        let ((secret, pass), given) = (Pass::draw(Pass::Link)?, address.map(String::from).or(self.admin_address()));
        let is_free = || std::net::TcpListener::bind(ADMIN_ADDRESS).is_ok();
        let address = given.unwrap_or_else(|| if is_free() { ADMIN_ADDRESS } else { "127.0.0.1:0" }.into());
        self.telemetry.open_console();
        Ok(format!("{}/#enter/{secret}", self.listen_for_admins(&address, pass).await?))
    }

    fn admin_address(&self) -> Option<String> {
        self.current.load().config.admin.as_ref().map(|admin| admin.listen.clone())
    }

    async fn listen_for_admins(&mut self, address: &str, pass: Pass) -> Result<String> {
        let socket = tokio::net::TcpListener::bind(address).await.map_err(|error| {
            let advice = "choose another `listen` under `[admin]`, or `--console=ADDR`";
            Error::new(ErrorKind::Setup, format!("the admin API cannot listen on {address:?} ({error}); {advice}"))
        })?;
        let (tls, bound) = (self.reloader.tls.admin.clone(), socket.local_addr()?);
        let is_behind_proxy = self.current.load().config.admin.as_ref().is_some_and(|admin| admin.is_behind_proxy);
        if !bound.ip().is_loopback() && tls.is_none() && !is_behind_proxy {
            let message = format!(
                "on {address}, the console's keys would be sent unencrypted; listen on 127.0.0.1, add `[admin.tls]`, or set \
                 `behind_proxy = true` under `[admin]` if a proxy with TLS is in front"
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        let url = format!("{}://{bound}", if tls.is_some() { "https" } else { "http" });
        let state = AdminState {
            current: self.current.clone(),
            telemetry: self.telemetry.clone(),
            approvals: self.pipeline.approvals().clone(),
            accounts: self.routes.accounts().clone(),
            authenticator: self.reloader.authenticator.clone(),
            keys: self.counters.keys.clone(),
            peers: self.peers.clone(),
            known_tasks: Default::default(),
            tasks: self.tasks.clone(),
            endpoint: self.endpoint.clone(),
            pass: pass.into(),
        };
        self.background.spawn(admin::serve(state, socket, tls));
        Ok(url)
    }

    /// Waits until each upstream is up or down, or `startup_wait` has passed.
    pub async fn started(&self) {
        self.current.get().settled(Awaited::Answer).await;
    }

    /// How each upstream is doing, in the order of the config.
    pub fn upstreams(&self) -> Vec<Status> {
        self.current.load().upstreams().map(|upstream| upstream.status()).collect()
    }

    /// Closes idle streams, gives running calls `drain_timeout`, and then ends the upstreams'
    /// sessions and processes. Among replicas, calls that wait here for an answer get that time too.
    pub async fn stop(mut self) {
        let timeout = self.endpoint.limits().drain_timeout;
        self.reloader.generator.fleet.facilities.homes.iter().for_each(|homes| homes.leave());
        let answered = async || {
            while self.routes.awaits_answers() {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let deadline = tokio::time::Instant::now() + timeout;
        self.endpoint.shutdown().drain(timeout).await;
        let _ = tokio::time::timeout_at(deadline, answered()).await;
        self.reloader.replicas.depart().await;
        let _ = tokio::time::timeout_at(deadline, answered()).await;
        self.background.shutdown().await;
        self.counters.save(true).await;
        self.reloader.generator.fleet.stop().await;
        if let Some(audit) = self.telemetry.audit() {
            audit.finish().await;
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.reloader.generator.fleet.abandon();
    }
}
