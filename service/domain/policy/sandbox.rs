//! The functions that are added to an expression at load, and the evaluation that they act on.
//!
//! The `cel` crate has no cost limit, and its functions cannot capture, so the running evaluation is thread-local.
//! The names start with `@`, which no source can write. Most of the functions charge for a value and pass it on.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, Expr, LiteralValue},
        functions::Function,
        types::{CelBool, CelDouble, CelInt, CelOptional, CelString, DYN_TYPE, INT_TYPE, STRING_TYPE},
        value::{CowVal, Val},
    },
};

use super::{
    cost::{self, Budget, STEP, Size},
    regexes::CompiledRegex,
};

/// `(value, units)`: charges a fixed cost.
pub const SPEND: &str = "@spend";
/// `(value)`: charges for reading all of it.
pub const READ: &str = "@read";
/// `(value)`: charges for reading it if it is a string or bytes.
pub const READ_TEXT: &str = "@read_text";
/// `(value)`: charges for looking it up in a list or a map.
pub const READ_KEY: &str = "@read_key";
/// `(value)`: charges for a copy of it.
pub const COPY: &str = "@copy";
/// `(value)`: charges for a copy if it is an optional, since selecting one copies what is selected.
pub const COPY_OPTIONAL: &str = "@copy_optional";
/// `(receiver, arguments…, name)`: charges for one of [`cost::MULTIPLYING`], and then calls it.
pub const METHOD: &str = "@method";
/// `(text, number)`: searches with a regex that was compiled at load.
pub const MATCHES: &str = "@matches";
/// `(claims, name or null)`: fails if that claim, or with null any claim, is withheld.
pub const NOT_WITHHELD: &str = "@not_withheld";

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Answer<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    // These fail only on a name declared twice, which the tests of expressions would show.
    let _ = env.add_extension(cel::extensions::strings);
    let _ = env.add_overload(MATCHES, MATCHES, vec![STRING_TYPE, INT_TYPE], matches);
    let functions: [(&str, usize, Function); 11] = [
        (SPEND, 2, spend_fixed),
        (READ, 1, |arguments| charge(arguments, |value| Size::of(value).read_cost())),
        (READ_TEXT, 1, |arguments| charge(arguments, |value| cost::byte_length(value).unwrap_or(0) / 8)),
        (READ_KEY, 1, read_key),
        (COPY, 1, |arguments| charge(arguments, |value| Size::of(value).copy_cost())),
        (COPY_OPTIONAL, 1, copy_optional),
        (NOT_WITHHELD, 2, not_withheld),
        (METHOD, 2, method),
        (METHOD, 3, method),
        (METHOD, 4, method),
        (METHOD, 5, method),
    ];
    for (name, count, function) in functions {
        let _ = env.add_overload(name, &format!("{name}/{count}"), (0..count).map(|_| DYN_TYPE).collect(), function);
    }
    Arc::new(env)
});

thread_local! {
    static UNITS_LEFT: Cell<usize> = const { Cell::new(0) };
    static REGEXES: RefCell<Option<Arc<[CompiledRegex]>>> = const { RefCell::new(None) };
    static WITHHELD: RefCell<Option<Arc<[String]>>> = const { RefCell::new(None) };
}

pub fn library() -> Arc<Env> {
    Arc::clone(&LIBRARY)
}

/// Runs one evaluation. `None` if the budget is spent, whatever `||` and `&&` made of the error.
pub fn run<T>(
    budget: &Budget,
    regexes: &Arc<[CompiledRegex]>,
    withheld: Option<&Arc<[String]>>,
    evaluate: impl FnOnce() -> T,
) -> Option<T> {
    if budget.is_spent() {
        return None;
    }
    UNITS_LEFT.set(budget.left());
    WITHHELD.set(withheld.cloned());
    if !regexes.is_empty() {
        REGEXES.set(Some(Arc::clone(regexes)));
    }
    let result = evaluate();
    budget.spend(budget.left() - UNITS_LEFT.get());
    (!budget.is_spent()).then_some(result)
}

/// Makes the node the first argument of one of the functions above.
pub fn wrap(node: &mut IdedExpr, function: &str, second: Option<LiteralValue>) {
    let args = [std::mem::take(node)].into_iter().chain(second.map(literal)).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

pub fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}

