use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{expression::Expression, *};
use crate::targets::glob::Glob;

fn cel(source: &str) -> Option<Expression> {
    Some(Expression::compile(source, &VARIABLES).unwrap())
}

fn rule(name: &str, pattern: &str, when: &str) -> Rule {
    Rule {
        name: name.into(),
        trust: "corp".into(),
        targets: vec![pattern.parse().unwrap()],
        when: cel(when).unwrap(),
        username: None,
        groups: None,
        audience: None,
        ttl: 900,
        algorithm: Default::default(),
        outlive_subject: false,
        allow_system_names: vec![],
        confine: false,
    }
}

fn policy(rules: Vec<Rule>) -> Policy {
    let cluster =
        |name: &str| Cluster { name: name.into(), accepts: vec!["*/app".parse().unwrap()], authorizes: false };
    Policy::new(rules, Clusters::new(vec![cluster("one"), cluster("two")])).unwrap()
}

/// The rule and the cluster of the permit.
fn decide(policy: &Policy, mut claims: Value, target: &str, cluster: Option<&str>) -> Result<String, String> {
    claims["sub"] = "ci".into();
    let caller = Caller { trust: "corp", claims: &CompanyClaims::new(claims).unwrap() };
    let permit = policy.decide(caller, &target.parse().unwrap(), cluster).map_err(|denial| denial.to_string())?;
    Ok(format!("{} at {}", permit.rule().name, permit.cluster().unwrap_or("none")))
}

#[test]
fn the_first_rule_that_holds_wins_and_a_failing_when_is_passed_over() {
    let other_trust = Rule { trust: "other".into(), ..rule("other", "a/app", "true") };
    let policy = policy(vec![
        other_trust,
        rule("fails", "*/*", "claims.x"),
        rule("wide", "*/app", "true"),
        rule("narrow", "a/app", "true"),
    ]);
    assert_eq!(decide(&policy, json!({}), "a/app", None).unwrap(), "wide at one");
    assert_eq!(decide(&policy, json!({"x": true}), "a/db", None).unwrap(), "fails at none");
    assert_eq!(decide(&policy, json!({}), "a/db", None).unwrap_err(), "no rule matches");
}

#[test]
fn a_named_cluster_must_accept_the_target_and_suit_the_rule() {
    let policy = policy(vec![rule("second", "*/app@tw*", "target.cluster == 'two'"), rule("db", "*/db", "true")]);
    assert_eq!(decide(&policy, json!({}), "a/app", Some("two")).unwrap(), "second at two");
    assert_eq!(decide(&policy, json!({}), "a/app", None).unwrap_err(), "no rule matches");
    for (target, cluster) in [("a/app", "three"), ("a/db", "two")] {
        assert!(decide(&policy, json!({}), target, Some(cluster)).unwrap_err().contains("does not accept"));
    }
}

#[test]
fn one_group_as_a_string_is_no_substring_test() {
    let policy = policy(vec![rule("teams", "*/app", "target.namespace in claims.groups")]);
    assert!(decide(&policy, json!({"groups": "team-ab"}), "team-ab/app", None).is_ok());
    assert!(decide(&policy, json!({"groups": "team-ab"}), "team-a/app", None).is_err());
}

#[test]
fn a_failing_username_refuses_rather_than_falling_through() {
    let policy = policy(vec![
        Rule { username: cel("claims.email"), ..rule("first", "*/app", "true") },
        rule("next", "*/app", "true"),
    ]);
    let denial = decide(&policy, json!({}), "a/app", None).unwrap_err();
    assert_eq!(denial, "the rule first matches, but its `username` failed: 'email' is missing");
}

#[test]
fn no_pattern_allows_the_names_that_hold_every_right() {
    let anything = [Glob::new("*")];
    for name in ["system:masters", "system:karmada:agent:rbac-generator", "brevet:namespace:a", " system:x", "a\nb", ""]
    {
        assert!(names::check(name, &anything).is_err(), "{name:?}");
    }
    assert!(names::check("system:karmada:agent:m1", &[Glob::new("system:karmada:agent*")]).is_ok());
    assert!(names::check("system:nodes", &[Glob::new("system:karmada:agent*")]).is_err());
}

#[test]
fn a_rules_own_audience_reaches_no_cluster_and_nothing_reserved_or_spelled_out() {
    let cloud = Rule { audience: cel("claims.want"), username: cel("'u'"), ..rule("cloud", "*/app", "true") };
    let policy = policy(vec![cloud, rule("spelled", "team-a/db", "false")]);
    let want = |audience: &str, cluster| decide(&policy, json!({ "want": audience }), "a/app", cluster);
    assert_eq!(want("sts.amazonaws.com", None).unwrap(), "cloud at none");
    assert!(want("sts.amazonaws.com", Some("one")).unwrap_err().contains("no cluster accepts"));
    assert!(want("karmada-cluster-m1", None).unwrap_err().contains("reserved"));
    assert!(want("team-a-db", None).unwrap_err().contains("belongs to team-a/db"));
}

#[test]
fn two_pairs_that_are_spelled_out_cannot_share_an_audience() {
    let rules = vec![rule("a", "team-a/db", "true"), rule("b", "team/a-db", "true")];
    assert!(Policy::new(rules, Clusters::default()).err().unwrap().contains("both spell the audience team-a-db"));
}

const WHENS: [&str; 10] = [
    "claims.x == 'a'",
    "'b' == claims.x",
    "'a' in claims.x",
    "claims.x != 'a'",
    "!('a' in claims.x)",
    "claims.x == 'a' || claims.y == 'b'",
    "has(claims.x) && claims.y == 'b'",
    "(claims.x == 'a') == false",
    "target.namespace == 'a' && 'b' in claims.y",
    "[claims].exists(claims, claims.x == 'b')",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::support::seeded() })]

    #[test]
    fn the_index_picks_the_rule_that_a_walk_through_all_of_them_does(
        rules in proptest::collection::vec((select(&["*/app", "a/*", "b/app"][..]), select(&WHENS[..])), 0..4),
    ) {
        let policy = policy(rules.iter().enumerate().map(|(at, (pattern, when))| rule(&at.to_string(), pattern, when)).collect());
        let values = [json!("a"), json!("b"), json!("ab"), json!(["b", "a"]), json!({"a": 1, "b": 2}), json!(null)];
        for (x, y) in values.iter().flat_map(|x| values.iter().map(move |y| (x, y))) {
            let (claims, target) = (CompanyClaims::new(json!({"sub": "ci", "x": x, "y": y})).unwrap(), "a/app".parse().unwrap());
            let caller = Caller { trust: "corp", claims: &claims };
            let walked = policy.walk(caller, &target, None).find(|(_, outcome)| *outcome == Outcome::Matches);
            prop_assert_eq!(policy.decide(caller, &target, None).ok().map(|permit| &permit.rule().name), walked.map(|(rule, _)| &rule.name));
        }
    }
}
