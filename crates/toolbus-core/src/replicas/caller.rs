//! A request's caller and context, written down for another process.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use toolbus_protocol::Json;
use toolbus_protocol::types::{LogLevel, Map};

use crate::context::Carried;
use crate::{Context, Principal, Session, Snapshot};

/// What a transport has verified and seen of a caller.
#[doc(hidden)]
#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    principal: Option<Verified>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, Vec<u8>)>,
}

toolbus_protocol::opaque_debug!(Caller);

#[derive(Clone, Serialize, Deserialize)]
struct Verified {
    issuer: Option<String>,
    subject: String,
    tenant: Option<String>,
    scopes: Vec<String>,
    claims: Map,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    credential: Option<String>,
}

impl Caller {
    /// It holds credentials, so it must be sealed.
    pub fn new(principal: Option<&Principal>, headers: Option<&HeaderMap>) -> Self {
        let principal = principal.map(|it| Verified {
            issuer: it.issuer().map(String::from),
            subject: it.subject().into(),
            tenant: it.tenant().map(String::from),
            scopes: it.scopes().map(String::from).collect(),
            claims: it.claims().clone(),
            token: it.token().map(String::from),
            credential: it.credential_id().map(String::from),
        });
        let headers = headers.into_iter().flatten().map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        Self { principal, headers: headers.collect() }
    }

    /// Who it is.
    pub fn principal(&self) -> Option<Principal> {
        let Verified { issuer, subject, tenant, scopes, claims, token, credential } = self.principal.as_ref()?;
        let mut principal =
            Principal::new(subject).with_scopes(scopes.iter().map(String::as_str)).with_claims(claims.clone());
        principal = issuer.as_deref().into_iter().fold(principal, Principal::issued_by);
        principal = tenant.as_deref().into_iter().fold(principal, Principal::in_tenant);
        principal = credential.as_deref().into_iter().fold(principal, Principal::with_credential_id);
        Some(token.as_deref().into_iter().fold(principal, Principal::with_token))
    }

    /// The headers of their request.
    pub fn headers(&self) -> HeaderMap {
        let header = |(name, value): &(String, Vec<u8>)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value).ok()?))
        };
        self.headers.iter().filter_map(header).collect()
    }
}

/// A [`Context`] without its sink.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Portable {
    caller: Caller,
    snapshot: Snapshot,
    capabilities: Option<Json>,
    client_info: Option<Json>,
    log_level: Option<LogLevel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    session: Option<Session>,
}

impl Portable {
    pub fn new(context: &Context) -> Self {
        let Carried { snapshot, capabilities, client_info, log_level, session, .. } = Carried::clone(&context.0);
        Self {
            caller: Caller::new(context.principal(), context.headers()),
            snapshot,
            capabilities,
            client_info,
            log_level,
            session,
        }
    }

    /// Leaves out the token and the headers.
    pub fn without_credentials(mut self) -> Self {
        self.caller.headers.clear();
        self.caller.principal.iter_mut().for_each(|principal| principal.token = None);
        self
    }

    pub fn into_context(self) -> Context {
        let Self { caller, mut snapshot, capabilities, client_info, log_level, session } = self;
        snapshot.principal = caller.principal();
        let headers = Some(caller.headers()).filter(|all| !all.is_empty()).map(Arc::new);
        Carried { snapshot, capabilities, client_info, log_level, session, headers, ..Carried::default() }
            .into_context()
    }
}

impl Context {
    /// The caller, their trace and their capabilities, for work that another process may have to do for them. It has
    /// no token, no headers and no time budget.
    #[doc(hidden)]
    pub fn save(&self) -> crate::Result<Json> {
        let mut saved = Portable::new(self).without_credentials();
        saved.snapshot.deadline = None;
        Ok(Json::encode(&saved)?)
    }

    /// What [`Context::save`] has written. Whoever can write that text can act as anyone.
    #[doc(hidden)]
    pub fn restore(saved: &Json) -> crate::Result<Self> {
        Ok(saved.decode::<Portable>()?.into_context())
    }
}
