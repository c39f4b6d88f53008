//! CEL expressions, and the variables that they read.
//!
//! Variables are JSON text, of which only the parts that an expression `reads` become `values`. Its work is counted
//! by calls that `metering` puts into it. A simple condition needs neither, and is decided by `direct`.

mod conversions;
mod direct;
mod lint;
mod metering;
mod reads;
mod template;
mod values;

use std::sync::{Arc, LazyLock};

use cel::common::types::CelBool;
use cel::common::value::Val;
use cel::{Context, Env, ExecutionError, IdedExpr, extensions};
use serde_json::json;
use toolbus::unstable::{Node, Outline};
use toolbus::{Json, Principal};

use self::direct::Test;
pub(crate) use self::lint::Vocabulary;
use self::metering::Patterns;
pub(crate) use self::metering::metered;
pub(crate) use self::reads::Reads;
pub(crate) use self::template::Template;
use self::values::Rounds;

const VARIABLES: [&str; 3] = ["principal", "tool", "args"];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in
        [extensions::strings, extensions::lists, extensions::math, metering::extension, conversions::extension]
    {
        env.add_extension(extension).expect("the extensions declare different functions");
    }
    Arc::new(env)
});

pub(crate) struct Expression {
    source: String,
    program: IdedExpr,
    patterns: Patterns,
    test: Option<Test>,
    /// Its members are the variables.
    pub reads: Reads,
    /// The variable and its members, if it is nothing more than those.
    path: Option<Vec<String>>,
    /// The members of `steps` that it reads.
    pub steps: Vec<String>,
}

/// A rule's expression.
pub(crate) struct Condition {
    expression: Expression,
    pub reads_principal: bool,
    pub reads_tool: bool,
}

