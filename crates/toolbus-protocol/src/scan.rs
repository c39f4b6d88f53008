//! Finding the structure of JSON text without reading what its strings hold.

/// Where the string ends whose content begins at `at`: just past its closing quote.
fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(offset) = memchr::memchr(b'"', &text[at..]) {
        let backslashes = text[at..at + offset].iter().rev().take_while(|byte| **byte == b'\\').count();
        at += offset + 1;
        if backslashes % 2 == 0 {
            return at;
        }
    }
    text.len()
}

/// The depth after each bracket from `at` on, with the position just past that bracket.
fn depths(text: &[u8], mut at: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut depth = 0usize;
    std::iter::from_fn(move || {
        loop {
            let byte = *text.get(at)?;
            at += 1;
            match byte {
                b'"' => at = string_end(text, at),
                b'{' | b'[' => break depth += 1,
                b'}' | b']' => break depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Some((depth, at))
    })
}

/// Whether text, which need not be valid, nests deeper than `limit`.
pub(crate) fn nests_deeper(text: &[u8], limit: usize) -> bool {
    memchr::memchr2_iter(b'{', b'[', text).count() > limit && depths(text, 0).any(|(depth, _)| depth > limit)
}

/// The elements of a valid array, or the keys and values of a valid object in turn.
pub(crate) fn parts(container: &str) -> impl Iterator<Item = &str> {
    let (text, mut at) = (container.as_bytes(), 1);
    let is_gap = |byte: &u8| matches!(byte, b',' | b':' | b']' | b'}') || byte.is_ascii_whitespace();
    std::iter::from_fn(move || {
        let start = at + text.get(at..)?.iter().position(|byte| !is_gap(byte))?;
        at = match text[start] {
            b'"' => string_end(text, start + 1),
            b'{' | b'[' => depths(text, start).find(|(depth, _)| *depth == 0)?.1,
            _ => start + text[start..].iter().position(is_gap)?,
        };
        Some(&container[start..at])
    })
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;
    use serde_json::{Value, json};

    fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
        let mut text = || {
            String::from_iter((0..random.usize(..5)).map(|_| random.choice(['"', '\\', '[', '}', ',', 'é']).unwrap()))
        };
        let (key, string) = (text(), text());
        match random.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => json!(string),
            1 => json!(-1.5e-30),
            2 => Value::Null,
            3 => json!({ key: any(random, depth - 1), string: true }),
            _ => (0..random.u8(..4)).map(|_| any(random, depth - 1)).collect(),
        }
    }

    #[test]
    fn splits_as_serde_does() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let list: Value = (0..random.u8(..5)).map(|_| any(&mut random, 3)).collect();
            for text in [format!("{list}"), format!("{list:#}")] {
                let expected: Vec<&RawValue> = serde_json::from_str(&text).unwrap();
                assert!(super::parts(&text).eq(expected.iter().map(|raw| raw.get())), "{text}");
            }
        }
    }
}
