//! What the `cel` crate leaves to its user: checking names at load, compiling regexes once, and bounding cost.
//!
//! The syntax tree is rewritten. Every loop's range, and every list searched inside a loop, passes through a function
//! that charges its length to a budget; `matches` becomes a call to a regex that was compiled at load. The crate's
//! functions cannot capture, so the budget and the regexes of the running evaluation are thread-local.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        types::{CelBool, CelInt, CelList, CelMap, CelString, DYN_TYPE, INT_TYPE, STRING_TYPE},
        value::CowVal,
    },
};
use regex::{Regex, RegexBuilder};

use super::expression::Variable;
use crate::support::text::{nearest, printable, quoted};

/// One step is one turn of a loop, or ten elements of a list that is searched inside a loop.
pub const STEPS: i64 = 10_000;
const LOOP_COST: i64 = 10;
const SEARCH_COST: i64 = 1;
const LONGEST_SOURCE: usize = 16 << 10;
const CHARGE: &str = "@charge";
const MATCHES: &str = "@matches";

static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    // These fail only on a name declared twice, which every test of this module would show.
    let _ = env.add_extension(cel::extensions::strings);
    let _ = env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE, INT_TYPE], charge);
    let _ = env.add_overload(MATCHES, MATCHES, vec![STRING_TYPE, INT_TYPE], matches);
    Arc::new(env)
});

thread_local! {
    static BUDGET: Cell<i64> = const { Cell::new(0) };
    static REGEXES: RefCell<Option<Arc<[Regex]>>> = const { RefCell::new(None) };
}

pub fn library() -> Arc<Env> {
    Arc::clone(&LIBRARY)
}

pub fn compile(source: &str, variables: &[Variable]) -> Result<(IdedExpr, Vec<Regex>), String> {
    if source.len() > LONGEST_SOURCE {
        return Err("the expression is over 16 KiB: split the rule".to_owned());
    }
    let mut tree = LIBRARY.parser().max_recursion_depth(32).parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, printable(&error.msg)));
        format!("not valid CEL{}", first.unwrap_or_default())
    })?;
    let mut rewriter = Rewriter { variables, locals: Vec::new(), regexes: Vec::new() };
    rewriter.visit(&mut tree)?;
    Ok((tree, rewriter.regexes))
}

/// Runs one evaluation. `None` if it overdrew the budget, whatever `||` and `&&` made of the error.
pub fn run<T>(regexes: &Arc<[Regex]>, evaluate: impl FnOnce() -> T) -> Option<T> {
    BUDGET.set(STEPS * LOOP_COST);
    if !regexes.is_empty() {
        REGEXES.set(Some(Arc::clone(regexes)));
    }
    let result = evaluate();
    (BUDGET.get() >= 0).then_some(result)
}

fn charge<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let cost = last_int(&mut arguments)?;
    let range = arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let list = range.downcast_ref::<CelList>().map(|list| list.len());
    let length = list.or_else(|| range.downcast_ref::<CelMap>().map(|map| map.len())).unwrap_or(0);
    BUDGET.set(BUDGET.get().saturating_sub(cost.saturating_mul(length as i64)));
    if BUDGET.get() < 0 { Err(ExecutionError::InternalError("over budget".to_owned())) } else { Ok(range) }
}

fn matches<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let index = last_int(&mut arguments)? as usize;
    let text = arguments.first().and_then(|text| text.downcast_ref::<CelString>());
    let found = REGEXES.with_borrow(|regexes| Some(regexes.as_ref()?.get(index)?.is_match(text?.inner())));
    found.map(|found| CowVal::owned(CelBool::from(found))).ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn last_int(arguments: &mut Vec<CowVal<'_, '_>>) -> Result<i64, ExecutionError> {
    let last = arguments.pop().and_then(|value| value.downcast_ref::<CelInt>().map(|int| *int.inner()));
    last.ok_or(ExecutionError::MissingArgumentOrTarget)
}

struct Rewriter<'a> {
    variables: &'a [Variable],
    /// The variables of the loops around the node being visited.
    locals: Vec<String>,
    regexes: Vec<Regex>,
}

