//! The gateway as a handler: from a request to the part that answers it.
//!
//! A request lets go of its [`Caller`] before it waits for an upstream, so that a long call keeps
//! no old config, and none of that config's servers, alive.

use std::sync::Arc;

use serde_json::json;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Method, Payload, Principal, Request, Result};

use crate::call::{Outcome, count, due, forward, named};
use crate::caller::{Caller, Found, Patience};
use crate::catalog::Kind;
use crate::links::{self, Uris};
use crate::policy::{Due, Refusal, check_params};
use crate::rounds::Round;
use crate::shared::Shared;
use crate::trail::{Failure, Trail};
use crate::upstream::Upstream;
use crate::{search, subscriptions, tasks};

pub(crate) struct Router(pub Arc<Shared>);

impl Handler for Router {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        let shared = &self.0;
        let begin = |request: &Request| {
            let caller = shared.caller(request.context.principal());
            (Trail::begin(shared, &caller, request), caller)
        };
        match request.method {
            Method::CallTool | Method::GetPrompt => {
                let (mut trail, caller) = begin(&request);
                Box::pin(async move {
                    let outcome = named(shared, caller, request, None, &mut trail).await;
                    trail.end(outcome)
                })
            }
            Method::ReadResource | Method::Complete => {
                let (mut trail, caller) = begin(&request);
                Box::pin(async move {
                    let outcome = match request.method {
                        Method::Complete => complete(shared, caller, request, &mut trail).await,
                        _ => read(shared, caller, request, &mut trail).await,
                    };
                    trail.end(outcome)
                })
            }
            // Polls are too many to record, and change nothing.
            Method::GetTask => Box::pin(async move {
                let caller = shared.caller(request.context.principal());
                tasks::answer(shared, caller, request, None).await.map_err(Failure::into_error)
            }),
            Method::UpdateTask | Method::CancelTask => {
                let (mut trail, caller) = begin(&request);
                Box::pin(async move {
                    let outcome = tasks::answer(shared, caller, request, Some(&mut trail)).await;
                    trail.end(outcome)
                })
            }
            Method::ListTasks => Box::pin(shared.tasks.answer(request)),
            Method::Listen => Box::pin(async move { subscriptions::serve(shared, &request).await }),
            _ => Box::pin(describe(shared, request)),
        }
    }
}

async fn describe(shared: &Shared, request: Request) -> Result<Payload> {
    let caller = shared.caller(request.context.principal());
    match Kind::of_list(&request.method) {
        Some(Kind::Tool) if caller.searches() => Ok(search::list()),
        Some(kind) => {
            let view = caller.view(kind, Patience::Wait).await;
            view.pages(&request.method, &caller.generation.upstreams, &shared.fleet.limits).page(&request)
        }
        None if request.method == Method::Discover => Ok(caller.discovery().await),
        None => Err(Error::method_not_found(&request.method)),
    }
}

fn check_scopes(upstream: &Upstream, caller: Option<&Principal>) -> Result<(), Refusal> {
    upstream.config.access.check_scopes(caller).map_err(Refusal::plain)
}

async fn read(shared: &Shared, caller: Caller, mut request: Request, trail: &mut Trail<'_>) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let (principal, round) = (caller.principal().cloned(), Round::open(shared.sealer(), &mut request));
    let _permit = count(shared, &caller, None, due(shared, round.as_ref().ok())).await?;
    let uri = request.require_target().map_err(Refusal::plain)?.into_owned();
    let (upstream, original) = Uris::of(shared, caller, Patience::Wait).await.inward(&uri)?;
    trail.aim(&upstream, original, None);
    check_scopes(&upstream, principal.as_ref())?;
    request.params.fields.set("uri", original);
    let mut result = match forward(shared, &upstream, request, Some(&round.map_err(Refusal::plain)?), trail).await {
        Err(Failure::Failed(error)) if error.kind() == ErrorKind::ResourceNotFound => {
            Err(Error::resource_not_found(&uri).into())
        }
        outcome => outcome.map(|(result, _)| result),
    }?;
    let uris = Uris::new(shared, principal.as_ref(), Patience::None).await;
    // The content of a folder may hold files that are not granted.
    links::retain_contents(&mut result, |part| {
        part == original || uris.caller.is_granted(Kind::Resource, &upstream, part)
    });
    links::rewrite(&mut result, &|part| match part == original {
        true => (original != uri).then(|| uri.clone()),
        false => uris.outward(&upstream, part),
    });
    upstream.config.access.restrict_cache(&mut result);
    if uris.caller.generation.config.tenants.is_some() && result.fields.get("cacheScope").is_some() {
        result.fields.set("cacheScope", "private");
    }
    Ok(result)
}

async fn complete(shared: &Shared, caller: Caller, mut request: Request, trail: &mut Trail<'_>) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let _permit = count(shared, &caller, None, Due::All).await?;
    let mut reference = request.params.fields.get("ref").and_then(|json| json.to_object().ok()).unwrap_or_default();
    check_params(&reference)?;
    let text = |key| reference.get_str(key).map(String::from);
    let (key, upstream, original) = match (text("type").as_deref(), text("name"), text("uri")) {
        (Some("ref/prompt"), Some(name), _) => {
            let Found { upstream, item } = caller.find(Kind::Prompt, &name).await?;
            drop(caller);
            ("name", upstream, item.entry.id.clone())
        }
        (Some("ref/resource"), _, Some(template)) => {
            let (upstream, original) = Uris::of(shared, caller, Patience::Wait).await.inward(&template)?;
            ("uri", upstream, original.into())
        }
        _ => {
            let message = "`params.ref` needs the type \"ref/prompt\" and a `name`, or \"ref/resource\" and a `uri`";
            return Err(Refusal::plain(Error::new(ErrorKind::InvalidParams, message)).into());
        }
    };
    trail.aim(&upstream, &original, None);
    reference.set(key, original.as_str());
    request.params.fields.set("ref", reference);
    let principal = request.context.principal();
    check_scopes(&upstream, principal)?;
    let nothing = || Ok(Payload::encode(&json!({ "completion": { "values": [] } })).map_err(Error::from)?);
    if !upstream.offer(upstream.variant(principal), principal).await.is_some_and(|offer| offer.completes) {
        return nothing();
    }
    match forward(shared, &upstream, request, None, trail).await {
        Err(Failure::Failed(error)) if error.kind() == ErrorKind::MethodNotFound => nothing(),
        outcome => outcome.map(|(result, _)| result),
    }
}
