//! `[auth]`, `[tls]`, an upstream's `auth`, and the conditions on upstreams and tools.

use std::sync::Arc;

use toolbus::auth::{Authenticator, Credentials, FileStore, OAuth, ResourceServer};
use toolbus::server::Tls;
use toolbus::toolkit::Access;
use toolbus::transport::{Http, Transport};
use toolbus::{Error, ErrorKind, Principal, Result};

use super::reader::{Field, Read, Table};
use super::target::path;

const OF_CLIENT: &[&str] = &["client_id", "client_secret", "private_key", "algorithm", "key_id"];

/// Makes the transport for one caller, given a way to get that caller's latest token.
pub(crate) type OnBehalf =
    Arc<dyn Fn(Arc<dyn Fn() -> Option<String> + Send + Sync>) -> Arc<dyn Transport> + Send + Sync>;

fn text(table: &Table<'_>, key: &str) -> Read<Option<String>> {
    table.get(key).map(|field| field.text()).transpose()
}

fn texts(table: &Table<'_>, key: &str) -> Read<Vec<String>> {
    Ok(table.get(key).map(|field| field.texts()).transpose()?.unwrap_or_default())
}

fn required<'a>(table: &Table<'a>, key: &str) -> Read<Field<'a>> {
    table.get(key).ok_or_else(|| table.fault(&format!("needs `{key}`")))
}

pub(super) fn file(field: &Field<'_>) -> Read<Vec<u8>> {
    std::fs::read(path(field)?).map_err(|error| field.fault(&format!("cannot be read ({error})")).local())
}

fn usable<T>(table: &Table<'_>, outcome: Result<T>) -> Read<T> {
    outcome.map_err(|error| table.fault(&format!("cannot be used: {error}")))
}

fn credentials(table: &Table<'_>) -> Read<Option<Credentials>> {
    let Some(id) = text(table, "client_id")? else { return Ok(None) };
    Ok(Some(match (text(table, "client_secret")?, table.get("private_key")) {
        (Some(secret), None) => Credentials::secret(&id, &secret),
        (None, Some(key)) => {
            let (algorithm, key_id) = (text(table, "algorithm")?.unwrap_or("RS256".into()), text(table, "key_id")?);
            usable(table, Credentials::private_key(&id, &file(&key)?, &algorithm, key_id.as_deref()))?
        }
        (None, None) => Credentials::public(&id),
        (Some(_), Some(key)) => return Err(key.fault("cannot go with `client_secret`; keep one of the two")),
    }))
}

pub(super) fn inbound(table: &Table<'_>, listen: &str) -> Read<Arc<dyn Authenticator>> {
    table.only(&[
        "resource",
        "issuer",
        "audiences",
        "jwks_url",
        "algorithms",
        "scopes",
        "implies",
        "tenant_claim",
        "ca",
        "introspection",
        "keys",
    ])?;
    // API keys alone need no identifier that clients agree on.
    let resource = if table.get("issuer").is_some() {
        Some(required(table, "resource")?.text()?)
    } else {
        text(table, "resource")?
    };
    let mut server = ResourceServer::new(&resource.unwrap_or(format!("http://{listen}/mcp")));
    server = text(table, "issuer")?.as_deref().into_iter().fold(server, ResourceServer::issuer);
    server = text(table, "jwks_url")?.as_deref().into_iter().fold(server, ResourceServer::jwks_url);
    server = text(table, "tenant_claim")?.as_deref().into_iter().fold(server, ResourceServer::tenant_claim);
    server = texts(table, "audiences")?.iter().fold(server, |server, one| server.audience(one));
    server = texts(table, "algorithms")?.iter().fold(server, |server, one| server.algorithm(one));
    server = texts(table, "scopes")?.iter().fold(server, |server, one| server.scope(one));
    server = table.get("ca").as_ref().map(file).transpose()?.into_iter().fold(server, ResourceServer::extra_ca);
    for broad in table.members("implies")? {
        server = broad.texts()?.iter().fold(server, |server, narrow| server.implies(broad.key, narrow));
    }
    if let Some(asking) = table.get("introspection").map(|field| field.table()).transpose()? {
        asking.only(&[OF_CLIENT, &["url"]].concat())?;
        let client = credentials(&asking)?.ok_or_else(|| asking.fault("needs `client_id`"))?;
        server = server.introspection(client, text(&asking, "url")?.as_deref());
    }
    for named in table.members("keys")? {
        let entry = named.table()?;
        entry.only(&["key", "scopes"])?;
        let caller = Principal::new(named.key).with_scopes(texts(&entry, "scopes")?.iter().map(String::as_str));
        server = server.api_key(&required(&entry, "key")?.text()?, caller);
    }
    usable(table, server.build())
}

