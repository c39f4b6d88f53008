//! The Host and Origin guards against DNS rebinding, and CORS for the origins that are allowed.

use std::net::IpAddr;

use http::header::*;
use http::request::Parts;
use http::{StatusCode, Uri};

use super::{Refusal, Response, reply};

#[derive(Clone, Default)]
pub(super) struct Guard {
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Guard {
    pub fn allow_host(&mut self, host: &str) {
        self.hosts.push(without_port(host).into());
    }

    pub fn allow_origin(&mut self, origin: &str) {
        self.origins.push(origin.trim_end_matches('/').into());
    }

    /// Returns the request's origin, if it is to get CORS headers.
    pub fn check(&self, head: &Parts) -> Result<Option<HeaderValue>, Refusal> {
        let refuse = |what: &str, value: &str, setting: &str| {
            let message = format!(
                "the {what} \"{:.100}\" is not allowed; add it to `allowed_{setting}s` in the gateway's config, \
                 or with `HttpServer::allow_{setting}`",
                value.escape_debug().to_string()
            );
            Err(Refusal::new(StatusCode::FORBIDDEN, message))
        };
        let header = head.headers.get(HOST).map(|host| host.to_str().unwrap_or("?"));
        for host in head.uri.host().into_iter().chain(header.map(without_port)) {
            // Rebinding needs a name, so an address is safe.
            if !(host.eq_ignore_ascii_case("localhost") || address(host).is_some() || listed(&self.hosts, host)) {
                return refuse("Host", host, "host");
            }
        }
        let Some(value) = head.headers.get(ORIGIN) else { return Ok(None) };
        let origin = value.to_str().unwrap_or("?");
        if listed(&self.origins, origin) {
            return Ok(Some(value.clone()));
        }
        let is_local = |host: &str| host == "localhost" || address(host).is_some_and(|ip| ip.is_loopback());
        match origin.parse::<Uri>() {
            Ok(uri) if uri.scheme().is_some() && uri.host().is_some_and(is_local) => Ok(None),
            _ => refuse("Origin", origin, "origin"),
        }
    }
}

fn listed(list: &[String], value: &str) -> bool {
    list.iter().any(|entry| entry == "*" || entry.eq_ignore_ascii_case(value))
}

fn without_port(host: &str) -> &str {
    let digits = host.bytes().rev().take_while(u8::is_ascii_digit).count();
    host[..host.len() - digits].strip_suffix(':').unwrap_or(host)
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

pub(super) fn preflight(asked: &HeaderMap) -> Response {
    let mut response = reply::empty(StatusCode::NO_CONTENT);
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200"));
    // `Mcp-Param-*` has no fixed list of names.
    if let Some(names) = asked.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}

pub(super) fn share_with(origin: HeaderValue, headers: &mut HeaderMap) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id, www-authenticate"));
    headers.append(VARY, HeaderValue::from_static("origin"));
}
