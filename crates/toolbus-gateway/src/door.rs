//! Who calls over HTTP, by the config that is in force.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};
use toolbus::auth::{Authenticator, bearer};
use toolbus::toolkit::outcome_name;
use toolbus::{BoxFuture, Error, ErrorKind, Principal, Result};

use crate::Config;
use crate::audit::Record;
use crate::policy::KeyDigest;
use crate::shared::Shared;

pub(crate) struct Door {
    pub shared: Arc<Shared>,
    pub host: String,
}

fn key_holder(config: &Config, headers: &HeaderMap) -> Option<Principal> {
    let keys = &config.tenants.as_ref()?.keys;
    keys.get::<KeyDigest>(&Sha256::digest(bearer(headers).ok()?).into()).cloned()
}

async fn identify(config: &Config, headers: &HeaderMap) -> Result<Option<Principal>> {
    match (key_holder(config, headers), &config.auth, &config.tenants) {
        (Some(caller), ..) => Ok(Some(caller)),
        (None, None, None) => Ok(None),
        (None, None, Some(_)) => Err(Error::new(ErrorKind::Unauthorized, "it is not the key of a tenant")),
        (None, Some(auth), tenants) => Ok(auth
            .authenticate(headers)
            .await?
            .map(|caller| tenants.iter().fold(caller, |caller, all| all.place(caller)))),
    }
}

impl Authenticator for Door {
    fn authenticate<'a>(&'a self, headers: &'a HeaderMap) -> BoxFuture<'a, Result<Option<Principal>>> {
        Box::pin(async move {
            let generation = self.shared.generation.load_full();
            let outcome = identify(&generation.config, headers).await;
            if let (Err(error), Some(audit)) = (&outcome, &generation.audit) {
                let mut record =
                    Record { method: "authenticate", outcome: outcome_name(&Err(error.clone())), ..Record::of(None) };
                record.refuse(match headers.contains_key(AUTHORIZATION) {
                    true => format!("the token is refused: {:.512}", error.to_string()),
                    false => "there is no token".into(),
                });
                audit.write(&record);
            }
            outcome
        })
    }

    fn lapsed(&self, headers: &HeaderMap, caller: Option<&Principal>) -> BoxFuture<'static, ()> {
        let expiry = self.shared.generation.load().config.auth.as_ref().map(|auth| auth.lapsed(headers, caller));
        let (shared, caller, mut reloaded) = (self.shared.clone(), caller.cloned(), self.shared.reloaded.subscribe());
        let credentials = HeaderMap::from_iter(headers.get(AUTHORIZATION).map(|value| (AUTHORIZATION, value.clone())));
        let revoked = async move {
            // The first look covers a reload since the request was let in.
            loop {
                let has_less =
                    |now: &Principal| caller.iter().flat_map(Principal::scopes).any(|scope| !now.has_scope(scope));
                match identify(&shared.generation.load_full().config, &credentials).await {
                    Ok(now) if now != caller || now.as_ref().is_some_and(has_less) => return,
                    // An issuer that is down revokes nothing.
                    Err(error) if error.kind() == ErrorKind::Unauthorized => return,
                    _ => {}
                }
                let _ = reloaded.changed().await;
            }
        };
        Box::pin(async move {
            tokio::select! {
                Some(()) = OptionFuture::from(expiry) => {}
                () = revoked => {}
            }
        })
    }

    fn challenge(&self, error: Option<&str>, scope: Option<&str>) -> HeaderValue {
        if let Some(auth) = &self.shared.generation.load().config.auth {
            return auth.challenge(error, scope);
        }
        let params = [("error", error), ("scope", scope)]
            .into_iter()
            .filter_map(|(name, value)| Some(format!(" {name}={:?}", value?)));
        HeaderValue::try_from(format!("Bearer{}", Vec::from_iter(params).join(",")))
            .unwrap_or(HeaderValue::from_static("Bearer"))
    }

    fn document(&self, path: &str) -> Option<String> {
        self.shared.generation.load().config.auth.as_ref()?.document(path)
    }

    fn host(&self) -> &str {
        &self.host
    }
}
