//! Who got tokens: the records of a search, folded by whose they are and what they gave.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    filter::Filter,
    search::Visit,
    view::{Found, TokenView},
};
use crate::{
    domain::{inventory::TokenRecord, time::rfc3339},
    server::{
        Server,
        paging::MOST_TEXT,
        roles::{AdminError, Operator},
    },
};

const MOST_READ: usize = 10_000;

/// Tokens that differ only in when and where they were asked for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub trust: String,
    pub subject: String,
    pub username: String,
    pub groups: Vec<String>,
    /// How many more groups the tokens have than the 8 KiB that are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups_left_out: Option<i64>,
    pub target: String,
    pub cluster: Option<String>,
    pub rule: String,
    pub tokens: u64,
    pub first_issued_at: String,
    pub last_issued_at: String,
}

impl Server {
    /// One page folds a run of tokens, so a holder can be on several pages: [`Holder::merge`] adds those up.
    pub async fn find_holders(&self, operator: &Operator, filter: &Filter) -> Result<Found<Holder>, AdminError> {
        let _turn = self.begin_reading(operator, "holders").await?;
        let (size, mut text) = (filter.page()?.0, 0);
        let (mut items, mut places) = (Vec::<Holder>::new(), HashMap::<_, usize>::default());
        let visit = |token: TokenRecord, state, _| {
            let TokenRecord { trust, subject, username, groups, namespace, secret, rule, .. } = &token;
            let cluster = token.cluster.as_deref().unwrap_or_default();
            match places.entry([trust, subject, username, groups, namespace, secret, rule, cluster].join("\n")) {
                Entry::Occupied(place) => {
                    let holder = &mut items[*place.get()];
                    (holder.tokens, holder.first_issued_at) = (holder.tokens + 1, rfc3339(token.issued_at));
                }
                Entry::Vacant(_) if items.len() == size || text > MOST_TEXT => return Visit::Left,
                Entry::Vacant(place) => {
                    place.insert(items.len());
                    text += token.text_size();
                    items.push(TokenView::new(token, state, None).into());
                }
            }
            Visit::Taken
        };
        let (next, incomplete) = self.search(operator, filter, (MOST_READ, MOST_READ), visit).await?;
        Ok(Found { items, next, incomplete })
    }
}

impl Holder {
    /// Makes one of the holders that stand more than once. They must be in the order of their pages.
    pub fn merge(holders: Vec<Self>) -> Vec<Self> {
        let (mut merged, mut places) = (Vec::<Self>::new(), HashMap::default());
        for holder in holders {
            let Self { trust, subject, username, groups, target, cluster, rule, .. } = holder.clone();
            let place =
                *places.entry((trust, subject, username, groups, target, cluster, rule)).or_insert(merged.len());
            match merged.get_mut(place) {
                Some(later) => {
                    (later.tokens, later.first_issued_at) = (later.tokens + holder.tokens, holder.first_issued_at)
                }
                None => merged.push(holder),
            }
        }
        merged
    }
}

impl From<TokenView> for Holder {
    fn from(token: TokenView) -> Self {
        let TokenView { trust, subject, username, groups, groups_left_out, target, cluster, rule, issued_at, .. } =
            token;
        let (first_issued_at, last_issued_at, tokens) = (issued_at.clone(), issued_at, 1);
        Self {
            trust,
            subject,
            username,
            groups,
            groups_left_out,
            target,
            cluster,
            rule,
            tokens,
            first_issued_at,
            last_issued_at,
        }
    }
}
