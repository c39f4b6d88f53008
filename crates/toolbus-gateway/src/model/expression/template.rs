//! A value whose strings are CEL expressions.

use toolbus::{Json, Object};

use super::{Expression, Facts};

pub(crate) enum Template {
    Expression(Box<Expression>),
    List(Vec<Template>),
    Table(Vec<(String, Template)>),
}

impl Template {
    /// The steps that it reads.
    pub fn steps(&self) -> Vec<&str> {
        match self {
            Self::Expression(expression) => expression.steps.iter().map(String::as_str).collect(),
            Self::List(items) => items.iter().flat_map(Self::steps).collect(),
            Self::Table(members) => members.iter().flat_map(|(_, member)| member.steps()).collect(),
        }
    }

    /// Whether it reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        match self {
            Self::Expression(expression) => expression.reads.member(variable).is_some(),
            Self::List(items) => items.iter().any(|item| item.reads(variable)),
            Self::Table(members) => members.iter().any(|(_, member)| member.reads(variable)),
        }
    }

    /// A member of a table whose value is null is left out. An error says where it is, and quotes no value.
    pub fn evaluate(&self, facts: &Facts) -> Result<Json, String> {
        match self {
            Self::Expression(expression) => expression.value(facts),
            Self::List(items) => items.iter().map(|item| item.evaluate(facts)).collect(),
            Self::Table(members) => {
                let add = |all: Object, (key, member): &(String, Self)| match member.evaluate(facts) {
                    Ok(value) => Ok(if value.is_null() { all } else { all.with(key.clone(), value) }),
                    Err(why) => Err(format!("in `{key}`, {why}")),
                };
                members.iter().try_fold(Object::new(), add).map(Json::from)
            }
        }
    }
}
