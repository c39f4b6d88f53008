//! What the tests and the processes that they start share.

mod recorder;
mod sample;

pub use recorder::{WIRE_LOG_DIR, logged, record};
pub use sample::sample;
