//! The content of JSON strings, 16 bytes at a time.

use std::borrow::Cow;
use std::fmt::Write;

use bytes::Bytes;
use wide::u8x16;

use crate::long_string::LongString;

/// Marks each quote, backslash and control character.
#[inline(always)]
fn marks(chunk: &[u8; 16]) -> u8x16 {
    let chunk = u8x16::from_array(*chunk);
    let is_control = chunk.min(u8x16::splat(0x1f)).simd_eq(chunk);
    is_control | chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'))
}

/// How many bytes at the start need no escape.
#[inline(always)]
pub(crate) fn plain_len(bytes: &[u8]) -> usize {
    match bytes.first_chunk().map(|chunk| marks(chunk).to_bitmask()) {
        Some(found @ 1..) => found.trailing_zeros() as usize,
        Some(0) => long_plain_len(bytes),
        None => bytes.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\')).unwrap_or(bytes.len()),
    }
}

/// For text whose first 16 bytes are plain.
fn long_plain_len(bytes: &[u8]) -> usize {
    let is_plain =
        |block: &&[[u8; 16]; 8]| block.iter().fold(u8x16::splat(0), |all, it| all | marks(it)).to_bitmask() == 0;
    let (chunks, mut index) = (bytes.as_chunks().0, 1);
    while let Some(chunk) = chunks.get(index) {
        if let found @ 1.. = marks(chunk).to_bitmask() {
            return index * 16 + found.trailing_zeros() as usize;
        }
        index += 1;
        // What is this long tends to be much longer.
        if index == 16 {
            index += 8 * chunks[index..].as_chunks().0.iter().take_while(is_plain).count();
        }
    }
    bytes.len() - 16
        + (bytes.last_chunk().map_or(0, |last| marks(last).to_bitmask()) | 1 << 16).trailing_zeros() as usize
}

/// The content of a JSON value, if it is a string.
#[inline]
pub(crate) fn content_of(json: &str, long: LongString) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    let is_known = long.start_in(inner) == Some(0);
    let has_escapes = if is_known { long.has_escapes() } else { plain_len(inner.as_bytes()) < inner.len() };
    if has_escapes { unescape(inner).map(Cow::Owned) } else { Some(Cow::Borrowed(inner)) }
}

/// What lies between a string's quotes, without its escapes. `None` if it has half of a surrogate pair.
///
/// serde_json would take three times the string's size, for a buffer that grows and a copy of that.
pub(crate) fn unescape(mut rest: &str) -> Option<String> {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::with_capacity(rest.len());
    loop {
        let (plain, escape) = rest.split_at(plain_len(rest.as_bytes()));
        out.push_str(plain);
        let (letter, length) = match escape.as_bytes() {
            [] => return Some(out),
            [b'\\', same @ (b'"' | b'\\' | b'/'), ..] => (char::from(*same), 2),
            [b'\\', b'n', ..] => ('\n', 2),
            [b'\\', b'r', ..] => ('\r', 2),
            [b'\\', b't', ..] => ('\t', 2),
            [b'\\', b'b', ..] => ('\u{8}', 2),
            [b'\\', b'f', ..] => ('\u{c}', 2),
            _ => {
                let units = (0..2).map_while(|index| unit(escape.get(6 * index..)?));
                let letter = char::decode_utf16(units).next()?.ok()?;
                (letter, 6 * letter.len_utf16())
            }
        };
        out.push(letter);
        rest = &escape[length..];
    }
}

pub(crate) fn write_string(out: &mut String, mut content: &str) {
    out.push('"');
    loop {
        let (plain, rest) = content.split_at(plain_len(content.as_bytes()));
        out.push_str(plain);
        match rest.bytes().next() {
            None => return out.push('"'),
            Some(b'"') => out.push_str("\\\""),
            Some(b'\\') => out.push_str("\\\\"),
            Some(b'\n') => out.push_str("\\n"),
            Some(b'\r') => out.push_str("\\r"),
            Some(b'\t') => out.push_str("\\t"),
            Some(0x08) => out.push_str("\\b"),
            Some(0x0c) => out.push_str("\\f"),
            Some(control) => _ = write!(out, "\\u{control:04x}"),
        }
        content = &rest[1..];
    }
}

/// Turns the escape of half a surrogate pair into that of U+FFFD. JavaScript writes one when a string is cut
/// inside an emoji, and no UTF-8 string can hold it.
pub(crate) fn replace_lone_surrogates(json: Bytes) -> Bytes {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let Some(first) = memchr::memchr(b'\\', &json) else { return json };
    let (mut mended, mut next) = (None, 0);
    for at in memchr::memmem::find_iter(&json[first..], b"\\u").map(|at| first + at) {
        let is_escape = || json[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
        match unit(at) {
            Some(0xd800..=0xdfff) if at < next || !is_escape() => {}
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => next = at + 12,
            Some(0xd800..=0xdfff) => {
                mended.get_or_insert_with(|| json.to_vec())[at + 2..at + 6].copy_from_slice(b"fffd")
            }
            _ => {}
        }
    }
    mended.map_or(json, Bytes::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_lone_surrogates_are_replaced() {
        let given = r#"\ud83d \uDE00 \ud83d\ude00 \\ud83d \\\ud83d\ud83d\uDE00\ude00 \ud8"#;
        let mended = r#"\ufffd \ufffd \ud83d\ude00 \\ud83d \\\ufffd\ud83d\uDE00\ufffd \ud8"#;
        assert_eq!(super::replace_lone_surrogates(given.into()), mended);
    }

    #[test]
    fn unescapes_as_serde_does() {
        let parts =
            [r#"\""#, r"\\", r"\/", r"\b\f\n\r\t", r"\u00e9", r"\uD83D", r"\ude00", r"\u0000", "é", "u0041", ""];
        for [a, b, c] in parts.iter().flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| [*a, *b, c]))) {
            let inner = [a, b, c].concat();
            assert_eq!(super::unescape(&inner), serde_json::from_str(&format!("\"{inner}\"")).ok(), "{inner}");
        }
    }

    #[test]
    fn writes_as_serde_does() {
        for (length, step) in (0..40).map(|length| (length, 1)).chain([(255, 17), (256, 17), (700, 17)]) {
            for (place, odd) in (0..=length).flat_map(|at| ('\0'..='\u{a0}').step_by(step).map(move |odd| (at, odd))) {
                let (mut content, mut out) = ("a".repeat(length), String::new());
                content.insert(place, odd);
                super::write_string(&mut out, &content);
                assert_eq!(out, serde_json::to_string(&content).unwrap());
            }
        }
    }
}