impl Rewriter<'_> {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        match &mut node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.check_name(name),
            Expr::Select(select) => {
                self.check_field(&select.operand.expr, &select.field)?;
                self.visit(&mut select.operand)
            }
            Expr::Call(call) => self.visit_call(call),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value)),
                EntryExpr::StructField(field) => self.visit(&mut field.value),
            }),
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                self.visit(&mut each.accu_init)?;
                wrap(&mut each.iter_range, CHARGE, LOOP_COST);
                let outer = self.locals.len();
                self.locals
                    .extend([each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()));
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.visit(part)?;
                }
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("not valid CEL here: there are no message types".to_owned()),
        }
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let is_namespaced = matches!(call.target.as_deref(), Some(IdedExpr { expr: Expr::Ident(namespace), .. })
            if is_function(&format!("{namespace}.{}", call.func_name)));
        if !is_namespaced {
            if call.func_name.starts_with(char::is_alphabetic) && !is_function(&call.func_name) {
                return Err(format!("unknown function {}", quoted(&call.func_name)));
            }
            call.target.iter_mut().try_for_each(|target| self.visit(target))?;
        }
        call.args.iter_mut().try_for_each(|argument| self.visit(argument))?;

        if call.func_name == "matches" {
            return self.precompile(call);
        }
        if let (operators::IN, [_, list], false) = (&*call.func_name, &mut *call.args, self.locals.is_empty()) {
            wrap(list, CHARGE, SEARCH_COST);
        }
        Ok(())
    }

    fn precompile(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let mut arguments: Vec<IdedExpr> = call.target.take().map(|text| *text).into_iter().collect();
        arguments.append(&mut call.args);
        let Ok([text, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), .. }]) =
            <[_; 2]>::try_from(arguments)
        else {
            return Err(
                "the pattern of matches() must be a string literal; use startsWith() or == for the rest".to_owned()
            );
        };
        let regex = RegexBuilder::new(pattern.inner()).size_limit(1 << 20).build();
        let regex = regex.map_err(|_| format!("{} is not a valid regular expression", quoted(pattern.inner())))?;
        *call = call_of(MATCHES, text, self.regexes.len() as i64);
        self.regexes.push(regex);
        Ok(())
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        let known = self.variables.iter().map(|variable| variable.name);
        let is_type = LIBRARY.types().find_type(name).is_some();
        if is_type || self.locals.iter().any(|local| local == name) || known.clone().any(|known| known == name) {
            return Ok(());
        }
        let nearest = nearest(name, known).unwrap_or_default();
        Err(format!(
            "unknown name {}; did you mean '{nearest}'? Plain text needs quotes inside CEL: '\"text\"'",
            quoted(name)
        ))
    }

    fn check_field(&self, operand: &Expr, field: &str) -> Result<(), String> {
        let Expr::Ident(name) = operand else { return Ok(()) };
        let variable = self.variables.iter().find(|variable| variable.name == name && !self.locals.contains(name));
        match variable.and_then(|variable| variable.fields) {
            Some(fields) if !fields.contains(&field) => {
                let nearest = nearest(field, fields.iter().copied()).unwrap_or_default();
                Err(format!("{name} has no field {}; did you mean '{nearest}'?", quoted(field)))
            }
            _ => Ok(()),
        }
    }
}

/// The crate has no public look-up by name, but it refuses to declare a name that is taken.
fn is_function(name: &str) -> bool {
    Context::with_env(library()).add_function(name, || true).is_err()
}

fn wrap(node: &mut IdedExpr, function: &str, number: i64) {
    let inner = std::mem::take(node);
    *node = IdedExpr { id: inner.id, expr: Expr::Call(call_of(function, inner, number)) };
}

fn call_of(function: &str, argument: IdedExpr, number: i64) -> CallExpr {
    let number = IdedExpr { id: argument.id, expr: Expr::Literal(LiteralValue::Int(number.into())) };
    CallExpr { func_name: function.to_owned(), target: None, args: vec![argument, number] }
}
