//! The gateway as a handler: the one path from a request to the upstream that answers it.
//!
//! A request lets go of its [`Caller`] before it waits for an upstream, so that a long call keeps
//! no old config, and none of that config's servers, alive.

use std::sync::Arc;

use serde_json::json;
use toolbus::toolkit::Sealer;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Method, Payload, Principal, Request, Result};

use crate::caller::{Caller, Found, Patience};
use crate::catalog::Kind;
use crate::links::{self, Uris};
use crate::policy::{Judge, Permit, Refusal, check_params};
use crate::rounds::Round;
use crate::shared::Shared;
use crate::trail::{Failure, Trail};
use crate::upstream::Upstream;
use crate::{search, subscriptions};

pub(crate) struct Router(pub Arc<Shared>);

type Outcome = Result<Payload, Failure>;

impl Handler for Router {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Payload>> {
        let shared = &*self.0;
        let begin = |request: &Request| {
            let caller = shared.caller(request.context.principal());
            (Trail::begin(shared, &caller, request), caller)
        };
        match request.method {
            Method::CallTool | Method::GetPrompt => {
                let (mut trail, caller) = begin(&request);
                Box::pin(async move {
                    let outcome = named(shared, caller, request, &mut trail).await;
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

/// Counts a request toward the limits of its caller, and of the tool if it is to be sent there.
fn count<'a>(
    shared: &'a Shared,
    caller: &Caller,
    found: Option<&Found>,
    round: Option<&Round>,
) -> Result<Permit<'a>, Refusal> {
    let limits = &shared.fleet.limits;
    let later = round.and_then(|round| round.previous.as_ref()).filter(|(stay, _)| stay.count <= limits.max_rounds);
    shared.meters.take(&caller.charges(&shared.meters, found), later.map(|(_, token)| (&**token, limits.input_timeout)))
}

/// Everything that decides whether a call of a tool or prompt that the caller sees is sent.
pub(crate) fn admit(
    judge: &mut Judge<'_>,
    Found { upstream, item }: &Found,
    request: &mut Request,
) -> Result<(), Refusal> {
    item.access.check_scopes(request.context.principal()).map_err(Refusal::plain)?;
    item.admit(request)?;
    request.idempotent = item.hints.idempotent;
    if request.method == Method::CallTool { judge.admit(upstream.name(), item, request.arguments()) } else { Ok(()) }
}

async fn named(shared: &Shared, caller: Caller, mut request: Request, trail: &mut Trail<'_>) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let kind = if request.method == Method::CallTool { Kind::Tool } else { Kind::Prompt };
    let helper = search::Helper::named_in(&request).filter(|_| kind == Kind::Tool && caller.searches());
    if let Some(helper) = helper {
        if helper != search::Helper::Call {
            let _permit = count(shared, &caller, None, None)?;
            trail.name_tool(&helper.name().into());
            return Box::pin(helper.answer(&caller, request)).await;
        }
        search::unwrap(&mut request)?;
        trail.note_request(&request);
    }
    let round = Round::open(&caller.generation.config.sealer, &mut request);
    let found = caller.look_up(kind, &request.require_target().map_err(Refusal::plain)?).await;
    let verdict = found.as_ref().map_or(Ok(()), |found| {
        trail.aim(&found.upstream, &found.item.entry.id, (kind == Kind::Tool).then_some(&found.item.exposed));
        round.as_ref().map_err(|error| Refusal::plain(error.clone()))?;
        admit(&mut caller.judge(), found, &mut request)
    });
    // A refused call costs its own caller, and takes nothing from a tool's limits, which others may share.
    let _permit = count(shared, &caller, found.as_ref().ok().filter(|_| verdict.is_ok()), round.as_ref().ok())?;
    let (found, round) = match found {
        Ok(found) => (verdict.map(|()| found)?, round?),
        Err(missing) => {
            let refusal = Box::pin(caller.refusal(kind, &request.require_target()?, missing)).await;
            return Err(if helper.is_some() { search::for_the_model(refusal) } else { refusal }.into());
        }
    };

    let (Found { upstream, item }, principal) = (found, caller.principal().cloned());
    drop(caller);
    request.params.fields.set("name", &*item.entry.id);
    let mut result = forward(shared, &upstream, request, Some(&round), trail).await?;
    item.entry.contract.verify(&result)?;
    // With one upstream every URI leads back, and a large result is not worth searching.
    if shared.generation.load().upstreams.len() > 1 && links::has_uris(&result) {
        let uris = Box::pin(Uris::new(shared, principal.as_ref(), Patience::None)).await;
        links::rewrite(&mut result, &|uri| uris.outward(&upstream, uri));
    }
    Ok(result)
}

/// Sends a request to the caller's variant, or to the server on which an earlier round ran.
async fn forward(
    shared: &Shared,
    upstream: &Arc<Upstream>,
    request: Request,
    round: Option<&Round>,
    trail: &mut Trail<'_>,
) -> Outcome {
    let stay = round.and_then(Round::stay);
    if stay.is_some_and(|stay| stay.upstream != **upstream.name()) {
        return Err(Refusal::plain(Sealer::stale("is from another upstream")).into());
    }
    let began_on = stay.and_then(|stay| upstream.variants.iter().find(|variant| *variant.name == stay.variant));
    let variant = began_on.unwrap_or_else(|| upstream.variant(request.context.principal()));
    began_on.inspect(|variant| trail.name_variant(variant));
    let held = stay.and_then(|stay| shared.fleet.get(stay.backend));
    let (outcome, replica) = match &held {
        Some(replica) => (
            Box::pin(replica.send(request, true))
                .await
                .inspect(|_| round.iter().for_each(|round| round.settle(replica))),
            replica,
        ),
        None => variant.send(request).await,
    };
    let mut result = outcome?;
    if let Some(round) = round.filter(|_| result.is_input_required()) {
        round.close(&mut result, (upstream, variant, replica), shared.fleet.limits.input_timeout)?;
    }
    Ok(result)
}

fn check_scopes(upstream: &Upstream, caller: Option<&Principal>) -> Result<(), Refusal> {
    upstream.config.access.check_scopes(caller).map_err(Refusal::plain)
}

async fn read(shared: &Shared, caller: Caller, mut request: Request, trail: &mut Trail<'_>) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let (principal, round) = (caller.principal().cloned(), Round::open(&caller.generation.config.sealer, &mut request));
    let _permit = count(shared, &caller, None, round.as_ref().ok())?;
    let uri = request.require_target().map_err(Refusal::plain)?.into_owned();
    let (upstream, original) = Uris::of(shared, caller, Patience::Wait).await.inward(&uri)?;
    trail.aim(&upstream, original, None);
    check_scopes(&upstream, principal.as_ref())?;
    request.params.fields.set("uri", original);
    let mut result = match forward(shared, &upstream, request, Some(&round.map_err(Refusal::plain)?), trail).await {
        Err(Failure::Failed(error)) if error.kind() == ErrorKind::ResourceNotFound => {
            Err(Error::resource_not_found(&uri).into())
        }
        outcome => outcome,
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
    let _permit = count(shared, &caller, None, None)?;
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
        outcome => outcome,
    }
}
