//! Everything that was asked and answered, by the drill's one clock, and the promises that it must keep.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::latency::Latencies;

#[derive(Default)]
pub struct History {
    pub tokens: Vec<Token>,
    pub reviews: Vec<Review>,
    pub revocations: Vec<Revocation>,
    pub troubles: Vec<Trouble>,
    pub propagation: Latencies,
    pub faults: usize,
    /// Requests that got a 503 or no answer, and what they got.
    pub unavailable: Vec<(Span, String)>,
    /// Answers that no fault excuses.
    pub surprises: Vec<String>,
}

/// One request to one replica.
#[derive(Clone, Copy)]
pub struct Span {
    pub replica: usize,
    pub started: Instant,
    pub ended: Instant,
}

pub struct Token {
    pub span: Span,
    pub team: usize,
    pub id: String,
    pub key: String,
    pub text: String,
}

pub struct Review {
    pub span: Span,
    pub token: usize,
    pub accepted: bool,
}

pub struct Revocation {
    pub span: Span,
    pub scope: Scope,
    /// `None` if it was not acknowledged; it may have been stored all the same.
    pub id: Option<i64>,
}

pub enum Scope {
    Token(usize),
    Key(String),
    /// A team's tokens, and which of the four ways to name them.
    Team(usize, usize),
}

/// A time in which a replica was down, or could not reach the database.
pub struct Trouble {
    pub replica: usize,
    pub from: Instant,
    pub until: Option<Instant>,
}

/// How long after an acknowledgement another replica may still accept a token.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub calm: Duration,
    pub troubled: Duration,
}

#[derive(Default)]
pub struct Findings {
    pub lost: Vec<String>,
    pub accepted_late: Vec<String>,
    pub refused_wrongly: Vec<String>,
    pub surprises: Vec<String>,
}

impl History {
    /// `stored` are the ids in the database at the end.
    pub fn check(&self, bounds: Bounds, stored: &HashSet<i64>) -> Findings {
        let lost = self.revocations.iter().filter_map(|revocation| revocation.id).filter(|id| !stored.contains(id));
        let lost = lost.map(|id| format!("the revocation {id} was acknowledged and is not in the database")).collect();
        let mut findings = Findings { lost, surprises: self.surprises.clone(), ..Findings::default() };
        let covering = |(index, token)| {
            Vec::from_iter(self.revocations.iter().filter(|revocation| revocation.scope.covers(index, token)))
        };
        let by_token: Vec<_> = self.tokens.iter().enumerate().map(covering).collect();
        for review in &self.reviews {
            let (token, replica) = (&self.tokens[review.token], review.span.replica);
            let mut matching = by_token[review.token].iter();
            if !review.accepted {
                if !matching.any(|revocation| may_kill(revocation, token, review, bounds)) {
                    findings
                        .refused_wrongly
                        .push(format!("replica {replica} refused {}, which nothing had revoked", token.id));
                }
            } else if let Some(revocation) =
                matching.find(|revocation| self.must_kill(revocation, token, review, bounds))
            {
                let (late, by) = (review.span.started - revocation.span.ended, revocation.span.replica);
                findings
                    .accepted_late
                    .push(format!("replica {replica} accepted {} {late:?} after replica {by} revoked it", token.id));
            }
        }
        findings
    }

    /// A replica that runs and reaches the database must answer, whatever Redis, the IdP or the keys are doing.
    pub fn unexcused_outages(&self) -> impl Iterator<Item = String> {
        let outages = self.unavailable.iter();
        let outages = outages.filter(|(span, _)| !self.is_troubled(span.replica, span.started, span.ended));
        outages.map(|(span, what)| format!("replica {} was well, and gave {what}", span.replica))
    }

    pub fn is_troubled(&self, replica: usize, from: Instant, until: Instant) -> bool {
        let overlaps = |trouble: &Trouble| trouble.from <= until && trouble.until.is_none_or(|end| end >= from);
        self.troubles.iter().any(|trouble| trouble.replica == replica && overlaps(trouble))
    }

    pub fn print_counts(&self) {
        let (accepted, acknowledged) = (self.accepted(), self.acknowledged());
        println!("tokens issued: {}", self.tokens.len());
        println!("reviews: {accepted} accepted, {} refused", self.reviews.len() - accepted);
        let by_followers = self.reviews.iter().filter(|review| review.span.replica >= super::REPLICAS).count();
        println!("of those, by followers: {by_followers}");
        println!("revocations: {acknowledged} acknowledged, {} not", self.revocations.len() - acknowledged);
        println!("requests that got 503 or no answer: {}", self.unavailable.len());
    }

    /// A run in which nothing worked, or nothing broke, would pass every check.
    pub fn is_thorough(&self) -> bool {
        [self.accepted(), self.reviews.len() - self.accepted(), self.acknowledged(), self.unavailable.len()]
            .iter()
            .all(|count| *count >= 20)
    }

    fn accepted(&self) -> usize {
        self.reviews.iter().filter(|review| review.accepted).count()
    }

    fn acknowledged(&self) -> usize {
        self.revocations.iter().filter(|revocation| revocation.id.is_some()).count()
    }

    fn must_kill(&self, revocation: &Revocation, token: &Token, review: &Review, bounds: Bounds) -> bool {
        let (acknowledged, replica) = (revocation.span.ended, review.span.replica);
        let bound = || match replica {
            _ if replica == revocation.span.replica => Duration::ZERO,
            _ if self.is_troubled(replica, acknowledged, review.span.started) => bounds.troubled,
            _ => bounds.calm,
        };
        let was_issued = !matches!(revocation.scope, Scope::Team(..)) || token.span.ended < revocation.span.started;
        revocation.id.is_some()
            && was_issued
            && review.span.started > acknowledged
            && review.span.started > acknowledged + bound()
    }
}

/// A replica that has not heard of a revocation yet issues tokens that it kills, but the one that acknowledged it does not.
fn may_kill(revocation: &Revocation, token: &Token, review: &Review, bounds: Bounds) -> bool {
    let lag = if token.span.replica == revocation.span.replica { Duration::ZERO } else { bounds.troubled };
    let came_after = revocation.id.is_some() && token.span.started > revocation.span.ended + lag;
    revocation.span.started < review.span.ended && !came_after
}

impl Scope {
    fn covers(&self, index: usize, token: &Token) -> bool {
        match self {
            Self::Token(revoked) => *revoked == index,
            Self::Key(key) => *key == token.key,
            Self::Team(team, _) => *team == token.team,
        }
    }
}

impl Findings {
    pub fn counts(&self) -> [(&'static str, usize); 4] {
        [
            ("acknowledged revocations lost", self.lost.len()),
            ("revoked tokens accepted past the bound", self.accepted_late.len()),
            ("good tokens refused", self.refused_wrongly.len()),
            ("other wrong answers", self.surprises.len()),
        ]
    }

    pub fn examples(&self) -> Vec<&str> {
        let kinds = [&self.lost, &self.accepted_late, &self.refused_wrongly, &self.surprises];
        kinds.into_iter().flat_map(|kind| kind.iter().take(3)).map(String::as_str).collect()
    }
}
