//! Which kinds of result a request may get (2026-07-28, "Results").

use toolbus_protocol::types::{InputRequired, TASKS};
use toolbus_protocol::{Method, Payload};

use crate::{Error, ErrorKind, Request, Result};

/// Refuses a result that the request's method, or what its caller has declared, rules out.
pub(super) fn check(Request { method, context, .. }: &Request, result: &Payload) -> Result<()> {
    // A client's own requests declare what it does: it follows tasks, and its callbacks check each question.
    let is_relayed = context.0.capabilities.is_some();
    let kind = result.result_type();
    let is_allowed = match &*kind {
        "complete" => true,
        _ if matches!(method, Method::Other(_)) => true,
        "input_required" if is_relayed && method.target_key().is_some() => {
            let (asked, declared) = (result.decode::<InputRequired>(), context.capabilities());
            let questions = asked.iter().flat_map(|asked| asked.input_requests.iter().flatten());
            let mut needs = questions.filter_map(|(_, question)| question.needs());
            return needs
                .find(|needed| !declared.covers(needed))
                .map_or(Ok(()), |it| Err(Error::missing_capability(&it)));
        }
        "input_required" => method.target_key().is_some(),
        "task" => *method == Method::CallTool && (!is_relayed || context.takes_tasks()),
        // Another extension of the caller's may define it.
        _ => context.capabilities().extensions.iter().flatten().any(|(id, _)| id != TASKS),
    };
    let why =
        || format!("the server answered `{method}` with a result of the type {kind:.40?}, which was not asked for");
    if is_allowed { Ok(()) } else { Err(Error::new(ErrorKind::Protocol, why())) }
}
