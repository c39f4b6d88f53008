//! HTTP requests to one origin, over a pool of connections.

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use toolbus_core::{Error, ErrorKind, Result};
use url::{Position, Url};

use super::connector::pool;
use super::incoming::Incoming;
use super::pool::{Failure, Pool};
use super::{Authorizer, Options, network};
use crate::headers::{BOTH, EVENTS, JSON};

pub(super) const MAX_REDIRECTS: usize = 5;

pub(super) type Response = http::Response<Incoming>;

/// On a refusal: the `Authorization` header that an authorizer gave its request.
#[derive(Clone)]
pub(super) struct Sent(pub HeaderValue);

pub(super) struct Agent {
    pool: Pool,
    url: Url,
    pub uri: Uri,
    /// What messages may show of the URL.
    pub origin: String,
    headers: HeaderMap,
}

impl Agent {
    pub fn new(options: &Options) -> Result<Self> {
        let fault = |why: String| Error::new(ErrorKind::Setup, why);
        let bad_url =
            |why: &dyn std::fmt::Display| fault(format!("the URL {why}; write one like https://example.com/mcp"));
        let url = Url::parse(&options.url).map_err(|error| bad_url(&format!("is malformed ({error})")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad_url(&"must start with http:// or https://"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(fault("the URL holds credentials; send them in an `Authorization` header".into()));
        }
        let uri = url.as_str().parse().map_err(|error| bad_url(&format!("is malformed ({error})")))?;
        let (pool, proxy_authorization) = pool(&uri, options)?;

        let agent = HeaderValue::from_static(concat!("toolbus/", env!("CARGO_PKG_VERSION")));
        let mut headers = HeaderMap::from_iter([(USER_AGENT, agent)]);
        headers.extend(proxy_authorization.map(|value| (PROXY_AUTHORIZATION, value)));
        // With TLS the server may speak HTTP/2, which has no such header.
        if url.scheme() == "http" {
            headers.insert(HOST, HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort])?);
        }
        for (name, value) in &options.headers {
            let name = HeaderName::try_from(name).map_err(|_| {
                fault(
                    "a header's name has a character other than letters, digits and `-`; give the name and the value separately"
                        .into(),
                )
            })?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                fault(format!("the value of the header `{name}` has a line break or a control character"))
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self { pool, origin: url.origin().ascii_serialization(), url, uri, headers })
    }

    /// The headers that every request has.
    pub fn own_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 8);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers
    }

    /// The headers that every MCP request of this method has.
    pub fn headers(&self, method: &Method) -> HeaderMap {
        let mut headers = self.own_headers();
        if method == Method::POST {
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
            headers.insert(ACCEPT, const { HeaderValue::from_static(BOTH) });
        } else {
            headers.insert(ACCEPT, const { HeaderValue::from_static(EVENTS) });
        }
        headers
    }

    pub fn is_own(&self, uri: &Uri) -> bool {
        uri.scheme() == self.uri.scheme() && uri.authority() == self.uri.authority()
    }

    /// Resolves a reference that the server made, which must stay within its origin.
    pub fn resolve(&self, base: &Uri, reference: &str) -> Result<Uri> {
        let url = Url::parse(&base.to_string()).and_then(|base| base.join(reference)).ok();
        let elsewhere = url.as_ref().map_or("a malformed URL".into(), |url| url.origin().ascii_serialization());
        url.filter(|url| url.origin() == self.url.origin())
            .and_then(|url| url.as_str().parse().ok())
            .ok_or_else(|| network::foreign_redirect(&self.origin, &elsewhere))
    }

    /// Sends a request. `headers` is called again for each redirect that keeps the method, and if the server has
    /// turned the request away unread.
    pub async fn send(
        &self,
        authorizer: Option<&dyn Authorizer>,
        method: Method,
        uri: &Uri,
        headers: &impl Fn(&mut HeaderMap) -> Result<()>,
        body: Bytes,
    ) -> Result<Response> {
        let (mut moved, mut refused) = (None, None);
        for _ in 0..=MAX_REDIRECTS {
            let uri = moved.as_ref().unwrap_or(uri);
            let mut request = Request::new(body.clone());
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri.clone());
            *request.headers_mut() = self.headers(&method);
            headers(request.headers_mut())?;
            let response = match self.send_once(authorizer, request).await? {
                Ok(response) => response,
                Err(unread) => {
                    refused = Some(unread);
                    continue;
                }
            };
            let location = response.status().is_redirection().then(|| response.headers().get(LOCATION)?.to_str().ok());
            let Some(location) = location.flatten() else { return Ok(response) };
            let keeps_method =
                matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if !keeps_method && method != Method::GET {
                // The POST may have been carried out.
                let advice = self
                    .resolve(uri, location)
                    .err()
                    .map_or("check the URL, and its last slash".into(), |error| error.to_string());
                return Err(Error::new(
                    ErrorKind::Disconnected,
                    format!("{} answered {}; {advice}", self.origin, response.status()),
                ));
            }
            moved = Some(self.resolve(uri, location)?);
        }
        let looping =
            || Error::new(ErrorKind::Unavailable, format!("{} redirects in a loop; check the URL", self.origin));
        Err(refused.unwrap_or_else(looping))
    }

    /// The inner error is that of a request which the server has turned away unread.
    pub async fn send_once(
        &self,
        authorizer: Option<&dyn Authorizer>,
        mut request: Request<Bytes>,
    ) -> Result<Result<Response>> {
        let mut sent = None;
        if let Some(authorizer) = authorizer {
            let mut added = HeaderMap::new();
            authorizer.authorize(request.method(), request.uri(), &mut added).await?;
            sent = added.get(AUTHORIZATION).cloned();
            request.headers_mut().extend(added);
        }
        let mut response = match self.pool.send(request).await {
            Ok(response) => Incoming::of(response),
            Err(Failure::Unread(why)) => return Ok(Err(network::unreachable(&self.origin, &*why))),
            Err(Failure::NoConnection(why)) => return Err(network::unreachable(&self.origin, &*why)),
            Err(Failure::Broken(why)) => return Err(self.broken(&network::root_cause(&*why))),
        };
        if let Some(sent) = sent.filter(|_| response.status().is_client_error()) {
            response.extensions_mut().insert(Sent(sent));
        }
        Ok(Ok(response))
    }

    /// A failure after a request was sent.
    pub fn broken(&self, why: &dyn std::fmt::Display) -> Error {
        network::broken(&self.origin, why)
    }
}

/// Adds the headers of a single request, which never replace those of the transport.
pub(super) fn add_absent(headers: &mut HeaderMap, extra: Option<&HeaderMap>) {
    let absent = extra.into_iter().flatten().filter(|(name, _)| !headers.contains_key(*name));
    for (name, value) in Vec::from_iter(absent) {
        headers.append(name, value.clone());
    }
}
