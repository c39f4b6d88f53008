//! A caller's subscription: list changes from the catalog, and resource changes from upstreams.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use toolbus::toolkit::{Call, Event, Resubscribe};
use toolbus::types::{ListenParams, SubscriptionFilter};
use toolbus::{Change, Context, Error, ErrorKind, Method, Next, Payload, Request, Result};

use crate::links::Uris;

/// How long a subscription waits for one upstream before it goes on without it.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(10);
/// The most URIs in one subscription.
const MAX_URIS: usize = 1024;

/// The caller's spellings of each URI that an upstream is asked to watch.
type Watched<'a> = HashMap<&'a str, Vec<&'a str>>;

pub(crate) async fn serve(uris: Uris<'_>, request: &Request) -> Result<Payload> {
    let asked = request.decode::<ListenParams>()?.notifications;
    if asked.uris().len() > MAX_URIS {
        let message = format!("one subscription watches at most {MAX_URIS} URIs; open several");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    let mut by_upstream = BTreeMap::<usize, Watched<'_>>::new();
    for uri in asked.uris() {
        if let Ok((index, original)) = uris.inward(uri) {
            by_upstream.entry(index).or_default().entry(original).or_default().push(uri);
        }
    }
    // The catalog hears nothing of the lists that are one caller's own.
    let personal = uris
        .catalog
        .upstreams
        .iter()
        .enumerate()
        .filter(|(index, upstream)| upstream.config.lists_by_caller && uris.view.offers[*index].server.is_some());
    personal.for_each(|(index, _)| _ = by_upstream.entry(index).or_default());
    let opening =
        by_upstream.into_iter().map(|(index, watched)| Watch::open(uris, index, watched, &asked, &request.context));
    let watches: Vec<_> = join_all(opening).await.into_iter().flatten().collect();

    let mut granted = SubscriptionFilter::new();
    granted.tools_list_changed = asked.tools_list_changed.filter(|wanted| *wanted);
    granted.prompts_list_changed = asked.prompts_list_changed.filter(|wanted| *wanted);
    granted.resources_list_changed = asked.resources_list_changed.filter(|wanted| *wanted);
    let watched = watches.iter().flat_map(|watch| watch.watched.values().flatten().map(|uri| uri.to_string()));
    granted.resource_subscriptions = Some(watched.collect()).filter(|all: &Vec<_>| !all.is_empty());

    let sink = request.context.sink();
    let lists = uris.catalog.hub.listen(&granted, sink)?;
    match tokio::join!(lists, join_all(watches.into_iter().map(|watch| watch.relay(uris, &request.context)))).0 {}
}

struct Watch<'a> {
    index: usize,
    watched: Watched<'a>,
    call: Call,
}

impl<'a> Watch<'a> {
    /// Subscribes on the caller's own connection, and again whenever the upstream restarts.
    async fn open(
        uris: Uris<'_>,
        index: usize,
        mut watched: Watched<'a>,
        asked: &SubscriptionFilter,
        context: &Context,
    ) -> Option<Self> {
        let upstream = &uris.catalog.upstreams[index];
        let originals: Vec<_> = watched.keys().map(|uri| uri.to_string()).collect();
        let filter = if upstream.config.lists_by_caller { asked.clone() } else { SubscriptionFilter::new() };
        let params = Payload::encode(&ListenParams::new(filter.resource_subscriptions(originals))).ok()?;
        let handler = Next::new(upstream.clone()).behind(Arc::new(Resubscribe)).into_handler();
        let mut call = Call::start(handler, Request::new(Method::Listen, params, context.fork()));
        let granted = tokio::time::timeout(ACKNOWLEDGEMENT, call.acknowledged()).await.ok()?;
        let granted = granted.inspect_err(|error| tracing::debug!("{upstream} cannot be watched: {error:#}")).ok()?;
        watched.retain(|uri, _| granted.uris().iter().any(|other| other == uri));
        (!watched.is_empty() || upstream.config.lists_by_caller).then_some(Self { index, watched, call })
    }

    async fn relay(mut self, uris: Uris<'_>, context: &Context) {
        let sink = context.sink();
        while let Event::Notification(method, params) = self.call.next().await {
            let uri = match Change::from_notification(&method, &params) {
                Some(Change::Resource(uri)) => uri,
                Some(list) if uris.catalog.upstreams[self.index].config.lists_by_caller => {
                    uris.catalog.upstreams[self.index].invalidate_for(context, &list);
                    list.send_to(sink);
                    continue;
                }
                _ => continue,
            };
            match self.watched.get(&*uri) {
                Some(spellings) => spellings.iter().for_each(|uri| Change::Resource(uri.to_string()).send_to(sink)),
                // A server may report a part of what is watched.
                None => Change::Resource(uris.outward(self.index, &uri).unwrap_or(uri)).send_to(sink),
            }
        }
    }
}
