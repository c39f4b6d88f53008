//! What follows a call through every hop: its trace, caller, time budget and baggage.

mod baggage;
mod snapshot;
mod trace;
mod wire;

pub use snapshot::Snapshot;
pub(crate) use trace::Trace;
pub(crate) use wire::until;
