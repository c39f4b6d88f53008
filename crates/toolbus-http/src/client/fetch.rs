//! Requests that are not MCP, with the transport's connections and credentials.

use std::time::Duration;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use toolbus_core::{Context, Error, ErrorKind, Result};

use super::Http;
use super::agent::{Agent, MAX_REDIRECTS, Response};
use super::auth::recover;
use super::remote::{discard, retry_after};
use crate::body::{self, Room, Unread};

/// A whole response to [`Http::fetch`].
///
/// ```
/// fn is_busy(reply: &toolbus_http::Fetched) -> bool {
///     reply.status == 429 || reply.retry_after().is_some()
/// }
/// ```
#[non_exhaustive]
pub struct Fetched {
    /// Where it came from, after redirects.
    pub uri: Uri,
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, decompressed. `None` if that is larger than the limit.
    pub body: Option<Bytes>,
}

toolbus_protocol::opaque_debug!(Fetched);

impl Fetched {
    /// What its `Retry-After` header says.
    pub fn retry_after(&self) -> Option<Duration> {
        retry_after(&self.headers)
    }
}

impl Http {
    /// Sends a plain HTTP request to this transport's origin, and reads at most `max_bytes` of the response.
    ///
    /// A redirect is followed if it stays in the origin and keeps the method. Any other is returned.
    pub async fn fetch(&self, mut request: Request<Bytes>, max_bytes: usize, context: &Context) -> Result<Fetched> {
        let (agent, authorizer) = (self.agent()?, self.authorizer.as_deref());
        if !agent.is_own(request.uri()) {
            return Err(Error::new(
                ErrorKind::Setup,
                format!("the request is for another origin than {}", agent.origin),
            ));
        }
        let (mut repeats, mut refusals) = (0, 0);
        let response = loop {
            let mut attempt = Request::new(request.body().clone());
            (*attempt.method_mut(), *attempt.uri_mut()) = (request.method().clone(), request.uri().clone());
            *attempt.headers_mut() = agent.own_headers();
            attempt.headers_mut().extend(request.headers().clone());
            let response = match agent.send_once(authorizer, attempt).await? {
                Ok(response) => response,
                Err(unread) if repeats == MAX_REDIRECTS => return Err(unread),
                Err(_) => {
                    repeats += 1;
                    continue;
                }
            };
            if let Some(next) = redirect(&agent, &request, &response).filter(|_| repeats < MAX_REDIRECTS) {
                (*request.uri_mut(), repeats) = (next, repeats + 1);
            } else if recover(authorizer, &response, refusals, Some(context)).await? {
                refusals += 1;
            } else {
                break response;
            }
            discard(response.into_body());
        };
        let ((head, body), open) = (response.into_parts(), || context.reservation());
        let body = match body::read(body, max_bytes, Room::new(&open, Some(context.sink()))).await {
            Ok(body) => Some(body),
            Err(Unread::TooLarge) => None,
            Err(Unread::NoRoom(error)) => return Err(error),
            Err(Unread::Broken(why)) => return Err(agent.broken(&why)),
        };
        Ok(Fetched { uri: request.uri().clone(), status: head.status, headers: head.headers, body })
    }
}

fn redirect(agent: &Agent, request: &Request<Bytes>, response: &Response) -> Option<Uri> {
    let keeps_method = match response.status().as_u16() {
        301..=303 => matches!(*request.method(), Method::GET | Method::HEAD),
        status => matches!(status, 307 | 308),
    };
    let location = response.headers().get(LOCATION).filter(|_| keeps_method)?;
    agent.resolve(request.uri(), location.to_str().ok()?).ok()
}
