//! Holding an expression to the budget of steps, and to a bound on its memory.
//!
//! The CEL library has neither. So each loop, and each call whose work depends on its operands, is wrapped in a
//! function of ours that pays first. A loop pays for all its rounds, even if it then ends early.

use std::cell::Cell;

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, Type};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{DeclarationError, Env, ExecutionError, IdedExpr};
use toolbus::unstable::Pattern;
use toolbus::unstable::overload::steps::{self, is_spent, may_read, spend};

use super::{Facts, parts};

pub(crate) const TOO_COSTLY: &str =
    "it takes more work than `max_check_steps` allows, or its values take too much memory";
/// The memory that an expression's values may take, unless twice the size of its variables is more.
const MEMORY: usize = 64 << 20;
/// About the bytes of one value, and those that a map has besides.
pub(super) const OF_VALUE: usize = 48;
pub(super) const OF_MAP: usize = 160;
/// The steps of evaluating one part of an expression.
const OF_PART: usize = 40;
/// The most memory of a pattern that the config has, and of one that is made of a value.
const PATTERN_BYTES: (usize, usize) = (10 << 20, 256 << 10);

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

thread_local! {
    /// How much memory the running expression may still take. It is 0 once that has run out.
    static MEMORY_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Bounds the memory of one evaluation until it is dropped.
pub(super) struct Memory(());

impl Memory {
    pub fn for_inputs(bytes: usize) -> Self {
        MEMORY_LEFT.set(MEMORY.max(bytes.saturating_mul(2)));
        Self(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // The rest of the work must not pass for a success.
        spend(if MEMORY_LEFT.replace(usize::MAX) == 0 { usize::MAX } else { 0 });
    }
}

/// Runs work that evaluates expressions over these facts, on behalf of this request.
pub(crate) async fn metered<T>(
    context: &toolbus::Context,
    facts: &Facts,
    mut work: impl FnMut() -> T,
) -> Result<T, String> {
    let work = || facts.0.iter().all(|(_, json)| may_read(json)).then(&mut work);
    let outcome = steps::metered(context.principal(), context.check_steps(facts.size()), work).await;
    outcome.flatten().ok_or_else(|| TOO_COSTLY.into())
}

pub(super) fn has_run_out() -> bool {
    is_spent() || MEMORY_LEFT.get() == 0
}

fn pay(steps: usize) -> Result<(), ExecutionError> {
    if spend(steps) && !has_run_out() { Ok(()) } else { Err(ExecutionError::function_error("", TOO_COSTLY)) }
}

pub(super) fn allocate(bytes: usize) -> Result<(), ExecutionError> {
    MEMORY_LEFT.set(MEMORY_LEFT.get().saturating_sub(bytes));
    pay(bytes / 4)
}

/// Pays for text that is copied out as it is.
pub(super) fn copy(bytes: usize) -> Result<(), ExecutionError> {
    pay(bytes.saturating_mul(4))
}

/// About the bytes that a copy of the value takes. Finding that out is paid for.
fn weight(value: &dyn Val) -> usize {
    let sum = |all: &mut dyn Iterator<Item = usize>| all.take_while(|_| spend(OF_PART / 4)).sum::<usize>();
    OF_VALUE
        + if let Some(text) = value.downcast_ref::<CelString<'_>>() {
            text.len()
        } else if let Some(list) = value.downcast_ref::<CelList<'_>>() {
            sum(&mut list.iter().map(|element| weight(&**element)))
        } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
            OF_MAP + sum(&mut map.iter().map(|(key, member)| weight(key.inner()) + weight(&**member)))
        } else if let Some(optional) = value.downcast_ref::<CelOptional<'_>>() {
            optional.inner().map_or(0, weight)
        } else {
            value.downcast_ref::<CelBytes<'_>>().map_or(0, |bytes| bytes.inner().len())
        }
}

fn count(value: &dyn Val) -> usize {
    value.as_sizer().map_or(0, |sized| *sized.size().inner() as usize)
}

/// An operand that is compared or searched.
fn read<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    pay(weight(&*args[0]) / 16).map(|()| args.swap_remove(0))
}

/// What `in` looks into. A map is not gone through.
fn search<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    if args[0].downcast_ref::<CelMap<'_>>().is_some() { Ok(args.swap_remove(0)) } else { read(args) }
}

/// What `size` counts. Only a string is gone through.
fn measure<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    if args[0].downcast_ref::<CelString<'_>>().is_some() { read(args) } else { Ok(args.swap_remove(0)) }
}

