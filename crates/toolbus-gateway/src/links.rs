//! Resource URIs on their way in and out, so that each leads back to the upstream that gave it.

use std::num::NonZero;

use lru::LruCache;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use toolbus::{Error, Json, Object, Payload, Principal, Result};

use crate::catalog::{Catalog, Claim, Snapshot};

/// How many links that no list names are remembered.
const REMEMBERED: NonZero<usize> = NonZero::new(65_536).expect("it is not 0");

/// The upstream that gave each unlisted link, by a digest of the caller and the URI.
pub(crate) struct Links(Mutex<LruCache<[u8; 32], usize>>);

/// The URIs of one caller.
#[derive(Clone, Copy)]
pub(crate) struct Uris<'a> {
    pub catalog: &'a Catalog,
    /// The catalog as this caller sees it.
    pub view: &'a Snapshot,
    pub links: &'a Links,
    pub caller: Option<&'a Principal>,
}

impl Links {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED)))
    }
}

impl Uris<'_> {
    fn key(&self, uri: &str) -> [u8; 32] {
        Sha256::new_with_prefix(format!("{:?}", self.caller)).chain_update(uri).finalize().into()
    }

    /// The upstream that has a resource or template, and its URI there.
    pub fn inward<'u>(&self, uri: &'u str) -> Result<(usize, &'u str)> {
        let (snapshot, upstreams) = (self.view, &self.catalog.upstreams);
        match snapshot.resources.claim(uri, upstreams) {
            Claim::Owned(index, ours) => Ok((index, &uri[ours..])),
            Claim::Contested(claimants) => {
                let choices: Vec<_> =
                    claimants.iter().map(|index| format!("{:?}", upstreams[*index].qualify(uri))).collect();
                Err(Error::resource_not_found(uri)
                    .context(format!("several upstreams have it; use {}", choices.join(" or "))))
            }
            Claim::Free => {
                let index = self.links.0.lock().get(&self.key(uri)).copied();
                let index = index
                    .filter(|index| snapshot.resources.servers.contains(index))
                    .or_else(|| snapshot.resources.guess(uri));
                Ok((index.ok_or_else(|| Error::resource_not_found(uri))?, uri))
            }
        }
    }

    /// What callers must use for a URI that an upstream wrote, unless they can use it as it is.
    pub fn outward(&self, index: usize, uri: &str) -> Option<String> {
        let (snapshot, upstreams) = (self.view, &self.catalog.upstreams);
        let leads_back = match snapshot.resources.claim(uri, upstreams) {
            // The link is for the client to fetch by itself.
            _ if !snapshot.resources.servers.contains(&index) => true,
            Claim::Owned(owner, 0) => owner == index,
            Claim::Free => *self.links.0.lock().get_or_insert(self.key(uri), || index) == index,
            _ => false,
        };
        (!leads_back).then(|| upstreams[index].qualify(uri))
    }

    /// Rewrites the links and embedded resources in the result of a tool, a prompt or a read.
    pub fn rewrite(&self, index: usize, result: &mut Payload) {
        if self.catalog.upstreams.len() > 1 {
            rewrite(result, &|uri| self.outward(index, uri));
        }
    }
}

/// Replaces the URIs for which `map` returns another.
pub(crate) fn rewrite(result: &mut Payload, map: &dyn Fn(&str) -> Option<String>) {
    for (key, list) in result.fields.iter_mut() {
        if matches!(key, "content" | "messages" | "contents") && list.text().contains("\"uri\"") {
            let mut items = list.to_array().unwrap_or_default();
            if items.iter_mut().filter_map(|item| rewritten(item, map, 0).map(|new| *item = new)).count() > 0 {
                *list = items.into_iter().collect();
            }
        }
    }
}

/// A URI is at most two levels down: in a message's `content`, and there in `resource`.
fn rewritten(part: &Json, map: &dyn Fn(&str) -> Option<String>, depth: usize) -> Option<Json> {
    let members: Object = part.to_object().ok().filter(|_| depth <= 2)?;
    let (key, value) = match members.get_str("uri") {
        Some(uri) => ("uri", map(&uri)?.as_str().into()),
        None => ["content", "resource"]
            .into_iter()
            .find_map(|key| Some((key, rewritten(members.get(key)?, map, depth + 1)?)))?,
    };
    Some(members.with(key, value).into())
}
