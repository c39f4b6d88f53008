//! Keeps a server running, and its lists fresh.
//!
//! While a server is down its items stay listed, so that a restart does not make every client
//! list twice, and a call gets an error that says what is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout_at};
use toolbus::types::{DiscoverResult, ServerCapabilities};
use toolbus::unstable::{Backoff, Catalog, List};
use toolbus::{Change, Context, Error, ErrorKind, Method, Next, Payload, Request, Result, Snapshot};
use tracing::Instrument;

use super::host::{Host, one_line};
use super::pool::{Lister, Pool};
use super::saved::LastStart;
use super::status::State;
use super::{LISTS, Listing};
use crate::config::{Isolation, Listed};

/// The least time between two readings of one list.
pub(super) const REST: Duration = Duration::from_millis(100);
/// How soon a server that is not checked notices that a reload wants it to be.
const UNCHECKED: Duration = Duration::from_secs(10);
/// How long requests wait for a server that has outlasted `startup_wait` at the start before.
const SECOND_CHANCE: Duration = Duration::from_secs(5);
/// The least time that a health check is given.
const SHORTEST_CHECK: Duration = Duration::from_secs(1);

pub(super) async fn run(host: Arc<Host>) {
    let pool = match &host.pool {
        Ok(pool) => pool,
        Err(error) => return report(&host, State::Down(one_line(error))),
    };
    let work = async {
        tokio::join!(
            keep_saved(&host, pool),
            supervise(&host, pool),
            see_outages_end(&host, pool),
            pool.sweep_for_ever()
        )
    };
    Box::pin(work.instrument(pool.span.clone())).await;
}

/// Follows one connection after the other, since a caller may take a process over.
async fn supervise(host: &Host, pool: &Pool) {
    if host.config.listed != Listed::Always {
        return;
    }
    loop {
        let lister = pool.next_lister().await;
        let server = Next::new(lister.connection.clone()).preceded_by(Arc::new(host.config.timeout));
        let supervisor = Supervisor { host, pool, lister: &lister, lists: pool.catalog(&server), server };
        if let Some(listing) = host.listing.load_full() {
            listing.seed(&supervisor.lists);
        }
        lister.handed_over.run_until_cancelled(supervisor.keep_up()).await;
        // A list that hangs has not kept the caller from taking it.
        if lister.connection.is_open() {
            supervisor.report_up();
        }
    }
}

/// Callers may have given up on a server that was down, so no call would show that it is back.
async fn see_outages_end(host: &Host, pool: &Pool) {
    loop {
        host.outage.begun.notified().await;
        let mut backoff = Backoff::default();
        while host.outage.cause().is_some() {
            sleep(backoff.after(Duration::ZERO).clamp(SHORTEST_CHECK, UNCHECKED)).await;
            match tokio::time::timeout(UNCHECKED, pool.probe()).await {
                // A server that wants a caller's token has answered too.
                Ok(Err(error)) if error.kind() != ErrorKind::Unauthorized => {}
                Ok(_) => host.outage.end(),
                Err(_) => {}
            }
        }
    }
}

async fn keep_saved(host: &Host, pool: &Pool) {
    let Some(saved) = &host.saved else { return };
    match saved.load().await {
        Some(LastStart::Listed(listing)) => {
            let before = host.listing.compare_and_swap(&None::<Arc<Listing>>, Some(listing.clone()));
            pool.plain_hosts.note(before.as_ref().unwrap_or(&listing));
            host.is_warm.store(before.is_none(), Ordering::Relaxed);
        }
        Some(LastStart::Silent) => {
            let mut until = host.awaited_until.lock();
            *until = (*until).min(Instant::now() + SECOND_CHANCE);
        }
        None => {}
    }
    host.changed.send_replace(());
    let until = *host.awaited_until.lock();
    match timeout_at(until, host.listed.notified()).await {
        Ok(()) => host.listed.notify_one(),
        Err(_) if *host.state.lock() == State::Starting && host.listing.load().is_none() => saved.note_silence().await,
        Err(_) => {}
    }
    loop {
        host.listed.notified().await;
        if let Some(listing) = host.listing.load_full() {
            saved.save(&listing).await;
        }
    }
}

