//! One server: its connections, its filters, its lists and how it is doing.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use toolbus::toolkit::{List, Outbound};
use toolbus::types::{DiscoverResult, ServerCapabilities};
use toolbus::{
    BoxFuture, Concurrency, Error, ErrorKind, Handler, Json, Limits, Method, Next, Payload, Principal, Request, Result,
    Retry, Revision,
};

use super::breakers::Breakers;
use super::pool::Pool;
use super::status::State;
use super::unfinished::{Sending, Unfinished};
use crate::catalog::Listing;
use crate::config::{BackendConfig, Listed};

pub(crate) struct Backend {
    pub config: Arc<BackendConfig>,
    pub breakers: Arc<Breakers>,
    pub concurrency: Arc<Concurrency>,
    pub(super) role: Mutex<Role>,
    pub(super) pool: Result<Arc<Pool>>,
    pub(super) state: Mutex<State>,
    pub(super) listing: ArcSwapOption<Listing>,
    /// Until then, a request waits for its first lists.
    pub(super) patient_until: Instant,
    pub(super) changed: watch::Sender<()>,
    /// Told when the server's refusal shows that the list of tools is out of date.
    pub(super) doubted: Notify,
    upstream: Arc<str>,
    /// Without and with retries.
    chains: Result<[Next; 2]>,
    pub(super) unfinished: Unfinished,
}

/// What a reload may change about a server that keeps running.
#[derive(Clone)]
pub(super) struct Role {
    /// Tells it from the others of its upstream, in the log.
    pub detail: String,
    pub health_interval: Option<Duration>,
}

/// The pool, with no filter before it.
pub(super) struct Direct(pub Arc<Pool>);

impl Handler for Direct {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        self.0.call(request)
    }
}

pub(super) fn one_line(error: &Error) -> String {
    format!("{error:#}").replace(char::is_control, " ")
}

impl Backend {
    pub(super) fn new(
        upstream: &Arc<str>,
        config: Arc<BackendConfig>,
        role: Role,
        limits: &Limits,
        changed: watch::Sender<()>,
    ) -> Self {
        let mut limits = limits.clone();
        if config.is_one_tenants {
            limits.tenant_share = 100;
        }
        let pool = config.target.as_ref().map_err(Error::clone);
        let pool = pool.map(|target| Arc::new(Pool::new(upstream, config.clone(), target, limits.clone())));
        let breakers = Arc::new(Breakers::new(config.breaker_failures, config.breaker_cooldown));

        let concurrency = Arc::new(Concurrency::shared_by_tenants(config.max_concurrent, limits.tenant_share));
        // From the inside out.
        let chain = |pool: &Arc<Pool>, retry: Retry| {
            Next::new(Arc::new(Direct(pool.clone())))
                // Each attempt is a span of its own.
                .behind(Arc::new(Outbound::to(upstream)))
                .behind(Arc::new(retry))
                // One timeout covers all attempts, and a timeout is not tried again.
                .behind(Arc::new(config.timeout))
                // Outside the retries, so that a refusal is quick and a call counts once.
                .behind(breakers.clone())
                .behind(concurrency.clone())
        };
        Self {
            chains: pool.clone().map(|pool| [Retry::new(0), config.retry].map(|retry| chain(&pool, retry))),
            state: Mutex::new(if config.listed == Listed::Always { State::Starting } else { State::ByCaller }),
            role: Mutex::new(role),
            listing: ArcSwapOption::empty(),
            patient_until: Instant::now(),
            unfinished: Unfinished::new(&limits),
            doubted: Notify::new(),
            upstream: upstream.clone(),
            config,
            breakers,
            concurrency,
            pool,
            changed,
        }
    }

    pub fn is_up(&self) -> bool {
        self.state.lock().is_up()
    }

