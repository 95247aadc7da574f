use serde_json::{Value, json};

use super::{
    Budget, VARIABLES,
    expression::{Expression, Failure, Scope},
};

/// As many groups as fit in a company JWT, and other claims that are each about as large as one can be.
fn claims() -> Value {
    json!({
        "sub": "repo:acme/app",
        "groups": (0..1000).map(|number| format!("org:team-{number:04}")).collect::<Vec<_>>(),
        "allowed": (910..1000).map(|number| format!("org:team-{number:04}")).collect::<Vec<_>>(),
        "numbers": vec![0; 3000],
        "doubles": vec![1e308; 3000],
        "note": "a,".repeat(10_000),
        "nested": {"list": vec![0; 3000]},
        "half": 0.5,
    })
}

/// The result, and the share of the budget that it took.
fn evaluate(source: &str) -> (Result<bool, Failure>, f64) {
    let (claims, budget) = (claims(), Budget::default());
    let mut scope = Scope::new(&budget);
    scope.bind("claims", &claims);
    scope.bind_texts("target", &[("namespace", "team-0999")]);
    let before = budget.left();
    let result = Expression::compile(source, &VARIABLES).unwrap().boolean(&scope);
    (result, (before - budget.left()) as f64 / before as f64)
}

#[test]
fn ordinary_rules_over_a_thousand_groups_take_a_part_of_the_budget() {
    let names = |form: fn(usize) -> String| (950..1000).map(form).collect::<Vec<_>>().join(", ");
    let (list, map) = (names(|at| format!("'org:team-0{at}'")), names(|at| format!("'org:team-0{at}': 'role-{at}'")));
    for (source, share) in [
        ("'org:team-0999' in claims.groups", 0.01),
        ("'org:' + target.namespace in claims.groups", 0.01),
        ("'org:team-0999' in claims.?groups.orValue([])", 0.03),
        ("claims.groups.exists(g, g.endsWith('-0999'))", 0.04),
        ("claims.groups.all(g, size(claims.groups) > 1 && claims.sub != g)", 0.07),
        ("claims.groups.exists(g, g.matches('^org:[a-z0-9-]{1,63}999$'))", 0.05),
        ("claims.groups.exists_one(g, g.lowerAscii() == 'org:' + target.namespace)", 0.1),
        ("claims.groups.filter(g, g.startsWith('org:')).map(g, 'corp:' + g.substring(4)).size() == 1000", 0.2),
        ("claims.groups.exists(g, g.split(':')[1] == target.namespace)", 0.2),
        ("claims.groups.map(g, g.replace(':', '-')).join(',').indexOf('org-team-0001') == 14", 0.2),
        ("claims.groups.exists(g, '%s:%s'.format(['org', target.namespace]) == g && g.endsWith('999'))", 0.4),
        ("claims.groups.filter(g, g in claims.allowed).size() == 90", 0.2),
        (&format!("claims.groups.filter(g, g in [{list}]).size() == 50"), 0.2),
        (&format!("claims.groups.filter(g, g in {{{map}}}).map(g, {{{map}}}[g])[0] == 'role-950'"), 0.7),
        ("claims.?sub.optMap(s, s.split('/', 2)).value()[1] == 'app' && optional.of(1).hasValue()", 0.01),
        ("strings.quote(claims.sub.replace('a', 'b', 1)) == '\"repo:bcme/app\"' && claims.numbers[1.0] == 0", 0.01),
    ] {
        let (result, taken) = evaluate(source);
        assert_eq!(result, Ok(true), "{source}");
        assert!(taken < share, "{source} took {taken}");
    }
}

#[test]
fn work_that_grows_with_its_input_is_charged_on_every_turn() {
    for body in [
        "claims.numbers.all(b, true)",
        "claims.numbers.map(b, 1).size() == 0",
        "claims.numbers.filter(b, false).size() == 1",
        "claims.numbers.exists_one(b, false)",
        "n + 1 in claims.numbers",
        "'b' in claims.note.split(',')",
        "claims.note in claims.nested",
        "claims.nested[claims.note] == 1",
        "claims.note + 'a' == ''",
        "bytes(claims.note) + b'a' == b''",
        "claims.numbers + [1] == []",
        "claims.numbers - 1 == 0",
        "claims.numbers != claims.nested.list",
        "claims.nested != claims.nested",
        "claims.note < claims.note",
        "[claims.numbers].size() == 0",
        "{'a': claims.numbers}.size() == 0",
        "claims.?numbers.hasValue() == false",
        "claims.nested[?'list'].hasValue() == false",
        "optional.of(claims.numbers).hasValue() == false",
        "claims.note.size() == 0",
        "claims.note.contains('b')",
        "!claims.note.endsWith(claims.note)",
        "claims.note.matches('b')",
        "claims.note.indexOf('b') == 0",
        "claims.note.lastIndexOf('b') == 0",
        "claims.note.replace('b', 'c') == ''",
        "claims.groups.join() == ''",
        "'%s'.format([claims.numbers]) == ''",
        "claims.note.charAt(1) == ''",
        "claims.note.substring(1) == ''",
        "claims.note.upperAscii() == ''",
        "claims.note.trim() == ''",
        "claims.note.reverse() == ''",
        "strings.quote(claims.note) == ''",
        "int(claims.note) == 1",
    ] {
        // `|| true` and `&& false` make CEL drop the error of a spent budget.
        let source = format!("claims.numbers.exists(n, ({body}) && false) || true");
        assert_eq!(evaluate(&source).0, Err(Failure::TooCostly), "{body}");
    }
}

/// Each of these would take from tens of MiB to all the memory there is, or seconds.
#[test]
fn a_large_result_is_refused_before_it_is_made() {
    let doubled = |step: &str| format!("[claims.note]{}.size() == 0", format!(".map(s, {step})").repeat(12));
    for source in [
        doubled("s + s"),
        doubled("[s, s]"),
        doubled("{1: s, 2: s}"),
        doubled("[s, s].join()"),
        doubled("'%x'.format([s])"),
        doubled("strings.quote(s + '\"').replace('a', '\"')"),
        format!("claims.?note{}.hasValue()", ".optMap(s, s + s)".repeat(12)),
        format!("claims.numbers.map(n, '{}').size() == 0", "a".repeat(10_000)),
        "claims.note.replace('', claims.note).replace('', claims.note) == ''".to_owned(),
        "claims.groups.join(claims.note) == ''".to_owned(),
        "claims.note.replace(',', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa').split('').size() == 0".to_owned(),
        "(claims.note + claims.note).indexOf(claims.note + 'b') == 0".to_owned(),
        "claims.note.matches('[a,]*a[a,]{900}b')".to_owned(),
        "['%s'.format([claims.doubles]), '%s'.format([claims.doubles]), '%s'.format([claims.doubles])] == []"
            .to_owned(),
        "claims.numbers.map(n, claims.numbers).size() == 0".to_owned(),
        "[claims.?nested].all(o, claims.numbers.all(n, o.list.hasValue()))".to_owned(),
    ] {
        assert_eq!(evaluate(&source).0, Err(Failure::TooCostly), "{source:.100}");
    }
}

#[test]
fn an_index_that_is_no_whole_number_fails_without_a_copy_of_the_list() {
    let Err(Failure::Other(why)) = evaluate("claims.numbers[claims.half] == 0").0 else { panic!("it did not fail") };
    assert!(why.ends_with("an index must be a whole number"), "{why}");
}
