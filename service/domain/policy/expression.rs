//! CEL expressions: checked and compiled once, evaluated within a budget.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, ExecutionError, IdedExpr,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::Val,
    },
};
use serde_json::Value;

pub use super::{
    cost::Budget,
    syntax::{ClaimsRead, Demand, Variable},
};
use super::{
    cost::{STEP, STEPS, Size},
    meter::Meter,
    regexes::CompiledRegex,
    sandbox, syntax,
};
use crate::domain::text::{printable, quoted};

#[derive(Clone, Debug)]
pub struct Expression {
    source: Arc<str>,
    tree: IdedExpr,
    regexes: Arc<[CompiledRegex]>,
    fixed_cost: usize,
    input_searches: usize,
    demand: Option<Demand>,
    claims_read: ClaimsRead,
}

/// The values of the variables, for any number of evaluations.
pub struct Scope<'v> {
    context: Context<'v, 'v>,
    budget: &'v Budget,
    /// Of all the JSON that is bound.
    input_size: Size,
    withheld: Option<Arc<[String]>>,
}

/// Why an evaluation gave no usable value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{} is missing", quoted(.0))]
    Missing(String),
    #[error("the issuer withheld {}, and sent a pointer in its place", quoted(.0))]
    Withheld(String),
    #[error("it gave {got} where {wanted} is needed")]
    WrongType { got: String, wanted: &'static str },
    #[error("the expressions need more than {STEPS} steps for this request")]
    TooCostly,
    #[error("{0}")]
    Other(String),
}

impl Expression {
    /// Refuses bad syntax, unknown variables, fields and functions, and regexes that are not valid literals.
    pub fn compile(source: &str, variables: &[Variable]) -> Result<Self, String> {
        let mut tree = syntax::parse(source)?;
        let demand = syntax::demand(&tree.expr);
        let claims_read = syntax::check(&mut tree, variables)?;
        let Meter { fixed_cost, input_searches, regexes, .. } = Meter::install(&mut tree)?;
        Ok(Self {
            source: source.into(),
            tree,
            regexes: regexes.into(),
            fixed_cost,
            input_searches,
            demand,
            claims_read,
        })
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

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn demand(&self) -> Option<&Demand> {
        self.demand.as_ref()
    }

    pub fn claims_read(&self) -> &ClaimsRead {
        &self.claims_read
    }

    /// CEL reports only the first failure, and a claim that is merely missing must not hide one that is withheld.
    fn reads_withheld<'s>(&self, scope: &'s Scope<'_>) -> Option<&'s String> {
        let is_read = |name: &&String| self.claims_read.has_unnamed || self.claims_read.names.contains(name);
        scope.withheld.as_deref()?.iter().find(is_read)
    }

    fn evaluate<T>(
        &self,
        scope: &Scope<'_>,
        wanted: &'static str,
        read: impl for<'v> FnOnce(&(dyn Val + 'v)) -> Option<T>,
    ) -> Result<T, Failure> {
        scope.budget.spend(self.fixed_cost + self.input_searches * scope.input_size.read_cost());
        let evaluate = || cel::Value::resolve_val(&self.tree, &scope.context);
        let result = sandbox::run(scope.budget, &self.regexes, scope.withheld.as_ref(), evaluate);
        let value = result.ok_or(Failure::TooCostly)?.map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => scope.missing(self.reads_withheld(scope).unwrap_or(&key)),
            other => Failure::Other(printable(&other.to_string()).chars().take(200).collect()),
        })?;
        read(value.as_ref()).ok_or_else(|| Failure::WrongType { got: format!("a {}", value.get_type().name()), wanted })
    }
}

impl<'v> Scope<'v> {
    pub fn new(budget: &'v Budget) -> Self {
        Self { context: Context::with_env(sandbox::library()), budget, input_size: Size::default(), withheld: None }
    }

    /// Binds a JSON value. Whole numbers become `int`, so that `claims.level + 1` works.
    pub fn bind(&mut self, name: &str, value: &'v Value) {
        let earlier = self.input_size.values;
        self.context.add_variable_as_val(name, from_json(value, &mut self.input_size));
        self.budget.spend((self.input_size.values - earlier) * STEP);
    }

    /// Names the claims that the subject has and its JWT leaves out. Even asking whether they are there fails.
    pub fn withhold(&mut self, claims: Vec<String>) {
        self.withheld = (!claims.is_empty()).then(|| claims.into());
    }

    /// The failure of an expression that needs this key, and does not find it.
    pub fn missing(&self, key: &str) -> Failure {
        let is_withheld = self.withheld.as_ref().is_some_and(|names| names.iter().any(|name| name == key));
        if is_withheld { Failure::Withheld(key.to_owned()) } else { Failure::Missing(key.to_owned()) }
    }

    /// Binds an object whose fields are all text.
    pub fn bind_texts(&mut self, name: &str, fields: &[(&'v str, &'v str)]) {
        let fields = fields.iter().map(|&(key, text)| (key, Box::new(CelString::from(text)) as Box<dyn Val + 'v>));
        self.context.add_variable_as_val(name, object(fields));
    }
}

fn as_string(value: &(dyn Val + '_)) -> Option<String> {
    value.downcast_ref::<CelString>().map(|text| text.inner().to_owned())
}

fn from_json<'v>(value: &'v Value, size: &mut Size) -> Box<dyn Val + 'v> {
    size.values += 1;
    size.bytes += value.as_str().map_or(0, str::len);
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(uint)) => Box::new(CelUInt::from(uint)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => {
            Box::new(CelList::from(items.iter().map(|item| from_json(item, size)).collect::<Vec<_>>()))
        }
        Value::Object(fields) => object(fields.iter().map(|(key, value)| (key.as_str(), from_json(value, size)))),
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
        let budget = Budget::default();
        let mut scope = Scope::new(&budget);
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
}
