//! The wire types. CI runs these again with serde_json's `arbitrary_precision` and `preserve_order`.

use serde_json::{Value, json};
use toolbus_protocol::Json;
use toolbus_protocol::types::*;

#[test]
fn s6_s7_unknown_parts_and_floats_survive() {
    let text =
        json!({ "type": "text", "text": "t", "annotations": { "priority": 0.6, "audience": ["robot"] }, "new": 1.5 });
    let source = json!({
        "messages": [{ "role": "narrator", "content": [text, { "type": "hologram", "depth": 0.25 }] }],
        "maxTokens": 5,
        "temperature": 0.6,
        "modelPreferences": { "costPriority": 0.1 },
        "new": { "x": 0.5 },
    });
    let params: SampleParams = Json::from(source.clone()).decode().unwrap();
    assert_eq!((params.temperature, &params.messages[0].role), (Some(0.6), &Role::Other("narrator".into())));
    let Content::Text(block) = &params.messages[0].content.blocks()[0] else { panic!("{params:?}") };
    assert_eq!(block.annotations.as_ref().unwrap().priority, Some(0.6));
    assert_eq!(Json::encode(&params).unwrap().decode::<Value>().unwrap(), source);
}

#[test]
fn s6_a_request_for_input_is_no_empty_result() {
    let asking: Json = json!({ "resultType": "input_required", "requestState": "s" }).into();
    assert!(asking.decode::<CallToolResult>().is_err());
    assert!(toolbus_protocol::Payload::try_from(&asking).unwrap().is_input_required());
}
