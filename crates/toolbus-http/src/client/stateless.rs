//! A request that stands alone. Dropping it closes its stream, which cancels it.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use toolbus_core::{Error, ErrorKind, Request, Result, mirror};
use toolbus_protocol::{Message, Method, Packet, Payload, Revision, RpcError};

use super::agent::{Response, add_absent};
use super::remote::{Remote, Reply};
use crate::headers::{METHOD, NAME, VERSION};

pub(super) async fn request(remote: &Remote, revision: Revision, id: u64, request: Request) -> Result<Payload> {
    let name = request.method.name_key().and_then(|key| request.params.fields.get_str(key));
    let (name, arguments) = (name.map(|name| mirror::encode(&name)), request.arguments().cloned());
    let Request { method, params, context, param_headers, headers: extra, .. } = request;
    let body = remote.encode(revision, &Message::Request { id: id.into(), method: method.clone(), params })?;
    let headers = |headers: &mut HeaderMap| {
        add_absent(headers, extra.as_deref());
        name_request(revision, &method, headers);
        headers.extend(name.clone().map(|name| (NAME.clone(), name)));
        param_headers.write(arguments.as_ref(), headers)
    };
    let response = remote.send(Some(&context), http::Method::POST, &remote.agent.uri, headers, body.clone()).await?;
    if !response.status().is_success() {
        return Err(Box::pin(rejected(remote, revision, response, &method, body)).await);
    }
    remote.is_modern.get_or_init(|| ());
    match remote.reply(response, (id, &context), Default::default()).await {
        Reply::Answered(outcome) => outcome,
        Reply::Cut(_, error) => Err(error),
    }
}

async fn rejected(remote: &Remote, revision: Revision, response: Response, method: &Method, body: Bytes) -> Error {
    let rejection = remote.rejection(response).await;
    let is_probe = remote.is_modern.get().is_none();
    let code = rejection.rpc.as_ref().map(|(error, _)| error.code);
    let is_understood =
        matches!(code, Some(RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::INVALID_PARAMS));
    let is_suspect = !is_probe && rejection.status == StatusCode::BAD_REQUEST && !is_understood;
    let error = remote.error(rejection, is_probe);
    if !is_suspect || (*method != Method::Discover && !refuses_discovery(remote, revision, body).await) {
        return error;
    }
    // The server was replaced by one of another revision, and so did not run the request.
    remote.fail(error.clone());
    error.with_kind(ErrorKind::Unavailable)
}

/// Tells a server that refuses the revision from one that refused this request. No error's text
/// could, and a wrong guess would run a call twice.
async fn refuses_discovery(remote: &Remote, revision: Revision, refused: Bytes) -> bool {
    let Ok(Packet::Single(Message::Request { id, mut params, .. })) = Packet::parse(refused, usize::MAX) else {
        return false;
    };
    params.fields = Default::default();
    let body = remote.inbox.encode(revision, &Message::Request { id, method: Method::Discover, params });
    let headers = |headers: &mut HeaderMap| {
        name_request(revision, &Method::Discover, headers);
        Ok(())
    };
    let response = remote.send(None, http::Method::POST, &remote.agent.uri, headers, body).await;
    response.is_ok_and(|response| response.status() == StatusCode::BAD_REQUEST)
}

fn name_request(revision: Revision, method: &Method, headers: &mut HeaderMap) {
    headers.insert(&VERSION, HeaderValue::from_static(revision.as_str()));
    let name = match method {
        Method::CallTool => const { HeaderValue::from_static("tools/call") },
        other => mirror::encode(other.as_str()),
    };
    headers.insert(&METHOD, name);
}
