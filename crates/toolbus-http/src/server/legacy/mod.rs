//! The transports of the revisions with a handshake: sessions, and HTTP+SSE.

mod channels;
mod replay;
mod session;
mod sessions;

use std::sync::Arc;

pub(super) use channels::Channels;
use http::StatusCode;
pub(super) use sessions::Sessions;
use toolbus_core::edge::Endpoint;
use toolbus_core::{Place, Principal, Quota};

use super::Refusal;

pub(super) fn tables(endpoint: &Endpoint) -> (Arc<Sessions>, Arc<Channels>) {
    let limits = endpoint.limits();
    let places = Places(Quota::new("sessions", "max_sessions", limits.max_sessions, limits.tenant_share));
    (Sessions::new(endpoint, places.clone()), Channels::new(endpoint, places))
}

/// The `max_sessions` places that both transports share.
#[derive(Clone)]
struct Places(Quota);

impl Places {
    /// A place, and an id for it that cannot be guessed.
    fn take(&self, owner: Option<&Principal>) -> Result<(String, Place), Refusal> {
        let unavailable = |why: String| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why);
        let place = self.0.take(owner.and_then(Principal::tenant)).map_err(|error| unavailable(error.to_string()))?;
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
