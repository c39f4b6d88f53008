//! Keeps an upstream running, and its part of the catalog fresh.
//!
//! While an upstream is down its items stay listed, so that a restart does not make every client
//! list twice, and a call gets an error that says what is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};
use toolbus::toolkit::{self, Backoff, List};
use toolbus::types::{DiscoverResult, ServerCapabilities};
use toolbus::{Change, Context, Error, ErrorKind, Method, Next, Payload, Request, Result, Snapshot};
use tracing::Instrument;

use super::{Direct, Pool, State, Upstream};
use crate::catalog::{Catalog, LISTS};

/// The least time between two readings of one list.
const REST: Duration = Duration::from_millis(100);

pub(crate) async fn run(catalog: Arc<Catalog>, index: usize) {
    let upstream = &catalog.upstreams[index];
    let pool = match &upstream.pool {
        Ok(pool) => pool,
        Err(error) => return report(upstream, down(error)),
    };
    let config = &upstream.config;
    if config.lists_by_caller {
        report(upstream, State::ByCaller);
        return pool.expire().await;
    }
    let server = Next::new(Arc::new(Direct(pool.clone()))).behind(Arc::new(config.timeout));
    let (name, limits) = (upstream.to_string(), catalog.limits.clone());
    let lists = toolkit::Catalog::new(&name, server.clone().into_handler(), limits, config.refresh, config.validate);
    let supervisor = Supervisor { catalog: &catalog, index, upstream, pool, server, lists };
    async { tokio::join!(supervisor.keep_up(), pool.expire()) }.instrument(pool.span.clone()).await;
}

fn one_line(error: &Error) -> String {
    format!("{error:#}").replace(char::is_control, " ")
}

fn down(error: &Error) -> State {
    State::Down(one_line(error))
}

fn report(upstream: &Upstream, state: State) {
    if *upstream.state.borrow() == state {
        return;
    }
    match state {
        State::Down(_) => tracing::warn!(parent: None, "{upstream} is {state}"),
        _ => tracing::info!(parent: None, "{upstream} is {state}"),
    }
    if matches!(upstream.state.send_replace(state.clone()), State::Down(_)) && matches!(state, State::Up(..)) {
        upstream.breaker.reset();
    }
}

struct Supervisor<'a> {
    catalog: &'a Catalog,
    index: usize,
    upstream: &'a Upstream,
    pool: &'a Pool,
    server: Next,
    lists: toolkit::Catalog,
}

impl Supervisor<'_> {
    async fn keep_up(&self) {
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            if let Err(error) = self.follow().await {
                report(self.upstream, down(&error));
            }
            tokio::join!(sleep(backoff.after(began.elapsed())), self.pool.main.due());
        }
    }

    /// Follows the upstream until it fails, or describes itself differently.
    async fn follow(&self) -> Result<()> {
        // Opening has `connect_timeout`, which may be longer than a request's.
        self.pool.main.open().await?;
        let server = self.discover().await?;
        self.lists.expect(&server.capabilities);
        [Change::Tools, Change::Prompts, Change::Resources].iter().for_each(|change| self.lists.invalidate(change));
        let offered: Vec<_> = LISTS.into_iter().filter(|list| is_offered(list, &server.capabilities)).collect();
        self.catalog.update(self.index, |offer| {
            offer.server = Some(server.clone());
            let withdrawn = LISTS.into_iter().filter(|list| !offered.contains(list));
            withdrawn.for_each(|list| offer.set(&list, &List::default(), &self.upstream.config));
        });

        let unread = AtomicUsize::new(offered.len());
        self.report_if_whole(&unread);
        // Each list has a loop of its own, so that one that hangs or fails takes no other away.
        let following = try_join_all(offered.iter().map(|list| self.follow_list(list, &unread)));
        let describing = async {
            loop {
                sleep(self.upstream.config.refresh).await;
                let now = self.discover().await?;
                if (&now.capabilities, &now.instructions, now.server_info())
                    != (&server.capabilities, &server.instructions, server.server_info())
                {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            biased;
            error = self.pool.main.lost() => Err(error),
            Err(error) = following => Err(error),
            outcome = describing => outcome,
        }
    }

    async fn discover(&self) -> Result<DiscoverResult> {
        Ok(self.server.run(Request::new(Method::Discover, Payload::default(), Context::default())).await?.decode()?)
    }

    async fn follow_list(&self, method: &Method, unread: &AtomicUsize) -> Result<()> {
        let (mut published, mut complaint, mut is_first) = (None, String::new(), true);
        loop {
            match self.lists.recent(method, &Snapshot::default()).await {
                Ok(list) if published.as_ref().is_some_and(|published| Arc::ptr_eq(published, &list)) => {}
                Ok(list) => {
                    self.catalog.update(self.index, |offer| offer.set(method, &list, &self.upstream.config));
                    self.check_settings(method, &list);
                    published = Some(list);
                }
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unauthorized) => {
                    return Err(error);
                }
                Err(error) if *method == Method::ListTools && error.remote_code().is_none() => return Err(error),
                // Many servers with resources have no templates, and say it this way.
                Err(error) if error.kind() == ErrorKind::MethodNotFound => {
                    self.count_read(std::mem::take(&mut is_first), unread);
                    return Ok(());
                }
                Err(error) if one_line(&error) == complaint => {}
                Err(error) => {
                    complaint = one_line(&error);
                    tracing::warn!(parent: None, "{}: `{method}` failed, so that list stays as it was: {complaint}", self.upstream);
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
            let offer = self.catalog.snapshot.load().offers[self.index].clone();
            report(self.upstream, State::Up(self.pool.main.revision(), LISTS.map(|list| offer.items(&list).len())));
        }
    }

    /// A setting under a misspelled name would do nothing.
    fn check_settings(&self, method: &Method, list: &List) {
        let named = self.upstream.config.tools.keys().filter(|_| *method == Method::ListTools);
        for name in named.filter(|name| list.get(name).is_none()) {
            let error = Error::unknown_name("tool", name, list.entries().iter().map(|entry| &*entry.id));
            tracing::warn!(parent: None, "{}: an entry of `[tools]` has no effect: {error}", self.upstream);
        }
    }
}

pub(super) fn is_offered(list: &Method, offers: &ServerCapabilities) -> bool {
    match list {
        Method::ListTools => offers.tools.is_some(),
        Method::ListPrompts => offers.prompts.is_some(),
        _ => offers.resources.is_some(),
    }
}
