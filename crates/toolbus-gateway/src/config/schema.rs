//! The table of keys, as a check and as a JSON Schema.

use serde_json::{Map, Value, json};

use super::keys::{self, Shape};
use super::reader::{Field, nearest};

/// Reports each key that is not a setting. The forms of values are checked where they are read.
pub(super) fn check(field: &Field<'_>, shape: &Shape) {
    match (shape, field.table()) {
        (Shape::Either(first, second), _) => [first, second].iter().for_each(|shape| check(field, shape)),
        (Shape::List(shape), _) => field.list().iter().flatten().for_each(|item| check(item, shape)),
        (Shape::Named(shape), Ok(table)) => table.fields().for_each(|member| check(&member, shape)),
        (Shape::Table(known), Ok(table)) => {
            for member in table.fields() {
                match known.iter().copied().flatten().find(|(name, ..)| *name == member.key) {
                    Some((_, shape, _)) => check(&member, shape),
                    None => table.report(member.fault_in_key(&advice(member.key, &keys::names(known)))),
                }
            }
        }
        _ => {}
    }
}

fn advice(key: &str, known: &[&str]) -> String {
    match nearest(key, known) {
        _ if keys::names(&[keys::TOP]).contains(&key) && !["tools", "composites"].contains(&key) => {
            "is a setting of the whole gateway; move it above the first table".into()
        }
        Some(nearest) => format!("is not a setting; did you mean `{nearest}`?"),
        None => format!("is not a setting; the keys here are {}", known.join(", ")),
    }
}

pub(super) fn document() -> Value {
    let mut schema = of(&keys::FILE);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "toolbus.toml".into();
    schema
}

fn of(shape: &Shape) -> Value {
    let or_variable = |plain: Value| json!({ "anyOf": [plain, { "type": "string", "pattern": "\\$\\{" }] });
    match shape {
        Shape::Text => json!({ "type": ["string", "number", "boolean"] }),
        Shape::Flag => or_variable(json!({ "type": "boolean" })),
        Shape::Number => or_variable(json!({ "type": "integer", "minimum": 0 })),
        Shape::Duration => or_variable(json!({ "type": "string", "pattern": "^[0-9.]+ ?[a-z]", "examples": ["30s"] })),
        Shape::Rate => or_variable(json!({ "type": "string", "pattern": "^[0-9]+ ?/.+", "examples": ["100/s"] })),
        Shape::Any => json!({}),
        Shape::OneOf(choices) => or_variable(json!({ "enum": choices })),
        Shape::List(item) => json!({ "type": "array", "items": of(item) }),
        Shape::Named(member) => json!({ "type": "object", "additionalProperties": of(member) }),
        Shape::Either(first, second) => json!({ "anyOf": [of(first), of(second)] }),
        Shape::Table(known) => {
            let described = known.iter().copied().flatten().map(|(name, shape, description)| {
                let mut schema = of(shape);
                schema["description"] = (*description).into();
                (name.to_string(), schema)
            });
            json!({ "type": "object", "properties": Map::from_iter(described), "additionalProperties": false })
        }
    }
}
