//! The limit on a subject's refused exchanges.
//!
//! It is applied to a refusal once that is decided, so it never stops an exchange that would be granted: the projector
//! goes on serving every tenant, whatever one of them asks of it. Every bucket is the subject's own, so naming a
//! namespace in a refused request costs that namespace nothing.

use std::time::Duration;

use crate::infra::buckets::{Buckets, Key, Limit};

const PER_NAMESPACE: Limit = Limit::new(300, 10);
/// For a subject that names another namespace each time. One namespace's refusals cannot use it up.
const PER_SUBJECT: Limit = Limit::new(1000, 10);

pub struct RefusalLimit(Buckets);

impl Default for RefusalLimit {
    fn default() -> Self {
        Self(Buckets::new(50_000))
    }
}

impl RefusalLimit {
    /// Counts one refusal, or says how long to wait. `namespace` is empty if the request came to no target.
    pub fn count(&self, trust: &str, subject: &str, namespace: &str) -> Result<(), Duration> {
        self.0.take(&self.buckets(trust, subject, namespace))
    }

    /// Whether one more refusal would be within the limit, and so is worth any work.
    pub fn has_room(&self, trust: &str, subject: &str, namespace: &str) -> bool {
        self.0.has_room(&self.buckets(trust, subject, namespace))
    }

    fn buckets(&self, trust: &str, subject: &str, namespace: &str) -> [(Key, Limit); 2] {
        [(self.0.key((trust, subject), namespace), PER_NAMESPACE), (self.0.key_of((trust, subject)), PER_SUBJECT)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_use_up_a_subjects_limit_and_naming_many_does_not_escape_it() {
        let limit = RefusalLimit::default();
        let within = (0..5000).filter(|_| limit.count("corp", "projector", "bad").is_ok()).count();
        assert!((300..1000).contains(&within) && limit.has_room("corp", "projector", "good"));
        let within = (0..5000).filter(|n| limit.count("corp", "ci", &format!("n{n}")).is_ok()).count();
        assert!((1000..3000).contains(&within) && limit.has_room("corp", "other", "n1"));
    }
}
