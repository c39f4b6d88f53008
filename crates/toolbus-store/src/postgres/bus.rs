//! Messages by `NOTIFY`, which takes text of under 8,000 bytes. So a message goes as parts in Base64, in one transaction.
//!
//! Each part starts with the number of those that follow it. That also keeps PostgreSQL from folding equal ones.

use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::AsyncMessage;
use tokio_util::task::AbortOnDropHandle;
use toolbus_core::store::Bus;
use toolbus_core::{BoxFuture, ErrorKind, Result};

use super::pool::TIMEOUT;
use super::{Postgres, parameters};

/// In Base64 it takes 7,980 bytes.
const PART: usize = 5985;
/// How far a listener may fall behind before PostgreSQL has to hold its messages.
const BACKLOG: usize = 256;

fn parts(message: &[u8]) -> Vec<String> {
    let count = message.len().div_ceil(PART).max(1);
    let part = |index: usize| &message[index * PART..message.len().min((index + 1) * PART)];
    (0..count).map(|index| format!("{} {}", count - index - 1, BASE64_STANDARD.encode(part(index)))).collect()
}

/// It ends with the connection, or at a notification that is not one of ours.
async fn relay(
    mut events: impl Stream<Item = Option<AsyncMessage>> + Unpin,
    sender: &mpsc::Sender<Vec<u8>>,
) -> Option<()> {
    let mut message = Vec::new();
    loop {
        let AsyncMessage::Notification(notification) = events.next().await?? else { continue };
        let (left, part) = notification.payload().split_once(' ')?;
        BASE64_STANDARD.decode_vec(part, &mut message).ok()?;
        if left == "0" {
            sender.send(std::mem::take(&mut message)).await.ok()?;
        }
    }
}

impl Postgres {
    /// A pooler that lends a connection for one transaction accepts `LISTEN`, and then passes nothing on.
    async fn check_delivery(&self, probe: &str, messages: &mut mpsc::Receiver<Vec<u8>>) -> Result<()> {
        self.rows("SELECT pg_notify($1, $2)", parameters![TEXT probe, TEXT parts(b"")[0]]).await?;
        if matches!(timeout(TIMEOUT / 2, messages.recv()).await, Ok(Some(_))) {
            return Ok(());
        }
        let error = self.link.remote().direct.unavailable("no notification arrives");
        if !self.has_warned_of_pooler.swap(true, Ordering::Relaxed) {
            tracing::warn!("{error}; behind a pooler such as PgBouncer, add direct=HOST:PORT to the store's URL");
        }
        Err(error)
    }

    async fn listen(&self, channels: Vec<String>) -> Result<mpsc::Receiver<Vec<u8>>> {
        let (server, session) = (&self.link.remote().direct, self.link.session()?);
        let failed = |error| server.failed(&error).error.with_kind(ErrorKind::Unavailable);
        let (client, mut connection) =
            server.connect().await.map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
        let (sender, mut messages) = mpsc::channel(BACKLOG);
        let (client, broken) = (std::sync::Arc::new(client), session.broken.clone());
        let keeps_open = client.clone();
        let relaying = AbortOnDropHandle::new(tokio::spawn(async move {
            let events = stream::poll_fn(|context| connection.poll_message(context)).map(Result::ok);
            tokio::select! {
                _ = relay(events, &sender) => {}
                () = sender.closed() => {}
                () = broken.cancelled() => {}
            }
            drop(keeps_open);
        }));
        let probe = format!("toolbus_probe_{:x}", fastrand::u128(..));
        client.batch_execute(&format!("LISTEN {probe}")).await.map_err(failed)?;
        let delivery = self.check_delivery(&probe, &mut messages).await;
        client.batch_execute(&format!("UNLISTEN {probe}")).await.map_err(failed)?;
        delivery?;
        let names = Vec::from_iter(channels.iter().map(String::as_bytes));
        client.query_typed("SELECT toolbus_listen($1)", parameters![BYTEA_ARRAY names]).await.map_err(failed)?;
        drop(relaying.detach());
        Ok(messages)
    }
}

impl Bus for Postgres {
    fn publish<'a>(&'a self, channel: &'a str, message: Vec<u8>) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (channel, parts) = (channel.as_bytes(), parts(&message));
            Ok(self.value("SELECT toolbus_publish($1, $2)", parameters![BYTEA channel, TEXT_ARRAY parts]).await?
                == Some(true))
        })
    }

    fn subscribe(&self, channels: Vec<String>) -> BoxFuture<'_, Result<mpsc::Receiver<Vec<u8>>>> {
        Box::pin(async move {
            let late = |_| self.link.remote().direct.unavailable("LISTEN got no answer in time");
            timeout(4 * TIMEOUT, self.listen(channels)).await.map_err(late)?
        })
    }
}
