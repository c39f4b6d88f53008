//! One server behind the gateway.

mod pool;
mod status;
pub(crate) mod supervisor;

use std::fmt;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Limits, Payload, Request, Result};

use self::pool::Pool;
use self::status::State;
pub use self::status::Status;
use crate::config::UpstreamConfig;

const NOT_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Upstream {
    pub config: UpstreamConfig,
    /// What a URI starts with when it names this upstream.
    pub uri_prefix: String,
    pool: Result<Pool>,
    state: watch::Sender<State>,
}

impl Upstream {
    pub fn new(config: UpstreamConfig, limits: &Limits) -> Arc<Self> {
        let uri_prefix = format!("toolbus://{}/", utf8_percent_encode(&config.name, NOT_IN_HOST));
        let pool = config.target.as_ref().map(|target| Pool::new(&config, target, limits)).map_err(Error::clone);
        Arc::new(Self { config, uri_prefix, pool, state: watch::Sender::new(State::Starting) })
    }

    pub fn qualify(&self, uri: &str) -> String {
        format!("{}{uri}", self.uri_prefix)
    }

    pub fn status(&self) -> Status {
        Status { name: self.config.name.clone(), state: self.state.borrow().clone() }
    }

    /// Waits until the first load has succeeded, failed or timed out.
    pub async fn settled(&self) {
        let _ = self.state.subscribe().wait_for(|state| *state != State::Starting).await;
    }

    pub async fn close(&self) {
        if let Ok(pool) = &self.pool {
            pool.close().await;
        }
    }

    /// Sends a request with the upstream's timeout.
    pub async fn send(&self, request: Request) -> Result<Payload> {
        let sink = request.context.sink().clone();
        self.config.timeout.run(&sink, self.call(request)).await.map_err(|error| self.disclose(error))
    }

    /// What the caller learns of an error. Addresses, commands and stderr go only to the log.
    fn disclose(&self, error: Error) -> Error {
        use ErrorKind::*;
        let (kind, what) = match (error.kind(), error.remote_code()) {
            // These describe the hop to the upstream, and would mislead the caller about its own.
            (HeaderMismatch | UnsupportedVersion, _) | (InvalidRequest, None) => {
                (Internal, "refused the gateway's request")
            }
            (Unavailable | Setup, _) => (Unavailable, "is unavailable, and the request was not sent; try again later"),
            (Disconnected, _) => (Disconnected, "failed before it answered, and the request may have run"),
            (Unauthorized, _) => (Internal, "refused the gateway's credentials"),
            (Timeout | Limit | Protocol, None) => return error.context(self.to_string()),
            _ => return error,
        };
        // The supervisor reports an upstream that is down, once and not for each call.
        if matches!(*self.state.borrow(), State::Down(_)) {
            tracing::debug!("{self}: {error:#}");
        } else {
            tracing::warn!("{self}: {}", format!("{error:#}").replace(char::is_control, " "));
        }
        Error::new(kind, format!("{self} {what} (the gateway's log has the details)"))
    }
}

/// Sends a request on the connection of its caller.
impl Handler for Upstream {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        match &self.pool {
            Ok(pool) => pool.call(request),
            Err(error) => Box::pin(std::future::ready(Err(error.clone()))),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upstream `{}`", self.config.name.escape_debug())
    }
}