    /// Where the lists are the caller's or the tenant's own, their last reading decides.
    pub(super) fn is_up_for(&self, caller: Option<&Principal>) -> bool {
        match &self.pool {
            Ok(pool) if self.config.listed != Listed::Always => {
                pool.existing_lister(caller).is_none_or(|own| own.is_up())
            }
            _ => self.is_up(),
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        *self.state.lock() == State::Starting && Instant::now() < self.patient_until
    }

    /// Reads the caller's or the tenant's own lists if they are out of date, and says whether it is up.
    pub(super) async fn refresh_for(&self, caller: Option<&Principal>) -> bool {
        let complain = |error: &Error| tracing::warn!("{self} cannot list for a caller: {}", one_line(error));
        let Some(lease) = self.pool.as_ref().ok().and_then(|pool| pool.lister(caller).inspect_err(complain).ok())
        else {
            return false;
        };
        let _ = lease.0.refresh(caller.filter(|_| self.config.listed == Listed::ByCaller)).await.inspect_err(complain);
        lease.0.is_up()
    }

    /// The lists for this caller, without asking the server.
    pub(super) fn kept_for(&self, caller: Option<&Principal>) -> Option<Arc<Listing>> {
        self.listing.load_full().or_else(|| self.pool.as_ref().ok()?.existing_lister(caller)?.listing.borrow().clone())
    }

    /// Waits until [`Backend::refresh_for`] may bring other lists than those that were `seen`.
    pub(super) async fn outdated(&self, caller: Option<&Principal>, seen: &Weak<Listing>) {
        match self.pool.as_ref().ok().and_then(|pool| pool.lister(caller).ok()) {
            Some(lease) => lease.0.outdated(seen).await,
            None => tokio::time::sleep(self.config.refresh).await,
        }
    }

    /// Gives a server that is only the gateway itself these tools.
    pub fn declare(&self, tools: Vec<Json>) {
        let mut state = self.state.lock();
        let listed = self.listing.load().as_ref().and_then(|listing| listing.lists[0].clone()).unwrap_or_default();
        if !state.is_up() || !listed.entries().iter().map(|entry| &entry.declared).eq(&tools) {
            *state = State::Up(Some(Revision::LATEST), [tools.len(), 0, 0, 0]);
            let server = DiscoverResult::new([Revision::LATEST.as_str()], ServerCapabilities::new());
            self.listing.store(Some(Arc::new(Listing {
                server,
                lists: [Some(List::new(&Method::ListTools, tools)), None, None, None],
            })));
            self.changed.send_replace(());
        }
    }

    /// Whether any gateway can go on with a call that this one has begun there.
    pub fn is_stateless(&self) -> bool {
        self.pool.as_ref().is_ok_and(|pool| pool.is_stateless())
    }

    /// Sends a caller's request, with only what the config allows of its baggage and headers.
    pub async fn send(&self, mut request: Request, may_retry: bool) -> Result<Payload> {
        let BackendConfig { forward_baggage, forward_headers, .. } = &*self.config;
        let sending = Sending::of(&request);
        request.context.snapshot_mut().retain_baggage(|key| forward_baggage.iter().any(|allowed| allowed == key));
        request.headers = request.context.headers().filter(|_| !forward_headers.is_empty()).map(|given| {
            let allowed = forward_headers
                .iter()
                .flat_map(|name| given.get_all(name).into_iter().map(|value| (name.clone(), value.clone())));
            Arc::new(HeaderMap::from_iter(allowed))
        });
        let chain = &self.chains.as_ref().map_err(|error| self.disclose(error.clone()))?[usize::from(may_retry)];
        let result = chain.run(request).await.map_err(|error| self.disclose(error))?;
        self.unfinished.note(sending, &result);
        Ok(result)
    }

    /// What the caller learns of an error. Addresses, commands and stderr go only to the log.
    fn disclose(&self, error: Error) -> Error {
        use ErrorKind::*;
        if error.kind() == HeaderMismatch {
            self.doubted.notify_one();
        }
        let public = format!("upstream `{}`", self.upstream.escape_debug());
        let (kind, what) = match (error.kind(), error.remote_code()) {
            // These describe the hop to the upstream, and would mislead the caller about its own.
            (HeaderMismatch | UnsupportedVersion, _) | (InvalidRequest, None) => {
                (Internal, "refused the gateway's request")
            }
            (Unavailable | Setup, _) => (Unavailable, "is unavailable, and the request was not sent; try again later"),
            (Disconnected, _) => (Disconnected, "failed before it answered, and the request may have run"),
            (Unauthorized, _) => (Internal, "refused the gateway's credentials"),
            (Timeout | Limit | Overloaded | Protocol, None) => return error.context(public),
            _ => return error,
        };
        // The supervisor reports an upstream that is down, once and not for each call.
        if matches!(*self.state.lock(), State::Down(_)) {
            tracing::debug!("{self}: {error:#}");
        } else {
            tracing::warn!("{self}: {}", one_line(&error));
        }
        let wait = error.retry_after().map_or(String::new(), |wait| format!("; it asks for a wait of {wait:?}"));
        Error::new(kind, format!("{public} {what}{wait} (the gateway's log has the details)"))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upstream `{}`{}", self.upstream.escape_debug(), self.role.lock().detail)
    }
}
