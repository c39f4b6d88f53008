//! One caller's own connection to an upstream, with that caller's lists where they differ.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use toolbus::toolkit::{Catalog, Connection, List};
use toolbus::types::DiscoverResult;
use toolbus::{Context, Method, Next, Payload, Principal, Request, Result};

use super::supervisor::is_offered;
use crate::catalog::{LISTS, Offer};
use crate::config::UpstreamConfig;

pub(super) struct Instance {
    pub connection: Arc<Connection>,
    pub used: Mutex<Instant>,
    /// The caller with their latest token, for an exchange.
    pub latest: Arc<Mutex<Option<Principal>>>,
    pub server: Next,
    pub lists: Catalog,
    pub description: OnceCell<DiscoverResult>,
    /// With the lists that it was made from.
    pub offer: Mutex<Option<Made>>,
    /// When a reading last took too long.
    pub stalled: Mutex<Option<Instant>>,
}

pub(super) struct Made {
    lists: Vec<Option<Arc<List>>>,
    pub offer: Arc<Offer>,
}

impl Instance {
    /// What the upstream offers this caller. A list that cannot be read stays as it was.
    pub async fn read_offer(&self, config: &UpstreamConfig, context: &Context) -> Result<Arc<Offer>> {
        let mut caller = context.snapshot().clone().without_budget();
        caller.retain_baggage(|_| false);
        let discover = async || {
            let request = Request::new(Method::Discover, Payload::default(), caller.clone().into());
            let server: DiscoverResult = self.server.run(request).await?.decode()?;
            self.lists.expect(&server.capabilities);
            Ok::<_, toolbus::Error>(server)
        };
        let server = self.description.get_or_try_init(discover).await?;
        let read = async |list: Method| match is_offered(&list, &server.capabilities) {
            true => self.lists.recent(&list, &caller).await.ok().or_else(|| self.lists.kept(&list, &caller)),
            false => None,
        };
        let lists = join_all(LISTS.map(read)).await;

        let mut made = self.offer.lock();
        let address = |list: &Option<Arc<List>>| list.as_ref().map(Arc::as_ptr);
        if let Some(made) = made.as_ref().filter(|made| made.lists.iter().map(address).eq(lists.iter().map(address))) {
            return Ok(made.offer.clone());
        }
        let mut offer = Offer::default();
        offer.server = Some(server.clone());
        LISTS
            .iter()
            .zip(&lists)
            .for_each(|(method, list)| list.iter().for_each(|list| offer.set(method, list, config)));
        Ok(made.insert(Made { lists, offer: Arc::new(offer) }).offer.clone())
    }
}
