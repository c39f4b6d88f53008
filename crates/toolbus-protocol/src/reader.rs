//! Checking JSON text and finding its parts, in one pass and without decoding it.
//!
//! serde_json reads long strings more slowly, and cannot hold a skipped value to a depth.

use std::borrow::Cow;
use std::fmt;

use bytestring::ByteString;

use crate::Json;
use crate::long_string::LongString;
use crate::text::{self, plain_len};

pub(crate) enum Fault {
    /// serde_json has the words for it.
    Syntax,
    Depth,
    /// It may be JSON, but it is not what belongs here.
    Shape(Box<str>),
    /// With the start of the key.
    Repeated(Box<str>),
}

pub(crate) type Read<T> = Result<T, Fault>;

impl Fault {
    #[cold]
    fn expected(noun: &str) -> Self {
        Self::Shape(format!("expected {noun}").into())
    }

    /// Parsers disagree on which of two equal keys counts, so a gateway and its upstream could too.
    #[cold]
    pub fn repeated(key: &str) -> Self {
        Self::Repeated(format!("{key:.64}").into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Syntax => "it is not JSON",
            Self::Depth => "it nests too deep",
            Self::Shape(why) => why,
            Self::Repeated(key) => return write!(f, "the key {key:?} appears twice; send it once"),
        })
    }
}

#[cold]
fn unescape(inner: &str) -> Read<String> {
    text::unescape(inner).ok_or_else(|| Fault::Shape("a string has half of a surrogate pair".into()))
}

fn require(holds: bool) -> Read<()> {
    if holds { Ok(()) } else { Err(Fault::Syntax) }
}