fn spend(units: usize) -> Result<(), ExecutionError> {
    UNITS_LEFT.set(UNITS_LEFT.get().saturating_sub(units));
    if UNITS_LEFT.get() == 0 { Err(ExecutionError::InternalError("over budget".to_owned())) } else { Ok(()) }
}

fn charge<'b, 'v>(mut arguments: Arguments<'b, 'v>, cost: impl FnOnce(&(dyn Val + 'v)) -> usize) -> Answer<'b, 'v> {
    // Measuring a value is work too, which a spent budget must not pay for.
    spend(0)?;
    let value = pop(&mut arguments)?;
    spend(cost(value.as_ref()))?;
    Ok(value)
}

fn spend_fixed<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    spend(pop_number(&mut arguments)?)?;
    pop(&mut arguments)
}

fn read_key<'b, 'v>(arguments: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    let key = charge(arguments, |key| Size::of(key).read_cost())?;
    // The crate's own error for such an index holds a copy of the whole list.
    if key.downcast_ref::<CelDouble>().is_some_and(|key| key.inner().fract() != 0.0 || key.inner().abs() > 9e18) {
        return Err(ExecutionError::function_error("[]", "an index must be a whole number"));
    }
    Ok(key)
}

fn copy_optional<'b, 'v>(arguments: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    charge(arguments, |value| value.downcast_ref::<CelOptional>().map_or(0, |_| Size::of(value).copy_cost()))
}

fn method<'b, 'v>(mut operands: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    spend(8 * STEP)?;
    let name = pop(&mut operands)?.downcast_ref::<CelString>().map(|name| name.inner().to_owned()).unwrap_or_default();
    operands.iter().try_for_each(|operand| spend(Size::of(operand.as_ref()).copy_cost()))?;
    spend(cost::of_method(&name, &operands))?;

    // The crate lets nobody call a method but through an expression.
    let mut context = Context::with_env(library());
    let mut names = operands.into_iter().zip(["a", "b", "c", "d"]).map(|(operand, name)| {
        context.add_variable_as_val(name, operand.into_owned());
        IdedExpr { id: 0, expr: Expr::Ident(name.to_owned()) }
    });
    let call = CallExpr { func_name: name, target: names.next().map(Box::new), args: names.collect() };
    let call = IdedExpr { id: 0, expr: Expr::Call(call) };
    let result = cel::Value::resolve_val(&call, &context)?.into_owned();
    Ok(CowVal::Owned(result))
}

fn matches<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    let number = pop_number(&mut arguments)?;
    let text = arguments.first().and_then(|text| text.downcast_ref::<CelString>()).map(CelString::inner);
    REGEXES.with_borrow(|regexes| {
        let compiled = regexes.as_ref().and_then(|regexes| regexes.get(number));
        let (compiled, text) = compiled.zip(text).ok_or(ExecutionError::MissingArgumentOrTarget)?;
        spend(text.len().saturating_mul(compiled.cost_per_byte))?;
        Ok(CowVal::owned(CelBool::from(compiled.regex.is_match(text))))
    })
}

fn not_withheld<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Answer<'b, 'v> {
    spend(WITHHELD.with_borrow(|withheld| withheld.as_ref().map_or(0, |names| names.len())))?;
    let asked = pop(&mut arguments)?;
    let asked = asked.downcast_ref::<CelString>().map(CelString::inner);
    let is_asked = |name: &&String| asked.is_none_or(|asked| asked == *name);
    match WITHHELD.with_borrow(|withheld| withheld.as_deref()?.iter().find(is_asked).cloned()) {
        Some(name) => Err(ExecutionError::NoSuchKey(Arc::new(name))),
        None => pop(&mut arguments),
    }
}

fn pop<'b, 'v>(arguments: &mut Arguments<'b, 'v>) -> Answer<'b, 'v> {
    arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn pop_number(arguments: &mut Arguments<'_, '_>) -> Result<usize, ExecutionError> {
    let number = pop(arguments)?.downcast_ref::<CelInt>().map(|int| *int.inner() as usize);
    number.ok_or(ExecutionError::MissingArgumentOrTarget)
}
