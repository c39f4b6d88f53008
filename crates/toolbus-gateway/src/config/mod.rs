//! What the gateway is told to do, from `toolbus.toml` or from a client's list of servers.
//!
//! A config is plain data: reading one connects to nothing, and it holds nothing that runs.

mod account;
mod admin;
mod api_keys;
mod audit;
mod auth;
mod composite;
mod composites;
mod consul;
mod discovery;
mod embeddings;
mod endpoints;
mod groups;
mod guards;
mod host;
mod include;
mod keys;
mod kubernetes;
mod limits;
mod native;
mod notifications;
mod oauth;
mod openapi;
mod pins;
mod presentation;
mod reread;
mod restricted_names;
mod rules;
mod sandbox;
mod schema;
mod store;
mod target;
mod tenants;
#[cfg(test)]
mod tests;
mod tools;
mod upstream;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use toolbus::auth::ApiKeys;
use toolbus::{Error, ErrorKind, Limits, Result, Versions};
use toolbus_config::{client_list, document, env_file, reader, stamps, surroundings};

pub(crate) use self::account::{AccountConfig, Carrier};
pub(crate) use self::admin::{ADMIN_ADDRESS, Admin, AdminConfig};
pub(crate) use self::api_keys::{key_of, with_key};
pub(crate) use self::audit::{ALWAYS_REDACTED, AuditConfig};
use self::auth::AuthConfig;
pub(crate) use self::auth::{TlsConfig, names_of};
pub(crate) use self::composite::{Action, COMPOSITES, Composite, Step, ToolName};
pub(crate) use self::consul::ConsulConfig;
pub(crate) use self::discovery::DiscoveryConfig;
use self::document::Node;
pub(crate) use self::embeddings::EmbeddingsConfig;
#[cfg(feature = "local-embeddings")]
pub(crate) use self::embeddings::LocalModel;
pub(crate) use self::endpoints::EndpointConfig;
use self::endpoints::Endpoints;
pub(crate) use self::groups::{Group, Groups};
pub(crate) use self::guards::{Action as GuardAction, Check, GuardConfig, Matcher, WebhookConfig};
pub(crate) use self::host::{HostConfig, HostId, Isolation, Listed};
#[cfg(feature = "kubernetes")]
pub(crate) use self::kubernetes::KubernetesAccount;
pub(crate) use self::kubernetes::KubernetesConfig;
pub(crate) use self::notifications::{Format, NotificationConfig, Topic};
pub(crate) use self::oauth::{Grant, OAuthConfig};
pub(crate) use self::openapi::OpenApiConfig;
pub(crate) use self::pins::{Lock, PinnedTools, Pins};
pub(crate) use self::presentation::{Presentation, ScriptLimits};
use self::reader::{Read, Table};
use self::reread::Document;
pub(crate) use self::reread::{Ceiling, Reading};
pub(crate) use self::restricted_names::{RestrictedName, RestrictedNames};
pub(crate) use self::rules::{Effect, RuleConfig};
pub(crate) use self::sandbox::{ConfinementConfig, Privacy};
pub(crate) use self::stamps::Stamps;
pub(crate) use self::store::StoreConfig;
pub use self::surroundings::Findings;
use self::surroundings::Surroundings;
pub(crate) use self::target::{CommandConfig, HttpConfig, Target};
use self::tenants::Toolsets;
pub(crate) use self::tenants::{Tenant, Tenants, Toolset};
pub(crate) use self::tools::{Per, ToolConfig};
pub(crate) use self::upstream::{DEFAULT_VARIANT, SourceConfig, UpstreamConfig, VariantConfig};
use crate::model::Rate;

