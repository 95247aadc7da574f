//! CEL expressions: checked and compiled once, evaluated within a budget.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, ExecutionError, IdedExpr,
    common::{
        ast::{Expr, LiteralValue, operators},
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::Val,
    },
};
use regex::Regex;
use serde_json::Value;

use super::sandbox;
use crate::support::text::{printable, quoted};

/// A variable that expressions may use. With `fields`, any other field of it is an error at load.
#[derive(Clone, Copy)]
pub struct Variable {
    pub name: &'static str,
    pub fields: Option<&'static [&'static str]>,
}

#[derive(Debug)]
pub struct Expression {
    tree: IdedExpr,
    regexes: Arc<[Regex]>,
}

/// The values of the variables, for any number of evaluations.
pub struct Scope<'v>(Context<'v, 'v>);

/// Why an evaluation gave no usable value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{} is missing", quoted(.0))]
    Missing(String),
    #[error("it gave {got} where {wanted} is needed")]
    WrongType { got: String, wanted: &'static str },
    #[error("it needs more than {} steps", sandbox::STEPS)]
    TooCostly,
    #[error("{0}")]
    Other(String),
}

impl Expression {
    /// Refuses bad syntax, unknown variables, fields and functions, and regexes that are not valid literals.
    pub fn compile(source: &str, variables: &[Variable]) -> Result<Self, String> {
        let (tree, regexes) = sandbox::compile(source, variables)?;
        Ok(Self { tree, regexes: regexes.into() })
    }

    pub fn boolean(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        self.evaluate(scope, "true or false", |value| value.downcast_ref::<CelBool>().map(|value| *value.inner()))
    }

    pub fn string(&self, scope: &Scope<'_>) -> Result<String, Failure> {
        self.evaluate(scope, "a string", as_string)
    }

    pub fn strings(&self, scope: &Scope<'_>) -> Result<Vec<String>, Failure> {
        self.evaluate(scope, "a list of strings", |value| {
            value.downcast_ref::<CelList>()?.iter().map(|item| as_string(item.as_ref())).collect()
        })
    }

    /// A field of this variable, and a text that it must equal or hold for the expression to be true.
    pub fn demand(&self, variable: &str) -> Option<(&str, &str)> {
        demand(&self.tree.expr, variable)
    }

    fn evaluate<T>(
        &self,
        scope: &Scope<'_>,
        wanted: &'static str,
        read: impl for<'v> FnOnce(&(dyn Val + 'v)) -> Option<T>,
    ) -> Result<T, Failure> {
        let result = sandbox::run(&self.regexes, || cel::Value::resolve_val(&self.tree, &scope.0));
        let value = result.ok_or(Failure::TooCostly)?.map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => Failure::Missing(key.to_string()),
            other => Failure::Other(printable(&other.to_string()).chars().take(200).collect()),
        })?;
        read(value.as_ref()).ok_or_else(|| Failure::WrongType { got: format!("a {}", value.get_type().name()), wanted })
    }
}

impl Default for Scope<'_> {
    fn default() -> Self {
        Self(Context::with_env(sandbox::library()))
    }
}

impl<'v> Scope<'v> {
    /// Binds a JSON value. Whole numbers become `int`, so that `claims.level + 1` works.
    pub fn bind(&mut self, name: &str, value: &'v Value) {
        self.0.add_variable_as_val(name, from_json(value));
    }

