//! Renewing this process's leases, and dealing with the tasks of workers that were lost.

use std::sync::Weak;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::LOST;
use super::{Engine, Tasks};
use crate::store::Lease;
use crate::{Error, ErrorKind, Result};

/// How many tasks are renewed in one request, and recovered in one turn.
const BATCH: usize = 1000;

pub(super) async fn run(engine: Weak<Engine>, lease: Duration) {
    // After a break of the store every lease has lapsed, and the workers that live get time to renew.
    let mut reached_since = Instant::now();
    loop {
        sleep(lease / 8).await;
        let Some(tasks) = engine.upgrade().map(Tasks) else { return };
        let (began, is_stopping) =
            (Instant::now(), tasks.0.endpoint.get().is_none_or(|(_, shutdown, _)| shutdown.has_begun()));
        let lapsed = async {
            tasks.renew(lease).await?;
            tasks.replicas().store().lapsed(tasks.replicas().name(), BATCH).await
        };
        match lapsed.await {
            Ok(lapsed) if began.elapsed() < lease / 2 => {
                if reached_since.elapsed() >= lease / 2 && !is_stopping {
                    // Recovery must not keep this process from renewing.
                    let _ = tokio::time::timeout(lease / 4, tasks.recover_all(lapsed)).await;
                }
            }
            _ => reached_since = Instant::now(),
        }
    }
}

impl Tasks {
    async fn renew(&self, length: Duration) -> Result<()> {
        let workers = Vec::from_iter(self.0.workers.lock().iter().map(|(key, stop)| (key.clone(), stop.clone())));
        for batch in workers.chunks(BATCH) {
            let leases =
                batch.iter().map(|((id, holder), _)| (id.clone(), Lease { holder: *holder, length })).collect();
            let renewed = self.replicas().store().renew(leases).await?;
            batch.iter().zip(renewed).filter(|(_, is_renewed)| !is_renewed).for_each(|((_, stop), _)| stop.cancel());
        }
        Ok(())
    }

    async fn recover_all(&self, lapsed: Vec<(String, u64)>) {
        for (id, version) in lapsed {
            // A task of its own, so that a task which was taken over is also started.
            let recovery = tokio::spawn(self.clone().recover(id, version));
            if let Ok(Err(error)) = recovery.await {
                tracing::debug!("cannot recover a task: {error:#}");
            }
        }
    }

    /// If the task has another version by now, its worker lives or another replica was quicker.
    async fn recover(self, id: String, version: u64) -> Result<()> {
        let Some((_, mut record)) = self.load(&id).await?.filter(|(now, _)| *now == version) else { return Ok(()) };
        record.losses += usize::from(!record.is_idle);
        let why = match record.is_repeatable {
            _ if record.is_idle => None,
            true if record.losses < self.limits().max_task_attempts => None,
            true => {
                Some(format!("that has happened {} times, which is the limit (`max_task_attempts`)", record.losses))
            }
            false => Some("it may have taken effect, and is not idempotent, so it was not run again".into()),
        };
        match why {
            Some(why) => record.end(Err(Error::new(ErrorKind::Internal, format!("{LOST}; {why}")))),
            None => record.hand_over(),
        }
        let fate = if record.holder.is_some() { "runs again" } else { "has failed" };
        if self.save_and_run(&id, version, record, None).await? {
            tracing::warn!("a task has lost its worker, and {fate}");
        }
        Ok(())
    }
}
