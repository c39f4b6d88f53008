//! Parsing of the JSON-RPC envelope, in one pass.

use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::reader::{Fault, Read, Reader};
use crate::text::replace_lone_surrogates;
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
    /// Whether they seem to be a notification, which only an HTTP status may answer.
    pub is_notification: bool,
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
        let text = ByteString::try_from(replace_lone_surrogates(bytes)).map_err(|error| not_json(&error))?;
        let mut reader = Reader::new(&text, max_depth);
        if reader.peek() != Some(b'[') {
            return parse_message(&text, max_depth).map(Self::Single);
        }
        if let Err(Fault::Depth) = reader.value() {
            return Err(too_deep(&text, max_depth));
        }
        // Counting first keeps a flood of tiny elements from taking memory.
        let count = serde_json::from_str::<Vec<IgnoredAny>>(&text).map_err(|e| not_json(&e))?.len();
        if !(1..=Self::MAX_BATCH).contains(&count) {
            let why = format!("a batch holds 1 to {} messages, not {count}", Self::MAX_BATCH);
            return Err(Malformed::unread(b"", b"", why));
        }
        let elements = Json::new(text.slice_ref(text.trim())).to_array().map_err(|error| not_json(&error))?;
        Ok(Self::Batch(elements.iter().map(|element| parse_message(&element.0, max_depth)).collect()))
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
        Self { id, is_response, is_notification: false, error: RpcError::new(RpcError::INVALID_REQUEST, why) }
    }
}

fn not_json(cause: &dyn fmt::Display) -> Malformed {
    let error = RpcError::new(RpcError::PARSE_ERROR, format!("the message is not valid JSON: {cause}"));
    Malformed { id: None, is_response: false, is_notification: false, error }
}

fn too_deep(text: &str, max_depth: usize) -> Malformed {
    let why = format!("the JSON nests deeper than {max_depth} levels; flatten it or raise `max_depth`");
    Malformed::unread(text.as_bytes(), text.as_bytes(), why)
}

fn parse_message(text: &ByteString, max_depth: usize) -> Result<Message, Malformed> {
    let mut envelope = Envelope::default();
    let outcome = envelope.read(text, &mut Reader::new(text, max_depth));
    let code = if envelope.is_in_params { RpcError::INVALID_PARAMS } else { RpcError::INVALID_REQUEST };
    let why = match outcome.map(|()| envelope.into_message()) {
        Ok(Ok(message)) => return Ok(message),
        Ok(Err(why)) => why.to_owned(),
        Err(Fault::Depth) => return Err(too_deep(text, max_depth)),
        Err(fault) => fault.to_string(),
    };

    // The pass above stops at the first fault. Look again for what a reply needs.
    let whole = serde_json::from_str::<&RawValue>(text).map_err(|error| not_json(&error))?;
    let members = Json::new(text.slice_ref(whole.get())).to_object().unwrap_or_default();
    let has = |key| members.get(key).is_some();
    Err(Malformed {
        id: members.get("id").and_then(RequestId::from_json),
        is_response: !has("method") && (has("result") || has("error")),
        is_notification: members.get_str("method").is_some() && !has("id"),
        error: RpcError::new(code, format!("not a valid JSON-RPC message: {why:.300}")),
    })
}

#[derive(Default)]
struct Envelope<'a> {
    is_in_params: bool,
    jsonrpc: Option<&'a str>,
    id: Option<&'a str>,
    method: Option<Method>,
    params: Option<Payload>,
    result: Option<Payload>,
    error: Option<Option<RpcError>>,
}

impl<'a> Envelope<'a> {
    fn read(&mut self, source: &'a ByteString, reader: &mut Reader<'a>) -> Read<()> {
        reader.members(|reader, key| {
            let is_repeated = match &*key {
                "jsonrpc" => self.jsonrpc.replace(reader.value()?).is_some(),
                "id" => self.id.replace(reader.value()?).is_some(),
                "method" => self.method.replace(Method::from(&*reader.string()?)).is_some(),
                "params" => {
                    let params = Payload::read(source, reader).inspect_err(|_| self.is_in_params = true)?;
                    self.params.replace(params).is_some()
                }
                "result" => self.result.replace(Payload::read(source, reader)?).is_some(),
                "error" => {
                    let error = serde_json::from_str(reader.value()?);
                    self.error.replace(error.map_err(|why| Fault::Shape(why.to_string().into()))?).is_some()
                }
                _ => reader.value().map(|_| false)?,
            };
            if is_repeated { Err(Fault::repeated(&key)) } else { Ok(()) }
        })?;
        reader.end()
    }

    fn into_message(self) -> Result<Message, &'static str> {
        if self.jsonrpc != Some("\"2.0\"") {
            return Err("`jsonrpc` must be \"2.0\"");
        }
        let id = self.id.map(RequestId::from_text);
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
