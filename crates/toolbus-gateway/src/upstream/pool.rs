//! An upstream's processes or sessions: one for each caller that must not share with others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use toolbus::client::{Client, ClientBuilder};
use toolbus::toolkit::Connection;
use toolbus::transport::Transport;
use toolbus::{BoxFuture, Handler, Limits, Payload, Principal, Request, Result};
use tracing::{Instrument, Span};

use crate::config::{Isolation, Target, UpstreamConfig};

pub(super) struct Pool {
    /// Reads the catalog, and serves the anonymous caller and whoever may share with them.
    pub main: Connection,
    /// Names the upstream in what its connections log.
    pub span: Span,
    instances: Mutex<HashMap<Owner, Arc<Instance>>>,
    builder: ClientBuilder,
    transport: Arc<dyn Transport>,
    isolation: Isolation,
    limit: usize,
    idle_timeout: Duration,
}

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Principal(Principal),
    Tenant(String),
}

struct Instance {
    connection: Connection,
    used: Mutex<Instant>,
}

/// An instance that a call or a subscription is using.
struct Lease(Arc<Instance>);

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.used.lock() = Instant::now();
    }
}

impl Pool {
    pub fn new(config: &UpstreamConfig, target: &Target, limits: &Limits) -> Self {
        let mut builder = Client::builder("toolbus", env!("CARGO_PKG_VERSION"))
            .versions(config.versions)
            .limits(limits.clone())
            .timeout(config.timeout)
            .connect_timeout(config.connect_timeout);
        if !config.roots.is_empty() {
            builder = builder.roots(config.roots.clone());
        }
        let builder = target.secrets.iter().fold(builder, ClientBuilder::redact);
        let span = tracing::error_span!(target: "toolbus::upstream", parent: None, "upstream", name = config.name);
        Self {
            main: span.in_scope(|| connect(&builder, &target.transport, config.isolation)),
            span,
            instances: Mutex::default(),
            builder,
            transport: target.transport.clone(),
            isolation: config.isolation,
            limit: config.max_instances,
            idle_timeout: config.idle_timeout,
        }
    }

    pub fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        let owner =
            request.context.principal().filter(|_| self.isolation != Isolation::Shared && !self.main.is_stateless());
        let owner = owner.map(|principal| match (self.isolation, principal.tenant()) {
            (Isolation::Tenant, Some(tenant)) => Owner::Tenant(tenant.into()),
            _ => Owner::Principal(principal.clone()),
        });
        match owner {
            None => self.main.call(request),
            Some(owner) => Box::pin(async move { self.lease(owner)?.0.connection.call(request).await }),
        }
    }

    fn lease(&self, owner: Owner) -> Result<Lease> {
        let mut instances = self.instances.lock();
        if instances.len() >= self.limit && !instances.contains_key(&owner) {
            return Err(Limits::reached("instances for other callers", self.limit, "max_instances"));
        }
        let instance = instances.entry(owner).or_insert_with(|| {
            let connection = self.span.in_scope(|| connect(&self.builder, &self.transport, self.isolation));
            Arc::new(Instance { connection, used: Mutex::new(Instant::now()) })
        });
        Ok(Lease(instance.clone()))
    }

    /// Stops idle instances, for ever. It relies on no client to say goodbye.
    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(self.idle_timeout / 4).await;
            let is_idle = |instance: &Arc<Instance>| {
                Arc::strong_count(instance) == 1
                    && instance.used.lock().elapsed() >= self.idle_timeout
                    && !instance.connection.has_parked_calls()
            };
            let idle: Vec<_> = self.instances.lock().extract_if(|_, instance| is_idle(instance)).collect();
            join_all(idle.iter().map(|(_, instance)| instance.connection.close())).await;
        }
    }

    pub async fn close(&self) {
        let instances = std::mem::take(&mut *self.instances.lock());
        let connections = instances.values().map(|instance| &instance.connection).chain([&self.main]);
        join_all(connections.map(Connection::close)).instrument(self.span.clone()).await;
    }
}

fn connect(builder: &ClientBuilder, transport: &Arc<dyn Transport>, isolation: Isolation) -> Connection {
    match isolation {
        Isolation::Principal => builder.clone().relay(transport.clone()),
        Isolation::Tenant | Isolation::Shared => builder.clone().shared_relay(transport.clone()),
    }
}
