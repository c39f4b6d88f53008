//! Tenants, their grants, and which one a caller is in.

use std::collections::HashMap;
use std::sync::Arc;

use toolbus::Principal;

use super::{Allowance, Pattern, Patterns};
use crate::catalog::Kind;
use crate::config::VariantConfig;

/// The SHA-256 of an API key. How long a lookup by it takes says nothing about a key.
pub(crate) type KeyDigest = [u8; 32];

pub(crate) struct Toolset {
    pub name: String,
    /// By [`Kind`].
    pub patterns: [Patterns; 3],
}

pub(crate) struct Tenant {
    pub name: Arc<str>,
    pub claims: Vec<(String, String)>,
    pub toolsets: Vec<Arc<Toolset>>,
    pub allowance: Allowance,
    pub principal_allowance: Allowance,
    pub search: bool,
    /// Its own form of some upstreams, by their names.
    pub upstreams: HashMap<Arc<str>, Vec<VariantConfig>>,
}

#[derive(Default)]
pub(crate) struct Tenants {
    pub all: Vec<Tenant>,
    pub toolsets: Vec<Arc<Toolset>>,
    pub keys: HashMap<KeyDigest, Principal>,
    by_name: HashMap<Arc<str>, usize>,
    /// By the name and then the value of a tenant's first claim.
    by_claim: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl Tenant {
    pub fn reaches(&self, kind: Kind, upstream: &str) -> bool {
        self.toolsets.iter().any(|toolset| toolset.patterns[kind as usize].reaches(upstream))
    }

    pub fn grant(&self, kind: Kind, upstream: &str, id: &str) -> Option<(&Toolset, &Pattern)> {
        self.toolsets.iter().find_map(|set| Some((&**set, set.patterns[kind as usize].covering(kind, upstream, id)?)))
    }
}

impl Tenants {
    pub fn add(&mut self, tenant: Tenant) {
        self.by_name.insert(tenant.name.clone(), self.all.len());
        if let Some((name, value)) = tenant.claims.first().cloned() {
            self.by_claim.entry(name).or_default().entry(value).or_default().push(self.all.len());
        }
        self.all.push(tenant);
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Someone who calls as the holders of a tenant's keys do.
    pub fn visitor(&self, subject: &str, tenant: &str) -> toolbus::Result<Principal> {
        let unknown = || toolbus::Error::unknown_name("tenant", tenant, self.all.iter().map(|tenant| &*tenant.name));
        self.position(tenant).ok_or_else(unknown)?;
        // All of a tenant's keys have the same scopes.
        let key = self.keys.values().find(|key| key.tenant() == Some(tenant));
        Ok(Principal::new(subject).in_tenant(tenant).with_scopes(key.into_iter().flat_map(Principal::scopes)))
    }

    /// Puts the owner of a token into the tenant that it names, or else the first whose claims it has.
    pub fn place(&self, caller: Principal) -> Principal {
        if caller.tenant().is_some_and(|name| self.by_name.contains_key(name)) {
            return caller;
        }
        let candidates = self.by_claim.iter().filter_map(|(name, by_value)| {
            let own = caller.claims().get(name)?;
            let values = own.as_array().map_or(std::slice::from_ref(own), Vec::as_slice);
            Some(values.iter().filter_map(|value| by_value.get(value.as_str()?)).flatten())
        });
        let fits = |index: &&usize| self.all[**index].claims.iter().all(|(name, value)| caller.has_claim(name, value));
        match candidates.flatten().filter(fits).min().copied() {
            Some(index) => caller.in_tenant(&self.all[index].name),
            None => caller,
        }
    }
}
