//! Walking JSON text without building a tree from it.
//!
//! A tree takes up to 80 times the size of its text. An outline only notes where the large values end, so that a
//! walk can jump over them. Small values are read again each time that they are passed.

use std::borrow::Cow;

use crate::Json;
use crate::long_string::LongString;
use crate::reader::{Read, Reader};
use crate::text::{content_of, replace_lone_surrogates, unescape};

/// Values from this size on are noted.
const LARGE: usize = 2048;
/// The outline stops here, since it recurses.
const MAX_DEPTH: usize = 128;

/// An index of one JSON value, for reading its parts in place.
///
/// ```
/// # use toolbus_protocol::{Json, Outline};
/// let order: Json = r#"{"id": "A-1", "lines": [1, 2, 3]}"#.parse()?;
/// let outline = Outline::new(&order);
/// let lines = outline.root().get("lines").unwrap();
/// assert_eq!(lines.elements().map(|line| line.text()).collect::<Vec<_>>(), ["1", "2", "3"]);
/// # Ok::<(), serde_json::Error>(())
/// ```
pub struct Outline<'a> {
    text: &'a str,
    /// In the order of their addresses.
    spans: Vec<Span>,
    long: LongString,
}

crate::opaque_debug!(Outline<'a>);

#[derive(Clone, Copy)]
struct Span {
    address: usize,
    bytes: u32,
    parts: u32,
}

/// A value inside an [`Outline`].
///
/// ```
/// # use toolbus_protocol::{Json, Outline};
/// let json: Json = r#"{"name": "Ada"}"#.parse()?;
/// assert_eq!(Outline::new(&json).root().get("name").and_then(|name| name.as_str()).as_deref(), Some("Ada"));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    spans: &'a [Span],
    long: LongString,
}

crate::opaque_debug!(Node<'a>);

/// The members of an object or the elements of an array. The key of an element is empty.
///
/// ```
/// # use toolbus_protocol::{Json, Outline};
/// let json: Json = r#"{"a": 1, "b": 2}"#.parse()?;
/// assert_eq!(Outline::new(&json).root().members().map(|(key, _)| key).collect::<String>(), "ab");
/// # Ok::<(), serde_json::Error>(())
/// ```
pub struct Parts<'a> {
    reader: Reader<'a>,
    spans: &'a [Span],
    long: LongString,
    has_keys: bool,
}

crate::opaque_debug!(Parts<'a>);

impl<'a> Outline<'a> {
    /// Takes one pass over the text, or none if it is short.
    pub fn new(json: &'a Json) -> Self {
        let (text, mut spans) = (json.text(), Vec::new());
        if text.len() >= LARGE && note(&mut json.reader(usize::MAX), &mut spans, MAX_DEPTH).is_err() {
            spans.clear();
        }
        Self { text, spans, long: json.1 }
    }

    /// The whole value.
    pub fn root(&self) -> Node<'_> {
        Node { text: self.text, spans: &self.spans, long: self.long }
    }
}

fn note(reader: &mut Reader<'_>, spans: &mut Vec<Span>, room: usize) -> Read<()> {
    let (first, start, own) = (reader.peek(), reader.rest(), spans.len());
    if !matches!(first, Some(b'{' | b'[' | b'"')) {
        return reader.value().map(drop);
    }
    spans.push(Span { address: start.as_ptr() as usize, bytes: 0, parts: 0 });
    let mut parts = 0usize;
    let mut part = |reader: &mut Reader<'_>| note(reader, spans, room - 1).map(|()| parts += 1);
    match first {
        Some(b'{') if room > 0 => reader.members(|reader, _| part(reader))?,
        Some(b'[') if room > 0 => reader.elements(part)?,
        _ => drop(reader.value()?),
    }
    match u32::try_from(start.len() - reader.rest().len()) {
        Ok(bytes) if bytes as usize >= LARGE && room > 0 => {
            (spans[own].bytes, spans[own].parts) = (bytes, parts as u32)
        }
        _ => drop(spans.remove(own)),
    }
    Ok(())
}

fn span_at(spans: &[Span], start: &[u8]) -> Option<Span> {
    let found = spans.binary_search_by_key(&(start.as_ptr() as usize), |span| span.address);
    found.ok().map(|index| spans[index])
}

