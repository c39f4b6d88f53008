//! The one path of a call of a tool or prompt, whether a caller, a task or a composite's step makes it.

use std::sync::Arc;

use toolbus::toolkit::Sealer;
use toolbus::types::TASKS;
use toolbus::{Error, ErrorKind, Json, Method, Payload, Principal, Request, Result};

use crate::approval::{self, Granted};
use crate::caller::{Caller, Found, Missing, Patience};
use crate::catalog::{Item, Kind, Tasking};
use crate::composite::{self, StepCall};
use crate::links::{self, Uris};
use crate::policy::{Demands, Due, Judge, Permit, Refusal, check_params};
use crate::rounds::{Place, Round};
use crate::route::{Route, Sent};
use crate::shared::Shared;
use crate::trail::{Failure, Trail};
use crate::upstream::Upstream;
use crate::{search, tasks};

pub(crate) type Outcome = Result<Payload, Failure>;

/// How a call has come.
#[derive(Default)]
struct Via<'a> {
    step: Option<&'a StepCall>,
    /// Whether its name was an argument of `call_tool`.
    is_argument: bool,
    /// It has been held, and is checked again since the config may have changed meanwhile.
    approval: Option<Granted>,
    /// Whether its caller had confirmed it by then.
    is_confirmed: bool,
}

/// Counts a request toward the limits of its caller, and of the tool if it is to be sent there.
pub(crate) async fn count<'a>(
    shared: &'a Shared,
    caller: &Caller,
    found: Option<&Found>,
    due: Due<'_>,
) -> Result<Permit<'a>, Refusal> {
    shared.meters.take(shared.tasks.replicas(), &caller.charges(found), due).await
}

pub(crate) fn due<'a>(shared: &Shared, round: Option<&'a Round>) -> Due<'a> {
    let limits = &shared.fleet.limits;
    let later = round.and_then(|round| round.previous.as_ref()).filter(|(stay, _)| stay.count <= limits.max_rounds);
    later.map_or(Due::All, |(_, token)| Due::Round(token, limits.input_timeout))
}

/// Everything that decides whether a call of a tool or prompt that the caller sees is sent, and who
/// must agree first.
pub(crate) fn admit(
    judge: &mut Judge<'_>,
    Found { upstream, item }: &Found,
    request: &mut Request,
) -> Result<Demands, Refusal> {
    item.access.check_scopes(request.context.principal()).map_err(Refusal::plain)?;
    item.admit(request)?;
    request.idempotent = item.hints.idempotent;
    match request.method {
        Method::CallTool => judge.admit(upstream.name(), item, request.arguments()),
        _ => Ok(Demands::default()),
    }
}

pub(crate) async fn named(
    shared: &Arc<Shared>,
    caller: Caller,
    mut request: Request,
    step: Option<&StepCall>,
    trail: &mut Trail<'_>,
) -> Outcome {
    trail.check_room().and_then(|()| check_params(&request.params.fields))?;
    let may_search = request.method == Method::CallTool && caller.searches() && step.is_none();
    let helper = search::Helper::named_in(&request).filter(|_| may_search);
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
    checked(shared, caller, request, round, Via { step, is_argument: helper.is_some(), ..Via::default() }, trail).await
}

