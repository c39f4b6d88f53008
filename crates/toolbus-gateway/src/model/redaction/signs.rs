//! One quick pass over a text, which rules out most detectors for most texts.

use std::ops::Range;

use wide::u8x16;

/// What a text has. A sign may be set in vain, but is never missed.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Signs {
    pub has_non_ascii: bool,
    pub has_at: bool,
    /// The stretches around each word that begins with a digit and has enough digits in or after it. They are in order,
    /// and do not overlap.
    pub numbers: Vec<Range<usize>>,
    /// A word that begins with two letters and a digit, as an IBAN does.
    pub has_code: bool,
}

/// A byte and the four before it are looked at together.
const BEHIND: usize = 4;
const WINDOW: usize = BEHIND + 16;
/// The shortest number that a detector finds has so many digits, within so many bytes.
const SHORTEST: (u8, usize) = (7, 32);
/// The most bytes of the words that announce a number, and of a number.
const AROUND: (usize, usize) = (160, 64);

#[inline(always)]
fn within(bytes: u8x16, first: u8, last: u8) -> u8x16 {
    let offset = bytes - u8x16::splat(first);
    offset.min(u8x16::splat(last - first)).simd_eq(offset)
}

#[derive(Default)]
struct Marks {
    high: u8x16,
    at: u8x16,
    code: u8x16,
}

impl Marks {
    /// Also says whether a word in it begins with a digit.
    #[inline(always)]
    fn add(&mut self, window: &[u8; WINDOW]) -> bool {
        let back =
            |steps: usize| u8x16::from_array(*window[BEHIND - steps..].first_chunk().expect("it is in the window"));
        let is_digit = |bytes| within(bytes, b'0', b'9');
        let is_letter = |bytes| within(bytes | u8x16::splat(0x20), b'a', b'z');
        // A word also begins after an escape such as `\n`.
        let begins_word = |steps: usize| {
            !(is_letter(back(steps + 1)) | is_digit(back(steps + 1))) | back(steps + 2).simd_eq(u8x16::splat(b'\\'))
        };
        let (here, digit) = (back(0), is_digit(back(0)));
        self.high |= here;
        self.at |= here.simd_eq(u8x16::splat(b'@'));
        self.code |= digit & is_letter(back(1)) & is_letter(back(2)) & begins_word(2);
        (digit & begins_word(0)).to_bitmask() != 0
    }
}

/// Notes that a word begins with a digit in the 16 bytes at `at`.
fn note_number(text: &str, at: usize, numbers: &mut Vec<Range<usize>>) {
    let ahead = &text.as_bytes()[at..text.len().min(at + 16 + SHORTEST.1)];
    if ahead.iter().map(|byte| u8::from(byte.is_ascii_digit())).sum::<u8>() < SHORTEST.0 {
        return;
    }
    let (start, end) = (at.saturating_sub(AROUND.0), text.ceil_char_boundary(at + 16 + AROUND.1));
    match numbers.last_mut() {
        Some(last) if start <= last.end => last.end = end,
        _ => numbers.push(text.floor_char_boundary(start)..end),
    }
}

impl Signs {
    pub fn of(text: &str) -> Self {
        let (bytes, mut marks, mut numbers) = (text.as_bytes(), Marks::default(), Vec::new());
        for at in (0..bytes.len()).step_by(16) {
            let has_number = match at.checked_sub(BEHIND).and_then(|start| bytes[start..].first_chunk()) {
                Some(window) => marks.add(window),
                None => {
                    let (known, mut window) =
                        (&bytes[at.saturating_sub(BEHIND)..bytes.len().min(at + 16)], [b' '; WINDOW]);
                    window[BEHIND.saturating_sub(at)..][..known.len()].copy_from_slice(known);
                    marks.add(&window)
                }
            };
            if has_number {
                note_number(text, at, &mut numbers);
            }
        }
        let is_set = |marks: u8x16| marks.to_bitmask() != 0;
        Self { has_non_ascii: is_set(marks.high), has_at: is_set(marks.at), numbers, has_code: is_set(marks.code) }
    }
}
