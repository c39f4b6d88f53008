//! One host of an upstream: its connections, its filters, its lists and how it is doing.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use toolbus::openapi::Api;
use toolbus::unstable::Outbound;
use toolbus::unstable::overload::machine;
use toolbus::{Concurrency, Error, ErrorKind, Json, Payload, Principal, Request, Result, Retry};

use super::Listing;
use super::attempts::Attempts;
use super::breakers::Breakers;
use super::connector::connector;
use super::fleet::Facilities;
use super::outage::Outage;
use super::pool::{Census, Owner, Pool, Requester};
use super::sandbox;
use super::saved::Saved;
use super::status::State;
use super::unfinished::{Sending, Unfinished};
use crate::config::{HostConfig, Listed, Target};
use crate::model::add_remark;

/// How soon subscriptions and idle instances learn of an account that was connected or removed at another replica.
pub(super) const ACCOUNT_POLL: Duration = Duration::from_secs(15);

pub(crate) struct Host {
    pub config: Arc<HostConfig>,
    pub attempts: Attempts,
    pub(super) label: Arc<Label>,
    pub(super) pool: Result<Arc<Pool>>,
    pub(super) state: Mutex<State>,
    pub(super) listing: ArcSwapOption<Listing>,
    pub(super) saved: Option<Saved>,
    /// Whether it has started with the lists that were saved.
    pub(super) is_warm: AtomicBool,
    /// Told when `listing` is worth saving.
    pub(super) listed: Notify,
    /// Until then, a request waits for its first lists.
    pub(super) awaited_until: Mutex<Instant>,
    pub(super) changed: watch::Sender<()>,
    /// Told when the server's refusal shows that the list of tools is out of date.
    pub(super) doubted: Notify,
    pub(super) outage: Outage,
    pub(super) unfinished: Unfinished,
}

/// What is waited for while a host starts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaited {
    /// Saved ones will do.
    Lists,
    Answer,
}

/// What a reload may change about a server that keeps running.
#[derive(Clone)]
pub(super) struct Role {
    /// Tells it from the others of its upstream, in the log.
    pub detail: String,
    pub health_interval: Option<Duration>,
}

/// How the log names a host.
pub(super) struct Label {
    pub upstream: Arc<str>,
    pub role: Mutex<Role>,
}

impl Label {
    /// What callers may be told of it.
    pub fn public(&self) -> String {
        format!("upstream `{}`", self.upstream.escape_debug())
    }

    pub fn cannot_list(&self, error: &Error) {
        tracing::warn!("{self} cannot list for a caller: {}", one_line(error));
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.public(), self.role.lock().detail)
    }
}

pub(super) fn one_line(error: &Error) -> String {
    format!("{error:#}").replace(char::is_control, " ")
}

