//! The gateway as a handler: the one path from a request to the upstream that answers it.
//!
//! A request lets go of its [`Caller`] before it waits for an upstream, so that a long call keeps
//! no old config, and none of that config's servers, alive.

use std::sync::Arc;

use serde_json::json;
use toolbus::toolkit::Sealer;
use toolbus::types::TASKS;
use toolbus::{BoxFuture, Error, ErrorKind, Handler, Method, Payload, Principal, Request, Result};

use crate::caller::{Caller, Found, Missing, Patience};
use crate::catalog::{Item, Kind, Tasking};
use crate::links::{self, Uris};
use crate::policy::{Due, Judge, Permit, Refusal, check_params};
use crate::rounds::Round;
use crate::route::{Route, Sent};
use crate::shared::Shared;
use crate::trail::{Failure, Trail};
use crate::upstream::Upstream;
use crate::{search, subscriptions, tasks};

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

/// Counts a request toward the limits of its caller, and of the tool if it is to be sent there.
async fn count<'a>(
    shared: &'a Shared,
    caller: &Caller,
    found: Option<&Found>,
    due: Due<'_>,
) -> Result<Permit<'a>, Refusal> {
    shared.meters.take(shared.tasks.replicas(), &caller.charges(found), due).await
}

fn due<'a>(shared: &Shared, request: &Request, round: Option<&'a Round>) -> Due<'a> {
    let limits = &shared.fleet.limits;
    match round.and_then(|round| round.previous.as_ref()).filter(|(stay, _)| stay.count <= limits.max_rounds) {
        _ if request.context.task_id().is_some() => Due::Concurrency,
        Some((_, token)) => Due::Round(token, limits.input_timeout),
        None => Due::All,
    }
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
            let _permit = count(shared, &caller, None, Due::All).await?;
            trail.name_tool(&helper.name().into());
            return Box::pin(helper.answer(&caller, request)).await;
        }
        search::unwrap(&mut request)?;
        trail.note_request(&request);
    }
    let round = Round::open(shared.sealer(), &mut request);
    let found = caller.look_up(kind, &request.require_target().map_err(Refusal::plain)?).await;
    let verdict = found.as_ref().map_or(Ok(()), |found| {
        trail.aim(&found.upstream, &found.item.entry.id, (kind == Kind::Tool).then_some(&found.item.exposed));
        round.as_ref().map_err(|error| Refusal::plain(error.clone()))?;
        if request.context.demands_task() && found.item.tasks == Tasking::Nobody {
            return Err(Refusal::plain(Error::not_a_task()));
        }
        admit(&mut caller.judge(), found, &mut request)
    });
    // A refused call costs its own caller, and takes nothing from a tool's limits, which others may share.
    let admitted = found.as_ref().ok().filter(|_| verdict.is_ok());
    let is_ours = admitted.is_some_and(|found| found.item.tasks == Tasking::Gateway);
    let becomes_task = is_ours && request.context.takes_tasks() && round.as_ref().is_ok_and(|it| it.previous.is_none());
    let due = if becomes_task { Due::Rates } else { due(shared, &request, round.as_ref().ok()) };
    let _permit = count(shared, &caller, admitted, due).await?;
    let (Found { upstream, item }, round) = match found {
        Ok(found) => (verdict.map(|()| found)?, round?),
        Err(missing) => return Err(Box::pin(refuse(&caller, kind, &request, missing, helper.is_some())).await),
    };
    let principal = caller.principal().cloned();
    drop(caller);
    if becomes_task {
        // Its worker comes this way again, so it starts from the call as it was made.
        let mut call = round.asked;
        call.idempotent = request.idempotent;
        return Ok(Box::pin(shared.tasks.start(call)).await?);
    }
    request.params.fields.set("name", &*item.entry.id);
    request.task_support = item.entry.task_support.clone();
    // The id of an upstream's task would work on this replica alone, so the caller waits instead.
    match shared.tasks.replicas().check_keys() {
        Err(error) if request.context.demands_task() => return Err(error.into()),
        Err(_) => request.context.hide_extension(TASKS),
        Ok(()) => {}
    }
    let (mut result, route) = match is_ours {
        true => Box::pin(forward_patiently(shared, &upstream, request, &round, trail)).await?,
        false => forward(shared, &upstream, request, Some(&round), trail).await?,
    };
    match route {
        Some(route) => Box::pin(tasks::seal(shared, &mut result, route, &item.entry.id, &round.asked.context)).await?,
        None => finish(shared, &upstream, Some(&item), principal.as_ref(), &mut result).await?,
    }
    Ok(result)
}

