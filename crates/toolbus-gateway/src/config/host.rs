//! The settings of one host: a command, or one address of a variant of an upstream.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use sha2::{Digest, Sha256};
use toolbus::types::Root;
use toolbus::{Retry, Timeout, Versions};

use super::account::{self, AccountConfig};
use super::openapi;
use super::reader::{Field, Read, Table};
use super::sandbox::ConfinementConfig;
use super::target::{self, HttpConfig, Target};

/// These carry credentials, or belong to one hop. So does each name that starts with `mcp-`.
const NEVER_FORWARDED: &[&str] = &[
    "accept",
    "accept-encoding",
    "api-key",
    "authorization",
    "baggage",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "dpop",
    "expect",
    "host",
    "keep-alive",
    "last-event-id",
    "origin",
    "proxy-authorization",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-api-key",
];

/// Equal where two configs describe the same connection, in any process.
pub(crate) type HostId = u64;

#[derive(Clone)]
pub(crate) struct HostConfig {
    pub id: HostId,
    pub target: Target,
    /// If each user brings their own.
    pub account: Option<Arc<AccountConfig>>,
    /// What it is given and must not reach our log through it, the longest first.
    pub secrets: Vec<String>,
    /// Those of them that must reach no caller either.
    pub credentials: Vec<String>,
    /// The name whose addresses stand for it, and how often that is resolved.
    pub follows: Option<(String, Duration)>,
    pub is_one_tenants: bool,
    pub listed: Listed,
    pub isolation: Isolation,
    pub versions: Versions,
    pub timeout: Timeout,
    pub connect_timeout: Duration,
    pub refresh: Duration,
    pub max_instances: usize,
    pub instances_per_caller: usize,
    /// Without one, a session's instance lives as long as the session.
    pub idle_timeout: Option<Duration>,
    pub roots: Vec<Root>,
    pub validate: bool,
    pub retry: Retry,
    pub max_concurrent: usize,
    pub breaker_failures: usize,
    pub breaker_cooldown: Duration,
    pub forward_headers: Vec<HeaderName>,
    pub forward_baggage: Vec<String>,
    /// Those that an endpoint passes through to it.
    pub extensions: Vec<String>,
}

/// When a server's lists are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listed {
    /// In the background, for everyone.
    Always,
    /// For one tenant, while its callers are active.
    ByTenant,
    ByCaller,
}

/// Who shares one process or session.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    /// A caller with no session counts as one.
    Session,
    Principal,
    Tenant,
    Shared,
}

/// Whom a server is for.
#[derive(Clone, Copy)]
pub(super) struct Purpose<'a> {
    pub upstream: &'a str,
    pub tenant: Option<&'a str>,
}

pub(super) fn id_of(digest: Sha256) -> HostId {
    digest.finalize()[..8].iter().fold(0, |id, byte| id << 8 | u64::from(*byte))
}

impl Purpose<'_> {
    fn digest(self) -> Sha256 {
        Sha256::new_with_prefix(format!("{:?}", (self.upstream, self.tenant)))
    }
}

/// The ids of upstreams' tasks hold it, so it must come out the same in every release.
fn id(purpose: Purpose<'_>, table: &Table<'_>, kind: &Field<'_>) -> HostId {
    let mut digest = purpose.digest().chain_update(kind.fingerprint());
    let mut others: Vec<_> = table.fields().filter(|field| field.key != kind.key).collect();
    others.sort_by_key(|field| field.key);
    for field in others {
        digest.update([field.key.as_bytes(), &field.fingerprint()].concat());
    }
    if let Some(document) = table.get("openapi").filter(|field| openapi::url_of(field).is_none()) {
        digest.update(document.dir().as_os_str().as_encoded_bytes());
    }
    if kind.key == "command" {
        digest.update(kind.dir().as_os_str().as_encoded_bytes());
    }
    id_of(digest)
}

impl HostConfig {
    /// Another host with these settings. `name` tells it from the others.
    pub fn derived(&self, name: &str, change: impl FnOnce(&mut HttpConfig)) -> Arc<Self> {
        let digest = Sha256::new_with_prefix(self.id.to_be_bytes()).chain_update(name);
        let mut derived = Self { id: id_of(digest), follows: None, ..self.clone() };
        if let Target::Http(http) = &mut derived.target {
            change(http);
        }
        Arc::new(derived)
    }

    /// It gets another id, so that a process which runs with more access is replaced.
    pub(super) fn confine(&mut self, confinement: ConfinementConfig) {
        self.id = id_of(Sha256::new_with_prefix(self.id.to_be_bytes()).chain_update(confinement.fingerprint()));
        if let Target::Command(command) = &mut self.target {
            command.confinement = Some(Arc::new(confinement));
        }
    }

    /// It gets another id, so that its sessions begin again with this extension.
    pub(super) fn declare(&mut self, extension: &str) {
        if self.extensions.iter().all(|known| known != extension) {
            self.id = id_of(Sha256::new_with_prefix(self.id.to_be_bytes()).chain_update(extension));
            self.extensions.push(extension.into());
        }
    }

    pub fn confinement(&self) -> Option<&ConfinementConfig> {
        if let Target::Command(command) = &self.target { command.confinement.as_deref() } else { None }
    }

    /// A server in this process that the config does not mention.
    pub fn in_process(upstream: &str) -> Self {
        let purpose = Purpose { upstream, tenant: None };
        Self::new(id_of(purpose.digest()), purpose, Target::InProcess)
    }

