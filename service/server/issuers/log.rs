//! What the log says of fetches: each change once, and a bounded number of lines a minute.

use crate::{
    domain::tokens::jwks::KeySet,
    infra::buckets::{Buckets, Limit},
};

/// Of problems, and as many again of successes.
const LINES: Limit = Limit::new(60, 60);
const PROBLEMS_OF_ONE_TRUST: Limit = Limit::new(5, 60);
const NOTICES: Limit = Limit::new(1, 60);
const MOST_BUCKETS: usize = 4096;
pub const LONGEST_PROBLEM: usize = 1000;

/// The lines of all trusts together.
pub struct LogLimits(Buckets);

pub struct TrustLog {
    trust: String,
    /// A problem that found no room in the log is not noted here, so a later fetch logs it.
    logged_problem: Option<String>,
    logged_skipped: Option<Vec<String>>,
}

impl TrustLog {
    pub fn new(trust: &str) -> Self {
        Self { trust: trust.to_owned(), logged_problem: None, logged_skipped: None }
    }

    pub fn fetched(&mut self, limits: &LogLimits, keys: &KeySet) {
        self.logged_problem = None;
        if self.logged_skipped.as_ref() == Some(&keys.skipped) || !limits.admit("successes", None) {
            return;
        }
        let skipped = (!keys.skipped.is_empty()).then(|| format!("; skipped: {}", keys.skipped.join("; ")));
        tracing::info!(
            trust = self.trust,
            keys = keys.all().len(),
            "fetched the issuer's keys{}",
            skipped.unwrap_or_default()
        );
        self.logged_skipped = Some(keys.skipped.clone());
    }

    pub fn failed(&mut self, limits: &LogLimits, problem: &str) {
        self.logged_skipped = None;
        let problem = &problem[..problem.floor_char_boundary(LONGEST_PROBLEM)];
        if self.logged_problem.as_deref() != Some(problem) && limits.admit("problems", Some(&self.trust)) {
            tracing::warn!(trust = self.trust, "{problem}");
            self.logged_problem = Some(problem.to_owned());
        }
    }
}

impl Default for LogLimits {
    fn default() -> Self {
        Self(Buckets::new(MOST_BUCKETS))
    }
}

impl LogLimits {
    /// Counts a line of this kind, and against a trust's own share if one is named.
    fn admit(&self, kind: &str, trust: Option<&str>) -> bool {
        let all = (self.0.key_of(kind), LINES);
        let share = trust.map(|trust| (self.0.key_of((kind, trust)), PROBLEMS_OF_ONE_TRUST));
        let is_admitted = self.0.take(&[all].into_iter().chain(share).collect::<Vec<_>>()).is_ok();
        if !is_admitted && !self.0.has_room(&[all]) && self.0.take(&[(self.0.key_of("notices"), NOTICES)]).is_ok() {
            tracing::info!("some lines about trusts' keys are left out for now; brevet_issuer_up shows every trust");
        }
        is_admitted
    }
}
