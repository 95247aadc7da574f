//! Finding the few rules of a trust, among thousands, that could match a request.
//!
//! Rules are indexed by their patterns. Many rules may share a pattern and differ only in who they are for, so a rule
//! whose `when` demands a claim's value, as `claims.sub == "ci"` does, is indexed under that value first.

use foldhash::HashMap;
use serde_json::Value;

use super::Rule;
use crate::domain::targets::{PatternIndex, Target, merge};

#[derive(Default)]
pub struct RuleIndex {
    /// One of the rules sets `audience`.
    pub has_own_audiences: bool,
    for_anybody: PatternIndex,
    by_claim: HashMap<String, ClaimIndex>,
}

/// The rules that demand a value of one claim.
#[derive(Default)]
struct ClaimIndex {
    by_value: HashMap<String, PatternIndex>,
    /// The confining rules once more, by whether they use `==` or `in`. Where that cannot be evaluated, their `when`
    /// may fail and not be false, and the decision has to know.
    confining_by_equality: PatternIndex,
    confining_by_membership: PatternIndex,
}

impl RuleIndex {
    /// Rules must be added in their order.
    pub fn add(&mut self, position: usize, rule: &Rule) {
        self.has_own_audiences |= rule.audience.is_some();
        let add_to = |index: &mut PatternIndex| rule.targets.iter().for_each(|pattern| index.add(position, pattern));
        let Some(demand) = rule.when.demand() else { return add_to(&mut self.for_anybody) };
        let claim = self.by_claim.entry(demand.claim.clone()).or_default();
        add_to(claim.by_value.entry(demand.text.clone()).or_default());
        match (rule.confine, demand.is_membership) {
            (true, true) => add_to(&mut claim.confining_by_membership),
            (true, false) => add_to(&mut claim.confining_by_equality),
            (false, _) => {}
        }
    }

    /// Positions in rising order. Among them are every rule that matches, and every confining rule that fails.
    pub fn candidates<'a>(
        &'a self,
        claims: &'a Value,
        target: &'a Target,
        cluster: Option<&'a str>,
    ) -> impl Iterator<Item = usize> {
        let mut met: Vec<&PatternIndex> =
            self.by_claim.iter().flat_map(|(name, index)| index.relevant(claims.get(name))).collect();
        // A JWT that repeats one group thousands of times must not make as many lists to merge.
        met.sort_unstable_by_key(|index| std::ptr::from_ref(*index));
        met.dedup_by_key(|index| std::ptr::from_ref(*index));
        merge(met.into_iter().chain([&self.for_anybody]).flat_map(move |index| index.lists(target, cluster)))
    }
}

impl ClaimIndex {
    fn relevant<'a>(&'a self, claim: Option<&'a Value>) -> impl Iterator<Item = &'a PatternIndex> {
        let is_searchable = claim.is_some_and(|claim| claim.is_array() || claim.is_object());
        let met = claim.into_iter().flat_map(texts).filter_map(|text| self.by_value.get(text));
        met.chain(claim.is_none().then_some(&self.confining_by_equality))
            .chain((!is_searchable).then_some(&self.confining_by_membership))
    }
}

/// Every text that `== value` or `in value` could find.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    let keys = value.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
    value.as_str().into_iter().chain(items).chain(keys)
}
