//! What may have been meant by a revocation that matches no live token.

use serde_json::{Map, Value};

use super::TokenRecord;
use crate::domain::revocation::Selector;

const MOST_SUGGESTED: usize = 3;
/// Longer names are pasted, not typed.
const LONGEST_TYPED: usize = 256;
/// What divides a name such as `corp:bob` or `bob@example.com`.
const SEPARATORS: [char; 5] = [':', '@', '/', '|', '\\'];

/// Collects the selectors that are most like one that matched nothing.
pub struct NearMatches<'a> {
    typed: Selector<&'a str>,
    text: String,
    /// How far the best so far are from what was typed.
    distance: usize,
    best: Vec<Selector>,
}

impl<'a> NearMatches<'a> {
    pub fn new(typed: &'a Selector) -> Self {
        let typed = typed.as_deref();
        Self { typed, text: name_of(typed), distance: usize::MAX, best: Vec::new() }
    }

    /// Whether a person or a role account was named. Recorded claims may then show which subject that is.
    pub fn is_about_a_holder(&self) -> bool {
        matches!(self.typed, Selector::Subject { .. } | Selector::Username { .. })
    }

    /// Offers each name of a live token. `is_allowed` says which selectors the caller could use.
    pub fn consider(&mut self, token: &TokenRecord, is_allowed: impl Fn(Selector<&str>) -> bool) {
        let facts = token.facts();
        // If the cluster was the mistake, the same name at the token's cluster is the answer.
        let cluster = facts.cluster.filter(|_| self.typed.narrowed_to().is_some());
        let subject = Selector::Subject { trust: facts.trust, subject: facts.subject };
        let mut offer = |selector: Selector<&str>, name: &str| {
            if is_allowed(selector) {
                self.offer(selector, name);
            }
        };
        offer(Selector::Username { username: facts.username, cluster }, facts.username);
        offer(subject, facts.subject);
        offer(Selector::Target { namespace: facts.namespace, secret: facts.secret, cluster }, &facts.target());
        offer(Selector::Namespace { namespace: facts.namespace, cluster }, facts.namespace);
        offer(Selector::Rule(facts.rule), facts.rule);
        // Only the subject's revocation also stops its company JWTs, so it is offered for its other names too.
        offer(subject, facts.username);
        let claims: Map<String, Value> = serde_json::from_str(&token.claims).unwrap_or_default();
        claims.values().filter_map(Value::as_str).for_each(|claim| offer(subject, claim));
    }

    /// Offers a selector that goes by this name.
    pub fn offer(&mut self, selector: Selector<&str>, name: &str) {
        let is_holder = matches!(selector, Selector::Subject { .. } | Selector::Username { .. });
        let distance = match name {
            _ if selector == self.typed => None,
            _ if is_holder && self.is_about_a_holder() => holder_distance(&self.text, name),
            _ if selector.kind() == self.typed.kind() => typos(&self.text, name),
            _ if name == self.text => Some(0),
            _ => None,
        };
        let Some(distance) = distance.filter(|distance| *distance <= self.distance) else { return };
        if distance < self.distance {
            self.distance = distance;
            self.best.clear();
        }
        if self.best.len() < MOST_SUGGESTED && self.best.iter().all(|known| known.as_deref() != selector) {
            self.best.push(selector.map(str::to_owned));
        }
    }

    pub fn into_best(self) -> Vec<Selector> {
        self.best
    }
}

fn name_of(selector: Selector<&str>) -> String {
    match selector {
        Selector::Target { namespace, secret, .. } => format!("{namespace}/{secret}"),
        other => other.name().to_owned(),
    }
}

/// A holder's name often has a prefix or a domain that people leave out, or add, so that is no typo.
fn holder_distance(typed: &str, known: &str) -> Option<usize> {
    let has_prefix_or_suffix = |whole: &str, part: &str| {
        whole.strip_suffix(part).is_some_and(|rest| rest.ends_with(SEPARATORS))
            || whole.strip_prefix(part).is_some_and(|rest| rest.starts_with(SEPARATORS))
    };
    let extended = (has_prefix_or_suffix(known, typed) || has_prefix_or_suffix(typed, known)).then_some(0);
    known.split(SEPARATORS).chain([known]).filter_map(|part| typos(typed, part)).chain(extended).min()
}

/// How many letters are wrong, missing, extra or swapped, if few enough for the name's length. Case does not count.
fn typos(typed: &str, known: &str) -> Option<usize> {
    let allowed = (typed.len() / 3).min(2);
    if typed == known {
        return Some(0);
    }
    if typed.len() > LONGEST_TYPED || typed.len().abs_diff(known.len()) > allowed {
        return None;
    }
    Some(strsim::osa_distance(&typed.to_lowercase(), &known.to_lowercase())).filter(|typos| *typos <= allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suggested(typed: Selector<&str>) -> Vec<String> {
        let token = |subject: &str, username: &str, namespace: &str, claims: &str| TokenRecord {
            trust: "corp".into(),
            subject: subject.into(),
            username: username.into(),
            namespace: namespace.into(),
            secret: "deployer".into(),
            cluster: Some("karmada".into()),
            rule: "teams".into(),
            claims: claims.into(),
            ..TokenRecord::default()
        };
        let typed = typed.map(str::to_owned);
        let mut near = NearMatches::new(&typed);
        near.consider(&token("22-bb", "corp:22-bb", "team-b", r#"{"email": "eve@example.com"}"#), |_| true);
        near.consider(&token("11-aa", "corp:bob", "team-a", ""), |_| true);
        near.into_best().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_usual_slip_gets_the_name_that_was_meant_and_no_other() {
        let subject = |trust, subject| Selector::Subject { trust, subject };
        let target = |secret, cluster| Selector::Target { namespace: "team-a", secret, cluster };
        let bob = ["username 'corp:bob'", "subject '11-aa' of corp"];
        for (typed, meant) in [
            (subject("corp", "bob"), &bob[..]),
            (subject("corp", "corp:bob"), &bob),
            (Selector::Username { username: "Bob", cluster: None }, &bob),
            (subject("other", "11-aa"), &["subject '11-aa' of corp"]),
            (
                Selector::Username { username: "22-bb", cluster: None },
                &["username 'corp:22-bb'", "subject '22-bb' of corp"],
            ),
            (subject("corp", "eve"), &["subject '22-bb' of corp"]),
            (target("deploer", None), &["target team-a/deployer"]),
            (target("deployer", Some("east")), &["target team-a/deployer at karmada"]),
            (Selector::Namespace { namespace: "taem-a", cluster: None }, &["namespace team-a"]),
            (Selector::Username { username: "team-a", cluster: None }, &["namespace team-a"]),
            (Selector::Rule("team"), &["rule 'teams'"]),
            (subject("corp", "mallory"), &[]),
        ] {
            assert_eq!(suggested(typed), meant, "{typed:?}");
        }
    }
}
