//! The protocol's header names and media types.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};

pub(crate) static VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) static METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) static NAME: HeaderName = HeaderName::from_static("mcp-name");
pub(crate) static SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) static LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");

pub(crate) const JSON: &str = "application/json";
pub(crate) const EVENTS: &str = "text/event-stream";
/// What a client accepts in reply to a POST.
pub(crate) const BOTH: &str = "application/json, text/event-stream";

/// Whether `Content-Type` names this media type, with any parameters.
pub(crate) fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let value = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes().trim_ascii_start());
    value.split_at_checked(media_type.len()).is_some_and(|(essence, rest)| {
        matches!(rest.trim_ascii_start(), [] | [b';', ..]) && essence.eq_ignore_ascii_case(media_type.as_bytes())
    })
}
