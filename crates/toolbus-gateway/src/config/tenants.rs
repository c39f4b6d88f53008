//! `[tenants.NAME]` and `[toolsets]`.

use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use toolbus::Principal;

use super::reader::{Field, Read, Table};
use super::{auth, tools, upstream};
use crate::catalog::Kind;
use crate::policy::{KeyDigest, Pattern, Patterns, Tenant, Tenants, Toolset};

/// `granting` are the upstreams that a toolset may name.
pub(super) fn read(top: &Table<'_>, upstreams: &[Table<'_>], granting: &[&str], search: bool) -> Option<Tenants> {
    let upstream_names: Vec<_> = upstreams.iter().map(|table| table.own.key).collect();
    let toolsets = top.members("toolsets");
    let toolset_names: Vec<_> = toolsets.iter().map(|field| field.key).collect();
    let toolsets: HashMap<_, _> =
        toolsets.iter().map(|field| (field.key, Arc::new(toolset(field, granting)))).collect();
    if let Some(field) = top.get("toolsets").filter(|_| !top.has("tenants")) {
        top.report(field.fault("has no effect, since without `[tenants]` every caller gets everything").warning());
    }
    top.get("tenants")?;

    let signing_in = top.get("auth").and_then(|field| field.table().ok());
    let auth_has = |key| signing_in.as_ref().is_some_and(|auth| auth.has(key));
    let mut tenants = Tenants::default();
    tenants.toolsets = toolsets.values().cloned().collect();
    for table in top.tables("tenants") {
        let name = table.own.key;
        if let Some(field) = table.get("claims").filter(|_| !auth_has("issuer")) {
            top.report(field.fault("needs tokens; set `issuer` in `[auth]`"));
        }
        if !table.has("keys") && !table.has("claims") && !auth_has("tenant_claim") {
            top.report(table.fault("has no callers; give it `keys` or `claims`").warning());
        }
        if !table.has("toolsets") {
            top.report(table.fault("is granted nothing; give it `toolsets`").warning());
        }
        let granted = table.each("toolsets", |item| {
            let name = item.text()?;
            toolsets.get(&*name).cloned().ok_or_else(|| item.unknown("toolset", &name, &toolset_names))
        });
        let mut own = HashMap::new();
        for settings in table.tables("upstreams") {
            top.own.around.keep(settings.own.refers("upstream", settings.own.key, &upstream_names));
            let common = upstreams.iter().find(|common| common.own.key == settings.own.key);
            own.extend(
                common.map(|common| (common.own.key.into(), upstream::variants(common, Some((name, &settings))))),
            );
        }
        let tenant = Tenant {
            name: name.into(),
            claims: auth::claims(&table),
            toolsets: granted,
            allowance: tools::allowance(&table, ""),
            principal_allowance: tools::allowance(&table, "principal_"),
            search: table.read("search", Field::flag).unwrap_or(search),
            upstreams: own,
        };
        tenants.add(tenant);
        keys(&table, &mut tenants);
    }
    Some(tenants)
}

fn keys(table: &Table<'_>, tenants: &mut Tenants) {
    let Some(field) = table.get("keys") else { return };
    let (scopes, named) = (table.each("scopes", Field::text), field.table().ok());
    for key in
        named.as_ref().map_or_else(|| table.each("keys", |key| Ok(key.clone())), |named| named.fields().collect())
    {
        // An unset variable shuts out this key alone, and holds up no other change.
        let (Some(digest), _) = key.around.tolerating(|| key.around.keep(digest(&key))) else { continue };
        let subject = if named.is_some() { key.key.into() } else { format!("key-{}", hex::encode(&digest[..6])) };
        let caller = Principal::new(&subject).in_tenant(table.own.key).with_scopes(scopes.iter().map(String::as_str));
        if let Some(first) = tenants.keys.insert(digest, caller) {
            let other = first.tenant().unwrap_or_default();
            table.report(key.fault(&format!("has a key that the tenant {other:?} has already; give each its own")));
        }
    }
}

pub(super) fn digest(key: &Field<'_>) -> Read<KeyDigest> {
    let form = "keys of at least 16 characters without a space, or \"sha256:\" and 64 hex digits; make one with \
                `openssl rand -hex 32`";
    key.secret()?;
    key.parsed(form, |text| match text.to_lowercase().strip_prefix("sha256:") {
        // `sha256sum` ends its line with a dash.
        Some(digits) => hex::FromHex::from_hex(digits.trim_end_matches('-').trim())
            .ok()
            .filter(|digest| *digest != *Sha256::digest("")),
        None => {
            (text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Sha256::digest(text).into())
        }
    })
}

fn toolset(field: &Field<'_>, upstreams: &[&str]) -> Toolset {
    let read = |items: &[Field<'_>], kind| patterns(items, kind, upstreams);
    let patterns = match field.table() {
        Ok(table) => Kind::ALL.map(|kind| read(&table.read(kind.plural(), list).unwrap_or_default(), kind)),
        Err(_) => {
            let items = field.around.keep(list(field)).unwrap_or_default();
            // A pattern for names, such as `*read*`, is not meant to fit a URI by chance.
            let fits_uris = |text: String| {
                text == "*"
                    || text.starts_with('!')
                    || text.contains(':')
                    || text.split_once('/').is_some_and(|(_, name)| name == "*")
            };
            let of_uris: Vec<_> = items.iter().filter(|item| item.text().is_ok_and(fits_uris)).cloned().collect();
            Kind::ALL.map(|kind| read(if kind == Kind::Resource { &of_uris } else { &items }, kind))
        }
    };
    Toolset { name: field.key.into(), patterns }
}

pub(super) fn patterns(items: &[Field<'_>], kind: Kind, upstreams: &[&str]) -> Patterns {
    let read = |item: &Field<'_>| {
        let form = "a list of patterns such as \"orders/query_*\": an upstream, a slash, and the upstream's own name";
        let pattern = item.parsed(form, |text| Pattern::parse(text, kind))?;
        let Some(upstream) = pattern.upstream() else { return Ok(pattern) };
        if pattern.name().starts_with(&format!("{upstream}__")) {
            let what = "has the name that callers see; write the upstream's own, without the prefix";
            item.around.report(item.fault(what).warning());
        }
        item.refers_to_upstream(upstream, upstreams).map(|()| pattern)
    };
    items.iter().filter_map(|item| item.around.keep(read(item))).collect()
}

/// A list of only exclusions reads as "all but these", and covers nothing.
pub(super) fn list<'a>(field: &Field<'a>) -> Read<Vec<Field<'a>>> {
    let items = field.list()?;
    match !items.is_empty() && items.iter().all(|item| item.text().is_ok_and(|text| text.trim_start().starts_with('!')))
    {
        true => Err(field.fault("only excludes, so it covers nothing; put what it takes from in front, such as \"*\"")),
        false => Ok(items),
    }
}
