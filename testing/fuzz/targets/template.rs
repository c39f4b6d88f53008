//! URI templates: no template or URI causes a panic, and an expanded value is captured again.
#![no_main]

use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toolbus_core::UriTemplate;

static KNOWN: LazyLock<UriTemplate> = LazyLock::new(|| UriTemplate::parse("a://{x}/b{/y}{?z}").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((template, uri)) = text.split_once('\n').filter(|(_, uri)| !uri.is_empty()) else { return };
    if let Ok(template) = UriTemplate::parse(template)
        && let Some(found) = template.capture(uri)
    {
        assert!(template.matches(uri) && found.iter().all(|(name, _)| template.variables().any(|it| it == *name)));
    }
    let value = utf8_percent_encode(uri, NON_ALPHANUMERIC);
    let found = KNOWN.capture(&format!("a://{value}/b/{value}?z={value}")).unwrap();
    assert_eq!(found, ["x", "y", "z"].map(|name| (name, uri.to_owned())));
});
