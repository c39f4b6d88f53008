//! From the words of a command line to a tool's arguments.

use std::io::Read;

use toolbus::{Error, Json, Object, Result};

use super::shape::Shape;
use crate::misuse;

const MAX_DEPTH: usize = 64;

/// Each word is `key=value`, `key:=JSON`, a JSON object, `@FILE`, or `-` for standard input. A key with dots
/// names a member of a member.
pub(super) fn read(words: &[String], shape: &Shape) -> Result<Object> {
    let mut all = Object::new();
    for word in words {
        let whole = match word.as_str() {
            "-" | "@-" => {
                let mut bytes = Vec::new();
                std::io::stdin().read_to_end(&mut bytes)?;
                object(&bytes, "standard input")?
            }
            _ if word.starts_with('@') => object(&crate::read_file(word[1..].as_ref())?, &word[1..])?,
            _ if word.trim_start().starts_with('{') => object(word.as_bytes(), "the argument")?,
            _ => {
                let advice = || {
                    misuse(format!("{word:?} is not an argument; write key=value, and quote a value that has spaces"))
                };
                let (key, typed) = word.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(advice)?;
                let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
                set(&mut all, shape, key, &Given { key, typed, is_json })?;
                continue;
            }
        };
        whole.iter().for_each(|(key, value)| all.set(key.to_owned(), value.clone()));
    }
    Ok(all)
}

fn object(bytes: &[u8], source: &str) -> Result<Object> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if is_broken {
        return Err(misuse(format!("{source} has bytes that are not UTF-8; save it as UTF-8")));
    }
    let object = text.trim().parse::<Json>().and_then(|json| json.to_object());
    object.map_err(|error| misuse(format!("{source} must be a JSON object, such as {{\"id\": 7}} ({error})")))
}

struct Given<'a> {
    key: &'a str,
    typed: &'a str,
    is_json: bool,
}

/// `path` is what is left of the key.
fn set(members: &mut Object, shape: &Shape, path: &str, given: &Given<'_>) -> Result<()> {
    let (Given { key, typed, is_json }, names) = (given, shape.names());
    let nested =
        path.split_once('.').filter(|_| !names.iter().any(|name| name == path) && key.split('.').count() <= MAX_DEPTH);
    let (name, own) = (nested.map_or(path, |(name, _)| name), shape.member(nested.map_or(path, |(name, _)| name)));
    let value = match (own, nested) {
        (_, None) if *is_json => {
            typed.trim().parse().map_err(|error| misuse(format!("the value of `{key}:=` must be JSON ({error})")))?
        }
        (None, _) => {
            let unknown = Error::unknown_name("argument", name, names.iter().map(String::as_str)).to_string();
            let known =
                if names.is_empty() { "it takes none".into() } else { format!("it takes {}", names.join(", ")) };
            return Err(misuse(unknown.replace("list the arguments to see their names", &known)));
        }
        (Some(own), Some((_, rest))) => {
            let mut inner = members.get(name).and_then(|inner| inner.to_object().ok()).unwrap_or_default();
            set(&mut inner, &own, rest, given)?;
            inner.into()
        }
        (Some(own), None) => {
            let wrong = || {
                let how = if own.is("array") { ", as JSON or with the key once for each item" } else { "" };
                misuse(format!("`{key}` takes {}{how}, and {typed:?} is not that", own.describe()))
            };
            match (own.read(typed), members.get(name)) {
                (Some(value), None) => value,
                (Some(_), Some(_)) if !own.is("array") => {
                    return Err(misuse(format!("`{key}` is given twice; keep one")));
                }
                // A list that is not JSON is no item either.
                (_, earlier) if own.is("array") && (!typed.starts_with('[') || own.item().is("array")) => {
                    let earlier = earlier.map(|all| all.to_array().unwrap_or_else(|_| vec![all.clone()]));
                    earlier.into_iter().flatten().chain([own.item().read(typed).ok_or_else(wrong)?]).collect()
                }
                _ => return Err(wrong()),
            }
        }
    };
    members.set(name.to_owned(), value);
    Ok(())
}

/// Fails with an example of what is missing.
pub(super) fn check_required(all: &Object, shape: &Shape) -> Result<()> {
    let example = |name: &String| format!("{name}=<{}>", shape.member(name).map_or("any".into(), |it| it.describe()));
    match Vec::from_iter(shape.required().iter().filter(|name| all.get(name).is_none()).map(example)) {
        missing if missing.is_empty() => Ok(()),
        missing => Err(misuse(format!("an argument is missing; add {}", missing.join(" ")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(line: &str) -> Result<String, String> {
        let schema = r##"{"properties": {
            "zip": {"type": "string"}, "n": {"type": "integer"}, "x": {"type": ["number", "null"]}, "ok": {"type": "boolean"},
            "ids": {"type": "array", "items": {"type": "integer"}}, "any": {}, "a.b": {"type": "string"},
            "size": {"enum": [1, "big"]}, "to": {"anyOf": [{"$ref": "#/$defs/to"}, {"type": "null"}]}, "loop": {"$ref": "#/properties/loop"}
        }, "$defs": {"to": {"type": "object", "properties": {"floor": {"type": "integer"}, "zip": {"type": "string"}}}}}"##;
        let all = read(&Vec::from_iter(line.split(' ').map(String::from)), &Shape::new(&schema.parse().unwrap()));
        all.map(|all| Json::from(all).to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_schema_types_each_value() {
        for (line, expected) in [
            (
                "zip=01234 n=12345678901234567890123 x=1.50 ok=yes",
                r#"{"zip":"01234","n":12345678901234567890123,"x":1.50,"ok":true}"#,
            ),
            ("zip=true x=null any=7 loop=a=b a.b=1", r#"{"zip":"true","x":null,"any":7,"loop":"a=b","a.b":"1"}"#),
            ("ids=1 ids=2 size=1 to.floor=3 to.zip=3", r#"{"ids":[1,2],"size":1,"to":{"floor":3,"zip":"3"}}"#),
            (r#"{"n":1,"zip":"a"} ids=[3] ids=4 zip:=5 new:=[]"#, r#"{"n":1,"zip":5,"ids":[3,4],"new":[]}"#),
        ] {
            assert_eq!(typed(line).as_deref(), Ok(expected));
        }
        for (line, advice) in [
            ("n=1.5", "`n` takes integer"),
            ("size=2", "takes 1|big"),
            ("ids=1,2", "once for each item"),
            ("zipp=1", "did you mean \"zip\""),
            ("to.q=1", "it takes floor, zip"),
            ("n=1 n=2", "twice"),
            ("hello", "write key=value"),
            ("{n:1}", "must be a JSON object"),
        ] {
            assert!(typed(line).unwrap_err().contains(advice), "{line}: {:?}", typed(line));
        }
    }
}
