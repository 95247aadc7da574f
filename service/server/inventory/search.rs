//! Searching the inventory. A record does not say whether its token still works: the mirror does.

use super::{
    filter::{Filter, State},
    view::{Found, Incomplete, TokenView},
};
use crate::{
    domain::{
        inventory::{Cause, TokenRecord},
        revocation::Refusal,
        tokens::id,
    },
    infra::clock,
    server::{
        Server,
        config::Config,
        paging::MOST_TEXT,
        roles::{AdminError, Operator},
        store::{Column, Detail, TokenQuery},
    },
};

/// How many records one page of tokens looks at.
const MOST_READ: usize = 3000;

/// What a search does with a record that meets its filter.
pub(super) enum Visit {
    Taken,
    /// The page is full, and this record starts the next.
    Left,
}

impl Server {
    /// A page of tokens, newest first.
    pub async fn find_tokens(&self, operator: &Operator, filter: &Filter) -> Result<Found<TokenView>, AdminError> {
        let _turn = self.begin_reading(operator, "tokens").await?;
        let (size, mut items, mut text) = (filter.page()?.0, Vec::new(), 0);
        let chunk = if filter.state == Some(State::Revoked) { MOST_READ } else { size + 1 };
        let visit = |token: TokenRecord, state, revocation| {
            if items.len() == size || text > MOST_TEXT {
                return Visit::Left;
            }
            text += token.text_size();
            items.push(TokenView::new(token, state, revocation));
            Visit::Taken
        };
        let (next, mut incomplete) = self.search(operator, filter, (chunk, MOST_READ), visit).await?;
        if filter.token_id.is_some() && !items.is_empty() {
            incomplete.clear();
        }
        Ok(Found { items, next, incomplete })
    }

    /// How many tokens were issued in each of the last hours, oldest first, by the first second of the hour.
    pub async fn issued_over_time(&self, operator: &Operator, hours: i64) -> Result<Found<(i64, i64)>, AdminError> {
        let _turn = self.begin_reading(operator, "counts").await?;
        let now = clock::now();
        let first = (now / 3600 - hours.clamp(1, 24 * 31) + 1) * 3600;
        let incomplete = Incomplete::of(self.gaps(operator, first, now).await?, first, now);
        let counted = self.store.tokens_by_hour(first, operator.namespaces()).await?;
        let count = |hour| counted.iter().find(|(counted, _)| *counted == hour).map_or(0, |(_, count)| *count);
        Ok(Found {
            items: (first..=now).step_by(3600).map(|hour| (hour, count(hour))).collect(),
            next: None,
            incomplete,
        })
    }

    /// Reads `chunk` records at a time, until `visit` has enough or about `most` have been read. Returns the cursor.
    pub(super) async fn search(
        &self,
        operator: &Operator,
        filter: &Filter,
        (mut chunk, most): (usize, usize),
        mut visit: impl FnMut(TokenRecord, State, Option<i64>) -> Visit,
    ) -> Result<(Option<String>, Vec<Incomplete>), AdminError> {
        let now = clock::now();
        let (query, mut last) = (filter.query(operator, now, self.oldest_unexpired(now))?, filter.page()?.1);
        let incomplete = self.incomplete(operator, &query, now).await?;
        let (mut scan, mut read) = (self.store.scan(&query, last.clone(), Detail::All), 0);
        while read < most && scan.stretches_read() == 0 {
            for token in scan.read(chunk).await? {
                let (id, (state, revocation)) = (token.id.clone(), self.state_of(operator.config(), &token, now));
                if filter.state.unwrap_or_default().includes(state)
                    && matches!(visit(token, state, revocation), Visit::Left)
                {
                    return Ok((last, incomplete));
                }
                (last, read) = (Some(id), read + 1);
            }
            // The first chunk was not enough, so many records are being passed over.
            chunk = most;
        }
        Ok((scan.cursor(), incomplete))
    }

    /// With the revocation that kills it, if one does.
    pub(in crate::server) fn state_of(&self, config: &Config, token: &TokenRecord, now: i64) -> (State, Option<i64>) {
        match self.mirror.peek(|index| config.check_revocations(index, &token.facts())) {
            _ if now >= token.expires_at => (State::Expired, None),
            Err(Refusal::Revoked { id, .. } | Refusal::Blocked { id, .. }) => (State::Revoked, Some(id)),
            Ok(()) if config.has_trust(&token.trust) && self.keys.ring().get(&token.key).is_some() => {
                (State::Live, None)
            }
            _ => (State::Revoked, None),
        }
    }

    async fn incomplete(
        &self,
        operator: &Operator,
        query: &TokenQuery<'_>,
        now: i64,
    ) -> Result<Vec<Incomplete>, AdminError> {
        // An id tells when its token was issued, unless it is from 0.1.0.
        let named = query.equal.iter().find(|(column, _)| *column == Column::Id).and_then(|(_, id)| id::issued_at(id));
        let named = named.filter(|time| (now - 366 * 24 * 3600..now + 3600).contains(time));
        let (from, until) = named.map_or((query.from, query.until.unwrap_or(now)), |time| (time, time));
        let mut gaps = self.gaps(operator, from, until).await?;
        // Whoever names no start asks for all that is kept.
        gaps.retain(|gap| gap.cause != Cause::Swept || from > 0 || until <= gap.until);
        Ok(Incomplete::of(gaps, from, now))
    }
}
