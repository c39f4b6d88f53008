//! A handler, with what is needed to serve it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use toolbus_protocol::types::Implementation;
use toolbus_protocol::{Json, Object, RequestId, Revision, Versions};

use crate::context::Arrival;
use crate::filters::Inbound;
use crate::{Handler, Limits, Request, Result, Shutdown};

/// A handler that is ready to be served over any transport, in every allowed revision.
#[derive(Clone)]
pub struct Endpoint(Arc<Inner>);

struct Inner {
    handler: Arc<dyn Handler>,
    /// Name and version alone, since it goes out with every result.
    identity: Json,
    versions: Versions,
    limits: Limits,
    subscriptions: Arc<Semaphore>,
    shutdown: Shutdown,
    trusts_tenant: bool,
}

impl Endpoint {
    /// Serves `handler` under the name and version in `info`. Each request gets a trace, a span
    /// and events, and is cancelled when its time budget is spent.
    pub fn new(info: &Implementation, handler: Arc<dyn Handler>, versions: Versions, limits: Limits) -> Self {
        Self::trusting(false, info, handler, versions, limits)
    }

    pub(crate) fn trusting(
        trusts_tenant: bool,
        info: &Implementation,
        handler: Arc<dyn Handler>,
        versions: Versions,
        limits: Limits,
    ) -> Self {
        let handler = Arc::new(Inbound(handler));
        let identity = Object::new().with("name", &*info.name).with("version", &*info.version).into();
        let subscriptions = Arc::new(Semaphore::new(limits.max_subscriptions.min(Semaphore::MAX_PERMITS)));
        Self(Arc::new(Inner {
            handler,
            identity,
            versions,
            limits,
            subscriptions,
            shutdown: Shutdown::default(),
            trusts_tenant,
        }))
    }

    /// The handler.
    pub fn handler(&self) -> &Arc<dyn Handler> {
        &self.0.handler
    }

    /// The revisions that clients may speak.
    pub fn versions(&self) -> Versions {
        self.0.versions
    }

    /// The limits that clients are held to.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The shutdown that every transport of this endpoint follows.
    pub fn shutdown(&self) -> &Shutdown {
        &self.0.shutdown
    }

    pub(crate) fn identity(&self) -> &Json {
        &self.0.identity
    }

    /// Moves what follows a call from hop to hop into the request's context.
    pub(crate) fn receive(&self, request: &mut Request, revision: Revision, id: &RequestId) -> Result<()> {
        let context = &mut request.context;
        context.arrival = Some(Arrival { revision, id: id.clone(), at: tokio::time::Instant::now() });
        context.snapshot.read(&mut request.params.meta, context.headers.as_deref(), self.limits())?;
        context.snapshot.claimed_tenant.take_if(|_| !self.0.trusts_tenant);
        Ok(())
    }

    /// Takes one of the `max_subscriptions` places.
    pub(crate) fn subscription(&self) -> Result<OwnedSemaphorePermit> {
        let permit = self.0.subscriptions.clone().try_acquire_owned();
        permit.map_err(|_| Limits::reached("subscriptions", self.limits().max_subscriptions, "max_subscriptions"))
    }
}
