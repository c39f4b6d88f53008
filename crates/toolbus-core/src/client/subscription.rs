//! Subscriptions that outlive their connection.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::Instant;
use toolbus_protocol::types::{ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter};
use toolbus_protocol::{Message, Method, Payload};

use crate::call::Step;
use crate::{Backoff, BoxFuture, Call, Change, Event, Filter, Next, Request, Result};

/// The part of a filter that a server with these capabilities will honour.
pub(crate) fn granted(asked: SubscriptionFilter, offers: &ServerCapabilities) -> SubscriptionFilter {
    let both = |asked: Option<bool>, offer: &Option<ListCapability>| {
        (asked == Some(true) && offer.as_ref().is_some_and(|offer| offer.list_changed == Some(true))).then_some(true)
    };
    let mut granted = SubscriptionFilter::new();
    granted.tools_list_changed = both(asked.tools_list_changed, &offers.tools);
    granted.prompts_list_changed = both(asked.prompts_list_changed, &offers.prompts);
    granted.resources_list_changed = both(asked.resources_list_changed, &offers.resources);
    if offers.resources.as_ref().is_some_and(|offer| offer.subscribe == Some(true)) {
        granted.resource_subscriptions = asked.resource_subscriptions;
    }
    granted
}

/// Opens a subscription again, with backoff, whenever it ends after it was acknowledged.
///
/// Changes in the gap are unknown, so each thing that is watched is then reported as changed.
///
/// ```
/// # use std::sync::Arc;
/// # use toolbus_core::{Call, Context, Next, Request};
/// # use toolbus_core::client::{Client, Resubscribe};
/// # use toolbus_core::server::{Server, ToolDef};
/// # use toolbus_core::transport::Memory;
/// # use toolbus_protocol::{Method, Payload, types::{ListenParams, SubscriptionFilter}};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// # let endpoint = Server::new("demo", "1.0").tool(ToolDef::new("ping", || async { Ok("pong") })).build().await?;
/// let connection = Client::builder("proxy", "1.0.0").relay(Arc::new(Memory::new(&endpoint)));
/// let upstream = Next::new(Arc::new(connection)).preceded_by(Arc::new(Resubscribe)).into_handler();
/// let params = Payload::encode(&ListenParams::new(SubscriptionFilter::lists()))?;
/// let mut changes = Call::start(upstream, Request::new(Method::Listen, params, Context::default()));
/// changes.acknowledged().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Resubscribe;

impl Filter for Resubscribe {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method != Method::Listen {
                return next.run(request).await;
            }
            let sink = request.context.sink();
            let listen = || {
                Call::start(next.clone().into_handler(), Request { context: request.context.fork(), ..request.clone() })
            };
            let mut call = listen();
            let granted = call.acknowledged().await?;
            sink.send(Method::Acknowledged, Payload::encode(&ListenParams::new(granted))?).await;
            let mut backoff = Backoff::default();
            loop {
                let began = Instant::now();
                while let Event::Notification(method, params) = call.next().await {
                    sink.offer_once(Message::Notification { method, params });
                }
                let mut lasted = began.elapsed();
                loop {
                    tokio::time::sleep(backoff.after(std::mem::take(&mut lasted))).await;
                    call = listen();
                    if let Ok(granted) = call.acknowledged().await {
                        break Change::all_in(&granted).for_each(|change| change.send_to(sink));
                    }
                }
            }
        })
    }
}

/// A stream of changes. It survives a restart of the server, and ends when the client is closed.
/// Dropping it unsubscribes.
///
/// ```
/// # use toolbus_core::{Change, client::Client, server::{Items, Server, ToolDef}, transport::Memory};
/// # use toolbus_protocol::types::SubscriptionFilter;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// # let mut server = Server::new("demo", "1.0.0");
/// let handle = server.handle();
/// # let client = Client::builder("my-agent", "1.0.0").connect(Memory::new(&server.build().await?)).await?;
/// let mut changes = client.subscribe(SubscriptionFilter::lists()).await?;
/// handle.add(Items::new().tool(ToolDef::new("ping", || async { Ok("pong") })))?;
/// assert_eq!(changes.next().await, Some(Change::Tools));
/// # Ok(()) }
/// ```
pub struct Subscription {
    pub(super) call: Call,
    pub(super) granted: SubscriptionFilter,
    pub(super) catalog: super::Catalog,
}

toolbus_protocol::opaque_debug!(Subscription);

impl Subscription {
    /// The changes that the server has agreed to report. They can be fewer than you asked for.
    pub fn granted(&self) -> &SubscriptionFilter {
        &self.granted
    }

    /// Waits for the next change.
    pub async fn next(&mut self) -> Option<Change> {
        futures_util::StreamExt::next(self).await
    }
}

impl futures_util::Stream for Subscription {
    type Item = Change;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        while let Step::Message(message) = ready!(self.call.poll_step(cx)) {
            if let Message::Notification { method, params } = message
                && let Some(change) = Change::from_notification(&method, &params)
            {
                // The catalog hears of it too, but perhaps only after the reader has listed again.
                self.catalog.invalidate(&change);
                return Poll::Ready(Some(change));
            }
        }
        Poll::Ready(None)
    }
}
