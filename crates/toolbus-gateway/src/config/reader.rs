//! Typed values from the tree, with errors that say what to write.

use std::time::Duration;

use toolbus::Versions;

use super::document::{Fault, Member, Node, Value};
use super::{Surroundings, variables};

pub(super) type Read<T> = Result<T, Fault>;

/// Longer durations would overflow a clock, and mean "never" just as well.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Clone)]
pub(super) struct Table<'a> {
    own: Field<'a>,
    members: &'a [Member],
}

/// A value, and the keys that lead to it.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub key: &'a str,
    path: String,
    node: &'a Node,
    pub around: &'a Surroundings<'a>,
}

impl<'a> Table<'a> {
    pub fn root(node: &'a Node, around: &'a Surroundings<'a>) -> Read<Self> {
        Field { key: "", path: String::new(), node, around }.table()
    }

    fn field(&self, member: &'a Member) -> Field<'a> {
        let dot = if self.own.path.is_empty() { "" } else { "." };
        let path = format!("{}{dot}{}", self.own.path, member.key.escape_debug());
        Field { key: &member.key, path, node: &member.node, around: self.own.around }
    }

    /// The members that are not null.
    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> {
        self.members.iter().filter(|member| !matches!(member.node.value, Value::Null)).map(|member| self.field(member))
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.fields().find(|field| field.key == key)
    }

    /// The members of the table under this key, if it is there.
    pub fn members(&self, key: &str) -> Read<Vec<Field<'a>>> {
        Ok(self.get(key).map(|field| field.table()).transpose()?.iter().flat_map(Table::fields).collect())
    }

    /// Reads a key into `setting`, which keeps its default if the key is absent.
    pub fn set<T>(&self, key: &str, setting: &mut T, read: impl FnOnce(&Field<'a>) -> Read<T>) -> Read<()> {
        if let Some(field) = self.get(key) {
            *setting = read(&field)?;
        }
        Ok(())
    }

    /// Refuses a key that is not among the `known` ones.
    pub fn only(&self, known: &[&str]) -> Read<()> {
        let Some(member) = self.members.iter().find(|member| !known.contains(&&*member.key)) else { return Ok(()) };
        let advice = match nearest(&member.key, known) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Err(Fault::new(member.at, format!("`{}` is not a setting; {advice}", self.field(member).path)))
    }

    pub fn fault(&self, what: &str) -> Fault {
        self.own.fault(what)
    }
}

impl<'a> Field<'a> {
    pub fn fault(&self, what: &str) -> Fault {
        let subject = if self.path.is_empty() { "the file".into() } else { format!("`{}`", self.path) };
        Fault::new(self.node.at, format!("{subject} {what}"))
    }

    pub fn table(&self) -> Read<Table<'a>> {
        match &self.node.value {
            Value::Table(members) => Ok(Table { own: self.clone(), members }),
            _ => Err(self.fault("must be a table of keys and values, as in { … }")),
        }
    }

    pub fn list(&self) -> Read<Vec<Self>> {
        match &self.node.value {
            Value::List(items) => Ok(items.iter().map(|node| Self { node, ..self.clone() }).collect()),
            _ => Err(self.fault("must be a list, as in [\"first\", \"second\"]")),
        }
    }

    pub fn texts(&self) -> Read<Vec<String>> {
        self.list()?.iter().map(Self::text).collect()
    }

    /// Text with its variables filled in. A number or a boolean counts as it is written.
    pub fn text(&self) -> Read<String> {
        self.text_noting(&mut Vec::new())
    }

    /// [`Field::text`], which also adds the values of its variables to `values`.
    pub fn text_noting(&self, values: &mut Vec<String>) -> Read<String> {
        match &self.node.value {
            Value::Text(text) => variables::expand(text, self.around.variable, values).map_err(|name| {
                self.fault(&format!(
                    "uses the variable {name}, which is not set; set it, or write ${{{name}:-default}}"
                ))
                .local()
            }),
            Value::Number(number) => Ok(number.clone()),
            Value::Bool(value) => Ok(value.to_string()),
            _ => Err(self.fault("must be a string")),
        }
    }

    /// What `parse` makes of the text. `form` says what it must look like.
    pub fn parsed<T>(&self, form: &str, parse: impl FnOnce(&str) -> Option<T>) -> Read<T> {
        let text =
            self.text().map_err(|fault| if fault.is_local { fault } else { self.fault(&format!("must be {form}")) })?;
        parse(text.trim()).ok_or_else(|| self.fault(&format!("must be {form}")))
    }

    pub fn flag(&self) -> Read<bool> {
        self.parsed("true or false", |text| text.parse().ok())
    }

    pub fn number(&self) -> Read<usize> {
        self.parsed("a whole number", |text| text.parse().ok())
    }

    pub fn count(&self) -> Read<usize> {
        self.parsed("a whole number above 0", |text| text.parse().ok().filter(|count| *count > 0))
    }

    pub fn wait(&self) -> Read<Duration> {
        let parse = |text: &str| humantime::parse_duration(text).ok().map(|duration| duration.min(LONGEST));
        self.parsed("a duration with its unit, such as \"30s\" or \"5m\"", parse)
    }

    pub fn duration(&self) -> Read<Duration> {
        Some(self.wait()?).filter(|duration| !duration.is_zero()).ok_or_else(|| self.fault("must be longer than 0"))
    }

    pub fn versions(&self) -> Read<Versions> {
        let form = format!("one of {}, or a range such as \"2025-06-18..\"", Versions::default().names().join(", "));
        self.parsed(&form, |text| text.parse().ok())
    }
}

/// The known key that this one is probably a misspelling of.
pub(super) fn nearest<'k>(key: &str, known: &[&'k str]) -> Option<&'k str> {
    let likeness = |other: &&str| (strsim::jaro_winkler(&key.to_lowercase(), &other.to_lowercase()) * 100.0) as u8;
    known.iter().copied().max_by_key(likeness).filter(|nearest| likeness(nearest) >= 85)
}
