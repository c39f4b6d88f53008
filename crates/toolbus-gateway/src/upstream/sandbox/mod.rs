//! Confining commands, with no container.
//!
//! | Module | Job |
//! |---|---|
//! | [`access`] | Which paths a command may read and write |
//! | [`named`] | The paths that its own settings name, and those that its program needs |
//! | [`folders`] | Its own home, working and temporary folder |
//! | [`packages`] | Installing the package of a command that has no network |
//! | `linux` | Landlock, seccomp and capabilities |

mod access;
mod folders;
#[cfg(target_os = "linux")]
mod linux;
mod named;
mod packages;

use std::path::PathBuf;
use std::sync::{Arc, Once};

use toolbus::toolkit::{Inbox, Wire};
use toolbus::transport::{Process, Transport};
use toolbus::unstable::Confinement;
use toolbus::{BoxFuture, Error, ErrorKind, Principal, Result};

use self::folders::Folders;
#[cfg(target_os = "linux")]
pub(super) use self::linux::is_supported;
#[cfg(target_os = "linux")]
use self::linux::restrict_thread;
use super::person;
use crate::config::{CommandConfig, ConfinementConfig, Privacy};

/// What the system's refusals read like in a server's own words.
const REFUSALS: [&str; 8] = [
    "EACCES",
    "EPERM",
    "EAI_AGAIN",
    "ermission denied",
    "not permitted",
    "readonly database",
    "unable to open database",
    "name resolution",
];

#[cfg(not(target_os = "linux"))]
pub(super) fn is_supported() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn restrict_thread(_: &[access::Grant], _: bool) -> Result<Box<dyn Send>> {
    Err(Error::new(ErrorKind::Unavailable, "only Linux can confine a command"))
}

/// For whom a process runs. The default is for the one that reads the lists, or serves everyone.
#[derive(Clone, Default)]
pub(super) struct FileOwner {
    tenant: Option<String>,
    person: Option<String>,
}

/// A command as one owner runs it.
pub(super) struct Confined {
    process: Process,
    sandbox: Result<Arc<Sandbox>>,
}

struct Sandbox {
    command: CommandConfig,
    config: Arc<ConfinementConfig>,
    /// The one that it runs for, if it runs for only one.
    tenant: Option<String>,
    folders: Folders,
    advice: String,
}

impl FileOwner {
    pub fn new(tenant: Option<&str>, principal: Option<&Principal>) -> Self {
        Self { tenant: tenant.map(String::from), person: principal.map(person) }
    }
}

/// Fails if a command must not run on this system.
pub(super) fn check_support(config: &ConfinementConfig) -> Result<()> {
    static WARNING: Once = Once::new();
    let why = "this system cannot confine a command, which needs Linux 6.2 or later with Landlock";
    match (is_supported(), config.is_required) {
        (false, true) => Err(Error::new(
            ErrorKind::Unavailable,
            format!("{why}; to run it with access to the gateway's files, set `sandbox = false`"),
        )),
        (false, false) => {
            WARNING.call_once(
                || tracing::warn!(parent: None, "{why}; so commands can change the config, and lift its rules"),
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Which setting opens what. `None` if the command is not confined here.
pub(super) fn advice(config: &ConfinementConfig) -> Option<String> {
    let opens = [
        (config.sandbox.read.is_some(), "`sandbox.read` lets it read a path, "),
        (access::limits_writing(config), "`sandbox.write` lets it write under a path, "),
        (config.sandbox.is_offline, "`sandbox.network` gives it the network, "),
    ];
    let opens = String::from_iter(opens.iter().filter(|(is_closed, _)| *is_closed).map(|(_, text)| *text));
    let closed = match access::limits_writing(config) {
        true => {
            "it is confined to a sandbox, where it can write only in its own folders and under the paths that its settings name"
        }
        false => {
            "it is confined to a sandbox, where it cannot use the gateway's own files, or add files to the config's folder or the home folder"
        }
    };
    is_supported().then(|| format!("{closed}; {opens}`sandbox = false` turns that off"))
}

/// Whether a server's account of a failure may be about its sandbox. Only a note to the caller depends on this.
pub(super) fn may_have_refused(text: &str) -> bool {
    REFUSALS.iter().any(|words| text.contains(words))
}

impl Confined {
    pub fn new(
        mut process: Process,
        command: &CommandConfig,
        config: &Arc<ConfinementConfig>,
        owner: &FileOwner,
    ) -> Self {
        let tenant = config.tenant.as_deref().or(owner.tenant.as_deref()).filter(|_| config.privacy != Privacy::None);
        let person = owner.person.as_deref().filter(|_| config.privacy == Privacy::Principal);
        let homeless =
            || Error::new(ErrorKind::Unavailable, "its sandbox has no place for its files; set `sandbox_dir`, or HOME");
        let sandbox = config.own_files.sandboxes.as_deref().ok_or_else(homeless).map(|root| {
            let (folders, advice) =
                (Folders::new(root, command, config, tenant, person), advice(config).unwrap_or_default());
            Arc::new(Sandbox {
                command: command.clone(),
                config: config.clone(),
                tenant: tenant.map(String::from),
                folders,
                advice,
            })
        });
        if let Ok(sandbox) = &sandbox {
            let is_unset = |(name, _): &(&str, PathBuf)| command.variables.iter().all(|(own, _)| own != name);
            let variables = sandbox.folders.variables().into_iter().filter(is_unset);
            process = variables.fold(process, |process, (name, value)| process.env(name, value));
            process =
                sandbox.folders.working().into_iter().fold(process, Process::current_dir).confine(sandbox.clone());
        }
        Self { process, sandbox }
    }
}

impl Transport for Confined {
    fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>> {
        Box::pin(async move {
            packages::install(self.sandbox.as_ref().map_err(Error::clone)?).await?;
            self.process.open(inbox).await
        })
    }
}

impl Sandbox {
    fn failure(&self, error: impl std::fmt::Display) -> Error {
        let message = format!(
            "its sandbox cannot be set up in {} ({error}); check that folder, or set `sandbox_dir`",
            self.folders.own.display()
        );
        Error::new(ErrorKind::Unavailable, message)
    }
}

impl Confinement for Sandbox {
    fn enter(&self) -> Result<Box<dyn Send>> {
        let entries = self.folders.create().map_err(|error| self.failure(error))?;
        let entered = restrict_thread(&access::of_server(self), self.config.sandbox.is_offline)?;
        // An earlier process may have left links there, which can lead this thread nowhere now.
        folders::fill(&entries);
        Ok(entered)
    }

    fn advice(&self) -> &str {
        &self.advice
    }
}
