//! The routes by which approvals are listed and decided.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use http::StatusCode;
use serde::Deserialize;

use super::ledger::{Approval, Status};
use crate::admin::{Admin, Answer, Desk, Refused, answer, nowhere};
use crate::audit::Record;
use crate::shared::Shared;

/// The most approvals in a list.
const LISTED: usize = 200;
const MAX_BODY: usize = 8 << 10;

impl Approval {
    fn is_for(&self, admin: &Admin) -> bool {
        self.roles.iter().all(|role| admin.roles.contains(role)) && admin.sees(self.tenant.as_deref())
    }

    pub fn was_asked_by(&self, admin: &Admin) -> bool {
        let is_own = |name: &String| {
            [&admin.name].into_iter().chain(&admin.aliases).any(|own| own.to_lowercase() == name.to_lowercase())
        };
        self.requester.iter().any(is_own)
    }
}

pub(crate) fn routes() -> Router<Arc<Desk>> {
    Router::new()
        .route("/approvals", get(list))
        .route("/approvals/{id}", get(show))
        .route("/approvals/{id}/{decision}", post(decide))
        .layer(DefaultBodyLimit::max(MAX_BODY))
}

pub(crate) async fn pending(shared: &Shared, admin: &Admin) -> toolbus::Result<Vec<Approval>> {
    shared.approvals.find(LISTED, |it| it.status == Status::Pending && it.is_for(admin)).await
}

async fn find(shared: &Shared, admin: &Admin, id: &str) -> Result<(u64, Approval), Refused> {
    let found = shared.approvals.get(id).await?.filter(|(_, approval)| approval.is_for(admin));
    let why = "there is no such approval for your roles and tenants; it may have expired";
    found.ok_or_else(|| Refused(StatusCode::NOT_FOUND, why.into()))
}

async fn list(State(desk): State<Arc<Desk>>, admin: Admin) -> Answer {
    answer(&HashMap::from([("approvals", pending(&desk.shared, &admin).await?)]))
}

async fn show(State(desk): State<Arc<Desk>>, Path(id): Path<String>, admin: Admin) -> Answer {
    answer(&find(&desk.shared, &admin, &id).await?.1)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    reason: Option<String>,
}

async fn decide(
    State(desk): State<Arc<Desk>>,
    Path((id, decision)): Path<(String, String)>,
    approver: Admin,
    body: Bytes,
) -> Answer {
    let shared = &desk.shared;
    let (status, outcome) = match &*decision {
        "approve" => (Status::Approved, "approved"),
        "deny" => (Status::Denied, "denied"),
        _ => return Err(nowhere()),
    };
    let misshapen =
        |error| Refused(StatusCode::BAD_REQUEST, format!("the body must be empty or {{\"reason\": \"…\"}} ({error})"));
    let Decision { reason } =
        if body.is_empty() { Decision::default() } else { serde_json::from_slice(&body).map_err(misshapen)? };
    let audit = shared.generation.load().audit.clone();
    audit.as_ref().map_or(Ok(()), |audit| audit.check_room()).map_err(|refusal| refusal.error)?;
    let (version, approval) = find(shared, &approver, &id).await.inspect_err(|Refused(_, why)| {
        let (principal, approval) = (Some(approver.name.clone()), Some(format!("{id:.64}")));
        let mut record = Record { method: "approval", principal, approval, outcome: "refused", ..Record::of(None) };
        record.refuse(why.clone());
        audit.iter().for_each(|audit| audit.write(&record));
    })?;
    let decided =
        Approval { status, decided_by: Some(approver.name.clone()), reason: reason.clone(), ..approval.clone() };
    let refusal = if status == Status::Approved && approval.was_asked_by(&approver) {
        Some(Refused(StatusCode::FORBIDDEN, "you have made this call, so someone else must approve it".into()))
    } else if approval.status != Status::Pending || !shared.approvals.replace(version, &decided).await? {
        Some(Refused(StatusCode::CONFLICT, "it has already been decided".into()))
    } else {
        None
    };
    let Approval { id, tool, tenant, .. } = approval;
    let (principal, name, approval) = (Some(approver.name.clone()), Some(tool), Some(id));
    let mut record =
        Record { method: "approval", principal, tenant, name, approval, reason, outcome, ..Record::of(None) };
    if let Some(Refused(_, why)) = &refusal {
        record.refuse(why.clone());
        record.outcome = "refused";
    }
    audit.iter().for_each(|audit| audit.write(&record));
    refusal.map_or_else(|| answer(&decided), Err)
}
