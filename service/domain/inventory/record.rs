//! What the inventory keeps of one token. It is never enough to rebuild the token or its company JWT.

use serde_json::{Map, Value};

use crate::domain::{
    roles::share_of,
    text::looks_like_token,
    tokens::{Claims, TokenFacts},
};

pub const MOST_RECORDED_CLAIMS: usize = 16;
const LONGEST_CLAIM: usize = 512;
const LONGEST_GROUPS: usize = 8 << 10;
/// What Postgres needs for a row's header, its numbers and its five index entries, besides their texts.
const ROW_OVERHEAD: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenRecord {
    pub id: String,
    pub key: String,
    pub trust: String,
    pub subject: String,
    pub username: String,
    pub namespace: String,
    pub secret: String,
    pub cluster: Option<String>,
    pub rule: String,
    pub position: i64,
    pub issued_at: i64,
    pub expires_at: i64,
    /// A JSON list.
    pub groups: String,
    /// How many groups did not fit. The audit line has them all.
    pub groups_left_out: i64,
    /// A JSON object, or empty for none.
    pub claims: String,
    /// Both are empty for a token from `brevet admin-token`.
    pub address: String,
    pub fingerprint: String,
}

impl TokenRecord {
    /// With nothing yet about the company JWT or the caller.
    pub fn new(token: &Claims, key: &str) -> Self {
        let mut room = LONGEST_GROUPS;
        let mut fits = |group: &&String| room.checked_sub(group.len() + 3).map(|left| room = left).is_some();
        let groups: Vec<_> = token.groups.iter().filter(&mut fits).collect();
        let origin = &token.brevet;
        Self {
            id: token.jti.clone(),
            key: key.to_owned(),
            trust: origin.trust.clone(),
            subject: origin.subject.clone(),
            username: token.sub.clone(),
            namespace: origin.namespace.clone(),
            secret: origin.secret.clone(),
            cluster: origin.cluster.clone(),
            rule: origin.rule.clone(),
            position: origin.position,
            issued_at: token.iat,
            expires_at: token.exp,
            groups: serde_json::to_string(&groups).unwrap_or_default(),
            groups_left_out: (token.groups.len() - groups.len()) as i64,
            ..Self::default()
        }
    }

    pub fn facts(&self) -> TokenFacts<'_> {
        TokenFacts {
            id: &self.id,
            key: &self.key,
            trust: &self.trust,
            subject: &self.subject,
            username: &self.username,
            namespace: &self.namespace,
            secret: &self.secret,
            cluster: self.cluster.as_deref(),
            rule: &self.rule,
            position: self.position,
            expires: self.expires_at,
            confined: false,
        }
    }

    pub fn share(&self) -> &str {
        share_of(&self.namespace, &self.secret)
    }

    /// The bytes of all its texts.
    pub fn text_size(&self) -> usize {
        let Self { id, key, trust, secret, rule, groups, claims, address, fingerprint, .. } = self;
        let rest = [id, key, trust, secret, rule, groups, claims, address, fingerprint];
        self.indexed_size() + rest.into_iter().map(String::len).sum::<usize>()
    }

    /// About how many bytes it takes in the database. It takes fewer in memory.
    pub fn size(&self) -> usize {
        self.text_size() + self.indexed_size() + ROW_OVERHEAD
    }

    fn indexed_size(&self) -> usize {
        self.subject.len() + self.username.len() + self.namespace.len() + self.cluster.as_ref().map_or(0, String::len)
    }
}

/// Those of a company JWT's claims that its trust says to record. A long one is cut, and a token in one is withheld.
pub fn recorded_claims(names: &[String], claims: &Value) -> Map<String, Value> {
    let kept = |value: &Value| {
        let json = value.to_string();
        if looks_like_token(&json) {
            return "(a value that looks like a token)".into();
        }
        if json.len() <= LONGEST_CLAIM {
            return value.clone();
        }
        // Half, because writing it as a string may escape each character once more.
        let text = json.trim_start_matches('"');
        format!("{}...", &text[..text.floor_char_boundary(LONGEST_CLAIM / 2 - 3)]).into()
    };
    names.iter().filter_map(|name| Some((name.clone(), kept(claims.get(name)?)))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_named_claims_are_recorded_and_none_is_long_or_holds_a_token() {
        let jwt = "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln";
        let claims = json!({"run": 7, "other": 1, "long": "\"".repeat(900), "inner": {"at": jwt}});
        let recorded = recorded_claims(&["run", "long", "inner", "absent"].map(str::to_owned), &claims);
        assert_eq!((recorded.len(), &recorded["run"]), (3, &json!(7)));
        assert!(recorded["long"].to_string().len() <= LONGEST_CLAIM && !recorded["inner"].to_string().contains("eyJ"));
    }
}
