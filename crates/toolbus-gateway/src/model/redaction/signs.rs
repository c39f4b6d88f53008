//! One quick pass over a text, which rules out most detectors for most texts.

use wide::u8x16;

/// What a text has. A sign may be set in vain, but is never missed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Signs {
    pub has_non_ascii: bool,
    pub has_at: bool,
    /// A word that begins with a digit.
    pub has_number: bool,
    /// A word that begins with two letters and a digit, as an IBAN does.
    pub has_code: bool,
}

/// A byte and the three before it are looked at together.
const BEHIND: usize = 3;
const WINDOW: usize = BEHIND + 16;

#[inline(always)]
fn within(bytes: u8x16, first: u8, last: u8) -> u8x16 {
    let offset = bytes - u8x16::splat(first);
    offset.min(u8x16::splat(last - first)).simd_eq(offset)
}

#[derive(Default)]
struct Marks {
    high: u8x16,
    at: u8x16,
    number: u8x16,
    code: u8x16,
    backslash: u8x16,
    digit: u8x16,
}

impl Marks {
    #[inline(always)]
    fn add(&mut self, window: &[u8; WINDOW]) {
        let back =
            |steps: usize| u8x16::from_array(*window[BEHIND - steps..].first_chunk().expect("it is in the window"));
        let is_digit = |bytes| within(bytes, b'0', b'9');
        let is_letter = |bytes| within(bytes | u8x16::splat(0x20), b'a', b'z');
        let (here, digit, after_letter) = (back(0), is_digit(back(0)), is_letter(back(1)));
        self.high |= here;
        self.at |= here.simd_eq(u8x16::splat(b'@'));
        self.backslash |= here.simd_eq(u8x16::splat(b'\\'));
        self.digit |= digit;
        self.number |= digit & !(after_letter | is_digit(back(1)));
        self.code |= digit & after_letter & is_letter(back(2)) & !(is_letter(back(3)) | is_digit(back(3)));
    }
}

impl Signs {
    pub fn of(text: &str) -> Self {
        let (bytes, mut marks, mut start) = (text.as_bytes(), Marks::default(), [b' '; WINDOW]);
        let head = &bytes[..bytes.len().min(16)];
        start[BEHIND..BEHIND + head.len()].copy_from_slice(head);
        marks.add(&start);
        let mut rest = bytes.get(16 - BEHIND..).unwrap_or_default();
        while let Some(window) = rest.first_chunk() {
            marks.add(window);
            rest = &rest[16..];
        }
        if rest.len() > BEHIND {
            let mut end = [b' '; WINDOW];
            end[..rest.len()].copy_from_slice(rest);
            marks.add(&end);
        }
        let is_set = |marks: u8x16| marks.to_bitmask() != 0;
        // A word also begins after an escape such as `\n`.
        let may_follow_escape = is_set(marks.backslash) && is_set(marks.digit);
        Self {
            has_non_ascii: is_set(marks.high),
            has_at: is_set(marks.at),
            has_number: may_follow_escape || is_set(marks.number),
            has_code: may_follow_escape || is_set(marks.code),
        }
    }
}
