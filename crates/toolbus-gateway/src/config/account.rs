//! An upstream's `auth` where each user brings an account of their own.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use toolbus::auth::OAuth;
use toolbus::unstable::UserGrant;

use super::oauth::{self, credentials};
use super::reader::{Field, Table};
use super::{Config, Target};

pub(super) const GRANTS: [&str; 2] = ["user", "user_token"];

pub(crate) struct AccountConfig {
    pub upstream: String,
    /// Stands for the upstream and its server. An account is never sent to another server than it was connected for.
    pub id: String,
    /// Without one, users enter a token.
    pub oauth: Option<UserGrant>,
    /// What they are told of how to get that.
    pub help: Option<String>,
    pub carrier: Carrier,
}

/// What takes a user's token to the upstream.
pub(crate) enum Carrier {
    /// With the text in front of the token.
    Header(HeaderName, String),
    Variable(String),
}

pub(super) fn is_personal(auth: &Table<'_>) -> bool {
    auth.get("grant").and_then(|field| field.text().ok()).is_some_and(|name| GRANTS.contains(&&*name))
}

/// `table` is that of a host, and `kind` its `command` or one `url`.
pub(super) fn read(upstream: &str, table: &Table<'_>, kind: &Field<'_>, target: &Target) -> Option<Arc<AccountConfig>> {
    let auth = table.read("auth", Field::table).filter(|auth| kind.key == "command" || is_personal(auth))?;
    let is_oauth = auth.need("grant", |field| match kind.key {
        "command" => field.choice(&[("user_token", false)]),
        _ => field.choice(&[("user", true), ("user_token", false)]),
    })?;
    let own: &[&str] = match (is_oauth, kind.key) {
        (true, _) => &[],
        (_, "command") => &["env", "help"],
        _ => &["header", "token_prefix", "help"],
    };
    let is_stray = |key: &str| match is_oauth {
        true => ["env", "header", "token_prefix", "help", "dpop", "tokens"].contains(&key),
        false => key != "grant" && !own.contains(&key),
    };
    for field in auth.fields().filter(|field| is_stray(field.key)) {
        auth.report(field.fault("has no use with this `grant` and kind of server; remove it"));
    }
    let carrier = carrier(&auth, table, kind)?;
    // The process that lists for those who have no account would get it.
    if let (Carrier::Variable(name), Target::Command(command)) = (&carrier, target)
        && command.variables.iter().any(|(given, _)| given == name)
    {
        auth.report(auth.fault("puts each user's own token into a variable that `env`, `env_file` or `inherit_env` sets too; remove it there"));
    }
    // The replicas of a server take the same tokens.
    let server = table.get(kind.key)?.one_or_many().first()?.text().ok()?;
    let server = match url::Url::parse(&server) {
        // The document's own path says nothing about the API.
        Ok(document) if kind.key == "openapi" => document.origin().ascii_serialization(),
        _ => server,
    };
    let place = match (&carrier, url::Url::parse(&server)) {
        (Carrier::Variable(name), _) => format!("{server} {name}"),
        (_, Ok(url)) => url.origin().ascii_serialization() + if is_oauth { url.path() } else { "" },
        _ => return None,
    };
    Some(Arc::new(AccountConfig {
        upstream: upstream.into(),
        id: hex::encode(&Sha256::digest(serde_json::json!([upstream, place, is_oauth]).to_string())[..12]),
        oauth: if is_oauth { Some(grant(&auth, &server, target)?) } else { None },
        help: auth.read("help", Field::text),
        carrier,
    }))
}

fn carrier(auth: &Table<'_>, table: &Table<'_>, kind: &Field<'_>) -> Option<Carrier> {
    if kind.key == "command" {
        let is_name = |name: &str| !name.is_empty() && !name.contains(['=', '\0']);
        return auth.need("env", |field| {
            field.parsed("a variable's name", |it| is_name(it).then(|| Carrier::Variable(it.into())))
        });
    }
    let name =
        auth.read("header", |field| field.parsed("a header's name", |it| it.parse().ok())).unwrap_or(AUTHORIZATION);
    let prefix = auth.read("token_prefix", |field| {
        field.parsed("a text such as \"token \"", |it| HeaderValue::from_str(it).ok().map(|_| it.to_owned()))
    });
    for field in table.members("headers").iter().filter(|field| field.key.eq_ignore_ascii_case(name.as_str())) {
        table.report(field.fault("is where each user's own token goes; remove it"));
    }
    let prefix = prefix.unwrap_or(if name == AUTHORIZATION { "Bearer " } else { "" }.into());
    Some(Carrier::Header(name, prefix))
}

fn grant(auth: &Table<'_>, server: &str, target: &Target) -> Option<UserGrant> {
    let url = |key| auth.read(key, |field| field.parsed("a URL", |it| url::Url::parse(it).ok().map(String::from)));
    let given = url("authorize_url").zip(url("token_url"));
    if auth.has("authorize_url") != auth.has("token_url") || (auth.has("token_url") && !auth.has("client_id")) {
        auth.report(auth.fault("needs `authorize_url`, `token_url` and `client_id` together"));
    } else if (auth.has("client_secret") || auth.has("private_key")) && !auth.has("issuer") && !auth.has("token_url") {
        auth.report(
            auth.fault("needs `issuer` or `token_url`, so that the upstream cannot choose who gets the secret"),
        );
    }
    let http = if let Target::Http(http) = target { Some(http) } else { None };
    let mut settings = oauth::provider(auth).apply(OAuth::browser().name("toolbus"), http);
    if auth.has("client_id") {
        settings = settings.client(credentials(auth)?);
    }
    let grant = UserGrant::new(settings, server);
    Some(given.iter().fold(grant, |grant, (authorize, token)| grant.endpoints(authorize, token)))
}

impl Config {
    pub(crate) fn has_accounts(&self) -> bool {
        let own = self.tenants.iter().flat_map(|all| &all.all).flat_map(|tenant| tenant.upstreams.values());
        let variants = self.upstreams.iter().map(|upstream| &upstream.variants).chain(own).flatten();
        variants.flat_map(|variant| &variant.hosts).any(|host| host.account.is_some())
    }

    /// Whether the store will hold tokens, which must then be encrypted.
    pub(crate) fn keeps_tokens(&self) -> bool {
        self.has_login() || self.has_accounts()
    }
}

/// Users connect their accounts on a page of the gateway, and links must lead there.
pub(super) fn check(top: &Table<'_>, config: &Config) {
    let is_unfit = !top.has("auth") || config.auth.as_ref().is_some_and(|auth| auth.origin.is_none());
    if let Some(field) = top.get("upstreams").filter(|_| is_unfit && config.has_accounts()) {
        top.report(field.fault(
            "has an upstream that takes each user's own account, which needs a page to connect it on; set `resource` in \
             `[auth]` to the gateway's URL, which is https or on loopback",
        ));
    }
}
