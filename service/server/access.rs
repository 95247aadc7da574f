//! Which rules can give a token that works at a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Server,
    config::unknown,
    paging::{MOST_TEXT, Page, page_size},
    roles::{AdminError, Operator},
};
use crate::domain::policy::{Rule, expression::Expression};

/// A rule as the config has it. All but the name, the trust and the targets are CEL.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub name: String,
    pub trust: String,
    pub targets: Vec<String>,
    pub when: String,
    pub username: String,
    /// Null if the rule adds none to `brevet:namespace:<namespace>`.
    pub groups: Option<String>,
    pub ttl_seconds: i64,
    pub confined: bool,
}

impl Server {
    /// A page of them, in the order in which they are tried. One may be listed although an earlier one always wins.
    pub async fn rules_for(
        &self,
        operator: &Operator,
        cluster: &str,
        limit: Option<i64>,
        after: Option<&str>,
    ) -> Result<Page<RuleView>, AdminError> {
        let _turn = self.begin_reading_all(operator, "rules").await?;
        let (size, policy) = (page_size(limit)?, &operator.config().policy);
        let known = policy.clusters.all().iter().map(|cluster| cluster.name.as_str());
        let cluster =
            policy.clusters.get(cluster).ok_or_else(|| AdminError::NotFound(unknown("cluster", cluster, known)))?;
        let start = after.map_or(Some(0), |after| Some(policy.rules().iter().position(|rule| rule.name == after)? + 1));
        let start = start.ok_or_else(|| AdminError::Invalid("the cursor names no rule: list them anew".to_owned()))?;

        let (mut items, mut text) = (Vec::<RuleView>::new(), 0);
        for rule in policy.rules()[start..].iter().filter(|rule| rule.reaches(cluster)).map(RuleView::from) {
            if items.len() == size || text > MOST_TEXT {
                return Ok(Page { next: items.last().map(|last| last.name.clone()), items });
            }
            text += rule
                .targets
                .iter()
                .chain([&rule.when, &rule.username])
                .chain(&rule.groups)
                .map(String::len)
                .sum::<usize>();
            items.push(rule);
        }
        Ok(Page { items, next: None })
    }
}

impl From<&Rule> for RuleView {
    fn from(rule: &Rule) -> Self {
        let source = |expression: &Expression| expression.source().to_owned();
        Self {
            name: rule.name.clone(),
            trust: rule.trust.clone(),
            targets: rule.targets.iter().map(ToString::to_string).collect(),
            when: source(&rule.when),
            username: rule.username.as_ref().map_or_else(|| format!("\"{}:\" + claims.sub", rule.trust), source),
            groups: rule.groups.as_ref().map(source),
            ttl_seconds: rule.ttl,
            confined: rule.confine,
        }
    }
}