impl<'a> From<&'a Json> for Node<'a> {
    /// A value without an index. Each step down reads the whole of it.
    fn from(json: &'a Json) -> Self {
        Self { text: json.text(), spans: &[], long: json.1 }
    }
}

impl<'a> Node<'a> {
    /// Its JSON text.
    pub fn text(self) -> &'a str {
        self.text
    }

    /// Whether it is an object.
    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    /// Whether it is an array.
    pub fn is_array(self) -> bool {
        self.text.starts_with('[')
    }

    /// The content, if it is a string.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        content_of(self.text, self.long).or_else(|| {
            let inner = self.text.strip_prefix('"')?.strip_suffix('"')?;
            unescape(str::from_utf8(&replace_lone_surrogates(inner.to_owned().into())).ok()?).map(Cow::Owned)
        })
    }

    /// How many bytes a walk reads to pass it.
    pub fn cost(self) -> usize {
        let jumped = self.long.start_in(self.text).map_or(0, |_| self.long.len());
        self.span().map_or(self.text.len() - jumped, |_| 1)
    }

    fn span(self) -> Option<Span> {
        (self.text.len() >= LARGE).then(|| span_at(self.spans, self.text.as_bytes()))?
    }

    /// How many members or elements it has.
    pub fn count(self) -> usize {
        self.span().map_or_else(|| self.parts().count(), |span| span.parts as usize)
    }

    /// Its members or its elements.
    pub fn parts(self) -> Parts<'a> {
        let inside = if self.is_object() || self.is_array() { &self.text[1..] } else { "" };
        let spans = if self.text.len() < LARGE { &[] } else { self.spans };
        let reader = Reader::new(inside, usize::MAX).knowing(self.long);
        Parts { reader, spans, long: self.long, has_keys: self.is_object() }
    }

    /// Its members. It has none unless it is an object.
    pub fn members(self) -> Parts<'a> {
        Self { text: if self.is_object() { self.text } else { "" }, ..self }.parts()
    }

    /// Its elements. It has none unless it is an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        Self { text: if self.is_array() { self.text } else { "" }, ..self }.parts().map(|(_, element)| element)
    }

    /// The first member with this key.
    pub fn get(self, key: &str) -> Option<Self> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let reader = &mut self.reader;
        reader.take(b',');
        reader.peek().filter(|next| !matches!(next, b'}' | b']'))?;
        let mut key = Cow::Borrowed("");
        if self.has_keys {
            key = Node { text: reader.value().ok()?, spans: &[], long: self.long }.as_str()?;
            reader.take(b':');
        }
        let may_be_large = matches!(reader.peek()?, b'{' | b'[' | b'"');
        let text = match may_be_large.then(|| span_at(self.spans, reader.rest())).flatten() {
            Some(span) => reader.jump(span.bytes as usize),
            None => reader.value().ok()?,
        };
        Some((key, Node { text, spans: self.spans, long: self.long }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => json!("é\"]}\n".repeat(random.choice([0, 1, 500]).unwrap())),
            1 => json!(random.i32(..)),
            2 => json!(random.choice([None, Some(true)])),
            3 | 4 => (0..random.u8(..6)).map(|key| (format!("k\"{key}"), any(random, depth - 1))).collect(),
            _ => (0..random.u8(..6)).map(|_| any(random, depth - 1)).collect(),
        }
    }

    fn rebuilt(node: Node<'_>) -> Value {
        assert_eq!(node.count(), node.parts().count());
        match node.as_str() {
            Some(text) => json!(text),
            None if node.is_object() => node.members().map(|(key, value)| (key, rebuilt(value))).collect(),
            None if node.is_array() => node.elements().map(rebuilt).collect(),
            None => node.text().parse().unwrap(),
        }
    }

    #[test]
    fn a_walk_finds_what_serde_does() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..300 {
            let value = any(&mut random, 4);
            let json: Json = if round % 2 == 0 { format!("{value:#}") } else { value.to_string() }.parse().unwrap();
            assert_eq!(rebuilt(Outline::new(&json).root()), value);
        }
    }

    #[test]
    fn a_large_value_is_passed_without_being_read() {
        let json = Json::from(json!({ "rows": vec![json!({ "a": 1 }); 10_000], "z": 5 }));
        let outline = Outline::new(&json);
        assert_eq!(Vec::from_iter(outline.root().members().map(|(_, value)| value.cost())), [1, 1]);
        assert_eq!(outline.spans.len(), 2);
    }
}