#[derive(Clone)]
pub(crate) struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// How many more arrays and objects may open.
    room: usize,
    /// The longest that it was told of, or has met since it last gave out a [`Json`] with one.
    long: LongString,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, max_depth: usize) -> Self {
        Self { text, at: 0, room: max_depth, long: LongString::NONE }
    }

    pub fn knowing(self, long: LongString) -> Self {
        Self { long, ..self }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Takes a value whose length is known.
    pub fn jump(&mut self, bytes: usize) -> &'a str {
        self.at += bytes;
        &self.text[self.at - bytes..self.at]
    }

    /// Counts the values of text that is known to be JSON, until there are more than `limit`.
    pub fn count_values(&mut self, limit: usize) -> usize {
        let mut values = 1;
        while let Some(byte) = self.peek().filter(|_| values <= limit) {
            self.at += 1;
            match byte {
                b'"' => drop(self.skip_string()),
                b'{' | b'[' => values += usize::from(!matches!(self.peek(), Some(b'}' | b']'))),
                _ => values += usize::from(byte == b','),
            }
        }
        values
    }

    pub fn end(&mut self) -> Read<()> {
        require(self.peek().is_none())
    }

    /// Passes a string whose opening quote was taken, and says whether it has escapes.
    #[inline(always)]
    fn skip_string(&mut self) -> Read<bool> {
        let start = self.at;
        if self.long.start_in(self.text) == Some(start) {
            self.at += self.long.len() + 1;
            return Ok(self.long.has_escapes());
        }
        self.at += plain_len(self.rest());
        let has_escapes = self.text.as_bytes().get(self.at) != Some(&b'"');
        if has_escapes {
            self.skip_escapes()?;
        }
        self.long.offer(self.text, start..self.at, has_escapes);
        self.at += 1;
        Ok(has_escapes)
    }

    fn skip_escapes(&mut self) -> Read<()> {
        loop {
            self.at += match self.rest() {
                [b'"', ..] => return Ok(()),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                _ => return Err(Fault::Syntax),
            };
            self.at += plain_len(self.rest());
        }
    }

    fn skip_digits(&mut self) -> Read<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        require(count > 0)
    }

    fn skip_any(&mut self, bytes: &[u8]) -> bool {
        let is_next = self.rest().first().is_some_and(|next| bytes.contains(next));
        self.at += usize::from(is_next);
        is_next
    }

    fn skip_scalar(&mut self) -> Read<()> {
        match self.rest() {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => self.at += 4,
            [b'f', b'a', b'l', b's', b'e', ..] => self.at += 5,
            _ => {
                self.skip_any(b"-");
                if !self.skip_any(b"0") {
                    self.skip_digits()?;
                }
                if self.skip_any(b".") {
                    self.skip_digits()?;
                }
                if self.skip_any(b"eE") {
                    self.skip_any(b"+-");
                    self.skip_digits()?;
                }
            }
        }
        Ok(())
    }

    /// The text of the next value.
    pub fn value(&mut self) -> Read<&'a str> {
        let (first, start) = (self.peek(), self.at);
        if first == Some(b'"') {
            self.at += 1;
            self.skip_string()?;
        } else {
            self.skip_value()?;
        }
        Ok(&self.text[start..self.at])
    }

    /// It does not recurse, so that any depth is safe.
    /// [`Reader::value`], as a slice of the `source` that it reads.
    pub fn json(&mut self, source: &ByteString) -> Read<Json> {
        let value = self.value()?;
        let long = if self.long.start_in(value).is_some() { std::mem::take(&mut self.long) } else { LongString::NONE };
        Ok(Json(source.slice_ref(value), long))
    }

    #[inline(never)]
    fn skip_value(&mut self) -> Read<()> {
        // A bit for each open container, set for an object. Each 64 further out are a word of `outer`.
        let (mut depth, mut kinds, mut outer) = (0, 0u64, Vec::new());
        loop {
            match self.peek() {
                Some(b'"') => {
                    self.at += 1;
                    self.skip_string()?;
                }
                Some(b'{' | b'[') if depth == self.room => return Err(Fault::Depth),
                Some(open @ (b'{' | b'[')) => {
                    self.at += 1;
                    if !self.take(if open == b'{' { b'}' } else { b']' }) {
                        if depth > 0 && depth % 64 == 0 {
                            outer.push(kinds);
                        }
                        (depth, kinds) = (depth + 1, kinds << 1 | u64::from(open == b'{'));
                        self.skip_key_if(open == b'{')?;
                        continue;
                    }
                }
                _ => self.skip_scalar()?,
            }
            while depth > 0 && !self.take(b',') {
                require(self.take(if kinds & 1 == 1 { b'}' } else { b']' }))?;
                depth -= 1;
                kinds = if depth % 64 == 0 { outer.pop().unwrap_or(0) } else { kinds >> 1 };
            }
            if depth == 0 {
                return Ok(());
            }
            self.skip_key_if(kinds & 1 == 1)?;
        }
    }

    #[inline]
    fn skip_key_if(&mut self, is_in_object: bool) -> Read<()> {
        require(!is_in_object || (self.take(b'"') && self.skip_string().is_ok() && self.take(b':')))
    }

    /// The content of the string that is next.
    #[inline(always)]
    pub fn string(&mut self) -> Read<Cow<'a, str>> {
        if !self.take(b'"') {
            return Err(Fault::expected("a string"));
        }
        let start = self.at;
        match self.skip_string()? {
            false => Ok(Cow::Borrowed(&self.text[start..self.at - 1])),
            true => unescape(&self.text[start..self.at - 1]).map(Cow::Owned),
        }
    }

    fn parts(&mut self, [open, close]: [u8; 2], noun: &str, mut read: impl FnMut(&mut Self) -> Read<()>) -> Read<()> {
        if !self.take(open) {
            return Err(Fault::expected(noun));
        }
        self.room = self.room.checked_sub(1).ok_or(Fault::Depth)?;
        let mut has_more = self.peek() != Some(close);
        while has_more {
            read(self)?;
            has_more = self.take(b',');
        }
        self.room += 1;
        require(self.take(close))
    }

    /// Calls `read` before each element of the array that is next. It must read that.
    pub fn elements(&mut self, read: impl FnMut(&mut Self) -> Read<()>) -> Read<()> {
        self.parts(*b"[]", "an array", read)
    }

    /// Calls `read` with each key of the object that is next. It must read the value.
    pub fn members(&mut self, mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Read<()>) -> Read<()> {
        self.parts(*b"{}", "an object", |reader| {
            let key = reader.string()?;
            require(reader.take(b':'))?;
            read(reader, key)
        })
    }

    /// Passes a value in which no two keys of an object have the same `hash`. It recurses. `hashes` are those of
    /// the objects that are open, since the keys themselves would take several times the memory.
    pub fn unique(&mut self, hashes: &mut Vec<u64>, hash: &mut impl FnMut(&str) -> u64) -> Read<()> {
        match self.peek() {
            Some(b'[') => self.elements(|reader| reader.unique(hashes, hash)),
            Some(b'{') => {
                let (mut again, start) = (self.clone(), hashes.len());
                self.members(|reader, key| reader.unique(hashes, hash).map(|()| hashes.push(hash(&key))))?;
                hashes[start..].sort_unstable();
                let twice = hashes[start..].windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
                hashes.truncate(start);
                let (Some(twice), mut is_second) = (twice, false) else { return Ok(()) };
                again.members(|reader, key| match hash(&key) == twice && std::mem::replace(&mut is_second, true) {
                    true => Err(Fault::repeated(&key)),
                    false => reader.value().map(drop),
                })
            }
            _ => self.value().map(drop),
        }
    }
}

