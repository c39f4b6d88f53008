//! Parsing of the JSON-RPC envelope, in one pass.

use std::cell::Cell;
use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::object::repeated;
use crate::payload::{Key, Members};
use crate::scan::nests_deeper;
use crate::{Json, Message, Method, Payload, RequestId, RpcError};

/// What one line or one HTTP body holds.
///
/// ```
/// # use toolbus_protocol::{Message, Method, Packet};
/// let packet = Packet::parse(r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#.into(), 128);
/// assert!(matches!(packet, Ok(Packet::Single(Message::Request { method: Method::ListTools, .. }))));
/// ```
#[derive(Debug)]
pub enum Packet {
    /// One message.
    Single(Message),
    /// A JSON-RPC batch. Each element is parsed on its own.
    Batch(Vec<Result<Message, Malformed>>),
}

/// Why some bytes are not a message.
///
/// ```
/// # use toolbus_protocol::{Malformed, Packet, RpcError};
/// let malformed: Malformed = Packet::parse("{not json".into(), 128).unwrap_err();
/// assert_eq!(malformed.error.code, RpcError::PARSE_ERROR);
/// assert_eq!(malformed.id, None);
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Malformed {
    /// The id, where it could be read, so that whoever waits on it can be told.
    pub id: Option<RequestId>,
    /// Whether the bytes seem to be a response, which must never be answered.
    pub is_response: bool,
    /// The error that the specification names for the fault.
    pub error: RpcError,
}

impl Packet {
    /// The most messages that a batch may hold.
    pub const MAX_BATCH: usize = 1024;

    /// Parses a message or a batch that nests at most `max_depth` deep.
    pub fn parse(bytes: Bytes, max_depth: usize) -> Result<Self, Malformed> {
        let bytes = match bytes.strip_prefix("\u{feff}".as_bytes()) {
            Some(rest) => bytes.slice_ref(rest),
            None => bytes,
        };
        let text = ByteString::try_from(bytes).map_err(|error| not_json(&error))?;
        if nests_deeper(text.as_bytes(), max_depth) {
            let why = format!("the JSON nests deeper than {max_depth} levels; flatten it or raise `max_depth`");
            return Err(Malformed::unread(text.as_bytes(), text.as_bytes(), why));
        }
        if !text.trim_start().starts_with('[') {
            return parse_message(&text).map(Self::Single);
        }
        // Counting first keeps a flood of tiny elements from taking memory.
        let count = serde_json::from_str::<Vec<IgnoredAny>>(&text).map_err(|e| not_json(&e))?.len();
        if !(1..=Self::MAX_BATCH).contains(&count) {
            let why = format!("a batch holds 1 to {} messages, not {count}", Self::MAX_BATCH);
            return Err(Malformed::unread(b"", b"", why));
        }
        let elements = Json(text.slice_ref(text.trim())).to_array().map_err(|error| not_json(&error))?;
        Ok(Self::Batch(elements.iter().map(|element| parse_message(&element.0)).collect()))
    }
}

impl Malformed {
    /// Describes a message that is refused without being parsed, from its first and last bytes.
    /// Serializers put the id before or after the payload, so one of the two ends shows it.
    ///
    /// ```
    /// # use toolbus_protocol::{Malformed, RequestId};
    /// let (head, tail) = (br#"{"jsonrpc":"2.0","result":{"content":["#, br#"]},"id":7}"#);
    /// let malformed = Malformed::unread(head, tail, "the message is too large".into());
    /// assert_eq!(malformed.id, Some(RequestId::from(7)));
    /// assert!(malformed.is_response);
    /// ```
    pub fn unread(head: &[u8], tail: &[u8], why: String) -> Self {
        const END: usize = 256;
        let head = String::from_utf8_lossy(&head[..head.len().min(END)]);
        let tail = String::from_utf8_lossy(&tail[tail.len().saturating_sub(END)..]);
        // Only what lies outside the first and the last nested value is surely at the top level.
        let head = head.trim_start().strip_prefix('{').and_then(|rest| rest.split(['{', '[']).next());
        let tail = tail.trim_end().strip_suffix('}').and_then(|rest| rest.rsplit(['}', ']']).next());
        let ends = [head.unwrap_or_default(), tail.unwrap_or_default()];
        let id = ends.iter().find_map(|end| {
            let value = end.split_once("\"id\"")?.1.trim_start().strip_prefix(':')?;
            let raw = serde_json::Deserializer::from_str(value).into_iter::<&RawValue>().next()?;
            RequestId::from_text(raw.ok()?.get())
        });
        let is_response = ends[0].contains("\"result\"") || ends[0].contains("\"error\"");
        Self { id, is_response, error: RpcError::new(RpcError::INVALID_REQUEST, why) }
    }
}

