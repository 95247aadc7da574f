//! Rewriting an expression so that it pays for its work as it runs.
//!
//! What the source alone decides is added up at load, and charged once for the expression and once for each turn of
//! a loop. An operand whose size only the request decides passes through a function of [`sandbox`], which charges for
//! it before the operator gets it.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{
    cost::{MULTIPLYING, STEP},
    regexes::CompiledRegex,
    sandbox::{self, COPY, COPY_OPTIONAL, MATCHES, METHOD, NOT_WITHHELD, READ, READ_KEY, READ_TEXT, SPEND},
};

/// The name under which `map`, `filter`, `all` and `exists` gather their result.
const ACCUMULATOR: &str = "@result";

#[derive(Default)]
pub struct Meter {
    /// The cost of the part outside any loop.
    pub fixed_cost: usize,
    /// How many times an input is searched outside any loop, as by `target.namespace in claims.groups`. Each is
    /// charged in advance as a read of all the inputs, so that the usual rule runs with nothing added to it.
    pub input_searches: usize,
    pub regexes: Vec<CompiledRegex>,
    /// The variables of the loops around the node being visited.
    locals: Vec<String>,
}

impl Meter {
    pub fn install(tree: &mut IdedExpr) -> Result<Self, String> {
        let mut meter = Self::default();
        meter.fixed_cost = meter.visit(tree)?;
        Ok(meter)
    }

    /// Returns the node's fixed cost.
    fn visit(&mut self, node: &mut IdedExpr) -> Result<usize, String> {
        // A loop's variable may hold an optional, and then a plain `.name` gives one too.
        let may_be_optional = !self.locals.is_empty() && !self.is_input(node);
        let gives_optional = match &node.expr {
            Expr::Select(select) => may_be_optional && !select.test,
            Expr::Call(call) if call.func_name == operators::INDEX => may_be_optional,
            Expr::Call(call) => matches!(&*call.func_name, operators::OPT_INDEX | operators::OPT_SELECT),
            _ => false,
        };
        // The source bounds the size of a list or a map of literals.
        let element_charge = (!is_constant(node)).then_some(COPY);
        let cost = match &mut node.expr {
            Expr::Literal(LiteralValue::String(text)) => text.inner().len() / 4,
            Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len() / 4,
            Expr::Ident(name) => name.len() / 8,
            Expr::Select(select) => self.visit(&mut select.operand)? + select.field.len() / 8,
            Expr::Call(call) => self.visit_call(call)?,
            Expr::List(list) => self.visit_all(&mut list.elements, element_charge)?,
            Expr::Map(map) => {
                let parts = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                });
                self.visit_all(parts, element_charge)?
            }
            Expr::Comprehension(each) => self.visit_loop(each)?,
            Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => 0,
        };
        Ok(STEP + cost + if gives_optional { charge(node, COPY_OPTIONAL) } else { 0 })
    }

    fn visit_all<'n>(
        &mut self,
        operands: impl IntoIterator<Item = &'n mut IdedExpr>,
        function: Option<&str>,
    ) -> Result<usize, String> {
        let visit = |operand: &mut IdedExpr| {
            let function = function.filter(|_| !is_constant(operand));
            Ok(self.visit(operand)? + function.map_or(0, |function| charge(operand, function)))
        };
        operands.into_iter().map(visit).sum()
    }

    fn visit_loop(&mut self, each: &mut ComprehensionExpr) -> Result<usize, String> {
        let mut once =
            self.visit_all([&mut each.iter_range], Some(READ))? + self.visit_all([&mut each.accu_init], Some(COPY))?;
        let outer = self.locals.len();
        self.locals.extend([each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()));
        let turn = STEP + self.visit(&mut each.loop_cond)? + self.visit(&mut each.loop_step)?;
        once += self.visit_all([&mut each.result], (each.accu_var != ACCUMULATOR).then_some(COPY))?;
        self.locals.truncate(outer);

        // `all` and `exists` go on after an error in their step, so it is their condition that must end them.
        let has_condition = !matches!(each.loop_cond.expr, Expr::Literal(_));
        let on_each_turn = if has_condition { Some(&mut each.loop_cond) } else { start_of_step(&mut each.loop_step) };
        match on_each_turn {
            Some(node) => sandbox::wrap(node, SPEND, Some(number(turn))),
            None => sandbox::wrap(&mut each.loop_step, SPEND, Some(number(turn))),
        }
        Ok(once)
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<usize, String> {
        let name = call.func_name.clone();
        if name == "matches" {
            return self.precompile(call);
        }
        if MULTIPLYING.contains(&&*name)
            && call.args.len() <= 3
            && let Some(receiver) = call.target.take()
        {
            call.func_name = METHOD.to_owned();
            call.args.insert(0, *receiver);
            call.args.push(sandbox::literal(LiteralValue::String(name.into())));
            return self.visit_all(&mut call.args, None);
        }
        let mut operands: Vec<&mut IdedExpr> = call.target.as_deref_mut().into_iter().chain(&mut call.args).collect();
        let (first, others) = match (&*name, &mut *operands) {
            (operators::ADD, [IdedExpr { expr: Expr::Ident(left), .. }, IdedExpr { expr: Expr::List(added), .. }])
                if left == ACCUMULATOR =>
            {
                // What a loop gathers stays in memory, so here even a literal is charged as a copy.
                let cost = self.visit_all(&mut added.elements, None)?;
                return Ok(cost + added.elements.iter_mut().map(|element| charge(element, COPY)).sum::<usize>());
            }
            (operators::IN, [_, IdedExpr { expr: Expr::List(_), .. }]) => (None, None),
            (operators::IN, [item, container])
                if self.locals.is_empty() && self.is_input(container) && (is_constant(item) || self.is_input(item)) =>
            {
                self.input_searches += 1;
                (None, None)
            }
            (operators::IN, _) => (Some(READ), Some(READ)),
            (operators::EQUALS | operators::NOT_EQUALS, [_, IdedExpr { expr: Expr::Literal(_), .. }]) => (None, None),
            (operators::EQUALS | operators::NOT_EQUALS, _) => (Some(READ), None),
            (operators::INDEX | operators::OPT_INDEX, [container, key]) => {
                let is_plain = matches!(key.expr, Expr::Literal(LiteralValue::String(_) | LiteralValue::Int(_)));
                let cost = self.visit(container)? + self.visit(key)?;
                return Ok(cost + if is_plain { 0 } else { charge(key, READ_KEY) });
            }
            ("startsWith" | "endsWith", _) => (None, Some(READ_TEXT)),
            ("contains" | "size", _) => (Some(READ_TEXT), Some(READ_TEXT)),
            (name, _) if takes_constant_time(name) => (None, None),
            // The work and the result of everything else are within a small multiple of the operands' size.
            _ => (Some(COPY), Some(COPY)),
        };
        let mut operands = operands.into_iter();
        Ok(self.visit_all(operands.next(), first)? + self.visit_all(operands, others)?)
    }

    fn precompile(&mut self, call: &mut CallExpr) -> Result<usize, String> {
        let mut operands: Vec<IdedExpr> = call.target.take().map(|text| *text).into_iter().collect();
        operands.append(&mut call.args);
        let Ok([mut text, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), .. }]) =
            <[_; 2]>::try_from(operands)
        else {
            return Err(
                "the pattern of matches() must be a string literal; use startsWith() or == for the rest".to_owned()
            );
        };
        let cost = self.visit(&mut text)?;
        (call.func_name, call.args) = (MATCHES.to_owned(), vec![text, sandbox::literal(number(self.regexes.len()))]);
        self.regexes.push(CompiledRegex::new(pattern.inner())?);
        Ok(cost + STEP)
    }

    /// Whether it is a variable that Brevet binds, or a field of one.
    fn is_input(&self, node: &IdedExpr) -> bool {
        match &node.expr {
            Expr::Ident(name) => !self.locals.contains(name),
            Expr::Select(select) => self.is_input(&select.operand),
            _ => false,
        }
    }
}

