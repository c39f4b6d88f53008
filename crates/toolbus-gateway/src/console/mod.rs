//! The console: its files, and the routes that only its pages use.

mod activity;
mod catalog;
mod tasks;
mod trial;
mod upstreams;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, State};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde_json::json;
use sha2::{Digest, Sha256};
use toolbus::Principal;

pub(crate) use self::activity::{Activity, Watched};
pub(crate) use self::tasks::RemoteTasks;
use crate::admin::{Admin, Answer, Desk, Pass, Refused, answer};
use crate::shared::Shared;

/// Of an operator, as a caller and in the audit log.
const ISSUER: &str = "toolbus console";

macro_rules! files {
    ($($name:literal)*) => { [$((concat!("/console/", $name), include_str!(concat!("web/", $name)))),*] };
}

const FILES: [(&str, &str); 14] = files![
    "api.js" "approvals.js" "calls.js" "catalog.js" "chart.js" "dom.js" "form.js" "logo.svg" "main.js" "style.css"
    "tasks.js" "trace.js" "trial.js" "upstreams.js"
];

pub(crate) fn routes() -> Router<Arc<Desk>> {
    let file = |path: &str, text: &'static str| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        get(async move || ([(CONTENT_TYPE, media_type)], text))
    };
    let files = FILES.into_iter().chain([("/", include_str!("web/index.html"))]);
    files
        .fold(Router::new(), |routes, (path, text)| routes.route(path, file(path, text)))
        .route("/console/enter", post(enter))
        .route("/console/session", get(session))
        .route("/console/catalog", get(catalog::tools))
        .route("/console/approvals", get(catalog::approvals))
        .route("/console/upstreams", get(upstreams::list))
        .route("/console/calls", get(activity::calls))
        .route("/console/tasks", get(tasks::list))
        .route("/console/cancel", post(tasks::cancel))
        .route("/console/trial", post(trial::send))
}

/// An admin who may use all of the console, and the query of their request.
struct Operator(Admin, HashMap<String, String>);

impl FromRequestParts<Arc<Desk>> for Operator {
    type Rejection = Refused;

    async fn from_request_parts(request: &mut Parts, desk: &Arc<Desk>) -> Result<Self, Refused> {
        let admin = Admin::from_request_parts(request, desk).await?;
        if !admin.is_operator {
            return Err(Refused(
                StatusCode::FORBIDDEN,
                "this key only approves calls; give it `operator = true`".into(),
            ));
        }
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(admin, query.into_owned().filter(|(_, value)| !value.is_empty()).collect()))
    }
}

impl Operator {
    fn param(&self, name: &str) -> Option<&str> {
        self.1.get(name).map(String::as_str)
    }

    /// Who they are as a caller, in the tenant that the request names.
    fn principal(&self, shared: &Shared) -> Result<Principal, Refused> {
        let (admin, tenant) = (&self.0, self.param("tenant"));
        if !admin.sees(tenant) {
            return Err(Refused(StatusCode::FORBIDDEN, "this key is for other tenants".into()));
        }
        let principal = match shared.generation.load().config.tenants.as_ref().zip(tenant) {
            Some((tenants, tenant)) => tenants.visitor(&admin.name, tenant)?,
            None => Principal::new(&admin.name),
        };
        // So that they never share a process or a task with a caller of the same name.
        Ok(principal.issued_by(ISSUER))
    }
}

async fn enter(State(desk): State<Arc<Desk>>, link: Bytes) -> Answer {
    let mut pass = desk.pass.lock();
    if !matches!(*pass, Pass::Link(digest) if digest == *Sha256::digest(link)) {
        let why =
            "this link works once, and has been used or is from an earlier start; restart the gateway for a new one";
        return Err(Refused(StatusCode::UNAUTHORIZED, why.into()));
    }
    let key;
    (key, *pass) = Pass::draw(Pass::Key)?;
    answer(&json!({ "key": key }))
}

async fn session(State(desk): State<Arc<Desk>>, admin: Admin) -> Answer {
    let config = &desk.shared.generation.load().config;
    let seen = |all: &'_ crate::policy::Tenants| {
        Vec::from_iter(all.all.iter().map(|tenant| tenant.name.to_string()).filter(|name| admin.sees(Some(name))))
    };
    answer(&json!({
        "name": admin.name,
        "roles": admin.roles,
        "is_operator": admin.is_operator,
        "sees_all": admin.tenants.is_empty(),
        "tenants": config.tenants.as_ref().filter(|_| admin.is_operator).map(seen),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
