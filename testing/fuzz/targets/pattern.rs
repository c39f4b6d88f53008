//! A schema's pattern ends on any text, and both engines give the same answer.
#![no_main]

use std::sync::LazyLock;

use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use toolbus_core::{Context, Contract, Request};
use toolbus_protocol::{Json, Method, Object};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// `None` if the pattern is refused, or takes too many steps.
fn matches(pattern: &str, text: &str) -> Option<bool> {
    let schema = json!({ "type": "object", "properties": { "text": { "pattern": pattern } } });
    let contract = Contract::new(&Json::from(schema), None).ok().filter(Contract::checks_arguments)?;
    let mut params = Object::default();
    params.set("arguments", Json::from(json!({ "text": text })));
    match RUNTIME.block_on(contract.admit(&mut Request::new(Method::CallTool, params, Context::default()))) {
        Err(error) if error.to_string().contains("max_check_steps") => None,
        outcome => Some(outcome.is_ok()),
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((pattern, text)) = input.split_once('\n') else { return };
    let Some(usual) = matches(pattern, text) else { return };
    // What JavaScript cannot read, such as `a?{2}`, has no right answer.
    if regress::Regex::new(pattern).is_err() {
        return;
    }
    // Only the backtracking engine can look ahead.
    assert!(matches(&format!("(?=)(?:{pattern})"), text).is_none_or(|other| other == usual), "{pattern} on {text:?}");
});
