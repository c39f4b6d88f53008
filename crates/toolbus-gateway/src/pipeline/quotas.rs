//! Counting calls toward quotas, over all replicas and through restarts.
//!
//! The store counts what has been handed out. A replica takes a small part of what is left at a time, so most
//! calls ask the store nothing and no quota is overdrawn. It gives back what it has not used for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use toolbus::unstable::Replicas;
use toolbus::{Error, Principal, Result};

use crate::config::{Topic, names_of};
use crate::model::{Period, Quota, Refusal, unix_time};
use crate::telemetry::{Change, Event, Telemetry};

/// A replica takes this fraction of what is left, and at most this many calls.
const SHARE: (i64, i64) = (50, 100);
/// How long a spent quota, or a store that has failed, is not asked about again.
const PAUSE: Duration = Duration::from_secs(1);
const STORE_WAIT: Duration = Duration::from_millis(500);
const LIFETIME: Duration = Duration::from_secs(32 * 86_400);

/// The tenant, the principal if it is theirs, and the day on which it is counted.
type Account = (Arc<str>, Option<Principal>, Period, u64);

pub(crate) struct Quotas {
    replicas: Replicas,
    telemetry: Arc<Telemetry>,
    leases: Mutex<HashMap<Account, Arc<tokio::sync::Mutex<Lease>>>>,
}

struct Lease {
    key: String,
    /// Below 0 for the calls that have passed while the store was away.
    left: i64,
    was_used: bool,
    is_announced: bool,
    /// Until when the store is not asked, and whether calls pass meanwhile.
    pause: Option<(Instant, bool)>,
}

impl Quotas {
    pub fn new(replicas: Replicas, telemetry: Arc<Telemetry>) -> Self {
        Self { replicas, telemetry, leases: Mutex::default() }
    }

    fn lease(&self, quota: &Quota, tenant: &Arc<str>, caller: Option<&Principal>) -> Arc<tokio::sync::Mutex<Lease>> {
        let (caller, day) = (caller.filter(|_| quota.is_personal), unix_time().as_secs() / 86_400);
        let new = || {
            let names = json!([**tenant, caller.map(|it| (it.issuer(), it.subject())), quota.period.name(day)]);
            let key = format!("quota:{}", hex::encode(&Sha256::digest(names.to_string())[..16]));
            Arc::new(Lease { key, left: 0, was_used: true, is_announced: false, pause: None }.into())
        };
        self.leases.lock().entry((tenant.clone(), caller.cloned(), quota.period, day)).or_insert_with(new).clone()
    }

    /// Counts a call toward all of the quotas, or toward none.
    pub async fn spend(&self, quotas: &[Quota], tenant: &Arc<str>, caller: Option<&Principal>) -> Result<(), Refusal> {
        let leases = Vec::from_iter(quotas.iter().map(|quota| self.lease(quota, tenant, caller)));
        let mut held = Vec::new();
        for (quota, lease) in quotas.iter().zip(&leases) {
            let mut lease = lease.lock().await;
            lease.was_used = true;
            if lease.left <= 0 && !self.refill(&mut lease, quota).await {
                if !std::mem::replace(&mut lease.is_announced, true) {
                    self.announce(quota, &lease.key, tenant, caller);
                }
                let why = format!("{quota} is used up");
                let advice = format!("{why}, so this call has not run. It starts again {}", quota.period.end());
                return Err(Refusal::new(why, Error::msg(advice)));
            }
            held.push(lease);
        }
        held.iter_mut().for_each(|lease| lease.left -= 1);
        Ok(())
    }

    /// Says whether a call may pass. While the store is away it may, and is counted later.
    async fn refill(&self, lease: &mut Lease, quota: &Quota) -> bool {
        if let Some((_, passes)) = lease.pause.filter(|(until, _)| Instant::now() < *until) {
            return passes;
        }
        let (owed, count) = (-lease.left, quota.count as i64);
        let share =
            |used: i64| owed + ((count - used - owed) / SHARE.0).clamp(1, SHARE.1).min(count - used - owed).max(0);
        let taken = tokio::time::timeout(STORE_WAIT, self.add(&lease.key, share)).await.ok().and_then(Result::ok);
        lease.left += taken.unwrap_or(0);
        let passes = lease.left > 0 || taken.is_none();
        lease.pause = (lease.left <= 0).then(|| (Instant::now() + PAUSE, passes));
        passes
    }

    /// Adds to the count what `amount` makes of it, and returns that.
    async fn add(&self, key: &str, amount: impl Fn(i64) -> i64) -> Result<i64> {
        let mut stored = self.replicas.get(key).await?;
        loop {
            let used = stored.as_deref().and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or(0);
            let (amount, before) = (amount(used), stored);
            if amount == 0 {
                return Ok(0);
            }
            let new = (used + amount).max(0).to_string();
            stored = self.replicas.swap(key, before.as_deref(), Some(new.as_bytes()), LIFETIME).await?;
            if stored == before {
                return Ok(amount);
            }
        }
    }

    /// Gives back what has not been used since the last time or, if `is_last`, all that is left.
    pub async fn settle(&self, is_last: bool) {
        let all = Vec::from_iter(self.leases.lock().values().cloned());
        for lease in all {
            let mut lease = lease.lock().await;
            let (left, is_idle) = (lease.left, !std::mem::take(&mut lease.was_used) || is_last);
            if left != 0 && is_idle {
                match tokio::time::timeout(STORE_WAIT, self.add(&lease.key, |_| -left)).await {
                    Ok(Ok(_)) => lease.left = 0,
                    // It may have been written, and to give it back twice would overdraw the quota.
                    _ => return lease.left = left.min(0),
                }
            }
        }
        self.leases
            .lock()
            .retain(|_, lease| Arc::strong_count(lease) > 1 || lease.try_lock().is_ok_and(|it| it.left != 0));
    }

    fn announce(&self, quota: &Quota, key: &str, tenant: &str, caller: Option<&Principal>) {
        let names = caller.filter(|_| quota.is_personal).map(names_of).unwrap_or_default();
        let who = names.get(1).or(names.first()).map_or(String::new(), |name| format!(" for {name:.100}"));
        let event = Event {
            event: Topic::Quota,
            state: "spent".into(),
            text: format!("In the tenant {tenant}, {quota} is used up{who}. It starts again {}.", quota.period.end()),
            tenant: Some(tenant.into()),
            details: json!({ "principal": names.first(), "calls": quota.count }),
            arguments: None,
        };
        self.telemetry.notifier.tell(Change::Begun { subject: key.into(), about: quota.count.to_string(), event });
    }
}