    fn new(id: HostId, purpose: Purpose<'_>, target: Target) -> Self {
        let listed = match purpose.tenant {
            _ if target.exchanges_tokens() && !target.is_api() => Listed::ByCaller,
            Some(_) => Listed::ByTenant,
            None => Listed::Always,
        };
        Self {
            id,
            account: None,
            secrets: Vec::new(),
            credentials: Vec::new(),
            follows: None,
            is_one_tenants: purpose.tenant.is_some(),
            listed,
            // A server in this process, and a REST API's connector, are told who calls. So one connection is enough.
            isolation: if matches!(target, Target::InProcess) || target.is_api() {
                Isolation::Shared
            } else {
                Isolation::Session
            },
            versions: Versions::default(),
            timeout: Timeout::default(),
            connect_timeout: Duration::from_secs(60),
            refresh: Duration::from_secs(300),
            // A session costs far less than a process.
            max_instances: if matches!(target, Target::Command(_)) { 1024 } else { 8192 },
            instances_per_caller: 16,
            idle_timeout: None,
            roots: Vec::new(),
            validate: true,
            retry: Retry::default(),
            max_concurrent: 1024,
            breaker_failures: 5,
            breaker_cooldown: Duration::from_secs(5),
            forward_headers: Vec::new(),
            forward_baggage: Vec::new(),
            extensions: Vec::new(),
            target,
        }
    }
}

/// `kind` is the `command`, one `url`, `openapi` or `in_process`.
pub(super) fn read(purpose: Purpose<'_>, table: &Table<'_>, kind: &Field<'_>) -> HostConfig {
    let dir = (!kind.around.is_clients.get()).then(|| kind.dir());
    let (target, secrets) = target::read(table, kind, dir.as_deref());
    let account = account::read(purpose.upstream, table, kind, &target);
    let credentials = target::credentials(table, kind, &target);
    let mut config =
        HostConfig { secrets, credentials, account, ..HostConfig::new(id(purpose, table, kind), purpose, target) };
    if table.read("lists_by_caller", Field::flag) == Some(true) || (config.account.is_some() && !config.target.is_api())
    {
        (config.listed, config.isolation) = (Listed::ByCaller, Isolation::Session);
    }
    table.set("isolation", &mut config.isolation, |field| {
        let choices = [
            ("session", Isolation::Session),
            ("principal", Isolation::Principal),
            ("tenant", Isolation::Tenant),
            ("shared", Isolation::Shared),
        ];
        match field.choice(&choices)? {
            Isolation::Tenant | Isolation::Shared if config.listed == Listed::ByCaller => {
                Err(field.fault("must be \"session\" or \"principal\" where each caller has their own lists or token"))
            }
            isolation => Ok(isolation),
        }
    });
    table.set("versions", &mut config.versions, Field::versions);
    table.set("timeout", &mut config.timeout, |field| field.duration().map(Timeout::new));
    config.timeout = table.read("max_timeout", Field::duration).into_iter().fold(config.timeout, Timeout::max);
    table.set("connect_timeout", &mut config.connect_timeout, Field::duration);
    table.set("refresh", &mut config.refresh, Field::duration);
    table.set("max_instances", &mut config.max_instances, Field::count);
    table.set("instances_per_caller", &mut config.instances_per_caller, Field::count);
    config.idle_timeout = table.read("idle_timeout", Field::duration);
    table.set("validate", &mut config.validate, Field::flag);
    table.set("retries", &mut config.retry, |field| field.number().map(Retry::new));
    table.set("max_concurrent", &mut config.max_concurrent, Field::count);
    table.set("breaker_failures", &mut config.breaker_failures, Field::number);
    table.set("breaker_cooldown", &mut config.breaker_cooldown, Field::duration);
    config.follows = table
        .read("dns_refresh", |field| {
            let (interval, url) = (field.duration()?, kind.text().ok().and_then(|url| url::Url::parse(&url).ok()));
            match (url.as_ref().map(url::Url::domain), &config.target) {
                (_, target) if target.exchanges_tokens() || config.account.is_some() => {
                    Err(field.fault("cannot go with token exchange or users' own accounts; list the replicas in `url`"))
                }
                _ if kind.key == "openapi" => Err(field.fault("needs `url`")),
                (Some(None), _) => Err(field.fault("needs a name in `url`, and that has an address")),
                (name, _) => Ok(name.flatten().map(|name| (name.to_owned(), interval))),
            }
        })
        .flatten();
    config.roots = table.each("roots", root);
    config.forward_baggage = table.each("forward_baggage", Field::text);
    config.forward_headers = table.each("forward_headers", header);
    config
}

fn header(field: &Field<'_>) -> Read<HeaderName> {
    let name: HeaderName =
        field.parsed("a list of header names, such as \"X-Request-Id\"", |text| text.parse().ok())?;
    match NEVER_FORWARDED.contains(&name.as_str()) || name.as_str().starts_with("mcp-") {
        true => Err(field.fault(&format!(
            "cannot have `{name}`, which is the caller's credential or belongs to one hop; use `headers`"
        ))),
        false => Ok(name),
    }
}

fn root(field: &Field<'_>) -> Read<Root> {
    let url = match field.text()? {
        text if text.starts_with("file://") => url::Url::parse(&text).ok(),
        // Parsing the URL's text resolves `..`.
        _ => url::Url::from_file_path(field.path()?).ok().and_then(|url| url.as_str().parse().ok()),
    };
    url.map(|url| Root::new(url.as_str())).ok_or_else(|| field.fault("must be a list of folders or file:// URLs"))
}
