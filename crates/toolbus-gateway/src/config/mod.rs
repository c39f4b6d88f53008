//! What the gateway is told to do, from `toolbus.toml` or from a client's list of servers.

mod auth;
mod document;
mod native;
mod reader;
mod server_list;
mod target;
mod variables;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use toolbus::auth::Authenticator;
use toolbus::server::Tls;
use toolbus::toolkit::{Access, Sealer};
use toolbus::transport::Transport;
use toolbus::types::Root;
use toolbus::{Error, ErrorKind, Limits, Result, Retry, Timeout, Versions};

pub(crate) use self::auth::OnBehalf;
use self::document::Fault;
use self::reader::Table;
use crate::catalog::names;

/// A gateway's settings, checked and with their variables filled in.
pub struct Config {
    pub(crate) listen: String,
    pub(crate) allow_anonymous: bool,
    pub(crate) auth: Option<Arc<dyn Authenticator>>,
    pub(crate) tls: Option<Tls>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) allowed_origins: Vec<String>,
    pub(crate) sealer: Sealer,
    pub(crate) versions: Versions,
    pub(crate) limits: Limits,
    pub(crate) startup_wait: Duration,
    pub(crate) upstreams: Vec<UpstreamConfig>,
    warnings: Vec<String>,
}

pub(crate) struct UpstreamConfig {
    pub name: String,
    /// Or why the upstream cannot be used on this machine.
    pub target: Result<Target>,
    pub prefix: String,
    pub isolation: Isolation,
    pub versions: Versions,
    pub timeout: Timeout,
    pub connect_timeout: Duration,
    pub refresh: Duration,
    pub max_instances: usize,
    pub idle_timeout: Duration,
    pub roots: Vec<Root>,
    pub validate: bool,
    pub retry: Retry,
    pub trust_annotations: bool,
    /// What `[tools]` says, by the tool's original name.
    pub tools: HashMap<String, ToolConfig>,
    pub access: Access,
    /// Whether each caller has lists of their own.
    pub lists_by_caller: bool,
    pub max_concurrent: usize,
    pub breaker_failures: usize,
    pub breaker_cooldown: Duration,
    pub forward_headers: Vec<HeaderName>,
    pub forward_baggage: Vec<String>,
}

pub(crate) struct ToolConfig {
    pub idempotent: Option<bool>,
    pub access: Access,
}

pub(crate) struct Target {
    /// Set where each caller's token is exchanged.
    pub on_behalf: Option<auth::OnBehalf>,
    pub transport: Arc<dyn Transport>,
    /// What the upstream was given and must not reach our log through it.
    pub secrets: Vec<String>,
}

/// Who shares one process or session of an upstream.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    Principal,
    Tenant,
    Shared,
}

/// What a config's text does not hold itself.
struct Surroundings<'a> {
    /// The folder of the file.
    dir: &'a Path,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Config {
    /// Reads a file: a client's list of servers if it is JSON, and otherwise `toolbus.toml`.
    /// An error names the file, the line and the fix.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|error| {
            let advice = match error.kind() {
                std::io::ErrorKind::InvalidData => "save it as UTF-8",
                _ => "name a toolbus.toml, or a JSON file with `mcpServers`",
            };
            Error::new(ErrorKind::Setup, format!("cannot read {} ({error}); {advice}", path.display()))
        })?;
        Self::parse(&text, path, |name| std::env::var(name).ok())
    }

    /// Reads the text of the file at `path`. `variable` gives the value for `${NAME}`.
    pub fn parse(text: &str, path: impl AsRef<Path>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (text, path) = (text.trim_start_matches('\u{feff}'), path.as_ref());
        let file = std::path::absolute(path)?;
        let around = Surroundings { dir: file.parent().unwrap_or(&file), variable: &variable };
        let is_json =
            path.extension().is_some_and(|end| end == "json" || end == "jsonc") || text.trim_start().starts_with('{');
        let locate = |fault: Fault| fault.locate(path, text);
        let mut warnings = Vec::new();
        let read = |warnings: &mut Vec<Fault>| match is_json {
            true => server_list::read(Table::root(&document::json(text)?, &around)?, warnings),
            false => native::read(Table::root(&document::toml(text)?, &around)?),
        };
        let config = read(&mut warnings).map_err(|fault| Error::new(ErrorKind::Setup, locate(fault)))?;
        Ok(Self { warnings: warnings.into_iter().map(locate).collect(), ..config })
    }

    /// What the file asks for that the gateway does not do.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn new(upstreams: Vec<UpstreamConfig>) -> Self {
        Self {
            listen: "127.0.0.1:8080".into(),
            allow_anonymous: false,
            auth: None,
            tls: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            sealer: Sealer::random(),
            versions: Versions::default(),
            limits: Limits::default(),
            startup_wait: Duration::from_secs(5),
            upstreams,
            warnings: Vec::new(),
        }
    }
}

impl UpstreamConfig {
    /// The conditions on the upstream and on its tools.
    pub fn conditions(&self) -> impl Iterator<Item = &Access> {
        self.tools.values().map(|tool| &tool.access).chain([&self.access])
    }

    fn new(name: &str, target: Result<Target>) -> Self {
        let lists_by_caller = target.as_ref().is_ok_and(|target| target.on_behalf.is_some());
        Self {
            lists_by_caller,
            name: name.into(),
            target,
            prefix: format!("{:.1$}__", names::sanitize(name), names::MAX_PREFIX - 2),
            isolation: Isolation::Principal,
            versions: Versions::default(),
            timeout: Timeout::default(),
            connect_timeout: Duration::from_secs(60),
            refresh: Duration::from_secs(300),
            max_instances: 32,
            idle_timeout: Duration::from_secs(300),
            roots: Vec::new(),
            validate: true,
            retry: Retry::default(),
            trust_annotations: true,
            tools: HashMap::new(),
            access: Access::default(),
            max_concurrent: 1024,
            breaker_failures: 5,
            breaker_cooldown: Duration::from_secs(5),
            forward_headers: Vec::new(),
            forward_baggage: Vec::new(),
        }
    }
}
