//! The framing of stdio, however the input is cut, against splitting it whole.
#![no_main]

#[expect(dead_code, reason = "nothing is written here")]
#[path = "../../../crates/toolbus-core/src/transport/lines.rs"]
mod lines;

use bytes::BytesMut;
use tokio_util::codec::Decoder;
use toolbus_core::Limits;

const LIMIT: usize = 300;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (size, bytes) = (usize::from(input.0) + 1, input.1);
    let (mut reader, mut buffer, mut seen) = (lines::read(tokio::io::empty(), LIMIT), BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(size) {
        buffer.extend_from_slice(chunk);
        seen.extend(std::iter::from_fn(|| reader.decoder_mut().decode(&mut buffer).unwrap()));
        assert!(buffer.len() <= LIMIT);
    }
    seen.extend(std::iter::from_fn(|| reader.decoder_mut().decode_eof(&mut buffer).unwrap()));

    let is_blank = |line: &[u8]| line.len() <= LIMIT && matches!(line.trim_ascii(), b"" | b"\xEF\xBB\xBF");
    let expected = Vec::from_iter(bytes.split(|byte| *byte == b'\n').filter(|line| !is_blank(line)));
    assert_eq!(seen.len(), expected.len());
    for (line, expected) in seen.iter().zip(expected) {
        match line {
            lines::Line::Whole(whole) => assert!(whole == expected && whole.len() <= LIMIT),
            lines::Line::TooLong { head, tail } => {
                assert!(expected.len() > LIMIT && expected.starts_with(head) && expected.ends_with(tail));
            }
        }
        let _ = line.parse(&Limits::default());
    }
});
