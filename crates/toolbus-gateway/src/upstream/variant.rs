//! One form of an upstream, and the choice among its hosts.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use sha2::{Digest, Sha256};
use toolbus::{ErrorKind, Payload, Principal, Request, Result};

use super::{Awaited, HostRef, Listing, Requester};
use crate::config::Listed;
use crate::model::Kind;

pub(crate) struct Variant {
    pub name: Arc<str>,
    pub weight: usize,
    /// At least one.
    pub hosts: Vec<HostRef>,
    /// Of the hosts. Without any, they are equal.
    pub weights: Vec<u32>,
}

/// A number that is random but for its inputs, and the same in every gateway. The choice with the
/// highest draw wins, so that adding or removing one moves only its own callers.
pub(super) fn draw(caller: Option<&Principal>, choice: &[&[u8]]) -> u64 {
    let identity = caller.iter().flat_map(|it| [it.issuer(), it.tenant(), Some(it.subject())]);
    let parts = identity.map(|part| part.unwrap_or_default().as_bytes()).chain(choice.iter().copied());
    let digest = parts.fold(Sha256::new(), |digest, part| digest.chain_update(part).chain_update([0])).finalize();
    digest[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Of several choices, each has the highest such score as often as its share of the weights says.
pub(super) fn weighted(draw: u64, weight: f64) -> f64 {
    weight / -(((draw >> 12) as f64 + 0.5) / (1u64 << 52) as f64).ln()
}

impl Variant {
    /// The healthy hosts come first. A caller stays with one unless none holds a session.
    fn ranked(&self, requester: &Requester) -> Vec<&HostRef> {
        let is_stateless = |host: &HostRef| self.is_common() && host.is_stateless() && host.owner(requester).is_none();
        let (spreads, caller) = (self.hosts.iter().filter(|it| it.is_up()).all(is_stateless), requester.principal());
        let mut ranked: Vec<_> = self.hosts.iter().enumerate().collect();
        ranked.sort_by_cached_key(|(index, host)| {
            let luck = if spreads { fastrand::u64(..) } else { draw(caller, &[&host.config.id.to_be_bytes()]) };
            // Positive floats are in the order of their bits.
            let score = weighted(luck, self.weights.get(*index).map_or(1.0, |weight| f64::from(*weight))).to_bits();
            Reverse((host.is_up_for(caller) && !host.attempts.breakers.is_open(requester), score))
        });
        ranked.into_iter().map(|(_, host)| host).collect()
    }

    /// Tries the hosts in turn, for as long as that cannot repeat a side effect.
    pub async fn send(&self, request: Request) -> (Result<Payload>, &HostRef) {
        let mut last = &self.hosts[0];
        if self.hosts.len() > 1 {
            let mut ranked = self.ranked(&(&request.context).into());
            last = ranked.pop().unwrap_or(last);
            for host in ranked {
                match Box::pin(host.send(request.clone(), false)).await {
                    Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded) => {}
                    Err(error) if error.kind() == ErrorKind::Disconnected && request.is_repeatable() => {}
                    outcome => return (outcome, host),
                }
            }
        }
        (last.send(request, true).await, last)
    }

    pub fn is_up(&self) -> bool {
        self.hosts.iter().any(|host| host.is_up())
    }

    pub fn is_up_for(&self, caller: Option<&Principal>) -> bool {
        self.hosts.iter().any(|host| host.is_up_for(caller))
    }

    /// Whether lists have been read for this caller alone.
    pub fn has_own_lists(&self, caller: Option<&Principal>) -> bool {
        self.hosts.iter().any(|host| host.pool.as_ref().is_ok_and(|pool| pool.has_own_lists(caller)))
    }

    /// Whether its lists are the same for every caller.
    pub fn is_common(&self) -> bool {
        self.hosts[0].config.listed == Listed::Always
    }

    /// Waits until one host is up, none is starting, or `startup_wait` has passed.
    pub async fn settled(&self, what: Awaited) {
        let awaited = || self.hosts.iter().find(|host| host.is_awaited(what)).filter(|_| !self.is_up());
        if awaited().is_some() {
            let mut changed = self.hosts[0].changed.subscribe();
            while let Some(host) = awaited() {
                let until = *host.awaited_until.lock();
                let _ = Box::pin(tokio::time::timeout_at(until, changed.changed())).await;
            }
        }
    }

    /// The first host that is up and has lists, or else the first that has any.
    fn lister(&self, caller: Option<&Principal>) -> Option<(&HostRef, Arc<Listing>)> {
        let up = self.hosts.iter().filter(|host| self.hosts.len() > 1 && host.is_up_for(caller));
        up.chain(&self.hosts).find_map(|host| Some((host, host.listed_for(caller)?)))
    }

    pub fn is_starting_for(&self, caller: Option<&Principal>) -> bool {
        let has_answered = self.is_common() && self.is_up();
        !has_answered && self.hosts.iter().any(|host| host.is_starting_for(caller))
    }

    /// The lists as they were last read, without what the caller's own calls have changed.
    pub fn listed(&self, caller: Option<&Principal>) -> Option<Arc<Listing>> {
        Some(self.lister(caller)?.1)
    }

    /// The lists as they were last read, with what the caller's own calls have changed.
    pub fn kept(&self, caller: &Requester) -> Option<Arc<Listing>> {
        let own = self.hosts.iter().find_map(|host| host.pool.as_ref().ok()?.changed_lists(caller));
        own.or_else(|| Some(self.listed(caller.principal())?.for_host(caller.has_apps)))
    }

    /// Reads the lists of this kind from the caller's instance, if that has announced a change. With
    /// `is_thorough`, it is enough that it has served a call since they were read.
    pub async fn ask_instance(&self, caller: &Requester, kind: Kind, is_thorough: bool) {
        for host in &self.hosts {
            if let (Ok(pool), Some(owner)) = (&host.pool, host.owner(caller))
                && let Some(usual) = self.listed(caller.principal())
            {
                Box::pin(pool.read_changes(owner, caller, &usual.for_host(caller.has_apps), kind, is_thorough)).await;
            }
        }
    }

    /// Reads the lists again if they are the caller's or the tenant's own, and out of date.
    pub async fn refresh(&self, caller: Option<&Principal>) {
        for host in if self.is_common() { &[][..] } else { &self.hosts } {
            if Box::pin(host.refresh_for(caller)).await {
                break;
            }
        }
    }

    /// Waits until lists that are the caller's or the tenant's own may differ from those that were `seen`.
    pub async fn outdated(&self, caller: Option<&Principal>, seen: &Weak<Listing>) {
        self.lister(caller).map_or(&self.hosts[0], |(host, _)| host).outdated(caller, seen).await;
    }
}
