//! The connections to PostgreSQL, and whose turn it is on them.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;
use toolbus_core::{Error, Result};

use super::hosts::{Failure, Hosts};

/// How long PostgreSQL gets to answer, and how long a request waits for its turn.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// New tasks take turns in the database, where more would only wait and hold a connection each.
const NEW_TASKS: usize = 2;

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Priority {
    /// It keeps a lease or checks the link. One connection is kept for these, so that no flood of calls delays them.
    Vital,
    Usual,
    NewTask,
}

pub(super) struct Pool {
    connections: managed::Pool<Connector>,
    usual: Semaphore,
    new_tasks: Semaphore,
}

pub(super) struct Connector(Arc<Hosts>);

pub(super) struct Connection {
    pub client: Client,
    /// Whether it runs a statement, for which nobody may be waiting any more.
    is_busy: bool,
    hosts: Arc<Hosts>,
    _driver: AbortOnDropHandle<()>,
}

impl Drop for Connection {
    /// A server's process that waits for a lock or a standby does not notice that its client has gone, and would stay.
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.is_busy, tokio::runtime::Handle::try_current()) {
            let (token, tls) = (self.client.cancel_token(), self.hosts.tls.clone());
            runtime.spawn(async move { timeout(TIMEOUT, token.cancel_query(tls)).await });
        }
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let (client, driver) = self.0.connect().await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) }));
        Ok(Connection { client, is_busy: false, hosts: self.0.clone(), _driver: driver })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.is_busy {
            connection.is_busy =
                !matches!(timeout(TIMEOUT / 10, connection.client.check_connection()).await, Ok(Ok(())));
        }
        if connection.is_busy || connection.client.is_closed() {
            Err(RecycleError::message("it is of no use"))
        } else {
            Ok(())
        }
    }
}

impl Pool {
    pub fn new(hosts: Arc<Hosts>, size: usize) -> Result<Self> {
        let connections = managed::Pool::builder(Connector(hosts)).max_size(size).build()?;
        Ok(Self { connections, usual: Semaphore::new(size - 1), new_tasks: Semaphore::new(NEW_TASKS) })
    }

    pub async fn take(&self) -> Result<Object<Connector>> {
        let connections = self.connections.clone();
        let mut taking = Box::pin(async move { connections.get().await });
        // A new connection gets a task of its own, so that it is made even if each caller gives up waiting for it.
        let taken = match (&mut taking).now_or_never() {
            Some(taken) => taken,
            None => tokio::spawn(taking).await?,
        };
        taken.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => self.connections.manager().0.unavailable(other),
        })
    }

    /// One round trip, with no prepared statement, so that it works behind any pooler.
    pub async fn query(
        &self,
        priority: Priority,
        query: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Failure> {
        let hosts = &self.connections.manager().0;
        // One slow statement says little about the server, unless it is one that is always quick.
        let late = |why| Failure { error: hosts.unavailable(why), is_lost: priority == Priority::Vital };
        let turn = async {
            let first = if priority == Priority::NewTask { self.new_tasks.acquire().await.ok() } else { None };
            (first, if priority == Priority::Vital { None } else { self.usual.acquire().await.ok() })
        };
        let _turn = timeout(TIMEOUT, turn).await.map_err(|_| late("all connections are busy; raise `pool_size`"))?;
        let mut connection = self.take().await.map_err(|error| Failure { error, is_lost: true })?;
        connection.is_busy = true;
        let Ok(rows) = timeout(TIMEOUT, connection.client.query_typed(query, parameters)).await else {
            drop(Object::take(connection));
            return Err(late("no answer in 5s"));
        };
        connection.is_busy = false;
        rows.map_err(|error| hosts.failed(&error))
    }

    pub async fn setting(&self, name: &str) -> Result<String> {
        let rows = self.query(Priority::Vital, "SELECT current_setting($1)", &[(&name, Type::TEXT)]).await;
        Ok(rows.map_err(|failure| failure.error)?[0].try_get(0)?)
    }
}
