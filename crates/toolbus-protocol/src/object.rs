//! JSON objects split one level deep, so that a member can change while the others stay as sent.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use bytestring::ByteString;
use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::{Json, scan};

const META: &str = "_meta";
const RESULT_TYPE: &str = "resultType";

/// The members of a JSON object, in order, with unique keys.
///
/// ```
/// # use toolbus_protocol::Json;
/// let mut order = r#"{"id": "A-1", "total": 1.50}"#.parse::<Json>()?.to_object()?;
/// order.set("id", "A-2");
/// assert_eq!(order.get_str("id").as_deref(), Some("A-2"));
/// assert_eq!(Json::from(order).text(), r#"{"id":"A-2","total":1.50}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Object(Vec<(ByteString, Json)>);

impl Object {
    /// An object with no members.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn parse(source: &ByteString) -> serde_json::Result<Self> {
        if !source.starts_with('{') {
            return Err(de::Error::custom("expected an object"));
        }
        let (mut parts, mut members) = (scan::parts(source), Vec::new());
        while let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            let key = match key.contains('\\') {
                true => serde_json::from_str::<String>(key)?.into(),
                false => source.slice_ref(&key[1..key.len() - 1]),
            };
            members.push((key, Json(source.slice_ref(value))));
        }
        match first_repeat(&members) {
            Some(key) => Err(repeated(key)),
            None => Ok(Self(members)),
        }
    }

    /// The value of a member.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The content of a member that is a string.
    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// Replaces a member in place, or appends it.
    pub fn set(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<Json>) {
        let (key, value) = (key.into(), value.into());
        match self.0.iter_mut().find(|(name, _)| **name == *key) {
            Some(member) => member.1 = value,
            None => self.0.push(match key {
                Cow::Borrowed(key) => (ByteString::from_static(key), value),
                Cow::Owned(key) => (key.into(), value),
            }),
        }
    }

    /// [`Object::set`], for chaining.
    #[must_use]
    pub fn with(mut self, key: impl Into<Cow<'static, str>>, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// Takes a member out.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    /// Keeps the members for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Json) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    /// The members, in order, with values that can be replaced.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Json)> {
        self.0.iter_mut().map(|(key, value)| (&**key, value))
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>() + 2
    }

    fn write_members(&self, out: &mut String) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(out, key);
            out.push(':');
            out.push_str(&value.0);
        }
    }

    fn write(&self, out: &mut String) {
        out.push('{');
        self.write_members(out);
        out.push('}');
    }
}

pub(crate) fn write_string(out: &mut String, content: &str) {
    // A fold, unlike `any`, compiles to vector instructions.
    let escapes = |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if content.bytes().fold(false, escapes) {
        out.push_str(&serde_json::to_string(content).expect("every string serializes"));
    } else {
        out.push('"');
        out.push_str(content);
        out.push('"');
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        let mut text = String::with_capacity(object.size_hint());
        object.write(&mut text);
        Self(text.into())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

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

fn first_repeat(members: &[(ByteString, Json)]) -> Option<&str> {
    let mut keys = members.iter().map(|(key, _)| &**key).enumerate();
    let found = if members.len() <= 16 {
        keys.find(|(index, key)| members[..*index].iter().any(|(earlier, _)| earlier == key))
    } else {
        let mut seen = HashSet::with_capacity(members.len());
        keys.find(|(_, key)| !seen.insert(*key))
    };
    found.map(|(_, key)| key)
}

/// Parsers disagree on which of two equal keys counts, so a gateway and its upstream could too.
pub(crate) fn repeated<E: de::Error>(key: &str) -> E {
    let key: String = key.chars().take(64).collect();
    E::custom(format_args!("the key {key:?} appears twice; send it once"))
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
