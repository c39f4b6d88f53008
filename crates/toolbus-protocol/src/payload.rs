//! The params or result of a message, with its `_meta` apart, and how one is read.

use std::borrow::Cow;
use std::fmt;

use bytestring::ByteString;
use serde::de::{DeserializeOwned, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::object::{first_repeat, repeated};
use crate::{Json, Object};

const META: &str = "_meta";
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

    /// Deserializes the whole payload, `_meta` included.
    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.to_json().decode()
    }

    /// Joins the members again.
    pub fn to_json(&self) -> Json {
        let mut text = String::with_capacity(self.size_hint());
        self.write(&mut text);
        Json(text.into())
    }

    /// The `resultType` of a result. Revisions that have none mean `complete`.
    pub fn result_type(&self) -> Cow<'_, str> {
        self.fields.get_str(RESULT_TYPE).unwrap_or(Cow::Borrowed("complete"))
    }

    /// Whether this result asks for input and a retry.
    pub fn is_input_required(&self) -> bool {
        self.result_type() == "input_required"
    }

    /// Whether this result says that the call has become a task.
    pub fn is_task(&self) -> bool {
        self.result_type() == "task"
    }

    /// Adds what the modern revision requires of a result, where it is missing. The cache hints
    /// added are the ones that promise nothing.
    pub fn fill_required(&mut self, cacheable: bool) {
        let cacheable = cacheable && self.result_type() == "complete";
        let required = [(RESULT_TYPE, "\"complete\""), ("ttlMs", "0"), ("cacheScope", "\"private\"")];
        for (key, value) in &required[..if cacheable { 3 } else { 1 }] {
            if self.fields.get(key).is_none_or(Json::is_null) {
                self.fields.set(*key, Json::literal(value));
            }
        }
    }

    /// About how many bytes the payload takes on the wire.
    pub fn size_hint(&self) -> usize {
        self.fields.size_hint() + self.meta.size_hint() + META.len() + 4
    }

    pub(crate) fn write(&self, out: &mut String) {
        out.push('{');
        self.fields.write_members(out);
        if !self.meta.is_empty() {
            if !self.fields.is_empty() {
                out.push(',');
            }
            out.push_str("\"_meta\":");
            self.meta.write(out);
        }
        out.push('}');
    }
}

impl From<Object> for Payload {
    fn from(fields: Object) -> Self {
        Self { fields, meta: Object::new() }
    }
}

impl TryFrom<&Json> for Payload {
    type Error = serde_json::Error;

    fn try_from(json: &Json) -> serde_json::Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(&json.0);
        Members { source: &json.0, split_meta: true }.deserialize(&mut reader)
    }
}

/// Reads an object whose text lies in `source`. `null` reads as an empty one.
#[derive(Clone, Copy)]
pub(crate) struct Members<'de> {
    pub source: &'de ByteString,
    pub split_meta: bool,
}

impl<'de> DeserializeSeed<'de> for Members<'de> {
    type Value = Payload;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Payload, D::Error> {
        reader.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Payload;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_none<E>(self) -> Result<Payload, E> {
        Ok(Payload::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, reader: D) -> Result<Payload, D::Error> {
        reader.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Payload, A::Error> {
        let mut members = Vec::new();
        let mut meta = None;
        while let Some(key) = map.next_key_seed(Key)? {
            if self.split_meta && key == META {
                let inner = map.next_value_seed(Self { split_meta: false, ..self })?;
                if meta.replace(inner.fields).is_some() {
                    return Err(repeated(META));
                }
                continue;
            }
            let value = Json(self.source.slice_ref(map.next_value::<&RawValue>()?.get()));
            members.push(match key {
                Cow::Borrowed(key) => (self.source.slice_ref(key), value),
                Cow::Owned(key) => (key.into(), value),
            });
        }
        match first_repeat(&members) {
            Some(key) => Err(repeated(key)),
            None => Ok(Payload { fields: Object(members), meta: meta.unwrap_or_default() }),
        }
    }
}

/// Reads a key, borrowing it unless it has escapes.
pub(crate) struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Cow<'de, str>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(key))
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(Cow::Owned(key.to_owned()))
    }
}
