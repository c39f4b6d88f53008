//! API keys, of which only digests are kept.

use std::collections::HashMap;
use std::fmt;

use sha2::{Digest, Sha256};
use toolbus_core::Principal;

const HASHED: &str = "sha256:";

/// The SHA-256 of an API key. It prints as `sha256:` and 64 hex digits.
///
/// ```
/// # use toolbus_auth::KeyDigest;
/// let digest = KeyDigest::of("0123456789abcdef");
/// assert_eq!(KeyDigest::parse(&digest.to_string()), Some(digest));
/// assert_eq!(KeyDigest::parse("too short"), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    /// The digest of what a caller has sent.
    pub fn of(key: &str) -> Self {
        Self(Sha256::digest(key).into())
    }

    /// The digest of a key that is fit for use: it has at least 16 characters, all of them visible ASCII.
    pub(crate) fn of_new(key: &str) -> Option<Self> {
        (key.len() >= 16 && key.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self::of(key))
    }

    /// Reads a key as an operator writes it: at least 16 characters without a space, or `sha256:` and its digest.
    pub fn parse(text: &str) -> Option<Self> {
        let lower = text.to_lowercase();
        let Some(digits) = lower.strip_prefix(HASHED) else { return Self::of_new(text) };
        // `sha256sum` ends its line with a dash, and gives the digest of nothing for a variable that is not set.
        hex::FromHex::from_hex(digits.trim_end_matches('-').trim()).ok().map(Self).filter(|it| *it != Self::of(""))
    }

    /// The first 12 hex digits, which are enough to identify the key in a log.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HASHED}{}", hex::encode(self.0))
    }
}

/// Maps each API key to its holder. It stores only digests, so the time of a lookup reveals nothing about a key.
///
/// ```
/// # use toolbus_auth::{ApiKeys, KeyDigest};
/// let mut keys = ApiKeys::default();
/// keys.insert(KeyDigest::of("0123456789abcdef"), "ann");
/// assert_eq!(keys.holder(KeyDigest::of("0123456789abcdef")), Some(&"ann"));
/// ```
#[derive(Clone, Debug)]
pub struct ApiKeys<T = Principal>(HashMap<KeyDigest, T>);

impl<T> Default for ApiKeys<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> ApiKeys<T> {
    /// Gives a key to a holder, and returns the one who had it before.
    pub fn insert(&mut self, key: KeyDigest, holder: T) -> Option<T> {
        self.0.insert(key, holder)
    }

    /// Who has this key.
    pub fn holder(&self, key: KeyDigest) -> Option<&T> {
        self.0.get(&key)
    }

    /// All holders, in no order.
    pub fn holders(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }
}