/// A value that is copied, and may be kept.
fn keep<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    allocate(weight(&*args[0])).map(|()| args.swap_remove(0))
}

/// The range of a loop, and the number of parts in its body. Each item is copied for its round.
fn repeat<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let parts = args[1].downcast_ref::<CelInt>().map_or(0, |parts| *parts.inner() as usize);
    pay(count(&*args[0]).saturating_mul(parts * OF_PART).saturating_add(weight(&*args[0]) / 4))
        .map(|()| args.swap_remove(0))
}

/// The target of a method, between the method's name and those of its arguments that decide what it costs.
fn method<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let name = args.remove(0);
    let name = name.downcast_ref::<CelString<'_>>().map_or("", CelString::inner);
    let text =
        |index: usize| args.get(index).and_then(|arg| arg.downcast_ref::<CelString<'_>>()).map_or("", CelString::inner);
    let (all, hits) = (args.iter().map(|arg| weight(&**arg)).sum::<usize>(), || text(0).matches(text(1)).count() + 1);
    pay(all / 4)?;
    match name {
        "split" => allocate(all.saturating_add(hits().saturating_mul(2 * OF_VALUE)))?,
        "replace" => allocate(all.saturating_add(hits().saturating_mul(text(2).len())))?,
        "join" => allocate(all.saturating_add(count(&*args[0]).saturating_mul(text(1).len())))?,
        "distinct" => pay(count(&*args[0]).saturating_mul(all / 16))?,
        "indexOf" | "lastIndexOf" => pay(text(0).len().saturating_mul(2 + text(1).len() / 4))?,
        "sort" | "@sortByAssociatedKeys" => pay(all.saturating_mul(4))?,
        _ => {}
    }
    // What it returns is about as large as what it gets, and is dropped unless something else keeps it.
    if all > MEMORY_LEFT.get() {
        allocate(all)?;
    }
    Ok(args.swap_remove(0))
}

/// The argument of `lists.range`.
fn numbers<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let count = args[0].downcast_ref::<CelInt>().map_or(0, |count| usize::try_from(*count.inner()).unwrap_or(0));
    allocate(count.saturating_mul(OF_VALUE)).map(|()| args.swap_remove(0))
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [text, source] = [&args[0], &args[1]].map(|arg| arg.downcast_ref::<CelString<'_>>());
    let compiled = args[1].as_any().and_then(|any| any.downcast_ref::<Compiled>());
    let is_match = match (text, source, compiled) {
        (Some(text), _, Some(compiled)) => compiled.0.is_match(text),
        (Some(text), Some(source), _) => {
            pay(source.len().saturating_mul(10_000).saturating_add(PATTERN_BYTES.1))?;
            let pattern = Pattern::new(source, PATTERN_BYTES.1);
            pattern.map_err(|why| ExecutionError::function_error("matches", why))?.is_match(text)
        }
        _ => {
            let types = Vec::from_iter(args.iter().map(|arg| arg.get_type().name().to_owned()));
            return Err(ExecutionError::no_such_member_overload("matches", types));
        }
    };
    pay(OF_PART).map(|()| CowVal::owned(CelBool::from(is_match)))
}

pub(super) fn extension(env: &mut Env) -> Result<(), DeclarationError> {
    let functions: [(&str, &[usize], cel::common::functions::Function); 8] = [
        ("@read", &[1], read),
        ("@search", &[1], search),
        ("@count", &[1], measure),
        ("@keep", &[1], keep),
        ("@numbers", &[1], numbers),
        ("@repeat", &[2], repeat),
        ("@matches", &[2], matches),
        ("@method", &[2, 3, 4], method),
    ];
    for (name, counts, function) in functions {
        for count in counts {
            env.add_overload(name, &format!("{name}{count}"), Vec::from_iter((0..*count).map(|_| DYN_TYPE)), function)?;
        }
    }
    Ok(())
}

/// A pattern that the expression has as a literal. It stands in for that string.
#[derive(Clone)]
struct Compiled(std::sync::Arc<Pattern>);

/// An expression knows them as the variables `@0`, `@1` and so on.
#[derive(Default)]
pub(super) struct Patterns(Vec<Compiled>);

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a pattern")
    }
}

impl Val for Compiled {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        <CelString<'_> as Val>::cel_type()
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }
}

impl VariableResolver for Patterns {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Some(CowVal::Borrowed(self.0.get(variable.strip_prefix('@')?.parse::<usize>().ok()?)?))
    }
}

