//! What a client does with a tool's declaration: headers, validation and safe retries.

use std::sync::Arc;

use toolbus_protocol::{Method, Payload};

use super::{Catalog, Entry};
use crate::edge::tool_failure;
use crate::{BoxFuture, ErrorKind, Filter, Next, Request, Result, Retry};

/// Uses the catalog as it is, and reads it only when a call turns out to need that.
pub(super) struct Declared {
    pub catalog: Catalog,
    /// Whether a call needs its declaration: for validation, or to ask a legacy server for a task.
    pub lists_first: bool,
    pub retry: Retry,
}

impl Declared {
    async fn reread(&self, request: &Request) -> Option<Arc<Entry>> {
        self.catalog.invalidate(&crate::Change::Tools);
        let tools = self.catalog.fresh(&Method::ListTools, request.context.snapshot()).await.ok()?;
        tools.get(&request.target()?).cloned()
    }

    async fn call_tool(&self, request: Request, next: Next) -> Result<Payload> {
        let caller = request.context.snapshot();
        if self.lists_first {
            // Without a list, the server still checks the call.
            let _ = Box::pin(self.catalog.recent(&Method::ListTools, caller)).await;
        }
        let known =
            self.catalog.kept(&Method::ListTools, caller).and_then(|tools| tools.get(&request.target()?).cloned());
        let outcome = send(known.as_deref(), request.clone(), &next).await;
        let Err(error) = &outcome else { return outcome };
        // The declaration that we have may be missing or out of date.
        let was_refused = matches!(error.kind(), ErrorKind::HeaderMismatch | ErrorKind::InvalidArguments);
        let is_undecided =
            known.is_none() && self.retry.hinges_on_tool(error) && request.params.fields.get("requestState").is_none();
        if !was_refused && !is_undecided {
            return outcome;
        }
        match Box::pin(self.reread(&request)).await.filter(|tool| was_refused || tool.idempotent) {
            Some(tool) => {
                tokio::time::sleep(error.retry_after().unwrap_or_default()).await;
                Box::pin(send(Some(&tool), request, &next)).await
            }
            None => outcome,
        }
    }
}

async fn send(tool: Option<&Entry>, request: Request, next: &Next) -> Result<Payload> {
    match tool {
        Some(tool) => {
            let (idempotent, task_support) = (request.idempotent || tool.idempotent, tool.task_support.clone());
            let request = Request { idempotent, task_support, ..request };
            tool.contract.enforce(request, |request| next.run(request)).await
        }
        None => next.run(request).await,
    }
}

impl Filter for Declared {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Payload>> {
        Box::pin(async move {
            if request.method != Method::CallTool {
                return next.run(request).await;
            }
            match self.call_tool(request, next).await {
                // The model reads it as it would read the server's own refusal.
                Err(error) if error.kind() == ErrorKind::InvalidArguments => Ok(tool_failure(&error)),
                outcome => outcome,
            }
        })
    }
}
