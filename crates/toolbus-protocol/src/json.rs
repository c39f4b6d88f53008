//! A JSON value kept as text.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::str::FromStr;
use std::sync::LazyLock;

use bytestring::ByteString;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::long_string::LongString;
use crate::reader::{Fault, Reader};
use crate::text::{content_of, write_string};
use crate::{Node, Object};

/// As deep as serde_json reads.
const DECODED_DEPTH: usize = 128;

/// One valid JSON value, as its sender wrote it.
///
/// Clones and nested values share one buffer. Key order and the digits of numbers survive, which
/// they do not in a [`serde_json::Value`]. Equality compares the text.
///
/// ```
/// # use toolbus_protocol::Json;
/// let json: Json = r#"{"id": 12345678901234567890123}"#.parse()?;
/// assert_eq!(json.to_object()?.get("id").unwrap().text(), "12345678901234567890123");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
pub struct Json(pub(crate) ByteString, pub(crate) LongString);

impl Json {
    /// `{}`
    pub const EMPTY_OBJECT: Self = Self::literal("{}");
    /// `null`
    pub const NULL: Self = Self::literal("null");
    /// `true`
    pub const TRUE: Self = Self::literal("true");

    pub(crate) const fn literal(text: &'static str) -> Self {
        Self(ByteString::from_static(text), LongString::NONE)
    }

    /// The text must be one valid value.
    pub(crate) fn new(text: impl Into<ByteString>) -> Self {
        Self(text.into(), LongString::NONE)
    }

    pub(crate) fn write(&self, out: &mut String) {
        out.push_str(&self.0);
    }

    /// It may come from a peer that indents. In valid JSON a line break can only be white space between tokens.
    pub(crate) fn write_on_one_line(&self, out: &mut String) {
        let has_break = |part: &&str| memchr::memchr2(b'\n', b'\r', part.as_bytes()).is_some();
        if !self.0.starts_with(['{', '[']) || !self.outside_long_string().iter().any(has_break) {
            return self.write(out);
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', self.0.as_bytes()) {
            out.extend([&self.0[start..end], " "]);
            start = end + 1;
        }
        out.push_str(&self.0[start..]);
    }

    pub(crate) fn reader(&self, max_depth: usize) -> Reader<'_> {
        Reader::new(&self.0, max_depth).knowing(self.1)
    }

    /// The text before and after the content of its longest string, if that is long and is known to have no escapes.
    /// Otherwise the first is the whole text. A search for JSON's own marks or words need look nowhere else.
    #[doc(hidden)]
    pub fn outside_long_string(&self) -> [&str; 2] {
        match self.1.start_in(&self.0).filter(|_| !self.1.has_escapes()) {
            Some(start) => [&self.0[..start], &self.0[start + self.1.len()..]],
            None => [&self.0, ""],
        }
    }

    /// Serializes a value.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        serde_json::to_string(value).map(Self::new)
    }

    /// Deserializes this value.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }

    /// The JSON text. A string keeps its quotes and escapes; see [`Json::as_str`].
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The content, if this is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        content_of(&self.0, self.1)
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    /// Whether arrays and objects nest more than `limit` deep.
    pub fn nests_deeper(&self, limit: usize) -> bool {
        matches!(self.reader(limit).value(), Err(Fault::Depth))
    }

    /// Whether a number in it has more digits than a `serde_json::Value` keeps.
    ///
    /// ```
    /// # use toolbus_protocol::Json;
    /// let rounds = |text: &str| text.parse::<Json>().unwrap().has_long_numbers();
    /// assert!(rounds("[18446744073709551616]") && rounds("0.1000000000000000001"));
    /// assert!(!rounds(r#"[18446744073709551615, 0.0030000000000000005, "\"18446744073709551616"]"#));
    /// ```
    pub fn has_long_numbers(&self) -> bool {
        let (mut is_in_string, mut is_escaped) = (false, false);
        let mut words = self.text().split(|c| {
            is_in_string ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_in_string || !matches!(c, '0'..='9' | '-' | '.')
        });
        words.any(|word| match word.split_once('.') {
            None => word.len() > 18 && word.parse::<i64>().is_err() && word.parse::<u64>().is_err(),
            Some(_) => word.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() > 17,
        })
    }

    /// Whether it has more than `limit` values, counted at every depth. It reads no further than it must.
    ///
    /// ```
    /// # use toolbus_protocol::Json;
    /// let json: Json = r#"{"a": [1, 2], "b": "x, y"}"#.parse()?;
    /// assert!(json.has_more_values(4) && !json.has_more_values(5));
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn has_more_values(&self, limit: usize) -> bool {
        self.0.len() > limit && self.reader(usize::MAX).count_values(limit) > limit
    }

    /// Fails on a repeated key at any depth, which two readers could take differently.
    pub fn check_keys(&self) -> serde_json::Result<()> {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let repeated = self.find_repeated_key(|key| SEED.hash_one(key))?;
        repeated.map_or(Ok(()), |key| Err(Error::custom(Fault::repeated(&key))))
    }

    /// A key, at any depth, that has the same `hash` as an earlier one of its object.
    pub fn find_repeated_key(&self, mut hash: impl FnMut(&str) -> u64) -> serde_json::Result<Option<String>> {
        match self.reader(DECODED_DEPTH).unique(&mut Vec::with_capacity(8), &mut hash) {
            Ok(()) => Ok(None),
            Err(Fault::Repeated(key)) => Ok(Some(key.into())),
            Err(fault) => Err(Error::custom(fault)),
        }
    }

    /// A part of this value as a value of its own, without a copy.
    ///
    /// # Panics
    ///
    /// If the node is of another value.
    pub fn part(&self, node: Node<'_>) -> Self {
        Self(self.0.slice_ref(node.text()), self.1)
    }

    /// Splits an object into its members. Fails on any other value, on a repeated key, and past [`Object::MAX_MEMBERS`].
    pub fn to_object(&self) -> serde_json::Result<Object> {
        Object::read(&self.0, &mut self.reader(usize::MAX), None).map_err(Error::custom)
    }

    /// Splits an array into its elements.
    pub fn to_array(&self) -> serde_json::Result<Vec<Json>> {
        let mut elements = Vec::new();
        let keep = |reader: &mut Reader<'_>| reader.json(&self.0).map(|one| elements.push(one));
        self.reader(usize::MAX).elements(keep).map(|()| elements).map_err(Error::custom)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::new(value.to_string())
    }
}

/// Makes a JSON string. To read JSON text, use [`str::parse`].
impl From<&str> for Json {
    fn from(content: &str) -> Self {
        let mut text = String::with_capacity(content.len() + 2);
        write_string(&mut text, content);
        Self::new(text)
    }
}

/// Makes a JSON array.
impl FromIterator<Json> for Json {
    fn from_iter<I: IntoIterator<Item = Json>>(elements: I) -> Self {
        let mut text = String::from("[");
        for element in elements {
            if text.len() > 1 {
                text.push(',');
            }
            text.push_str(&element.0);
        }
        text.push(']');
        Self::new(text)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.decode::<&RawValue>().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(Self::new(text))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
