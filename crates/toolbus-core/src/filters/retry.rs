//! Sending a request again where that cannot repeat a side effect.

use std::time::Duration;

use toolbus_protocol::{Method, Payload};

use crate::{Backoff, BoxFuture, Error, ErrorKind, Filter, Next, Request, Result};

/// A server that asks for a longer wait gets no retry, and the caller gets its hint.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Sends a request again where that is safe. It is safe if the request cannot have run. After a broken connection, it
/// is also safe if the request only reads, or is [`Request::idempotent`].
///
/// The delay doubles from 0.1 s, with jitter, and is at least what the server asked for. There is
/// no retry if that is over 10 s or past the time budget. A client has one by default.
///
/// ```
/// # use toolbus_core::{Retry, client::Client};
/// let builder = Client::builder("my-agent", "1.0.0").retry(Retry::new(5));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    retries: usize,
}

/// Two retries.
impl Default for Retry {
    fn default() -> Self {
        Self::new(2)
    }
}

impl Retry {
    /// Allows this many attempts after the first.
    pub fn new(retries: usize) -> Self {
        Self { retries }
    }

    /// Gives a copy of the request to `attempt`, as often as it takes and is allowed.
    #[doc(hidden)]
    pub async fn run<F>(self, request: &Request, attempt: impl Fn(Request) -> F) -> Result<Payload>
    where
        F: Future<Output = Result<Payload>>,
    {
        let (mut backoff, mut left) =
            (Backoff::default(), if request.method == Method::Listen { 0 } else { self.retries });
        loop {
            let error = match attempt(request.clone()).await {
                outcome if left == 0 => return outcome,
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded) => error,
                Err(error) if may_pass(&error) && request.is_repeatable() => error,
                outcome => return outcome,
            };
            let delay = backoff.after(Duration::ZERO).min(LONGEST_WAIT) + error.retry_after().unwrap_or_default();
            let is_too_long = error.retry_after() > Some(LONGEST_WAIT);
            if is_too_long || request.context.snapshot().budget().is_some_and(|budget| budget <= delay) {
                return Err(error);
            }
            tokio::time::sleep(delay).await;
            left -= 1;
        }
    }

    /// Whether the error would be worth another attempt, were the tool idempotent.
    pub(crate) fn hinges_on_tool(self, error: &Error) -> bool {
        self.retries > 0 && may_pass(error) && error.retry_after() <= Some(LONGEST_WAIT)
    }
}

fn may_pass(error: &Error) -> bool {
    error.kind() == ErrorKind::Disconnected || (error.kind() == ErrorKind::Limit && error.retry_after().is_some())
}

impl Filter for Retry {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        let next = next.into_handler();
        Box::pin(async move { self.run(&request, |request| next.call(request)).await })
    }
}
