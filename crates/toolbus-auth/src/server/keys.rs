//! The issuer's public keys, kept through rotations and outages.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use toolbus_core::{Error, ErrorKind, Result};

use super::ResourceServer;
use crate::provider::Provider;
use crate::{denied, quoted};

/// The least time between two fetches, however many unknown keys come.
const REST: Duration = Duration::from_secs(5);
/// After this long the keys are fetched again, so that one that was withdrawn stops working.
const FRESH: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub(crate) struct KeySet(Arc<KeyCache>);

#[derive(Default)]
struct KeyCache {
    keys: Mutex<Option<(Instant, Arc<[Key]>)>>,
    /// When the last fetch ended, and why it failed.
    last: tokio::sync::Mutex<Option<(Instant, Option<Error>)>>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Value>,
    key: DecodingKey,
}

impl KeySet {
    /// What `check` gives for the first key that the header may mean and that passes.
    pub async fn find<T>(
        &self,
        settings: &ResourceServer,
        header: &Header,
        check: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<T> {
        let algorithm = serde_json::json!(header.alg);
        let fits = |key: &&Key| {
            (header.kid.is_none() || key.id == header.kid) && key.algorithm.as_ref().is_none_or(|own| *own == algorithm)
        };
        let attempt = || {
            let (fetched, keys) = self.0.keys.lock().clone()?;
            Some((fetched, keys.iter().filter(fits).find_map(|key| check(&key.key))?))
        };
        if let Some((fetched, passed)) = attempt() {
            if fetched.elapsed() > FRESH && self.0.last.try_lock().is_ok() {
                tokio::spawn(self.clone().refresh(settings.clone()));
            }
            return Ok(passed);
        }
        let outcome = tokio::spawn(self.clone().refresh(settings.clone())).await?;
        let key = quoted(header.kid.as_deref().unwrap_or_default());
        match (attempt(), outcome) {
            (Some((_, passed)), _) => Ok(passed),
            (None, Err(error)) if self.0.keys.lock().is_none() => Err(error.with_kind(ErrorKind::Unavailable)),
            (None, _) => Err(denied(format!("its signature is not by the issuer's key {key}"))),
        }
    }

    async fn refresh(self, settings: ResourceServer) -> Result<()> {
        let mut last = self.0.last.lock().await;
        if let Some((_, failure)) = last.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return failure.clone().map_or(Ok(()), Err);
        }
        let outcome = fetch(&settings).await.map(|keys| *self.0.keys.lock() = Some((Instant::now(), keys)));
        let outcome = outcome.inspect_err(|error| {
            tracing::warn!("cannot fetch the issuer's keys, so the old ones are still used: {error:#}")
        });
        *last = Some((Instant::now(), outcome.clone().err()));
        outcome
    }
}

async fn fetch(settings: &ResourceServer) -> Result<Arc<[Key]>> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Value>,
    }
    let url = match (&settings.jwks_url, settings.issuer.as_deref().unwrap_or_default()) {
        (Some(url), _) => url.clone(),
        (None, issuer) => {
            let provider = Provider::discover(&settings.web, issuer, issuer).await?;
            provider.endpoint(&provider.jwks_uri, "jwks_uri")?.into()
        }
    };
    let set: Option<Set> = settings.web.first([url.clone()]).await?;
    // One key of an unknown kind does not spoil the others.
    let usable = |key: &Value| {
        let jwk = Jwk::deserialize(key).ok().filter(|_| key["use"] != "enc" && key["kty"] != "oct")?;
        Some(Key {
            id: jwk.common.key_id.clone(),
            algorithm: key.get("alg").cloned(),
            key: DecodingKey::from_jwk(&jwk).ok()?,
        })
    };
    let keys: Arc<[Key]> = set.iter().flat_map(|set| &set.keys).filter_map(usable).collect();
    if keys.is_empty() {
        Err(denied(format!("{} has no key that can check a signature", quoted(&url))))
    } else {
        Ok(keys)
    }
}
