//! What the gateway is told to do, from `toolbus.toml` or from a client's list of servers.

mod admin;
mod auth;
mod backend;
mod client_list;
mod composites;
mod consul;
mod document;
mod env_file;
mod include;
mod keys;
mod native;
mod reader;
mod rules;
mod schema;
mod stamps;
mod store;
mod surroundings;
mod target;
mod tenants;
mod tools;
mod upstream;
mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use toolbus::auth::Authenticator;
use toolbus::server::Tls;
use toolbus::toolkit::Sealer;
use toolbus::{Error, ErrorKind, Limits, Result, Versions};

pub(crate) use self::auth::OnBehalf;
pub(crate) use self::backend::{BackendConfig, BackendId, Isolation, Listed};
use self::document::Node;
use self::reader::{Read, Table};
pub(crate) use self::stamps::Stamps;
pub(crate) use self::store::StoreConfig;
pub use self::surroundings::Findings;
use self::surroundings::Surroundings;
pub(crate) use self::target::Target;
pub(crate) use self::tools::{Per, ToolConfig};
pub(crate) use self::upstream::{UpstreamConfig, VariantConfig};
use crate::admin::AdminConfig;
use crate::audit::AuditConfig;
use crate::pins::Pins;
use crate::policy::{Rule, Tenants};
use crate::registry::ConsulConfig;

/// A gateway's settings, checked and with their variables filled in.
pub struct Config {
    pub(crate) path: PathBuf,
    pub(crate) stamps: Stamps,
    pub(crate) is_blank: bool,
    /// Of the top-level keys that a reload compares.
    pub(crate) fingerprints: HashMap<&'static str, [u8; 32]>,
    pub(crate) listen: String,
    pub(crate) allow_anonymous: bool,
    pub(crate) auth: Option<Arc<dyn Authenticator>>,
    pub(crate) tls: Option<Tls>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) allowed_origins: Vec<String>,
    pub(crate) secret: Option<Sealer>,
    pub(crate) store: StoreConfig,
    pub(crate) versions: Versions,
    pub(crate) limits: Limits,
    pub(crate) startup_wait: Duration,
    pub(crate) search: bool,
    pub(crate) upstreams: Vec<Arc<UpstreamConfig>>,
    /// Without them, every caller is granted everything.
    pub(crate) tenants: Option<Tenants>,
    pub(crate) rules: Arc<[Rule]>,
    pub(crate) admin: Option<AdminConfig>,
    pub(crate) consul: Option<ConsulConfig>,
    pub(crate) pins: Option<Arc<Pins>>,
    pub(crate) audit: Option<AuditConfig>,
    warnings: Vec<String>,
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Config {
    /// Reads a file: a `toolbus.toml`, or a client's list of servers.
    /// An error has a line for each fault, with its place and its fix.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_stamped(path.as_ref()).0
    }

    /// Also returns the files that were read, however it went.
    pub(crate) fn load_stamped(path: &Path) -> (Result<Self>, Stamps) {
        let around = Surroundings::new(&from_environment, false);
        let config = text_of(path, &around).and_then(|text| finish(read(&text, path, &around), &around));
        (config, around.stamps.take())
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

    /// A client's list of servers as the text of a `toolbus.toml`, and the warnings about it. Variables
    /// stay variables.
    pub fn import(path: impl AsRef<Path>) -> Result<(String, Vec<String>)> {
        let (path, around) = (path.as_ref(), Surroundings::new(&from_environment, true));
        let root = around.keep(tree(&text_of(path, &around)?, path, &around));
        if root.is_some() && !around.is_clients.get() {
            let message = format!(
                "{} is no client's list: it has no `mcp_servers`; `toolbus serve` reads a toolbus.toml as it is",
                path.display()
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        let config = finish(root.as_ref().and_then(|root| settings(root, &around)), &around)?;
        Ok((root.iter().map(client_list::print).collect(), config.warnings))
    }

    /// The JSON Schema of `toolbus.toml`.
    pub fn schema() -> String {
        format!("{:#}", schema::document())
    }

    /// What in the file is probably not meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether it has `[tenants]`, so that every caller needs a key or a token.
    pub fn has_tenants(&self) -> bool {
        self.tenants.is_some()
    }

    pub(crate) fn has_sign_in(&self) -> bool {
        self.auth.is_some() || self.tenants.is_some()
    }

    fn new(upstreams: Vec<UpstreamConfig>) -> Self {
        Self {
            path: PathBuf::new(),
            stamps: Stamps::default(),
            is_blank: false,
            fingerprints: HashMap::new(),
            listen: "127.0.0.1:8080".into(),
            allow_anonymous: false,
            auth: None,
            tls: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            secret: None,
            store: StoreConfig::memory(),
            versions: Versions::default(),
            limits: Limits::default(),
            startup_wait: Duration::from_secs(5),
            search: false,
            upstreams: upstreams.into_iter().map(Arc::new).collect(),
            tenants: None,
            rules: Arc::default(),
            admin: None,
            consul: None,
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
            _ => "name a toolbus.toml, or a client's list of servers such as .mcp.json",
        };
        Error::new(ErrorKind::Setup, format!("cannot read {} ({error}); {advice}", path.display()))
    })
}

/// The tree of a `toolbus.toml`, into which a client's list is translated.
fn tree(text: &str, path: &Path, around: &Surroundings<'_>) -> Read<Node> {
    let (text, start) = around.add(path, text);
    let is_json = path.extension().is_some_and(|end| end.to_string_lossy().to_lowercase().starts_with("json"))
        || text.trim_start().starts_with(['{', '/']);
    let mut root = if is_json { document::json(text) } else { document::toml(text, start) }?;
    let top = Table::root(&root, around)?;
    around.is_clients.set(is_json || (top.has("mcp_servers") && !top.has("upstreams")));
    if around.is_clients.get() {
        return client_list::translate(&top, path);
    }
    include::expand(&mut root, around);
    Ok(root)
}

fn settings(root: &Node, around: &Surroundings<'_>) -> Option<Config> {
    let config = native::read(&around.keep(Table::root(root, around))?);
    // A client's folder is no place for a database.
    Some(if around.is_clients.get() { Config { store: StoreConfig::memory(), ..config } } else { config })
}

fn read(text: &str, path: &Path, around: &Surroundings<'_>) -> Option<Config> {
    let config = settings(&around.keep(tree(text, path, around))?, around)?;
    Some(Config { path: path.into(), is_blank: text.trim_start_matches('\u{feff}').trim().is_empty(), ..config })
}

fn finish(config: Option<Config>, around: &Surroundings<'_>) -> Result<Config> {
    let Findings { faults, warnings } = around.findings();
    let config = config.filter(|_| faults.is_empty()).ok_or_else(|| Error::new(ErrorKind::Setup, faults.join("\n")))?;
    Ok(Config { warnings, stamps: around.stamps.borrow().clone(), ..config })
}
