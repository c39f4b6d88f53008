//! A caller's subscription: changes of their own lists, and resource changes from upstreams.
//!
//! It keeps no config. After each change it works out anew what the caller may hear.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::{Arc, Weak};

use futures_util::future::{join_all, select_all};
use toolbus::toolkit::{Call, Event};
use toolbus::types::{ListenParams, SubscriptionFilter};
use toolbus::{Change, Context, Error, ErrorKind, Method, Payload, Request, Result};

use crate::caller::{Caller, Patience};
use crate::catalog::{Kind, Listing};
use crate::config::BackendId;
use crate::links::Uris;
use crate::shared::Shared;
use crate::upstream::Upstream;

/// The most URIs in one subscription.
const MAX_URIS: usize = 1024;

pub(crate) async fn serve(shared: &Shared, request: &Request) -> Result<Payload> {
    let asked = request.decode::<ListenParams>()?.notifications;
    if asked.uris().len() > MAX_URIS {
        let message = format!("one subscription watches at most {MAX_URIS} URIs; open several");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    let mut granted = SubscriptionFilter::new();
    granted.tools_list_changed = asked.tools_list_changed.filter(|wanted| *wanted);
    granted.prompts_list_changed = asked.prompts_list_changed.filter(|wanted| *wanted);
    granted.resources_list_changed = asked.resources_list_changed.filter(|wanted| *wanted);
    let wanted = [granted.tools_list_changed, granted.prompts_list_changed, granted.resources_list_changed];
    let kinds = Kind::ALL.into_iter().filter(|kind| wanted[*kind as usize].is_some()).collect();

    let (context, mut changed) = (&request.context, shared.fleet.changed.subscribe());
    let (digests, own_lists, watches) = Default::default();
    let mut subscription =
        Subscription { shared, context, kinds, uris: asked.uris().to_vec(), digests, own_lists, watches };
    subscription.update(Patience::Wait).await;
    subscription.uris = subscription.watches.iter().flat_map(Watch::spellings).cloned().collect();
    granted.resource_subscriptions = Some(subscription.uris.clone()).filter(|all| !all.is_empty());
    context.sink().send(Method::Acknowledged, Payload::encode(&ListenParams::new(granted))?).await;
    loop {
        let Subscription { own_lists, watches, .. } = &mut subscription;
        let caller = context.principal();
        let outdated = own_lists.iter().map(|(upstream, seen)| upstream.variant(caller).outdated(caller, seen));
        let (outdated, reporting) = (first(outdated.collect()), first(watches.iter_mut().map(Watch::next).collect()));
        let report = tokio::select! {
            _ = changed.changed() => None,
            _ = outdated => None,
            report = reporting => Some(report),
        };
        match report {
            Some((uri, index)) => subscription.relay(index, uri).await,
            None => subscription.update(Patience::None).await.iter().for_each(|change| change.send_to(context.sink())),
        }
    }
}

/// The first output, and whose it is.
async fn first<F: Future>(futures: Vec<F>) -> (F::Output, usize) {
    if futures.is_empty() {
        return pending().await;
    }
    let (output, index, _) = select_all(futures.into_iter().map(Box::pin)).await;
    (output, index)
}

struct Subscription<'a> {
    shared: &'a Shared,
    context: &'a Context,
    kinds: Vec<Kind>,
    uris: Vec<String>,
    /// Of the lists as the caller last heard of them, by [`Kind`].
    digests: [u64; 3],
    /// Lists that no supervisor follows, and how they were.
    own_lists: Vec<(Arc<Upstream>, Weak<Listing>)>,
    watches: Vec<Watch>,
}

/// What one upstream is asked to watch.
#[derive(PartialEq)]
struct Wish {
    /// A change of these means another connection.
    servers: (Arc<str>, Vec<BackendId>),
    /// The caller's spellings of each URI.
    uris: BTreeMap<String, BTreeSet<String>>,
}

struct Watch {
    upstream: Arc<Upstream>,
    wish: Wish,
    granted: Vec<String>,
    call: Call,
}