pub(crate) fn refuse_repeats<T>(members: &[T], key_of: impl Fn(&T) -> &str) -> Read<()> {
    let mut keys = members.iter().map(&key_of).enumerate();
    let found = if members.len() <= 16 {
        keys.find(|(index, key)| members[..*index].iter().any(|earlier| key_of(earlier) == *key))
    } else {
        let mut seen = std::collections::HashSet::with_capacity(members.len());
        keys.find(|(_, key)| !seen.insert(*key))
    };
    found.map_or(Ok(()), |(_, key)| Err(Fault::repeated(key)))
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;
    use serde_json::{Value, json};

    use super::*;

    fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
        let letters = ['"', '\\', '[', '}', ',', 'é', 'a', 'a', 'a', '\u{1}'];
        let mut text = || String::from_iter((0..random.usize(..20)).map(|_| random.choice(letters).unwrap()));
        let (key, string) = (text(), text());
        match random.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => json!(string),
            1 => json!(random.choice([-1.5e-30, 0.0, 10.0])),
            2 => json!(random.choice([None, Some(false), Some(true)])),
            3 => json!({ key: any(random, depth - 1), string: 10 }),
            _ => (0..random.u8(..4)).map(|_| any(random, depth - 1)).collect(),
        }
    }

    fn whole(text: &str, max_depth: usize) -> Read<&str> {
        let mut reader = Reader::new(text, max_depth);
        reader.value().and_then(|value| reader.end().map(|()| value))
    }

    #[test]
    fn accepts_and_splits_as_serde_does() {
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..30_000 {
            let list: Value = (0..random.u8(..4)).map(|_| any(&mut random, 3)).collect();
            let mut text = Vec::from_iter(if round % 4 == 0 { format!("{list:#}") } else { format!("{list}") }.chars());
            for _ in 0..round % 3 {
                let (at, odd) = (random.usize(..text.len().max(1)), "{}[],:\"\\ \n\u{c}01-+.eu".chars());
                text.splice(
                    at..text.len().min(at + random.usize(..2)),
                    random.choice(Vec::from_iter(odd)).filter(|_| random.bool()),
                );
            }
            let text = String::from_iter(text);
            assert_eq!(whole(&text, 128).ok(), serde_json::from_str(&text).ok().map(RawValue::get), "{text}");
            let (mut reader, mut found) = (Reader::new(&text, 128), Vec::new());
            let outcome = reader.elements(|it| it.value().map(|one| found.push(one))).and_then(|()| reader.end());
            let expected = serde_json::from_str::<Vec<&RawValue>>(&text).ok();
            assert_eq!(
                outcome.ok().map(|()| found),
                expected.map(|all| all.iter().map(|it| it.get()).collect()),
                "{text}"
            );
        }
    }

    #[test]
    fn knows_each_bracket_at_any_depth() {
        let mut random = fastrand::Rng::with_seed(6);
        for depth in 1..200 {
            let wrap =
                |inner, _| if random.bool() { format!("[{inner},1]") } else { format!(r#"{{"a":{inner},"b":1}}"#) };
            let text = (0..depth).fold("0".to_owned(), wrap);
            assert!(whole(&text, depth).is_ok() && matches!(whole(&text, depth - 1), Err(Fault::Depth)));
            let (start, last) = text.split_at(text.len() - 1);
            assert!(matches!(whole(&[start, if last == "]" { "}" } else { "]" }].concat(), depth), Err(Fault::Syntax)));
        }
    }
}
