//! Asking a guard's service. `docs/gateway/guards.md` has the contract.

use http::header::CONTENT_TYPE;
use serde_json::json;
use toolbus::types::CallToolResult;
use toolbus::{Json, Method, Object, Payload, Principal};

use crate::config::WebhookConfig;
use crate::model::signature;
use crate::pipeline::CallInfo;

/// How much longer than twice the request an answer may be.
const SLACK: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Arguments,
    Result,
    Question,
    Error,
}

pub(super) enum Verdict {
    Allow,
    /// With what the caller is told.
    Refuse(Option<String>),
    Rewrite(Payload),
}

impl Stage {
    /// Also that of the member which holds the value.
    fn name(self) -> &'static str {
        ["arguments", "result", "question", "error"][self as usize]
    }
}

fn body(stage: Stage, call: &CallInfo, message: &Payload) -> Json {
    let value = if stage == Stage::Arguments {
        message.fields.get("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT)
    } else {
        message.to_json()
    };
    let caller = call.principal();
    let about = Object::new()
        .with("stage", stage.name())
        .with("method", call.method().as_str())
        .with("upstream", call.upstream())
        .with("name", call.name());
    let about = about
        .with("tenant", json!(caller.and_then(Principal::tenant)))
        .with("principal", json!(caller.map(Principal::subject)));
    about.with(stage.name(), value).into()
}

/// The new message, if it can stand in the place of the old.
fn rewritten(stage: Stage, call: &CallInfo, old: &Payload, value: &Json) -> Option<Payload> {
    value.to_object().ok()?;
    let new = if stage == Stage::Arguments {
        Object::new().with("arguments", value.clone()).into()
    } else {
        Payload::try_from(value).ok()?
    };
    let keeps = |key: &&str| old.fields.get(key).is_none() || new.fields.get(key).is_some();
    let is_of_tool = stage == Stage::Result && *call.method() == Method::CallTool;
    let is_whole = ["completion", "content", "contents", "inputRequests", "message", "messages"].iter().all(keeps);
    (is_whole && (!is_of_tool || new.decode::<CallToolResult>().is_ok())).then_some(new)
}

/// The error is for the log, so it quotes neither the answer nor the URL, which may hold a secret.
pub(super) async fn ask(
    service: &WebhookConfig,
    stage: Stage,
    call: &CallInfo,
    message: &Payload,
) -> Result<Verdict, String> {
    let body = body(stage, call, message).text().to_owned();
    let (limit, signed) =
        (2 * body.len() + SLACK, service.secret.as_deref().and_then(|secret| signature::sign(secret, &body)));
    let request = http::Request::post(&service.url).header(CONTENT_TYPE, "application/json");
    let request = signed.into_iter().fold(request, |request, value| request.header(signature::HEADER, value));
    let sending = service.client.send(request.body(body.into()).map_err(|error| error.to_string())?, limit);
    let response = tokio::time::timeout(service.timeout, sending)
        .await
        .map_err(|_| format!("it has not answered within {:?}", service.timeout))?;
    let response = response.map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("it has answered {}", response.status()));
    }
    let answer = serde_json::from_slice::<Json>(response.body()).ok().filter(|answer| !answer.nests_deeper(128));
    let answer = answer.and_then(|answer| answer.to_object().ok()).unwrap_or_default();
    match answer.get_str("action").as_deref() {
        Some("allow") => Ok(Verdict::Allow),
        Some("refuse") => Ok(Verdict::Refuse(answer.get_str("message").map(String::from))),
        Some("rewrite") => {
            let new = answer.get(stage.name()).and_then(|value| rewritten(stage, call, message, value));
            new.map(Verdict::Rewrite).ok_or_else(|| format!("its rewrite has no valid `{}`", stage.name()))
        }
        _ => Err("its answer is not a JSON object with the `action` \"allow\", \"refuse\" or \"rewrite\"".into()),
    }
}
