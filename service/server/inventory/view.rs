//! The inventory as the admin API shows it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::filter::State;
use crate::domain::{
    inventory::{Gap, TokenRecord},
    time::rfc3339,
};

/// Past this many, the oldest gaps of a cause are shown as one.
const MOST_GAPS: usize = 10;

/// A page of a search.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Found<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. A page that has it may be short or empty, and the last has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The periods in which tokens may be missing. If it is empty, none is, but for those of the last few seconds.
    pub incomplete: Vec<Incomplete>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Incomplete {
    /// off, dropped, trimmed, swept, silent, lost, unrecorded, olderReplica or unread.
    pub cause: String,
    pub from: String,
    pub until: String,
    /// The cause, in words.
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub token_id: String,
    pub trust: String,
    pub subject: String,
    pub username: String,
    pub groups: Vec<String>,
    /// How many more groups it has than the 8 KiB that are kept. The audit line has them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups_left_out: Option<i64>,
    pub target: String,
    pub cluster: Option<String>,
    pub rule: String,
    /// Where the exchange came from. Null for a token from `brevet admin-token`.
    pub address: Option<String>,
    pub issued_at: String,
    pub expires_at: String,
    pub state: State,
    /// For a revoked token: the id of a revocation that kills it. Absent if its trust has left the config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revocation: Option<i64>,
    /// Those of the company JWT's claims that the trust's `record` names.
    #[schema(value_type = Object)]
    pub claims: Map<String, Value>,
    /// The same for all tokens of one company JWT. Null for a token from `brevet admin-token`.
    pub subject_fingerprint: Option<String>,
    /// The key that signed it.
    pub kid: String,
}

impl TokenView {
    pub(super) fn new(token: TokenRecord, state: State, revocation: Option<i64>) -> Self {
        let if_any = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            target: token.facts().target(),
            token_id: token.id,
            trust: token.trust,
            subject: token.subject,
            username: token.username,
            groups: serde_json::from_str(&token.groups).unwrap_or_default(),
            groups_left_out: Some(token.groups_left_out).filter(|count| *count > 0),
            cluster: token.cluster,
            rule: token.rule,
            address: if_any(token.address),
            issued_at: rfc3339(token.issued_at),
            expires_at: rfc3339(token.expires_at),
            state,
            revocation,
            claims: serde_json::from_str(&token.claims).unwrap_or_default(),
            subject_fingerprint: if_any(token.fingerprint),
            kid: token.key,
        }
    }
}

impl Incomplete {
    /// The latest first, and cut to the time from `from` until `now`.
    pub(in crate::server) fn of(mut gaps: Vec<Gap>, from: i64, now: i64) -> Vec<Self> {
        gaps.sort_by_key(|gap| std::cmp::Reverse(gap.until));
        let mut shown = Vec::<Gap>::new();
        for gap in gaps {
            let is_crowded = shown.len() >= MOST_GAPS;
            let joins = |later: &&mut Gap| later.cause == gap.cause && (is_crowded || gap.until >= later.from);
            match shown.iter_mut().rev().find(joins) {
                Some(later) => later.widen(gap),
                None => shown.push(gap),
            }
        }
        let describe = |gap: Gap| Self {
            cause: gap.cause.name().to_owned(),
            from: rfc3339(gap.from.max(from).min(now)),
            until: rfc3339(gap.until.min(now)),
            detail: gap.cause.detail().to_owned(),
        };
        shown.into_iter().map(describe).collect()
    }
}

impl std::fmt::Display for Incomplete {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let from = if self.from == rfc3339(0) { String::new() } else { format!("from {} ", self.from) };
        write!(f, "tokens issued {from}until {} may be missing: {}", self.until, self.detail)
    }
}
