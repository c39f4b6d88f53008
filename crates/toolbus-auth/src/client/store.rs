//! Where tokens and registrations are kept.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolbus_core::{BoxFuture, Error, ErrorKind, Result};

use super::registration::Registration;
use super::token::Token;
use crate::{jose, quoted};

const VERSION: u32 = 1;

/// Keeps one record for each authorization server. A record is versioned JSON that holds secrets.
///
/// ```
/// # use toolbus_auth::{FileStore, TokenStore};
/// # async fn demo() -> toolbus_core::Result<()> {
/// let is_signed_in = FileStore::for_user()?.load("https://login.example.com").await?.is_some();
/// # Ok(()) }
/// ```
pub trait TokenStore: Send + Sync + 'static {
    /// Keeps everyone else who shares the store from this record, until the result is dropped.
    /// Two refreshes with one token would make the provider revoke it.
    fn lock<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Box<dyn Any + Send>>>;

    /// The record, if there is one.
    fn load<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Option<String>>>;

    /// Replaces the record in one step.
    fn save<'a>(&'a self, issuer: &'a str, record: String) -> BoxFuture<'a, Result<()>>;
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    issuer: String,
    pub registration: Option<Registration>,
    /// By resource.
    pub tokens: BTreeMap<String, Token>,
}

impl Record {
    pub async fn load(store: &dyn TokenStore, issuer: &str) -> Result<Self> {
        let Some(text) = store.load(issuer).await? else {
            return Ok(Self { version: VERSION, issuer: issuer.into(), ..Self::default() });
        };
        let record = serde_json::from_str::<Self>(&text)
            .ok()
            .filter(|record| record.version == VERSION && record.issuer == issuer);
        record.ok_or_else(|| {
            let what = format!("the saved tokens for {} ({}.json)", quoted(issuer), jose::digest(issuer));
            Error::new(
                ErrorKind::Setup,
                format!("{what} are damaged or from a newer toolbus; upgrade it, or delete them"),
            )
        })
    }

    pub async fn save(&self, store: &dyn TokenStore) -> Result<()> {
        store.save(&self.issuer, serde_json::to_string_pretty(self)?).await
    }

    pub async fn update(store: &dyn TokenStore, issuer: &str, change: impl FnOnce(&mut Self)) -> Result<()> {
        let _lock = store.lock(issuer).await?;
        let mut record = Self::load(store, issuer).await?;
        change(&mut record);
        record.save(store).await
    }
}

#[derive(Default)]
pub(super) struct MemoryStore {
    turn: Arc<tokio::sync::Mutex<()>>,
    records: Mutex<HashMap<String, String>>,
}

impl TokenStore for MemoryStore {
    fn lock<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<Box<dyn Any + Send>>> {
        Box::pin(async { Ok(Box::new(self.turn.clone().lock_owned().await) as _) })
    }

    fn load<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move { Ok(self.records.lock().get(issuer).cloned()) })
    }

    fn save<'a>(&'a self, issuer: &'a str, record: String) -> BoxFuture<'a, Result<()>> {
        self.records.lock().insert(issuer.into(), record);
        Box::pin(async { Ok(()) })
    }
}

/// A folder with a file for each authorization server, which only its owner can read. Processes
/// may share it.
///
/// ```
/// # use toolbus_auth::{FileStore, OAuth};
/// let oauth = OAuth::saved(FileStore::new("/var/lib/my-agent/tokens"));
/// ```
#[derive(Clone, Debug)]
pub struct FileStore(PathBuf);

impl FileStore {
    /// Uses this folder, and makes it when it is first needed.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self(dir.into())
    }

    /// The folder that `toolbus login` uses: `TOOLBUS_TOKENS`, or else `toolbus/tokens` in
    /// `XDG_STATE_HOME`, `LOCALAPPDATA` or `~/.local/state`.
    pub fn for_user() -> Result<Self> {
        let named = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = || {
            named("XDG_STATE_HOME")
                .or(named("LOCALAPPDATA"))
                .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        };
        let dir = named("TOOLBUS_TOKENS").or_else(|| Some(state()?.join("toolbus/tokens")));
        dir.map(Self)
            .ok_or_else(|| Error::new(ErrorKind::Setup, "there is no home folder for tokens; set TOOLBUS_TOKENS"))
    }

    fn with_file<T: Send + 'static>(
        &self,
        issuer: &str,
        work: impl FnOnce(&Path, PathBuf) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let (dir, path) = (self.0.clone(), self.0.join(format!("{}.json", jose::digest(issuer))));
        let working = move || {
            let mut builder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            let outcome = builder.recursive(true).create(&dir).and_then(|()| work(&dir, path));
            outcome.map_err(|error| {
                Error::new(ErrorKind::Setup, format!("cannot use the tokens in {} ({error})", dir.display()))
            })
        };
        Box::pin(async { tokio::task::spawn_blocking(working).await? })
    }
}

impl TokenStore for FileStore {
    fn lock<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Box<dyn Any + Send>>> {
        self.with_file(issuer, |_, path| {
            let file = File::create(path.with_extension("lock"))?;
            file.lock().map(|()| Box::new(file) as _)
        })
    }

    fn load<'a>(&'a self, issuer: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        self.with_file(issuer, |_, path| match std::fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        })
    }

    fn save<'a>(&'a self, issuer: &'a str, record: String) -> BoxFuture<'a, Result<()>> {
        self.with_file(issuer, move |dir, path| {
            // A temporary file is its owner's alone from the start.
            let mut file = tempfile::NamedTempFile::new_in(dir)?;
            file.write_all(record.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop)?)
        })
    }
}
