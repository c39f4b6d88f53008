//! One MCP endpoint in front of many servers. The `toolbus` command runs it.
//!
//! ```no_run
//! # use toolbus_gateway::{Config, Gateway};
//! # async fn demo() -> toolbus::Result<()> {
//! let gateway = Gateway::start(Config::load("toolbus.toml")?);
//! let outcome = gateway.bind(None).await?.serve().await;
//! gateway.stop().await;
//! # outcome }
//! ```

mod catalog;
mod config;
mod gateway;
mod links;
mod metrics;
mod router;
mod subscriptions;
mod upstream;

pub use config::Config;
pub use gateway::Gateway;
pub use upstream::Status;
