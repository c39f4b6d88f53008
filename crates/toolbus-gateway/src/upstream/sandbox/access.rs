//! Which paths a command may read and write.
//!
//! Landlock can only allow. To allow a folder less some files in it, each of its other entries is allowed. The folder itself
//! then takes no new entry, so the files that are kept back cannot be replaced either.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Sandbox, named};
use crate::config::{ConfinementConfig, Privacy};

/// What every program may use, even where it can write nothing else.
const DEVICES: [&str; 6] = ["/dev/full", "/dev/null", "/dev/ptmx", "/dev/pts", "/dev/urandom", "/dev/zero"];
/// More links than this in one path are a loop.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Right {
    /// The names in a folder, and in all below it.
    List,
    Read,
    Write,
}

pub(super) type Grant = (PathBuf, Right);

/// Real paths that are kept back.
#[derive(Clone, Default)]
struct Exceptions(BTreeSet<PathBuf>);

pub(super) fn limits_writing(config: &ConfinementConfig) -> bool {
    config.sandbox.write.is_some() || config.privacy != Privacy::None
}

/// Where a path leads, even if its end does not exist yet. `links` gets each link on the way.
fn resolve(path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        match real.join(part) {
            _ if part == std::path::Component::ParentDir => _ = real.pop(),
            next if let Some(target) = next.read_link().ok().filter(|_| links.len() < MAX_LINKS) => {
                links.push(next);
                real = resolve(&real.join(target), links);
            }
            next => real = next,
        }
    }
    real
}

fn real(path: &Path) -> PathBuf {
    resolve(path, &mut Vec::new())
}

/// Whether it is a file such as `NAME-wal`, `NAME.1`, `NAME~` or `.NAME.swp`, which holds what the file `NAME` does.
fn is_companion(path: &Path, of: &OsStr) -> bool {
    let (name, of) = (path.file_name().unwrap_or_default().to_string_lossy(), of.to_string_lossy());
    let rest = name.strip_prefix(&*of).or(name.trim_start_matches(['.', '#']).strip_prefix(&*of));
    rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric)) && !path.is_dir()
}

impl Exceptions {
    /// A link on the way to one is kept back too, or it could be pointed elsewhere.
    fn and<'a>(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        for path in paths {
            let mut links = Vec::new();
            self.0.insert(resolve(path, &mut links));
            self.0.extend(links);
        }
        self
    }

    fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.0.range(folder.to_owned()..).take_while(move |path| path.starts_with(folder))
    }

    fn allow(&self, path: &Path, right: Right, grants: &mut Vec<Grant>) {
        let path = real(path);
        let is_beside = |folder: &Path| {
            self.below(folder)
                .any(|it| it.parent() == Some(folder) && it.file_name().is_some_and(|of| is_companion(&path, of)))
        };
        if !path.ancestors().any(|it| self.0.contains(it)) && !path.parent().is_some_and(is_beside) {
            self.split(path, right, grants);
        }
    }

    fn split(&self, path: PathBuf, right: Right, grants: &mut Vec<Grant>) {
        let kept = Vec::from_iter(self.below(&path));
        if kept.is_empty() {
            return grants.push((path, right));
        }
        let own = Vec::from_iter(kept.iter().filter(|it| it.parent() == Some(&path)).filter_map(|it| it.file_name()));
        // A folder that cannot be listed may still be passed through.
        let on_the_way =
            kept.iter().filter_map(|it| it.ancestors().find(|it| it.parent() == Some(&path))).map(PathBuf::from);
        let listed = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for entry in BTreeSet::from_iter(listed.chain(on_the_way)) {
            if !entry.is_symlink() && !self.0.contains(&entry) && !own.iter().any(|name| is_companion(&entry, name)) {
                self.split(entry, right, grants);
            }
        }
    }

    /// Makes a file or a folder that a command is to write, where the command could not.
    fn create_if_barred(&self, path: &Path, writable: &[PathBuf]) {
        let is_open = |folder: &Path| {
            writable.iter().any(|it| folder.starts_with(it)) && self.below(&real(folder)).next().is_none()
        };
        if !path.exists()
            && !path.parent().is_some_and(is_open)
            && !real(path).ancestors().any(|it| self.0.contains(it))
        {
            let _ = if path.extension().is_some() {
                std::fs::File::create_new(path).map(drop)
            } else {
                std::fs::create_dir_all(path)
            };
        }
    }
}

/// Through a disk's device, root could read any file.
fn disks() -> Vec<PathBuf> {
    let names = Path::new("/sys/class/block").read_dir().into_iter().flatten().flatten();
    names.map(|entry| Path::new("/dev").join(entry.file_name())).filter(|path| path.exists()).collect()
}