/// A gateway's settings, checked and with their variables filled in.
///
/// The default is that of an empty file, with a store in memory.
pub struct Config {
    pub(crate) path: PathBuf,
    pub(crate) stamps: Stamps,
    document: Option<Document>,
    pub(crate) is_blank: bool,
    is_document: bool,
    /// Of the top-level keys that a reload compares.
    pub(crate) fingerprints: HashMap<&'static str, [u8; 32]>,
    pub(crate) listen: String,
    pub(crate) allow_anonymous: bool,
    pub(crate) auth: Option<AuthConfig>,
    /// Those of all callers, in a tenant or not.
    pub(crate) keys: ApiKeys,
    pub(crate) tls: Option<TlsConfig>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) allowed_origins: Vec<String>,
    /// The first encrypts new state, and any of them can decrypt.
    pub(crate) secrets: Vec<String>,
    pub(crate) store: StoreConfig,
    pub(crate) versions: Versions,
    pub(crate) limits: Limits,
    pub(crate) task_poll_rate: Rate,
    pub(crate) list_rate: Rate,
    pub(crate) max_kept_result_bytes: usize,
    pub(crate) result_ttl: Duration,
    pub(crate) startup_wait: Option<Duration>,
    /// Where the last lists are saved, if not in the store.
    pub(crate) lists_file: Option<PathBuf>,
    pub(crate) presentation: Presentation,
    pub(crate) script_limits: ScriptLimits,
    pub(crate) embeddings: Option<EmbeddingsConfig>,
    pub(crate) upstreams: Vec<UpstreamConfig>,
    /// The names of those with `enabled = false`.
    pub(crate) disabled_upstreams: Vec<String>,
    pub(crate) composites: Option<Arc<SourceConfig>>,
    pub(crate) toolsets: Toolsets,
    /// Without them and `groups`, every caller is granted everything.
    pub(crate) tenants: Option<Tenants>,
    pub(crate) groups: Option<Groups>,
    pub(crate) endpoints: Endpoints,
    pub(crate) notifications: Vec<Arc<NotificationConfig>>,
    pub(crate) rules: Vec<Arc<RuleConfig>>,
    pub(crate) guards: Vec<Arc<GuardConfig>>,
    pub(crate) restricted_names: RestrictedNames,
    pub(crate) admin: Option<AdminConfig>,
    pub(crate) consul: Option<ConsulConfig>,
    pub(crate) kubernetes: Option<KubernetesConfig>,
    pub(crate) pins: Option<Arc<Pins>>,
    pub(crate) audit: Option<AuditConfig>,
    warnings: Vec<String>,
}

toolbus::unstable::opaque_debug!(Config);

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Config {
    /// Reads a file: a `toolbus.toml`, a client's list of servers, or an OpenAPI document.
    /// An error has a line for each fault, with its place and its fix.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, around) = (path.as_ref(), Surroundings::new(&from_environment, false));
        finish(read(&text_of(path, &around)?, path, &around), &around)
    }

    /// Reads the text of the file at `path`. `variable` gives the value for `${NAME}`.
    pub fn parse(text: &str, path: impl AsRef<Path>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let around = Surroundings::new(&variable, false);
        finish(read(text, path.as_ref(), &around), &around)
    }

    /// Finds everything that is wrong with a file. A variable, a file or a program that this
    /// machine lacks is a warning.
    pub fn check(path: impl AsRef<Path>) -> Result<Findings> {
        let (path, around) = (path.as_ref(), Surroundings::new(&from_environment, true));
        read(&text_of(path, &around)?, path, &around);
        Ok(around.findings())
    }

    /// Converts a client's list of servers, or an OpenAPI document, to the text of a `toolbus.toml`. It also returns
    /// warnings. Variables are not filled in.
    pub fn import(path: impl AsRef<Path>) -> Result<(String, Vec<String>)> {
        let (path, around) = (path.as_ref(), Surroundings::new(&from_environment, true));
        let root = around.keep(tree(&text_of(path, &around)?, path, &around));
        if root.is_some() && !around.is_clients.get() {
            let message = format!(
                "{} is not a client's list: it has no `mcp_servers`; `toolbus serve` reads a toolbus.toml as it is",
                path.display()
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        let config = finish(root.as_ref().and_then(|root| settings(root, &around)), &around)?;
        let root = if config.is_document { Some(openapi::config_for(path, path, true, &around)) } else { root };
        Ok((root.iter().map(client_list::print).collect(), config.warnings))
    }

    /// The JSON Schema of `toolbus.toml`.
    pub fn schema() -> String {
        format!("{:#}", schema::document())
    }

    /// Settings that are valid, but probably not what you meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The names of the endpoints below the main one.
    pub fn endpoint_names(&self) -> impl Iterator<Item = &str> {
        self.endpoints.keys().map(|name| &**name)
    }

    /// The page that shows employees how to connect, if the gateway has one.
    pub fn start_page(&self) -> Option<String> {
        self.origin().map(|origin| format!("{origin}/start"))
    }

    /// Whether its file is an OpenAPI document.
    pub fn is_document(&self) -> bool {
        self.is_document
    }

    /// Whether it has `[tenants]`, so that every caller needs a key or a token.
    pub fn has_tenants(&self) -> bool {
        self.tenants.is_some()
    }

    /// Whether a caller needs a key, since there is no other way to sign in.
    pub fn needs_key(&self) -> bool {
        self.has_sign_in() && !self.has_tokens()
    }

    /// The URL at which clients reach the gateway, if `[auth]` names one.
    pub fn resource(&self) -> Option<&str> {
        self.auth.as_ref()?.resource.as_deref()
    }

    /// Where browsers reach the gateway's pages.
    pub(crate) fn origin(&self) -> Option<&str> {
        self.auth.as_ref()?.origin.as_deref()
    }

    pub(crate) fn has_login(&self) -> bool {
        self.auth.as_ref().and_then(|auth| auth.tokens.as_ref()).is_some_and(|tokens| tokens.has_login)
    }

    /// Whether a caller gets only what toolsets give them.
    pub(crate) fn has_grants(&self) -> bool {
        self.tenants.is_some() || self.groups.is_some()
    }

    /// The name by which clients reach the gateway.
    pub(crate) fn host(&self) -> &str {
        self.auth.as_ref().map_or("localhost", |auth| &auth.host)
    }

    /// For a short look at the upstreams: no store, saved lists or notifications, and as long a wait as they may take.
    pub(crate) fn make_transient(&mut self) {
        self.notifications.clear();
        (self.store, self.lists_file, self.startup_wait) =
            (StoreConfig::Memory, None, Some(Duration::from_secs(86_400)));
    }

    pub(crate) fn has_tokens(&self) -> bool {
        self.auth.as_ref().is_some_and(|auth| auth.tokens.is_some())
    }

    pub(crate) fn has_sign_in(&self) -> bool {
        self.auth.is_some() || self.tenants.is_some()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: PathBuf::new(),
            stamps: Stamps::default(),
            document: None,
            is_blank: false,
            is_document: false,
            fingerprints: HashMap::new(),
            listen: "127.0.0.1:8080".into(),
            allow_anonymous: false,
            auth: None,
            keys: ApiKeys::default(),
            tls: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            secrets: Vec::new(),
            store: StoreConfig::Memory,
            versions: Versions::default(),
            limits: Limits::default(),
            list_rate: Rate::parse("5000/10s").expect("it is a rate"),
            task_poll_rate: Rate::parse("2000/10s").expect("it is a rate"),
            max_kept_result_bytes: 256 << 20,
            result_ttl: Duration::from_secs(1800),
            startup_wait: None,
            lists_file: None,
            presentation: Presentation::default(),
            script_limits: ScriptLimits::default(),
            embeddings: None,
            upstreams: Vec::new(),
            disabled_upstreams: Vec::new(),
            composites: None,
            toolsets: Toolsets::default(),
            tenants: None,
            groups: None,
            endpoints: Endpoints::new(),
            notifications: Vec::new(),
            rules: Vec::new(),
            guards: Vec::new(),
            restricted_names: RestrictedNames::default(),
            admin: None,
            consul: None,
            kubernetes: None,
            pins: None,
            audit: None,
            warnings: Vec::new(),
        }
    }
}

