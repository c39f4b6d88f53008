//! TOML and JSON as one tree whose nodes know their place in the file.

use std::path::Path;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong at a byte offset. It never quotes the line, which may hold a secret.
pub(super) struct Fault {
    pub at: usize,
    pub message: String,
    /// The file is right, but this machine lacks a variable or a file that it names.
    pub is_local: bool,
}

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), is_local: false }
    }

    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    pub fn locate(self, path: &Path, text: &str) -> String {
        let before = &text[..text.floor_char_boundary(self.at)];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{}:{column}: {}", path.display(), before.matches('\n').count() + 1, self.message)
    }
}

pub(super) struct Node {
    pub at: usize,
    pub value: Value,
}

pub(super) enum Value {
    Null,
    Bool(bool),
    /// In decimal.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In the order of the file.
    Table(Vec<Member>),
}

pub(super) struct Member {
    pub at: usize,
    pub key: String,
    pub node: Node,
}

pub(super) fn toml(text: &str) -> Result<Node, Fault> {
    let root = DeTable::parse(text).map_err(|error| {
        Fault::new(error.span().map_or(0, |span| span.start), format!("this is not valid TOML: {}", error.message()))
    })?;
    Ok(from_toml(Spanned::new(0..0, DeValue::Table(root.into_inner()))))
}

fn from_toml(value: Spanned<DeValue<'_>>) -> Node {
    let at = value.span().start;
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(number) => {
            let decimal = i128::from_str_radix(number.as_str(), number.radix());
            Value::Number(decimal.map_or_else(|_| number.to_string(), |number| number.to_string()))
        }
        DeValue::Float(number) => Value::Number(number.as_str().into()),
        DeValue::Boolean(value) => Value::Bool(value),
        // A revision is a date, and is easily written without quotes.
        DeValue::Datetime(date) => Value::Text(date.to_string()),
        DeValue::Array(items) => Value::List(items.into_iter().map(from_toml).collect()),
        DeValue::Table(table) => {
            let members = table.into_iter().map(|(key, value)| Member {
                at: key.span().start,
                key: key.into_inner().into_owned(),
                node: from_toml(value),
            });
            let mut members: Vec<_> = members.collect();
            members.sort_by_key(|member| member.at);
            Value::Table(members)
        }
    };
    Node { at, value }
}

/// Comments and trailing commas are allowed, as editors allow them.
pub(super) fn json(text: &str) -> Result<Node, Fault> {
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options)
        .map_err(|error| Fault::new(error.range().start, format!("this is not valid JSON: {}", error.kind())))?;
    from_json(parsed.value.ok_or_else(|| Fault::new(0, "the file is empty; it needs {\"mcpServers\": {…}}"))?)
}

fn from_json(value: ast::Value<'_>) -> Result<Node, Fault> {
    let at = value.start();
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(literal) => Value::Bool(literal.value),
        ast::Value::NumberLit(literal) => Value::Number(literal.value.into()),
        ast::Value::StringLit(literal) => Value::Text(literal.value.into_owned()),
        ast::Value::Array(array) => Value::List(array.elements.into_iter().map(from_json).collect::<Result<_, _>>()?),
        ast::Value::Object(object) => {
            let (mut members, mut seen) = (Vec::new(), std::collections::HashSet::new());
            for property in object.properties {
                let (at, key) = (property.start(), property.name.into_string());
                if !seen.insert(key.clone()) {
                    return Err(Fault::new(at, format!("the key {key:?} appears twice; rename or remove one")));
                }
                members.push(Member { at, key, node: from_json(property.value)? });
            }
            Value::Table(members)
        }
    };
    Ok(Node { at, value })
}
