//! A command's `sandbox`, and how the rest of the config confines commands.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::document::Value;
use super::host::id_of;
use super::reader::{Field, Table};
use super::{CommandConfig, Config, HostConfig, StoreConfig, Target, VariantConfig, store};

#[derive(Clone)]
pub(super) enum SandboxSetting {
    Absent,
    Off,
    Given(SandboxConfig),
}

#[derive(Clone, Default)]
pub(crate) struct SandboxConfig {
    /// Without a list, all can be read but the gateway's own files.
    pub read: Option<Vec<PathBuf>>,
    pub write: Option<Vec<PathBuf>>,
    pub deny_read: Vec<PathBuf>,
    pub deny_write: Vec<PathBuf>,
    pub is_offline: bool,
    is_for_each_principal: bool,
}

/// Who shares the files that a command writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Privacy {
    None,
    Tenant,
    Principal,
}

#[derive(Debug)]
pub(crate) struct OwnFiles {
    pub hidden: BTreeSet<PathBuf>,
    /// They hold no secret, and a command may need the same certificates.
    pub read_only: BTreeSet<PathBuf>,
    /// Where each command has its folders.
    pub sandboxes: Option<PathBuf>,
}

/// What one tenant has set for a command.
pub(crate) struct TenantsCommand {
    pub tenant: Arc<str>,
    pub command: CommandConfig,
    /// The paths in its `roots` and its `sandbox`.
    pub listed: Vec<PathBuf>,
}

/// All of those. Other tenants' commands are kept from the paths that they name.
pub(crate) struct TenantsCommands {
    pub all: Vec<TenantsCommand>,
    fingerprint: u64,
}

pub(crate) struct ConfinementConfig {
    pub sandbox: SandboxConfig,
    pub privacy: Privacy,
    pub own_files: Arc<OwnFiles>,
    pub of_tenants: Arc<TenantsCommands>,
    pub upstream: Arc<str>,
    /// If the server is one tenant's own.
    pub tenant: Option<Arc<str>>,
    /// Its `roots`.
    pub roots: Vec<PathBuf>,
    /// Whether it must not run on a system that cannot confine it.
    pub is_required: bool,
}

impl ConfinementConfig {
    /// Of what its upstream's own table does not say.
    pub(super) fn fingerprint(&self) -> String {
        let OwnFiles { hidden, sandboxes, .. } = &*self.own_files;
        // A new file in an included folder was hidden before it existed.
        let outermost =
            Vec::from_iter(hidden.iter().filter(|path| !path.ancestors().skip(1).any(|it| hidden.contains(it))));
        format!("{:?}", (self.privacy, self.is_required, outermost, sandboxes, self.of_tenants.fingerprint))
    }
}

pub(super) fn read(upstream: &Table<'_>) -> SandboxSetting {
    let Some(field) = upstream.get("sandbox") else { return SandboxSetting::Absent };
    let Value::Table(_) = field.node.value else {
        let form = "false, true, or a table such as { read = [\"/srv/docs\"], write = [], network = false }";
        return match field.around.keep(field.parsed(form, |text| text.parse().ok())) {
            Some(false) => SandboxSetting::Off,
            _ => SandboxSetting::Given(SandboxConfig::default()),
        };
    };
    let Ok(table) = field.table() else { return SandboxSetting::Absent };
    let path = |item: &Field<'_>| match item.text()? {
        text if text.contains('*') || text.starts_with('~') => {
            Err(item.fault("takes whole paths, with no `*` or `~`; name the folder, and write ${HOME} for your home"))
        }
        _ => item.path().inspect(|path| {
            if item.around.is_checking && !item.around.is_clients.get() && !path.exists() {
                item.around.report(item.fault("names a path that this machine lacks; check its spelling").warning());
            }
        }),
    };
    let listed = |key| table.has(key).then(|| table.each(key, path));
    let is_shared =
        upstream.get("isolation").and_then(|it| it.text().ok()).is_some_and(|it| ["tenant", "shared"].contains(&&*it));
    let private = table.read("private", |field| match field.choice(&[("tenant", false), ("principal", true)])? {
        true if is_shared => Err(field.fault("needs a process for each principal; remove `isolation`")),
        choice => Ok(choice),
    });
    let read = listed("read");
    SandboxSetting::Given(SandboxConfig {
        write: listed("write").or(read.as_ref().map(|_| Vec::new())),
        read,
        deny_read: table.each("deny_read", path),
        deny_write: table.each("deny_write", path),
        is_offline: table.read("network", Field::flag) == Some(false),
        is_for_each_principal: private == Some(true),
    })
}

fn own_files(top: &Table<'_>, config: &Config) -> OwnFiles {
    let around = top.own.around;
    let absolute = |path: &Path| std::path::absolute(path).ok().map(|path| PathBuf::from_iter(path.components()));
    let mut read_only = BTreeSet::from_iter(around.public_files.borrow().iter().filter_map(|path| absolute(path)));
    let (state, mut hidden) =
        (store::state_folder(around), Vec::from_iter(around.stamps.borrow().paths().map(PathBuf::from)));
    hidden.retain(|path| absolute(path).is_some_and(|path| !read_only.contains(&path)));
    hidden.push(top.own.dir().join(around.first_name()));
    match &config.store {
        StoreConfig::Default { beside, .. } if !around.is_clients.get() => hidden.push(beside.clone()),
        StoreConfig::Url(url) => hidden.extend(url.strip_prefix("sqlite://").map(PathBuf::from)),
        _ => {}
    }
    let sandboxes = top
        .read("sandbox_dir", Field::path)
        .or_else(|| Some(state.as_ref()?.join("sandboxes").join(store::place(&top.own))));
    hidden.extend(config.audit.as_ref().map(|audit| audit.file.clone()));
    hidden.extend((around.variable)("TOOLBUS_TOKENS").map(PathBuf::from));
    hidden.extend(
        around
            .credential_paths
            .borrow()
            .iter()
            .cloned()
            .chain(state)
            .chain(store::lists_file(around))
            .chain(sandboxes.clone()),
    );
    read_only.extend(std::env::current_exe());
    OwnFiles {
        hidden: hidden.iter().filter_map(|path| absolute(path)).collect(),
        read_only,
        sandboxes: sandboxes.and_then(|it| absolute(&it)),
    }
}