fn text_of(path: &Path, around: &Surroundings<'_>) -> Result<String> {
    around.read_text(path).map_err(|error| {
        let advice = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ if path.starts_with("http:") || path.starts_with("https:") => {
                "download it, or name it in a toolbus.toml, as `openapi` of an upstream"
            }
            _ => "name a toolbus.toml, a client's list of servers such as .mcp.json, or an OpenAPI document",
        };
        Error::new(ErrorKind::Setup, format!("cannot read {} ({error}); {advice}", path.display()))
    })
}

/// The tree of a `toolbus.toml`, into which a client's list is translated.
fn tree(text: &str, path: &Path, around: &Surroundings<'_>) -> Read<Node> {
    let (text, start) = around.add(path, text);
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if extension != "toml" && toolbus::openapi::is_document(text) {
        // Like a client's list, it is in a folder that is no place for a database.
        around.is_clients.set(true);
        around.is_document.set(true);
        return Ok(openapi::config_for(path, path.file_name().unwrap_or_default().as_ref(), false, around));
    }
    let mut root = toolbus_config::tree(text, start, path, around)?;
    if !around.is_clients.get() {
        include::expand(&mut root, around);
    }
    Ok(root)
}

fn settings(root: &Node, around: &Surroundings<'_>) -> Option<Config> {
    let config = native::read(&around.keep(Table::root(root, around))?);
    // A client's folder is no place for a database.
    let (lists_file, is_document) = (|| store::lists_file(around), around.is_document.get());
    let of_client = |config| Config { store: StoreConfig::Memory, lists_file: lists_file(), is_document, ..config };
    Some(if around.is_clients.get() { of_client(config) } else { config })
}

fn read(text: &str, path: &Path, around: &Surroundings<'_>) -> Option<Config> {
    let mut root = around.keep(tree(text, path, around))?;
    reread::keep_settings(&mut root, around);
    let (config, is_blank) = (settings(&root, around)?, text.trim_start_matches('\u{feff}').trim().is_empty());
    let included =
        around.included.borrow().iter().filter_map(|(path, text)| Some((path.clone(), text.clone()?))).collect();
    let document = Some(Document { root, sources: around.sources(), included });
    Some(Config { path: path.into(), is_blank, document, ..config })
}

fn finish(config: Option<Config>, around: &Surroundings<'_>) -> Result<Config> {
    let Findings { faults, warnings, .. } = around.findings();
    let config = config.filter(|_| faults.is_empty()).ok_or_else(|| Error::new(ErrorKind::Setup, faults.join("\n")))?;
    Ok(Config { warnings, stamps: around.stamps.borrow().clone(), ..config })
}
