//! The point at which a call becomes a task.

use std::sync::Arc;

use super::Round;
use crate::server::extract::undeclared;
use crate::server::{FromCall, Invocation, Signature};
use crate::{BoxFuture, Result};

/// Turns a running call into a task, at the point where you await it. Before that point, the tool can ask or refuse
/// while its caller waits.
///
/// The task runs the function again from the top, with the earlier answers and the values of `once` steps. If the
/// caller does not support tasks, the function just continues.
///
/// ```
/// # use toolbus_core::Result;
/// # use toolbus_core::server::{Ask, Detach, ToolDef};
/// let tool = ToolDef::new("reindex", async |ask: Ask, detach: Detach| {
///     ask.confirm("Searches will be slow for an hour. Go on?").await?;
///     detach.await;
///     Ok("Reindexed.")
/// });
/// ```
#[must_use = "the call becomes a task only when this is awaited"]
pub struct Detach(Option<Arc<Round>>);

toolbus_protocol::opaque_debug!(Detach);

impl FromCall for Detach {
    fn declare(signature: &mut Signature) {
        (signature.needs.asks, signature.needs.detaches) = (true, true);
    }

    fn extract(call: &mut Invocation<'_>) -> Result<Self> {
        let round = call.round.ok_or_else(|| undeclared("Detach"))?;
        let may = call.request.method == toolbus_protocol::Method::CallTool && call.context().takes_tasks();
        Ok(Self(may.then(|| round.clone())))
    }
}

impl IntoFuture for Detach {
    type Output = ();
    type IntoFuture = BoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if let Some(round) = self.0 {
                round.detach();
                std::future::pending().await
            }
        })
    }
}
