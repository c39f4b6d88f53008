//! A wire and its inbox: numbering requests, and keeping track of them while they are out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;
use toolbus_protocol::{Method, Payload, RequestId, Revision, meta};

use super::{InFlight, Settings};
use crate::legacy::Question;
use crate::overload::aside;
use crate::transport::{Inbox, Transport, Wire};
use crate::{BoxFuture, Context, Error, ErrorKind, Principal, Request, Result};

/// The most JSON values in the parts of a server's message that are decoded.
pub(super) const MAX_VALUES: usize = 100_000;

#[derive(Clone)]
pub(crate) struct Line {
    pub wire: Arc<dyn Wire>,
    pub inbox: Arc<Inbox>,
    pub opening: Context,
    next_id: Arc<AtomicU64>,
}

impl Line {
    pub async fn open(transport: &dyn Transport, settings: &Arc<Settings>, opening: &Context) -> Result<Self> {
        let inbox = Arc::new(Inbox::new(settings.clone()));
        let wire = transport.open(inbox.clone()).await?;
        inbox.wire.get_or_init(|| Arc::downgrade(&wire));
        // Some servers take the id 0 for a missing one.
        Ok(Self { wire, inbox, opening: opening.clone(), next_id: Arc::new(AtomicU64::new(1)) })
    }

    /// Sends a request that messages on any stream may refer to.
    pub async fn request(
        &self,
        revision: Revision,
        request: Request,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Result<Payload> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.inbox.calls.lock().insert(
            id,
            InFlight { request: request.clone(), questions, asked: 0, unanswered: Arc::default(), abandoned: None },
        );
        let mut out = Out { inbox: &self.inbox, id, is_answered: false };
        if request.method == Method::TaskResult {
            self.inbox.replay(&request.params.fields.get_str("taskId").unwrap_or_default());
        }
        let (method, caller) = (request.method.clone(), request.context.principal().cloned());
        let result = self.send(revision, id, request).await?;
        out.is_answered = true;
        bounded(&method, caller, result).await
    }

    /// Sends a request that only messages on its own stream refer to.
    pub async fn request_on_stream(&self, revision: Revision, request: Request) -> Result<Payload> {
        let (method, caller) = (request.method.clone(), request.context.principal().cloned());
        bounded(&method, caller, self.send(revision, self.next_id.fetch_add(1, Ordering::Relaxed), request).await?)
            .await
    }

    fn send(&self, revision: Revision, id: u64, mut request: Request) -> BoxFuture<'_, Result<Payload>> {
        // Progress renews the timeout, so it is asked for even if the caller will not show it.
        if request.method.target_key().is_some() {
            request.params.meta.set(meta::PROGRESS_TOKEN, &RequestId::from(id));
        }
        if let Err(error) = request.context.0.snapshot.write(&mut request.params.meta, self.inbox.limits()) {
            return Box::pin(std::future::ready(Err(error)));
        }
        if let Some(span) = &request.context.0.span {
            span.record("mcp.protocol.version", revision.as_str()).record("jsonrpc.request.id", id.to_string());
        }
        self.wire.request(revision, id, request)
    }
}

/// Refuses a result whose parts would take too much memory once they are split or decoded. Structured content is
/// read in place, and lists have bounds of their own.
async fn bounded(method: &Method, caller: Option<Principal>, result: Payload) -> Result<Payload> {
    if aside::is_heavy_payload(&result) {
        aside::step_aside(caller.as_ref()).await;
    }
    let is_split = |key: &str| match method {
        Method::Other(_) => false,
        Method::CallTool | Method::TaskResult if result.result_type() == "complete" => {
            !matches!(key, "structuredContent" | "_meta")
        }
        Method::GetTask => key != "result",
        _ => method.list_key() != Some(key),
    };
    if result.has_more_values(MAX_VALUES, is_split) {
        let why = format!(
            "the server's result is refused: it has more than {MAX_VALUES} JSON values besides its structured content"
        );
        return Err(Error::new(ErrorKind::Protocol, why));
    }
    Ok(result)
}

struct Out<'a> {
    inbox: &'a Inbox,
    id: u64,
    is_answered: bool,
}

impl Drop for Out<'_> {
    fn drop(&mut self) {
        let call = self.inbox.calls.lock().remove(&self.id);
        call.and_then(|call| call.abandoned).filter(|_| !self.is_answered).inspect(|it| it.cancel());
    }
}
