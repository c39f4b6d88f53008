//! Making a PostgreSQL ready for use, and looking after it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use toolbus_core::{Error, Result};

use super::hosts::{Failure, Hosts};
use super::pool::{Pool, Priority};
use super::{schema, tls};
use crate::link::Remote;
use crate::location::{Location, fault};
use crate::newer;

pub(super) const FORM: &str = "postgres://USER[:PASSWORD]@HOST[:PORT][,HOST[:PORT]…]/DATABASE[?OPTION=VALUE&…]";
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(60);
const POOL_SIZE: usize = 10;
const SWEEP: Duration = Duration::from_secs(2);

pub(super) struct Server {
    pub hosts: Arc<Hosts>,
    /// For the connection that listens, which a pooler must not share.
    pub direct: Arc<Hosts>,
    pool_size: usize,
}

impl Server {
    pub fn new(mut location: Location<'_>) -> Result<Self> {
        let tls = tls::read(&mut location)?;
        let pool_size = location.options.remove("pool_size").map_or(Some(POOL_SIZE), |size| size.parse().ok());
        let pool_size = pool_size.filter(|size| (2..=1000).contains(size));
        let pool_size = pool_size.ok_or_else(|| fault("the store's `pool_size` must be a number from 2 to 1000"))?;
        let direct = location.options.remove("direct");
        let hosts = Arc::new(Hosts::new(&location, None, tls.clone())?);
        let direct = direct.map(|others| Hosts::new(&location, Some(&others), tls)).transpose()?;
        Ok(Self { direct: direct.map_or_else(|| hosts.clone(), Arc::new), hosts, pool_size })
    }
}

impl Remote for Server {
    type Connection = Pool;

    fn name(&self) -> &str {
        &self.hosts.name
    }

    async fn connect(&self) -> Result<Pool> {
        let pool = Pool::new(self.hosts.clone(), self.pool_size)?;
        // The functions read after they have locked, and must then see what others have committed.
        if pool.setting("default_transaction_isolation").await? != "read committed" {
            let advice = "run ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'";
            return Err(fault(format!(
                "{} starts transactions with an isolation level that toolbus cannot use; {advice}",
                self.name()
            )));
        }
        let format = timeout(MIGRATION_TIMEOUT, schema::migrate(&mut pool.take().await?.client)).await;
        let format = format.map_err(|_| self.hosts.unavailable("its migration takes over a minute"))?;
        match format.map_err(|error| self.hosts.failed(&error).error)? {
            schema::FORMAT => Ok(pool),
            format => Err(newer(self.name(), format, schema::FORMAT)),
        }
    }

    async fn review(&self, pool: &Pool) {
        for name in ["fsync", "synchronous_commit"] {
            if pool.setting(name).await.is_ok_and(|value| value == "off") {
                tracing::warn!("{} loses recent tasks when it crashes; set `{name} = on`", self.name());
            }
        }
    }

    async fn tend(&self, pool: &Pool) -> Error {
        loop {
            tokio::time::sleep(SWEEP).await;
            match pool.query(Priority::Vital, "SELECT toolbus_sweep()", &[]).await {
                Err(Failure { error, is_lost: true }) => return error,
                Err(Failure { error, .. }) => tracing::warn!("{error}"),
                Ok(_) => {}
            }
        }
    }
}
