//! `store` and `secret`.

use std::path::PathBuf;
use std::sync::Arc;

use toolbus::store::{self, MemoryStore, Store};
use toolbus::toolkit::Sealer;
use toolbus::{ErrorKind, Result};

use super::Config;
use super::reader::{Field, Read};

const FORM: &str = "\"sqlite://FILE\", \"redis://HOST:PORT\", \"rediss://HOST:PORT\" or \"memory\"";

pub(crate) enum StoreConfig {
    /// The file that is used unless the config names a store.
    Default(PathBuf),
    Named(String),
}

impl StoreConfig {
    pub fn memory() -> Self {
        Self::Named("memory".into())
    }
}

/// Paths count from the config's folder.
pub(super) fn read(field: &Field<'_>) -> Read<StoreConfig> {
    let (text, dir) = (field.secret()?, field.dir());
    let url = match text.trim().split_once("://") {
        None if text.trim() == "memory" => Some("memory".into()),
        Some(("sqlite", path)) if !path.is_empty() => Some(format!("sqlite://{}", dir.join(path).display())),
        Some(("redis" | "rediss", _)) => url::Url::parse(text.trim()).ok().filter(url::Url::has_host).map(|mut url| {
            for (key, value) in
                Vec::from_iter(url.query_pairs().into_owned()).into_iter().filter(|(key, _)| key == "ca")
            {
                url.query_pairs_mut().clear().append_pair(&key, &dir.join(value).to_string_lossy());
            }
            url.into()
        }),
        _ => None,
    };
    url.map(StoreConfig::Named).ok_or_else(|| field.fault(&format!("must be {FORM}")))
}

/// The first secret seals, and all of them open.
pub(super) fn secrets(field: &Field<'_>) -> Read<Sealer> {
    field.one_or_many().iter().try_fold(Sealer::random(), |sealer, one| {
        sealer.accepting(&one.secret()?).map_err(|error| one.fault(&format!("cannot be used: {error}")))
    })
}

impl Config {
    /// A config in a folder that cannot be written to still serves, unless it wants durable tasks.
    pub(crate) async fn open_store(&self) -> Result<Arc<dyn Store>> {
        let path = match &self.store {
            StoreConfig::Named(url) => return store::open(url).await,
            StoreConfig::Default(path) => path,
        };
        match store::open(&format!("sqlite://{}", path.display())).await {
            Err(error) if error.kind() == ErrorKind::Setup && !path.exists() && !self.has_task_tools() => {
                tracing::warn!("{error} in `store`. Until then, nothing outlives this process");
                Ok(Arc::new(MemoryStore::default()))
            }
            outcome => outcome.map_err(|error| error.context("cannot open the default `store`")),
        }
    }

    fn has_task_tools(&self) -> bool {
        self.upstreams.iter().flat_map(|upstream| upstream.tools.values()).any(|tool| tool.task) || self.admin.is_some()
    }
}
