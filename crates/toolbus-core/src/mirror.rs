//! Body values that Streamable HTTP repeats in headers (2026-07-28, "Request Metadata").

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use toolbus_protocol::Json;

use crate::{Error, ErrorKind, Request, Result};

const MARK: &str = "x-mcp-header";
const OPEN: &str = "=?base64?";
const CLOSE: &str = "?=";

/// Writes text as a header value, in Base64 unless it is safe as it stands.
pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(OPEN) && text.ends_with(CLOSE));
    let value = match plain {
        true => HeaderValue::from_str(text),
        false => HeaderValue::try_from(format!("{OPEN}{}{CLOSE}", BASE64_STANDARD.encode(text))),
    };
    value.expect("visible ASCII is a valid header value")
}

/// Reads the one header of this name, and undoes [`encode`].
pub fn decode<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<Cow<'a, str>>> {
    let mut values = headers.get_all(name).into_iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(mismatch(name, "appears twice"));
    }
    let text = value.to_str().map_err(|_| mismatch(name, "is not ASCII; use the =?base64?…?= form"))?.trim();
    let Some(encoded) = text.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix(CLOSE)) else {
        return Ok(Some(text.into()));
    };
    let decoded = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    decoded.map(|text| Some(text.into())).ok_or_else(|| mismatch(name, "is not UTF-8 in padded Base64"))
}

/// The error for a header that fails its check.
pub fn mismatch(name: &HeaderName, why: &str) -> Error {
    Error::new(ErrorKind::HeaderMismatch, format!("the header `{name}` {why}"))
}

/// The arguments of one tool that its schema marks with `x-mcp-header`.
///
/// ```
/// # use serde_json::json;
/// # use toolbus_core::mirror::ParamHeaders;
/// let schema = json!({ "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
/// let mut headers = http::HeaderMap::new();
/// ParamHeaders::from_schema(&schema.into())?.write(Some(&json!({ "region": "eu" }).into()), &mut headers)?;
/// assert_eq!(headers["mcp-param-region"], "eu");
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ParamHeaders(Option<Arc<[Mark]>>);

/// A header, and the path of the argument that it repeats.
type Mark = (HeaderName, Vec<String>);

impl ParamHeaders {
    /// Finds the marks in an input schema. Fails on a mark that the specification forbids.
    pub fn from_schema(schema: &Json) -> Result<Self> {
        let mut found = Vec::new();
        if schema.text().contains(MARK) {
            collect(&schema.decode()?, Some(&[]), &mut found)
                .map_err(|why| Error::new(ErrorKind::Setup, format!("an `{MARK}` in the input schema {why}")))?;
        }
        Ok(Self((!found.is_empty()).then(|| found.into())))
    }

    /// Adds the headers for these arguments.
    pub fn write(&self, arguments: Option<&Json>, headers: &mut HeaderMap) -> Result<()> {
        for (name, path) in self.0.as_deref().unwrap_or_default() {
            if let Some(value) = value_at(arguments, path)? {
                let text = value.as_str().or_else(|| integer(value.text()).map(|n| n.to_string().into()));
                if text.is_none() && value.text().parse::<f64>().is_ok_and(|number| number.abs() >= 2f64.powi(53)) {
                    let message = format!("`{}` travels in a header, so it must be below 2^53", path.join("."));
                    return Err(Error::new(ErrorKind::InvalidArguments, message));
                }
                headers.insert(name, encode(text.as_deref().unwrap_or(value.text())));
            }
        }
        Ok(())
    }

    /// Checks that a call's headers agree with its arguments, where its transport demands that.
    pub fn check(&self, request: &Request) -> Result<()> {
        let Some(headers) = request.context.headers().filter(|_| request.context.0.mirrored) else { return Ok(()) };
        for (name, path) in self.0.as_deref().unwrap_or_default() {
            let agrees = match (decode(headers, name)?, value_at(request.arguments(), path)?) {
                (None, None) => true,
                (Some(header), Some(value)) => match value.as_str() {
                    Some(text) => header == text,
                    None => {
                        header == value.text() || integer(&header).is_some_and(|n| Some(n) == integer(value.text()))
                    }
                },
                _ => false,
            };
            if !agrees {
                return Err(mismatch(name, &format!("must repeat the argument `{}`", path.join("."))));
            }
        }
        Ok(())
    }
}

