//! A cap on the calls that run at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use toolbus_protocol::{Method, Payload};

use crate::{BoxFuture, Context, Error, Filter, Next, Permit, Quota, Request, Result};

/// With this many requests running, a tenant's further ones take turns to start.
const BUSY: usize = 64;
/// How many of those start at once.
const STARTS: usize = 2;

/// Refuses a request at once while too many are running, with the hint to try again in a second.
/// Subscriptions do not count.
///
/// ```
/// # use toolbus_core::{Concurrency, server::Server};
/// # use toolbus_protocol::Method;
/// let server = Server::new("demo", "1.0.0").filter_method(Method::CallTool, Concurrency::new(8));
/// ```
#[derive(Debug)]
pub struct Concurrency {
    quota: Quota,
    starts: Arc<Semaphore>,
}

impl Concurrency {
    /// Allows this many requests at once.
    pub fn new(limit: usize) -> Self {
        Self::shared_by_tenants(limit, 100)
    }

    /// Allows this many requests at once. One tenant can use at most `percent` of them.
    pub fn shared_by_tenants(limit: usize, percent: usize) -> Self {
        Self {
            quota: Quota::new("running calls", "max_concurrent", limit, percent),
            starts: Semaphore::new(STARTS).into(),
        }
    }

    /// How many are running.
    pub fn running(&self) -> usize {
        self.quota.taken()
    }

    /// Counts a request as running, for as long as the permit is kept.
    #[doc(hidden)]
    pub async fn enter(&self, context: &Context) -> Result<Permit> {
        let tenant = context.snapshot().tenant();
        let permit =
            self.quota.take(tenant).map_err(|error| Error::overloaded(&error.to_string(), Duration::from_secs(1)))?;
        if tenant.is_some() && permit.before >= BUSY {
            self.wait_for_turn().await;
        }
        Ok(permit)
    }

    /// Lets the runtime catch up first. A burst then waits here, and not in the runtime's queue ahead of other tenants' calls.
    async fn wait_for_turn(&self) {
        let starts = self.starts.clone();
        // A task of its own, since a future that is not polled could sit on a turn that it was given.
        let waiting = async move {
            let _turn = starts.acquire().await;
            tokio::task::yield_now().await;
        };
        let _ = AbortOnDropHandle::new(tokio::spawn(waiting)).await;
    }
}

impl Filter for Concurrency {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method == Method::Listen {
                return next.run(request).await;
            }
            let _permit = self.enter(&request.context).await?;
            next.run(request).await
        })
    }
}