async fn refuse(caller: &Caller, kind: Kind, request: &Request, missing: Missing, is_argument: bool) -> Failure {
    let name = request.target().unwrap_or_default();
    let refusal = caller.refusal(kind, &name, missing).await;
    // A task that is recovered while its upstream is still starting waits for it.
    if request.context.task_id().is_some() && caller.absentee(kind, &name).is_some() {
        return refusal.error.with_kind(ErrorKind::Unavailable).into();
    }
    if is_argument { search::for_the_model(refusal) } else { refusal }.into()
}

/// Checks an upstream's result, and makes its links lead back.
pub(crate) async fn finish(
    shared: &Shared,
    upstream: &Upstream,
    item: Option<&Item>,
    caller: Option<&Principal>,
    result: &mut Payload,
) -> Result<()> {
    item.map_or(Ok(()), |item| item.entry.contract.verify(result))?;
    // With one upstream every URI leads back, and a large result is not worth searching.
    if shared.generation.load().upstreams.len() > 1 && links::has_uris(result) {
        let uris = Box::pin(Uris::new(shared, caller, Patience::None)).await;
        links::rewrite(result, &|uri| uris.outward(upstream, uri));
    }
    Ok(())
}

/// [`forward`] for a tool with `task = true`, whether a worker or the caller waits for it.
async fn forward_patiently(
    shared: &Shared,
    upstream: &Upstream,
    mut request: Request,
    round: &Round,
    trail: &mut Trail<'_>,
) -> Result<Sent> {
    request.context.hide_extension(TASKS);
    let sink = request.context.sink().clone();
    let sending = async { forward(shared, upstream, request, Some(round), trail).await.map_err(Failure::into_error) };
    sink.as_long_as_a_task(shared.fleet.limits.task_ttl, sending).await
}

/// Sends a request to the caller's variant, or to the server on which an earlier round ran. The route
/// is that of the task which the upstream has made of it.
async fn forward(
    shared: &Shared,
    upstream: &Upstream,
    request: Request,
    round: Option<&Round>,
    trail: &mut Trail<'_>,
) -> Result<Sent, Failure> {
    let (mut result, route) = match round.and_then(Round::stay).map(|stay| &stay.route) {
        Some(route) if route.upstream != **upstream.name() => {
            return Err(Refusal::plain(Sealer::stale("is from another upstream")).into());
        }
        Some(route) => {
            route.variant(upstream).inspect(|variant| trail.name_variant(variant));
            Box::pin(route.follow(shared, upstream, request)).await?
        }
        None => Route::begin(shared, upstream, upstream.variant(request.context.principal()), request).await?,
    };
    match (route, round) {
        (Some(route), Some(round)) if result.is_input_required() => {
            let limits = &shared.fleet.limits;
            let lifetime = round.asked.context.task_id().map_or(limits.input_timeout, |_| limits.task_ttl);
            round.close(shared.sealer(), &mut result, route, lifetime)?;
            Ok((result, None))
        }
        (route, _) if result.is_task() => Ok((result, route)),
        _ => Ok((result, None)),
    }
}

fn check_scopes(upstream: &Upstream, caller: Option<&Principal>) -> Result<(), Refusal> {
    upstream.config.access.check_scopes(caller).map_err(Refusal::plain)
}

async fn read(shared: &Shared, caller: Caller, mut request: Request, trail: &mut Trail<'_>) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let (principal, round) = (caller.principal().cloned(), Round::open(shared.sealer(), &mut request));
    let _permit = count(shared, &caller, None, due(shared, &request, round.as_ref().ok())).await?;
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
