//! An admin who may manage keys, see usage and use all of the console.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::StatusCode;
use http::request::Parts;
use toolbus::auth::{KeyDigest, bearer};
use toolbus::{Error, Principal};

use super::{AdminState, Params, Refused};
use crate::config::{Admin, Tenants, with_key};
use crate::policy::{self, CONSOLE_ISSUER};

pub(crate) struct Operator {
    pub admin: Admin,
    pub params: Params,
    /// Their key, if it is one of the config's.
    key: Option<KeyDigest>,
}

impl FromRequestParts<Arc<AdminState>> for Operator {
    type Rejection = Refused;

    async fn from_request_parts(request: &mut Parts, state: &Arc<AdminState>) -> Result<Self, Refused> {
        let admin = Admin::from_request_parts(request, state).await?;
        if !admin.is_operator {
            return Err(Refused(
                StatusCode::FORBIDDEN,
                "this key only approves calls; give it `operator = true`".into(),
            ));
        }
        let is_listed = |key: &KeyDigest| {
            state.current.load().config.admin.as_ref().is_some_and(|it| it.keys.holder(*key).is_some())
        };
        let key = bearer(&request.headers).ok().map(KeyDigest::of).filter(is_listed);
        let Ok(params) = Params::from_request_parts(request, state).await;
        Ok(Self { admin, params, key })
    }
}

impl Operator {
    /// Whether they see this tenant, and the request's `tenant` is no other.
    pub fn wants(&self, tenant: Option<&str>) -> bool {
        self.admin.sees(tenant) && self.params.allows("tenant", tenant)
    }

    pub fn check_tenant(&self, tenant: Option<&str>) -> Result<(), Refused> {
        self.admin
            .sees(tenant)
            .then_some(())
            .ok_or(Refused(StatusCode::FORBIDDEN, "this key is for other tenants".into()))
    }

    /// Fails unless there is such a tenant and they see it. The error names no tenant that they do not see.
    pub fn check_known(&self, tenants: &Tenants, name: &str) -> Result<(), Refused> {
        self.check_tenant(Some(name))?;
        let seen = tenants.all.iter().map(|tenant| &*tenant.name).filter(|name| self.admin.sees(Some(name)));
        tenants.position(name).map(drop).ok_or_else(|| Error::unknown_name("tenant", name, seen).into())
    }

    /// Who they are as a caller, in the tenant that the request names.
    pub fn principal(&self, state: &AdminState) -> Result<Principal, Refused> {
        let (admin, tenant) = (&self.admin, self.params.get("tenant"));
        self.check_tenant(tenant)?;
        let subject = admin.subject.as_ref().unwrap_or(&admin.name);
        let mut principal = match state.current.load().config.tenants.as_ref().zip(tenant) {
            Some((tenants, tenant)) => {
                self.check_known(tenants, tenant)?;
                policy::visitor(tenants, subject, tenant)?
            }
            None => Principal::new(subject),
        };
        if *subject != admin.name {
            principal =
                principal.with_claims([("preferred_username".into(), admin.name.clone().into())].into_iter().collect());
        }
        Ok(self.key.into_iter().fold(principal.issued_by(CONSOLE_ISSUER), with_key))
    }
}
