//! One MCP endpoint in front of many servers, for many tenants. The `toolbus` command runs it.
//!
//! ```no_run
//! # use toolbus_gateway::{Config, Gateway};
//! # async fn demo() -> toolbus::Result<()> {
//! let mut gateway = Gateway::start(Config::load("toolbus.toml")?).await?;
//! gateway.watch()?;
//! let outcome = gateway.bind(None).await?.serve().await;
//! gateway.stop().await;
//! # outcome }
//! ```

mod admin;
mod approval;
mod audit;
mod call;
mod caller;
mod catalog;
mod composite;
mod config;
mod console;
mod door;
mod explain;
mod gateway;
mod generation;
mod links;
mod local;
mod metrics;
mod pins;
mod policy;
mod registry;
mod reload;
mod rounds;
mod route;
mod router;
mod search;
mod shared;
mod subscriptions;
mod tasks;
mod trail;
mod upstream;

pub use config::{Config, Findings};
pub use explain::{Explanation, explain};
pub use gateway::Gateway;
pub use pins::{Pinning, pin};
pub use upstream::Status;