pub(super) fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> IdedExpr {
    let args = args.into_iter().map(|expr| IdedExpr { id: 0, expr }).collect();
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args }) }
}

fn wrap(name: &str, expression: &mut IdedExpr) {
    if !matches!(expression.expr, Expr::Literal(_)) {
        *expression = call(name, [std::mem::take(expression).expr]);
    }
}

/// An error goes on from the name of the key.
pub(super) fn instrument(expression: &mut IdedExpr) -> Result<Patterns, String> {
    let mut patterns = Patterns::default();
    rewrite(expression, &mut patterns).map(|_| patterns)
}

/// Returns how many parts the expression has.
fn rewrite(expression: &mut IdedExpr, patterns: &mut Patterns) -> Result<usize, String> {
    let size = parts(expression).into_iter().try_fold(1, |sum, part| rewrite(part, patterns).map(|own| sum + own))?;
    match &mut expression.expr {
        Expr::Comprehension(each) => {
            let range = std::mem::take(&mut each.iter_range).expr;
            each.iter_range = call("@repeat", [range, Expr::Literal(LiteralValue::Int((size as i64).into()))]);
            if !matches!(each.accu_init.expr, Expr::List(_)) {
                wrap("@keep", &mut each.accu_init);
            }
        }
        Expr::List(_) | Expr::Map(_) => parts(expression).into_iter().for_each(|part| wrap("@keep", part)),
        Expr::Call(_) => rewrite_call(expression, patterns)?,
        _ => {}
    }
    Ok(size)
}

fn rewrite_call(expression: &mut IdedExpr, patterns: &mut Patterns) -> Result<(), String> {
    use operators::*;
    let Expr::Call(CallExpr { func_name, target, args }) = &mut expression.expr else { return Ok(()) };
    let is_namespace = |target: &IdedExpr| matches!(&target.expr, Expr::Ident(name) if ["lists", "math", "optional", "strings"].contains(&&**name));
    // The library runs `map` and `filter` in place only if it finds their own shape.
    let is_append = matches!(&args[..], [IdedExpr { expr: Expr::Ident(name), .. }, _] if name.starts_with(['@', '_']));
    let is_method = target.as_deref().is_some_and(|target| !is_namespace(target));
    match &**func_name {
        "matches" => {
            let mut operands =
                Vec::from_iter(target.take().map(|it| *it).into_iter().chain(std::mem::take(args)).map(|it| it.expr));
            if let [_, pattern @ Expr::Literal(LiteralValue::String(_))] = &mut operands[..]
                && let Expr::Literal(LiteralValue::String(source)) =
                    std::mem::replace(pattern, Expr::Ident(format!("@{}", patterns.0.len())))
            {
                let compiled = Pattern::new(&source, PATTERN_BYTES.0);
                let fault = |_| "has a regular expression that does not compile; write it as r'…'";
                patterns.0.push(Compiled(compiled.map_err(fault)?.into()));
            }
            *expression = call("@matches", operands);
        }
        "size" => target.as_deref_mut().into_iter().chain(args).for_each(|operand| wrap("@count", operand)),
        "hasValue" | "value" | "or" | "orValue" | "startsWith" | "endsWith" => {
            args.iter_mut().for_each(|arg| wrap("@read", arg));
        }
        name if is_method => {
            let is_costly = ["split", "replace", "join", "indexOf", "lastIndexOf", "format"].contains(&name);
            let again = Vec::from_iter(args.iter().take(if is_costly { 2 } else { 0 }).map(|arg| arg.expr.clone()));
            let own = [Expr::Literal(LiteralValue::String(name.to_owned().into()))]
                .into_iter()
                .chain(target.take().map(|it| it.expr));
            *target = Some(Box::new(call("@method", own.chain(again))));
            args.iter_mut().for_each(|arg| wrap("@read", arg));
        }
        "range" => args.iter_mut().for_each(|arg| wrap("@numbers", arg)),
        IN => args.iter_mut().zip(["@read", "@search"]).for_each(|(arg, how)| wrap(how, arg)),
        INDEX => wrap("@read", &mut args[1]),
        OPT_INDEX | OPT_SELECT => wrap("@read", expression),
        ADD if !is_append => args.iter_mut().for_each(|arg| wrap("@keep", arg)),
        ADD | CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE | NEGATE | "type" => {}
        EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS
            if args.iter().any(|arg| matches!(arg.expr, Expr::Literal(_))) => {}
        _ => args.iter_mut().for_each(|arg| wrap("@read", arg)),
    }
    Ok(())
}