fn report(host: &Host, state: State) {
    if *host.state.lock() == state {
        return;
    }
    match state {
        State::Down(_) => tracing::warn!(parent: None, "{host} is {state}"),
        _ => tracing::info!(parent: None, "{host} is {state}"),
    }
    let is_up = state.is_up();
    if matches!(std::mem::replace(&mut *host.state.lock(), state), State::Down(_)) && is_up {
        host.attempts.breakers.reset();
    }
    host.changed.send_replace(());
}

struct Supervisor<'a> {
    host: &'a Host,
    pool: &'a Pool,
    lister: &'a Lister,
    server: Next,
    lists: Catalog,
}

impl Supervisor<'_> {
    async fn keep_up(&self) {
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            // A caller who takes the process over may end it.
            if let Err(error) = self.follow().await
                && !self.lister.handed_over.is_cancelled()
                // The gateway's own shortage says nothing about a server that was up.
                && !(error.kind() == ErrorKind::Overloaded && error.remote_code().is_none() && self.host.is_up())
            {
                report(self.host, State::Down(one_line(&error)));
            }
            tokio::join!(sleep(backoff.after(began.elapsed())), self.lister.connection.due());
        }
    }

    /// Follows the server until it fails, or describes itself differently.
    async fn follow(&self) -> Result<()> {
        // Opening has `connect_timeout`, which may be longer than a request's.
        self.lister.connection.open().await?;
        self.pool.learn(&*self.lister.connection);
        let server = self.discover().await?;
        self.lists.expect(&server.capabilities);
        [Change::Tools, Change::Prompts, Change::Resources].iter().for_each(|change| self.lists.invalidate(change));
        let offered: Vec<_> = (0..LISTS.len()).filter(|list| is_offered(&LISTS[*list], &server.capabilities)).collect();
        self.publish(&server, |listing| {
            (0..LISTS.len()).filter(|list| !offered.contains(list)).for_each(|list| listing.lists[list] = None);
        });

        let unread = AtomicUsize::new(offered.len());
        self.report_if_whole(&unread);
        // Each list has a loop of its own, so that one that hangs or fails takes no other away.
        let following = try_join_all(offered.iter().map(|list| self.follow_list(*list, &server, &unread)));
        let describing = async {
            loop {
                sleep(self.host.config.refresh.mul_f64(1.0 - fastrand::f64() / 10.0)).await;
                if self.lister.connection.is_provisional() && self.host.config.isolation != Isolation::Shared {
                    self.lister.connection.restart().await;
                    return Ok(());
                }
                let now = self.discover().await?;
                if (&now.capabilities, &now.instructions, now.server_info())
                    != (&server.capabilities, &server.instructions, server.server_info())
                {
                    return Ok(());
                }
            }
        };
        let doubting = async {
            loop {
                self.host.doubted.notified().await;
                self.lists.invalidate(&Change::Tools);
            }
        };
        tokio::select! {
            biased;
            never = doubting => never,
            error = self.lister.connection.lost() => Err(error),
            Err(error) = following => Err(error),
            outcome = self.check_health() => outcome,
            outcome = describing => outcome,
        }
    }

    async fn check_health(&self) -> Result<()> {
        loop {
            let interval = self.host.label.role.lock().health_interval;
            sleep(interval.unwrap_or(UNCHECKED)).await;
            if let Some(timeout) = interval.map(|interval| interval.max(SHORTEST_CHECK)) {
                let silent = |_| Error::new(ErrorKind::Timeout, format!("a health check got no answer in {timeout:?}"));
                tokio::time::timeout(timeout, self.lister.connection.probe()).await.map_err(silent)??;
            }
        }
    }

    async fn discover(&self) -> Result<DiscoverResult> {
        Ok(self.server.run(Request::new(Method::Discover, Payload::default(), Context::default())).await?.decode()?)
    }

    fn publish(&self, server: &DiscoverResult, change: impl FnOnce(&mut Listing)) {
        // What it lists from then on may be one caller's own.
        if self.lister.handed_over.is_cancelled() {
            return;
        }
        let before = self.host.listing.load_full();
        let mut listing = Listing::new(server.clone(), before.as_ref().map(|it| it.lists.clone()).unwrap_or_default());
        listing.plain_tools = before.and_then(|before| before.plain_tools.clone());
        change(&mut listing);
        listing.plain_tools.take_if(|_| listing.lists[0].is_none());
        self.pool.plain_hosts.note(&listing);
        self.host.listing.store(Some(Arc::new(listing)));
        self.host.changed.send_replace(());
    }

    /// The first list waits for its plain form, so that no host is told of tools that it cannot call.
    async fn publish_tools(&self, server: &DiscoverResult, tools: &Arc<List>) {
        let set = |listing: &mut Listing| listing.lists[0] = Some(tools.clone());
        if self.host.listing.load().as_ref().is_some_and(|listing| listing.lists[0].is_some()) {
            self.publish(server, set);
        }
        let plain = self.pool.plain_tools(tools).await;
        self.publish(server, |listing| {
            set(listing);
            listing.plain_tools = plain.unwrap_or(listing.plain_tools.take());
        });
    }

    async fn follow_list(&self, index: usize, server: &DiscoverResult, unread: &AtomicUsize) -> Result<()> {
        let (method, mut published, mut complaint, mut is_first) = (&LISTS[index], None, String::new(), true);
        loop {
            match self.lists.recent(method, &Snapshot::default()).await {
                Ok(list) if published.as_ref().is_some_and(|published| Arc::ptr_eq(published, &list)) => {}
                Ok(list) if *method == Method::ListTools => {
                    self.publish_tools(server, &list).await;
                    published = Some(list);
                }
                Ok(list) => {
                    self.publish(server, |listing| listing.lists[index] = Some(list.clone()));
                    published = Some(list);
                }
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unauthorized) => {
                    return Err(error);
                }
                Err(error) if *method == Method::ListTools && error.remote_code().is_none() => return Err(error),
                // Many servers with resources have no templates, and say it this way.
                Err(error) if error.kind() == ErrorKind::MethodNotFound => {
                    self.publish(server, |listing| listing.lists[index] = None);
                    self.count_read(std::mem::take(&mut is_first), unread);
                    return Ok(());
                }
                Err(error) if one_line(&error) == complaint => {}
                Err(error) => {
                    complaint = one_line(&error);
                    tracing::warn!(parent: None, "{}: `{method}` failed, so that list stays as it was: {complaint}", self.host);
                }
            }
            self.count_read(std::mem::take(&mut is_first), unread);
            sleep(REST).await;
            self.lists.outdated(std::slice::from_ref(method)).await;
        }
    }

    fn count_read(&self, is_first: bool, unread: &AtomicUsize) {
        unread.fetch_sub(is_first.into(), Ordering::Relaxed);
        self.report_if_whole(unread);
    }

    fn report_if_whole(&self, unread: &AtomicUsize) {
        if unread.load(Ordering::Relaxed) == 0 {
            self.report_up();
            self.lister.has_listed.cancel();
            self.host.listed.notify_one();
        }
    }

    fn report_up(&self) {
        if let Some(listing) = self.host.listing.load_full() {
            let counts = listing.lists.each_ref().map(|list| list.as_ref().map_or(0, |list| list.entries().len()));
            report(self.host, State::Up(self.pool.revision(), counts));
        }
    }
}

pub(super) fn is_offered(list: &Method, offers: &ServerCapabilities) -> bool {
    match list {
        Method::ListTools => offers.tools.is_some(),
        Method::ListPrompts => offers.prompts.is_some(),
        Method::ListSkills => offers.has_skills(),
        _ => offers.resources.is_some(),
    }
}
