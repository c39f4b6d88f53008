//! A cap on the calls that run at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use toolbus_protocol::{Method, Payload};

use crate::{BoxFuture, Error, Filter, Next, Request, Result};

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
    limit: usize,
    running: AtomicUsize,
}

struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Concurrency {
    /// Allows this many requests at once.
    pub fn new(limit: usize) -> Self {
        Self { limit, running: AtomicUsize::new(0) }
    }

    /// How many are running.
    pub fn running(&self) -> usize {
        self.running.load(Ordering::Relaxed)
    }
}

impl Filter for Concurrency {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method == Method::Listen {
                return next.run(request).await;
            }
            let (before, _place) = (self.running.fetch_add(1, Ordering::Relaxed), Place(&self.running));
            if before >= self.limit {
                let why = format!("{} calls are already running, which is the limit (`max_concurrent`)", self.limit);
                return Err(Error::overloaded(&why, Duration::from_secs(1)));
            }
            next.run(request).await
        })
    }
}
