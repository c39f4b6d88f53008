//! CEL conditions, and the variables that they read.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Program};
use serde_json::{Value, json};
use toolbus::Principal;

use crate::catalog::Item;

static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

const VARIABLES: [&str; 3] = ["principal", "tool", "args"];
const TYPES: [&str; 12] =
    ["bool", "bytes", "double", "google", "int", "list", "map", "null_type", "optional", "string", "type", "uint"];

pub(crate) struct Condition {
    program: Program,
    pub reads_arguments: bool,
}

/// The values of the variables.
pub(crate) struct Facts(Context<'static, 'static>);

impl Condition {
    /// An error goes on from the name of the key.
    pub fn compile(source: &str) -> Result<Self, String> {
        let program = Program::compile(source).map_err(|faults| match faults.errors.first() {
            Some(first) => format!("is not valid CEL at its character {}: {}", first.pos.1, first.msg.escape_debug()),
            None => "is not valid CEL".into(),
        })?;
        let (references, dense) = (program.references(), source.replace(char::is_whitespace, ""));
        // A macro binds its first argument, as in `all(x, …)`.
        let is_known =
            |name: &&str| VARIABLES.contains(name) || TYPES.contains(name) || dense.contains(&format!("({name},"));
        if let Some(name) = references.variables().into_iter().filter(|name| !is_known(name)).min() {
            return Err(format!("uses `{name}`, but has only `principal`, `tool` and `args`, as in `args.{name}`"));
        }
        Ok(Self { reads_arguments: references.has_variable("args"), program })
    }

    /// An error quotes no value, since the audit log has it.
    pub fn holds(&self, facts: &Facts) -> Result<bool, String> {
        match self.program.execute(&facts.0) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("it is neither true nor false".into()),
            Err(ExecutionError::NoSuchKey(_)) => Err("it reads a key that is absent; test for it with `has()`".into()),
            Err(ExecutionError::UndeclaredReference(name)) => Err(format!("there is no `{name}`")),
            Err(_) => Err("a value has the wrong type, or is out of range".into()),
        }
    }
}

impl Facts {
    pub fn new(caller: Option<&Principal>) -> Self {
        let text = |read: fn(&Principal) -> Option<&str>| caller.and_then(read).unwrap_or_default();
        let mut facts = Self(Context::with_env(STANDARD.clone()));
        let principal = json!({
            "subject": text(|caller| Some(caller.subject())),
            "tenant": text(Principal::tenant),
            "issuer": text(Principal::issuer),
            "scopes": Vec::from_iter(caller.into_iter().flat_map(Principal::scopes)),
            "claims": caller.map(Principal::claims).cloned().unwrap_or_default(),
        });
        facts.set("principal", principal);
        facts
    }

    pub fn set_tool(&mut self, upstream: &str, item: &Item) {
        self.set("tool", json!({ "upstream": upstream, "name": item.entry.id, "annotations": item.hints.to_json() }));
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.0.add_variable_from_value(name, convert(value));
    }
}

/// A whole number is an `int`, so that arithmetic with a plain literal works.
fn convert(value: Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(value),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => cel::Value::Int(whole),
            (_, Some(whole)) => cel::Value::UInt(whole),
            _ => cel::Value::Float(number.to_string().parse().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => Vec::from_iter(items.into_iter().map(convert)).into(),
        Value::Object(members) => {
            HashMap::<_, _>::from_iter(members.into_iter().map(|(key, value)| (key, convert(value)))).into()
        }
    }
}

/// Servers in Go and C# take `Amount` for `amount`, and a condition would not.
pub(crate) fn check_spelling(value: &Value, schema: &Value) -> Result<(), String> {
    let fold = |key: &String| key.to_uppercase().to_lowercase();
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check_spelling(item, &schema["items"])),
        Value::Object(members) => {
            let declared = schema["properties"].as_object();
            let is_declared = |key: &String| declared.is_some_and(|declared| declared.contains_key(key));
            let mut taken: HashSet<_> = declared.into_iter().flat_map(|declared| declared.keys()).map(fold).collect();
            if let Some(key) = members.keys().find(|key| !is_declared(key) && !taken.insert(fold(key))) {
                return Err(format!("the key \"{key:.64}\" differs from another only in case; spell it as declared"));
            }
            members.iter().try_for_each(|(key, member)| check_spelling(member, &schema["properties"][key]))
        }
        _ => Ok(()),
    }
}
