//! The last stage. A final result is held to its output schema, gets URIs that lead back, is shown to the
//! hooks and the guards, and is cut if it is too long. One that is not final is sealed, so that its call can go on.
//!
//! Nothing here waits for an upstream: the call has run, and its result must not be lost to another's fault.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use toolbus::openapi::Api;
use toolbus::unstable::tool_failure;
use toolbus::{Error, ErrorKind, Json, Method, Payload, Result};

use super::call::{Call, Origin, Target};
use super::dispatch::Answered;
use super::guards::{guard_error, guard_result, guard_task};
use super::hooks::Chain;
use super::remote_task::{TaskIds, Ticket};
use super::rounds::{Asker, Rounds};
use super::{CallInfo, KeptResults, Links, Uris, links, skills};
use crate::catalog::{Current, Found, Item, Source, WaitPolicy};
use crate::model::{Failure, add_remark};
use crate::telemetry::Telemetry;
use crate::upstream::{RESTARTED, Route};

/// How long the id of an upstream's task waits for the note by which the console lists it.
const NOTING: Duration = Duration::from_secs(1);

/// A result that its caller may see.
pub(super) struct Finished(Payload);

impl Finished {
    pub fn into_result(self) -> Payload {
        self.0
    }
}

pub(super) struct Finisher {
    pub current: Arc<Current>,
    pub telemetry: Arc<Telemetry>,
    pub links: Arc<Links>,
    pub rounds: Arc<Rounds>,
    pub task_ids: TaskIds,
    pub hooks: Chain<Payload>,
    pub kept_results: Arc<KeptResults>,
}

impl Finisher {
    pub async fn finish(&self, answered: Answered<'_>) -> Result<Finished, Failure> {
        let (call, outcome) = answered.into_parts();
        let (mut result, route) = match outcome {
            Err(Failure::Failed(error)) if error.kind() == ErrorKind::Failed && call.builtin.is_some() => {
                return Ok(Finished(Box::pin(self.tool_failure(&call, error)).await?));
            }
            // A REST API's 4xx or 5xx is its tool's result. Only a step must learn that its request may have run.
            Err(Failure::Failed(error))
                if Api::status(&error).is_some()
                    && !(error.kind() == ErrorKind::Disconnected && matches!(call.origin, Origin::Step(_))) =>
            {
                (tool_failure(&error), None)
            }
            Err(Failure::Failed(error)) => return Err(guard_error(&call, error).await.into()),
            outcome => outcome?,
        };
        match &call.target {
            Target::StoredTask => {}
            Target::RemoteTask { .. } if call.round.asked.method != Method::GetTask => result = Payload::default(),
            Target::RemoteTask { .. } => {
                let id = call.round.asked.task_id()?;
                Box::pin(self.show_task(&call, &mut result, &id)).await;
            }
            _ if result.is_input_required() => {
                result = guard_result(&call, result).await?;
                self.rounds.close(&call.round, &mut result, route.map_or(Asker::Builtin, Asker::Upstream))?;
            }
            _ if result.is_task() => Box::pin(self.announce_task(&call, &mut result, route)).await?,
            _ => {
                if let Origin::Step(step) = call.origin
                    && result.fields.get("isError") != Some(&Json::TRUE)
                {
                    step.succeed();
                }
                let was_restarted = result.meta.remove(RESTARTED).is_some();
                result = self.complete(&call, result).await?;
                if let Some((source, _)) = call.target.subject().filter(|_| was_restarted) {
                    let text = format!(
                        "{source} was restarted since your last call, so what earlier calls set up there is gone"
                    );
                    remark(&call, &mut result, text);
                }
            }
        }
        Ok(Finished(result))
    }

    /// The stages of a final result.
    async fn complete(&self, call: &Call<'_>, mut result: Payload) -> Result<Payload> {
        let (source, tool) = match &call.target {
            Target::Item(Found { source, item, .. }) => (Some(source), Some(&**item)),
            Target::RemoteTask { source, tool, .. } => (Some(source), tool.as_deref()),
            _ => (None, None),
        };
        if let Some((source, tool)) = source.zip(tool)
            && let Err(misfit) = tool.entry.contract.verify(&result, &call.round.asked.context).await
        {
            // The details would quote the result.
            source.note(format!(
                "a result of the tool {:?} does not fit its output schema; `toolbus call` shows how",
                tool.entry.id
            ));
            if matches!(call.origin, Origin::Step(_)) {
                return Err(guard_error(call, misfit).await);
            }
            show_misfit(&mut result, &misfit);
        }
        if let Target::Resource { source, uri } = &call.target {
            Box::pin(self.lead_back_contents(call, source, uri, &mut result)).await?;
        // With one source every URI leads back, and a large result is not worth searching.
        } else if let Some(source) =
            source.filter(|_| self.current.load().sources.len() > 1 && links::has_uris(&result))
        {
            Box::pin(self.lead_back_links(call, source, &mut result)).await;
        }
        if !self.hooks.is_empty() {
            result = Box::pin(self.run_hooks(call, tool, result)).await?;
        }
        result = guard_result(call, result).await?;
        // A step's result goes to no model.
        if let Some(limit) = call.result_limit.filter(|_| !matches!(call.origin, Origin::Step(_))) {
            Box::pin(self.kept_results.cut(&mut result, limit, call.round.asked.context.principal())).await;
        }
        Ok(result)
    }

    async fn lead_back_links(&self, call: &Call<'_>, source: &Source, result: &mut Payload) {
        let caller = self.current.caller(&call.round.asked.context);
        let uris = Uris::new(&self.links, &caller, WaitPolicy::Never).await;
        links::rewrite(result, &|uri| uris.outward(source, uri));
    }