/// The values of the variables.
#[derive(Default)]
pub(crate) struct Facts(Vec<(&'static str, Json)>);

impl Condition {
    /// An error goes on from the name of the key.
    pub fn compile(source: &str) -> Result<Self, String> {
        let advice = |name: &str| format!("write `args.{name}` for an argument");
        let expression = Expression::compile(source, &Vocabulary { variables: &VARIABLES, members: &[], advice })?;
        let [reads_principal, reads_tool] = ["principal", "tool"].map(|name| expression.reads.member(name).is_some());
        Ok(Self { expression, reads_principal, reads_tool })
    }

    /// What it reads of the arguments, if anything.
    pub fn arguments(&self) -> Option<&Reads> {
        self.expression.reads.member("args")
    }

    /// An error quotes no value, since the log has it.
    pub fn holds(&self, facts: &Facts) -> Result<bool, String> {
        match self.expression.test.as_ref().and_then(|test| test.decide(facts)) {
            Some(holds) if !metering::has_run_out() => Ok(holds),
            _ => self.evaluate(facts),
        }
    }

    fn evaluate(&self, facts: &Facts) -> Result<bool, String> {
        let read = |value: &dyn Val| value.downcast_ref::<CelBool>().map(|holds| *holds.inner());
        self.expression.evaluate(facts, Rounds::All, read)?.ok_or_else(|| "it is neither true nor false".into())
    }
}

impl Expression {
    /// An error goes on from the name of the key.
    pub fn compile(source: &str, vocabulary: &Vocabulary<'_>) -> Result<Self, String> {
        let program = ENVIRONMENT.compile(source).map_err(|faults| {
            let (place, why) = faults.errors.first().map_or((0, ""), |first| (first.pos.1, &first.msg));
            let why = why.split(" expecting").next().unwrap_or_default().replace(char::is_control, " ");
            format!("is not valid CEL at its character {place} ({why}); put text in 'quotes', and join conditions with &&, || and !")
        })?;
        let mut program = program.expression().clone();
        conversions::make_strict(&mut program)?;
        let steps = lint::check(&program, vocabulary, &Context::with_env(ENVIRONMENT.clone()))?;
        let (reads, path) = (Reads::of(&program, vocabulary.variables), reads::path(&program));
        let test = Test::of(&program);
        let patterns = metering::instrument(&mut program)?;
        Ok(Self { source: source.into(), program, patterns, test, reads, path, steps })
    }

    /// A part of a variable is passed on as it was written. An error quotes no value.
    pub fn value(&self, facts: &Facts) -> Result<Json, String> {
        let copied = self.path.as_deref().and_then(<[_]>::split_first).and_then(|(variable, members)| {
            let whole = facts.get(variable)?;
            Some(whole.part(members.iter().try_fold(Node::from(whole), |part, key| part.get(key))?))
        });
        match copied {
            Some(part) => metering::copy(part.text().len()).map(|()| part).map_err(|_| metering::TOO_COSTLY.into()),
            None => {
                // A yes or a no passes on no number, so it may come of comparing a long fraction.
                let verdict = || {
                    self.evaluate(facts, Rounds::Fractions, values::to_json)
                        .ok()
                        .filter(|value| value.as_ref().is_some_and(|it| it.decode::<bool>().is_ok()))
                };
                let value =
                    self.evaluate(facts, Rounds::Nothing, values::to_json).or_else(|why| verdict().ok_or(why))?;
                value.ok_or_else(|| "its value is not one that JSON has".into())
            }
        }
    }

    fn evaluate<T>(&self, facts: &Facts, rounds: Rounds, read: impl FnOnce(&dyn Val) -> T) -> Result<T, String> {
        let named =
            facts.0.iter().filter_map(|(name, json)| Some((*name, self.reads.member(name)?, Outline::new(json))));
        let (_memory, named) = (metering::Memory::for_inputs(facts.size()), Vec::from_iter(named));
        let mut context = Context::with_env(ENVIRONMENT.clone());
        for (name, reads, outline) in &named {
            context.add_variable_as_val(*name, values::from_json(outline.root(), reads, rounds)?);
        }
        context.set_variable_resolver(&self.patterns);
        Err(match cel::Value::resolve_val(&self.program, &context) {
            _ if metering::has_run_out() => metering::TOO_COSTLY.into(),
            Ok(value) => return Ok(read(&*value)),
            Err(ExecutionError::NoSuchKey(key)) if self.source.contains(&**key) => {
                format!("there is no key {key:?}; correct it or, if it is optional, test for it with `has()`")
            }
            Err(ExecutionError::NoSuchKey(_)) => "it looks up a key that is absent".into(),
            Err(ExecutionError::NoSuchOverload(overload)) => {
                format!("`{}` does not take ({})", overload.function(), overload.argument_types().join(", "))
            }
            Err(ExecutionError::FunctionError { function, .. }) => {
                format!("`{function}` cannot read the value that it is given")
            }
            Err(_) => {
                "a value has the wrong type, or is out of range; arithmetic needs two `int`s or two `double()`s".into()
            }
        })
    }
}

impl Facts {
    fn get(&self, name: &str) -> Option<&Json> {
        self.0.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The bytes of all the variables.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, value)| value.text().len()).sum()
    }

    /// It is the same for all the conditions that read these facts, so only the first call has an effect.
    pub fn set_principal(&mut self, caller: Option<&Principal>) {
        if self.get("principal").is_some() {
            return;
        }
        let text = |read: fn(&Principal) -> Option<&str>| caller.and_then(read).unwrap_or_default();
        let principal = json!({
            "subject": text(|caller| Some(caller.subject())),
            "tenant": text(Principal::tenant),
            "issuer": text(Principal::issuer),
            "scopes": Vec::from_iter(caller.into_iter().flat_map(Principal::scopes)),
            "claims": caller.map(Principal::claims).cloned().unwrap_or_default(),
        });
        self.set("principal", principal.into());
    }

    pub fn set(&mut self, name: &'static str, value: Json) {
        self.0.retain(|(own, _)| *own != name);
        self.0.push((name, value));
    }
}

/// The expressions directly inside one.
fn parts(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    use cel::common::ast::{EntryExpr, Expr};
    match &mut expression.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => Vec::from_iter(map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
            EntryExpr::StructField(field) => vec![&mut field.value],
        })),
        Expr::Comprehension(each) => {
            let each = &mut **each;
            vec![&mut each.iter_range, &mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests;
