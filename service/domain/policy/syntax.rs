//! Reading an expression at load: refusing unknown names, and finding which claims it depends on.

use cel::{
    Context, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::sandbox::{self, NOT_WITHHELD};
use crate::domain::text::{nearest, printable, quoted};

const LONGEST_SOURCE: usize = 16 << 10;

/// A variable that expressions may use.
#[derive(Clone, Copy)]
pub struct Variable {
    pub name: &'static str,
    /// Any other field is an error at load. `None` for the claims, whose names only the issuer knows.
    pub fields: Option<&'static [&'static str]>,
}

/// The claims that an expression depends on.
#[derive(Clone, Debug, Default)]
pub struct ClaimsRead {
    pub names: Vec<String>,
    /// It reads claims whose names are known only when it runs.
    pub has_unnamed: bool,
}

/// A text that a claim must equal or hold for the expression to be true.
#[derive(Clone, Debug)]
pub struct Demand {
    pub claim: String,
    pub text: String,
    /// `"text" in claims.name`, which fails on anything but a list or a map.
    pub is_membership: bool,
}

pub fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > LONGEST_SOURCE {
        return Err("the expression is over 16 KiB: split the rule".to_owned());
    }
    sandbox::library().parser().max_recursion_depth(32).parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, printable(&error.msg)));
        format!("not valid CEL{}", first.unwrap_or_default())
    })
}

pub fn demand(expression: &Expr) -> Option<Demand> {
    let Expr::Call(call) = expression else { return None };
    let [left, right] = call.args.as_slice() else { return None };
    match (call.func_name.as_str(), &left.expr, &right.expr) {
        (operators::LOGICAL_AND, left, right) => demand(left).or_else(|| demand(right)),
        (operators::EQUALS, Expr::Select(select), Expr::Literal(LiteralValue::String(text)))
        | (operators::EQUALS | operators::IN, Expr::Literal(LiteralValue::String(text)), Expr::Select(select)) => {
            let is_claim = !select.test && matches!(&select.operand.expr, Expr::Ident(name) if name == "claims");
            let is_membership = call.func_name == operators::IN;
            is_claim.then(|| Demand { claim: select.field.clone(), text: text.inner().to_owned(), is_membership })
        }
        _ => None,
    }
}

/// Checks every name. It also makes each test of a claim's presence fail if the claim is withheld: otherwise
/// `has(claims.groups) && …` would take a member of hundreds of groups for a member of none.
pub fn check(tree: &mut IdedExpr, variables: &[Variable]) -> Result<ClaimsRead, String> {
    let mut checker = Checker { variables, locals: Vec::new(), read: ClaimsRead::default() };
    checker.visit(tree)?;
    Ok(checker.read)
}

struct Checker<'a> {
    variables: &'a [Variable],
    /// The variables of the loops around the node being visited.
    locals: Vec<String>,
    read: ClaimsRead,
}

impl Checker<'_> {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if self.is_claims(node) {
            self.note_claim(node, None, true);
            return Ok(());
        }
        match &mut node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.check_name(name),
            Expr::Select(select) if self.is_claims(&select.operand) => {
                self.note_claim(&mut select.operand, Some(select.field.clone()), select.test);
                Ok(())
            }
            Expr::Select(select) => {
                self.check_field(&select.operand, &select.field)?;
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
        // `optional.of(x)` is parsed as a method of `optional`.
        if let Some(IdedExpr { expr: Expr::Ident(namespace), .. }) = call.target.as_deref()
            && let name = format!("{namespace}.{}", call.func_name)
            && is_function(&name)
        {
            (call.func_name, call.target) = (name, None);
        }
        if call.func_name.starts_with(char::is_alphabetic) && !is_function(&call.func_name) {
            return Err(format!("unknown function {}", quoted(&call.func_name)));
        }
        match (&*call.func_name, &mut *call.args) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [map, key])
            | (operators::IN, [key, map])
                if self.is_claims(map) =>
            {
                let name = match &key.expr {
                    Expr::Literal(LiteralValue::String(name)) => Some(name.inner().to_owned()),
                    _ => None,
                };
                self.note_claim(map, name, call.func_name != operators::INDEX);
                self.visit(key)
            }
            (_, arguments) => {
                call.target.as_deref_mut().into_iter().chain(arguments).try_for_each(|operand| self.visit(operand))
            }
        }
    }

    /// `claims` is the node of the variable itself.
    fn note_claim(&mut self, claims: &mut IdedExpr, name: Option<String>, tests_presence: bool) {
        if tests_presence {
            let name = name.clone().map_or(LiteralValue::Null, |name| LiteralValue::String(name.into()));
            sandbox::wrap(claims, NOT_WITHHELD, Some(name));
        }
        self.read.has_unnamed |= name.is_none();
        self.read.names.extend(name.filter(|name| !self.read.names.contains(name)));
    }

    fn is_claims(&self, node: &IdedExpr) -> bool {
        self.variable(node).is_some_and(|variable| variable.fields.is_none())
    }

    fn variable(&self, node: &IdedExpr) -> Option<&Variable> {
        let Expr::Ident(name) = &node.expr else { return None };
        self.variables.iter().find(|variable| variable.name == name && !self.locals.contains(name))
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        let known = self.variables.iter().map(|variable| variable.name);
        let is_type = sandbox::library().types().find_type(name).is_some();
        if is_type || self.locals.iter().any(|local| local == name) || known.clone().any(|known| known == name) {
            return Ok(());
        }
        let nearest = nearest(name, known).unwrap_or_default();
        Err(format!(
            "unknown name {}; did you mean '{nearest}'? Plain text needs quotes inside CEL: '\"text\"'",
            quoted(name)
        ))
    }

    fn check_field(&self, operand: &IdedExpr, field: &str) -> Result<(), String> {
        match self.variable(operand) {
            Some(Variable { name, fields: Some(fields) }) if !fields.contains(&field) => {
                let nearest = nearest(field, fields.iter().copied()).unwrap_or_default();
                Err(format!("{name} has no field {}; did you mean '{nearest}'?", quoted(field)))
            }
            _ => Ok(()),
        }
    }
}

/// The crate has no public look-up by name, but it refuses to declare a name that is taken.
fn is_function(name: &str) -> bool {
    Context::with_env(sandbox::library()).add_function(name, || true).is_err()
}
