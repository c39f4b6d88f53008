//! One form of an upstream, and the choice among its replicas.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use sha2::{Digest, Sha256};
use toolbus::{ErrorKind, Payload, Principal, Request, Result};

use super::Replica;
use crate::catalog::Listing;
use crate::config::Listed;

pub(crate) struct Variant {
    pub name: Arc<str>,
    pub weight: usize,
    /// At least one.
    pub replicas: Vec<Replica>,
    /// Of the replicas. Without any, they are equal.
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
    /// The healthy replicas come first. A caller stays with one unless none holds a session.
    fn ranked(&self, caller: Option<&Principal>) -> Vec<&Replica> {
        let is_stateless = |replica: &&Replica| replica.pool.as_ref().is_ok_and(|pool| pool.main.is_stateless());
        let spreads = self.replicas.iter().filter(|it| it.is_up()).all(|it| is_stateless(&it));
        let mut ranked: Vec<_> = self.replicas.iter().enumerate().collect();
        ranked.sort_by_cached_key(|(index, replica)| {
            let luck = if spreads { fastrand::u64(..) } else { draw(caller, &[&replica.config.id.to_be_bytes()]) };
            // Positive floats are in the order of their bits.
            let score = weighted(luck, self.weights.get(*index).map_or(1.0, |weight| f64::from(*weight))).to_bits();
            Reverse((replica.is_up_for(caller) && !replica.breakers.is_open(caller), score))
        });
        ranked.into_iter().map(|(_, replica)| replica).collect()
    }

    /// Tries the replicas in turn, for as long as that cannot repeat a side effect.
    pub async fn send(&self, request: Request) -> (Result<Payload>, &Replica) {
        let mut last = &self.replicas[0];
        if self.replicas.len() > 1 {
            let mut ranked = self.ranked(request.context.principal());
            last = ranked.pop().unwrap_or(last);
            for replica in ranked {
                match Box::pin(replica.send(request.clone(), false)).await {
                    Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded) => {}
                    Err(error) if error.kind() == ErrorKind::Disconnected && request.is_repeatable() => {}
                    outcome => return (outcome, replica),
                }
            }
        }
        (last.send(request, true).await, last)
    }

    pub fn is_up(&self) -> bool {
        self.replicas.iter().any(|replica| replica.is_up())
    }

    pub fn is_up_for(&self, caller: Option<&Principal>) -> bool {
        self.replicas.iter().any(|replica| replica.is_up_for(caller))
    }

    /// Whether its lists are the same for every caller.
    pub fn is_common(&self) -> bool {
        self.replicas[0].config.listed == Listed::Always
    }

    /// Waits until one replica is up, none is starting, or `startup_wait` has passed.
    pub async fn settled(&self) {
        let awaited = || self.replicas.iter().find(|replica| replica.is_awaited()).filter(|_| !self.is_up());
        if awaited().is_some() {
            let mut changed = self.replicas[0].changed.subscribe();
            while let Some(replica) = awaited() {
                let _ = Box::pin(tokio::time::timeout_at(replica.patient_until, changed.changed())).await;
            }
        }
    }

    /// The first replica that is up and has lists, or else the first that has any.
    fn lister(&self, caller: Option<&Principal>) -> Option<(&Replica, Arc<Listing>)> {
        let up = self.replicas.iter().filter(|replica| self.replicas.len() > 1 && replica.is_up_for(caller));
        up.chain(&self.replicas).find_map(|replica| Some((replica, replica.kept_for(caller)?)))
    }

    /// The lists as they were last read.
    pub fn kept(&self, caller: Option<&Principal>) -> Option<Arc<Listing>> {
        Some(self.lister(caller)?.1)
    }

    pub(super) async fn listing(&self, caller: Option<&Principal>) -> Option<Arc<Listing>> {
        for replica in if self.is_common() { &[][..] } else { &self.replicas } {
            if Box::pin(replica.refresh_for(caller)).await {
                break;
            }
        }
        self.kept(caller)
    }

    /// Waits until lists that are the caller's or the tenant's own may differ from those that were `seen`.
    pub async fn outdated(&self, caller: Option<&Principal>, seen: &Weak<Listing>) {
        self.lister(caller).map_or(&self.replicas[0], |(replica, _)| replica).outdated(caller, seen).await;
    }
}
