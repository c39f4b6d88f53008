//! A look at what passes between a client and its server.

use std::sync::Arc;

pub(crate) type Tap = Arc<dyn Fn(Traffic, &[u8]) + Send + Sync>;

/// What the bytes are that [`ClientBuilder::tap`](super::ClientBuilder::tap) shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// A message to the server.
    Sent,
    /// What the server has sent, before it is parsed.
    Received,
    /// The start of a line on the server's standard output that is not MCP.
    Noise,
    /// A line on the server's standard error.
    Stderr,
}
