//! Requests about tasks: the gateway's own, and those that an upstream keeps.
//!
//! To an upstream all callers are one. So its id is sealed for the caller, together with where the task
//! is, and the gateway needs to store nothing.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolbus::toolkit::{Binding, Sealer};
use toolbus::{Context, Error, Json, Method, Object, Payload, Request, Result};

use crate::call::finish;
use crate::caller::{Caller, Patience};
use crate::catalog::{Item, Kind};
use crate::policy::{Refusal, check_params};
use crate::route::Route;
use crate::shared::Shared;
use crate::trail::{Failure, Trail};

/// The keys in a store open for at least this long.
const ID_LIFETIME: Duration = Duration::from_secs(35 * 86_400);

/// What a sealed id holds.
#[derive(Serialize, Deserialize)]
struct Ticket {
    route: Route,
    /// The upstream's own names for the tool and for the task.
    tool: String,
    task: String,
}

fn binding(context: &Context) -> Binding {
    Sealer::binding_for(context.principal(), "task 1")
}

/// Gives the task that an upstream has made of a call the id that its caller is to use.
pub(crate) async fn seal(
    shared: &Shared,
    created: &mut Payload,
    route: Route,
    item: &Item,
    context: &Context,
) -> Result<()> {
    let task = created.fields.get_str("taskId").unwrap_or_default().into();
    let ticket = serde_json::to_vec(&Ticket { route, tool: item.entry.id.clone(), task })?;
    let id = shared.sealer().seal(&binding(context), ID_LIFETIME, &ticket);
    created.fields.set("taskId", id.as_str());
    if shared.activity.is_on(&shared.generation.load().config) {
        shared.remote_tasks.add(&id, &item.exposed, context);
    }
    // The task exists by now, so its caller must get the id either way.
    if context.demands_task()
        && let Err(error) = shared.tasks.enlist(&id, context).await
    {
        tracing::warn!("an upstream's task will be missing from `tasks/list`: {error:#}");
    }
    Ok(())
}

pub(crate) async fn answer(
    shared: &Shared,
    caller: Caller,
    mut request: Request,
    mut trail: Option<&mut Trail<'_>>,
) -> Result<Payload, Failure> {
    trail.as_ref().map_or(Ok(()), |trail| trail.check_room()).and_then(|()| check_params(&request.params.fields))?;
    let id = request.task_id().map_err(Refusal::plain)?;
    if shared.tasks.could_have(&id) {
        drop(caller);
        return Ok(shared.tasks.answer(request).await?);
    }
    let ticket =
        shared.sealer().open(&binding(&request.context), &id).ok().and_then(|it| serde_json::from_slice(&it).ok());
    let Ticket { route, tool, task } = ticket.ok_or_else(|| Refusal::plain(Error::unknown_task()))?;
    let index = caller.reached(&[Kind::Tool]).find(|index| **caller.upstream(*index).name() == *route.upstream);
    let index = index.filter(|index| caller.is_granted(Kind::Tool, caller.upstream(*index), &tool));
    let index = index.ok_or_else(|| Refusal::new("the task's tool is no longer granted", Error::unknown_task()))?;
    let (upstream, offer) = (caller.upstream(index).clone(), caller.offer(index, Patience::None).await);
    drop(caller);
    trail.iter_mut().for_each(|trail| trail.aim(&upstream, &tool, None));
    let (principal, is_get) = (request.context.principal().cloned(), request.method == Method::GetTask);
    request.params.fields.set("taskId", task.as_str());
    let mut shown = route.follow(shared, &upstream, request).await?.0;
    if !is_get {
        return Ok(Payload::default());
    }
    shown.fields.set("taskId", id.as_str());
    if let Some(Ok(mut result)) = shown.fields.get("result").map(Payload::try_from) {
        let item = offer.as_ref().and_then(|offer| offer.tool(&tool));
        match finish(shared, &upstream, item.map(Arc::as_ref), principal.as_ref(), &mut result).await {
            Ok(()) => shown.fields.set("result", result.to_json()),
            Err(error) => fail(&mut shown.fields, &error),
        }
    }
    Ok(shown)
}

fn fail(task: &mut Object, error: &Error) {
    task.remove("result");
    task.set("status", "failed");
    task.set("statusMessage", error.to_string().as_str());
    task.set("error", Json::from(&error.to_rpc()));
}
