//! Matching of URIs against RFC 6570 templates.

use percent_encoding::percent_decode_str;
use regex::bytes::{Regex, RegexBuilder};

use crate::{Error, ErrorKind, Result};

/// A URI template, compiled so that a match takes time linear in the URI.
///
/// ```
/// let template = toolbus_core::UriTemplate::parse("orders://{id}/lines{?page}")?;
/// let found = template.capture("orders://A%201/lines?page=2").unwrap();
/// assert_eq!(found, [("id", "A 1".to_owned()), ("page", "2".to_owned())]);
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct UriTemplate {
    pattern: Regex,
    /// The variables of the pattern's groups, in order.
    positional: Vec<String>,
    /// The variables of `{?…}`, `{&…}` and `{;…}`, which the group after those holds as pairs.
    named: Vec<String>,
}

impl UriTemplate {
    /// Compiles a template.
    pub fn parse(template: &str) -> Result<Self> {
        let fault = |why: &str| Error::new(ErrorKind::Setup, format!("the URI template {template:?} {why}"));
        let (mut pattern, mut positional, mut named) = (String::from("^"), Vec::new(), Vec::new());
        let mut rest = template;
        while let Some((literal, after)) = rest.split_once('{') {
            let (expression, after) = after.split_once('}').ok_or_else(|| fault("has a `{` with no `}`"))?;
            rest = after;
            pattern += &regex::escape(literal);
            let operator = expression.chars().next().filter(|first| "+#./;?&".contains(*first));
            for (index, variable) in expression[operator.map_or(0, char::len_utf8)..].split(',').enumerate() {
                let name = variable.trim().split([':', '*']).next().unwrap_or_default();
                if name.is_empty() || name.contains('{') {
                    return Err(fault("has a variable with no name"));
                }
                let many = variable.ends_with('*');
                let group = format!("?P<v{}>", positional.len());
                pattern += &match (operator, index) {
                    (Some(lead @ ('?' | '&' | ';')), _) => {
                        named.push(name.to_owned());
                        if index == 0 {
                            pattern += if lead == ';' { "(;[^/?#]*)?" } else { "([?&][^#]*)?" };
                        }
                        continue;
                    }
                    (Some('/'), _) if many => format!("(?:/({group}[^?#]*))?"),
                    (Some('/'), _) => format!("(?:/({group}[^/?#]*))?"),
                    (Some('.'), _) => format!(r"(?:\.({group}[^/?#]*?))?"),
                    (Some('#'), 0) => format!("(?:#({group}.*?))?"),
                    (Some(_), 0) => format!("({group}.+?)"),
                    (None, 0) if many => format!("({group}[^?#]+?)"),
                    (None, 0) => format!("({group}[^/?#]+?)"),
                    _ => format!("(?:,({group}[^/?#]*?))?"),
                };
                positional.push(name.to_owned());
            }
        }
        pattern += &(regex::escape(rest) + "$");
        let pattern = RegexBuilder::new(&pattern).unicode(false).build().map_err(|_| fault("is too long"))?;
        Ok(Self { pattern, positional, named })
    }

    /// The names of the variables.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.positional.iter().chain(&self.named).map(String::as_str)
    }

    /// Whether the template can expand to `uri`.
    pub fn matches(&self, uri: &str) -> bool {
        self.pattern.is_match(uri.as_bytes())
    }

    /// The variables that `uri` gives a value, percent-decoded. `None` if it does not match.
    pub fn capture(&self, uri: &str) -> Option<Vec<(&str, String)>> {
        let groups = self.pattern.captures(uri.as_bytes())?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let (mut found, mut positional) = (Vec::new(), self.positional.iter());
        for (label, group) in self.pattern.capture_names().zip(groups.iter()).skip(1) {
            let name = label.and_then(|_| positional.next());
            let Some(group) = group else { continue };
            let text = uri.get(group.range())?;
            if let Some(name) = name {
                found.push((name.as_str(), decode(text)?));
                continue;
            }
            for pair in text[1..].split(if text.starts_with(';') { ';' } else { '&' }) {
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                if let Some(name) = self.named.iter().find(|name| *name == key) {
                    found.push((name.as_str(), decode(value)?));
                }
            }
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_operator() {
        for (template, uri, expected) in [
            ("a://{x}/b", "a://1/b", Some("x=1")),
            ("a://{x}/b", "a://1/2/b", None),
            ("a://{x}", "a://", None),
            ("a://é/{x}", "a://é/caf%C3%A9", Some("x=café")),
            ("a://{x}", "a://%FF", None),
            ("file:///{+path}", "file:///a/b.txt", Some("path=a/b.txt")),
            ("a://{+p}{?q}", "a://b/c?q=1", Some("p=b/c q=1")),
            ("a://h{/x,y}", "a://h/1/2", Some("x=1 y=2")),
            ("a://h{/x*}", "a://h/1/2", Some("x=1/2")),
            ("a://{x}{.ext}", "a://f.json", Some("x=f ext=json")),
            ("a://{x,y}", "a://1,2", Some("x=1 y=2")),
            ("a://s{?q,n}", "a://s?n=2&other=3&q=a%20b", Some("n=2 q=a b")),
            ("a://s{?q}", "a://s", Some("")),
            ("a://s{;k}{#f}", "a://s;k=1#top", Some("k=1 f=top")),
            ("a://x.y", "a://xzy", None),
        ] {
            let template = UriTemplate::parse(template).unwrap();
            let found =
                template.capture(uri).map(|all| all.iter().map(|(k, v)| format!("{k}={v}")).collect::<Vec<_>>());
            assert_eq!(found.map(|all| all.join(" ")).as_deref(), expected, "{uri}");
        }
    }

    #[test]
    fn names_the_fault_in_a_bad_template() {
        assert!(UriTemplate::parse("a://{x").unwrap_err().to_string().contains("no `}`"));
        assert!(UriTemplate::parse("a://{}").unwrap_err().to_string().contains("no name"));
    }
}
