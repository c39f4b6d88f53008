//! The routes by which an operator makes, lists, rotates and revokes callers' keys.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use toolbus::{Error, Principal};

use super::params::{bad, body};
use super::{AdminState, Answer, Operator, Refused, answer};
use crate::config::Config;
use crate::keys::StoredKey;
use crate::model::{timestamp, unix_time};
use crate::policy::Membership;
use crate::telemetry::Record;

const MAX_NAME: usize = 128;
/// Each replica holds them all.
const MAX_KEYS: usize = 20_000;
const MAX_OF_TENANT: usize = 2000;
const MAX_LIST: usize = 64;
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route("/keys", get(list).post(create))
        .route("/keys/{name}/rotate", post(rotate))
        .route("/keys/{name}/revoke", post(revoke))
}

fn show(key: &StoredKey, last_use: Option<u64>) -> Value {
    json!({
        "name": key.name,
        "tenant": key.tenant,
        "source": "store",
        "scopes": key.scopes,
        "toolsets": key.toolsets,
        "created": timestamp(key.created),
        "created_by": key.created_by,
        "expires": key.expires.map(timestamp),
        "is_expired": key.expires.is_some_and(|end| end <= unix_time().as_secs()),
        "old_secret_ends": key.overlap_ends().filter(|end| *end > unix_time().as_secs()).map(timestamp),
        "last_used": last_use.map(timestamp),
    })
}