/// These look at no more than an operand's type, or pass it on as it is.
fn takes_constant_time(function: &str) -> bool {
    use operators::{CONDITIONAL, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_STRICTLY_FALSE, OPT_SELECT};
    [CONDITIONAL, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_STRICTLY_FALSE, OPT_SELECT, NOT_WITHHELD]
        .contains(&function)
        || ["type", "dyn", "hasValue", "value", "or", "orValue"].contains(&function)
}

fn is_constant(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Literal(_) => true,
        Expr::List(list) => list.elements.iter().all(is_constant),
        Expr::Map(map) => map.entries.iter().all(
            |entry| matches!(&entry.expr, EntryExpr::MapEntry(entry) if is_constant(&entry.key) && is_constant(&entry.value)),
        ),
        _ => false,
    }
}

/// The first thing that a turn evaluates. The crate appends in place only if the step keeps its shape,
/// `test ? @result + [item] : @result` or `@result + [item]`. Otherwise it copies the list on each turn.
fn start_of_step(step: &mut IdedExpr) -> Option<&mut IdedExpr> {
    let Expr::Call(call) = &mut step.expr else { return None };
    match (&*call.func_name, &mut *call.args) {
        (operators::CONDITIONAL, [test, ..]) => Some(test),
        (operators::ADD, [_, IdedExpr { expr: Expr::List(added), .. }]) => added.elements.first_mut(),
        _ => None,
    }
}

/// Returns the fixed cost of the added call.
fn charge(node: &mut IdedExpr, function: &str) -> usize {
    sandbox::wrap(node, function, None);
    STEP
}

fn number(value: usize) -> LiteralValue {
    LiteralValue::Int((value as i64).into())
}