/// The paths that other tenants' own settings name. One that overlaps a path which this command names or needs is shared.
fn of_other_tenants(Sandbox { command, config, tenant, folders, .. }: &Sandbox, writable: &[PathBuf]) -> Vec<PathBuf> {
    let others = config.of_tenants.all.iter().filter(|other| Some(&*other.tenant) != tenant.as_deref());
    let mut paths = Vec::from_iter(others.flat_map(|it| [named::data(&it.command, true), it.listed.clone()].concat()));
    if paths.is_empty() {
        return paths;
    }
    let listed = writable.iter().chain(config.sandbox.read.iter().flatten()).chain(&config.roots).cloned();
    let used = listed.chain(named::data(command, config.tenant.is_some())).chain(named::programs(command));
    let used = Vec::from_iter(used.map(|path| real(&path)));
    let inside = Vec::from_iter(command.dir.iter().chain([&folders.own]).map(|path| real(path)));
    paths.retain(|path| {
        let path = real(path);
        !used.iter().any(|own| path.starts_with(own)) && !used.iter().chain(&inside).any(|own| own.starts_with(&path))
    });
    paths
}

/// `readable` is `None` for everything.
fn grants(
    config: &ConfinementConfig,
    own: &Path,
    readable: Option<Vec<PathBuf>>,
    writable: &[PathBuf],
    foreign: &[PathBuf],
) -> Vec<Grant> {
    let (files, sandbox) = (&config.own_files, &config.sandbox);
    let hidden =
        Exceptions::default().and(files.hidden.iter().chain(&sandbox.deny_read).chain(foreign).chain(&disks()));
    let fixed = hidden.clone().and(files.read_only.iter().chain(&sandbox.deny_write));
    let mut grants = Vec::from_iter(
        DEVICES
            .map(PathBuf::from)
            .into_iter()
            .chain([own.into()])
            .flat_map(|it| [(it.clone(), Right::Read), (it, Right::Write)]),
    );
    for path in writable {
        // Any other name may be meant for a file or for a folder.
        if sandbox.write.is_some() || config.tenant.is_some() || path.extension().is_some() {
            fixed.create_if_barred(path, writable);
        }
        fixed.allow(path, Right::Write, &mut grants);
    }
    for path in readable.unwrap_or(vec!["/".into()]).iter().chain(writable) {
        hidden.allow(path, Right::Read, &mut grants);
        // Listing a folder above the sandboxes would show the names of other owners' files.
        let shows_others =
            |folder: &Path| config.privacy != Privacy::None && real(own).starts_with(folder) && path == Path::new("/");
        let (path, on_the_way) = (real(path), hidden.0.iter().flat_map(|it| it.ancestors().skip(1)));
        let folders = BTreeSet::from_iter(on_the_way.filter(|it| {
            it.starts_with(&path) && !shows_others(it) && !it.ancestors().any(|it| hidden.0.contains(it))
        }));
        grants.extend(folders.into_iter().map(|folder| (folder.into(), Right::List)));
    }
    grants
}

pub(super) fn of_server(server @ Sandbox { command, config, folders, .. }: &Sandbox) -> Vec<Grant> {
    let sandbox = &config.sandbox;
    let named = || named::data(command, config.tenant.is_some()).into_iter().chain(config.roots.iter().cloned());
    let writable = match &sandbox.write {
        Some(listed) => listed.clone(),
        None if limits_writing(config) => named().collect(),
        None => named().chain(["/".into()]).collect(),
    };
    let readable = sandbox.read.as_ref().map(|listed| [named::programs(command), listed.clone()].concat());
    let mut grants = grants(config, &folders.own, readable, &writable, &of_other_tenants(server, &writable));
    let shows_others = |dir: &PathBuf| config.privacy != Privacy::None && real(&folders.own).starts_with(real(dir));
    let listed =
        command.dir.clone().filter(|dir| sandbox.read.is_none() && (!shows_others(dir) || named::runs_python(command)));
    grants.extend(listed.map(|dir| (dir, Right::List)));
    // It has these values anyway, and some servers fail if they cannot read a `.env` that is there.
    grants.extend(command.env_file.clone().map(|file| (file, Right::Read)));
    grants.extend(folders.packages.iter().flat_map(|it| [(it.clone(), Right::Read), (it.clone(), Right::Write)]));
    grants
}

/// An installer has the network, so it gets nothing that the server has read or written.
pub(super) fn of_installer(Sandbox { command, config, .. }: &Sandbox, packages: &Path) -> Vec<Grant> {
    grants(config, packages, Some(named::programs(command)), &[], &[])
}
