//! Starting, serving and stopping.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use toolbus::server::{Endpoint, HttpServer, Listener};
use toolbus::{Error, ErrorKind, Result};

use crate::admin::{self, Desk, Pass, USUAL_ADDRESS};
use crate::catalog::discovery;
use crate::config::StoreConfig;
use crate::door::Door;
use crate::reload::Reloader;
use crate::router::Router;
use crate::shared::Shared;
use crate::upstream::Status;
use crate::{Config, registry};

/// A running gateway.
pub struct Gateway {
    pub(crate) shared: Arc<Shared>,
    reloader: Arc<Reloader>,
    endpoint: Endpoint,
    http: HttpServer,
    tasks: JoinSet<()>,
}

impl Gateway {
    /// Opens the store, and starts the upstreams in the background. One that fails is logged and
    /// tried again, and does not hold up the others.
    pub async fn start(config: Config) -> Result<Self> {
        let shared = Shared::start(config).await?;
        let (config, reloader) = (&shared.generation.load_full().config, Arc::new(Reloader::new(shared.clone())));
        let router = Arc::new(Router(shared.clone()));
        let endpoint = Endpoint::with_tasks(&discovery::identity(), router, config.versions, &shared.tasks);

        let (watched, measured, shutdown) = (shared.clone(), shared.clone(), endpoint.shutdown().clone());
        let http = HttpServer::new(&endpoint)
            .health("/healthz", || true)
            .health("/readyz", move || !shutdown.has_begun() && watched.is_ready())
            .metrics(move |open_streams| measured.metrics.render(&measured.generation.load().upstreams, open_streams))
            .auth(Arc::new(Door { shared: shared.clone(), host: reloader.host.clone() }));
        let http = config.allowed_hosts.iter().fold(http, |http, host| http.allow_host(host));
        let http = config.allowed_origins.iter().fold(http, |http, origin| http.allow_origin(origin));
        shared.shutdown.get_or_init(|| endpoint.shutdown().clone());
        let mut tasks = JoinSet::from_iter([shared.clone().keep_house()]);
        tasks.spawn(registry::follow(reloader.clone()));
        Ok(Self { shared, reloader, endpoint, http, tasks })
    }

    /// For a look at the upstreams: it has no audit log or store, and waits for them as long as they may take.
    pub(crate) async fn start_quietly(mut config: Config) -> Result<Self> {
        (config.audit, config.startup_wait) = (None, Duration::from_secs(86_400));
        config.store = StoreConfig::memory();
        Self::start(config).await
    }

    /// Puts another config in force, all at once. Running calls finish, and upstreams whose
    /// settings are the same keep their processes. After an error, the old config stays.
    pub fn reload(&self, config: Config) -> Result<()> {
        self.reloader.reload(Ok(config))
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
        self.tasks.spawn(self.reloader.clone().watch(asked));
        Ok(())
    }

    /// The endpoint, to serve in memory or in an app of your own. Callers are whom the transport
    /// says they are.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Serves the one client on standard input and output, as the anonymous caller.
    pub async fn serve_stdio(&self) -> Result<()> {
        if self.shared.generation.load().config.tenants.is_some() {
            let message =
                "a client on stdio is in no tenant, and would see nothing; serve over HTTP, or remove `[tenants]`";
            return Err(Error::new(ErrorKind::Setup, message));
        }
        self.endpoint.serve_stdio().await
    }

    /// Opens the socket at `address`, or else at the config's `listen`.
    pub async fn bind(&self, address: Option<&str>) -> Result<Listener> {
        let config = &self.shared.generation.load_full().config;
        let address = address.unwrap_or(&config.listen);
        let listener = self.http.clone().bind(address).await?;
        if !listener.address().ip().is_loopback() && !config.allow_anonymous && !config.has_sign_in() {
            let message = format!(
                "on {address}, anyone who reaches this machine could call every tool; listen on 127.0.0.1, add `[tenants]` or \
                 `[auth]`, or set `allow_anonymous = true` in toolbus.toml if that is meant"
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        Ok(self.reloader.tls.clone().into_iter().fold(listener, Listener::tls))
    }

    /// Serves the console and the admin API in the background if the config has `[admin]`, and returns their URL.
    pub async fn serve_admin(&mut self) -> Result<Option<String>> {
        let Some(address) = self.admin_address() else { return Ok(None) };
        self.listen_for_admins(&address, Pass::None).await.map(Some)
    }

    /// [`Gateway::serve_admin`] for any config. It returns a link that lets one browser in as an operator.
    /// Without an `address` here or in the config, it takes port 8081 of loopback, or else any free one.
    pub async fn serve_console(&mut self, address: Option<&str>) -> Result<String> {
        let ((secret, pass), given) = (Pass::draw(Pass::Link)?, address.map(String::from).or(self.admin_address()));
        let is_free = || std::net::TcpListener::bind(USUAL_ADDRESS).is_ok();
        let address = given.unwrap_or_else(|| if is_free() { USUAL_ADDRESS } else { "127.0.0.1:0" }.into());
        self.shared.activity.is_asked_for.store(true, Ordering::Relaxed);
        Ok(format!("{}/#enter/{secret}", self.listen_for_admins(&address, pass).await?))
    }

    fn admin_address(&self) -> Option<String> {
        self.shared.generation.load().config.admin.as_ref().map(|admin| admin.listen.clone())
    }

    async fn listen_for_admins(&mut self, address: &str, pass: Pass) -> Result<String> {
        let socket = tokio::net::TcpListener::bind(address).await.map_err(|error| {
            let advice = "choose another `listen` under `[admin]`, or `--console=ADDR`";
            Error::new(ErrorKind::Setup, format!("the admin API cannot listen on {address:?} ({error}); {advice}"))
        })?;
        let url = format!("http://{}", socket.local_addr()?);
        let desk = Desk { shared: self.shared.clone(), endpoint: self.endpoint.clone(), pass: pass.into() };
        self.tasks.spawn(admin::serve(desk, socket));
        Ok(url)
    }

    /// Waits until each upstream is up or down, or `startup_wait` has passed.
    pub async fn started(&self) {
        self.shared.generation.load_full().settled().await;
    }

    /// How each upstream is doing, in the order of the config.
    pub fn upstreams(&self) -> Vec<Status> {
        self.shared.generation.load().upstreams.iter().map(|upstream| upstream.status()).collect()
    }

    /// Closes idle streams, gives running calls `drain_timeout`, and then ends the upstreams'
    /// sessions and processes. Among replicas, calls that wait here for an answer get that time too.
    pub async fn stop(mut self) {
        let timeout = self.endpoint.limits().drain_timeout;
        let _ = tokio::join!(
            self.endpoint.shutdown().drain(timeout),
            tokio::time::timeout(timeout, self.shared.answered())
        );
        self.tasks.shutdown().await;
        self.shared.fleet.stop().await;
        if let Some(audit) = self.shared.generation.load_full().audit.clone() {
            audit.finish().await;
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.fleet.abandon();
    }
}
