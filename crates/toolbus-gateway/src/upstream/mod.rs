//! One server behind the gateway.

mod instance;
mod pool;
mod status;
pub(crate) mod supervisor;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;
use toolbus::toolkit::Outbound;
use toolbus::{
    BoxFuture, Breaker, Change, Concurrency, Context, Error, ErrorKind, Handler, Limits, Next, Payload, Request, Result,
};

use self::pool::Pool;
use self::status::State;
pub use self::status::Status;
use crate::catalog::Offer;
use crate::config::UpstreamConfig;

const NOT_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The gateway has no route for this extension's methods, so no upstream may be told to use it.
const TASKS: &str = "io.modelcontextprotocol/tasks";

pub(crate) struct Upstream {
    pub config: UpstreamConfig,
    pub name: Arc<str>,
    /// What a URI starts with when it names this upstream.
    pub uri_prefix: String,
    pub breaker: Arc<Breaker>,
    pub concurrency: Arc<Concurrency>,
    pool: Result<Arc<Pool>>,
    chain: Result<Next>,
    state: watch::Sender<State>,
}

/// The pool, with no filter before it.
struct Direct(Arc<Pool>);

impl Handler for Direct {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        self.0.call(request)
    }
}

impl Upstream {
    pub fn new(config: UpstreamConfig, limits: &Limits) -> Arc<Self> {
        let uri_prefix = format!("toolbus://{}/", utf8_percent_encode(&config.name, NOT_IN_HOST));
        let pool =
            config.target.as_ref().map(|target| Arc::new(Pool::new(&config, target, limits))).map_err(Error::clone);
        let breaker = Arc::new(Breaker::new(config.breaker_failures, config.breaker_cooldown));
        let concurrency = Arc::new(Concurrency::shared_by_tenants(config.max_concurrent, limits.tenant_share));
        // From the inside out.
        let chain = pool.clone().map(|pool| {
            Next::new(Arc::new(Direct(pool)))
                // Each attempt is a span of its own.
                .behind(Arc::new(Outbound::to(&config.name)))
                .behind(Arc::new(config.retry))
                // One timeout covers all attempts, and a timeout is not tried again.
                .behind(Arc::new(config.timeout))
                // Outside the retries, so that a refusal is quick and a call counts once.
                .behind(breaker.clone())
                .behind(concurrency.clone())
        });
        let (name, state) = (config.name.as_str().into(), watch::Sender::new(State::Starting));
        Arc::new(Self { config, name, uri_prefix, breaker, concurrency, pool, chain, state })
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

    /// What the upstream offers this caller, or what it last did if it takes longer than `patience`.
    pub async fn offer_for(&self, context: &Context, patience: Duration) -> Option<Arc<Offer>> {
        let complain = |error: &Error| {
            tracing::warn!("{self} lists nothing for a caller: {}", format!("{error:#}").replace(char::is_control, " "))
        };
        let lease = self.pool.as_ref().ok()?.lease_for(context).inspect_err(complain).ok()?;
        // An upstream that hangs must not slow down each of this caller's requests to the others.
        if lease.0.stalled.lock().is_none_or(|at| at.elapsed() > 6 * patience) {
            match tokio::time::timeout(patience, lease.0.read_offer(&self.config, context)).await {
                Ok(Ok(offer)) => return Some(offer),
                Ok(Err(error)) => complain(&error),
                Err(_) => {
                    complain(&Error::new(ErrorKind::Timeout, format!("no answer came within {patience:?}")));
                    *lease.0.stalled.lock() = Some(tokio::time::Instant::now());
                }
            }
        }
        Some(lease.0.offer.lock().as_ref()?.offer.clone())
    }

    /// Makes this caller's next request read a list again.
    pub fn invalidate_for(&self, context: &Context, change: &Change) {
        self.pool.iter().flat_map(|pool| pool.lease_for(context)).for_each(|lease| lease.0.lists.invalidate(change));
    }

    /// Sends a caller's request, with only what the config allows of its baggage and headers.
    pub async fn send(&self, mut request: Request) -> Result<Payload> {
        let UpstreamConfig { forward_baggage, forward_headers, .. } = &self.config;
        self.config.access.check_scopes(request.context.principal())?;
        request.context.hide_extension(TASKS);
        request.context.snapshot_mut().retain_baggage(|key| forward_baggage.iter().any(|allowed| allowed == key));
        request.headers = request.context.headers().filter(|_| !forward_headers.is_empty()).map(|given| {
            let allowed = forward_headers
                .iter()
                .flat_map(|name| given.get_all(name).into_iter().map(|value| (name.clone(), value.clone())));
            Arc::new(HeaderMap::from_iter(allowed))
        });
        match &self.chain {
            Ok(chain) => chain.run(request).await.map_err(|error| self.disclose(error)),
            Err(error) => Err(self.disclose(error.clone())),
        }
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
            (Timeout | Limit | Overloaded | Protocol, None) => return error.context(self.to_string()),
            _ => return error,
        };
        // The supervisor reports an upstream that is down, once and not for each call.
        if matches!(*self.state.borrow(), State::Down(_)) {
            tracing::debug!("{self}: {error:#}");
        } else {
            tracing::warn!("{self}: {}", format!("{error:#}").replace(char::is_control, " "));
        }
        let wait = error.retry_after().map_or(String::new(), |wait| format!("; it asks for a wait of {wait:?}"));
        Error::new(kind, format!("{self} {what}{wait} (the gateway's log has the details)"))
    }
}

impl Handler for Upstream {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(self.send(request))
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upstream `{}`", self.config.name.escape_debug())
    }
}
