//! Any text survives a header, and no header, schema or argument causes a panic.
#![no_main]

use http::{HeaderMap, HeaderName, HeaderValue};
use toolbus_core::mirror::{ParamHeaders, decode, encode};
use toolbus_protocol::Json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = HeaderName::from_static("mcp-name");
    let with = |value| HeaderMap::from_iter([(name.clone(), value)]);
    if let Ok(value) = HeaderValue::from_bytes(bytes) {
        let _ = decode(&with(value), &name);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    assert_eq!(decode(&with(encode(text)), &name).unwrap().unwrap(), text);

    let Ok((schema, arguments)) = serde_json::from_str::<(Json, Json)>(text) else { return };
    let mut headers = HeaderMap::new();
    if ParamHeaders::from_schema(&schema).and_then(|marks| marks.write(Some(&arguments), &mut headers)).is_ok() {
        assert!(headers.keys().all(|name| decode(&headers, name).unwrap().is_some()));
    }
});