pub(super) fn tls(table: &Table<'_>) -> Read<Tls> {
    table.only(&["certificate", "key"])?;
    usable(table, Tls::from_pem(&file(&required(table, "certificate")?)?, &file(&required(table, "key")?)?))
}

/// The `scopes` and `claims` of an upstream or a tool.
pub(super) fn access(table: &Table<'_>) -> Read<Access> {
    let mut access = texts(table, "scopes")?.iter().fold(Access::default(), |access, scope| access.scope(scope));
    for claim in table.members("claims")? {
        let (name, value) = (claim.key.to_owned(), claim.text()?);
        access = access.allow(move |caller| caller.has_claim(&name, &value));
    }
    Ok(access)
}

/// An upstream's transport with its `auth`, and for a token exchange what makes each caller's.
pub(super) fn outbound(upstream: &Table<'_>, table: &Table<'_>, http: Http) -> Read<(Http, Option<OnBehalf>)> {
    let (ca, proxy) = (upstream.get("ca").as_ref().map(file).transpose()?, text(upstream, "proxy")?);
    table.only(&[OF_CLIENT, &["grant", "issuer", "scopes", "tokens", "dpop", "allow_private"]].concat())?;
    let flag = |key| Ok(table.get(key).map(|field| field.flag()).transpose()? == Some(true));
    let (client, issuer, scopes) = (credentials(table)?, text(table, "issuer")?, texts(table, "scopes")?);
    if issuer.is_none() && ["client_secret", "private_key"].iter().any(|key| table.get(key).is_some()) {
        return Err(table.fault("needs `issuer`, so that the upstream cannot choose who gets the credentials"));
    }
    let (dpop, allows_private, pinned) = (flag("dpop")?, flag("allow_private")?, issuer.clone());
    let finish = move |mut oauth: OAuth| {
        oauth = scopes.iter().fold(oauth, |oauth, scope| oauth.scope(scope));
        oauth = pinned.as_deref().into_iter().fold(oauth, OAuth::issuer);
        oauth = ca.iter().cloned().fold(oauth, OAuth::extra_ca);
        oauth = proxy.as_deref().into_iter().fold(oauth, OAuth::proxy);
        oauth = if dpop { oauth.dpop() } else { oauth };
        if allows_private { oauth.allow_private() } else { oauth }
    };
    let grant = required(table, "grant")?;
    match (&*grant.text()?, client, issuer) {
        ("login", client, _) => {
            let store = table
                .get("tokens")
                .map_or_else(|| usable(table, FileStore::for_user()), |dir| path(&dir).map(FileStore::new))?;
            Ok((http.auth(finish(client.into_iter().fold(OAuth::saved(store), OAuth::client))), None))
        }
        ("client_credentials", Some(client), _) => Ok((http.auth(finish(OAuth::client_credentials(client))), None)),
        ("token_exchange", Some(client), Some(issuer)) => {
            let shared = http.clone();
            let on_behalf: OnBehalf = Arc::new(move |latest| {
                let none = || Error::new(ErrorKind::Unauthorized, "the caller has no token that could be exchanged");
                let subject = move || std::future::ready(latest().ok_or_else(none));
                Arc::new(shared.clone().auth(finish(OAuth::token_exchange(&issuer, client.clone(), subject))))
            });
            Ok((http, Some(on_behalf)))
        }
        ("client_credentials" | "token_exchange", None, _) => Err(table.fault("needs `client_id`")),
        ("token_exchange", ..) => Err(table.fault("needs `issuer`, the only place that callers' tokens may go")),
        _ => Err(grant.fault("must be \"client_credentials\", \"login\" or \"token_exchange\"")),
    }
}
