//! Conditions that compare parts of their variables with literals, as most do. These are decided on the JSON text,
//! with no values built for the CEL library.
//!
//! Whatever is not plain, such as an absent key or a value of another type, is left to the library.

use std::borrow::Cow;
use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use toolbus::unstable::Node;
use toolbus::unstable::overload::steps::spend;

use super::{Facts, reads};

/// A variable, and the members that lead into it.
type Path = Vec<String>;

pub(super) enum Test {
    Not(Box<Test>),
    /// The first whose outcome is the given one decides: false for `&&`, and true for `||`.
    Either(bool, Vec<Test>),
    Has(Path, String),
    Compare(Path, fn(Ordering) -> bool, Scalar<'static>),
    Text(Path, fn(&str, &str) -> bool, String),
    /// The part is one of the literals.
    In(Path, Vec<Scalar<'static>>),
    /// The part is a list that has the literal.
    Holds(Path, Scalar<'static>),
}

pub(super) enum Scalar<'a> {
    Bool(bool),
    Int(i64),
    Text(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    fn literal(expression: &IdedExpr) -> Option<Self> {
        match &expression.expr {
            Expr::Literal(LiteralValue::Boolean(value)) => Some(Self::Bool(*value.inner())),
            Expr::Literal(LiteralValue::Int(value)) => Some(Self::Int(*value.inner())),
            Expr::Literal(LiteralValue::String(value)) => Some(Self::Text(value.inner().to_owned().into())),
            _ => None,
        }
    }

    fn of(node: Node<'a>) -> Option<Self> {
        match node.text() {
            "true" => Some(Self::Bool(true)),
            "false" => Some(Self::Bool(false)),
            text if text.starts_with('"') => spend(text.len() / 4).then(|| node.as_str())?.map(Self::Text),
            text => text.parse().ok().map(Self::Int),
        }
    }

    fn compare(&self, other: &Scalar<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(own), Scalar::Bool(other)) => Some(own.cmp(other)),
            (Self::Int(own), Scalar::Int(other)) => Some(own.cmp(other)),
            (Self::Text(own), Scalar::Text(other)) => Some((**own).cmp(other)),
            _ => None,
        }
    }
}

impl Test {
    pub fn of(expression: &IdedExpr) -> Option<Self> {
        use operators::*;
        let CallExpr { func_name, target, args } = match &expression.expr {
            Expr::Call(call) => call,
            Expr::Select(select) if select.test => {
                return Some(Self::Has(reads::path(&select.operand)?, select.field.clone()));
            }
            _ => return Some(Self::Compare(reads::path(expression)?, Ordering::is_eq, Scalar::Bool(true))),
        };
        let text = |path: &IdedExpr, test, literal| match Scalar::literal(literal)? {
            Scalar::Text(literal) => Some(Self::Text(reads::path(path)?, test, literal.into())),
            _ => None,
        };
        let compare = |path, test, literal| Some(Self::Compare(reads::path(path)?, test, Scalar::literal(literal)?));
        match (&**func_name, target.as_deref(), &args[..]) {
            (LOGICAL_NOT, None, [inner]) => Some(Self::Not(Self::of(inner)?.into())),
            (name @ (LOGICAL_AND | LOGICAL_OR), None, _) => {
                Some(Self::Either(name == LOGICAL_OR, args.iter().map(Self::of).collect::<Option<_>>()?))
            }
            (EQUALS, None, [path, literal]) => compare(path, Ordering::is_eq, literal),
            (NOT_EQUALS, None, [path, literal]) => compare(path, Ordering::is_ne, literal),
            (LESS, None, [path, literal]) => compare(path, Ordering::is_lt, literal),
            (LESS_EQUALS, None, [path, literal]) => compare(path, Ordering::is_le, literal),
            (GREATER, None, [path, literal]) => compare(path, Ordering::is_gt, literal),
            (GREATER_EQUALS, None, [path, literal]) => compare(path, Ordering::is_ge, literal),
            ("startsWith", Some(path), [literal]) => text(path, |all, part| all.starts_with(part), literal),
            ("endsWith", Some(path), [literal]) => text(path, |all, part| all.ends_with(part), literal),
            ("contains", Some(path), [literal]) => text(path, |all, part| all.contains(part), literal),
            (IN, None, [path, IdedExpr { expr: Expr::List(list), .. }]) => {
                Some(Self::In(reads::path(path)?, list.elements.iter().map(Scalar::literal).collect::<Option<_>>()?))
            }
            (IN, None, [literal, path]) => Some(Self::Holds(reads::path(path)?, Scalar::literal(literal)?)),
            _ => None,
        }
    }

    /// `None` if the library must decide.
    pub fn decide(&self, facts: &Facts) -> Option<bool> {
        let find = |path: &Path| path[1..].iter().try_fold(facts.get(&path[0])?.into(), |it, key| member(it, key));
        match self {
            Self::Not(inner) => inner.decide(facts).map(|holds| !holds),
            Self::Either(decisive, tests) => {
                any(tests.iter().map(|test| Some(test.decide(facts)? == *decisive))).map(|found| found == *decisive)
            }
            Self::Has(path, key) => find(path).filter(|it| it.is_object()).map(|it| member(it, key).is_some()),
            Self::Compare(path, test, literal) => Scalar::of(find(path)?)?.compare(literal).map(test),
            Self::Text(path, test, literal) => match Scalar::of(find(path)?)? {
                Scalar::Text(text) => Some(test(&text, literal)),
                _ => None,
            },
            Self::In(path, literals) => {
                let value = Scalar::of(find(path)?)?;
                any(literals.iter().map(|literal| value.compare(literal).map(Ordering::is_eq)))
            }
            Self::Holds(path, literal) => {
                let elements = find(path).filter(|it| it.is_array())?.elements();
                any(elements.map(|it| {
                    spend(OF_LOOK + it.cost()).then(|| Scalar::of(it))??.compare(literal).map(Ordering::is_eq)
                }))
            }
        }
    }
}

/// The steps of passing one value, besides its bytes.
const OF_LOOK: usize = 12;

/// If the steps run out it finds nothing, and its caller's outcome is not used.
fn member<'a>(object: Node<'a>, key: &str) -> Option<Node<'a>> {
    let mut affordable = object.members().take_while(|(name, value)| spend(OF_LOOK + name.len() + value.cost()));
    affordable.find(|(name, _)| name == key).map(|(_, value)| value)
}

/// Whether any is true, unless an unknown one comes first.
fn any(mut outcomes: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    outcomes.find(|outcome| *outcome != Some(false)).unwrap_or(Some(false))
}
