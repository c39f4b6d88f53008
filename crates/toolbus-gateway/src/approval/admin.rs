//! The admin API, on a listener and with keys of its own.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use toolbus::auth::bearer;
use toolbus::{Error, Json};

use super::ledger::{Approval, Status};
use crate::audit::Record;
use crate::policy::{Glob, KeyDigest};
use crate::shared::Shared;

/// The most approvals in a list.
const LISTED: usize = 200;
const MAX_BODY: usize = 8 << 10;

pub(crate) struct AdminConfig {
    pub listen: String,
    pub max_approvals: usize,
    pub keys: HashMap<KeyDigest, Arc<Approver>>,
}

pub(crate) struct Approver {
    pub name: String,
    /// Other names under which the same person calls tools.
    pub aliases: Vec<String>,
    pub roles: Vec<String>,
    /// If it is empty, they decide for all.
    pub tenants: Vec<Glob>,
}

impl Approver {
    fn sees(&self, approval: &Approval) -> bool {
        let tenant = approval.tenant.as_deref().unwrap_or_default();
        approval.roles.iter().all(|role| self.roles.contains(role))
            && (self.tenants.is_empty() || self.tenants.iter().any(|glob| glob.matches(tenant)))
    }

    fn has_asked(&self, approval: &Approval) -> bool {
        let is_own = |name: &String| {
            [&self.name].into_iter().chain(&self.aliases).any(|own| own.to_lowercase() == name.to_lowercase())
        };
        approval.requester.iter().any(is_own)
    }
}

struct Refused(StatusCode, String);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, [(CONTENT_TYPE, "application/json")], json!({ "error": self.1 }).to_string())
            .into_response()
    }
}

type Answer = Result<Response, Refused>;

fn answer(value: &impl Serialize) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], Json::encode(value).map_err(Error::from)?.to_string()).into_response())
}

pub(crate) async fn serve(shared: Arc<Shared>, socket: TcpListener) {
    let routes = Router::new()
        .route("/approvals", get(list))
        .route("/approvals/{id}", get(show))
        .route("/approvals/{id}/{decision}", post(decide))
        .fallback(async || nowhere())
        .layer(DefaultBodyLimit::max(MAX_BODY));
    // It goes on after any error.
    let _ = axum::serve(socket, routes.with_state(shared)).await;
}

fn nowhere() -> Refused {
    Refused(StatusCode::NOT_FOUND, "the routes are GET /approvals[/ID] and POST /approvals/ID/approve or /deny".into())
}

fn identify(shared: &Shared, headers: &HeaderMap) -> Result<Arc<Approver>, Refused> {
    let generation = shared.generation.load();
    let known = || {
        generation.config.admin.as_ref()?.keys.get::<KeyDigest>(&Sha256::digest(bearer(headers).ok()?).into()).cloned()
    };
    known().ok_or_else(|| {
        let mut record = Record { method: "authenticate", outcome: "unauthorized", ..Record::of(None) };
        record.refuse("it is not a key of the admin API".into());
        generation.audit.iter().for_each(|audit| audit.write(&record));
        Refused(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer` and one of the keys under `[admin.keys]`".into(),
        )
    })
}

async fn find(shared: &Shared, approver: &Approver, id: &str) -> Result<(u64, Approval), Refused> {
    let found = shared.approvals.get(id).await?.filter(|(_, approval)| approver.sees(approval));
    found.ok_or_else(|| {
        Refused(
            StatusCode::NOT_FOUND,
            "there is no such approval for your roles and tenants; it may have expired".into(),
        )
    })
}

async fn list(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Answer {
    let approver = identify(&shared, &headers)?;
    let pending = shared.approvals.find(LISTED, |it| it.status == Status::Pending && approver.sees(it)).await?;
    answer(&HashMap::from([("approvals", pending)]))
}

async fn show(State(shared): State<Arc<Shared>>, Path(id): Path<String>, headers: HeaderMap) -> Answer {
    answer(&find(&shared, &*identify(&shared, &headers)?, &id).await?.1)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    reason: Option<String>,
}

async fn decide(
    State(shared): State<Arc<Shared>>,
    Path((id, decision)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    let approver = identify(&shared, &headers)?;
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
    let (version, approval) = find(&shared, &approver, &id).await?;
    let decided =
        Approval { status, decided_by: Some(approver.name.clone()), reason: reason.clone(), ..approval.clone() };
    let refusal = if status == Status::Approved && approver.has_asked(&approval) {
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
