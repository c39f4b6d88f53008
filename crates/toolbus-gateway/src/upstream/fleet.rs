//! The servers that are running, whichever config they came from.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;
use toolbus::Limits;

use super::backend::{Backend, Role};
use super::supervisor;
use crate::config::{BackendConfig, BackendId};

pub(crate) struct Fleet {
    pub limits: Limits,
    /// Marks each change of a server's lists or state, and each reload.
    pub changed: watch::Sender<()>,
    members: Mutex<HashMap<BackendId, Replica>>,
    tasks: TaskTracker,
}

/// A server, which runs for as long as anyone besides the fleet holds this.
pub(crate) type Replica = Arc<Supervised>;

pub(crate) struct Supervised {
    backend: Arc<Backend>,
    supervisor: AbortHandle,
}

impl Deref for Supervised {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.supervisor.abort();
    }
}

impl Fleet {
    pub fn new(limits: Limits) -> Self {
        Self { limits, changed: watch::Sender::default(), members: Mutex::default(), tasks: TaskTracker::new() }
    }

    pub fn get(&self, id: BackendId) -> Option<Replica> {
        self.members.lock().get(&id).cloned()
    }

    /// The server with this config. `prepare` sees one that was not running yet.
    pub(super) fn enlist(
        &self,
        upstream: &Arc<str>,
        config: &Arc<BackendConfig>,
        role: Role,
        prepare: impl FnOnce(&mut Backend),
    ) -> Replica {
        let start = || {
            let mut backend = Backend::new(upstream, config.clone(), role.clone(), &self.limits, self.changed.clone());
            prepare(&mut backend);
            let backend = Arc::new(backend);
            let supervisor = self.tasks.spawn(supervisor::run(backend.clone())).abort_handle();
            Arc::new(Supervised { backend, supervisor })
        };
        let replica = self.members.lock().entry(config.id).or_insert_with(start).clone();
        *replica.role.lock() = role;
        replica
    }

    /// Whether a process or a session waits for a caller's answer.
    pub fn has_parked_calls(&self) -> bool {
        self.members.lock().values().any(|replica| !replica.is_stateless() && replica.unfinished.has_questions())
    }

    /// Ends the servers that no config, call, open question or task needs.
    pub fn sweep(&self) {
        let is_done = |replica: &Replica| Arc::strong_count(replica) == 1 && replica.unfinished.is_empty();
        for (_, replica) in self.members.lock().extract_if(|_, replica| is_done(replica)) {
            self.tasks.spawn(close(replica));
        }
    }

    /// Starts no server again. Their processes end with their connections.
    pub fn abandon(&self) {
        self.members.lock().drain().for_each(|(_, replica)| replica.supervisor.abort());
    }

    pub async fn stop(&self) {
        let members = std::mem::take(&mut *self.members.lock());
        join_all(members.into_values().map(close)).await;
        self.tasks.close();
        self.tasks.wait().await;
    }
}

async fn close(replica: Replica) {
    replica.supervisor.abort();
    // It may be running on another thread, and would report the end of the connection as a failure.
    while !replica.supervisor.is_finished() {
        tokio::task::yield_now().await;
    }
    if let Ok(pool) = &replica.pool {
        pool.close().await;
    }
}
