//! The params or result of a message, with its `_meta` apart, and how one is read.

use std::borrow::Cow;

use bytestring::ByteString;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::object::META;
use crate::reader::{Read, Reader};
use crate::text::write_string;
use crate::{Json, Object};

const RESULT_TYPE: &str = "resultType";

/// The `params` of a request or notification, or the `result` of a response.
///
/// ```
/// # use serde_json::json;
/// # use toolbus_protocol::Payload;
/// let params = Payload::encode(&json!({ "name": "find", "_meta": { "progressToken": 7 } }))?;
/// assert_eq!(params.fields.get_str("name").as_deref(), Some("find"));
/// assert_eq!(params.meta.get("progressToken").unwrap().text(), "7");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    /// Every member but `_meta`.
    pub fields: Object,
    /// The members of `_meta`.
    pub meta: Object,
}

impl Payload {
    /// Serializes a value, which must become an object.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        Self::try_from(&Json::encode(value)?)
    }

    /// The result of a tool that returns this text.
    pub fn tool_text(text: &str) -> Self {
        const START: &str = r#"[{"type":"text","text":"#;
        let mut content = String::with_capacity(START.len() + text.len() + 4);
        content.push_str(START);
        write_string(&mut content, text);
        content.push_str("}]");
        Object::new().with("content", Json::new(content)).into()
    }

    /// Reads the object that is next in `source`. `null` reads as an empty one.
    pub(crate) fn read(source: &ByteString, reader: &mut Reader<'_>) -> Read<Self> {
        if reader.peek() == Some(b'n') {
            return reader.value().map(|_| Self::default());
        }
        let mut meta = None;
        Object::read(source, reader, Some(&mut meta)).map(|fields| Self { fields, meta: meta.unwrap_or_default() })
    }

    /// Deserializes the whole payload, `_meta` included.
    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.to_json().decode()
    }

    /// Joins the members again.
    pub fn to_json(&self) -> Json {
        let mut text = String::with_capacity(self.size_hint());
        self.write(&mut text, Json::write);
        Json::new(text)
    }

    /// The `resultType` of a result. Revisions that have none mean `complete`.
    pub fn result_type(&self) -> Cow<'_, str> {
        let unusual = self.fields.get(RESULT_TYPE).filter(|given| given.text() != "\"complete\"");
        unusual.and_then(Json::as_str).unwrap_or(Cow::Borrowed("complete"))
    }

    /// Whether this result asks for input and a retry.
    pub fn is_input_required(&self) -> bool {
        self.result_type() == "input_required"
    }

    /// Whether this result says that the call has become a task.
    pub fn is_task(&self) -> bool {
        self.result_type() == "task"
    }

    /// Adds what the modern revision requires of a result, where it is missing or negative. The cache hints
    /// added are the ones that promise nothing.
    pub fn fill_required(&mut self, cacheable: bool) {
        let cacheable = cacheable && self.result_type() == "complete";
        let required = [(RESULT_TYPE, "\"complete\""), ("ttlMs", "0"), ("cacheScope", "\"private\"")];
        for (key, value) in &required[..if cacheable { 3 } else { 1 }] {
            if self.fields.get(key).is_none_or(|given| given.is_null() || given.text().starts_with('-')) {
                self.fields.set(*key, Json::literal(value));
            }
        }
    }

    /// Whether the members for whose key `is_counted` holds have more than `limit` JSON values in all. `_meta` is
    /// one of them.
    pub fn has_more_values(&self, limit: usize, is_counted: impl Fn(&str) -> bool) -> bool {
        let fields = self.fields.iter().filter(|(key, _)| is_counted(key));
        let mut values = fields.chain(self.meta.iter().filter(|_| is_counted(META))).map(|(_, value)| value);
        let count = |left: usize, value: &Json| left.checked_sub(value.reader(usize::MAX).count_values(left));
        self.size_hint() > limit && values.try_fold(limit, count).is_none()
    }

    /// About how many bytes the payload takes on the wire.
    pub fn size_hint(&self) -> usize {
        self.fields.size_hint() + self.meta.size_hint() + META.len() + 4
    }

    pub(crate) fn write(&self, out: &mut String, put: fn(&Json, &mut String)) {
        out.push('{');
        self.fields.write_members(out, put);
        if !self.meta.is_empty() {
            if !self.fields.is_empty() {
                out.push(',');
            }
            out.push_str("\"_meta\":");
            self.meta.write(out, put);
        }
        out.push('}');
    }
}

impl From<Object> for Payload {
    fn from(mut fields: Object) -> Self {
        let meta = fields.remove(META).and_then(|meta| meta.to_object().ok()).unwrap_or_default();
        Self { fields, meta }
    }
}

impl TryFrom<&Json> for Payload {
    type Error = serde_json::Error;

    fn try_from(json: &Json) -> serde_json::Result<Self> {
        Self::read(&json.0, &mut json.reader(usize::MAX)).map_err(serde::de::Error::custom)
    }
}