    /// `own` is the source's URI for what was read.
    async fn lead_back_contents(
        &self,
        call: &Call<'_>,
        source: &Source,
        own: &str,
        result: &mut Payload,
    ) -> Result<()> {
        let (caller, asked) = (self.current.caller(&call.round.asked.context), call.round.asked.target());
        skills::finish(&caller, source, own, &call.round.asked, result)?;
        let uris = Uris::new(&self.links, &caller, WaitPolicy::Never).await;
        // The content of a folder may hold files that are not granted.
        links::retain_contents(result, |part| part == own || caller.may_read(source, part));
        links::rewrite(result, &|part| match part == own {
            true => asked.as_deref().filter(|asked| *asked != own).map(String::from),
            false => uris.outward(source, part),
        });
        source.config.access.restrict_cache(result);
        if (caller.catalog.config.has_grants() || source.account(caller.principal()).is_some())
            && result.fields.get("cacheScope").is_some()
        {
            result.fields.set("cacheScope", "private");
        }
        Ok(())
    }

    async fn run_hooks(&self, call: &Call<'_>, tool: Option<&Item>, before: Payload) -> Result<Payload> {
        let Some(info) = CallInfo::of(call) else { return Ok(before) };
        // The hook's own kind of error might say that the call never ran, and then it would be sent again.
        let withheld = |error: Error| Error::msg(format!("the call has run, but its result is withheld: {error:#}"));
        let mut after = self.hooks.run(&info, before.clone()).await.map_err(withheld)?;
        if after != before {
            // What is not sealed cannot go on.
            after.fields.set("resultType", "complete");
            if let Some(tool) = tool {
                let outcome = tool.entry.contract.verify(&after, &call.round.asked.context).await;
                outcome.map_err(|error| error.context("a hook has changed the result"))?;
            }
            if after.fields.get("cacheScope").is_some() {
                after.fields.set("cacheScope", "private");
            }
        }
        Ok(after)
    }

    /// The caller reads a built-in tool's failure as a result, so the hooks see it as one.
    async fn tool_failure(&self, call: &Call<'_>, error: Error) -> Result<Payload> {
        let error = guard_error(call, error).await;
        let result = tool_failure(&error);
        let after = self.run_hooks(call, None, result.clone()).await?;
        if after == result { Err(error) } else { Ok(after) }
    }

    /// Gives the task that an upstream has made of a call the id that its caller is to use.
    async fn announce_task(&self, call: &Call<'_>, created: &mut Payload, route: Option<Route>) -> Result<()> {
        let (Target::Item(Found { item, .. }), Some(route)) = (&call.target, route) else {
            return Err(Error::new(ErrorKind::Protocol, "the server has made a task of a request that cannot be one"));
        };
        let (task, context) = (created.fields.get_str("taskId").unwrap_or_default().into(), &call.round.asked.context);
        let id = self.task_ids.issue(&Ticket { route, tool: item.entry.id.clone(), task }, context).await?;
        if self.telemetry.is_watched(&self.telemetry.outputs()) {
            let is_error_open = self.telemetry.outputs().disclosure.hides_nothing_of(call.round.asked.arguments());
            // The task runs, so its caller gets its id whatever the store does.
            let _ = tokio::time::timeout(
                NOTING,
                self.telemetry.remote_tasks.add(&id, &item.exposed, context, is_error_open),
            )
            .await;
        }
        self.show_task(call, created, &id).await;
        Ok(())
    }

    /// Makes an upstream's task fit for its caller, with the result if it has one.
    async fn show_task(&self, call: &Call<'_>, task: &mut Payload, id: &str) {
        task.fields.set("taskId", id);
        guard_task(call, task).await;
        let Some(result) = task.fields.remove("result").filter(|result| !result.is_null()) else { return };
        // Some servers repeat the result's text there, where no hook would see it and no limit would cut it.
        if !self.hooks.is_empty() || call.guards.is_some() || call.result_limit.is_some() {
            task.fields.remove("statusMessage");
        }
        let outcome = match Payload::try_from(&result) {
            Ok(result) => self.complete(call, result).await,
            Err(_) => Err(Error::new(ErrorKind::Protocol, "the task has run, but its result is not an object")),
        };
        match outcome {
            Ok(result) => task.fields.set("result", result.to_json()),
            // A hook's refusal reads the same as for a call that is no task.
            Err(error) if error.kind() == ErrorKind::Failed => {
                let mut result = tool_failure(&error);
                result.fill_required(false);
                task.fields.set("result", result.to_json());
            }
            Err(error) => {
                task.fields.set("status", "failed");
                task.fields.set("statusMessage", error.to_string().as_str());
                task.fields.set("error", Json::from(&error.to_rpc()));
            }
        }
    }
}

/// Clients check structured content against the schema themselves, and demand it unless the result is an error.
/// So it becomes text, in an error that says what has happened.
fn show_misfit(result: &mut Payload, misfit: &Error) {
    let data = result.fields.remove("structuredContent");
    let is_bare = result.fields.get("content").and_then(|all| all.to_array().ok()).is_none_or(|all| all.is_empty());
    if let Some(data) = data.filter(|_| is_bare) {
        result.fields.set("content", json!([{ "type": "text", "text": data.text() }]));
    }
    result.fields.set("isError", Json::TRUE);
    add_remark(result, &format!("{misfit}\nThe content above is its result. Do not call it again to get a better one"));
}

/// Tells the model something beside a tool's result. A step's text is its value, so its composite does that.
fn remark(call: &Call<'_>, result: &mut Payload, text: String) {
    match call.origin {
        Origin::Step(step) => step.remark(text),
        _ => add_remark(result, &text),
    }
}
