//! `[admin]`.

use std::collections::{BTreeSet, HashMap};

use toolbus::Principal;
use toolbus::auth::ApiKeys;

use super::groups::{self, Members};
use super::reader::{Field, Table};
use super::{Config, TlsConfig, api_keys, auth, names_of};
use crate::model::Glob;

pub(crate) const ADMIN_ADDRESS: &str = "127.0.0.1:8081";

pub(crate) struct AdminConfig {
    pub listen: String,
    /// Where browsers reach it.
    pub url: String,
    pub tls: Option<TlsConfig>,
    pub is_behind_proxy: bool,
    /// Those who sign in, with what they may do.
    groups: Vec<(Members, Admin)>,
    pub max_approvals: usize,
    /// Whether the console shows the arguments of calls.
    pub has_arguments: bool,
    pub has_operators: bool,
    pub keys: ApiKeys<Admin>,
}

/// The holder of a key, or a person who has signed in.
#[derive(Clone, Default)]
pub(crate) struct Admin {
    pub name: String,
    /// Other names under which the same person calls tools.
    pub aliases: Vec<String>,
    /// Of a person who has signed in. Unlike their name, it never changes.
    pub subject: Option<String>,
    /// The roles from each of their groups, with the tenants in which those count.
    pub roles: Vec<(Vec<String>, Vec<Glob>)>,
    /// Those whose calls they see as an operator. If it is empty, they see all.
    pub tenants: Vec<Glob>,
    /// Whether they may use all of the console.
    pub is_operator: bool,
}

impl Admin {
    /// The names by which a token's owner is known to be this person. The key's own name is one if it is an address.
    pub fn identities(&self) -> impl Iterator<Item = &String> + Clone {
        self.aliases.iter().chain([&self.name].into_iter().filter(|name| name.contains('@')))
    }

    pub fn sees(&self, tenant: Option<&str>) -> bool {
        covers(&self.tenants, tenant)
    }

    /// The names of the toolsets, without those that only other people's tenants have.
    pub fn toolsets<'a>(&self, config: &'a Config) -> Vec<&'a str> {
        let mut is_own = HashMap::<&str, bool>::new();
        for tenant in config.tenants.iter().flat_map(|tenants| &tenants.all) {
            let sees = self.sees(Some(&tenant.name));
            tenant.toolsets.iter().for_each(|toolset| *is_own.entry(&toolset.name).or_default() |= sees);
        }
        config.toolsets.0.keys().map(String::as_str).filter(|name| is_own.get(name) != Some(&false)).collect()
    }

    pub fn roles(&self) -> BTreeSet<&str> {
        self.roles.iter().flat_map(|(roles, _)| roles).map(String::as_str).collect()
    }

    /// Whether they have all these roles in this tenant.
    pub fn has_roles(&self, needed: &[String], tenant: Option<&str>) -> bool {
        let there = || self.roles.iter().filter(|(_, tenants)| covers(tenants, tenant));
        there().next().is_some() && needed.iter().all(|role| there().any(|(roles, _)| roles.contains(role)))
    }
}

fn covers(tenants: &[Glob], tenant: Option<&str>) -> bool {
    tenants.is_empty() || tenants.iter().any(|glob| glob.matches(tenant.unwrap_or_default()))
}

impl AdminConfig {
    /// A person has the rights of all their groups, each in the tenants for which it was given.
    pub fn person(&self, caller: &Principal) -> Option<Admin> {
        let own =
            Vec::from_iter(self.groups.iter().filter(|(members, _)| members.include(caller)).map(|(_, rights)| rights));
        let (is_operator, aliases) = (own.iter().any(|rights| rights.is_operator), names_of(caller));
        let seen = own.iter().filter(|rights| rights.is_operator == is_operator).map(|rights| &rights.tenants);
        (!own.is_empty()).then(|| Admin {
            name: aliases.get(1).unwrap_or(&aliases[0]).clone(),
            subject: Some(caller.subject().into()),
            roles: own.iter().flat_map(|rights| rights.roles.clone()).collect(),
            tenants: if seen.clone().any(Vec::is_empty) { Vec::new() } else { seen.flatten().cloned().collect() },
            is_operator,
            aliases,
        })
    }
}