/// Reads `42` and `42.0` alike, within the range that a double holds exactly.
fn integer(text: &str) -> Option<i64> {
    let number = text.parse::<f64>().ok()?;
    (number.fract() == 0.0 && number.abs() < 2f64.powi(53)).then_some(number as i64)
}

/// The string, number or boolean at a path. Other values have no header.
fn value_at(arguments: Option<&Json>, path: &[String]) -> Result<Option<Json>> {
    let mut value = arguments.cloned();
    for key in path {
        let Some(parent) = value.filter(Json::is_object) else { return Ok(None) };
        let members = parent.to_object().map_err(|error| Error::new(ErrorKind::InvalidArguments, error.to_string()))?;
        value = members.get(key).cloned();
    }
    Ok(value.filter(|value| !value.text().starts_with(['{', '[', 'n'])))
}

/// `path` is `None` below any keyword but `properties`, where a mark is not allowed.
fn collect(schema: &Value, path: Option<&[String]>, found: &mut Vec<Mark>) -> Result<(), String> {
    if let Some(list) = schema.as_array() {
        return list.iter().try_for_each(|item| collect(item, None, found));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            MARK => {
                let path = path.filter(|path| !path.is_empty()).ok_or("is not on a plain property")?;
                let name = value.as_str().filter(|name| !name.is_empty());
                let name = name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
                let name = name.ok_or_else(|| format!("is {value}, which is not a header name"))?;
                let primitive = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
                let allowed = match &schema["type"] {
                    Value::Array(kinds) => kinds.iter().filter(|kind| *kind != "null").all(primitive),
                    kind => primitive(kind),
                };
                if !allowed {
                    return Err(format!("is on `{}`, which is not a string, integer or boolean", path.join(".")));
                }
                if found.iter().any(|(other, _)| *other == name) {
                    return Err(format!("uses the name {value} twice"));
                }
                found.push((name, path.to_vec()));
            }
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (key, inner) in value.as_object().into_iter().flatten() {
                    let path =
                        path.filter(|_| keyword == "properties").map(|p| [p, std::slice::from_ref(key)].concat());
                    collect(inner, path.as_deref(), found)?;
                }
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = [" ", "a", "\n", "\t", "é", OPEN, CLOSE, "世", "=", "\u{7f}"];
        let name = HeaderName::from_static("mcp-name");
        for _ in 0..2000 {
            let text: String = (0..random.usize(0..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let headers = HeaderMap::from_iter([(name.clone(), encode(&text))]);
            assert_eq!(decode(&headers, &name).unwrap().unwrap(), text);
        }
    }

    #[test]
    fn refuses_the_marks_that_the_specification_forbids() {
        let marked = |kind: &str, name: &str| json!({"type": kind, MARK: name});
        for properties in [
            json!({"a": marked("string", "")}),
            json!({"a": marked("string", "two words")}),
            json!({"a": marked("number", "A")}),
            json!({"a": marked("string", "A"), "b": marked("string", "a")}),
            json!({"a": {"type": "array", "items": marked("string", "A")}}),
            json!({"a": {"oneOf": [{"properties": {"b": marked("string", "B")}}]}}),
        ] {
            assert!(ParamHeaders::from_schema(&json!({"properties": properties}).into()).is_err(), "{properties}");
        }
    }

    #[test]
    fn writes_nested_values_and_skips_null() {
        let schema = json!({"properties": {
            "a": {"properties": {"n": {"type": "integer", MARK: "N"}}},
            "b": {"type": "string", MARK: "B"},
        }});
        let mut headers = HeaderMap::new();
        let arguments = r#"{"a":{"n":42.0},"b":null}"#.parse().unwrap();
        ParamHeaders::from_schema(&schema.into()).unwrap().write(Some(&arguments), &mut headers).unwrap();
        assert_eq!((headers.len(), headers["mcp-param-n"].to_str().unwrap()), (1, "42"));
        let (schema, large) =
            (json!({"properties": {"n": {"type": "integer", MARK: "N"}}}), json!({ "n": 1u64 << 53 }));
        assert!(ParamHeaders::from_schema(&schema.into()).unwrap().write(Some(&large.into()), &mut headers).is_err());
    }
}