    /// Binds an object whose fields are all text.
    pub fn bind_texts(&mut self, name: &str, fields: &[(&'v str, &'v str)]) {
        let fields = fields.iter().map(|&(key, text)| (key, Box::new(CelString::from(text)) as Box<dyn Val + 'v>));
        self.0.add_variable_as_val(name, object(fields));
    }
}

fn demand<'e>(expression: &'e Expr, variable: &str) -> Option<(&'e str, &'e str)> {
    let Expr::Call(call) = expression else { return None };
    let [left, right] = call.args.as_slice() else { return None };
    match (call.func_name.as_str(), &left.expr, &right.expr) {
        (operators::LOGICAL_AND, left, right) => demand(left, variable).or_else(|| demand(right, variable)),
        (operators::EQUALS, Expr::Select(select), Expr::Literal(LiteralValue::String(text)))
        | (operators::EQUALS | operators::IN, Expr::Literal(LiteralValue::String(text)), Expr::Select(select)) => {
            let is_field = !select.test && matches!(&select.operand.expr, Expr::Ident(name) if name == variable);
            is_field.then(|| (select.field.as_str(), text.inner()))
        }
        _ => None,
    }
}

fn as_string(value: &(dyn Val + '_)) -> Option<String> {
    value.downcast_ref::<CelString>().map(|text| text.inner().to_owned())
}

fn from_json<'v>(value: &'v Value) -> Box<dyn Val + 'v> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(uint)) => Box::new(CelUInt::from(uint)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(from_json).collect::<Vec<_>>())),
        Value::Object(fields) => object(fields.iter().map(|(key, value)| (key.as_str(), from_json(value)))),
    }
}

fn object<'v>(fields: impl Iterator<Item = (&'v str, Box<dyn Val + 'v>)>) -> Box<dyn Val + 'v> {
    Box::new(CelMap::from(fields.map(|(key, value)| (CelMapKey::from(key), value)).collect::<HashMap<_, _>>()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VARIABLES: [Variable; 2] =
        [Variable { name: "claims", fields: None }, Variable { name: "target", fields: Some(&["namespace"]) }];

    fn holds(source: &str, claims: &Value) -> Result<bool, Failure> {
        let mut scope = Scope::default();
        scope.bind("claims", claims);
        scope.bind_texts("target", &[("namespace", "team-a")]);
        Expression::compile(source, &VARIABLES).unwrap().boolean(&scope)
    }

    #[test]
    fn usual_expressions_hold() {
        let claims = json!({"sub": "repo:Acme/app", "level": 2, "groups": ["team-a"], "a.io": {"b": 1.5}});
        for source in [
            "target.namespace in claims.groups",
            "claims.level + 1 == 3 && claims['a.io'].b > 1.0",
            "claims.sub.matches('^repo:[A-Z]') && !matches(claims.sub, 'x$')",
            "claims.groups.map(g, 'x:' + g).exists(g, g in ['x:team-a'])",
            "claims.sub.split(':')[1].lowerAscii().startsWith('acme/')",
            "!has(claims.email) && claims.?email.orValue('none') == 'none' && type(claims.sub) == string",
        ] {
            assert_eq!(holds(source, &claims), Ok(true), "{source}");
        }
    }

    #[test]
    fn mistakes_are_found_at_load() {
        for (source, message) in [
            ("claim.sub == 'a'", "did you mean 'claims'"),
            ("target.namespce == 'a'", "did you mean 'namespace'"),
            ("claims.sub.startswith('a')", "unknown function 'startswith'"),
            ("claims.groups.all(g, true) && g == 'a'", "unknown name 'g'"),
            ("claims.sub.matches('(')", "not a valid regular expression"),
            ("claims.sub.matches(claims.pattern)", "must be a string literal"),
            ("claims.sub ==", "not valid CEL"),
            ("", "not valid CEL"),
        ] {
            let error = Expression::compile(source, &VARIABLES).unwrap_err();
            assert!(error.contains(message), "{source}: {error}");
        }
    }

    #[test]
    fn a_missing_claim_or_a_wrong_type_is_a_failure() {
        assert_eq!(holds("'a' in claims.groups", &json!({})), Err(Failure::Missing("groups".into())));
        assert!(matches!(holds("claims.sub", &json!({"sub": "a"})), Err(Failure::WrongType { .. })));
    }

    #[test]
    fn a_costly_expression_fails_even_where_cel_would_swallow_the_error() {
        let claims = json!({"groups": (0..2000).collect::<Vec<_>>()});
        assert_eq!(holds("claims.groups.all(a, a >= 0)", &claims), Ok(true));
        for source in
            ["claims.groups.all(a, claims.groups.all(b, true)) || true", "claims.groups.all(a, a in claims.groups)"]
        {
            assert_eq!(holds(source, &claims), Err(Failure::TooCostly), "{source}");
        }
    }
}
