//! One caller's or tenant's own connection to a server, with its lists where they differ.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep, sleep_until};
use toolbus::toolkit::{Catalog, Connection, Place};
use toolbus::types::DiscoverResult;
use toolbus::{Error, ErrorKind, Method, Next, Payload, Principal, Request, Result, Snapshot};

use super::supervisor::{REST, is_offered};
use crate::catalog::{LISTS, Listing};

/// How long a request waits for these lists.
const PATIENCE: Duration = Duration::from_secs(10);
/// A server that hangs must not slow down each of this caller's requests to the others.
const PAUSE: Duration = Duration::from_secs(60);
/// How often a subscription tries a server that has never answered.
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Instance {
    pub connection: Arc<Connection>,
    pub used: Mutex<Instant>,
    /// The caller with their latest token, for an exchange.
    pub latest: Arc<Mutex<Option<Principal>>>,
    pub server: Next,
    pub lists: Catalog,
    pub description: OnceCell<DiscoverResult>,
    pub listing: watch::Sender<Option<Arc<Listing>>>,
    pub paused_until: Mutex<Instant>,
    pub _place: Place,
}

impl Instance {
    /// Brings `listing` up to date. A list that cannot be read stays as it was.
    pub async fn refresh(&self, caller: Option<&Principal>) -> Result<()> {
        if Instant::now() < *self.paused_until.lock() {
            return Ok(());
        }
        let caller = caller.cloned().into_iter().fold(Snapshot::default(), Snapshot::with_principal);
        tokio::time::timeout(PATIENCE, self.read(&caller)).await.unwrap_or_else(|_| {
            *self.paused_until.lock() = Instant::now() + PAUSE;
            Err(Error::new(ErrorKind::Timeout, format!("no answer came within {PATIENCE:?}")))
        })
    }

    async fn read(&self, caller: &Snapshot) -> Result<()> {
        let discover = async || {
            let request = Request::new(Method::Discover, Payload::default(), caller.clone().into());
            let server: DiscoverResult = self.server.run(request).await?.decode()?;
            self.lists.expect(&server.capabilities);
            Ok::<_, Error>(server)
        };
        let server = self.description.get_or_try_init(discover).await?;
        join_all(self.offered().iter().map(|list| self.lists.recent(list, caller))).await;
        self.listing.send_if_modified(|listing| {
            let lists = LISTS.map(|list| self.lists.kept(&list, caller));
            let address = |list: &Option<Arc<_>>| list.as_ref().map(Arc::as_ptr);
            let is_same =
                listing.as_ref().is_some_and(|old| old.lists.iter().map(address).eq(lists.iter().map(address)));
            if !is_same {
                *listing = Some(Arc::new(Listing { server: server.clone(), lists }));
            }
            !is_same
        });
        Ok(())
    }

    fn offered(&self) -> Vec<Method> {
        let offers =
            |list: &Method| self.description.get().is_some_and(|server| is_offered(list, &server.capabilities));
        LISTS.into_iter().filter(offers).collect()
    }

    /// Waits until a refresh is due, or another request's has brought other lists than those `seen`.
    pub async fn outdated(&self, seen: &Weak<Listing>) {
        let (mut listing, paused_until) = (self.listing.subscribe(), *self.paused_until.lock());
        let due = async {
            sleep_until(paused_until.max(Instant::now() + REST)).await;
            match self.description.initialized() {
                true => self.lists.outdated(&self.offered()).await,
                false => sleep(RETRY).await,
            }
        };
        let differs = async {
            let _ = listing.wait_for(|now| now.as_ref().is_some_and(|now| Arc::as_ptr(now) != seen.as_ptr())).await;
            sleep(REST).await;
        };
        tokio::select! {
            () = due => {}
            () = differs => {}
        }
    }
}
