//! Patterns over targets, compared with a matcher that tries every way to match.
//!
//! The input's lines are two patterns, and then any number of texts. Each text is tried as a target, and also in place
//! of the patterns' wildcards, since a random target would seldom match.

use super::{assert_safe_to_show, with_token};
use crate::domain::targets::{Name, Pattern, PatternIndex, Target, Wanted, merge};

const RESERVED: [&str; 5] = ["brevet-", "kube-", "karmada-system-", "karmada-cluster-", "karmada-es-"];

pub fn check(input: &[u8]) -> bool {
    let input = with_token(input);
    let text = String::from_utf8_lossy(&input);
    let mut lines = text.lines().map(str::trim);
    let [Some(first), Some(second)] = [lines.next(), lines.next()].map(|line| parse(line?)) else { return false };
    let patterns = [first, second];
    let mut index = PatternIndex::default();
    patterns.iter().enumerate().for_each(|(position, pattern)| index.add(position, pattern));

    for line in lines.take(3) {
        let filled = patterns.iter().map(|pattern| pattern.to_string().replace('*', line));
        for text in filled.chain([line.to_owned()]) {
            if let Ok(Wanted { name: Name::Pair(target), cluster }) = text.parse() {
                check_target(&patterns, &index, &target, cluster.as_deref());
            }
        }
    }
    true
}

fn parse(text: &str) -> Option<Pattern> {
    let pattern: Pattern = text.parse().map_err(assert_safe_to_show).ok()?;
    assert_eq!(pattern.to_string(), text);
    Some(pattern)
}

fn check_target(patterns: &[Pattern; 2], index: &PatternIndex, target: &Target, cluster: Option<&str>) {
    let candidates: Vec<_> = merge(index.lists(target, cluster)).collect();
    for (position, pattern) in patterns.iter().enumerate() {
        let text = pattern.to_string();
        let cluster_matches =
            text.split_once('@').is_none_or(|(_, glob)| cluster.is_some_and(|cluster| glob_matches(glob, cluster)));
        let expected = pair_matches(pattern, target) && cluster_matches;
        assert_eq!(pattern.matches(target, cluster), expected, "{pattern} and {target} at {cluster:?}");
        if !expected {
            continue;
        }
        assert!(candidates.contains(&position), "the index misses {pattern} for {target} at {cluster:?}");
        // Only a pattern that names it may reach Brevet's own API.
        assert!(target.namespace() != "brevet" || pattern.spelled().as_ref() == Some(target));

        // The config's warnings may err towards a clash, but may never miss one.
        let other = &patterns[1 - position];
        assert!(!pair_matches(other, target) || pattern.overlaps(other), "{pattern} and {other} share {target}");
        let audience = target.audience();
        let mut longer = Target::readings(&audience).filter(|twin| twin.namespace().len() > target.namespace().len());
        let collides = longer.any(|twin| pair_matches(other, &twin));
        assert!(!collides || pattern.can_collide_with(other), "{pattern} and {other} both spell {audience}");
    }
}

fn pair_matches(pattern: &Pattern, target: &Target) -> bool {
    let text = pattern.to_string();
    let (namespace, secret) = text.split('@').next().unwrap().split_once('/').unwrap();
    let is_reserved = RESERVED.iter().any(|prefix| target.audience().starts_with(prefix));
    glob_matches(namespace, target.namespace())
        && glob_matches(secret, target.secret())
        && !(is_reserved && namespace.contains('*'))
}

fn glob_matches(glob: &str, text: &str) -> bool {
    // Entry `n` says whether the glob so far matches the first `n` bytes of the text.
    let mut matched = vec![false; text.len() + 1];
    matched[0] = true;
    for wanted in glob.bytes() {
        if wanted == b'*' {
            (1..matched.len()).for_each(|length| matched[length] |= matched[length - 1]);
        } else {
            for (at, byte) in text.bytes().enumerate().rev() {
                matched[at + 1] = matched[at] && byte == wanted;
            }
            matched[0] = false;
        }
    }
    matched[text.len()]
}
