//! W3C Trace Context.

use std::sync::Arc;

use toolbus_protocol::Json;

/// `tracestate` beyond this length may be dropped, says the standard.
const MAX_STATE: usize = 512;

/// A trace, and the span in it that what comes next is a child of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    pub id: u128,
    pub span: u64,
    pub is_sampled: bool,
    pub state: Option<Arc<str>>,
}

impl Trace {
    /// It counts as sampled, or else no process after this one would export its spans.
    pub fn start() -> Self {
        Self { id: fastrand::u128(1..), span: fastrand::u64(1..), is_sampled: true, state: None }
    }

    pub fn parse(parent: &str, state: Option<&str>) -> Option<Self> {
        let mut parts = parent.trim().split('-');
        let mut field = |digits: usize| {
            let is_hex =
                |part: &&str| part.len() == digits && part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(parts.next().filter(is_hex)?, 16).ok()
        };
        let (version, id, span, flags) = (field(2)?, field(32)?, field(16)? as u64, field(2)?);
        // A later version may add fields.
        if version == 0xff || id == 0 || span == 0 || (version == 0 && parts.next().is_some()) {
            return None;
        }
        let is_plain =
            |state: &&str| (1..=MAX_STATE).contains(&state.len()) && state.bytes().all(|b| matches!(b, b' '..=b'~'));
        Some(Self { id, span, is_sampled: flags & 1 == 1, state: state.filter(is_plain).map(Arc::from) })
    }

    pub fn id_text(&self) -> String {
        self.traceparent()[3..35].to_owned()
    }

    pub fn traceparent(&self) -> String {
        self.with_traceparent(str::to_owned)
    }

    pub fn to_json(&self) -> Json {
        self.with_traceparent(|text| text.into())
    }

    fn with_traceparent<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        let mut text = *b"00-................................-................-00";
        let fields = [(3, &self.id.to_be_bytes()[..]), (36, &self.span.to_be_bytes()), (53, &[self.is_sampled.into()])];
        for (start, bytes) in fields {
            for (pair, byte) in text[start..].as_chunks_mut().0.iter_mut().zip(bytes) {
                *pair = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
            }
        }
        read(str::from_utf8(&text).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::Trace;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn reads_what_the_standard_allows_and_nothing_else() {
        assert_eq!(Trace::parse(GOOD, None).unwrap().traceparent(), GOOD);
        assert_eq!(Trace::parse(&format!("cc{}-future", &GOOD[2..]), None).unwrap().traceparent(), GOOD);
        assert_eq!(Trace::parse(GOOD, Some("a=\n")).unwrap().state, None);
        for bad in [
            GOOD.to_uppercase(),
            GOOD[..54].into(),
            format!("{GOOD}-more"),
            format!("ff{}", &GOOD[2..]),
            GOOD.replace("0af7", "+af7"),
            GOOD.replace("00f067aa0ba902b7", &"0".repeat(16)),
            GOOD.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
        ] {
            assert_eq!(Trace::parse(&bad, None), None, "{bad}");
        }
    }
}
