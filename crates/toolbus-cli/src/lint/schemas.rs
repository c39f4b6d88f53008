//! The rules about a tool's schemas.

use toolbus::Json;
use toolbus::serde_json::Value;
use toolbus::unstable::Contract;

use super::report::{Report, Rule};

const FORMATS: [&str; 19] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "idn-email",
    "idn-hostname",
    "ipv4",
    "ipv6",
    "iri",
    "iri-reference",
    "json-pointer",
    "regex",
    "relative-json-pointer",
    "time",
    "uri",
    "uri-reference",
    "uri-template",
    "uuid",
];

const INVALID: Rule =
    Rule::error("schema-invalid", "the schema does not compile, so a host that checks it drops the tool; fix it");
const ROOT_TYPE: Rule = Rule::error("schema-root", "an input schema needs \"type\": \"object\"; add that");
const ROOT_UNION: Rule = Rule::error(
    "schema-root-union",
    "the APIs of models refuse anyOf, oneOf and allOf at the root; move it into a property",
);
const BOOLEAN: Rule = Rule::error(
    "schema-boolean",
    "a property's schema is true or false, and some hosts then drop every tool; write {} or a type",
);
const NO_ITEMS: Rule =
    Rule::error("schema-items", "an array has no `items`, which OpenAI's API and VS Code refuse; add it");
const BAD_KEY: Rule = Rule::error(
    "argument-name",
    "Anthropic's API takes only 1 to 64 of A-Z, a-z, 0-9, `_`, `.` and `-` in an argument's name; rename it",
);
const NO_PROPERTIES: Rule = Rule::warning(
    "schema-properties",
    "the input schema has no `properties`, which OpenAI's API refuses; add \"properties\": {}",
);
const STRAY_REQUIRED: Rule = Rule::warning(
    "schema-required",
    "`required` names what `properties` lacks, which Gemini's API refuses; declare it",
);
const REFERENCE: Rule =
    Rule::warning("schema-ref", "some hosts do not follow `$ref`, and their model then sends a string; inline it");
const NULLABLE: Rule = Rule::warning(
    "schema-nullable",
    "some hosts misread a union with null; leave the argument out of `required` instead",
);
const FORMAT: Rule =
    Rule::warning("schema-format", "JSON Schema has no such `format`, and some hosts warn or refuse; remove it");
const DIALECT: Rule = Rule::warning("schema-dialect", "some hosts refuse a `$schema` that they do not know; remove it");
const UNDESCRIBED: Rule =
    Rule::warning("argument-description", "an argument has no description, so a model must guess its form; add one");

pub(super) fn check(report: &mut Report, name: &str, tool: &Value) {
    let (input, output) = (&tool["inputSchema"], tool.get("outputSchema").filter(|schema| !schema.is_null()));
    if !input.is_object() {
        return;
    }
    if let Err(error) = Contract::new(&input.clone().into(), output.cloned().map(Json::from).as_ref()) {
        report.add(INVALID, format!("{name} ({error})"));
    }
    let is_union = ["anyOf", "oneOf", "allOf"].iter().any(|key| input.get(key).is_some());
    for (rule, holds) in [
        (ROOT_TYPE, input["type"] != "object"),
        (ROOT_UNION, is_union),
        (NO_PROPERTIES, !is_union && input.get("properties").is_none()),
        (DIALECT, input.get("$schema").is_some()),
    ] {
        holds.then(|| report.add(rule, name));
    }
    for (key, property) in input["properties"].as_object().into_iter().flatten() {
        let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        (!is_plain || !(1..=64).contains(&key.len())).then(|| report.add(BAD_KEY, format!("{name}.{key}")));
        property.get("description").is_none().then(|| report.add(UNDESCRIBED, format!("{name}.{key}")));
    }
    walk(report, name, input);
}

/// The parser's limit on nesting bounds this.
fn walk(report: &mut Report, place: &str, schema: &Value) {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let is = |kind: &str| schema["type"] == kind || list("type").any(|own| own == kind);
    let is_stray = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_none());
    for (rule, holds) in [
        (NO_ITEMS, is("array") && schema.get("items").is_none()),
        (STRAY_REQUIRED, is("object") && list("required").any(is_stray)),
        (REFERENCE, schema.get("$ref").is_some()),
        (
            NULLABLE,
            list("type").any(|kind| kind == "null")
                || list("anyOf").chain(list("oneOf")).any(|it| it["type"] == "null"),
        ),
    ] {
        holds.then(|| report.add(rule, place));
    }
    if let Some(format) = schema["format"].as_str().filter(|format| !FORMATS.contains(format)) {
        report.add(FORMAT, format!("{place} ({format})"));
    }
    for keyword in ["properties", "$defs", "definitions"] {
        for (key, inner) in schema[keyword].as_object().into_iter().flatten() {
            let place =
                if keyword == "properties" { format!("{place}.{key}") } else { format!("{place}.{keyword}.{key}") };
            inner.is_boolean().then(|| report.add(BOOLEAN, &place));
            walk(report, &format!("{place:.300}"), inner);
        }
    }
    list("prefixItems").chain(schema.get("items")).for_each(|inner| walk(report, &format!("{place}[]"), inner));
    let alternatives = list("anyOf").chain(list("oneOf")).chain(list("allOf"));
    alternatives.chain(schema.get("additionalProperties")).for_each(|inner| walk(report, place, inner));
}
