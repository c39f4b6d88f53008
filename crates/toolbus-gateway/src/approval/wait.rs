//! A held call: asking for its approval, waiting for the decision, and using that once.

use std::time::{Duration, SystemTime};

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use toolbus::types::ProgressUpdate;
use toolbus::{Context, Error, Method, Payload, Request, Result};

use super::ledger::{Approval, Status};
use super::shown;
use crate::caller::Found;
use crate::policy::{Demands, Refusal};
use crate::shared::Shared;
use crate::trail::{Failure, Trail};

/// The wait between two looks is a tenth of the time so far, within these bounds.
const LOOKS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// Claims by which a token names its owner, besides the subject.
const NAMES: [&str; 3] = ["email", "preferred_username", "upn"];

/// The approval that a call needs.
pub(crate) struct Wish {
    approval: Approval,
    lifetime: Duration,
    /// Under this key the store has the id of the latest approval for the same caller, tool, arguments
    /// and roles. So a call that is made again, here or in another replica, finds its own.
    key: String,
}

/// An approval that was unused a moment ago.
pub(crate) struct Granted(u64, Approval);

impl Wish {
    pub fn new(Found { upstream, item }: Found, demands: &Demands, request: &Request) -> Result<Self, Failure> {
        let (caller, arguments) = (request.context.principal(), shown::arguments(request)?);
        let (tool, roles) =
            (format!("{}/{}", upstream.name(), item.entry.id), Vec::from_iter(demands.roles.iter().cloned()));
        let bound = json!([caller.map(|it| (it.issuer(), it.tenant(), it.subject())), tool, arguments, roles]);
        let others = caller.into_iter().flat_map(|it| NAMES.iter().filter_map(|name| it.claims().get(*name)?.as_str()));
        let approval = Approval {
            id: String::new(),
            status: Status::Pending,
            arguments: arguments.parse().map_err(Error::from)?,
            tenant: caller.and_then(|it| it.tenant()).map(String::from),
            requester: caller.map(|it| it.subject()).into_iter().chain(others).map(String::from).collect(),
            messages: demands.messages.clone(),
            created: String::new(),
            expires: String::new(),
            decided_by: None,
            reason: None,
            tool,
            roles,
        };
        let key = format!("approval:{}", hex::encode(Sha256::digest(bound.to_string())));
        Ok(Self { approval, lifetime: demands.expires.unwrap_or_default(), key })
    }

    /// The id of the approval that is open for this call, which is asked for now if there is none.
    async fn open(&self, shared: &Shared) -> Result<String> {
        let replicas = shared.tasks.replicas();
        let latest = replicas.get(&self.key).await?;
        if let Some(id) = latest.as_deref().map(String::from_utf8_lossy)
            && shared.approvals.get(&id).await?.is_some_and(|(_, approval)| approval.status != Status::Used)
        {
            return Ok(id.into());
        }
        let (id, now) = (format!("{:012x}", fastrand::u64(..1 << 48)), SystemTime::now());
        let [created, expires] = [now, now + self.lifetime].map(|at| humantime::format_rfc3339_seconds(at).to_string());
        let mut approval = Approval { id, created, expires, ..self.approval.clone() };
        let total = shared.generation.load().config.admin.as_ref().map(|admin| admin.max_approvals).ok_or_else(|| {
            Error::msg("this call needs a second person's approval, which only a running gateway can ask for; call its URL")
        })?;
        let share = approval.tenant.as_ref().map_or(100, |_| shared.fleet.limits.tenant_share.min(100));
        shared.approvals.add(&approval, self.lifetime, (total, total.saturating_mul(share).div_ceil(100))).await?;
        match replicas.swap(&self.key, latest.as_deref(), Some(approval.id.as_bytes()), self.lifetime).await? {
            // The same call was made twice at once, and the other has asked first.
            Some(other) if Some(&other) != latest.as_ref() => {
                approval.status = Status::Used;
                shared.approvals.replace(0, &approval).await.map(|_| String::from_utf8_lossy(&other).into())
            }
            _ => {
                tracing::info!(
                    id = approval.id,
                    tool = approval.tool,
                    tenant = approval.tenant,
                    "a call waits for approval"
                );
                Ok(approval.id)
            }
        }
    }

    /// Waits for the decision: in a task until the approval expires, and otherwise for `input_timeout`.
    pub async fn granted(
        &self,
        shared: &Shared,
        context: &Context,
        is_step: bool,
        trail: &mut Trail<'_>,
    ) -> Result<Granted, Failure> {
        let (began, is_task, mut id) = (Instant::now(), context.task_id().is_some(), self.open(shared).await?);
        let refuse = |reason: String, message: String| Err(Refusal::new(reason, Error::msg(message)).into());
        let (mut looks, roles) = (0.0, self.approval.roles.join(" and "));
        loop {
            trail.note_approval(&id);
            match shared.approvals.get(&id).await {
                Ok(Some((version, approval))) => match approval.status {
                    Status::Approved => return Ok(Granted(version, approval)),
                    Status::Used => (id, looks) = (self.open(shared).await?, looks + 1.0),
                    Status::Denied => {
                        // The caller has been told, and may ask again.
                        let _ =
                            shared.tasks.replicas().swap(&self.key, Some(id.as_bytes()), None, Duration::ZERO).await;
                        let (who, why) = (
                            approval.decided_by.unwrap_or_default(),
                            approval.reason.unwrap_or("no reason was given".into()),
                        );
                        return refuse(
                            format!("{who} has denied it"),
                            format!("{who} has denied this call, so it has not run: {why}"),
                        );
                    }
                    Status::Pending => {}
                },
                Ok(None) => {
                    let within = humantime::format_duration(self.lifetime);
                    return refuse(
                        "its approval has expired".into(),
                        format!("nobody approved this call within {within}, so it has not run"),
                    );
                }
                // The store is away.
                Err(error) if error.retry_after().is_some() => {}
                Err(error) => return Err(error.into()),
            }
            if !is_task && (began.elapsed() >= shared.fleet.limits.input_timeout || shared.is_stopping()) {
                // Another call of a composite would run its other steps again.
                let advice = match is_step {
                    true => "a client that has tasks can wait for longer",
                    false => "make it again with the same arguments to go on waiting",
                };
                let message = format!(
                    "this call has not run, since it still waits for approval {id} by someone with the role {roles}; {advice}"
                );
                return refuse("its approval is still pending".into(), message);
            }
            // A caller's timeout needs renewing, and a task's status does not. It stays below any real progress.
            if !is_task || looks == 0.0 {
                looks += 1.0;
                let update = ProgressUpdate::new(looks / 1e9)
                    .message(format!("waiting for approval {id} by someone with the role {roles}"));
                context.sink().send(Method::Progress, Payload::encode(&update).map_err(Error::from)?).await;
            }
            sleep((began.elapsed() / 10).clamp(LOOKS.0, LOOKS.1)).await;
        }
    }
}

impl Granted {
    pub fn meets(&self, demands: &Demands) -> bool {
        demands.roles.iter().all(|role| self.1.roles.contains(role))
    }

    /// Of all the calls that it fits, one gets it.
    pub async fn spend(&self, shared: &Shared) -> Result<(), Failure> {
        if shared.approvals.replace(self.0, &Approval { status: Status::Used, ..self.1.clone() }).await? {
            return Ok(());
        }
        let message = "another call has used this approval, or it has expired, so this one has not run; make it again to ask for another";
        Err(Refusal::new("its approval was already used", Error::msg(message)).into())
    }
}
