//! The routes by which approvals are listed and decided.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{AdminState, Answer, Params, Refused, answer, nowhere};
use crate::config::{Admin, Config};
use crate::pipeline::{Approval, ApprovalStatus as Status, StoredApproval};
use crate::telemetry::Record;

const MAX_BODY: usize = 8 << 10;

fn is_for(approval: &Approval, admin: &Admin) -> bool {
    admin.has_roles(&approval.roles, approval.tenant.as_deref())
}

pub(crate) fn was_asked_by(approval: &Approval, admin: &Admin) -> bool {
    let is_own = |name: &String| {
        [&admin.name].into_iter().chain(&admin.aliases).any(|own| own.to_lowercase() == name.to_lowercase())
    };
    approval.requester.iter().any(is_own)
}

/// Why they may not approve it. Nobody does so for their own call, or for one that could be.
fn bar(approval: &Approval, admin: &Admin, config: &Config) -> Option<&'static str> {
    let is_by_token = approval.binding.as_ref().map_or(config.has_tokens(), |binding| binding.is_by_token);
    let has_address = approval.requester.iter().any(|name| name.contains('@'));
    if was_asked_by(approval, admin) {
        Some("you have made this call, so someone else must approve it")
    } else if is_by_token && !admin.identities().any(|name| has_address || !name.contains('@')) {
        Some(
            "its caller has signed in by token, and nothing shows that you are someone else; ask an operator to add \
             the subject of your own tokens to your key's `aliases`",
        )
    } else {
        None
    }
}

pub(super) fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route("/approvals", get(list))
        .route("/approvals/{id}", get(show))
        .route("/approvals/{id}/{decision}", post(decide))
        .layer(DefaultBodyLimit::max(MAX_BODY))
}

#[derive(Serialize)]
pub(crate) struct Pending {
    pub approvals: Vec<Approval>,
    pub total: usize,
}

pub(crate) async fn pending(state: &AdminState, admin: &Admin, params: &Params) -> Result<Pending, Refused> {
    let is_wanted = |it: &Approval| {
        let names = it.requester.iter().chain([&it.tool, &it.id]);
        is_for(it, admin) && params.allows("tenant", it.tenant.as_deref()) && params.finds(names)
    };
    let page = params.page()?;
    let (found, total) = state.approvals.pending(page.end(), is_wanted).await?;
    Ok(Pending { approvals: page.of(found).into_iter().map(Approval::shown).collect(), total })
}

async fn find(state: &AdminState, admin: &Admin, id: &str) -> Result<StoredApproval, Refused> {
    let found = state.approvals.get(id).await?.filter(|stored| is_for(&stored.approval, admin));
    let why = "there is no such approval for your roles and tenants; it may have expired";
    found.ok_or_else(|| Refused(StatusCode::NOT_FOUND, why.into()))
}

async fn list(State(state): State<Arc<AdminState>>, admin: Admin, params: Params) -> Answer {
    answer(&pending(&state, &admin, &params).await?)
}

async fn show(State(state): State<Arc<AdminState>>, Path(id): Path<String>, admin: Admin) -> Answer {
    answer(&find(&state, &admin, &id).await?.approval.shown())
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    reason: Option<String>,
}

async fn decide(
    State(state): State<Arc<AdminState>>,
    Path((id, decision)): Path<(String, String)>,
    approver: Admin,
    body: Bytes,
) -> Answer {
    let (status, outcome) = match &*decision {
        "approve" => (Status::Approved, "approved"),
        "deny" => (Status::Denied, "denied"),
        _ => return Err(nowhere()),
    };
    let misshapen =
        |error| Refused(StatusCode::BAD_REQUEST, format!("the body must be empty or {{\"reason\": \"…\"}} ({error})"));
    let Decision { reason } =
        if body.is_empty() { Decision::default() } else { serde_json::from_slice(&body).map_err(misshapen)? };
    state.telemetry.check_room()?;
    let mut stored = find(&state, &approver, &id).await.inspect_err(|Refused(_, why)| {
        let (principal, approval) = (Some(approver.name.clone()), Some(format!("{id:.64}")));
        let mut record = Record { method: "approval", principal, approval, outcome: "refused", ..Record::of(None) };
        record.refuse(why.clone());
        state.telemetry.write(&record);
    })?;
    let (decided, refusal) = loop {
        let decided_by = Some(approver.name.clone());
        let decided = Approval { status, decided_by, reason: reason.clone(), ..stored.approval.clone() };
        let barred = bar(&decided, &approver, &state.current.config()).filter(|_| status == Status::Approved);
        let (code, why) = match (barred, stored.approval.status) {
            (Some(why), _) => (StatusCode::FORBIDDEN, why),
            (_, Status::Pending) if state.approvals.ledger.replace(&stored, &decided).await? => break (decided, None),
            // A retry of its call may just have taken it over.
            (_, Status::Pending) => {
                stored = find(&state, &approver, &id).await?;
                continue;
            }
            (_, Status::Withdrawn) => {
                (StatusCode::CONFLICT, "it was withdrawn, since its call was cancelled or has changed")
            }
            _ => (StatusCode::CONFLICT, "it has already been decided"),
        };
        break (decided, Some(Refused(code, why.into())));
    };
    let Approval { id, tool, tenant, .. } = stored.approval;
    let (principal, name, approval) = (Some(approver.name.clone()), Some(tool), Some(id));
    let mut record =
        Record { method: "approval", principal, tenant, name, approval, reason, outcome, ..Record::of(None) };
    if let Some(Refused(_, why)) = &refusal {
        record.refuse(why.clone());
        record.outcome = "refused";
    }
    state.telemetry.write(&record);
    refusal.map_or_else(|| answer(&decided.shown()), Err)
}
