//! The HTTP+SSE transport of 2024-11-05: one GET for all that the server sends, and a POST for
//! each message to it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method as Verb, Uri};
use tokio::sync::oneshot;
use tokio::time::timeout;
use toolbus_core::transport::{Driver, Wire};
use toolbus_core::{Context, Error, ErrorKind, Result};
use toolbus_protocol::Malformed;
use tracing::Instrument;

use crate::body::Room;
use crate::client::remote::{Events, Remote, discard};
use crate::headers::{EVENTS, has_type};

const HEAD_START: Duration = Duration::from_millis(50);
const MAX_POSTS: usize = 1024;

pub(super) async fn open(remote: Arc<Remote>, context: &Context) -> Result<Arc<dyn Wire>> {
    let response = remote.send(Some(context), Verb::GET, &remote.agent.uri, |_| Ok(()), Bytes::new()).await?;
    if !response.status().is_success() || !has_type(response.headers(), EVENTS) {
        return Err(remote.error(remote.rejection(response).await, true));
    }
    let (driver, mut frames, wire) = Driver::open(remote.inbox.clone());
    let (found, finding) = oneshot::channel();
    let driving = async move {
        let mut events = remote.events(response, Default::default());
        let talking = async {
            let target = endpoint(&remote, &mut events).await?;
            let _ = found.send(());
            // Each waits a moment for the one before, so that a cancellation follows its request.
            let started = stream::poll_fn(|cx| frames.poll_recv(cx)).then(|frame| {
                let mut posting = Box::pin(post(&remote, &target, frame, &driver));
                async { timeout(HEAD_START, &mut posting).await.is_err().then_some(posting) }
            });
            let posting = started.filter_map(std::future::ready).for_each_concurrent(MAX_POSTS, |slow| slow);
            tokio::select! {
                () = posting => Ok(()),
                error = read(&mut events, &driver) => error,
            }
        };
        tokio::select! {
            Err(error) = talking => driver.fail(error),
            () = driver.stopping() => {}
        }
    };
    tokio::spawn(driving.in_current_span());
    if finding.await.is_ok() { Ok(wire) } else { Err(wire.closed().await) }
}

async fn endpoint(remote: &Remote, events: &mut Events<'_>) -> Result<Uri> {
    let event = events.next(Room::free()).await?;
    if event.kind != "endpoint" {
        return Err(Error::new(ErrorKind::Protocol, "the server's stream does not begin with an `endpoint` event"));
    }
    remote.agent.resolve(&remote.agent.uri, String::from_utf8_lossy(&event.data).trim())
}

async fn read(events: &mut Events<'_>, driver: &Driver) -> Result<()> {
    loop {
        if let Some(message) = events.next(Room::free()).await?.into_message() {
            driver.read(message).await;
        }
    }
}

/// A request that the server does not take fails alone.
async fn post(remote: &Remote, target: &Uri, frame: Bytes, driver: &Driver) {
    let error = match remote.send(None, Verb::POST, target, |_| Ok(()), frame.clone()).await {
        Ok(response) if response.status().is_success() => return discard(response.into_body()),
        Ok(response) => remote.error(remote.rejection(response).await, false),
        Err(error) => error,
    };
    match Malformed::unread(&frame, &frame, String::new()) {
        Malformed { id: Some(id), is_response: false, .. } => driver.settle(&id, Err(error)),
        _ => tracing::debug!("the server did not accept a message: {error:#}"),
    }
}
