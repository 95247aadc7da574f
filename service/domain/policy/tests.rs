use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{expression::Expression, *};
use crate::domain::targets::glob::Glob;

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
        namespaces: None,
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
    let caller = Caller { trust: "corp", claims: &CompanyClaims::new(claims).unwrap(), budget: &Budget::default() };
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
    assert!(
        Policy::new(rules, Clusters::default())
            .err()
            .unwrap()
            .to_string()
            .contains("both spell the audience team-a-db")
    );
}

fn confining(when: &str) -> Rule {
    Rule { confine: true, ..rule("confined", "*/app", when) }
}

#[test]
fn a_confining_rule_that_fails_lets_no_later_rule_give_an_unconfined_token() {
    for (when, claims, cause) in [
        ("'contractors' in claims.groups", json!({"hasgroups": true}), "withheld 'groups'"),
        ("claims.kind == 'contractor'", json!({"_claim_names": {"kind": "src1"}}), "withheld 'kind'"),
        ("claims.groups.exists(g, g.startsWith('ext-'))", json!({"hasgroups": true}), "withheld 'groups'"),
        ("claims.kind == 'contractor' || 'ext' in claims.groups", json!({"hasgroups": true}), "withheld 'groups'"),
        ("'ext' in claims.groups || claims.kind == 'contractor'", json!({"hasgroups": true}), "withheld 'groups'"),
        ("'contractor' in claims.roles", json!({"roles": "contractor"}), "overload"),
        ("claims.external", json!({"external": "true"}), "it gave a string"),
    ] {
        let wider = policy(vec![confining(when), rule("wide", "*/*", "true")]);
        let denial = decide(&wider, claims.clone(), "a/app", None).unwrap_err();
        assert!(denial.contains(cause) && denial.ends_with("the rule wide gives no unconfined token"), "{denial}");
        assert_eq!(decide(&wider, claims.clone(), "a/db", None).unwrap(), "wide at none");
        let as_narrow = policy(vec![confining(when), Rule { name: "next".into(), ..confining("true") }]);
        assert_eq!(decide(&as_narrow, claims, "a/app", None).unwrap(), "next at one");
    }
}

#[test]
fn a_confining_rule_is_passed_over_for_a_caller_who_lacks_its_claim() {
    for when in [
        "'contractors' in claims.groups",
        "has(claims.groups) && 'contractors' in claims.groups",
        "'contractors' in claims.groups && claims.sub.startsWith('user:')",
    ] {
        let policy = policy(vec![confining(when), rule("wide", "*/app", "true")]);
        assert_eq!(decide(&policy, json!({"hasgroups": false}), "a/app", None).unwrap(), "wide at one", "{when}");
    }
}

#[test]
fn withheld_groups_are_never_taken_for_no_groups() {
    let spellings = [
        "has(claims.groups) && 'contractors' in claims.groups",
        "'contractors' in claims.?groups.orValue([])",
        "'contractors' in claims[?'groups'].orValue([])",
        "'contractors' in claims[?'gro' + 'ups'].orValue([])",
        "'groups' in claims ? 'contractors' in claims['groups'] : false",
        "[claims].exists(c, has(c.groups) && 'contractors' in c.groups)",
    ];
    for overage in [json!({"_claim_names": {"groups": "src1"}}), json!({"hasgroups": true})] {
        for when in spellings {
            let confined = policy(vec![confining(when), rule("wide", "*/app", "true")]);
            assert_eq!(decide(&confined, json!({}), "a/app", None).unwrap(), "wide at one", "{when}");
            assert_eq!(
                decide(&confined, json!({"groups": ["contractors"]}), "a/app", None).unwrap(),
                "confined at one"
            );
            assert!(decide(&confined, overage.clone(), "a/app", None).unwrap_err().contains("withheld 'groups'"));
            let negated = policy(vec![rule("staff", "*/app", &format!("!({when})"))]);
            assert_eq!(decide(&negated, overage.clone(), "a/app", None).unwrap_err(), "no rule matches", "{when}");
        }
        let unrelated = policy(vec![rule("a", "*/app", spellings[0]), rule("b", "*/app", "!has(claims.email)")]);
        assert_eq!(decide(&unrelated, overage, "a/app", None).unwrap(), "b at one");
    }
}

