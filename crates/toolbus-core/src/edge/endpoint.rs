//! A handler, with what is needed to serve it.

use std::sync::Arc;

use toolbus_protocol::types::Implementation;
use toolbus_protocol::{Json, Method, Object, RequestId, Revision, Versions};

use crate::context::Arrival;
use crate::filters::Inbound;
use crate::overload::{Budgets, ByteBudget};
use crate::replicas::Replicas;
use crate::tasks::Listening;
use crate::{Context, Handler, Limits, Permit, Quota, Request, Result, Shutdown, Tasks};

/// A handler that is ready to be served over any transport, in every allowed revision.
///
/// ```
/// # use toolbus_core::{client::Client, edge::Endpoint, server::{Server, ToolDef}, transport::Memory};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let server = Server::new("demo", "1.0.0").tool(ToolDef::new("ping", || async { Ok("pong") }));
/// let endpoint: Endpoint = server.build().await?;
/// let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&endpoint)).await?;
/// assert_eq!(client.call_tool("ping", ()).await?.text(), "pong");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Endpoint(Arc<Inner>);

toolbus_protocol::opaque_debug!(Endpoint);

struct Inner {
    handler: Arc<dyn Handler>,
    /// Name and version alone, since it goes out with every result.
    identity: Json,
    versions: Versions,
    limits: Limits,
    budgets: Arc<Budgets>,
    subscriptions: Quota,
    shutdown: Shutdown,
    trusts_tenant: bool,
    tasks: Option<Tasks>,
}

impl Endpoint {
    /// Serves `handler` under the name and version in `info`. Each request gets a trace, a span
    /// and events, and is cancelled when its time budget is spent.
    ///
    /// ```no_run
    /// # use std::sync::Arc;
    /// # use toolbus_core::{Limits, client::Client, edge::Endpoint, transport::Process};
    /// # use toolbus_protocol::{Versions, types::Implementation};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
    /// let upstream = Client::builder("proxy", "1.0.0").relay(Arc::new(Process::new("order-desk")));
    /// let info = Implementation::new("proxy", "1.0.0");
    /// let endpoint = Endpoint::new(&info, Arc::new(upstream), Versions::default(), Limits::default());
    /// endpoint.serve_stdio().await?;
    /// # Ok(()) }
    /// ```
    pub fn new(info: &Implementation, handler: Arc<dyn Handler>, versions: Versions, limits: Limits) -> Self {
        Self::assemble(false, info, handler, versions, limits, None)
    }

    /// [`Endpoint::new`] for a handler that has these tasks, which from now on run through it. The
    /// limits are those of their replicas, among which sessions are shared too.
    #[doc(hidden)]
    pub fn with_tasks(info: &Implementation, handler: Arc<dyn Handler>, versions: Versions, tasks: &Tasks) -> Self {
        Self::assemble(false, info, handler, versions, tasks.replicas().limits().clone(), Some(tasks.clone()))
    }

    pub(crate) fn assemble(
        trusts_tenant: bool,
        info: &Implementation,
        handler: Arc<dyn Handler>,
        versions: Versions,
        limits: Limits,
        tasks: Option<Tasks>,
    ) -> Self {
        let (handler, shutdown): (Arc<dyn Handler>, _) = (Arc::new(Inbound(Listening(handler))), Shutdown::default());
        let budgets = Arc::new(Budgets { bytes: ByteBudget::new(&limits), check_steps: limits.max_check_steps });
        tasks.iter().for_each(|tasks| tasks.attach(&handler, &shutdown, &budgets));
        let identity = Object::new().with("name", &*info.name).with("version", &*info.version).into();
        let subscriptions =
            Quota::new("subscriptions", "max_subscriptions", limits.max_subscriptions, limits.tenant_share);
        Self(Arc::new(Inner {
            handler,
            identity,
            versions,
            limits,
            budgets,
            subscriptions,
            shutdown,
            trusts_tenant,
            tasks,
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

    /// The budget for the bytes of its large messages.
    #[doc(hidden)]
    pub fn byte_budget(&self) -> &ByteBudget {
        &self.0.budgets.bytes
    }

    /// The shutdown that every transport of this endpoint follows.
    pub fn shutdown(&self) -> &Shutdown {
        &self.0.shutdown
    }

    /// What this endpoint shares with its replicas.
    #[doc(hidden)]
    pub fn replicas(&self) -> Option<&Replicas> {
        self.tasks().map(Tasks::replicas)
    }

    pub(crate) fn tasks(&self) -> Option<&Tasks> {
        self.0.tasks.as_ref()
    }

    pub(crate) fn identity(&self) -> &Json {
        &self.0.identity
    }

    /// Moves what follows a call from hop to hop into the request's context.
    pub(crate) fn receive(&self, request: &mut Request, revision: Revision, id: &RequestId) -> Result<()> {
        // Some clients write null for what they leave out. No request of the protocol may have one.
        if !matches!(request.method, Method::Other(_)) {
            request.params.fields.retain(|_, value| !value.is_null());
        }
        let context = &mut *request.context.0;
        context.budgets = Some(self.0.budgets.clone());
        context.sink.charge_to(Some(self.byte_budget().reservation(context.snapshot.principal())));
        context.arrival = Some(Arrival { revision, id: id.clone(), at: tokio::time::Instant::now() });
        context.snapshot.read(&mut request.params.meta, context.headers.as_deref(), self.limits())?;
        context.snapshot.claimed_tenant.take_if(|_| !self.0.trusts_tenant);
        Ok(())
    }

    /// Takes one of the `max_subscriptions` permits.
    pub(crate) fn subscription(&self, context: &Context) -> Result<Permit> {
        self.0.subscriptions.take(context.0.snapshot.tenant())
    }
}
