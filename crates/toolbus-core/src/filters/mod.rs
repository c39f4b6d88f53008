//! The filters that clients, servers and the gateway share.

mod breaker;
mod concurrency;
mod observe;
#[cfg(feature = "opentelemetry")]
mod otel;
mod retry;
mod timeout;

pub use breaker::Breaker;
pub use concurrency::Concurrency;
pub(crate) use observe::Inbound;
pub use observe::{Outbound, outcome_name};
pub use retry::Retry;
pub use timeout::Timeout;
pub(crate) use timeout::held_timeout;
