//! W3C Baggage, kept as the text of its well-formed members.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%').add(b',').add(b';').add(b'\\');

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Baggage(Option<Arc<str>>);

impl Baggage {
    pub fn parse(text: &str) -> Self {
        let is_plain = |member: &&str| member.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let members = text.split(',').map(str::trim).filter(is_plain).filter(|member| key_of(member).is_some());
        Self::join(members)
    }

    fn join<'a>(members: impl Iterator<Item = &'a str>) -> Self {
        Self(Some(Vec::from_iter(members).join(",")).filter(|text| !text.is_empty()).map(Arc::from))
    }

    fn members(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|text| text.split(','))
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn get(&self, key: &str) -> Option<Cow<'_, str>> {
        let value = self.members().filter(|member| key_of(member) == Some(key)).last()?.split_once('=')?.1;
        Some(percent_decode_str(value.split(';').next()?.trim()).decode_utf8_lossy())
    }

    /// Returns nothing if the key is not an HTTP token.
    pub fn with(&self, key: &str, value: &str) -> Option<Self> {
        let new = format!("{key}={}", utf8_percent_encode(value, ESCAPED));
        let others = self.members().filter(|member| key_of(member) != Some(key));
        (key_of(&new) == Some(key)).then(|| Self::join(others.chain([&*new])))
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if self.0.is_some() {
            *self = Self::join(self.members().filter(|member| key_of(member).is_some_and(&keep)));
        }
    }
}

fn key_of(member: &str) -> Option<&str> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    Some(member.split_once('=')?.0.trim_end()).filter(|key| !key.is_empty() && key.bytes().all(is_token))
}

#[cfg(test)]
mod tests {
    use super::Baggage;

    #[test]
    fn a_value_stays_one_value_and_broken_members_are_dropped() {
        let baggage = Baggage::parse(" a = 1 ;p=2 ,,no value, b c=1,d=\n1,e=%C3%A9").with("f", "x,a=2;é %").unwrap();
        assert_eq!(baggage.text(), Some("a = 1 ;p=2,e=%C3%A9,f=x%2Ca=2%3B%C3%A9%20%25"));
        assert_eq!(["a", "e", "f"].map(|key| baggage.get(key).unwrap()), ["1", "é", "x,a=2;é %"]);
        assert_eq!(baggage.with("a=1,b", ""), None);
    }
}
