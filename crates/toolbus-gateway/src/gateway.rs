//! Starting, serving and stopping.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::Instant;
use toolbus::server::{Endpoint, HttpServer, Listener, Tls};
use toolbus::{Error, ErrorKind, Result};

use crate::Config;
use crate::catalog::Catalog;
use crate::links::Links;
use crate::metrics::Metrics;
use crate::router::Router;
use crate::upstream::{Status, Upstream, supervisor};

/// A running gateway.
pub struct Gateway {
    catalog: Arc<Catalog>,
    endpoint: Endpoint,
    http: HttpServer,
    listen: String,
    may_listen_widely: bool,
    tls: Option<Tls>,
    patient_until: Instant,
    supervisors: JoinSet<()>,
}

impl Gateway {
    /// Starts the upstreams in the background, so it needs a Tokio runtime. One that fails is
    /// logged and tried again, and does not hold up the others.
    pub fn start(config: Config) -> Self {
        let upstreams = config.upstreams.into_iter().map(|upstream| Upstream::new(upstream, &config.limits));
        let catalog = Arc::new(Catalog::new(upstreams.collect(), config.limits.clone()));
        let supervisors = (0..catalog.upstreams.len()).map(|index| supervisor::run(catalog.clone(), index)).collect();
        let patient_until = Instant::now() + config.startup_wait;
        let metrics = Arc::new(Metrics::new());
        let router = Router {
            catalog: catalog.clone(),
            metrics: metrics.clone(),
            links: Links::new(),
            sealer: config.sealer,
            patient_until,
        };
        let endpoint = Endpoint::new(&catalog.info, Arc::new(router), config.versions, config.limits);

        let (watched, shutdown) = (catalog.clone(), endpoint.shutdown().clone());
        let is_ready =
            move || !shutdown.has_begun() && !watched.upstreams.iter().any(|upstream| upstream.status().is_starting());
        let http = HttpServer::new(&endpoint).health("/healthz", || true).health("/readyz", is_ready);
        let measured = catalog.clone();
        let http = http.metrics(move |open_streams| metrics.render(&measured.upstreams, open_streams));
        let http = config.allowed_hosts.iter().fold(http, |http, host| http.allow_host(host));
        let http = config.allowed_origins.iter().fold(http, |http, origin| http.allow_origin(origin));
        let may_listen_widely = config.allow_anonymous || config.auth.is_some();
        let http = config.auth.into_iter().fold(http, HttpServer::auth);
        Self {
            catalog,
            endpoint,
            http,
            listen: config.listen,
            may_listen_widely,
            tls: config.tls,
            patient_until,
            supervisors,
        }
    }

    /// The endpoint, to serve on stdio, in memory or in an app of your own.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Opens the socket at `address`, or else at the config's `listen`.
    pub async fn bind(&self, address: Option<&str>) -> Result<Listener> {
        let address = address.unwrap_or(&self.listen);
        let listener = self.http.clone().bind(address).await?;
        if !listener.address().ip().is_loopback() && !self.may_listen_widely {
            let message = format!(
                "on {address}, anyone who reaches this machine could call every tool; listen on 127.0.0.1, add `[auth]`, or set \
                 `allow_anonymous = true` in toolbus.toml if that is meant"
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        Ok(self.tls.clone().into_iter().fold(listener, Listener::tls))
    }

    /// Waits until each upstream is up or down, or `startup_wait` has passed.
    pub async fn started(&self) {
        let settled = join_all(self.catalog.upstreams.iter().map(|upstream| upstream.settled()));
        let _ = tokio::time::timeout_at(self.patient_until, settled).await;
    }

    /// How each upstream is doing, in the order of the config.
    pub fn upstreams(&self) -> Vec<Status> {
        self.catalog.upstreams.iter().map(|upstream| upstream.status()).collect()
    }

    /// Closes idle streams, gives running calls `drain_timeout`, and then ends the upstreams'
    /// sessions and processes.
    pub async fn stop(mut self) {
        self.endpoint.shutdown().drain(self.endpoint.limits().drain_timeout).await;
        self.supervisors.shutdown().await;
        join_all(self.catalog.upstreams.iter().map(|upstream| upstream.close())).await;
    }
}
