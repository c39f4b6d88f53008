//! Putting a handler's question to a legacy client, as a request from the server.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use toolbus_protocol::types::InputRequest;
use toolbus_protocol::{Json, Message, Method, Object, Payload, RequestId, Revision, RpcError};

use super::downgrade;
use crate::{Context, Error, ErrorKind, Result};

type Answer = Result<Payload, RpcError>;

pub(super) struct Asking {
    next_id: AtomicU64,
    waiting: Mutex<HashMap<RequestId, oneshot::Sender<Answer>>>,
    closing: CancellationToken,
    timeout: Duration,
}

impl Asking {
    pub fn new(closing: CancellationToken, timeout: Duration) -> Self {
        Self { next_id: AtomicU64::new(1), waiting: Mutex::default(), closing, timeout }
    }

    pub fn answered(&self, id: Option<RequestId>, answer: Answer) {
        if let Some(waiting) = id.and_then(|id| self.waiting.lock().remove(&id)) {
            let _ = waiting.send(answer);
        }
    }

    /// Sends the question on the stream of the call that `context` belongs to.
    pub async fn ask(&self, revision: Revision, context: &Context, question: InputRequest) -> Result<Json> {
        let method = question.method.clone();
        let needed = question.needs().ok_or_else(|| {
            Error::new(ErrorKind::Protocol, format!("the handler asked for `{method}`, which is no kind of input"))
        })?;
        if !context.capabilities().covers(&needed) {
            return Err(Error::missing_capability(&needed));
        }
        let params = downgrade::question(revision, question)?;

        let id = RequestId::from(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), sender);
        let _open = Open { asking: self, context, id: id.clone() };
        context.sink.ready().await;
        context.sink.offer(Message::Request { id, method: method.clone(), params });
        tokio::select! {
            biased;
            Ok(answer) = answer => answer.map(|result| result.to_json()).map_err(|error| {
                Error::msg(format!("the client could not answer `{method}`: {}", error.message))
            }),
            () = self.closing.cancelled() => Err(Error::msg("the connection closed before the question was answered")),
            () = tokio::time::sleep(self.timeout) => Err(Error::msg(format!(
                "the question got no answer in {:?}; raise `input_timeout` to wait longer", self.timeout
            ))),
        }
    }
}

/// Withdraws a question that is left unanswered.
struct Open<'a> {
    asking: &'a Asking,
    context: &'a Context,
    id: RequestId,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if self.asking.waiting.lock().remove(&self.id).is_some() {
            let params = Object::new().with("requestId", &self.id).into();
            self.context.sink.offer(Message::Notification { method: Method::Cancelled, params });
        }
    }
}
