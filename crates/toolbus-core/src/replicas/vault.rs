//! Encrypting what goes into a store, with a key that is not in it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::store_failed;
use crate::seal::{FORMAT, random};
use crate::store::{Expiry, Reach, RecordStore, Store};
use crate::transport::spawn_if_running;
use crate::{Binding, Error, ErrorKind, Result, Sealer};

const PAGE: usize = 200;
/// How long a lock lasts if its holder dies, and how long another waits for it.
const LOCK: (Duration, Duration) = (Duration::from_secs(45), Duration::from_secs(20));
/// The shortest and the longest pause between two passes that encrypt records with the first key.
const REKEY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(3600));
const PAUSE: Duration = Duration::from_millis(50);

/// A server's secrets in its store. The key is its `secret`, or else the [store's own](Store::key). Clones share it.
///
/// ```
/// # use std::sync::Arc;
/// # use toolbus_core::store::{Expiry, MemoryStore};
/// # use toolbus_core::{Limits, replicas::Replicas};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> toolbus_core::Result<()> {
/// let replicas = Replicas::join("proxy", Arc::new(MemoryStore::default()), None, Limits::default()).await;
/// replicas.vault().update("tokens/ann", Expiry::Never, |_| Some("hunter2".to_owned())).await?;
/// assert_eq!(replicas.vault().read::<String>("tokens/ann").await?.unwrap(), "hunter2");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Vault(Arc<Inner>);

toolbus_protocol::opaque_debug!(Vault);

struct Inner {
    /// In front of its records' keys.
    prefix: String,
    store: Arc<dyn Store>,
    secret: Sealer,
    of_store: Option<Sealer>,
    rekeying: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Keeps every replica from a name, until it is dropped.
pub struct VaultLock(Arc<dyn Store>, String, [u8; 16]);

toolbus_protocol::opaque_debug!(VaultLock);

fn binding(purpose: &str) -> Binding {
    Sealer::binding_for(None, &format!("vault {purpose}"))
}

fn no_key() -> Error {
    Error::new(
        ErrorKind::Setup,
        "tokens are stored only when they can be encrypted; set the same `secret` in all replicas",
    )
}

impl Vault {
    pub(super) fn new(name: &str, store: Arc<dyn Store>) -> Self {
        let key = if store.reach() == Reach::Process { Some(random()) } else { store.key() };
        let of_store = key.map(|_| Sealer::random()).inspect(|sealer| sealer.keep(key.into_iter()));
        let prefix = format!("vault/{name}/");
        Self(Arc::new(Inner { prefix, store, secret: Sealer::random(), of_store, rekeying: Mutex::default() }))
    }

    /// Its records are then encrypted again with the first key, so that the others can go.
    pub(super) fn set_secret(&self, secret: Option<&Sealer>) {
        self.0.secret.prefer(secret);
        let (Some(_), Ok(runtime)) = (secret, tokio::runtime::Handle::try_current()) else { return };
        let weak = Arc::downgrade(&self.0);
        let rekeying = async move {
            // A replica that has yet to get the new key goes on writing with the old one.
            let mut pause = REKEY.0;
            while let Some(vault) = weak.upgrade().map(Self) {
                match vault.rekey().await {
                    Ok(()) => pause = REKEY.1.min(2 * pause),
                    Err(error) if error.kind() == ErrorKind::Overloaded => pause = REKEY.0,
                    Err(_) => return,
                }
                drop(vault);
                sleep(pause).await;
            }
        };
        *self.0.rekeying.lock() = Some(AbortOnDropHandle::new(runtime.spawn(rekeying)));
    }

    async fn rekey(&self) -> Result<()> {
        let (records, mut after, mut count) = (self.records()?, None, 0);
        loop {
            let mut page = records.scan(&self.0.prefix, after.as_deref(), PAGE).await.map_err(store_failed)?;
            for old in page.iter().filter(|it| !self.0.secret.has_sealed(&binding(&it.key), &it.value)) {
                let Ok(plain) = self.open_record(&old.key, old.value.clone()) else { continue };
                let written = records.write(&old.key, Some(old.version), self.encrypt(&old.key, plain), Expiry::Keep);
                count += usize::from(written.await.map_err(store_failed)?.is_some());
            }
            after = page.pop().map(|last| last.key);
            if after.is_none() {
                if count > 0 {
                    tracing::info!(
                        "all stored tokens are encrypted with the first `secret` now; {count} had another key"
                    );
                }
                return Ok(());
            }
        }
    }

    /// The first encrypts.
    fn sealers(&self) -> impl Iterator<Item = &Sealer> {
        Some(&self.0.secret).filter(|secret| !secret.has_only_its_own_key()).into_iter().chain(&self.0.of_store)
    }

    /// Fails unless it has a key, and its store keeps records.
    pub fn check(&self) -> Result<()> {
        self.records().and(self.sealers().next().map(drop).ok_or_else(no_key))
    }

    /// [`Vault::check`], as it would be with no `secret`.
    pub fn check_without_secret(&self) -> Result<()> {
        self.records().and(self.0.of_store.as_ref().map(drop).ok_or_else(no_key))
    }

    fn records(&self) -> Result<&dyn RecordStore> {
        let message = "tokens need a store that keeps records; implement `Store::records`, or use another store";
        self.0.store.records().ok_or_else(|| Error::new(ErrorKind::Setup, message))
    }

    /// JSON as it is to be stored under this name. It stays as it is where there is no key, and in memory.
    pub fn encrypt(&self, name: &str, json: Vec<u8>) -> Vec<u8> {
        match self.sealers().next().filter(|_| self.0.store.reach() != Reach::Process) {
            Some(sealer) => sealer.seal_bytes(&binding(name), Duration::MAX, &json),
            None => json,
        }
    }

