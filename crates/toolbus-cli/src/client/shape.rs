//! What a JSON Schema says of one value, as far as typing it in needs.

use toolbus::serde_json::Value;
use toolbus::{Json, Object};

/// References may go round in circles.
const MAX_PARTS: usize = 64;

/// A schema with its references and alternatives, all taken as possible.
#[derive(Clone)]
pub(super) struct Shape {
    root: Json,
    parts: Vec<Object>,
}

fn items(json: Option<&Json>) -> Vec<Json> {
    json.map(|json| json.to_array().unwrap_or_else(|_| vec![json.clone()])).unwrap_or_default()
}

fn text(json: &Json) -> String {
    json.as_str().map_or_else(|| json.to_string(), String::from)
}

impl Shape {
    pub fn new(schema: &Json) -> Self {
        Self { root: schema.clone(), parts: Vec::new() }.of(vec![schema.clone()])
    }

    fn of(&self, mut open: Vec<Json>) -> Self {
        let (mut parts, mut at) = (Vec::new(), 0);
        while let Some(schema) = open.get(at).filter(|_| at < MAX_PARTS) {
            let part = schema.to_object().unwrap_or_default();
            open.extend(["anyOf", "oneOf", "allOf"].iter().flat_map(|key| items(part.get(key))));
            let step =
                |from: Json, key: &str| from.to_object().ok()?.get(&key.replace("~1", "/").replace("~0", "~")).cloned();
            open.extend(
                part.get_str("$ref")
                    .and_then(|to| to.strip_prefix('#')?.split('/').skip(1).try_fold(self.root.clone(), step)),
            );
            parts.push(part);
            at += 1;
        }
        Self { root: self.root.clone(), parts }
    }

    fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Json> {
        self.parts.iter().filter_map(move |part| part.get(key))
    }

    pub fn keyword(&self, key: &str) -> Option<String> {
        self.parts.first()?.get(key).or_else(|| self.all(key).next().filter(|_| key != "title")).map(text)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.keyword(key)?.parse().ok()
    }

    /// The values that it is limited to, each with its title.
    pub fn choices(&self) -> Vec<(Json, Option<String>)> {
        let of = |part: &Object| {
            let (mut titles, own) = (items(part.get("enumNames")).into_iter(), part.get("const"));
            let listed = items(part.get("enum")).into_iter().map(|value| (value, titles.next().as_ref().map(text)));
            Vec::from_iter(listed.chain(own.map(|value| (value.clone(), part.get("title").map(text)))))
        };
        let is_open = |part: &Object| part.get_str("type").is_some_and(|kind| kind != "null") && of(part).is_empty();
        let has_open_alternative =
            self.parts.iter().skip(1).any(is_open) && self.parts.first().is_some_and(|it| of(it).is_empty());
        if has_open_alternative { Vec::new() } else { self.parts.iter().flat_map(of).collect() }
    }

    /// Its JSON types. With none, it may be anything.
    pub fn kinds(&self) -> Vec<String> {
        let mut kinds = Vec::from_iter(self.all("type").flat_map(|kinds| items(Some(kinds))).map(|kind| text(&kind)));
        kinds.extend(
            self.choices().iter().filter(|_| self.all("type").next().is_none()).map(|(value, _)| kind_of(value).into()),
        );
        kinds.sort();
        kinds.dedup();
        kinds
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kinds().iter().any(|own| own == kind)
    }

    /// The names of its members, in the order of the schema.
    pub fn names(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let tables = Vec::from_iter(self.all("properties").filter_map(|all| all.to_object().ok()));
        tables
            .iter()
            .flat_map(Object::iter)
            .map(|(name, _)| name.to_owned())
            .filter(|name| seen.insert(name.clone()))
            .collect()
    }

    /// Those of the first part. An alternative's are needed only with that alternative.
    pub fn required(&self) -> Vec<String> {
        items(self.parts.first().and_then(|part| part.get("required"))).iter().map(text).collect()
    }

    /// `None` for a name that is probably a slip.
    pub fn member(&self, name: &str) -> Option<Self> {
        let own = Vec::from_iter(self.all("properties").filter_map(|all| all.to_object().ok()?.get(name).cloned()));
        let others = Vec::from_iter(self.all("additionalProperties").filter(|it| it.text() != "false").cloned());
        let is_free = !others.is_empty()
            || self.all("patternProperties").next().is_some()
            || self.all("properties").next().is_none();
        if own.is_empty() { is_free.then(|| self.of(others)) } else { Some(self.of(own)) }
    }

    pub fn item(&self) -> Self {
        self.of(self.all("items").cloned().collect())
    }

    /// Such as `integer`, `list of string` or `low|high`.
    pub fn describe(&self) -> String {
        let simple = |shape: &Self| match shape.choices() {
            choices if choices.is_empty() => {
                Vec::from_iter(shape.kinds().into_iter().filter(|kind| kind != "null")).join(" or ")
            }
            choices => Vec::from_iter(choices.iter().map(|(value, _)| text(value))).join("|"),
        };
        match (simple(self), simple(&self.item())) {
            (own, _) if own.is_empty() => "any".into(),
            (own, item) if own == "array" && !item.is_empty() => format!("list of {item}"),
            (own, _) => own,
        }
    }

    /// The value that typed text stands for. Text stays text wherever the schema allows a string.
    pub fn read(&self, typed: &str) -> Option<Json> {
        let (choices, kinds) = (self.choices(), self.kinds());
        if !choices.is_empty() {
            let is_meant =
                |(value, title): &&(Json, Option<String>)| text(value) == typed || title.as_deref() == Some(typed);
            return choices.iter().find(is_meant).map(|(value, _)| value.clone());
        }
        let parsed = match &*typed.trim().to_lowercase() {
            "yes" | "y" | "on" | "true" if self.is("boolean") => Some(Json::TRUE),
            "no" | "n" | "off" | "false" if self.is("boolean") => Some(Value::Bool(false).into()),
            _ => typed.trim().parse::<Json>().ok(),
        };
        let fits = |json: &Json| self.is(kind_of(json)) || (kind_of(json) == "integer" && self.is("number"));
        match parsed {
            Some(json) if kinds.is_empty() => Some(json),
            Some(json) if fits(&json) && (!self.is("string") || matches!(kind_of(&json), "array" | "object")) => {
                Some(json)
            }
            _ => (kinds.is_empty() || self.is("string")).then(|| typed.into()),
        }
    }
}

fn kind_of(json: &Json) -> &'static str {
    match json.text().as_bytes().first() {
        Some(b'"') => "string",
        Some(b'[') => "array",
        Some(b'{') => "object",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ if json.text().contains(['.', 'e', 'E']) => "number",
        _ => "integer",
    }
}
