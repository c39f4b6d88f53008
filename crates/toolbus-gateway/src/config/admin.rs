//! `[admin]`.

use std::collections::HashMap;

use super::reader::{Field, Table};
use super::tenants::digest;
use crate::admin::{Admin, AdminConfig, USUAL_ADDRESS};
use crate::policy::{Glob, Tenants};

pub(super) fn read(table: &Table<'_>, top: &Table<'_>, tenants: Option<&Tenants>) -> AdminConfig {
    let of_auth =
        top.get("auth").and_then(|auth| auth.table().ok()).map(|auth| auth.tables("keys")).unwrap_or_default();
    let of_auth = Vec::from_iter(of_auth.iter().filter_map(|entry| digest(&entry.get("key")?).ok()));
    let mut keys = HashMap::new();
    for entry in table.tables("keys") {
        let approver = Admin {
            is_operator: entry.read("operator", Field::flag).unwrap_or(false),
            name: entry.own.key.into(),
            aliases: entry.each("aliases", Field::text),
            roles: entry.each("roles", Field::text),
            tenants: entry.each("tenants", |item| Ok(Glob::new(&item.text()?))),
        };
        if let Some(field) = entry.get("tenants").filter(|_| approver.tenants.is_empty()) {
            entry.report(field.fault("is empty; leave the key out for all tenants"));
        }
        // An unset variable shuts out this key alone.
        let (Some(key), _) = entry.own.around.tolerating(|| entry.need("key", digest)) else { continue };
        let is_callers = of_auth.contains(&key) || tenants.is_some_and(|all| all.keys.contains_key(&key));
        if is_callers || keys.insert(key, approver).is_some() {
            entry.report(entry.fault("has a key that a caller or another approver has too; give each its own"));
        }
    }
    let listen = table.read("listen", Field::address).unwrap_or(USUAL_ADDRESS.into());
    let is_local = listen.starts_with("localhost:")
        || listen.parse::<std::net::SocketAddr>().is_ok_and(|it| it.ip().is_loopback());
    if let Some(field) = table.get("listen").filter(|_| !is_local) {
        table.report(
            field.fault("is beyond loopback, and the admin API has no TLS; put a proxy with TLS before it").warning(),
        );
    }
    AdminConfig {
        listen,
        max_approvals: table.read("max_approvals", Field::count).unwrap_or(10_000),
        has_arguments: table.read("arguments", Field::flag).unwrap_or(false),
        has_operators: keys.values().any(|admin| admin.is_operator),
        keys,
    }
}
