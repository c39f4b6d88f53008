//! A request that stands alone. Dropping it closes its stream, which cancels it.

use http::{HeaderMap, HeaderValue, StatusCode};
use toolbus_core::{ErrorKind, Request, Result, mirror};
use toolbus_protocol::{Message, Method, Payload, Revision, RpcError};

use super::remote::{Rejection, Remote, Reply};
use crate::headers::{METHOD, NAME, VERSION};

pub(super) async fn request(remote: &Remote, revision: Revision, id: u64, request: Request) -> Result<Payload> {
    let (name, arguments) = (request.target().map(|name| mirror::encode(&name)), request.arguments().cloned());
    let Request { method, params, context, param_headers, .. } = request;
    let body = remote.encode(revision, &Message::Request { id: id.into(), method: method.clone(), params })?;
    let headers = |headers: &mut HeaderMap| {
        standard(revision, &method, headers);
        headers.extend(name.clone().map(|name| (NAME.clone(), name)));
        param_headers.write(arguments.as_ref(), headers)
    };
    let response = remote.agent.send(http::Method::POST, &remote.agent.uri, headers, body).await?;
    if !response.status().is_success() {
        return Box::pin(async { Err(rejected(remote, remote.rejection(response).await, &method)) }).await;
    }
    match remote.reply(response, (id, &context), Default::default()).await {
        Reply::Answered(outcome) => outcome,
        Reply::Cut(_, error) => Err(error),
    }
}

pub(super) fn standard(revision: Revision, method: &Method, headers: &mut HeaderMap) {
    headers.insert(&VERSION, HeaderValue::from_static(revision.as_str()));
    headers.insert(&METHOD, mirror::encode(method.as_str()));
}

fn rejected(remote: &Remote, rejection: Rejection, method: &Method) -> toolbus_core::Error {
    // A server that was replaced by one of another revision refuses the request without running it.
    let is_probe = *method == Method::Discover;
    let code = rejection.rpc.as_ref().map(|(error, _)| error.code);
    let is_replaced = rejection.status == StatusCode::BAD_REQUEST
        && matches!(code, None | Some(-32000 | RpcError::INVALID_REQUEST | RpcError::UNSUPPORTED_VERSION))
        && ["session", "initialize", "version", "revision"]
            .iter()
            .any(|word| rejection.text.to_lowercase().contains(word));
    let error = remote.error(rejection, is_probe);
    if is_probe || !is_replaced {
        return error;
    }
    remote.fail(error.clone());
    error.with_kind(ErrorKind::Unavailable)
}
