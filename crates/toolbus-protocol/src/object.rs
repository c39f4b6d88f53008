//! JSON objects split one level deep, so that a member can change while the others stay as sent.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use bytestring::ByteString;
use serde::de;

use crate::{Json, scan};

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
pub struct Object(pub(crate) Vec<(ByteString, Json)>);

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

    pub(crate) fn size_hint(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>() + 2
    }

    pub(crate) fn write_members(&self, out: &mut String) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(out, key);
            out.push(':');
            out.push_str(&value.0);
        }
    }

    pub(crate) fn write(&self, out: &mut String) {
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

pub(crate) fn first_repeat(members: &[(ByteString, Json)]) -> Option<&str> {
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
