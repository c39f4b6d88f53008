//! A verified caller.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use toolbus_protocol::types::Map;

/// A verified caller.
///
/// A session, a pending question or an upstream process belongs to one principal. Two principals are equal if they have
/// the same issuer, subject and tenant. Scopes and claims do not count, because they change from token to token.
///
/// ```
/// # use toolbus_core::Principal;
/// let caller = Principal::new("ann").in_tenant("acme").with_scopes(["orders:write"]);
/// assert!(caller.has_scope("orders:write"));
/// assert_eq!(caller, Principal::new("ann").in_tenant("acme"));
/// ```
#[derive(Clone)]
pub struct Principal(Arc<Inner>);

#[derive(Clone, Default)]
struct Inner {
    issuer: Option<String>,
    subject: String,
    tenant: Option<String>,
    scopes: BTreeSet<String>,
    claims: Arc<Map>,
    token: Option<String>,
    credential: Option<String>,
}

impl Principal {
    /// The caller with this id.
    pub fn new(subject: &str) -> Self {
        Self(Arc::new(Inner { subject: subject.into(), ..Inner::default() }))
    }

    fn with(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Sets the issuer. Equal ids from two issuers are two different callers.
    #[must_use]
    pub fn issued_by(self, issuer: &str) -> Self {
        self.with(|caller| caller.issuer = Some(issuer.into()))
    }

    /// Places the caller in a tenant.
    #[must_use]
    pub fn in_tenant(self, tenant: &str) -> Self {
        self.with(|caller| caller.tenant = Some(tenant.into()))
    }

    /// Adds scopes.
    #[must_use]
    pub fn with_scopes<'a>(self, scopes: impl IntoIterator<Item = &'a str>) -> Self {
        self.with(|caller| caller.scopes.extend(scopes.into_iter().map(String::from)))
    }

    /// Sets the claims of the caller's token.
    #[must_use]
    pub fn with_claims(self, claims: Map) -> Self {
        self.with(|caller| caller.claims = claims.into())
    }

    /// Keeps the caller's access token, for a token exchange.
    #[must_use]
    pub fn with_token(self, token: &str) -> Self {
        self.with(|caller| caller.token = Some(token.into()))
    }

    /// Records which credential the caller used, so that waiting work can check later that it is still valid. The id is
    /// stored with the caller's tasks, so it must not be a secret.
    #[must_use]
    pub fn with_credential_id(self, id: &str) -> Self {
        self.with(|caller| caller.credential = Some(id.into()))
    }

    /// The id from [`Principal::with_credential_id`].
    pub fn credential_id(&self) -> Option<&str> {
        self.0.credential.as_deref()
    }

    /// The issuer of the caller's id.
    pub fn issuer(&self) -> Option<&str> {
        self.0.issuer.as_deref()
    }

    /// The caller's id.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The caller's tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.0.tenant.as_deref()
    }

    /// Whether the caller has this scope.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.0.scopes.contains(scope)
    }

    /// The caller's scopes, sorted.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.0.scopes.iter().map(String::as_str)
    }

    /// The claims of the caller's token.
    pub fn claims(&self) -> &Map {
        &self.0.claims
    }

    /// Whether a claim is this string, or a list that holds it.
    pub fn has_claim(&self, name: &str, value: &str) -> bool {
        self.claim_values(name).any(|own| own == value)
    }

    /// The value of a claim as text, or each value if it is a list. Dots lead into nested objects, as in
    /// `realm_access.roles`, unless a claim has exactly that name.
    pub fn claim_values(&self, name: &str) -> impl Iterator<Item = std::borrow::Cow<'_, str>> + use<'_> {
        use serde_json::Value;
        fn find<'a>(members: &'a serde_json::Map<String, Value>, path: &str) -> Option<&'a Value> {
            let inner = |(dot, _)| find(members.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
            members.get(path).or_else(|| path.match_indices('.').find_map(inner))
        }
        let values = find(self.claims(), name)
            .map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        values.iter().filter_map(|value| match value {
            Value::String(text) => Some(text.into()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
            _ => None,
        })
    }

    /// The caller's access token. It is for this server alone: exchange it, and never pass it on.
    pub fn token(&self) -> Option<&str> {
        self.0.token.as_deref()
    }

    pub(crate) fn identity(&self) -> (Option<&str>, Option<&str>, &str) {
        (self.issuer(), self.tenant(), self.subject())
    }
}

impl PartialEq for Principal {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Principal {}

impl Hash for Principal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Shows only who it is.
impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (issuer, tenant, subject) = self.identity();
        f.debug_struct("Principal")
            .field("issuer", &issuer)
            .field("tenant", &tenant)
            .field("subject", &subject)
            .finish()
    }
}