impl Subscription<'_> {
    /// Catches up with the config and the lists, and returns what the caller may have missed.
    async fn update(&mut self, patience: Patience) -> Vec<Change> {
        let (caller, mut changes) = (self.shared.caller(self.context.principal()), Vec::new());
        // The three tools of a search never change.
        let kinds = Vec::from_iter(self.kinds.iter().copied().filter(|kind| *kind != Kind::Tool || !caller.searches()));
        // They are noted first, so that a list which changes meanwhile is looked at again.
        self.own_lists = Vec::from_iter(caller.reached(&kinds).filter_map(|index| {
            let (upstream, principal) = (caller.upstream(index), caller.principal());
            let variant = Some(upstream.variant(principal)).filter(|variant| !variant.is_common())?;
            Some((upstream.clone(), variant.kept(principal).as_ref().map(Arc::downgrade).unwrap_or_default()))
        }));
        for kind in &self.kinds {
            let digest = if kinds.contains(kind) { caller.view(*kind, patience).await.digest } else { 0 };
            changes.extend(
                (std::mem::replace(&mut self.digests[*kind as usize], digest) != digest).then(|| kind.change()),
            );
        }
        if !self.uris.is_empty() {
            let mut wishes = self.wishes(caller, patience).await;
            self.watches.retain(|watch| wishes.extract_if(.., |(_, wish)| *wish == watch.wish).count() > 0);
            let opening = wishes.into_iter().map(|(upstream, wish)| Watch::open(upstream, wish, self.context));
            for watch in join_all(Vec::from_iter(opening)).await.into_iter().flatten() {
                changes.extend(watch.spellings().cloned().map(Change::Resource));
                self.watches.push(watch);
            }
        }
        changes
    }

    async fn wishes(&mut self, caller: Caller, patience: Patience) -> Vec<(Arc<Upstream>, Wish)> {
        let (uris, principal) = (Uris::of(self.shared, caller, patience).await, self.context.principal());
        let mut wishes = BTreeMap::new();
        for uri in &self.uris {
            let Ok((upstream, original)) = uris.inward(uri) else { continue };
            if upstream.config.access.check_scopes(principal).is_ok() {
                let (_, wish) = wishes.entry(upstream.name().clone()).or_insert_with(|| {
                    let ids = upstream.replicas().map(|replica| replica.config.id).collect();
                    let servers = (upstream.variant(principal).name.clone(), ids);
                    (upstream, Wish { servers, uris: BTreeMap::new() })
                });
                wish.uris.entry(original.into()).or_default().insert(uri.clone());
            }
        }
        wishes.into_values().collect()
    }

    async fn relay(&mut self, index: usize, uri: String) {
        let uris = Uris::new(self.shared, self.context.principal(), Patience::None).await;
        let Watch { upstream, wish, .. } = &self.watches[index];
        if !uris.caller.is_granted(Kind::Resource, upstream, &uri) {
            return;
        }
        match wish.uris.get(&uri) {
            Some(spellings) => {
                spellings.iter().for_each(|uri| Change::Resource(uri.clone()).send_to(self.context.sink()))
            }
            // A server may report a part of what is watched.
            None => Change::Resource(uris.outward(upstream, &uri).unwrap_or(uri)).send_to(self.context.sink()),
        }
    }
}

impl Watch {
    async fn open(upstream: Arc<Upstream>, wish: Wish, context: &Context) -> Option<Self> {
        let (granted, call) = upstream.watch(wish.uris.keys().cloned().collect(), context).await?;
        Some(Self { upstream, wish, granted, call })
    }

    /// The caller's URIs that the upstream agreed to watch.
    fn spellings(&self) -> impl Iterator<Item = &String> {
        self.wish.uris.iter().filter(|(uri, _)| self.granted.contains(uri)).flat_map(|(_, spellings)| spellings)
    }

    /// The next URI that has changed.
    async fn next(&mut self) -> String {
        while let Event::Notification(method, params) = self.call.next().await {
            if let Some(Change::Resource(uri)) = Change::from_notification(&method, &params) {
                return uri;
            }
        }
        pending().await
    }
}
