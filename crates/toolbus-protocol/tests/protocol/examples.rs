//! The specification's example messages, through the envelope and through the types.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolbus_protocol::types::*;
use toolbus_protocol::{Json, Payload, RpcError};

fn through<T: Serialize + DeserializeOwned>(text: &str) -> String {
    serde_json::to_string(&serde_json::from_str::<T>(text).unwrap()).unwrap()
}

/// The text after a round trip through the type for a definition of the schema.
fn typed(name: &str, text: &str) -> Option<String> {
    let trip: fn(&str) -> String = match name {
        "AudioContent" | "ImageContent" | "TextContent" | "EmbeddedResource" | "ResourceLink" | "ToolUseContent"
        | "ToolResultContent" => through::<Content>,
        "BlobResourceContents" | "TextResourceContents" => through::<ResourceContents>,
        "CallToolResult" => through::<CallToolResult>,
        "ClientCapabilities" => through::<ClientCapabilities>,
        "CompleteRequestParams" => through::<CompleteParams>,
        "CompleteResult" => through::<CompleteResult>,
        "CreateMessageRequest" | "ElicitRequest" | "ListRootsRequest" => through::<InputRequest>,
        "CreateMessageRequestParams" => through::<SampleParams>,
        "CreateMessageResult" => through::<SampleResult>,
        "DiscoverResult" => through::<DiscoverResult>,
        "ElicitRequestFormParams" | "ElicitRequestURLParams" => through::<ElicitParams>,
        "ElicitResult" => through::<ElicitResult>,
        "GetPromptResult" => through::<GetPromptResult>,
        "InputRequests" => through::<std::collections::BTreeMap<String, InputRequest>>,
        "InputRequiredResult" => through::<InputRequired>,
        "ListPromptsResult" => through::<ListPromptsResult>,
        "ListResourceTemplatesResult" => through::<ListResourceTemplatesResult>,
        "ListResourcesResult" => through::<ListResourcesResult>,
        "ListRootsResult" => through::<ListRootsResult>,
        "ListToolsResult" => through::<ListToolsResult>,
        "LoggingMessageNotificationParams" => through::<LogMessage>,
        "ModelPreferences" => through::<ModelPreferences>,
        "ProgressNotificationParams" => through::<ProgressUpdate>,
        "ReadResourceResult" => through::<ReadResourceResult>,
        "Resource" => through::<Resource>,
        "Root" => through::<Root>,
        "SamplingMessage" => through::<SamplingMessage>,
        "ServerCapabilities" => through::<ServerCapabilities>,
        "Tool" => through::<Tool>,
        _ if name.ends_with("Error") => through::<RpcError>,
        _ => return None,
    };
    Some(trip(text))
}

/// JSON does not tell 50 from 50.0, nor JSON-RPC absent params from empty ones.
fn meaning(text: &str) -> Value {
    fn floats(value: Value) -> Value {
        match value {
            Value::Number(number) => number.as_f64().into(),
            Value::Array(items) => items.into_iter().map(floats).collect(),
            Value::Object(members) => members.into_iter().map(|(key, value)| (key, floats(value))).collect(),
            other => other,
        }
    }
    let mut value = floats(serde_json::from_str(text).unwrap());
    value.as_object_mut().unwrap().retain(|key, member| key != "params" || *member != serde_json::json!({}));
    value
}

#[test]
#[ignore = "needs the official examples in MCP_SCHEMA_DIR"]
fn every_example_survives_a_round_trip() {
    let dir = std::env::var("MCP_SCHEMA_DIR").expect("MCP_SCHEMA_DIR must name the folder of the official schemas");
    let entries = |dir: &Path| std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for path in entries(&Path::new(&dir).join("2026-07-28/examples")).flat_map(|folder| entries(&folder)) {
        let (name, text) =
            (path.parent().unwrap().file_name().unwrap().to_str().unwrap(), std::fs::read_to_string(&path).unwrap());
        let raw = || Payload::try_from(&text.parse::<Json>().unwrap()).unwrap().to_json().to_string();
        let back = match meaning(&text).get("jsonrpc") {
            Some(_) => String::from_utf8(super::envelope::parse(&text).unwrap().encode().into()).unwrap(),
            None => typed(name, &text).unwrap_or_else(raw),
        };
        assert_eq!(meaning(&back), meaning(&text), "{}", path.display());
        count += 1;
    }
    assert!(count > 100);
    println!("{count} examples");
}
