//! What outlives a config.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use toolbus::server::Shutdown;
use toolbus::toolkit::{Replicas, Sealer, Service, Tasks};
use toolbus::{Principal, Result};

use crate::Config;
use crate::approval::Ledger;
use crate::audit::Audit;
use crate::caller::Caller;
use crate::catalog::discovery;
use crate::console::{Activity, RemoteTasks};
use crate::generation::Generation;
use crate::links::Links;
use crate::metrics::Metrics;
use crate::policy::Meters;
use crate::registry::{self, Findings};
use crate::route::Arrivals;
use crate::upstream::Fleet;

/// How often servers that a reload has retired are looked at.
const SWEEP: Duration = Duration::from_millis(250);

/// The most of `startup_wait` that the start spends on a registry.
const SURVEY: Duration = Duration::from_secs(5);

pub(crate) struct Shared {
    pub generation: ArcSwap<Generation>,
    pub reloaded: watch::Sender<()>,
    pub fleet: Fleet,
    pub meters: Meters,
    pub metrics: Metrics,
    pub links: Links,
    pub tasks: Tasks,
    pub approvals: Ledger,
    pub found: Findings,
    pub activity: Activity,
    pub remote_tasks: RemoteTasks,
    /// Its time, and why it was refused.
    pub last_reload: Mutex<Option<(String, Option<String>)>>,
    /// The endpoint's.
    pub shutdown: OnceLock<Shutdown>,
    /// How other replicas reach this one's servers.
    pub service: Option<Service>,
    was_ready: AtomicBool,
}

impl Shared {
    pub async fn start(config: Config) -> Result<Arc<Self>> {
        let (store, name) = (config.open_store().await?, discovery::identity().name);
        let (approvals, found) = (Ledger(store.clone()), Findings::default());
        let _ = tokio::time::timeout(config.startup_wait.min(SURVEY), registry::survey(&config, &found)).await;
        let tasks = Tasks::new(Replicas::join(&name, store, config.secret.as_ref(), config.limits.clone()).await);
        let (fleet, metrics) = (Fleet::new(config.limits.clone()), Metrics::new());
        let audit = config.audit.as_ref().map(|audit| Audit::open(audit, metrics.audit_dropped.clone())).transpose()?;
        let generation = ArcSwap::from_pointee(Generation::new(config.into(), &found.borrow(), audit, &fleet, None));
        let (reloaded, meters, was_ready, activity, remote_tasks, last_reload) = Default::default();
        Ok(Arc::new_cyclic(|own| {
            let service = tasks.replicas().serve(Arc::new(Arrivals(own.clone())));
            Self {
                generation,
                reloaded,
                fleet,
                meters,
                metrics,
                links: Links::new(),
                tasks,
                approvals,
                found,
                activity,
                remote_tasks,
                last_reload,
                shutdown: OnceLock::new(),
                service,
                was_ready,
            }
        }))
    }

    pub fn is_stopping(&self) -> bool {
        self.shutdown.get().is_some_and(Shutdown::has_begun)
    }

    pub fn sealer(&self) -> &Sealer {
        self.tasks.replicas().sealer()
    }

    /// Waits until no answer that comes by way of another replica is awaited or being worked on.
    pub async fn answered(&self) {
        while self.service.as_ref().is_some_and(|service| self.fleet.has_parked_calls() || !service.is_idle()) {
            tokio::time::sleep(SWEEP / 10).await;
        }
    }

    pub fn caller(&self, principal: Option<&Principal>) -> Caller {
        Caller::new(self.generation.load_full(), principal)
    }

    /// Whether the first loads are over. An upstream that a reload adds does not take that back.
    pub fn is_ready(&self) -> bool {
        let has_started = || !self.generation.load().upstreams.iter().any(|upstream| upstream.status().is_starting());
        if !self.was_ready.load(Ordering::Relaxed) && has_started() {
            self.was_ready.store(true, Ordering::Relaxed);
        }
        self.was_ready.load(Ordering::Relaxed)
    }

    /// Reviews each change of the lists, and ends the servers that have drained.
    pub async fn keep_house(self: Arc<Self>) {
        let mut changed = self.fleet.changed.subscribe();
        changed.mark_changed();
        loop {
            if tokio::time::timeout(SWEEP, changed.changed()).await.is_ok() {
                self.generation.load().review();
                self.is_ready();
                // Changes come in bursts, and one review covers them all.
                tokio::time::sleep(SWEEP / 10).await;
            }
            self.fleet.sweep();
        }
    }
}
