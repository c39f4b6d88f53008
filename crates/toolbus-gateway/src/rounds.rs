//! The `requestState` of a call that asks for input.
//!
//! To an upstream all callers are one, so its state is sealed again, for this caller alone. The
//! seal also says where the call began, so that it goes on there.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolbus::toolkit::Sealer;
use toolbus::{Payload, Request, Result};

use crate::route::Route;

/// What the seal holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stay {
    pub route: Route,
    /// How often the call has asked.
    pub count: usize,
    /// The upstream's own.
    state: Option<String>,
}

pub(crate) struct Round {
    /// As the caller sent it, and will again.
    pub asked: Request,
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
        Ok(Self { asked: request.clone(), previous })
    }

    pub fn stay(&self) -> Option<&Stay> {
        self.previous.as_ref().map(|(stay, _)| stay)
    }

    /// Seals the state of a result that asks for input.
    pub fn close(&self, sealer: &Sealer, result: &mut Payload, route: Route, lifetime: Duration) -> Result<()> {
        let (count, state) = (self.stay().map_or(0, |stay| stay.count) + 1, result.fields.get_str("requestState"));
        let stay = serde_json::to_vec(&Stay { route, count, state: state.map(String::from) })?;
        result.fields.set("requestState", sealer.seal(&Sealer::binding(&self.asked), lifetime, &stay).as_str());
        Ok(())
    }
}