    /// Undoes [`Vault::encrypt`]. JSON that was stored without a key comes back as it is.
    pub fn decrypt(&self, name: &str, stored: Vec<u8>) -> Result<Vec<u8>> {
        if stored.first() != Some(&FORMAT) {
            return Ok(stored);
        }
        let message = "it was stored under a key that is gone; put the old `secret` after the new one, or restore the store's `.key` file";
        let opened = self.sealers().find_map(|sealer| sealer.open_bytes(&binding(name), &stored));
        opened.map(|(_, json)| json).ok_or_else(|| Error::new(ErrorKind::Internal, message))
    }

    /// None of the vault's own records was ever stored in the clear, so whoever can write to the store cannot make one up.
    fn open_record(&self, key: &str, stored: Vec<u8>) -> Result<Vec<u8>> {
        if stored.first() != Some(&FORMAT) && self.0.store.reach() != Reach::Process {
            return Err(Error::new(ErrorKind::Internal, "it is not encrypted, so something else has written it"));
        }
        self.decrypt(key, stored)
    }

    /// A value as text that a client or a browser can carry, and can neither read nor change.
    pub fn seal(&self, purpose: &str, lifetime: Duration, value: &impl Serialize) -> Result<String> {
        Ok(self.sealers().next().ok_or_else(no_key)?.seal(&binding(purpose), lifetime, &serde_json::to_vec(value)?))
    }

    /// What was sealed for this purpose, unless it has expired.
    pub fn open<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        serde_json::from_slice(&self.sealers().find_map(|sealer| sealer.open(&binding(purpose), text).ok())?).ok()
    }

    /// A record whose key is gone counts as absent, so that it can be made anew.
    async fn load<T: DeserializeOwned>(&self, key: &str) -> Result<(Option<u64>, Option<T>)> {
        let Some(record) = self.records()?.read(key).await.map_err(store_failed)? else { return Ok((None, None)) };
        let json =
            self.open_record(key, record.value).inspect_err(|error| tracing::warn!("a token cannot be read: {error}"));
        Ok((Some(record.version), json.ok().and_then(|json| serde_json::from_slice(&json).ok())))
    }

    /// The record of this name.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.load(&format!("{}{name}", self.0.prefix)).await?.1)
    }

    /// Stores and returns what `change` makes of the record. If that is `None`, the record stays as it is.
    pub async fn update<T>(
        &self,
        name: &str,
        expiry: Expiry,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        self.check()?;
        let key = format!("{}{name}", self.0.prefix);
        loop {
            let (version, old) = self.load(&key).await?;
            let Some(new) = change(old) else { return Ok(None) };
            let value = self.encrypt(&key, serde_json::to_vec(&new)?);
            if self.records()?.write(&key, version, value, expiry).await.map_err(store_failed)?.is_some() {
                return Ok(Some(new));
            }
        }
    }

    /// [`Vault::update`] for what cannot be got again, such as a token that was rotated. It waits a while for a store that is away.
    pub async fn secure<T>(
        &self,
        name: &str,
        expiry: Expiry,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let deadline = Instant::now() + LOCK.1;
        loop {
            match self.update(name, expiry, &mut change).await {
                Err(error) if error.kind() == ErrorKind::Overloaded && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            sleep(5 * PAUSE).await;
        }
    }

    /// Says whether there was such a record.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        let (key, records) = (format!("{}{name}", self.0.prefix), self.records()?);
        while let Some(record) = records.read(&key).await.map_err(store_failed)? {
            if records.delete(&key, record.version).await.map_err(store_failed)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The first names that start with `prefix` and come after `after`, in their order.
    pub async fn names(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let full = |name: &str| format!("{}{name}", self.0.prefix);
        let page =
            self.records()?.scan(&full(prefix), after.map(full).as_deref(), limit).await.map_err(store_failed)?;
        Ok(page.into_iter().map(|record| record.key[self.0.prefix.len()..].into()).collect())
    }

    /// How many records have a name that starts with `prefix`.
    pub async fn count(&self, prefix: &str) -> Result<usize> {
        self.records()?.count(&format!("{}{prefix}", self.0.prefix)).await.map_err(store_failed)
    }

    /// Deletes the first records under a prefix, until at most `most` are left.
    pub async fn trim(&self, prefix: &str, most: usize) -> Result<()> {
        let count = self.count(prefix).await?;
        for name in if count > most { self.names(prefix, None, count - most).await? } else { Vec::new() } {
            self.delete(&name).await?;
        }
        Ok(())
    }

    /// Waits until nobody else has the lock of this name.
    pub async fn lock(&self, name: &str) -> Result<VaultLock> {
        let (lock, deadline) = (
            VaultLock(self.0.store.clone(), format!("{}lock:{name}", self.0.prefix), random()),
            Instant::now() + LOCK.1,
        );
        while lock.0.swap(&lock.1, None, Some(&lock.2), LOCK.0).await.map_err(store_failed)?.is_some() {
            if Instant::now() >= deadline {
                return Err(Error::overloaded("a token is being renewed", Duration::from_secs(1)));
            }
            sleep(PAUSE).await;
        }
        Ok(lock)
    }
}

impl Drop for VaultLock {
    fn drop(&mut self) {
        let (store, key, holder) = (self.0.clone(), std::mem::take(&mut self.1), self.2);
        spawn_if_running(async move { drop(store.swap(&key, Some(&holder), None, Duration::ZERO).await) });
    }
}
