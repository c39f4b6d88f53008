//! The `requestState` of a call that asks for input.
//!
//! To an upstream all callers are one, so its state is sealed again, for this caller alone. The
//! seal also says who has asked, so that the call goes on there.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toolbus::toolkit::Sealer;
use toolbus::{Payload, Request, Result};

use crate::route::Route;
use crate::shared::Shared;

/// What the seal holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stay {
    pub place: Place,
    /// How often the call has asked.
    pub count: usize,
    is_cleared: bool,
    /// The own state of whoever has asked.
    state: Option<String>,
}

/// Who has asked.
#[derive(Serialize, Deserialize)]
pub(crate) enum Place {
    Upstream(Route),
    Composite,
    Confirmation,
}

pub(crate) struct Round {
    /// As the caller sent it, and will again.
    pub asked: Request,
    /// With the token that it came in, unless this is the first round.
    pub previous: Option<(Stay, String)>,
    /// Whether the call has got the confirmation and the approval that rules demand.
    pub is_cleared: bool,
}

impl Round {
    /// Replaces the caller's state with the one inside it.
    pub fn open(sealer: &Sealer, request: &mut Request) -> Result<Self> {
        let mut previous = None;
        if let Some(token) = request.take_state()? {
            let content = sealer.open(&Sealer::binding(request), &token)?;
            let stay: Stay = serde_json::from_slice(&content).map_err(|_| Sealer::stale("is not from a gateway"))?;
            stay.state.iter().for_each(|state| request.params.fields.set("requestState", state.as_str()));
            previous = Some((stay, token));
        }
        let is_cleared = previous.as_ref().is_some_and(|(stay, _)| stay.is_cleared);
        Ok(Self { asked: request.clone(), previous, is_cleared })
    }

    pub fn stay(&self) -> Option<&Stay> {
        self.previous.as_ref().map(|(stay, _)| stay)
    }

    /// Uses up a state that the gateway itself acts on. Any other is for its upstream to judge.
    pub async fn spend(&self, shared: &Shared) -> Result<()> {
        let is_ours = |stay: &Stay| stay.is_cleared || !matches!(stay.place, Place::Upstream(_));
        let Some((_, token)) = self.previous.as_ref().filter(|(stay, _)| is_ours(stay)) else { return Ok(()) };
        let key = hex::encode(&Sha256::digest(token)[..16]);
        match Box::pin(shared.tasks.replicas().claim(&key, shared.fleet.limits.input_timeout)).await? {
            true => Ok(()),
            false => Err(Sealer::stale("was already used, so the call may have run")),
        }
    }

    /// Seals the state of a result that asks for input.
    pub fn close(&self, shared: &Shared, result: &mut Payload, place: Place) -> Result<()> {
        let limits = &shared.fleet.limits;
        let lifetime = self.asked.context.task_id().map_or(limits.input_timeout, |_| limits.task_ttl);
        let (count, state) = (self.stay().map_or(0, |stay| stay.count) + 1, result.fields.get_str("requestState"));
        let stay =
            serde_json::to_vec(&Stay { place, count, is_cleared: self.is_cleared, state: state.map(String::from) })?;
        result
            .fields
            .set("requestState", shared.sealer().seal(&Sealer::binding(&self.asked), lifetime, &stay).as_str());
        Ok(())
    }
}
