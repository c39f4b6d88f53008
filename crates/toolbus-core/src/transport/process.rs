//! A server that runs as a child process, and ends with all its descendants.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::process::ChildStdin;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::DropGuard;
use tracing::Instrument;

use super::stderr::Tail;
use super::{Driver, Inbox, Transport, Wire, environment, lines};
use crate::overload::machine;
use crate::{BoxFuture, Error, ErrorKind, Result};

/// The wait after closing stdin, and for output or descendants that outlast the server.
const BRIEF: Duration = Duration::from_millis(300);
/// A process that fails within this time has failed to start.
const EARLY: Duration = Duration::from_secs(10);
/// The wait between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// Starts a server, and talks to it over its standard input and output.
///
/// The server leads a process group (a job object on Windows), and gets a minimal environment:
/// `PATH`, `HOME`, the locale, and the usual variables for proxies and certificates. To stop it, its stdin is
/// closed, then the group gets SIGTERM, then SIGKILL. That also happens if this process is killed.
/// Its stderr is logged under the target `toolbus::stderr`.
///
/// ```
/// # use toolbus_core::transport::Process;
/// let files = Process::new("npx").args(["-y", "@modelcontextprotocol/server-filesystem", "."]);
/// ```
#[derive(Clone)]
pub struct Process {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    confinement: Option<Arc<dyn Confinement>>,
    failed_start: LastWords,
}

toolbus_protocol::opaque_debug!(Process);

/// What restricts a [`Process`], through the thread that starts it. On Linux, a process inherits that thread's Landlock rules,
/// seccomp filters and capabilities.
pub trait Confinement: Send + Sync + 'static {
    /// Runs on a new thread, which then starts the process and ends. What it returns is dropped after that.
    fn enter(&self) -> Result<Box<dyn Send>>;

    /// What to add to the error when the process fails.
    fn advice(&self) -> &str;
}

/// The stderr of the latest process, if it died soon after its start.
type LastWords = Arc<Mutex<VecDeque<String>>>;

impl Process {
    /// Runs `program`, which is looked up in `PATH` unless it is a path. No shell is involved.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().into(),
            args: Vec::new(),
            env: Vec::new(),
            dir: None,
            confinement: None,
            failed_start: LastWords::default(),
        }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory.
    #[must_use]
    pub fn current_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Starts each process under this confinement.
    #[must_use]
    #[doc(hidden)]
    pub fn confine(mut self, confinement: Arc<dyn Confinement>) -> Self {
        self.confinement = Some(confinement);
        self
    }

    async fn spawn(&self, inbox: &Inbox) -> Result<Group> {
        let variables = [environment::inherited(), self.env.clone()].concat();
        inbox.hide(environment::passwords(&variables));
        let child = match self.confinement.clone() {
            None => self.launch(&variables)?,
            Some(confinement) => {
                let own = self.clone();
                start_confined(confinement, move || own.launch(&variables)).await?
            }
        };
        Ok(Group {
            #[cfg(unix)]
            _tether: child.id().map(super::orphans::Tether::new),
            child,
            ended: false,
            _counted: machine::Child::count(),
        })
    }

    /// Rust finds only an `.exe` by its bare name, and `npx` is `npx.cmd`.
    #[cfg(windows)]
    fn executable(&self, variables: &[(OsString, OsString)]) -> OsString {
        let path = variables.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("PATH")).map(|(_, value)| value);
        let dir = self.dir.clone().or(std::env::current_dir().ok()).unwrap_or_default();
        which::which_in(&self.program, path, dir).map_or(self.program.clone(), Into::into)
    }

    #[cfg(not(windows))]
    fn executable(&self, _: &[(OsString, OsString)]) -> &OsStr {
        &self.program
    }

    fn launch(&self, variables: &[(OsString, OsString)]) -> Result<Box<dyn ChildWrapper>> {
        let mut command = CommandWrap::with_new(self.executable(variables), |command| {
            command.args(&self.args).env_clear().envs(variables.iter().cloned());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            if let Some(dir) = &self.dir {
                command.current_dir(dir);
            }
        });
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        command.wrap(KillOnDrop).spawn().map_err(|error| {
            if let Some(shortage) = machine::shortage(&error) {
                return shortage;
            }
            let name = self.program.to_string_lossy();
            let advice = match self.dir.as_ref().filter(|dir| !dir.is_dir()) {
                Some(dir) => format!("its working directory {} does not exist", dir.display()),
                None if error.kind() != std::io::ErrorKind::NotFound => "check that it is an executable file".into(),
                None if name.contains(['~', '$']) => {
                    "no shell expands `~` or `$NAME` here; in a config, write ${HOME} or ${NAME}".into()
                }
                None if name.contains(' ') => "if that holds arguments, move them to `args`".into(),
                None => "install it, or give its full path".into(),
            };
            Error::new(ErrorKind::Unavailable, format!("cannot start {:?} ({error}); {advice}", self.program))
        })
    }
}

