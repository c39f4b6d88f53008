//! Reading a whole body, within bounds.

use std::error::Error as StdError;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use toolbus_core::overload::{ByteBudget, Direction, Reservation};
use toolbus_core::{Error, Sink};

/// How long a peer may pause in sending a body, or in reading one.
pub(crate) const STALL: Duration = Duration::from_secs(75);
/// The most that is set aside on the word of `Content-Length` alone, where no budget has room for it.
pub(crate) const TRUSTED: usize = 1 << 20;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

pub(crate) enum Unread {
    TooLarge,
    NoRoom(Error),
    Broken(BoxError),
}

/// The room that a message which is being read has in the budget for bytes.
pub(crate) struct Room<'a> {
    open: &'a (dyn Fn() -> Option<Reservation> + Sync),
    /// That of the call whose result it is. Its timeout stops during a wait, which is not the server's fault.
    sink: Option<&'a Sink>,
    held: Option<Reservation>,
}

impl<'a> Room<'a> {
    pub fn new(open: &'a (dyn Fn() -> Option<Reservation> + Sync), sink: Option<&'a Sink>) -> Self {
        Self { open, sink, held: None }
    }

    /// For a message that counts toward no budget.
    #[cfg(feature = "client")]
    pub fn free() -> Self {
        Self::new(&|| None, None)
    }

    /// Waits until there is room for `needed` bytes. If it must ask, it asks for `wanted`.
    pub async fn grow(&mut self, needed: usize, wanted: usize) -> Result<(), Error> {
        if needed <= self.held.as_ref().map_or(ByteBudget::SMALL, Reservation::bytes) {
            return Ok(());
        }
        self.held = self.held.take().or_else(self.open);
        let (Some(held), _hold) = (&mut self.held, self.sink.map(Sink::hold)) else { return Ok(()) };
        let direction = if self.sink.is_some() { Direction::Result } else { Direction::Request };
        Box::pin(held.grow(wanted.max(needed), direction)).await
    }

    /// Leaves the room to the message, and starts afresh.
    pub fn attach(&mut self, message: Bytes) -> Bytes {
        match self.held.take() {
            Some(held) => held.attach(message),
            None => message,
        }
    }
}

pub(crate) async fn read<B>(mut body: B, limit: usize, mut room: Room<'_>) -> Result<Bytes, Unread>
where
    B: http_body::Body<Error: Into<BoxError>> + Unpin,
{
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Err(Unread::TooLarge);
    }
    room.grow(announced, announced).await.map_err(Unread::NoRoom)?;
    let mut all = BytesMut::new();
    while !body.is_end_stream() {
        let chunk = match tokio::time::timeout(STALL, body.frame()).await {
            Err(_) => return Err(Unread::Broken(format!("nothing came for {STALL:?}").into())),
            Ok(None) => break,
            Ok(Some(frame)) => match frame.map_err(|error| Unread::Broken(error.into()))?.into_data() {
                Ok(mut chunk) => chunk.copy_to_bytes(chunk.remaining()),
                Err(_trailers) => continue,
            },
        };
        let size = all.len() + chunk.len();
        if size > limit {
            return Err(Unread::TooLarge);
        }
        room.grow(size, limit.min(size.saturating_mul(2))).await.map_err(Unread::NoRoom)?;
        if all.is_empty() && body.is_end_stream() {
            return Ok(room.attach(chunk));
        }
        let is_trusted = room.held.is_some();
        all.reserve(if is_trusted { announced } else { announced.min(TRUSTED) }.saturating_sub(all.len()));
        all.extend_from_slice(&chunk);
    }
    Ok(room.attach(all.freeze()))
}
