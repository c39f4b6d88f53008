//! MCP over HTTP. Depend on the `toolbus` crate, which re-exports it.
//!
//! Both sides speak Streamable HTTP in its stateless form and in its form with sessions, and the
//! HTTP+SSE transport of 2024-11-05.
#![cfg(any(feature = "client", feature = "server"))]

mod body;
#[cfg(feature = "client")]
mod client;
mod cohort;
mod headers;
#[cfg(feature = "server")]
mod server;
#[cfg(any(feature = "client", feature = "tls"))]
mod tls;

#[cfg(feature = "web")]
pub use client::WebClient;
#[cfg(feature = "client")]
pub use client::{Auth, Authorizer, Fetched, Http, Refused};
#[cfg(feature = "tls")]
pub use server::Tls;
#[cfg(feature = "server")]
pub use server::{Authenticator, Body, Challenge, HttpServer, Listener};
