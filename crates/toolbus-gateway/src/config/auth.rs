//! `[auth]`, `[tls]`, an upstream's `auth`, and the conditions on upstreams and tools.

use std::sync::Arc;

use toolbus::auth::{Authenticator, Credentials, FileStore, OAuth, ResourceServer};
use toolbus::server::Tls;
use toolbus::toolkit::Access;
use toolbus::transport::{Http, Transport};
use toolbus::{Error, ErrorKind, Principal, Result};

use super::reader::{Field, Table};

/// Makes the transport for one caller, given a way to get that caller's latest token.
pub(crate) type OnBehalf =
    Arc<dyn Fn(Arc<dyn Fn() -> Option<String> + Send + Sync>) -> Arc<dyn Transport> + Send + Sync>;

#[derive(Clone, Copy)]
enum Grant {
    ClientCredentials,
    Login,
    TokenExchange,
}

fn usable<T>(table: &Table<'_>, outcome: Result<T>) -> Option<T> {
    table.own.around.keep(outcome.map_err(|error| table.fault(&format!("cannot be used: {error}"))))
}

fn credentials(table: &Table<'_>) -> Option<Credentials> {
    let (id, secret) = (table.need("client_id", Field::text), table.read("client_secret", Field::secret));
    match table.get("private_key") {
        None => id.map(|id| secret.map_or(Credentials::public(&id), |secret| Credentials::secret(&id, &secret))),
        Some(key) if table.has("client_secret") => {
            table.report(key.fault("cannot go with `client_secret`; keep one of the two"));
            None
        }
        Some(_) => {
            let algorithm = table.read("algorithm", Field::text).unwrap_or("RS256".into());
            let (key, key_id) = (table.read("private_key", Field::file), table.read("key_id", Field::text));
            usable(table, Credentials::private_key(&id?, &key?, &algorithm, key_id.as_deref()))
        }
    }
}

pub(super) fn inbound(table: &Table<'_>, listen: &str) -> Option<Arc<dyn Authenticator>> {
    let faults = table.own.around.count();
    let text = |key| table.read(key, Field::text);
    // API keys alone need no identifier that clients agree on.
    let resource = if table.has("issuer") { table.need("resource", Field::text) } else { text("resource") };
    let mut server = ResourceServer::new(&resource.unwrap_or(format!("http://{listen}/mcp")));
    server = text("issuer").as_deref().into_iter().fold(server, ResourceServer::issuer);
    server = text("jwks_url").as_deref().into_iter().fold(server, ResourceServer::jwks_url);
    server = text("tenant_claim").as_deref().into_iter().fold(server, ResourceServer::tenant_claim);
    server = table.each("audiences", Field::text).iter().fold(server, |server, one| server.audience(one));
    server = table.each("algorithms", Field::text).iter().fold(server, |server, one| server.algorithm(one));
    server = table.each("scopes", Field::text).iter().fold(server, |server, one| server.scope(one));
    server = table.read("ca", Field::file).into_iter().fold(server, ResourceServer::extra_ca);
    if let Some(implied) = table.read("implies", Field::table) {
        for broad in implied.fields().map(|field| field.key) {
            server = implied.each(broad, Field::text).iter().fold(server, |server, one| server.implies(broad, one));
        }
    }
    if let Some(asking) = table.read("introspection", Field::table)
        && let Some(client) = credentials(&asking)
    {
        server = server.introspection(client, asking.read("url", Field::text).as_deref());
    }
    for entry in table.tables("keys") {
        let caller = Principal::new(entry.own.key).with_scopes(entry.each("scopes", Field::text).iter().map(|s| &**s));
        server =
            entry.need("key", Field::secret).iter().fold(server, |server, key| server.api_key(key, caller.clone()));
    }
    // With a value missing, the rest would seem to be at fault.
    (table.own.around.count() == faults).then(|| usable(table, server.build()))?
}

pub(super) fn tls(table: &Table<'_>) -> Option<Tls> {
    let (chain, key) = (table.need("certificate", Field::file), table.need("key", Field::file));
    usable(table, Tls::from_pem(&chain?, &key?))
}

/// The names and values under `claims`.
pub(super) fn claims(table: &Table<'_>) -> Vec<(String, String)> {
    let claim = |field: &Field<'_>| Some((field.key.to_owned(), field.around.keep(field.text())?));
    table.members("claims").iter().filter_map(claim).collect()
}

/// The `scopes` and `claims` of an upstream or a tool.
pub(super) fn access(table: &Table<'_>) -> Access {
    let access = table.each("scopes", Field::text).iter().fold(Access::default(), |access, scope| access.scope(scope));
    let demand = |access: Access, (name, value): (String, String)| access.allow(move |it| it.has_claim(&name, &value));
    claims(table).into_iter().fold(access, demand)
}

/// An upstream's transport with its `auth`, and for a token exchange what makes each caller's.
pub(super) fn outbound(upstream: &Table<'_>, table: &Table<'_>, http: Http) -> Option<(Http, Option<OnBehalf>)> {
    let (ca, proxy) = (upstream.read("ca", Field::file), upstream.read("proxy", Field::text));
    let [dpop, allows_private] = ["dpop", "allow_private"].map(|key| table.read(key, Field::flag) == Some(true));
    let (issuer, scopes) = (table.read("issuer", Field::text), table.each("scopes", Field::text));
    let pinned = issuer.clone();
    let finish = move |mut oauth: OAuth| {
        oauth = scopes.iter().fold(oauth, |oauth, scope| oauth.scope(scope));
        oauth = pinned.as_deref().into_iter().fold(oauth, OAuth::issuer);
        oauth = ca.iter().cloned().fold(oauth, OAuth::extra_ca);
        oauth = proxy.as_deref().into_iter().fold(oauth, OAuth::proxy);
        oauth = if dpop { oauth.dpop() } else { oauth };
        if allows_private { oauth.allow_private() } else { oauth }
    };
    let grants = [
        ("client_credentials", Grant::ClientCredentials),
        ("login", Grant::Login),
        ("token_exchange", Grant::TokenExchange),
    ];
    let grant = table.need("grant", |field| field.choice(&grants))?;
    let has_secrets = matches!(grant, Grant::TokenExchange) || table.has("client_secret") || table.has("private_key");
    if has_secrets && !table.has("issuer") {
        table.report(table.fault("needs `issuer`, so that the upstream cannot choose who gets secrets and tokens"));
    }
    match grant {
        Grant::Login => {
            let folder = table.read("tokens", Field::path);
            let store = folder.map(FileStore::new).or_else(|| usable(table, FileStore::for_user()))?;
            let client = table.has("client_id").then(|| credentials(table)).flatten();
            Some((http.auth(finish(client.into_iter().fold(OAuth::saved(store), OAuth::client))), None))
        }
        Grant::ClientCredentials => Some((http.auth(finish(OAuth::client_credentials(credentials(table)?))), None)),
        Grant::TokenExchange => {
            let (client, issuer, shared) = (credentials(table)?, issuer?, http.clone());
            let on_behalf: OnBehalf = Arc::new(move |latest| {
                let none = || Error::new(ErrorKind::Unauthorized, "the caller has no token that could be exchanged");
                let subject = move || std::future::ready(latest().ok_or_else(none));
                Arc::new(shared.clone().auth(finish(OAuth::token_exchange(&issuer, client.clone(), subject))))
            });
            Some((http, Some(on_behalf)))
        }
    }
}
