//! Finding the few rules of a trust, among thousands, that could match a request.
//!
//! Rules are filed by their patterns. Many rules may share a pattern and differ only in who they are for, so a rule
//! whose `when` demands a claim's value, as `claims.sub == "ci"` does, is filed under that value first.

use foldhash::HashMap;
use serde_json::Value;

use super::Rule;
use crate::targets::{PatternIndex, Target, merge};

#[derive(Default)]
pub struct RuleIndex {
    for_anybody: PatternIndex,
    /// By a claim's name, then by the value demanded.
    by_claim: HashMap<String, HashMap<String, PatternIndex>>,
}

impl RuleIndex {
    /// Positions must not fall.
    pub fn add(&mut self, position: usize, rule: &Rule) {
        let index = match rule.when.demand("claims") {
            Some((claim, value)) => {
                self.by_claim.entry(claim.to_owned()).or_default().entry(value.to_owned()).or_default()
            }
            None => &mut self.for_anybody,
        };
        rule.targets.iter().for_each(|pattern| index.add(position, pattern));
    }

    /// Rising positions, among them that of every rule which matches.
    pub fn candidates<'a>(
        &'a self,
        claims: &'a Value,
        target: &'a Target,
        cluster: Option<&'a str>,
    ) -> impl Iterator<Item = usize> {
        let met = self
            .by_claim
            .iter()
            .flat_map(|(claim, by_value)| texts(&claims[claim]).filter_map(|text| by_value.get(text)));
        merge(met.chain([&self.for_anybody]).flat_map(move |index| index.lists(target, cluster)))
    }
}

/// Every text that `== value` or `in value` could find.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    let keys = value.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
    value.as_str().into_iter().chain(items).chain(keys)
}