impl Host {
    pub(super) fn new(upstream: &Arc<str>, config: Arc<HostConfig>, role: Role, facilities: &Arc<Facilities>) -> Self {
        let mut limits = facilities.limits.clone();
        if config.is_one_tenants {
            limits.tenant_share = 100;
        }
        let label = Arc::new(Label { upstream: upstream.clone(), role: Mutex::new(role) });
        let pool = connector(upstream, &config, &limits, facilities).map(|connector| {
            Arc::new(Pool::new(label.clone(), config.clone(), connector, limits.clone(), facilities.clone()))
        });
        // Each call over HTTP may need a connection of its own.
        let fitting =
            if matches!(config.target, Target::Http(_)) { machine::room_for_connections() } else { usize::MAX };
        let attempts = Attempts {
            concurrency: Concurrency::shared_by_tenants(config.max_concurrent.min(fitting), limits.tenant_share),
            breakers: Breakers::new(pool.clone().ok(), config.breaker_failures, config.breaker_cooldown),
            timeout: config.timeout,
            outbound: Outbound::to(upstream),
        };
        let is_worth_saving = config.listed != Listed::ByCaller && !matches!(config.target, Target::InProcess);
        Self {
            state: Mutex::new(if config.listed == Listed::Always { State::Starting } else { State::ByCaller }),
            listing: ArcSwapOption::empty(),
            saved: facilities.lists.clone().filter(|_| is_worth_saving).map(|store| Saved::new(store, &config)),
            is_warm: false.into(),
            listed: Notify::new(),
            awaited_until: Instant::now().into(),
            unfinished: Unfinished::new(&limits),
            doubted: Notify::new(),
            outage: Outage::default(),
            label,
            config,
            attempts,
            pool,
            changed: facilities.changed.clone(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.state.lock().is_up()
    }

    /// Where the lists are the caller's or the tenant's own, their last reading decides.
    pub(super) fn is_up_for(&self, caller: Option<&Principal>) -> bool {
        match &self.pool {
            Ok(pool) if self.config.listed != Listed::Always => {
                pool.existing_lister(caller).is_none_or(|own| own.lists.is_up())
            }
            _ => self.is_up(),
        }
    }

    pub(super) fn is_awaited(&self, awaited: Awaited) -> bool {
        *self.state.lock() == State::Starting
            && Instant::now() < *self.awaited_until.lock()
            && (awaited == Awaited::Answer || !self.is_warm.load(Relaxed))
    }

    /// Whether its first lists for this caller are still on their way.
    pub(super) fn is_starting_for(&self, caller: Option<&Principal>) -> bool {
        match &self.pool {
            Ok(pool) if self.config.listed != Listed::Always => {
                self.listed_for(caller).is_none()
                    && pool.existing_lister(caller).is_some_and(|own| own.lists.is_stalled())
            }
            _ => *self.state.lock() == State::Starting && !self.is_warm.load(Relaxed),
        }
    }

    /// Reads the caller's or the tenant's own lists if they are out of date, and says whether it is up.
    pub(super) async fn refresh_for(&self, caller: Option<&Principal>) -> bool {
        let Ok(pool) = &self.pool else { return false };
        let Ok(caller) = pool.reader(caller).await.inspect_err(|error| self.label.cannot_list(error)) else {
            return false;
        };
        let lister = match pool.lister(caller).await {
            Ok(Some(lister)) => lister,
            Ok(None) => return true,
            Err(error) => {
                self.label.cannot_list(&error);
                return false;
            }
        };
        let is_tenants = self.config.listed == Listed::ByTenant;
        lister.lists.refresh(caller.filter(|_| !is_tenants), self.listing.load().is_some()).await;
        pool.learn(&*lister.connection);
        // A tenant's lists outlast the instance that has read them.
        let read = lister.lists.listing.borrow().clone();
        if let Some(read) = read.filter(|_| is_tenants)
            && self.listing.swap(Some(read.clone())).is_none_or(|before| !Arc::ptr_eq(&before, &read))
        {
            self.listed.notify_one();
        }
        lister.lists.is_up()
    }

    /// The lists for this caller that no call of theirs has changed, without asking the server.
    pub(super) fn listed_for(&self, caller: Option<&Principal>) -> Option<Arc<Listing>> {
        let own = || self.pool.as_ref().ok()?.existing_lister(caller)?.lists.listing.borrow().clone();
        self.listing.load_full().or_else(own)
    }

    /// Waits until [`Host::refresh_for`] may bring other lists than those that were `seen`.
    pub(super) async fn outdated(&self, caller: Option<&Principal>, seen: &Weak<Listing>) {
        let lister = async {
            let pool = self.pool.as_ref().ok()?;
            pool.lister(pool.reader(caller).await.ok()?).await.ok()?
        };
        let outdated = async {
            match lister.await {
                Some(lister) => lister.lists.outdated(seen).await,
                None => tokio::time::sleep(self.config.refresh).await,
            }
        };
        match self.config.account {
            Some(_) => drop(tokio::time::timeout(ACCOUNT_POLL, outdated).await),
            None => outdated.await,
        }
    }

    /// Whether any gateway can go on with a call that this one has begun there.
    pub fn is_stateless(&self) -> bool {
        self.pool.as_ref().is_ok_and(|pool| pool.is_stateless())
    }

    pub(super) fn has_parked_calls(&self) -> bool {
        self.unfinished.has_questions() && (!self.is_stateless() || self.census().running > 0)
    }

    /// Whose instance a caller's requests go to, unless they share a connection.
    pub(super) fn owner(&self, caller: &Requester) -> Option<Owner> {
        self.pool.as_ref().ok()?.owner(caller)
    }

    pub fn census(&self) -> Census {
        self.pool.as_ref().map(|pool| pool.census()).unwrap_or_default()
    }

    /// Sends a caller's request, with only what the config allows of its baggage and headers.
    pub async fn send(&self, mut request: Request, may_retry: bool) -> Result<Payload> {
        let HostConfig { forward_baggage, forward_headers, .. } = &*self.config;
        let sending = Sending::of(&request);
        request.context.narrow(|key| forward_baggage.iter().any(|allowed| allowed == key));
        request.headers = request.context.headers().filter(|_| !forward_headers.is_empty()).map(|given| {
            let allowed = forward_headers
                .iter()
                .flat_map(|name| given.get_all(name).into_iter().map(|value| (name.clone(), value.clone())));
            Arc::new(HeaderMap::from_iter(allowed))
        });
        let pool = self.pool.as_ref().map_err(|error| self.disclose(error.clone()))?;
        let retry = if may_retry { self.config.retry } else { Retry::new(0) };
        let outcome = self.attempts.run(pool, &request, retry).await;
        // One caller's process that does not start says nothing of the others.
        if matches!(self.config.target, Target::Http(_)) {
            self.outage.note(outcome.as_ref().err());
        }
        let mut result = outcome.map_err(|error| self.disclose(error))?;
        self.unfinished.note(sending, &result);
        if result.fields.get("isError") == Some(&Json::TRUE)
            && let Some(advice) = result.fields.get("content").and_then(|content| self.sandbox_advice(content.text()))
        {
            add_remark(&mut result, &format!("{}: {advice}", self.label.public()));
        }
        Ok(result)
    }

    fn sandbox_advice(&self, failure: &str) -> Option<String> {
        sandbox::advice(self.config.confinement().filter(|_| sandbox::may_have_refused(failure))?)
    }

    /// What the caller learns of an error. Addresses, commands and stderr go only to the log.
    fn disclose(&self, error: Error) -> Error {
        use ErrorKind::*;
        if error.kind() == HeaderMismatch {
            self.doubted.notify_one();
        }
        let public = self.label.public();
        let (kind, what) = match (error.kind(), error.remote_code()) {
            // A REST API's own answer is for the caller.
            _ if Api::status(&error).is_some() => return error,
            // These describe the hop to the upstream, and would mislead the caller about its own.
            (HeaderMismatch | UnsupportedVersion, _) | (InvalidRequest, None) => {
                (Internal, "refused the gateway's request")
            }
            (Unavailable | Setup, _) => (Unavailable, "is unavailable, and the request was not sent; try again later"),
            (Disconnected, _) => (Disconnected, "failed before it answered, and the request may have run"),
            // The credentials that such a server has seen are the caller's own.
            (Unauthorized, _) if matches!(self.config.target, Target::InProcess) => return error,
            (Unauthorized, _) if self.config.account.is_some() => (
                Failed,
                "has refused the user's own account; if that has expired, the next call asks them to connect it again",
            ),
            (Unauthorized, _) => (Internal, "refused the gateway's credentials"),
            (Timeout | Limit | Overloaded | Protocol, None) => return error.context(public),
            (_, Some(_)) if let Some(advice) = self.sandbox_advice(&error.to_string()) => {
                return error.reworded(format!("{error} ({public}: {advice})"), error.data().cloned());
            }
            _ => return error,
        };
        // The supervisor reports an upstream that is down, once and not for each call.
        if matches!(*self.state.lock(), State::Down(_)) {
            tracing::debug!("{self}: {error:#}");
        } else {
            tracing::warn!("{self}: {}", one_line(&error));
        }
        let wait = error.retry_after().map_or(String::new(), |wait| format!("; it asks for a wait of {wait:?}"));
        let advice =
            self.config.confinement().and_then(sandbox::advice).map_or(String::new(), |advice| format!("; {advice}"));
        Error::new(kind, format!("{public} {what}{wait} (the gateway's log has the details{advice})"))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.label)
    }
}
