//! Reading a whole body, within bounds.

use std::error::Error as StdError;
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::BodyExt;

/// How long a peer may pause in sending a body, or in reading one.
pub(crate) const STALL: Duration = Duration::from_secs(75);
/// The most that is set aside on the word of `Content-Length` alone.
const TRUSTED: usize = 1 << 20;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

pub(crate) enum Unread {
    TooLarge,
    Broken(BoxError),
}

pub(crate) async fn read<B>(body: B, limit: usize) -> Result<Bytes, Unread>
where
    B: http_body::Body<Error: Into<BoxError>>,
{
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Err(Unread::TooLarge);
    }
    let (mut body, mut all) = (pin!(body), BytesMut::new());
    while !body.is_end_stream() {
        let mut chunk = match tokio::time::timeout(STALL, body.frame()).await {
            Err(_) => return Err(Unread::Broken(format!("nothing came for {STALL:?}").into())),
            Ok(None) => break,
            Ok(Some(frame)) => match frame.map_err(|error| Unread::Broken(error.into()))?.into_data() {
                Ok(chunk) => chunk,
                Err(_trailers) => continue,
            },
        };
        if all.len() + chunk.remaining() > limit {
            return Err(Unread::TooLarge);
        }
        if all.is_empty() && body.is_end_stream() {
            return Ok(chunk.copy_to_bytes(chunk.remaining()));
        }
        all.reserve(announced.min(TRUSTED).saturating_sub(all.len()));
        all.put(chunk);
    }
    Ok(all.freeze())
}
