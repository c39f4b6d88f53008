//! Keeps an upstream running, and its part of the catalog fresh.
//!
//! While an upstream is down its items stay listed, so that a restart does not make every client
//! list twice, and a call gets an error that says what is wrong.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use toolbus::toolkit::{Backoff, Call, Event, Listing, list_all};
use toolbus::types::{DiscoverResult, ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter};
use toolbus::{Context, Error, ErrorKind, Handler, Method, Payload, Request, Result};
use tracing::Instrument;

use super::{Pool, State, Upstream};
use crate::catalog::{Catalog, LISTS, Offer};

/// The least time between two loads that notifications cause, and that a TTL causes.
const AFTER_CHANGE: Duration = Duration::from_millis(100);
const SHORTEST_TTL: Duration = Duration::from_secs(1);
/// How long the lists wait for a subscription to their changes.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(3);

pub(crate) async fn run(catalog: Arc<Catalog>, index: usize) {
    let upstream = &catalog.upstreams[index];
    match &upstream.pool {
        Ok(pool) => {
            let supervisor = Supervisor { catalog: &catalog, index, upstream, pool };
            async { tokio::join!(supervisor.keep_up(), pool.expire()) }.instrument(pool.span.clone()).await;
        }
        Err(error) => report(upstream, down(error)),
    }
}

fn down(error: &Error) -> State {
    State::Down(format!("{error:#}").replace(char::is_control, " "))
}

fn report(upstream: &Upstream, state: State) {
    if *upstream.state.borrow() == state {
        return;
    }
    match state {
        State::Down(_) => tracing::warn!(parent: None, "{upstream} is {state}"),
        _ => tracing::info!(parent: None, "{upstream} is {state}"),
    }
    upstream.state.send_replace(state);
}

struct Supervisor<'a> {
    catalog: &'a Catalog,
    index: usize,
    upstream: &'a Arc<Upstream>,
    pool: &'a Pool,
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

    /// Loads the lists, and again on each change, until the connection or the subscription ends.
    async fn follow(&self) -> Result<()> {
        // Opening has `connect_timeout`, which may be longer than a request's.
        self.pool.main.open().await?;
        let mut server = self.discover().await?;
        // Subscribing comes first, so that no change is missed.
        let mut changes = self.subscribe(&server.capabilities).await?;
        let mut retries = Backoff::default();
        loop {
            let fresh_for = self.load(server, &mut retries).await?;
            let rested = Instant::now() + AFTER_CHANGE;
            tokio::select! {
                biased;
                error = self.pool.main.lost() => return Err(error),
                Some(event) = async { Some(changes.as_mut()?.next().await) } => {
                    tokio::time::sleep_until(rested).await;
                    // One load covers all the changes that have piled up.
                    let mut piled = std::iter::from_fn(|| changes.as_mut()?.next().now_or_never());
                    if matches!(event, Event::Done(_)) || piled.any(|event| matches!(event, Event::Done(_))) {
                        return Ok(());
                    }
                }
                () = sleep(fresh_for) => {}
            }
            server = self.discover().await?;
        }
    }

    async fn request(&self, method: Method, params: Payload) -> Result<Payload> {
        let request = Request::new(method, params, Context::default());
        self.upstream.config.timeout.run(&Default::default(), self.pool.main.call(request)).await
    }

    async fn discover(&self) -> Result<DiscoverResult> {
        Ok(self.request(Method::Discover, Payload::default()).await?.decode()?)
    }

    /// An upstream that cannot be subscribed to is still read every `refresh`.
    async fn subscribe(&self, offers: &ServerCapabilities) -> Result<Option<Call>> {
        let announces =
            |offer: &Option<ListCapability>| offer.as_ref().is_some_and(|offer| offer.list_changed == Some(true));
        if ![&offers.tools, &offers.prompts, &offers.resources].into_iter().any(announces) {
            return Ok(None);
        }
        let params = Payload::encode(&ListenParams::new(SubscriptionFilter::lists()))?;
        let mut call = Call::start(self.upstream.clone(), Request::new(Method::Listen, params, Context::default()));
        match tokio::time::timeout(ACKNOWLEDGEMENT, call.acknowledged()).await {
            Ok(Err(error)) => {
                tracing::warn!("changes will be noticed only at each `refresh`: {:?}", format!("{error:#}"));
                Ok(None)
            }
            _ => Ok(Some(call)),
        }
    }

    /// Reads all lists into the catalog, and says for how long they are fresh.
    async fn load(&self, server: DiscoverResult, retries: &mut Backoff) -> Result<Duration> {
        let listings = join_all(LISTS.iter().map(|list| self.list(list, &server.capabilities))).await;
        let (config, previous) = (&self.upstream.config, self.catalog.offer(self.index));
        let (mut offer, mut fresh_for, mut is_whole) = (Offer::new(server), config.refresh, true);
        for (list, listing) in LISTS.into_iter().zip(listings) {
            match listing {
                Ok(listing) => {
                    fresh_for = listing.ttl.map_or(fresh_for, |ttl| ttl.max(SHORTEST_TTL).min(fresh_for));
                    offer.add(list, &listing.items, config, &previous);
                }
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unauthorized) => {
                    return Err(error);
                }
                Err(error) if list == Method::ListTools && error.remote_code().is_none() => return Err(error),
                // One broken list does not take the others away.
                Err(error) => {
                    offer.notes.push(format!("`{list}` failed: {:?}", format!("{error:#}")));
                    offer.keep(list, &previous);
                    is_whole = false;
                }
            }
        }
        let counts = LISTS.map(|list| offer.items(&list).len());
        self.catalog.update(self.index, offer);
        report(self.upstream, State::Up(self.pool.main.revision(), counts));
        if is_whole {
            *retries = Backoff::default();
            return Ok(fresh_for);
        }
        Ok(retries.after(Duration::ZERO).min(fresh_for))
    }

    async fn list(&self, list: &Method, offers: &ServerCapabilities) -> Result<Listing> {
        let offer = match list {
            Method::ListTools => &offers.tools,
            Method::ListPrompts => &offers.prompts,
            _ => &offers.resources,
        };
        if offer.is_none() {
            return Ok(Listing::default());
        }
        match list_all(list, &self.catalog.limits, |params| self.request(list.clone(), params)).await {
            Err(error) if error.kind() == ErrorKind::MethodNotFound => Ok(Listing::default()),
            listing => listing,
        }
    }
}
