//! Remembering where the longest string of a value lies.
//!
//! A large message is mostly one string, such as a file or an image. The parser reads it once, and every later pass
//! over the value jumps to its end.

use std::ops::Range;

/// A shorter one is quicker to read again.
const SHORTEST: usize = 1024;
const HAS_ESCAPES: u32 = 1 << 31;

/// The content of a string, between its quotes. It is known by its address, so it means the same in every slice of
/// the buffer, and must not be kept beside a text from another buffer. The default is no string.
#[derive(Clone, Copy, Default)]
pub(crate) struct LongString {
    /// The low bits, which tell the places in one text apart.
    address: u32,
    /// With [`HAS_ESCAPES`] on top.
    length: u32,
}

impl LongString {
    pub const NONE: Self = Self { address: 0, length: 0 };

    /// Takes the place of this one if the string at `content` of `text` is longer.
    #[inline]
    pub fn offer(&mut self, text: &str, content: Range<usize>, has_escapes: bool) {
        if content.len() >= SHORTEST && content.len() > self.len() && text.len() < HAS_ESCAPES as usize {
            let address = (text.as_ptr().addr() + content.start) as u32;
            *self = Self { address, length: content.len() as u32 | if has_escapes { HAS_ESCAPES } else { 0 } };
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.length & !HAS_ESCAPES) as usize
    }

    #[inline]
    pub fn has_escapes(self) -> bool {
        self.length & HAS_ESCAPES != 0
    }

    /// Where its content begins in this slice of the buffer, if the slice holds it.
    #[inline]
    pub fn start_in(self, text: &str) -> Option<usize> {
        let start = self.address.wrapping_sub(text.as_ptr().addr() as u32) as usize;
        (self.length != 0 && start < text.len()).then_some(start)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Json, Message, Node, Outline, Packet};

    fn arguments(value: &Value) -> Json {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "arguments": value } });
        let Ok(Packet::Single(Message::Request { params, .. })) = Packet::parse(format!("{message:#}").into(), 64)
        else {
            panic!("it is a request");
        };
        assert!(!Message::Response { id: None, outcome: Ok(params.clone()) }.encode().contains(&b'\n'));
        params.fields.get("arguments").unwrap().clone()
    }

    #[test]
    fn the_parts_of_a_value_keep_their_long_strings() {
        let (plain, escaped) = ("p,".repeat(4000), "e\"\n".repeat(1000));
        let value = json!({ "a": [1, escaped], "b": { "text": plain }, "c": "c".repeat(2000), "d": null });
        let whole = arguments(&value);
        assert_eq!(whole.outside_long_string().concat().len(), whole.text().len() - plain.len());
        assert_eq!(whole.decode::<Value>().unwrap(), value);
        for root in [Node::from(&whole), Outline::new(&whole).root()] {
            assert_eq!(root.get("b").unwrap().get("text").unwrap().as_str().unwrap(), plain);
            assert_eq!(root.get("a").unwrap().elements().last().unwrap().as_str().unwrap(), escaped);
            assert_eq!(root.get("d").unwrap().text(), "null");
        }
        let members = whole.to_object().unwrap();
        let text = members.get("b").unwrap().to_object().unwrap().remove("text").unwrap();
        assert_eq!((text.outside_long_string(), text.as_str().unwrap()), (["\"", "\""], plain.into()));
        assert_eq!(members.get_str("c").unwrap().len(), 2000);
        assert_eq!(members.get("d").unwrap().outside_long_string(), ["null", ""]);
    }

    #[test]
    fn a_string_with_escapes_is_never_passed_off_as_plain() {
        let text = "line\n".repeat(1000);
        let alone = arguments(&json!(text));
        assert_eq!(alone.as_str().unwrap(), text);
        assert_eq!(alone.outside_long_string(), [alone.text(), ""]);
        let key = arguments(&json!({ &text: 1 }));
        assert_eq!(Node::from(&key).members().next().unwrap().0, text);
    }
}
