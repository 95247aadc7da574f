use proptest::prelude::*;
use regex::Regex;

use super::{glob::Glob, *};
use crate::testing::seeded;

const LABEL: &str = "[ab](-?[ab]){0,2}";
const PART: &str = "[ab*](-?[ab*]){0,2}";

fn pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

fn any_target() -> impl Strategy<Value = Target> {
    (LABEL, LABEL).prop_map(|(namespace, secret)| Target::new(&namespace, &secret).unwrap())
}

fn any_pattern() -> impl Strategy<Value = Pattern> {
    (PART, PART, proptest::option::of(PART)).prop_map(|(namespace, secret, cluster)| {
        pattern(&format!("{namespace}/{secret}{}", cluster.map(|cluster| format!("@{cluster}")).unwrap_or_default()))
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whatever_parses_prints_as_it_was_written(text in "[ab1A./@ -]{0,8}|[ab]{1,2}[/-][ab.-]{1,3}(@[ab]{0,2})?|\\PC{0,6}") {
        let label = "[a-z0-9]([a-z0-9-]*[a-z0-9])?";
        static GRAMMAR: std::sync::OnceLock<Regex> = std::sync::OnceLock::new();
        let grammar = GRAMMAR.get_or_init(|| {
            Regex::new(&format!(r"^{label}[/-]{label}(\.{label})*(@{label}(\.{label})*)?$")).unwrap()
        });
        let printed = text.parse::<Wanted>().ok().map(|wanted| wanted.to_string());
        prop_assert_eq!(printed.as_deref(), grammar.is_match(text.trim()).then_some(text.trim()));
    }

    #[test]
    fn the_readings_of_an_audience_are_the_targets_that_have_it(target in any_target(), other in any_target()) {
        let readings: Vec<Target> = Target::readings(&target.audience()).collect();
        prop_assert!(readings.contains(&target));
        prop_assert_eq!(readings.contains(&other), other.audience() == target.audience());
    }

    #[test]
    fn a_glob_matches_what_its_regex_does(glob in "[ab*]{0,6}", text in "[ab]{0,7}") {
        let regex = Regex::new(&format!("^{}$", glob.replace('*', "[ab]*"))).unwrap();
        prop_assert_eq!(Glob::new(&glob).matches(&text), regex.is_match(&text));
    }

    #[test]
    fn the_index_finds_what_a_scan_finds_in_the_same_order(
        patterns in proptest::collection::vec(any_pattern(), 0..30),
        target in any_target(),
        cluster in proptest::option::of(LABEL),
    ) {
        let mut index = PatternIndex::default();
        patterns.iter().enumerate().for_each(|(at, pattern)| index.add(at, pattern));
        let matches = |at: &usize| patterns[*at].matches(&target, cluster.as_deref());
        let found: Vec<usize> = merge(index.lists(&target, cluster.as_deref())).filter(matches).collect();
        prop_assert_eq!(found, (0..patterns.len()).filter(matches).collect::<Vec<_>>());
    }

    #[test]
    fn every_real_collision_is_warned_of(n in LABEL, m in LABEL, s in LABEL, hidden in any::<[u8; 4]>()) {
        // Replaces one letter with a wildcard, or none, so that the pattern matches the name it was made from.
        let blur = |name: &str, at: u8| -> String {
            name.char_indices().map(|(index, c)| if index == usize::from(at % 8) { '*' } else { c }).collect()
        };
        let short = pattern(&format!("{}/{}", blur(&n, hidden[0]), blur(&format!("{m}-{s}"), hidden[1])));
        let long = pattern(&format!("{}/{}", blur(&format!("{n}-{m}"), hidden[2]), blur(&s, hidden[3])));
        prop_assert!(short.can_collide_with(&long), "{short} {long}");
    }
}

#[test]
fn patterns_that_cannot_collide_are_not_warned_of() {
    for (a, b) in [("*/deployer", "*/deployer"), ("team-a/*", "team-b/*"), ("*/db", "*/cache")] {
        assert!(!pattern(a).can_collide_with(&pattern(b)) && !pattern(b).can_collide_with(&pattern(a)), "{a} {b}");
    }
}

#[test]
fn a_wildcard_namespace_never_reaches_the_platforms_audiences() {
    for text in [
        "brevet/admin",
        "brevet-x/y",
        "kube-system/a",
        "kube/system-a",
        "karmada/cluster-m1",
        "karmada-es-m1/a",
        "karmada-system/a",
    ] {
        let target: Target = text.parse().unwrap();
        for wildcard in ["*/*", "k*/*", "*a/*", "b*/admin"] {
            assert!(!pattern(wildcard).matches(&target, None), "{wildcard} {text}");
        }
        assert!(pattern(text).matches(&target, None));
    }
    assert!(pattern("*/*").matches(&"kubeflow/a".parse().unwrap(), None));
    assert!(pattern("karmada-cluster/*").matches(&"karmada-cluster/m1".parse().unwrap(), None));
    assert!("brevet/*".parse::<Pattern>().unwrap_err().contains("spelled out"));
}

#[test]
fn names_have_the_lengths_that_kubernetes_allows() {
    assert!(Target::new(&"a".repeat(63), &"b".repeat(253)).is_ok());
    assert!(matches!(Target::new(&"a".repeat(64), "b"), Err(TargetError::Namespace(_))));
    assert!(matches!(Target::new("a", &"b".repeat(254)), Err(TargetError::Secret(_))));
}
