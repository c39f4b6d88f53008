//! Sparing a failing server, and its callers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use toolbus_protocol::{Method, Payload};

use crate::{BoxFuture, Error, ErrorKind, Filter, Next, Request, Result};

/// A circuit breaker. After some failures in a row it refuses requests at once, and lets one
/// through after each cooldown until one gets an answer.
///
/// A failure is a request that got no proper answer: no connection, a broken one, or a timeout. A
/// tool's error and a JSON-RPC error are answers.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::{Breaker, client::Client};
/// let builder = Client::builder("my-agent", "1.0.0").filter(Breaker::new(5, Duration::from_secs(5)));
/// ```
#[derive(Debug)]
pub struct Breaker {
    threshold: usize,
    cooldown: Duration,
    failures: AtomicUsize,
    next_trial: Mutex<Instant>,
}

impl Breaker {
    /// Opens after this many failures in a row, or never if that is 0.
    pub fn new(failures: usize, cooldown: Duration) -> Self {
        let cooldown = cooldown.min(Duration::from_secs(86_400));
        Self { threshold: failures, cooldown, failures: AtomicUsize::new(0), next_trial: Mutex::new(Instant::now()) }
    }

    /// Whether it is refusing requests. An open breaker still lets one through after each cooldown.
    pub fn is_open(&self) -> bool {
        (1..=self.failures.load(Ordering::Relaxed)).contains(&self.threshold)
    }

    /// Closes the breaker. Call it when you know that the server is back.
    pub fn reset(&self) {
        if self.failures.load(Ordering::Relaxed) > 0 {
            self.failures.store(0, Ordering::Relaxed);
        }
    }

    /// Fails if a request may not be sent now.
    #[doc(hidden)]
    pub fn admit(&self) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        let (mut next_trial, now) = (self.next_trial.lock(), Instant::now());
        if now < *next_trial {
            return Err(Error::overloaded(
                &format!("the last {} calls failed, so calls are paused", self.threshold),
                *next_trial - now,
            ));
        }
        *next_trial = now + self.cooldown;
        Ok(())
    }

    /// Counts the outcome of a request that it has let through.
    #[doc(hidden)]
    pub fn note(&self, outcome: &Result<Payload>) {
        match outcome.as_ref().map_err(|error| (error.kind(), error.remote_code())) {
            Ok(_) | Err((_, Some(_))) => self.reset(),
            Err((ErrorKind::Unavailable | ErrorKind::Disconnected | ErrorKind::Timeout, _)) => {
                *self.next_trial.lock() = Instant::now() + self.cooldown;
                self.failures.fetch_add(1, Ordering::Relaxed);
            }
            Err(_) => {}
        }
    }
}

impl Filter for Breaker {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method == Method::Listen {
                return next.run(request).await;
            }
            self.admit()?;
            let outcome = next.run(request).await;
            self.note(&outcome);
            outcome
        })
    }
}
