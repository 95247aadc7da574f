//! The inventory's promise: it has every token that was handed out, but for those of the periods that it admits.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{faults::Fleet, history::Token};
use crate::harness::{Answer, claims_of, eventually};

/// A replica that has crashed counts as silent after 6 s, and one that was cut off needs a while to catch up.
const TIME_TO_SETTLE: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    /// The tokens outside every gap, which are those that the check is about.
    pub promised: usize,
    /// Those of them that have no row.
    pub broken: Vec<String>,
    pub admitted_missing: usize,
}

/// `None` for a binary that keeps no inventory.
pub async fn check(fleet: &Fleet, tokens: &[Token]) -> Option<Tally> {
    let period = |token: &Token| {
        let issued = claims_of(&token.text)["iat"].as_i64().unwrap();
        (token.id.clone(), issued, issued + (token.span.ended - token.span.started).as_secs() as i64 + 1)
    };
    let (tokens, started): (Vec<_>, _) = (tokens.iter().map(period).collect(), Instant::now());
    loop {
        let gaps = eventually("the inventory's gaps", async || gaps(fleet).await).await?;
        let tally = tally(&tokens, &fleet.stored_tokens().await, &gaps);
        if tally.broken.is_empty() || started.elapsed() > TIME_TO_SETTLE {
            return Some(tally);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Each token is its id, and the first and the last second in which it may have been handed out.
pub fn tally(tokens: &[(String, i64, i64)], stored: &HashSet<String>, gaps: &[(i64, i64)]) -> Tally {
    let mut tally = Tally::default();
    for (id, first, last) in tokens {
        if gaps.iter().any(|(from, until)| from <= last && first <= until) {
            tally.admitted_missing += usize::from(!stored.contains(id));
        } else {
            tally.promised += 1;
            tally.broken.extend((!stored.contains(id)).then(|| id.clone()));
        }
    }
    tally
}

/// `None` if the replica could not answer now.
async fn gaps(fleet: &Fleet) -> Option<Option<Vec<(i64, i64)>>> {
    let (replica, jwt) = (&fleet.replicas[0], fleet.idp.jwt(json!({"sub": "auditor", "groups": ["platform"]})));
    let admin = replica.exchange(&jwt, "brevet/admin").await.json["access_token"].take();
    let request = replica.http.get(format!("{}/admin/v1/tokens?state=all&limit=1", replica.url));
    let answer = Answer::to(request.bearer_auth(admin.as_str()?)).await;
    if answer.status == 404 {
        return Some(None);
    }
    let second = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    Some(Some(
        answer.json["incomplete"].as_array()?.iter().map(|gap| (second(&gap["from"]), second(&gap["until"]))).collect(),
    ))
}