async fn checked(
    shared: &Arc<Shared>,
    caller: Caller,
    mut request: Request,
    round: Result<Round>,
    via: Via<'_>,
    trail: &mut Trail<'_>,
) -> Outcome {
    let kind = if request.method == Method::CallTool { Kind::Tool } else { Kind::Prompt };
    let found = match via.step {
        Some(step) => Box::pin(caller.look_up_step(&step.tool, step.has_own_grants)).await,
        None => caller.look_up(kind, &request.require_target().map_err(Refusal::plain)?).await,
    };
    let is_task = via.step.is_none() && request.context.task_id().is_some();
    let mut verdict = found.as_ref().map_or(Ok(Demands::default()), |found| {
        trail.aim(&found.upstream, &found.item.entry.id, (kind == Kind::Tool).then_some(&found.item.exposed));
        round.as_ref().map_err(|error| Refusal::plain(error.clone()))?;
        if request.context.demands_task() && found.item.tasks == Tasking::Nobody && via.step.is_none() {
            return Err(Refusal::plain(Error::not_a_task()));
        }
        admit(&mut caller.judge(), found, &mut request)
    });
    let was_cleared = via.step.map_or(is_task && request.context.journal().is_some(), StepCall::was_cleared);
    if was_cleared || round.as_ref().is_ok_and(|round| round.is_cleared) {
        verdict = verdict.map(|_| Demands::default());
    }
    // A refused call costs its own caller, and takes nothing from a tool's limits, which others may share.
    let admitted = found.as_ref().ok().filter(|_| verdict.is_ok());
    let is_ours = admitted.is_some_and(|found| found.item.tasks == Tasking::Gateway);
    let is_first = round.as_ref().is_ok_and(|round| round.previous.is_none());
    let is_held = verdict.as_ref().is_ok_and(Demands::needs_approval);
    let becomes_task = (is_ours || is_held) && is_first && request.context.takes_tasks();
    let due = match becomes_task {
        true => Due::Rates,
        false if is_task || via.approval.is_some() => Due::Concurrency,
        false => due(shared, round.as_ref().ok()),
    };
    let mut permit = count(shared, &caller, admitted, due).await?;
    let (found, demands, mut round) = match found {
        Ok(found) => (found, verdict?, round?),
        Err(missing) => return Err(Box::pin(refuse(&caller, kind, &request, missing, &via)).await),
    };
    if let Some(composite) = found.item.composite().filter(|_| is_first && !is_task) {
        Box::pin(composite.check_scopes(&caller)).await.map_err(Refusal::plain)?;
    }
    drop(caller);
    approval::check_caller(&demands, &round.asked)?;
    if becomes_task {
        // Its worker comes this way again, so it starts from the call as it was made.
        let mut call = round.asked;
        call.idempotent = request.idempotent || found.item.composite().is_some();
        return Ok(Box::pin(shared.tasks.start(call)).await?);
    }
    // The state of a task or of a step never leaves the gateway on its own.
    if via.approval.is_none() && via.step.is_none() && !is_task {
        round.spend(shared).await?;
    }
    if !demands.is_empty() {
        if !via.is_confirmed
            && let Some(question) = approval::confirm(shared, &demands, &found.item, &round)?
        {
            return Ok(question);
        }
        match via.approval.as_ref().filter(|granted| granted.meets(&demands)) {
            Some(granted) => Box::pin(granted.spend(shared)).await?,
            None if is_held => {
                drop(permit);
                return Box::pin(hold(shared, found, &demands, round, via, trail)).await;
            }
            None => {}
        }
        round.is_cleared = true;
        if is_task {
            Box::pin(request.context.checkpoint(|| Json::EMPTY_OBJECT)).await?;
        }
    }
    if round.stay().is_some_and(|stay| matches!(stay.place, Place::Confirmation)) {
        request.params.fields.remove("inputResponses");
    }
    round.is_cleared |= via.step.is_some_and(StepCall::was_cleared);
    if found.item.composite().is_some() {
        permit.leave_to_steps();
    }
    if let Some(step) = via.step {
        Box::pin(step.begin(request.idempotent, round.is_cleared)).await?;
    }
    send(shared, found, request, &round, is_ours || is_task, trail).await
}

