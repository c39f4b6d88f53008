//! The gateway as a handler: from a request to the upstream that answers it.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;
use toolbus::toolkit::Sealer;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Method, Payload, Principal, Request, Result};

use crate::catalog::{Catalog, Item, Snapshot};
use crate::links::{self, Links, Uris};
use crate::metrics::Metrics;
use crate::subscriptions;
use crate::upstream::Upstream;

pub(crate) struct Router {
    pub catalog: Arc<Catalog>,
    pub metrics: Arc<Metrics>,
    pub links: Links,
    pub sealer: Sealer,
    /// Until then, what depends on the whole catalog waits for upstreams that are still starting.
    pub patient_until: Instant,
}

impl Handler for Router {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        match request.method {
            Method::CallTool => Box::pin(self.named("tools/call", request)),
            Method::GetPrompt => Box::pin(self.named("prompts/get", request)),
            Method::ReadResource => Box::pin(self.read(request)),
            Method::Complete => Box::pin(self.complete(request)),
            Method::Listen => Box::pin(async move {
                let view = self.whole_view(&request).await;
                subscriptions::serve(self.uris(&view, request.context.principal()), &request).await
            }),
            _ => Box::pin(self.describe(request)),
        }
    }
}

impl Router {
    fn uris<'a>(&'a self, view: &'a Snapshot, caller: Option<&'a Principal>) -> Uris<'a> {
        Uris { catalog: &self.catalog, view, links: &self.links, caller }
    }

    /// Many clients list only once, so they should not see half a catalog.
    async fn whole_view(&self, request: &Request) -> Arc<Snapshot> {
        self.settled(|_| true).await;
        self.catalog.view(&request.context).await
    }

    async fn settled(&self, matters: impl Fn(&Upstream) -> bool) {
        if Instant::now() < self.patient_until {
            let upstreams = self.catalog.upstreams.iter().filter(|upstream| matters(upstream));
            let settled = join_all(upstreams.map(|upstream| upstream.settled()).collect::<Vec<_>>());
            let _ = Box::pin(tokio::time::timeout_at(self.patient_until, settled)).await;
        }
    }

    async fn describe(&self, request: Request) -> Result<Payload> {
        if !request.method.is_cacheable() {
            return Err(Error::method_not_found(&request.method));
        }
        let snapshot = self.whole_view(&request).await;
        snapshot.lists.get(&request.method).map_or_else(|| Ok(snapshot.discovery.clone()), |pages| pages.page(&request))
    }

    /// The view, and in it the index of the item's upstream and the item.
    async fn find(&self, request: &Request, is_tool: bool, name: &str) -> Result<(Arc<Snapshot>, usize, Arc<Item>)> {
        // Any upstream whose prefix fits may turn out to have the name, or the first claim to it.
        let caller = request.context.principal();
        let may_have_it =
            |upstream: &Upstream| name.starts_with(&upstream.config.prefix) && upstream.config.access.shows(caller);
        self.settled(may_have_it).await;
        let snapshot = self.catalog.view(&request.context).await;
        let (noun, routes) = if is_tool { ("tool", &snapshot.tools) } else { ("prompt", &snapshot.prompts) };
        let found = routes.get(name).cloned().ok_or_else(|| {
            let error = Error::unknown_name(noun, name, routes.keys().map(|name| &**name));
            match self.catalog.upstreams.iter().find(|upstream| may_have_it(upstream) && !upstream.status().is_up()) {
                Some(upstream) => {
                    error.context(format!("{upstream} is not up, and may have it (the gateway's log has the details)"))
                }
                None => error,
            }
        });
        let (index, item) = found?;
        item.access.check_scopes(caller).map(|()| (snapshot, index, item))
    }

    async fn named(&self, method: &'static str, mut request: Request) -> Result<Payload> {
        let is_tool = request.method == Method::CallTool;
        let (view, index, item) = match async { self.find(&request, is_tool, &request.require_target()?).await }.await {
            Ok(found) => found,
            Err(error) => return self.metrics.begin(method, None, None, &request).end(Err(error)),
        };
        let upstream = &self.catalog.upstreams[index];
        let measure = self.metrics.begin(method, Some(upstream), is_tool.then_some(&item.exposed), &request);
        let caller = request.context.principal().cloned();
        request.idempotent = item.idempotent;
        let forward = |request| self.forward(upstream, &item.entry.id, request);
        let mut result = measure.end(item.entry.contract.enforce(request, forward).await)?;
        self.uris(&view, caller.as_ref()).rewrite(index, &mut result);
        Ok(result)
    }

    async fn read(&self, request: Request) -> Result<Payload> {
        let view = self.whole_view(&request).await;
        let (caller, uri) = (request.context.principal().cloned(), request.require_target()?.into_owned());
        let uris = self.uris(&view, caller.as_ref());
        let route = uris.inward(&uri);
        let upstream = route.as_ref().ok().map(|(index, _)| &*self.catalog.upstreams[*index]);
        let measure = self.metrics.begin("resources/read", upstream, None, &request);
        let reading = async {
            let (index, original) = route?;
            let outcome = self.forward(&self.catalog.upstreams[index], original, request).await;
            let mut result = outcome.map_err(|error| match error.kind() {
                ErrorKind::ResourceNotFound => Error::resource_not_found(&uri),
                _ => error,
            })?;
            links::rewrite(&mut result, &|part| match part == original {
                true => (original != uri).then(|| uri.clone()),
                false => uris.outward(index, part),
            });
            self.catalog.upstreams[index].config.access.restrict_cache(&mut result);
            Ok(result)
        };
        measure.end(reading.await)
    }

    /// Sends a request that may ask for input to the item that the upstream knows as `original`.
    ///
    /// To the upstream all callers are one, so its state is sealed again, for this caller alone.
    async fn forward(&self, upstream: &Upstream, original: &str, mut request: Request) -> Result<Payload> {
        if let Some(token) = request.take_state()? {
            let content = self.sealer.open(&Sealer::binding(&request), &token)?;
            let state = content.strip_prefix(upstream.uri_prefix.as_bytes()).ok_or_else(|| {
                let message = "the `requestState` is from another upstream; make the call again without it";
                Error::new(ErrorKind::InvalidParams, message)
            })?;
            request.params.fields.set("requestState", &*String::from_utf8_lossy(state));
        }
        let mut sent = request.clone();
        sent.params.fields.set(request.method.target_key().unwrap_or("name"), original);
        let mut result = upstream.send(sent).await?;
        if let Some(state) = result.fields.get_str("requestState").filter(|_| result.is_input_required()) {
            let (lifetime, content) = (self.catalog.limits.input_timeout, upstream.qualify(&state));
            let token = self.sealer.seal(&Sealer::binding(&request), lifetime, content.as_bytes());
            result.fields.set("requestState", token.as_str());
        }
        Ok(result)
    }

    async fn complete(&self, mut request: Request) -> Result<Payload> {
        let view = self.whole_view(&request).await;
        let mut reference = request.params.fields.get("ref").and_then(|json| json.to_object().ok()).unwrap_or_default();
        let text = |key| reference.get_str(key).map(String::from);
        let index = match (text("type").as_deref(), text("name"), text("uri")) {
            (Some("ref/prompt"), Some(name), _) => {
                let (_, index, item) = self.find(&request, false, &name).await?;
                reference.set("name", &*item.entry.id);
                index
            }
            (Some("ref/resource"), _, Some(template)) => {
                let (index, original) = self.uris(&view, request.context.principal()).inward(&template)?;
                reference.set("uri", original);
                index
            }
            _ => {
                let message =
                    "`params.ref` needs the type \"ref/prompt\" and a `name`, or \"ref/resource\" and a `uri`";
                return Err(Error::new(ErrorKind::InvalidParams, message));
            }
        };
        request.params.fields.set("ref", reference);
        let (offer, upstream) = (&view.offers[index], &self.catalog.upstreams[index]);
        let nothing = || Ok(Payload::encode(&json!({ "completion": { "values": [] } }))?);
        if offer.server.as_ref().is_none_or(|server| server.capabilities.completions.is_none()) {
            return nothing();
        }
        let measure = self.metrics.begin("completion/complete", Some(upstream), None, &request);
        measure.end(match upstream.send(request).await {
            Err(error) if error.kind() == ErrorKind::MethodNotFound => nothing(),
            outcome => outcome,
        })
    }
}
