//! A call's timeout, which progress renews.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;
use toolbus_protocol::{Method, Payload};

use crate::{BoxFuture, Error, ErrorKind, Filter, Next, Request, Result, Sink};

/// Cancels a call that is silent for too long, or that takes too long in all.
///
/// The clocks stop while a person is being asked, and start afresh with the answer.
/// Subscriptions have no timeout.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::{Timeout, client::Client};
/// let timeout = Timeout::new(Duration::from_secs(5)).max(Duration::from_secs(120));
/// let builder = Client::builder("my-agent", "1.0.0").timeout(timeout);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    idle: Duration,
    max: Duration,
}

/// 60 s, renewed by progress, up to 10 min.
impl Default for Timeout {
    fn default() -> Self {
        Self::new(Duration::from_secs(60))
    }
}

impl Timeout {
    /// Cancels a call after `idle` without progress. The total time is limited to 10 minutes, or to `idle` if that is
    /// longer.
    pub fn new(idle: Duration) -> Self {
        Self { idle, max: idle.max(Duration::from_secs(600)) }
    }

    /// Sets the limit on the total time. Progress does not extend it.
    #[must_use]
    pub fn max(self, max: Duration) -> Self {
        Self { max, ..self }
    }

    /// The longest wait for a result or for progress.
    pub fn idle(self) -> Duration {
        self.idle
    }

    pub(crate) fn in_all(self) -> Duration {
        self.max
    }

    /// Runs `call`, whose progress goes to `sink`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use toolbus_core::{ErrorKind, Result, Sink, Timeout};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
    /// let silent = std::future::pending::<Result<()>>();
    /// let outcome = Timeout::new(Duration::from_millis(10)).run(&Sink::default(), silent).await;
    /// assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
    /// # Ok(()) }
    /// ```
    pub async fn run<T>(self, sink: &Sink, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        let begun = Instant::now();
        let mut left = self.idle.min(self.max);
        loop {
            if let Ok(outcome) = tokio::time::timeout(left, &mut call).await {
                return outcome;
            }
            let activity = sink.activity();
            let start = if activity.held { Instant::now() } else { begun.max(activity.released.unwrap_or(begun)) };
            let idle = self.idle.saturating_sub(start.max(activity.renewed.unwrap_or(start)).elapsed());
            let max = self.max.saturating_sub(start.elapsed());
            left = idle.min(max);
            if left.is_zero() {
                let message = match idle.is_zero() {
                    true => format!("no result or progress came for {:?}; raise `timeout` to wait longer", self.idle),
                    false => format!("the call took over {:?}; raise `max_timeout` to wait longer", self.max),
                };
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
    }
}

impl Filter for Timeout {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method == Method::Listen {
                return next.run(request).await;
            }
            let sink = request.context.0.sink.clone();
            self.run(&sink, next.into_handler().call(request)).await
        })
    }
}

/// [`tokio::time::timeout`], except that the clock stops while `sink` is held.
pub(crate) async fn held_timeout<T>(limit: Duration, sink: &Sink, future: impl Future<Output = T>) -> Option<T> {
    Timeout::new(limit).max(limit).run(sink, async { Ok(future.await) }).await.ok()
}