/// Waits for a second person's decision. Meanwhile the call holds no place and no server.
async fn hold(
    shared: &Arc<Shared>,
    found: Found,
    demands: &Demands,
    round: Round,
    via: Via<'_>,
    trail: &mut Trail<'_>,
) -> Outcome {
    let (request, wish) = (round.asked.clone(), approval::Wish::new(found, demands, &round.asked)?);
    let waiting = wish.granted(shared, &request.context, via.step.is_some(), trail);
    let granted = match via.step {
        Some(step) => step.while_held(waiting).await,
        None => request.context.while_idle(waiting).await?,
    }?;
    let caller = shared.caller(request.context.principal());
    let via = Via { approval: Some(granted), is_confirmed: via.is_confirmed || demands.confirm, ..via };
    checked(shared, caller, request, Ok(round), via, trail).await
}

/// `is_patient` gives the call a task's lifetime, and keeps its upstream from making a task of it.
async fn send(
    shared: &Arc<Shared>,
    found: Found,
    mut request: Request,
    round: &Round,
    is_patient: bool,
    trail: &mut Trail<'_>,
) -> Outcome {
    let (Found { upstream, item }, context) = (found, &round.asked.context);
    request.params.fields.set("name", &*item.entry.id);
    request.task_support = item.entry.task_support.clone();
    match shared.tasks.replicas().check_keys() {
        Ok(()) if !is_patient => {}
        // The id of an upstream's task would work on this replica alone.
        Err(error) if context.demands_task() => return Err(error.into()),
        _ => request.context.hide_extension(TASKS),
    }
    let (mut result, route) = match item.composite() {
        Some(composite) => {
            (Box::pin(composite::run(shared, composite, &item.entry.contract, request, round)).await?, None)
        }
        None if is_patient => {
            let sink = request.context.sink().clone();
            let sending = async { Ok(forward(shared, &upstream, request, Some(round), trail).await) };
            Box::pin(sink.as_long_as_a_task(shared.fleet.limits.task_ttl, sending)).await??
        }
        None => forward(shared, &upstream, request, Some(round), trail).await?,
    };
    match route {
        Some(route) => Box::pin(tasks::seal(shared, &mut result, route, &item, context)).await?,
        None => finish(shared, &upstream, Some(&item), context.principal(), &mut result).await?,
    }
    Ok(result)
}

async fn refuse(caller: &Caller, kind: Kind, request: &Request, missing: Missing, via: &Via<'_>) -> Failure {
    let name = request.target().unwrap_or_default();
    let (refusal, is_away) = match via.step {
        Some(step) => caller.step_refusal(&step.tool, missing),
        None => (caller.refusal(kind, &name, missing).await, caller.absentee(kind, &name).is_some()),
    };
    // A task that is recovered while its upstream is still starting waits for it.
    if request.context.task_id().is_some() && is_away {
        return refusal.error.with_kind(ErrorKind::Unavailable).into();
    }
    if via.is_argument { search::for_the_model(refusal) } else { refusal }.into()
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

/// Sends a request to the caller's variant, or to the server on which an earlier round ran. The route
/// is that of the task which the upstream has made of it.
pub(crate) async fn forward(
    shared: &Shared,
    upstream: &Upstream,
    request: Request,
    round: Option<&Round>,
    trail: &mut Trail<'_>,
) -> Result<Sent, Failure> {
    let (mut result, route) = match round.and_then(Round::stay).map(|stay| &stay.place) {
        Some(Place::Upstream(route)) if route.upstream == **upstream.name() => {
            route.variant(upstream).inspect(|variant| trail.name_variant(variant));
            Box::pin(route.follow(shared, upstream, request)).await?
        }
        None | Some(Place::Confirmation) => {
            Route::begin(shared, upstream, upstream.variant(request.context.principal()), request).await?
        }
        Some(_) => return Err(Refusal::plain(Sealer::stale("is from another upstream")).into()),
    };
    match (route, round) {
        (Some(route), Some(round)) if result.is_input_required() => {
            round.close(shared, &mut result, Place::Upstream(route))?;
            Ok((result, None))
        }
        (route, _) if result.is_task() => Ok((result, route)),
        _ => Ok((result, None)),
    }
}