#[test]
fn all_the_rules_and_readings_of_one_exchange_share_a_budget_and_none_is_skipped_for_it() {
    let groups: Vec<String> = (0..1000).map(|number| format!("group-{number}")).collect();
    let claims = CompanyClaims::new(json!({"sub": "ci", "groups": groups})).unwrap();
    let with_loops = |count: usize| {
        let loops = (0..count).map(|_| rule("loop", "*/*", "claims.groups.exists(g, g.startsWith('x'))"));
        policy(loops.chain([rule("last", "a/*", "true")]).collect())
    };
    let read = |policy: &Policy, audience: &str| {
        policy.read_flat(Caller { trust: "corp", claims: &claims, budget: &Budget::default() }, audience, None, None)
    };
    let (usual, too_costly) = (with_loops(30), Err(Denial::TooCostly { rule: "loop".into() }));
    assert_eq!(read(&usual, "a-b"), Ok("a/b".parse().unwrap()));
    assert_eq!(read(&usual, "a-b-c-d"), too_costly);
    assert_eq!(read(&with_loops(100), "a-b"), too_costly);
}

#[test]
fn a_reading_that_may_be_confined_is_not_replaced_by_another() {
    let undecided = Rule { confine: true, ..rule("confined", "a-b/*", "claims.external") };
    let policy = policy(vec![undecided, rule("wide", "*/*", "true")]);
    let claims = CompanyClaims::new(json!({"sub": "ci", "external": "yes"})).unwrap();
    let caller = Caller { trust: "corp", claims: &claims, budget: &Budget::default() };
    assert!(matches!(policy.read_flat(caller, "a-b-c", None, None), Err(Denial::MayBeConfined { .. })));
}

const WHENS: [&str; 11] = [
    "has(claims.x) && 'a' in claims.x",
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
    #![proptest_config(ProptestConfig { cases: 128, ..crate::testing::seeded() })]

    #[test]
    fn the_index_decides_as_evaluating_every_rule_does(
        rules in proptest::collection::vec((select(&["*/app", "a/*", "b/app"][..]), select(&WHENS[..]), any::<bool>()), 0..4),
    ) {
        let numbered = rules.iter().enumerate();
        let policy = policy(numbered.map(|(at, (pattern, when, confine))| Rule { confine: *confine, ..rule(&at.to_string(), pattern, when) }).collect());
        // Null stands for a claim that is missing, and `true` for one that is withheld.
        let values = [json!("a"), json!("b"), json!("ab"), json!(["b", "a"]), json!({"a": 1, "b": 2}), json!(null), json!(true)];
        for (x, y) in values.iter().flat_map(|x| values.iter().map(move |y| (x, y))) {
            let mut claims = json!({"sub": "ci"});
            for (name, value) in [("x", x), ("y", y)] {
                match value {
                    Value::Null => {}
                    Value::Bool(_) => claims["_claim_names"][name] = "source".into(),
                    _ => claims[name] = value.clone(),
                }
            }
            let (claims, target): (_, Target) = (CompanyClaims::new(claims).unwrap(), "a/app".parse().unwrap());
            let caller = Caller { trust: "corp", claims: &claims, budget: &Budget::default() };
            let covering = policy.rules().iter().filter(|rule| rule.covers(&target, Some("one")));
            let expected = first_match(covering, &scope(caller, &target, Some("one"))).map(|rule| &rule.name);
            prop_assert_eq!(&policy.decide(caller, &target, None).map(|permit| &permit.rule().name), &expected);
            let walked = policy.walk(caller, &target, None).find(|(_, outcome)| *outcome == Outcome::Matches);
            let matched = match &expected {
                Err(Denial::MayBeConfined { wider, .. }) => Some(wider),
                other => other.as_ref().ok().copied(),
            };
            prop_assert_eq!(walked.map(|(rule, _)| &rule.name), matched);
        }
    }
}
