//! Noticing that a file has changed.
//!
//! Looking the path up again behaves the same for a rename, a swapped symlink and a network disk.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The files and folders that a config was read from, as they were just before.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Stamps(BTreeMap<PathBuf, Option<Stamp>>);

type Stamp = (u64, Option<SystemTime>, Identity);

/// Tells apart two files of one size and date.
#[cfg(unix)]
type Identity = (u64, i64, i64);
#[cfg(not(unix))]
type Identity = Option<SystemTime>;

#[cfg(unix)]
fn identity(file: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (file.ino(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
fn identity(file: &Metadata) -> Identity {
    file.created().ok()
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = std::fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok(), identity(&file)))
}

impl Stamps {
    pub fn add(&mut self, path: &Path) {
        self.0.entry(path.into()).or_insert_with(|| stamp(path));
    }

    /// The same paths as they are now.
    pub fn renewed(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), stamp(path))).collect())
    }
}
