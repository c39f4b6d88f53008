//! An upstream's processes or sessions: one for each caller that must not share with others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use toolbus::client::{Client, ClientBuilder};
use toolbus::toolkit::{Catalog, Connection};
use toolbus::transport::Transport;
use toolbus::{
    BoxFuture, Context, Error, ErrorKind, Handler, Limits, Next, Payload, Principal, Request, Result, Timeout,
};
use tracing::{Instrument, Span};

use super::instance::Instance;
use crate::config::{Isolation, OnBehalf, Target, UpstreamConfig};

pub(super) struct Pool {
    /// Reads the catalog, and serves the anonymous caller and whoever may share with them.
    pub main: Connection,
    /// Names the upstream in what its connections log.
    pub span: Span,
    instances: Mutex<HashMap<Owner, Arc<Instance>>>,
    builder: ClientBuilder,
    transport: Arc<dyn Transport>,
    on_behalf: Option<OnBehalf>,
    lists_by_caller: bool,
    /// Makes the catalog of an instance.
    catalog: Box<dyn Fn(Arc<dyn Handler>) -> Catalog + Send + Sync>,
    timeout: Timeout,
    isolation: Isolation,
    limit: usize,
    idle_timeout: Duration,
}

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Principal(Option<Principal>),
    Tenant(String),
    /// With the scopes and the application of their token, since an exchanged one inherits those.
    Delegate(Principal, String),
}

/// An instance that a call or a subscription is using.
pub(super) struct Lease(pub Arc<Instance>);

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
        let (name, limits, refresh, validate) =
            (format!("upstream `{}`", config.name), limits.clone(), config.refresh, config.validate);
        Self {
            main: span.in_scope(|| connect(&builder, &target.transport, config.isolation)),
            span,
            instances: Mutex::default(),
            builder,
            transport: target.transport.clone(),
            on_behalf: target.on_behalf.clone(),
            lists_by_caller: config.lists_by_caller,
            timeout: config.timeout,
            catalog: Box::new(move |server| Catalog::new(&name, server, limits.clone(), refresh, validate)),
            isolation: config.isolation,
            limit: config.max_instances,
            idle_timeout: config.idle_timeout,
        }
    }

    pub fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        let may_share =
            request.context.principal().is_none() || self.isolation == Isolation::Shared || self.main.is_stateless();
        match may_share && !self.lists_by_caller {
            true => self.main.call(request),
            false => Box::pin(async move { self.lease_for(&request.context)?.0.connection.call(request).await }),
        }
    }

    pub fn lease_for(&self, context: &Context) -> Result<Lease> {
        let caller = context.principal();
        let owner = match (caller, caller.and_then(Principal::tenant)) {
            (Some(caller), _) if self.on_behalf.is_some() => {
                let application = ["client_id", "azp"].map(|name| caller.claims().get(name));
                Owner::Delegate(caller.clone(), json!([Vec::from_iter(caller.scopes()), application]).to_string())
            }
            (_, Some(tenant)) if self.isolation == Isolation::Tenant => Owner::Tenant(tenant.into()),
            _ => Owner::Principal(caller.cloned()),
        };
        let mut instances = self.instances.lock();
        if instances.len() >= self.limit && !instances.contains_key(&owner) {
            let message = format!(
                "there are already {} instances for other callers, which is the limit (`max_instances`)",
                self.limit
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let instance = instances.entry(owner).or_insert_with(|| Arc::new(self.instance()));
        if let Some(caller) = caller.filter(|_| self.on_behalf.is_some()) {
            // A long stream still carries the token that it was opened with.
            let expiry = |caller: &Principal| caller.claims().get("exp").and_then(Value::as_f64);
            let mut latest = instance.latest.lock();
            if latest.as_ref().is_none_or(|latest| expiry(latest) <= expiry(caller)) {
                *latest = Some(caller.clone());
            }
        }
        Ok(Lease(instance.clone()))
    }

    fn instance(&self) -> Instance {
        let latest = Arc::new(Mutex::new(None::<Principal>));
        let caller = latest.clone();
        let token = Arc::new(move || Some(caller.lock().as_ref()?.token()?.to_owned()));
        let transport = self.on_behalf.as_ref().map_or(self.transport.clone(), |make| make(token));
        let connection = Arc::new(self.span.in_scope(|| connect(&self.builder, &transport, self.isolation)));
        let server = Next::new(connection.clone()).behind(Arc::new(self.timeout));
        let (lists, (description, offer, stalled)) =
            ((self.catalog)(server.clone().into_handler()), Default::default());
        Instance { connection, used: Mutex::new(Instant::now()), latest, server, lists, description, offer, stalled }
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
        let connections = instances.values().map(|instance| &*instance.connection).chain([&self.main]);
        join_all(connections.map(Connection::close)).instrument(self.span.clone()).await;
    }
}

fn connect(builder: &ClientBuilder, transport: &Arc<dyn Transport>, isolation: Isolation) -> Connection {
    match isolation {
        Isolation::Principal => builder.clone().relay(transport.clone()),
        Isolation::Tenant | Isolation::Shared => builder.clone().shared_relay(transport.clone()),
    }
}
