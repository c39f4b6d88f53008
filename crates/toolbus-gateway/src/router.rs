//! The gateway as a handler: from a request to the upstream that answers it.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;
use toolbus::toolkit::Sealer;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Method, Payload, Principal, Request, Result};

use crate::catalog::{Catalog, Item};
use crate::links::{self, Links, Uris};
use crate::subscriptions;

/// The gateway has no route for this extension's methods, so no upstream may be told to use it.
const TASKS: &str = "io.modelcontextprotocol/tasks";

pub(crate) struct Router {
    pub catalog: Arc<Catalog>,
    pub links: Links,
    pub sealer: Sealer,
    /// Until then, what depends on the whole catalog waits for upstreams that are still starting.
    pub patient_until: Instant,
}

impl Handler for Router {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        match request.method {
            Method::CallTool | Method::GetPrompt => Box::pin(self.named(request)),
            Method::ReadResource => Box::pin(self.read(request)),
            Method::Complete => Box::pin(self.complete(request)),
            Method::Listen => Box::pin(async move {
                self.started().await;
                subscriptions::serve(self.uris(request.context.principal()), &request).await
            }),
            _ => Box::pin(self.describe(request)),
        }
    }
}

impl Router {
    fn uris<'a>(&'a self, caller: Option<&'a Principal>) -> Uris<'a> {
        Uris { catalog: &self.catalog, links: &self.links, caller }
    }

    /// Many clients list only once, so they should not see half a catalog.
    async fn started(&self) {
        if Instant::now() < self.patient_until {
            let settled = join_all(self.catalog.upstreams.iter().map(|upstream| upstream.settled()));
            let _ = Box::pin(tokio::time::timeout_at(self.patient_until, settled)).await;
        }
    }

    async fn describe(&self, request: Request) -> Result<Payload> {
        if !request.method.is_cacheable() {
            return Err(Error::method_not_found(&request.method));
        }
        self.started().await;
        let snapshot = self.catalog.snapshot.load();
        snapshot.lists.get(&request.method).map_or_else(|| Ok(snapshot.discovery.clone()), |pages| pages.page(&request))
    }

    async fn find(&self, is_tool: bool, name: &str) -> Result<(usize, Arc<Item>)> {
        let look = || {
            let snapshot = self.catalog.snapshot.load();
            let (noun, routes) = if is_tool { ("tool", &snapshot.tools) } else { ("prompt", &snapshot.prompts) };
            routes.get(name).cloned().ok_or_else(|| Error::unknown_name(noun, name, routes.keys().map(String::as_str)))
        };
        match look() {
            Err(_) if Instant::now() < self.patient_until => {
                self.started().await;
                look()
            }
            found => found,
        }
    }

    async fn named(&self, request: Request) -> Result<Payload> {
        let (index, item) = self.find(request.method == Method::CallTool, &request.require_target()?).await?;
        let caller = request.context.principal().cloned();
        let forward = |request| self.forward(index, &item.original, request);
        let mut result = item.contract.enforce(request, forward).await?;
        self.uris(caller.as_ref()).rewrite(index, &mut result);
        Ok(result)
    }

    async fn read(&self, request: Request) -> Result<Payload> {
        self.started().await;
        let (caller, uri) = (request.context.principal().cloned(), request.require_target()?.into_owned());
        let uris = self.uris(caller.as_ref());
        let (index, original) = uris.inward(&uri)?;
        let mut result = self.forward(index, original, request).await.map_err(|error| match error.kind() {
            ErrorKind::ResourceNotFound => Error::resource_not_found(&uri),
            _ => error,
        })?;
        links::rewrite(&mut result, &|part| match part == original {
            true => (original != uri).then(|| uri.clone()),
            false => uris.outward(index, part),
        });
        Ok(result)
    }

    /// Sends a request that may ask for input to the item that the upstream knows as `original`.
    ///
    /// To the upstream all callers are one, so its state is sealed again, for this caller alone.
    async fn forward(&self, index: usize, original: &str, mut request: Request) -> Result<Payload> {
        if let Some(token) = request.take_state()? {
            let state = self.sealer.open(&Sealer::binding(&request), &token)?;
            request.params.fields.set("requestState", &*String::from_utf8_lossy(&state));
        }
        let mut sent = request.clone();
        sent.context.hide_extension(TASKS);
        sent.params.fields.set(request.method.target_key().unwrap_or("name"), original);
        let mut result = self.catalog.upstreams[index].send(sent).await?;
        if let Some(state) = result.fields.get_str("requestState").filter(|_| result.is_input_required()) {
            let token =
                self.sealer.seal(&Sealer::binding(&request), self.catalog.limits.input_timeout, state.as_bytes());
            result.fields.set("requestState", token.as_str());
        }
        Ok(result)
    }

    async fn complete(&self, mut request: Request) -> Result<Payload> {
        self.started().await;
        let mut reference = request.params.fields.get("ref").and_then(|json| json.to_object().ok()).unwrap_or_default();
        let text = |key| reference.get_str(key).map(String::from);
        let index = match (text("type").as_deref(), text("name"), text("uri")) {
            (Some("ref/prompt"), Some(name), _) => {
                let (index, item) = self.find(false, &name).await?;
                reference.set("name", &*item.original);
                index
            }
            (Some("ref/resource"), _, Some(template)) => {
                let (index, original) = self.uris(request.context.principal()).inward(&template)?;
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
        let offer = self.catalog.snapshot.load().offers[index].clone();
        let nothing = || Ok(Payload::encode(&json!({ "completion": { "values": [] } }))?);
        if offer.server.as_ref().is_none_or(|server| server.capabilities.completions.is_none()) {
            return nothing();
        }
        match self.catalog.upstreams[index].send(request).await {
            Err(error) if error.kind() == ErrorKind::MethodNotFound => nothing(),
            outcome => outcome,
        }
    }
}
