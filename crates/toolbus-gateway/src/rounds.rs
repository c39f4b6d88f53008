//! The `requestState` of a call that asks for input.
//!
//! To an upstream all callers are one, so its state is sealed again, for this caller alone. The
//! seal also says where the call began, so that it goes on there.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolbus::toolkit::Sealer;
use toolbus::{Payload, Request, Result};

use crate::config::BackendId;
use crate::upstream::{Replica, Upstream, Variant};

/// What the seal holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stay {
    pub upstream: String,
    pub variant: String,
    pub backend: BackendId,
    /// How often the call has asked.
    pub count: usize,
    /// The upstream's own.
    state: Option<String>,
}

pub(crate) struct Round {
    sealer: Sealer,
    /// As the caller sent it, and will again.
    asked: Request,
    /// With the token that it came in, unless this is the first round.
    pub previous: Option<(Stay, String)>,
}

impl Round {
    /// Replaces the caller's state with the upstream's.
    pub fn open(sealer: &Sealer, request: &mut Request) -> Result<Self> {
        let mut previous = None;
        if let Some(token) = request.take_state()? {
            let content = sealer.open(&Sealer::binding(request), &token)?;
            let stay: Stay = serde_json::from_slice(&content).map_err(|_| Sealer::stale("is not from a gateway"))?;
            stay.state.iter().for_each(|state| request.params.fields.set("requestState", state.as_str()));
            previous = Some((stay, token));
        }
        Ok(Self { sealer: sealer.clone(), asked: request.clone(), previous })
    }

    pub fn stay(&self) -> Option<&Stay> {
        self.previous.as_ref().map(|(stay, _)| stay)
    }

    /// Notes that the question of the round before is answered.
    pub fn settle(&self, replica: &Replica) {
        self.previous.iter().for_each(|(_, token)| replica.note_answer(token));
    }

    /// Seals the state of a result that asks for input.
    pub fn close(
        &self,
        result: &mut Payload,
        place: (&Arc<Upstream>, &Variant, &Replica),
        lifetime: Duration,
    ) -> Result<()> {
        let (upstream, variant, replica) = place;
        let stay = Stay {
            upstream: upstream.name().to_string(),
            variant: variant.name.to_string(),
            backend: replica.config.id,
            count: self.stay().map_or(0, |stay| stay.count) + 1,
            state: result.fields.get_str("requestState").map(String::from),
        };
        let token = self.sealer.seal(&Sealer::binding(&self.asked), lifetime, &serde_json::to_vec(&stay)?);
        result.fields.set("requestState", token.as_str());
        replica.note_question(&token, lifetime);
        Ok(())
    }
}