fn not_json(cause: &dyn fmt::Display) -> Malformed {
    let error = RpcError::new(RpcError::PARSE_ERROR, format!("the message is not valid JSON: {cause}"));
    Malformed { id: None, is_response: false, error }
}

fn parse_message(text: &ByteString) -> Result<Message, Malformed> {
    let code = Cell::new(RpcError::INVALID_REQUEST);
    let mut reader = serde_json::Deserializer::from_str(text);
    let envelope = reader.deserialize_map(EnvelopeVisitor { source: text, code: &code });
    let why = match envelope.and_then(|envelope| reader.end().map(|()| envelope)) {
        Ok(envelope) => match envelope.into_message() {
            Ok(message) => return Ok(message),
            Err(why) => why.to_owned(),
        },
        Err(error) => error.to_string(),
    };

    // The pass above stops at the first fault. Look again for what a reply needs.
    let whole = serde_json::from_str::<&RawValue>(text).map_err(|error| not_json(&error))?;
    let members = Json(text.slice_ref(whole.get())).to_object().unwrap_or_default();
    let has = |key| members.get(key).is_some();
    Err(Malformed {
        id: members.get("id").and_then(RequestId::from_json),
        is_response: !has("method") && (has("result") || has("error")),
        error: RpcError::new(code.get(), format!("not a valid JSON-RPC message: {why:.300}")),
    })
}

#[derive(Default)]
struct Envelope<'de> {
    jsonrpc: Option<&'de RawValue>,
    id: Option<&'de RawValue>,
    method: Option<Method>,
    params: Option<Payload>,
    result: Option<Payload>,
    error: Option<Option<RpcError>>,
}

impl Envelope<'_> {
    fn into_message(self) -> Result<Message, &'static str> {
        if self.jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
            return Err("`jsonrpc` must be \"2.0\"");
        }
        let id = self.id.map(|raw| RequestId::from_text(raw.get()));
        let params = self.params.unwrap_or_default();
        match (self.method, id, self.result, self.error.flatten()) {
            (Some(method), Some(Some(id)), None, None) => Ok(Message::Request { id, method, params }),
            (Some(method), None, None, None) => Ok(Message::Notification { method, params }),
            (None, id, _, Some(error)) => Ok(Message::Response { id: id.flatten(), outcome: Err(error) }),
            (None, Some(id @ Some(_)), Some(result), None) => Ok(Message::Response { id, outcome: Ok(result) }),
            (None, _, None, None) => Err("it has no `method`, `result` or `error`"),
            (Some(_), _, Some(_), _) | (Some(_), _, _, Some(_)) => Err("it has both a `method` and an outcome"),
            _ => Err("`id` must be a string or an integer"),
        }
    }
}

struct EnvelopeVisitor<'de, 'a> {
    source: &'de ByteString,
    /// The code that a failure at the current position earns.
    code: &'a Cell<i64>,
}

impl<'de> Visitor<'de> for EnvelopeVisitor<'de, '_> {
    type Value = Envelope<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let payload = Members { source: self.source, split_meta: true };
        let mut found = Envelope::default();
        while let Some(key) = map.next_key_seed(Key)? {
            let again = match &*key {
                "jsonrpc" => found.jsonrpc.replace(map.next_value()?).is_some(),
                "id" => found.id.replace(map.next_value()?).is_some(),
                "method" => found.method.replace(Method::from(&*map.next_value_seed(Key)?)).is_some(),
                "params" => {
                    self.code.set(RpcError::INVALID_PARAMS);
                    let params = map.next_value_seed(payload)?;
                    self.code.set(RpcError::INVALID_REQUEST);
                    found.params.replace(params).is_some()
                }
                "result" => found.result.replace(map.next_value_seed(payload)?).is_some(),
                "error" => found.error.replace(map.next_value()?).is_some(),
                _ => map.next_value::<IgnoredAny>().map(|_| false)?,
            };
            if again {
                return Err(repeated(&key));
            }
        }
        Ok(found)
    }
}