fn root_paths(host: &HostConfig) -> Vec<PathBuf> {
    host.roots.iter().filter_map(|root| url::Url::parse(&root.uri).ok()?.to_file_path().ok()).collect()
}

/// The paths in its `roots` and its `sandbox`.
fn listed_paths(host: &HostConfig, command: &CommandConfig) -> Vec<PathBuf> {
    let mut listed = root_paths(host);
    if let SandboxSetting::Given(SandboxConfig { read, write, .. }) = &command.sandbox {
        listed.extend(read.iter().chain(write).flatten().cloned());
    }
    listed
}

fn commands(variants: &[VariantConfig]) -> impl Iterator<Item = (&HostConfig, &CommandConfig)> {
    variants.iter().flat_map(|variant| &variant.hosts).filter_map(|host| match &host.target {
        Target::Command(command) => Some((&**host, command)),
        _ => None,
    })
}

impl TenantsCommand {
    /// Leaves out what it has only taken over from the upstream's settings for all tenants.
    fn less(mut self, (host, common): (&HostConfig, &CommandConfig)) -> Self {
        let listed = listed_paths(host, common);
        self.listed.retain(|path| !listed.contains(path));
        self.command.arguments.retain(|argument| !common.arguments.contains(argument));
        self.command.variables.retain(|variable| !common.variables.contains(variable));
        self.command.has_cwd &= self.command.dir != common.dir;
        self
    }

    /// Other processes restart when these change, so a value that can be no path is left out.
    fn possible_paths(&self) -> impl Iterator<Item = PathBuf> {
        let CommandConfig { arguments, variables, dir, has_cwd, .. } = &self.command;
        let values = arguments.iter().chain(variables.iter().map(|(_, value)| value));
        let paths = values.filter(|value| value.contains('/') && !value.starts_with("http")).map(PathBuf::from);
        paths.chain(dir.clone().filter(|_| *has_cwd)).chain(self.listed.clone())
    }
}

fn tenants_commands(config: &Config) -> TenantsCommands {
    let common = HashMap::<_, _>::from_iter(config.upstreams.iter().map(|it| (&it.source.name, &it.variants)));
    let mut all = Vec::new();
    for tenant in config.tenants.iter().flat_map(|tenants| &tenants.all) {
        for (upstream, variants) in &tenant.upstreams {
            for (host, command) in commands(variants).filter(|(host, _)| host.is_one_tenants) {
                let listed = listed_paths(host, command);
                let whole = TenantsCommand { tenant: tenant.name.clone(), command: command.clone(), listed };
                all.push(
                    common.get(upstream).into_iter().flat_map(|it| commands(it)).fold(whole, TenantsCommand::less),
                );
            }
        }
    }
    let paths = BTreeSet::from_iter(all.iter().flat_map(|it| it.possible_paths().map(|path| (&it.tenant, path))));
    let fingerprint = id_of(Sha256::new_with_prefix(format!("{paths:?}")));
    TenantsCommands { all, fingerprint }
}

/// Confines each command that has a `sandbox`, and every other if the config restricts anything.
pub(super) fn apply(top: &Table<'_>, config: &mut Config) {
    let (own_files, has_sign_in) = (Arc::new(own_files(top, config)), config.has_sign_in());
    let of_tenants = Arc::new(tenants_commands(config));
    let restricts = has_sign_in || !config.rules.is_empty() || !config.guards.is_empty();
    let has_tenant_claim = config.auth.as_ref().and_then(|auth| auth.tokens.as_ref()?.tenant_claim.as_ref()).is_some();
    let usual = if config.tenants.is_some() || has_tenant_claim { Privacy::Tenant } else { Privacy::None };
    let common = config.upstreams.iter_mut().map(|upstream| (None, &upstream.source.name, &mut upstream.variants));
    let own = config.tenants.iter_mut().flat_map(|tenants| &mut tenants.all).flat_map(|tenant| {
        let name = &tenant.name;
        tenant.upstreams.iter_mut().map(move |(upstream, variants)| (Some(name), upstream, variants))
    });
    for (tenant, upstream, variants) in common.chain(own) {
        for host in variants.iter_mut().flat_map(|variant| &mut variant.hosts) {
            let HostConfig { target: Target::Command(command), is_one_tenants, .. } = &**host else { continue };
            let (sandbox, is_required) = match &command.sandbox {
                SandboxSetting::Given(sandbox) => (sandbox.clone(), true),
                SandboxSetting::Absent if restricts => (SandboxConfig::default(), has_sign_in),
                _ => continue,
            };
            let confinement = ConfinementConfig {
                privacy: if sandbox.is_for_each_principal { Privacy::Principal } else { usual },
                own_files: own_files.clone(),
                of_tenants: of_tenants.clone(),
                upstream: upstream.clone(),
                tenant: tenant.filter(|_| *is_one_tenants).cloned(),
                roots: root_paths(host),
                sandbox,
                is_required,
            };
            Arc::make_mut(host).confine(confinement);
        }
    }
}
