//! What the names that a rule gives can start with, read from its expressions without running them.

use cel::common::ast::{Expr, LiteralValue, operators};

use super::{expression::Expression, syntax};

#[derive(Debug, PartialEq)]
pub enum Prefix {
    /// Whatever a claim holds, so whoever controls that claim chooses the whole name.
    Claim,
    Text(String),
}

/// One for each name, or list of names, that the expression can give. A form that is not understood gives none.
pub fn of(expression: &Expression) -> Vec<Prefix> {
    syntax::parse(expression.source()).map_or_else(|_| Vec::new(), |tree| find(&tree.expr, &["claims"]))
}

/// `untrusted` are the variables that hold claims.
fn find(expression: &Expr, untrusted: &[&str]) -> Vec<Prefix> {
    let all = |parts: &[cel::IdedExpr]| parts.iter().flat_map(|part| find(&part.expr, untrusted)).collect();
    match expression {
        Expr::Literal(LiteralValue::String(text)) => vec![Prefix::Text(text.inner().to_owned())],
        Expr::Ident(name) if untrusted.contains(&name.as_str()) => vec![Prefix::Claim],
        Expr::Select(select) => find(&select.operand.expr, untrusted),
        Expr::List(list) => all(&list.elements),
        Expr::Call(call) => match (call.func_name.as_str(), &call.target, &call.args[..]) {
            (operators::CONDITIONAL, _, [_, branches @ ..]) => all(branches),
            (operators::ADD, _, [left, _]) if is_list(&left.expr) || is_empty_text(&left.expr) => all(&call.args),
            (_, Some(first), _) => find(&first.expr, untrusted),
            (_, None, [first, ..]) => find(&first.expr, untrusted),
            _ => Vec::new(),
        },
        // `map` adds `[name]` to its result at each step. `filter` does so under a condition, which vets the names.
        Expr::Comprehension(each) => match &each.loop_step.expr {
            Expr::Call(step) if step.func_name == operators::ADD => {
                let is_untrusted = find(&each.iter_range.expr, untrusted).contains(&Prefix::Claim);
                let inside: Vec<_> = untrusted.iter().copied().chain(is_untrusted.then_some(&*each.iter_var)).collect();
                step.args.iter().flat_map(|part| find(&part.expr, &inside)).collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn is_list(expression: &Expr) -> bool {
    match expression {
        Expr::List(_) | Expr::Comprehension(_) => true,
        Expr::Call(call) => call.func_name == operators::ADD && call.args.iter().any(|part| is_list(&part.expr)),
        _ => false,
    }
}

fn is_empty_text(expression: &Expr) -> bool {
    matches!(expression, Expr::Literal(LiteralValue::String(text)) if text.inner().is_empty())
}

#[cfg(test)]
mod tests {
    use super::{super::VARIABLES, *};

    #[test]
    fn a_claim_is_found_wherever_it_can_start_a_name() {
        let starts_with_claim = |source| of(&Expression::compile(source, &VARIABLES).unwrap()).contains(&Prefix::Claim);
        for source in [
            "claims.actor",
            "claims['a.io'].name + ':x'",
            "'' + claims.?email.orValue('none').lowerAscii()",
            "claims.admin ? 'corp:admin' : string(claims.sub)",
            "['corp:all'] + claims.groups",
            "['corp:all', claims.team]",
            "claims.groups.map(g, g + '-team')",
        ] {
            assert!(starts_with_claim(source), "{source}");
        }
        for source in [
            "'corp:' + claims.actor",
            "target.namespace + ':' + claims.sub",
            "claims.admin ? 'a' : 'b'",
            "claims.groups.map(g, 'corp:' + g) + ['all']",
            "claims.groups.filter(g, g.startsWith('team-'))",
            "{'a': 'corp:a'}[claims.sub]",
        ] {
            assert!(!starts_with_claim(source), "{source}");
        }
    }
}
