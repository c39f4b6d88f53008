//! Each stage, their order, and calls that are dropped on the way.

mod consent;
mod dropping;
mod order;
mod stages;
mod yielding;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use toolbus::prelude::*;
use toolbus::types::{CallToolResult, ClientCapabilities};
use toolbus::{Handler, Method, Object, Payload, Principal, Snapshot};

use super::{ApprovalStatus, CallRecord, Origin, Received};
use crate::model::Failure;
use crate::{Config, Gateway, GatewayBuilder};

const KEY: &str = "0123456789abcdef";
const CONFIG: &str = r#"
    store = "memory"
    upstreams.up.in_process = true
    toolsets.all = ["*", "!up/secret"]
    admin.keys.cat = { key = "fedcba9876543210", roles = ["finance"] }
    [tenants.acme]
    keys.ann = "0123456789abcdef"
    toolsets = ["all"]
"#;

/// What the server and the hooks have done, in order.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

#[derive(serde::Serialize, JsonSchema)]
struct Receipt {
    paid: u32,
}

#[items]
impl Log {
    #[tool]
    #[tool(name = "secret")]
    async fn pay(&self, amount: u32, account: Option<String>) -> Receipt {
        tokio::task::yield_now().await;
        self.note(format!("paid {amount}{}", account.map(|name| format!(" from {name}")).unwrap_or_default()));
        tokio::task::yield_now().await;
        Receipt { paid: amount }
    }

    #[tool]
    async fn ask(ask: Ask) -> Result<String> {
        ask.confirm("Sure?").await.map(|()| "sure".into())
    }
}

struct Rig {
    gateway: Gateway,
    log: Log,
}

fn config(more: &str) -> Config {
    Config::parse(&format!("{CONFIG}{more}"), "toolbus.toml", |name| (name == "ACCOUNT").then(|| "ours".into()))
        .unwrap()
}

impl Rig {
    /// `more` goes on from the tenant's table.
    async fn new(more: &str) -> Self {
        Self::with(more, |builder, _| builder).await
    }

    async fn with(more: &str, change: impl FnOnce(GatewayBuilder, Log) -> GatewayBuilder) -> Self {
        let log = Log::default();
        let builder = Gateway::builder(config(more)).upstream("up", Server::new("up", "1").items(log.clone()));
        let gateway = change(builder, log.clone()).start().await.unwrap();
        gateway.started().await;
        Self { gateway, log }
    }

    fn ann(&self) -> Principal {
        let key = toolbus::auth::KeyDigest::of(KEY);
        self.gateway.current.config().keys.holder(key).unwrap().clone()
    }

    /// A call by a client that can be asked nothing.
    fn request(&self, tool: &str, arguments: Value) -> Request {
        let context = Snapshot::default().with_principal(self.ann()).into();
        Request::new(Method::CallTool, Object::new().with("name", tool).with("arguments", arguments), context)
    }

    /// The same by one that can be asked to confirm, and can follow a task if `takes_tasks`.
    async fn capable_request(&self, tool: &str, arguments: Value, takes_tasks: bool) -> Request {
        let seen = Arc::new(Mutex::new(None));
        let endpoint = toolbus::server::Endpoint::new(
            &toolbus::types::Implementation::new("catcher", "1"),
            Arc::new(Catcher(seen.clone())),
            Default::default(),
            Default::default(),
        );
        let abilities = ClientCapabilities::new().elicitation(serde_json::Map::from_iter([("form".into(), json!({}))]));
        let abilities = if takes_tasks { abilities.with_tasks() } else { abilities };
        let mut params = self.request(tool, arguments).params;
        params.meta.set(toolbus::toolkit::meta::PROTOCOL_VERSION, toolbus::Revision::LATEST.as_str());
        params.meta.set(toolbus::toolkit::meta::CLIENT_CAPABILITIES, json!(abilities));
        let origin = toolbus::unstable::Origin::http(Some(self.ann()), Default::default());
        futures_util::StreamExt::next(&mut endpoint.exchange(1.into(), Method::CallTool, params, origin)).await;
        seen.lock().take().unwrap()
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<Payload> {
        self.gateway.pipeline.call(self.request(tool, arguments)).await
    }

    /// Approves every call that waits, and returns how many did.
    async fn approve(&self) -> usize {
        let ledger = &self.gateway.pipeline.approvals().ledger;
        let (pending, _) = ledger.find(10, |it| it.status == ApprovalStatus::Pending).await.unwrap();
        for approval in &pending {
            let stored = ledger.get(&approval.id).await.unwrap().unwrap();
            let approved = super::Approval { status: ApprovalStatus::Approved, ..approval.clone() };
            assert!(ledger.replace(&stored, &approved).await.unwrap());
        }
        pending.len()
    }
}

/// Keeps a request as the edge has made it.
struct Catcher(Arc<Mutex<Option<Request>>>);

impl Handler for Catcher {
    fn call(&self, mut request: Request) -> toolbus::BoxFuture<'_, Result<Payload>> {
        request.context = request.context.fork();
        *self.0.lock() = Some(request);
        Box::pin(async { Ok(Payload::default()) })
    }
}

/// The retry that says yes to the question in `asked`.
fn confirmed(mut request: Request, asked: &Payload) -> Request {
    let questions = asked.fields.get("inputRequests").unwrap().to_object().unwrap();
    let key = questions.iter().next().unwrap().0;
    request.params.fields.set("inputResponses", json!({ key: { "action": "accept", "content": { "confirm": true } } }));
    request.params.fields.set("requestState", asked.fields.get("requestState").unwrap().clone());
    request
}

fn rule(effect: &str, more: &str) -> String {
    let role = if effect == "approve" { "role = \"finance\"" } else { "" };
    format!("[[rules]]\nname = {effect:?}\neffect = {effect:?}\ntools = [\"up/pay\"]\n{role}\n{more}\n")
}

fn text(result: &Payload) -> String {
    result.decode::<CallToolResult>().unwrap().text()
}

#[track_caller]
fn says(text: impl std::fmt::Display, part: &str) {
    let text = format!("{text:#}");
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