/// Runs `start` on a thread of its own that has entered the confinement.
pub async fn start_confined<T: Send + 'static>(
    confinement: Arc<dyn Confinement>,
    start: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let confined = move || {
        let (_runtime, entered) = (runtime.enter(), confinement.enter()?);
        let note = |error: Error| Error::new(error.kind(), format!("{error}; {}", confinement.advice()));
        Ok::<_, Error>((
            start().map_err(|error| if error.kind() == ErrorKind::Unavailable { note(error) } else { error }),
            entered,
        ))
    };
    // A thread of the runtime's would stay confined.
    let joining = move || {
        let thread = std::thread::Builder::new()
            .spawn(confined)
            .map_err(|error| Error::from(error).with_kind(ErrorKind::Unavailable))?;
        thread.join().map_err(|_| Error::new(ErrorKind::Unavailable, "confining it has panicked"))??.0
    };
    tokio::task::spawn_blocking(joining).await?
}

impl Transport for Process {
    fn open(&self, inbox: Arc<Inbox>) -> BoxFuture<'_, Result<Arc<dyn Wire>>> {
        Box::pin(async move {
            let group = self.spawn(&inbox).await?;
            let (driver, frames, wire) = Driver::open(inbox.clone());
            let starting = driver.starting();
            tokio::spawn(supervise(group, driver, starting, frames, inbox, self.clone()).in_current_span());
            Ok(wire)
        })
    }
}

async fn supervise(
    mut group: Group,
    driver: Driver,
    starting: DropGuard,
    mut frames: mpsc::Receiver<Bytes>,
    inbox: Arc<Inbox>,
    Process { failed_start, confinement, .. }: Process,
) {
    let child = &mut group.child;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin().take(), child.stdout().take(), child.stderr().take())
    else {
        return;
    };
    let (tail, began) = (Tail::new(inbox), Instant::now());
    let known = std::mem::take(&mut *failed_start.lock());
    let reading = driver.read_lines(stdout).shared();
    let logging = tail.drain(stderr, known).shared();
    let starting = first_read(&stdin).map(move |()| drop(starting));
    tokio::select! {
        () = starting.then(|()| std::future::pending()) => {}
        () = reading.clone() => {}
        _ = group.leader() => {}
        _ = lines::write(&mut frames, stdin) => {}
        () = driver.stopping() => {}
        () = logging.clone().then(|()| std::future::pending()) => {}
    }
    // Stdin is closed now. What the server wrote last may be a response, or the reason it died.
    drop(frames);
    let output = futures_util::future::join(reading, logging);
    let (status, _) = tokio::join!(timeout(BRIEF, group.leader()), timeout(BRIEF, output.map(drop)));
    if began.elapsed() < EARLY && matches!(status, Ok(Some(status)) if !status.success()) {
        *failed_start.lock() = tail.lines();
    }
    let what = match status {
        Ok(Some(status)) if let Some(confinement) = confinement.filter(|_| !status.success()) => {
            format!("the server's process ended ({status}; {})", confinement.advice())
        }
        Ok(Some(status)) => format!("the server's process ended ({status})"),
        _ => "the server's process closed its input or output".to_owned(),
    };
    driver.fail(match tail.quote() {
        Some(quote) => Error::new(ErrorKind::Disconnected, quote).context(what),
        None => Error::new(ErrorKind::Disconnected, what),
    });
    group.end().await;
}

/// Waits until the process has read what was sent to it first. Linux tells how much of that is still in the pipe.
#[cfg(target_os = "linux")]
fn first_read(stdin: &ChildStdin) -> impl Future<Output = ()> + use<> {
    let pipe = std::os::fd::AsFd::as_fd(stdin).try_clone_to_owned();
    async move {
        let Ok(pipe) = pipe else { return };
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            if !matches!(rustix::io::ioctl_fionread(&pipe), Ok(1..)) {
                return;
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn first_read(_: &ChildStdin) -> impl Future<Output = ()> + use<> {
    std::future::ready(())
}

struct Group {
    child: Box<dyn ChildWrapper>,
    ended: bool,
    _counted: machine::Child,
    #[cfg(unix)]
    _tether: Option<super::orphans::Tether>,
}

impl Group {
    /// Waits for the process that we started, and not for its descendants.
    async fn leader(&mut self) -> Option<ExitStatus> {
        self.child.inner_mut().wait().await.ok()
    }

    async fn end(&mut self) {
        #[cfg(unix)]
        if self.child.signal(libc::SIGTERM).is_ok() && timeout(GRACE, self.leader()).await.is_ok() {
            // Nothing reports the end of another's child. SIGCONT fails once the group is empty.
            let emptied = async {
                while self.child.signal(libc::SIGCONT).is_ok() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            let _ = timeout(BRIEF, emptied).await;
        }
        let _ = self.child.start_kill();
        let _ = timeout(GRACE, self.leader()).await;
        self.ended = true;
    }
}

/// Covers a runtime that stops before the supervising task has finished.
impl Drop for Group {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.child.start_kill();
        }
    }
}
