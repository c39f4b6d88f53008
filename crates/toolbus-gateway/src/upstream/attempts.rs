//! One call to a host, from taking its permit to its last attempt.

use std::pin::pin;
use std::sync::Arc;

use toolbus::unstable::Outbound;
use toolbus::{Concurrency, Handler, Method, Payload, Request, Result, Retry, Timeout};

use super::breakers::Breakers;
use super::pool::Pool;

pub(crate) struct Attempts {
    pub concurrency: Concurrency,
    pub breakers: Breakers,
    pub(super) timeout: Timeout,
    pub(super) outbound: Outbound,
}

impl Attempts {
    pub(super) async fn run(&self, pool: &Arc<Pool>, request: &Request, retry: Retry) -> Result<Payload> {
        if request.method == Method::Listen {
            return pool.call(request.clone()).await;
        }
        // These two are outside the retries, so that a refusal is quick and a call counts once.
        let _permit = self.concurrency.enter(&request.context).await?;
        let breaker = self.breakers.of(&request.context);
        breaker.admit()?;
        // Each attempt is a span of its own. One timeout covers them all, and a timeout is not tried again.
        let attempts = pin!(retry.run(request, |request| self.outbound.send(request, &**pool)));
        let outcome = self.timeout.run(request.context.sink(), attempts).await;
        breaker.note(&outcome);
        outcome
    }
}
