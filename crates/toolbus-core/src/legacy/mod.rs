//! Adapters between the core, which speaks the modern revision, and peers with a handshake.
//!
//! Towards clients: `session`, `asking`, `served_tasks` and `downgrade`. Towards servers: `handshake`,
//! `upstream`, `questions`, `parking`, `remote_tasks` and `answer_tasks`.

mod answer_tasks;
mod asking;
mod downgrade;
mod handshake;
mod parking;
mod questions;
mod remote_tasks;
mod served_tasks;
mod session;
mod task_shape;
mod upstream;

pub(crate) use handshake::initialize;
pub(crate) use questions::{Question, Questions};
pub(crate) use session::Session;
pub(crate) use task_shape::related_to;
pub(crate) use upstream::Upstream;
