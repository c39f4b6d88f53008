//! Adapters between the core, which speaks the modern revision, and peers with a handshake.
//!
//! Towards clients: `session`, `asking` and `downgrade`. Towards servers: `handshake`, `upstream`,
//! `questions` and `parking`.

mod asking;
mod downgrade;
mod handshake;
mod parking;
mod questions;
mod session;
mod upstream;

pub(crate) use handshake::initialize;
pub(crate) use questions::{Question, Questions};
pub(crate) use session::Session;
pub(crate) use upstream::Upstream;
