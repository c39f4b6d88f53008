//! The JSON reader and the JSON-RPC envelope, against serde_json.
#![no_main]

use serde::de::IgnoredAny;
use serde_json::Value;
use toolbus_protocol::{Json, Packet, RpcError};

fn agrees_with_serde(json: &Json) {
    let _ = (json.has_long_numbers(), json.nests_deeper(3));
    let is_unique = json.check_keys().is_ok();
    let Ok(value) = json.decode::<Value>() else { return };
    assert_eq!(json.as_str().as_deref(), value.as_str());
    assert_eq!(json.to_array().ok().map(|all| all.len()), value.as_array().map(Vec::len));
    if let (true, Some(members)) = (is_unique, value.as_object()) {
        let object = json.to_object().unwrap();
        for (key, member) in members {
            assert_eq!(&object.get(key).unwrap().decode::<Value>().unwrap(), member);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = str::from_utf8(bytes).ok().map(|text| text.strip_prefix('\u{feff}').unwrap_or(text));
    let is_json = text.is_some_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let messages = match Packet::parse(bytes.to_vec().into(), 64) {
        Ok(Packet::Single(message)) => vec![message],
        Ok(Packet::Batch(all)) => all.into_iter().flatten().collect(),
        Err(malformed) => {
            assert!(!is_json || malformed.error.code != RpcError::PARSE_ERROR);
            Vec::new()
        }
    };
    for encoded in messages.iter().map(|message| message.encode()) {
        assert!(is_json && !encoded.contains(&b'\n'));
        serde_json::from_slice::<IgnoredAny>(&encoded).unwrap();
        let Ok(Packet::Single(again)) = Packet::parse(encoded.clone(), 64) else { panic!("{encoded:?}") };
        assert_eq!(again.encode(), encoded);
    }
    if let Some(text) = text {
        assert_eq!(Json::from(text).decode::<String>().unwrap(), text);
        text.parse().iter().for_each(agrees_with_serde);
    }
});
