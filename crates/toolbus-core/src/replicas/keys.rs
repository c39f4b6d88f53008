//! Sealing keys in the store: one for each week, made by the first replica that misses it.
//!
//! Next week's key is known a week ahead, so no replica meets a key that it lacks, and clocks may differ.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::seal::{now, random};
use crate::store::Store;
use crate::{Error, ErrorKind, Result, Sealer};

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// For how many weeks after its own a key still opens.
const WEEKS_KEPT: u64 = 5;
const REFRESH: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

struct Ring {
    name: String,
    store: Arc<dyn Store>,
    sealer: Sealer,
    known: BTreeMap<u64, [u8; 32]>,
}

/// Gives `sealer` the keys, and returns the work of keeping them fresh.
pub(super) async fn load(name: String, store: Arc<dyn Store>, sealer: Sealer) -> impl Future<Output = ()> {
    let mut ring = Ring { name, store, sealer, known: BTreeMap::new() };
    let week = || now() / WEEK.as_millis() as u64;
    let mut outcome = ring.refresh(week()).await;
    async move {
        loop {
            tokio::time::sleep(if outcome.is_ok() { REFRESH } else { RETRY }).await;
            outcome = ring.refresh(week()).await;
        }
    }
}

impl Ring {
    /// A store that has lost a key gets it back from a replica that knows it.
    async fn refresh(&mut self, this_week: u64) -> Result<()> {
        let mut known = BTreeMap::new();
        for week in this_week.saturating_sub(WEEKS_KEPT)..=this_week + 1 {
            let name = format!("{}:key:{week}", self.name);
            let own = self.known.get(&week).copied().or_else(|| (week >= this_week).then(random));
            let mut stored = self.store.get(&name).await?;
            if let (None, Some(own)) = (&stored, &own) {
                stored = self.store.swap(&name, None, Some(own), WEEK * (WEEKS_KEPT as u32 + 2)).await?;
            }
            let stored = stored.map(|key| key.try_into()).transpose();
            let stored = stored.map_err(|_| Error::new(ErrorKind::Internal, "a key in the store is damaged"))?;
            known.extend(stored.or(own).map(|key| (week, key)));
        }
        self.sealer.keep(known.get(&this_week).into_iter().chain(known.values()).copied());
        self.known = known;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    #[tokio::test]
    async fn keys_change_each_week_and_open_for_five_more() {
        let ring = |store: &Arc<MemoryStore>| Ring {
            name: "a".into(),
            store: store.clone(),
            sealer: Sealer::random(),
            known: BTreeMap::new(),
        };
        let (store, binding) = (Arc::default(), Sealer::binding_for(None, "test"));
        let mut first = ring(&store);
        first.refresh(100).await.unwrap();
        let token = first.sealer.seal(&binding, WEEK, b"old");
        for (week, opens) in [(101, true), (105, true), (106, false)] {
            let mut later = ring(&store);
            later.refresh(week).await.unwrap();
            assert_eq!(later.sealer.open(&binding, &token).is_ok(), opens, "{week}");
            assert_eq!(first.sealer.open(&binding, &later.sealer.seal(&binding, WEEK, b"")).is_ok(), week == 101);
        }

        let emptied = Arc::default();
        first.store = Arc::<MemoryStore>::clone(&emptied);
        first.refresh(100).await.unwrap();
        let mut newcomer = ring(&emptied);
        newcomer.refresh(100).await.unwrap();
        assert_eq!(newcomer.sealer.open(&binding, &token).unwrap(), b"old");
    }
}
