//! A user's `extra` in an access review, in JSON, compared with a plain reading of the same JSON.

use serde_json::{Map, Value};

use crate::{
    domain::{
        json::Object,
        tokens::{
            TokenFacts,
            extra::{STATE, SUBJECT, TARGET, TRUST},
        },
    },
    server::{
        http::reviews::user::{Extra, Strings, user},
        review::Credential,
    },
};

const KEYS: [&str; 4] = [STATE, TARGET, TRUST, SUBJECT];

pub fn check(input: &[u8]) -> bool {
    let Ok(Object::<Extra<'_>>(extra)) = serde_json::from_slice(input) else { return false };
    let credential = user("name", &Strings::default(), Some(&extra)).credential;
    // The parser skips the keys that it does not know, and so forgives some faults in their values.
    let Ok(plain) = serde_json::from_slice::<Map<String, Value>>(input) else { return false };
    let values = KEYS.map(|key| plain.get(key).and_then(Value::as_array).map_or(&[][..], Vec::as_slice));

    let facts = match credential {
        Credential::Token(facts) => Some(facts),
        Credential::Unreadable => None,
        // Such a user is left to RBAC alone, so nothing that a token review wrote may be there.
        _ => {
            assert!(values.iter().all(|values| values.is_empty()));
            return false;
        }
    };
    let expected = match values {
        [[Value::String(state)], [Value::String(target)], [Value::String(trust)], [Value::String(subject)]] => {
            read_plainly(state, target, trust, subject)
        }
        _ => None,
    };
    assert_eq!(facts, expected);
    let Some(facts) = facts else { return false };

    let written = facts.to_extra();
    let find = |key: &str| written.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str());
    assert_eq!(TokenFacts::from_extra("name", find), Some(facts));
    true
}

fn read_plainly<'a>(state: &'a str, target: &'a str, trust: &'a str, subject: &'a str) -> Option<TokenFacts<'a>> {
    let ["1", id, key, position, expires, confined, cluster, ref rest @ ..] = state.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let slash = target.find('/')?;
    Some(TokenFacts {
        id,
        key,
        trust,
        subject,
        username: "name",
        namespace: &target[..slash],
        secret: &target[slash + 1..],
        cluster: (!cluster.is_empty()).then_some(cluster),
        rule: rest.first().copied().unwrap_or_default(),
        position: position.parse().ok()?,
        expires: expires.parse().ok()?,
        // A damaged flag must confine the token.
        confined: confined != "0",
    })
}
