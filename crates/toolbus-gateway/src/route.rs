//! Where a call began, so that its later rounds and the requests about its task get there too.
//!
//! A process or a session belongs to one of the gateway's replicas. The others check and audit such a
//! request as any other, and leave only the sending to that one.

use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolbus::toolkit::Service;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Payload, Request, Result};

use crate::config::BackendId;
use crate::shared::Shared;
use crate::upstream::{Upstream, Variant};

/// In the `_meta` of a request to another replica: the server that it is for.
const BACKEND: &str = "toolbus/backend";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Route {
    pub upstream: String,
    pub variant: String,
    backend: BackendId,
    /// The replica that has the process or session, if there is one and replicas are shared.
    home: Option<String>,
}

/// A result, and the way back to where it came from if the call is not over.
pub(crate) type Sent = (Payload, Option<Route>);

fn goes_on(result: &Payload) -> bool {
    result.result_type() != "complete"
}

impl Route {
    /// Sends a request to any of the variant's servers.
    pub async fn begin(shared: &Shared, upstream: &Upstream, variant: &Variant, request: Request) -> Result<Sent> {
        let (outcome, replica) = variant.send(request).await;
        let result = outcome?;
        let route = goes_on(&result).then(|| Self {
            upstream: upstream.name().to_string(),
            variant: variant.name.to_string(),
            backend: replica.config.id,
            home: shared.service.as_ref().filter(|_| !replica.is_stateless()).map(|own| own.address().into()),
        });
        Ok((result, route))
    }

    pub fn variant<'a>(&self, upstream: &'a Upstream) -> Option<&'a Variant> {
        upstream.variants.iter().find(|variant| *variant.name == self.variant)
    }

    /// Sends a request this way. If the server is gone, its successor says what that means for the call.
    pub async fn follow(&self, shared: &Shared, upstream: &Upstream, request: Request) -> Result<Sent> {
        let same = |result: Payload| if goes_on(&result) { (result, Some(self.clone())) } else { (result, None) };
        let own = shared.service.as_ref().map(Service::address);
        if let Some(home) = self.home.as_deref().filter(|home| own != Some(home)) {
            let mut relayed = request.clone();
            relayed.params.meta.set(BACKEND, json!(self.backend));
            if let Some(result) = shared.tasks.replicas().forward(home, &relayed).await? {
                return Ok(same(result));
            }
        }
        match shared.fleet.get(self.backend) {
            Some(replica) => replica.send(request, true).await.map(same),
            None => {
                let variant = self.variant(upstream).unwrap_or_else(|| upstream.variant(request.context.principal()));
                Self::begin(shared, upstream, variant, request).await
            }
        }
    }
}

/// Sends what other replicas have for this one's servers.
pub(crate) struct Arrivals(pub Weak<Shared>);

impl Handler for Arrivals {
    fn call(&self, mut request: Request) -> BoxFuture<'_, Result<Payload>> {
        let id = request.params.meta.remove(BACKEND).and_then(|id| id.decode().ok());
        let replica = self.0.upgrade().zip(id).and_then(|(shared, id): (Arc<Shared>, _)| shared.fleet.get(id));
        Box::pin(async move {
            let gone = || {
                Error::new(
                    ErrorKind::InvalidParams,
                    "the server on which this call began has been stopped; make the call again",
                )
            };
            replica.ok_or_else(gone)?.send(request, true).await
        })
    }
}
