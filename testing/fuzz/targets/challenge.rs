//! `WWW-Authenticate`: no header causes a panic, and a quoted value is never taken for further parameters.
#![no_main]

#[path = "../../../crates/toolbus-auth/src/client/challenge.rs"]
mod challenge;

use challenge::Challenge;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};

fn parse(bytes: &[u8]) -> Option<Challenge> {
    Some(Challenge::parse(&HeaderMap::from_iter([(WWW_AUTHENTICATE, HeaderValue::from_bytes(bytes).ok()?)])))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(challenge) = parse(bytes) else { return };
    assert!(challenge.scopes().all(|scope| !scope.is_empty()));
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()) else { return };
    let quoted = text.replace('\\', r"\\").replace('"', "\\\"");
    let expected = Challenge { error: Some(text.into()), scope: Some("read".into()), ..Challenge::default() };
    assert_eq!(parse(format!(r#"Bearer error="{quoted}", scope=read"#).as_bytes()), Some(expected));
});
