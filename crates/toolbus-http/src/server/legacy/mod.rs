//! The transports of the revisions with a handshake: sessions, and HTTP+SSE.

mod channels;
mod replay;
mod session;
mod sessions;

use std::sync::Arc;

pub(super) use channels::Channels;
use http::StatusCode;
pub(super) use sessions::Sessions;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use toolbus_core::Limits;
use toolbus_core::edge::Endpoint;

use super::Refusal;

pub(super) fn tables(endpoint: &Endpoint) -> (Arc<Sessions>, Arc<Channels>) {
    let limit = endpoint.limits().max_sessions;
    let places = Places { free: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))), limit };
    (Sessions::new(endpoint, places.clone()), Channels::new(endpoint, places))
}

/// The `max_sessions` places that both transports share.
#[derive(Clone)]
struct Places {
    free: Arc<Semaphore>,
    limit: usize,
}

impl Places {
    /// A place, and an id for it that cannot be guessed.
    fn take(&self) -> Result<(String, OwnedSemaphorePermit), Refusal> {
        let unavailable = |why: String| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why);
        let full = |_| unavailable(Limits::reached("sessions", self.limit, "max_sessions").to_string());
        let place = self.free.clone().try_acquire_owned().map_err(full)?;
        let mut id = [0; 16];
        getrandom::fill(&mut id)
            .map_err(|error| unavailable(format!("there are no random bytes for an id: {error}")))?;
        Ok((format!("{:032x}", u128::from_ne_bytes(id)), place))
    }
}

/// Another caller's session looks the same as one that does not exist.
fn unknown_session() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "the session is unknown or has ended; start a new one with `initialize`")
}
