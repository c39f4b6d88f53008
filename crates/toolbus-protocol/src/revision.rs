//! The protocol's revisions, and sets of them.

use std::fmt;
use std::ops::{RangeFrom, RangeInclusive, RangeToInclusive};
use std::str::FromStr;

/// A revision of the protocol. Later ones compare greater.
///
/// ```
/// # use toolbus_protocol::Revision;
/// let revision: Revision = "2025-06-18".parse()?;
/// assert!(revision.is_legacy());
/// assert!(revision < Revision::LATEST);
/// # Ok::<(), toolbus_protocol::UnknownRevision>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// 2024-11-05, with the HTTP+SSE transport.
    V2024_11_05,
    /// 2025-03-26, which brought Streamable HTTP, audio and batches.
    V2025_03_26,
    /// 2025-06-18, which brought elicitation, structured results and resource links.
    V2025_06_18,
    /// 2025-11-25, the last with a handshake.
    V2025_11_25,
    /// 2026-07-28, which is stateless.
    V2026_07_28,
}

const NAMES: [(Revision, &str); 5] = [
    (Revision::V2024_11_05, "2024-11-05"),
    (Revision::V2025_03_26, "2025-03-26"),
    (Revision::V2025_06_18, "2025-06-18"),
    (Revision::V2025_11_25, "2025-11-25"),
    (Revision::V2026_07_28, "2026-07-28"),
];

impl Revision {
    /// The newest revision.
    pub const LATEST: Self = NAMES[NAMES.len() - 1].0;

    /// The date that names the revision on the wire.
    pub const fn as_str(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Whether the revision has a handshake and sessions.
    pub fn is_legacy(self) -> bool {
        self <= Self::V2025_11_25
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl serde::Serialize for Revision {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> serde::Deserialize<'de> for Revision {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        String::deserialize(reader)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for Revision {
    type Err = UnknownRevision;

    fn from_str(text: &str) -> Result<Self, UnknownRevision> {
        let known = NAMES.iter().find(|(_, name)| *name == text);
        known.map(|(revision, _)| *revision).ok_or_else(|| UnknownRevision(text.to_owned()))
    }
}

/// Text that names no revision, or no range of them.
///
/// ```
/// # use toolbus_protocol::{Revision, UnknownRevision};
/// let error: UnknownRevision = "2023-01-01".parse::<Revision>().unwrap_err();
/// assert!(error.to_string().contains("names no protocol revision"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownRevision(String);

impl fmt::Display for UnknownRevision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.map(|(_, name)| name).join(", ");
        write!(f, "{:?} names no protocol revision; the revisions are {names}", self.0)
    }
}

impl std::error::Error for UnknownRevision {}

/// The revisions that one side allows. The default is all of them.
///
/// ```
/// # use toolbus_protocol::{Revision, Versions};
/// let pinned = Versions::from(Revision::V2025_11_25);
/// let recent = Versions::from(Revision::V2025_06_18..);
/// assert_eq!("2025-11-25".parse(), Ok(pinned));
/// assert_eq!("2025-06-18..".parse(), Ok(recent));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    oldest: Revision,
    newest: Revision,
}

impl Versions {
    /// Whether the revision is allowed.
    pub fn contains(self, revision: Revision) -> bool {
        (self.oldest..=self.newest).contains(&revision)
    }

    /// The allowed revisions, newest first.
    pub fn iter(self) -> impl Iterator<Item = Revision> {
        NAMES.into_iter().rev().map(|(revision, _)| revision).filter(move |r| self.contains(*r))
    }

    /// The allowed revisions without a handshake, newest first.
    pub fn modern(self) -> impl Iterator<Item = Revision> {
        self.iter().filter(|revision| !revision.is_legacy())
    }

    /// The allowed revisions with a handshake, newest first.
    pub fn legacy(self) -> impl Iterator<Item = Revision> {
        self.iter().filter(|revision| revision.is_legacy())
    }

    /// The names of the allowed revisions, newest first.
    pub fn names(self) -> Vec<String> {
        self.iter().map(|revision| revision.to_string()).collect()
    }
}

impl Default for Versions {
    fn default() -> Self {
        (NAMES[0].0..).into()
    }
}

impl From<Revision> for Versions {
    fn from(revision: Revision) -> Self {
        (revision..=revision).into()
    }
}

impl From<RangeInclusive<Revision>> for Versions {
    fn from(range: RangeInclusive<Revision>) -> Self {
        let (a, b) = range.into_inner();
        Self { oldest: a.min(b), newest: a.max(b) }
    }
}

impl From<RangeFrom<Revision>> for Versions {
    fn from(range: RangeFrom<Revision>) -> Self {
        (range.start..=Revision::LATEST).into()
    }
}

impl From<RangeToInclusive<Revision>> for Versions {
    fn from(range: RangeToInclusive<Revision>) -> Self {
        (NAMES[0].0..=range.end).into()
    }
}

/// Reads one revision, or `OLDEST..NEWEST` with both ends included and either one optional.
impl FromStr for Versions {
    type Err = UnknownRevision;

    fn from_str(text: &str) -> Result<Self, UnknownRevision> {
        let Some((oldest, newest)) = text.split_once("..") else {
            return text.parse::<Revision>().map(Self::from);
        };
        let end = |text: &str, open| match text.trim() {
            "" => Ok(open),
            name => name.parse(),
        };
        let newest = newest.strip_prefix('=').unwrap_or(newest);
        Ok((end(oldest, NAMES[0].0)?..=end(newest, Revision::LATEST)?).into())
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.oldest == self.newest { self.oldest.fmt(f) } else { write!(f, "{} to {}", self.oldest, self.newest) }
    }
}
