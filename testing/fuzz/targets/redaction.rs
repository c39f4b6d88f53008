//! A detector finds nothing where the signs rule it out, and redacted JSON is still JSON.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../crates/toolbus-gateway/src/model/redaction/mod.rs"]
mod redaction;

use redaction::{Detector, Editor, JsonPath, Layout, Signs};
use toolbus::Json;
use toolbus::unstable::Node;

struct Redactor;

impl Editor for Redactor {
    fn text(&mut self, text: &str, key: Option<&str>) -> Option<String> {
        let (signs, mut redacted) = (Signs::of(text), None);
        for (name, detector) in Detector::BUILT_IN {
            let found = redaction::replace(text, detector.find(text), "\"\\");
            assert!(found.is_none() || detector.may_find(&signs), "{name} in {text:?}");
            assert!(detector.find_by(text, &signs).eq(detector.find(text)), "{name} in {text:?}");
            let named = redaction::replace(text, detector.find_under(key.unwrap_or_default(), text).into_iter(), "");
            redacted = redacted.or(found).or(named);
        }
        redacted.map(|(text, _)| text)
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    redaction::rewrite_text(text, &mut Redactor);
    let (path, rest) = text.split_once('\n').unwrap_or(("$", text));
    let (path, Ok(json)) = (JsonPath::parse(path), rest.parse::<Json>()) else { return };
    path.inspect(|path| path.select(Node::from(&json), &mut |found| drop(found.text().parse::<Json>().unwrap())));
    for layout in [Layout::Protocol, Layout::Data] {
        assert_ne!(redaction::rewrite(&json, layout, &mut Redactor), Some(Json::NULL));
    }
});