fn rights(entry: &Table<'_>) -> Admin {
    let (is_operator, tenants) = (entry.read("operator", Field::flag).unwrap_or(false), groups::tenants(entry));
    let roles = vec![(entry.each("roles", Field::text), tenants.clone())];
    Admin { is_operator, roles, tenants, name: entry.own.key.into(), ..Admin::default() }
}

/// The origin at which browsers reach the admin listener.
pub(super) fn url(table: &Table<'_>) -> String {
    let text = |key| table.get(key).and_then(|field| field.text().ok());
    let scheme = if table.has("tls") { "https" } else { "http" };
    let url = text("url").unwrap_or(format!("{scheme}://{}", text("listen").unwrap_or(ADMIN_ADDRESS.into())));
    auth::secure_origin(&url).unwrap_or(url)
}

pub(super) fn read(top: &Table<'_>, table: &Table<'_>, config: &Config) -> AdminConfig {
    let (mut keys, callers, has_tokens) = (ApiKeys::default(), &config.keys, config.has_tokens());
    for entry in table.tables("keys") {
        let approver = Admin { aliases: entry.each("aliases", Field::text), ..rights(&entry) };
        if has_tokens && !approver.roles().is_empty() && approver.identities().next().is_none() {
            let what = "is tied to no identity, so it cannot approve the calls of those who sign in by token; put its holder's \
                        subject or email into `aliases`";
            entry.report(entry.fault(what).warning());
        }
        let Some(key) = entry.need("key", |field| Ok(api_keys::read(field))).flatten() else { continue };
        if callers.holder(key).is_some() || keys.insert(key, approver).is_some() {
            entry.report(entry.fault("has a key that a caller or another approver has too; give each its own"));
        }
    }
    let listen = table.read("listen", Field::address).unwrap_or(ADMIN_ADDRESS.into());
    let is_local = listen.starts_with("localhost:")
        || listen.parse::<std::net::SocketAddr>().is_ok_and(|it| it.ip().is_loopback());
    let is_behind_proxy = table.read("behind_proxy", Field::flag) == Some(true);
    if let Some(field) = table.get("listen").filter(|_| !is_local && !is_behind_proxy && !table.has("tls")) {
        let fix = "add `[admin.tls]`, or set `behind_proxy = true` if a proxy with TLS is in front";
        table.report(field.fault(&format!("is beyond loopback, where keys would be sent unencrypted; {fix}")));
    }
    table.read("url", |field| field.parsed("a URL that is https, or on loopback", auth::secure_origin));
    let groups =
        Vec::from_iter(table.tables("groups").iter().map(|entry| (Members::read(entry, config), rights(entry))));
    let has_login = top.get("auth").and_then(|auth| auth.table().ok()).is_some_and(|auth| auth.has("login"));
    match table.get("groups") {
        Some(field) if !has_login => table.report(field.fault("needs `login` in `[auth]`, by which people sign in")),
        Some(field) if !is_local && !table.has("url") => {
            table.report(field.fault("needs `url` in `[admin]`: where browsers reach the console"));
        }
        _ => {}
    }
    let has_operators = keys.holders().chain(groups.iter().map(|(_, rights)| rights)).any(|admin| admin.is_operator);
    AdminConfig {
        listen,
        url: url(table),
        tls: table.read("tls", Field::table).and_then(|table| auth::tls(&table)),
        is_behind_proxy,
        groups,
        max_approvals: table.read("max_approvals", Field::count).unwrap_or(10_000),
        has_arguments: table.read("arguments", Field::flag).unwrap_or(false),
        has_operators,
        keys,
    }
}
