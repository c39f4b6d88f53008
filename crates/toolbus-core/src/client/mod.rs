//! The client: a [`Connection`] that speaks the modern interface to a server of any revision,
//! and a typed [`Client`] over it.

mod builder;
mod connection;
mod facade;
pub(crate) mod inbox;
mod inputs;
mod line;
mod listing;
mod negotiate;
mod pending;
mod subscription;

pub use builder::ClientBuilder;
pub(crate) use builder::Settings;
pub use connection::Connection;
pub use facade::Client;
pub(crate) use inbox::InFlight;
pub(crate) use inputs::Inputs;
pub(crate) use line::Line;
pub use listing::{Listing, list_all};
pub use pending::Pending;
pub(crate) use subscription::granted;
pub use subscription::{Resubscribe, Subscription};
