//! JSON objects split one level deep, so that a member can change while the others stay as sent.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use bytestring::ByteString;

use crate::reader::{Fault, Read, Reader, refuse_repeats};
use crate::text::write_string;
use crate::{Json, meta};

pub(crate) const META: &str = "_meta";
const COMMON: [&str; 12] = [
    "name",
    "arguments",
    "content",
    "structuredContent",
    "resultType",
    meta::PROTOCOL_VERSION,
    meta::CLIENT_INFO,
    meta::CLIENT_CAPABILITIES,
    meta::SERVER_INFO,
    meta::PROGRESS_TOKEN,
    meta::TRACEPARENT,
    meta::TENANT,
];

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
pub struct Object(Vec<(Key, Json)>);

#[derive(Clone, Eq)]
enum Key {
    /// One that most messages have. It costs nothing to copy or drop, and needs no escapes.
    Common(&'static str),
    Other(ByteString),
}

impl Key {
    fn common(key: &str) -> Option<Self> {
        COMMON.iter().find(|common| **common == key).map(|common| Self::Common(common))
    }

    fn within(source: &ByteString, key: Cow<'_, str>) -> Self {
        Self::common(&key).unwrap_or_else(|| match key {
            Cow::Borrowed(key) => Self::Other(source.slice_ref(key)),
            Cow::Owned(key) => Self::Other(key.into()),
        })
    }
}

impl Deref for Key {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Common(key) => key,
            Self::Other(key) => key,
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Object {
    /// The most members that an object is split into.
    pub const MAX_MEMBERS: usize = 65_536;

    /// An object with no members.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Reads the object that is next in `source`. With a place for them, the members of its `_meta` go there.
    pub(crate) fn read(
        source: &ByteString,
        reader: &mut Reader<'_>,
        mut meta: Option<&mut Option<Self>>,
    ) -> Read<Self> {
        let mut members = Vec::with_capacity(if meta.is_some() { 4 } else { 8 });
        reader.members(|reader, key| match meta.as_mut().filter(|_| key == META) {
            _ if members.len() == Self::MAX_MEMBERS => {
                Err(Fault::Shape(format!("an object has more than {} members", Self::MAX_MEMBERS).into()))
            }
            Some(Some(_)) => Err(Fault::repeated(META)),
            Some(place) if reader.peek() == Some(b'n') => reader.value().map(|_| **place = Some(Self::new())),
            Some(place) => Self::read(source, reader, None).map(|inner| **place = Some(inner)),
            None => reader.json(source).map(|value| members.push((Key::within(source, key), value))),
        })?;
        refuse_repeats(&members, |(key, _)| key).map(|()| Self(members))
    }

    /// The value of a member.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| **name == *key).map(|(_, value)| value)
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
                Cow::Borrowed(key) => {
                    (Key::common(key).unwrap_or_else(|| Key::Other(ByteString::from_static(key))), value)
                }
                Cow::Owned(key) => (Key::Other(key.into()), value),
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
    #[inline]
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let index = self.0.iter().position(|(name, _)| **name == *key)?;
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

    /// `put` appends the text of a value.
    pub(crate) fn write_members(&self, out: &mut String, put: fn(&Json, &mut String)) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            match key {
                Key::Common(key) => {
                    out.push('"');
                    out.push_str(key);
                    out.push('"');
                }
                Key::Other(key) => write_string(out, key),
            }
            out.push(':');
            put(value, out);
        }
    }

    pub(crate) fn write(&self, out: &mut String, put: fn(&Json, &mut String)) {
        out.push('{');
        self.write_members(out, put);
        out.push('}');
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        let mut text = String::with_capacity(object.size_hint());
        object.write(&mut text, Json::write);
        Self::new(text)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
