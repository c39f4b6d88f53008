//! Parsing and encoding JSON-RPC.

use toolbus_protocol::{Malformed, Message, Packet, RequestId};

pub fn parse(text: impl AsRef<[u8]>) -> Result<Message, Malformed> {
    match Packet::parse(text.as_ref().to_vec().into(), 128)? {
        Packet::Single(message) => Ok(message),
        Packet::Batch(mut messages) => messages.remove(0),
    }
}

const CALL: &str = r#"{"jsonrpc":"2.0","id":18446744073709551615,"method":"tools/call","params":{"z":1.10,"arguments":{"b": 1e400,"a":"\u00e9"},"_meta":{"k":[]}}}"#;

#[test]
fn payloads_survive_byte_for_byte_and_on_one_line() {
    assert_eq!(parse(CALL).unwrap().encode(), CALL);
    let indented = parse("\u{feff}{\r\n\"params\": {\"a\": [\r\n1]},\n\"method\":\"m\",\"jsonrpc\":\"2.0\"}").unwrap();
    assert_eq!(indented.encode(), r#"{"jsonrpc":"2.0","method":"m","params":{"a":[  1]}}"#);
}

#[test]
fn a_fault_has_its_code_and_the_id_where_there_is_one() {
    for (text, code, id, is_response) in [
        ("", -32700, None, false),
        (r#"{"jsonrpc":"2.0","id":1,"method":"m"} x"#, -32700, None, false),
        ("[]", -32600, None, false),
        ("[1]", -32600, None, false),
        (r#"{"id":1,"method":"m"}"#, -32600, Some(1), false),
        (r#"{"jsonrpc":"2.0","id":null,"method":"m"}"#, -32600, None, false),
        (r#"{"jsonrpc":"2.0","id":1.5,"method":"m"}"#, -32600, None, false),
        (r#"{"jsonrpc":"2.0","id":1,"method":5}"#, -32600, Some(1), false),
        (r#"{"jsonrpc":"2.0","id":1,"method":"m","params":[]}"#, -32602, Some(1), false),
        (r#"{"jsonrpc":"2.0","id":1,"method":"m","params":{"name":"a","n\u0061me":"b"}}"#, -32602, Some(1), false),
        (r#"{"jsonrpc":"2.0","id":1,"result":5}"#, -32600, Some(1), true),
        (&format!(r#"{{"result":{{"a":{}{}}},"id":1}}"#, "[".repeat(127), "]".repeat(127)), -32600, Some(1), true),
    ] {
        let fault = parse(text).expect_err(text);
        assert_eq!(
            (fault.error.code, fault.id, fault.is_response),
            (code, id.map(RequestId::from), is_response),
            "{text:.80}"
        );
    }
}

#[test]
fn brackets_inside_strings_are_not_nesting() {
    let text = format!(r#"{{"jsonrpc":"2.0","method":"m","params":{{"a":"\\\"{}"}}}}"#, "[".repeat(500));
    assert_eq!(parse(&text).unwrap().encode(), text);
}

#[test]
fn a_damaged_message_is_refused_or_encodes_to_what_parses_the_same() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..20_000 {
        let mut bytes = CALL.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.bool() {
                true => bytes[at] = random.choice(*b"{}[]\",:\\\n0e\xff\0").unwrap(),
                false => drop(bytes.drain(at..bytes.len().min(at + random.usize(..4)))),
            }
        }
        if let Ok(message) = parse(&bytes) {
            let encoded = message.encode();
            assert_eq!(parse(&encoded).unwrap().encode(), encoded);
            accepted += 1;
        }
    }
    assert!((100..19_000).contains(&accepted));
}