async fn list(State(state): State<Arc<AdminState>>, operator: Operator) -> Answer {
    let is_wanted =
        |name: &str, tenant: Option<&str>| operator.wants(tenant) && operator.params.finds([&name.to_owned()]);
    let (mut stored, page) = (state.keys.all().await?, operator.params.page()?);
    stored.retain(|key| is_wanted(&key.name, key.tenant.as_deref()));
    let mut all =
        Vec::from_iter(stored.iter().zip(state.keys.last_uses(&stored).await?).map(|(key, used)| show(key, used)));
    let config = state.current.config();
    let written = config.keys.holders().filter(|holder| is_wanted(holder.subject(), holder.tenant()));
    all.extend(written.map(|it| json!({ "name": it.subject(), "tenant": it.tenant(), "source": "config" })));
    all.sort_by_cached_key(|key| ["tenant", "name"].map(|member| key[member].as_str().map(String::from)));
    answer(&json!({ "total": all.len(), "keys": page.of(all) }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    name: String,
    tenant: Option<String>,
    expires: Option<String>,
    scopes: Option<Vec<String>>,
    toolsets: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rotation {
    overlap: Option<String>,
    expires: Option<String>,
}

/// A duration from now, or a time.
fn expiry(text: &str) -> Result<u64, Refused> {
    let until = || humantime::parse_rfc3339_weak(text).ok()?.duration_since(SystemTime::now()).ok();
    let lifetime = humantime::parse_duration(text).ok().or_else(until).filter(|it| !it.is_zero() && *it <= LONGEST);
    let form = "`expires` must be a duration such as \"90d\", or a later time such as \"2030-01-31T00:00:00Z\"";
    lifetime.map(|lifetime| (unix_time() + lifetime).as_secs_f64().ceil() as u64).ok_or_else(|| bad(form))
}

/// Fails unless the config would let the key's holder in.
fn check_key(config: &Config, operator: &Operator, key: &StoredKey) -> Result<(), Refused> {
    let is_plain = |text: &str| {
        (1..=MAX_NAME).contains(&text.len()) && !text.contains(|c: char| c.is_control() || c.is_whitespace())
    };
    let is_of_name = |c: char| c.is_alphanumeric() || "._-@+".contains(c);
    if !is_plain(&key.name) || !key.name.chars().all(is_of_name) || !key.name.starts_with(char::is_alphanumeric) {
        return Err(bad(format!(
            "`name` must start with a letter or a digit, and have at most {MAX_NAME} of those and of `._-@+`"
        )));
    }
    if [&key.scopes, &key.toolsets].into_iter().flatten().any(|all| all.len() > MAX_LIST)
        || !key.scopes.iter().flatten().all(|it| is_plain(it))
    {
        return Err(bad(format!("`scopes` and `toolsets` take at most {MAX_LIST} names, and a scope has no space")));
    }
    match (&config.tenants, &key.tenant) {
        _ if !config.has_sign_in() => {
            return Err(bad("nobody needs a key at this gateway; add `[tenants]` or `[auth]` to its config"));
        }
        (None, Some(_)) => return Err(bad("the config has no `[tenants]`; name none")),
        (Some(_), None) if config.auth.is_none() || key.scopes.is_none() => {
            return Err(bad("name the key's `tenant`, since a caller who is in none gets no tools"));
        }
        (Some(tenants), Some(name)) => operator.check_known(tenants, name)?,
        _ => {}
    }
    let lacked =
        config.auth.iter().flat_map(|auth| &auth.scopes).find(|it| key.tenant.is_none() && !key.holder().has_scope(it));
    if let Some(scope) = lacked {
        return Err(bad(format!("`[auth]` demands the scope {scope:?} of every key; add it to `scopes`")));
    }
    let known = operator.admin.toolsets(config);
    match key.toolsets.iter().flatten().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Error::unknown_name("toolset", name, known.into_iter()).into()),
        None if key.toolsets.as_ref().is_some_and(Vec::is_empty) => {
            Err(bad("`toolsets` is empty; leave it out for all"))
        }
        None => Ok(()),
    }
}

/// A tenant's operator gets no key that can do more than the tenant's own keys.
fn check_rights(config: &Config, operator: &Operator, key: &StoredKey) -> Result<(), Refused> {
    let Some(tenants) = config.tenants.as_ref().filter(|_| !operator.admin.tenants.is_empty()) else { return Ok(()) };
    let name = key.tenant.as_deref().unwrap_or_default();
    let own = tenants.position(name).map_or(&[][..], |at| &tenants.all[at].scopes);
    let groups = |holder: &Principal| config.groups.as_ref().map(|groups| Membership::key(groups, holder));
    let why = match key.scopes.iter().flatten().find(|scope| !own.contains(scope)) {
        Some(scope) => format!("the tenant's keys do not have the scope {scope:?}"),
        None if groups(&key.holder()) != groups(&Principal::new("").in_tenant(name)) => {
            "a group has a member of that name".into()
        }
        None => return Ok(()),
    };
    Err(Refused(StatusCode::FORBIDDEN, format!("{why}, so only an operator of all tenants can issue this key")))
}

/// Runs a change, and writes to the audit log how it went. `done` is the outcome if it succeeds.
async fn audited(
    state: &AdminState,
    operator: &Operator,
    (tenant, name): (Option<&str>, &str),
    done: &'static str,
    change: impl Future<Output = Result<Value, Refused>>,
) -> Answer {
    state.telemetry.check_room()?;
    let outcome = match operator.check_tenant(tenant) {
        Ok(()) => change.await,
        Err(refused) => Err(refused),
    };
    let (principal, tenant) = (Some(operator.admin.name.clone()), tenant.map(|name| format!("{name:.200}")));
    let mut record = Record {
        method: "key",
        principal,
        tenant,
        name: Some(format!("{name:.200}")),
        outcome: done,
        ..Record::of(None)
    };
    match &outcome {
        Ok(key) => {
            record.arguments =
                Some(["scopes", "toolsets", "expires"].map(|it| (it, key[it].clone())).into_iter().collect())
        }
        // The store may have taken the change before it failed.
        Err(Refused(status, why)) if status.is_server_error() => {
            (record.outcome, record.reason) = ("unavailable", Some(why.clone()))
        }
        Err(Refused(_, why)) => {
            record.outcome = "refused";
            record.refuse(why.clone());
        }
    }
    state.telemetry.write_through(&record).await;
    answer(&outcome?)
}

fn with_secret(state: &AdminState, key: &StoredKey, secret: String) -> Value {
    let mut shown = show(key, None);
    shown["key"] = secret.into();
    if !state.keys.are_durable() {
        shown["warning"] = "the gateway's store is in memory, so this key is lost when it stops".into();
    }
    shown
}

/// With the request's tenant, and otherwise with the only one that the operator has.
fn tenant_of(state: &AdminState, operator: &Operator, named: Option<&str>) -> Option<String> {
    let config = state.current.config();
    let own = config
        .tenants
        .iter()
        .flat_map(|it| &it.all)
        .filter(|it| !operator.admin.tenants.is_empty() && operator.admin.sees(Some(&it.name)));
    let own = Vec::from_iter(own.take(2).map(|tenant| tenant.name.to_string()));
    named.map(String::from).or(<[String; 1]>::try_from(own).ok().map(|[only]| only))
}

fn unknown() -> Refused {
    let why = "there is no such key in the store; check its tenant. One that is in the config is changed there";
    Refused(StatusCode::NOT_FOUND, why.into())
}

async fn create(State(state): State<Arc<AdminState>>, operator: Operator, bytes: Bytes) -> Answer {
    let NewKey { name, tenant, expires, scopes, toolsets } = body(&bytes)?;
    let tenant = tenant_of(&state, &operator, tenant.as_deref());
    let creating = async {
        let (config, mut key) = (
            state.current.config(),
            StoredKey::new(&name, tenant.as_deref(), &operator.admin.name, unix_time().as_secs()),
        );
        (key.scopes, key.toolsets, key.expires) = (scopes, toolsets, expires.as_deref().map(expiry).transpose()?);
        check_key(&config, &operator, &key)?;
        check_rights(&config, &operator, &key)?;
        let all = state.keys.all().await?;
        let share = if config.tenants.as_ref().is_some_and(|it| it.all.len() > 1) { MAX_OF_TENANT } else { MAX_KEYS };
        if all.len() >= MAX_KEYS || all.iter().filter(|other| other.tenant == tenant).count() >= share {
            return Err(bad(format!("there are {MAX_KEYS} keys, or {share} in this tenant; revoke some")));
        }
        let taken =
            || Refused(StatusCode::CONFLICT, "a key has that name already; rotate it, or choose another name".into());
        if config.keys.holders().any(|holder| *holder == key.holder()) {
            return Err(taken());
        }
        let secret = state.keys.issue(&mut key, None, Duration::ZERO).await?.ok_or_else(taken)?;
        Ok(with_secret(&state, &key, secret))
    };
    audited(&state, &operator, (tenant.as_deref(), &name), "created", creating).await
}

async fn rotate(
    State(state): State<Arc<AdminState>>,
    Path(name): Path<String>,
    operator: Operator,
    bytes: Bytes,
) -> Answer {
    let (Rotation { overlap, expires }, tenant) =
        (body(&bytes)?, tenant_of(&state, &operator, operator.params.get("tenant")));
    let rotating = async {
        let overlap = overlap
            .map_or(Some(Duration::ZERO), |text| humantime::parse_duration(&text).ok().filter(|it| *it <= LONGEST));
        let overlap = overlap.ok_or_else(|| bad("`overlap` must be a duration such as \"1h\""))?;
        let (version, mut key) = state.keys.find(tenant.as_deref(), &name).await?.ok_or_else(unknown)?;
        check_rights(&state.current.config(), &operator, &key)?;
        let left = key.expires.map_or(Duration::MAX, |end| Duration::from_secs(end).saturating_sub(unix_time()));
        key.expires = expires.as_deref().map(expiry).transpose()?.or(key.expires);
        if left.is_zero() && expires.is_none() {
            return Err(bad("the key has expired; give the new one an `expires`"));
        }
        let changed =
            || Refused(StatusCode::CONFLICT, "someone else has just changed the key; look at it again".into());
        let secret = state.keys.issue(&mut key, Some(version), overlap.min(left)).await?.ok_or_else(changed)?;
        Ok(with_secret(&state, &key, secret))
    };
    audited(&state, &operator, (tenant.as_deref(), &name), "rotated", rotating).await
}

async fn revoke(State(state): State<Arc<AdminState>>, Path(name): Path<String>, operator: Operator) -> Answer {
    let tenant = tenant_of(&state, &operator, operator.params.get("tenant"));
    let revoking = async {
        let key = state.keys.revoke(tenant.as_deref(), &name).await?.ok_or_else(unknown)?;
        // Whoever gets a key of this name later may be someone else.
        for (record, _) in state.accounts.list(Some(&key.holder())).await? {
            state.accounts.remove(&record).await?;
        }
        Ok(show(&key, None))
    };
    audited(&state, &operator, (tenant.as_deref(), &name), "revoked", revoking).await
}
