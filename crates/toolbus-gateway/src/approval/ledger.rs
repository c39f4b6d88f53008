//! Approvals in the store. Each is kept as a task that nobody works on, which gives it a version, an
//! expiry, a cap and a place in a list.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use toolbus::store::{NewTask, Store};
use toolbus::{Error, ErrorKind, Json, Result};

const SCOPE: &str = "toolbus approvals";
const FORMAT: u32 = 1;
const PAGE: usize = 100;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Pending,
    Approved,
    Denied,
    /// Its call has been sent.
    Used,
}

/// This is also what the admin API shows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub id: String,
    pub status: Status,
    /// As "upstream/name".
    pub tool: String,
    pub arguments: Json,
    pub tenant: Option<String>,
    /// The caller's subject, and then the other names that their token has for them.
    pub requester: Vec<String>,
    pub roles: Vec<String>,
    pub messages: Vec<String>,
    pub created: String,
    pub expires: String,
    pub decided_by: Option<String>,
    pub reason: Option<String>,
}

pub(crate) struct Ledger(pub Arc<dyn Store>);

fn unavailable(_: Error) -> Error {
    Error::overloaded("the gateway's store is unavailable (its log has the details)", Duration::from_secs(1))
}

fn encode(approval: &Approval) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&(FORMAT, approval))?)
}

impl Ledger {
    /// `caps` are the most approvals in all, and of this one's tenant.
    pub(super) async fn add(&self, approval: &Approval, lifetime: Duration, caps: (usize, usize)) -> Result<()> {
        let mut row = NewTask::default();
        (row.id, row.scope, row.owner) = (format!("approval-{}", approval.id), SCOPE.into(), SCOPE.into());
        (row.tenant, row.state, row.lifetime) =
            (approval.tenant.clone().unwrap_or_default(), encode(approval)?, lifetime);
        (row.max_tasks, row.max_of_tenant) = caps;
        let full = "there are too many approvals that have not expired; raise `max_approvals` or `tenant_share`, or lower `expires`";
        self.0.create(row).await.map_err(unavailable)?.map_or(Ok(()), |_| Err(Error::new(ErrorKind::Limit, full)))
    }

    /// With its version.
    pub(super) async fn get(&self, id: &str) -> Result<Option<(u64, Approval)>> {
        let Some((version, state)) = self.0.load(&format!("approval-{id}")).await.map_err(unavailable)? else {
            return Ok(None);
        };
        match serde_json::from_slice(&state) {
            Ok((FORMAT, approval)) => Ok(Some((version, approval))),
            _ => Err(Error::new(ErrorKind::Internal, "the approval was stored by a newer toolbus; upgrade this one")),
        }
    }

    /// Says whether it still had this version.
    pub(super) async fn replace(&self, version: u64, approval: &Approval) -> Result<bool> {
        self.0.save(&format!("approval-{}", approval.id), version, encode(approval)?, None).await.map_err(unavailable)
    }

    /// Up to `limit` for which `wanted` holds, those that expire first.
    pub(super) async fn find(&self, limit: usize, wanted: impl Fn(&Approval) -> bool) -> Result<Vec<Approval>> {
        let (mut found, mut after) = (Vec::new(), None);
        while found.len() < limit {
            let mut rows = self.0.list(SCOPE, after.as_deref(), PAGE).await.map_err(unavailable)?;
            let page =
                try_join_all(Vec::from_iter(rows.iter().map(|row| self.get(row.trim_start_matches("approval-")))))
                    .await?;
            found.extend(page.into_iter().flatten().map(|(_, approval)| approval).filter(&wanted));
            after = rows.pop();
            if after.is_none() {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }
}
