//! The caller's side of a call with several rounds: answer the questions, and call again.

use futures_util::future::try_join_all;
use toolbus_protocol::types::{InputRequest, InputRequired};
use toolbus_protocol::{Json, Object, Payload, meta};

use crate::propagation::Trace;
use crate::{Backoff, Error, ErrorKind, Handler, Limits, Request, Result};

/// Calls `handler` until its result is not `input_required`.
pub(crate) async fn complete<F: Future<Output = Result<Json>>>(
    handler: &dyn Handler,
    mut first: Request,
    limits: &Limits,
    answer: impl Fn(InputRequest) -> F,
) -> Result<Payload> {
    if first.method.target_key().is_none() {
        return handler.call(first).await;
    }
    let mut result = handler.call(first.clone()).await?;
    if result.is_input_required() && first.context.0.snapshot.trace.is_none() {
        // The first round started the trace, and the others join it.
        first.context.0.snapshot.trace =
            result.meta.get_str(meta::TRACEPARENT).and_then(|parent| Trace::parse(&parent, None));
    }
    let mut pause = Backoff::default();
    let mut rounds = 0;
    while result.is_input_required() {
        rounds += 1;
        let retry = async {
            if rounds > limits.max_rounds {
                return Err(limits.too_many_rounds());
            }
            let asked: InputRequired = result.decode().map_err(|error| {
                Error::new(ErrorKind::Protocol, format!("the server's request for input is malformed: {error}"))
            })?;
            let mut retry = first.clone();
            if let Some(state) = &asked.request_state {
                retry.params.fields.set("requestState", state.as_str());
            }
            let (keys, questions): (Vec<_>, Vec<_>) = asked.input_requests.unwrap_or_default().into_iter().unzip();
            if keys.is_empty() {
                // The server sheds load or is not ready. An instant retry would use up the rounds.
                tokio::time::sleep(pause.after(Default::default()).min(std::time::Duration::from_secs(1))).await;
            } else {
                let answers = tokio::select! {
                    answers = try_join_all(questions.into_iter().map(&answer)) => answers?,
                    () = first.context.0.sink.hurried() => Vec::new(),
                };
                let answers = keys.into_iter().zip(answers).fold(Object::new(), |all, (key, one)| all.with(key, one));
                retry.params.fields.set("inputResponses", answers);
            }
            Ok(retry)
        };
        let retry = first.context.0.snapshot.bound(retry).await.inspect_err(|_| first.context.0.sink.abandon())?;
        result = handler.call(retry).await?;
    }
    Ok(result)
}
