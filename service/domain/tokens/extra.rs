//! What a review puts in `user.extra`, and reading it back when the apiserver asks about that user.
//!
//! Nothing here is signed. Whoever may impersonate can forge it, so it may only ever take rights away.

use super::TokenFacts;

pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// The gate sets it to the caller's own credential id, when the caller impersonates somebody.
pub const IMPERSONATOR_CREDENTIAL_ID: &str = "brevet.dev/impersonator-credential-id";
pub const TARGET: &str = "brevet.dev/target";
pub const TRUST: &str = "brevet.dev/trust";
pub const SUBJECT: &str = "brevet.dev/subject";
pub const STATE: &str = "brevet.dev/state";

impl<'a> TokenFacts<'a> {
    pub fn to_extra(self) -> [(&'static str, String); 5] {
        let Self { id, key, position, expires, rule, .. } = self;
        let (confined, cluster) = (u8::from(self.confined), self.cluster.unwrap_or_default());
        [
            (CREDENTIAL_ID, ["JTI=", id].concat()),
            (TARGET, self.target()),
            (TRUST, self.trust.to_owned()),
            (SUBJECT, self.subject.to_owned()),
            (STATE, format!("1:{id}:{key}:{position}:{expires}:{confined}:{cluster}:{rule}")),
        ]
    }

    /// `extra` gives the one value of a key. `None` unless all that `to_extra` wrote is there.
    pub fn from_extra(username: &'a str, extra: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let mut state = extra(STATE)?.strip_prefix("1:")?.split(':');
        let (namespace, secret) = extra(TARGET)?.split_once('/')?;
        Some(Self {
            id: state.next()?,
            key: state.next()?,
            position: state.next()?.parse().ok()?,
            expires: state.next()?.parse().ok()?,
            confined: state.next()? != "0",
            cluster: Some(state.next()?).filter(|cluster| !cluster.is_empty()),
            rule: state.next().unwrap_or_default(),
            trust: extra(TRUST)?,
            subject: extra(SUBJECT)?,
            username,
            namespace,
            secret,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_facts_come_back_whole_or_not_at_all() {
        let facts = TokenFacts {
            id: "0a",
            key: "1b",
            trust: "corp",
            subject: "system:serviceaccount:a:b",
            username: "corp:ci",
            namespace: "team-a",
            secret: "db",
            cluster: Some("karmada"),
            rule: "teams",
            position: 7,
            expires: 9,
            confined: true,
        };
        let extra = facts.to_extra();
        let without = |missing: &str| {
            let find =
                |key: &str| extra.iter().find(|(name, _)| *name == key && key != missing).map(|(_, value)| &**value);
            TokenFacts::from_extra("corp:ci", find)
        };
        assert_eq!(without(""), Some(facts));
        assert_eq!([TARGET, TRUST, SUBJECT, STATE].map(without), [None; 4]);
    }
}
