//! A key's life: published as the next, then signing, then retired until its last token has expired.

use serde::{Deserialize, Serialize};

use crate::{
    domain::{time::CLOCK_TOLERANCE, tokens::Algorithm},
    server::store::StoredKey,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Next,
    Current,
    Retired,
}

/// What the config asks of the keys, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct RotationRules {
    pub rotate_every: i64,
    pub longest_ttl: i64,
    /// How long after a key's retirement a replica that is cut off may still sign with it.
    pub grace: i64,
}

/// A step that was taken: the audit event's name, and the key.
pub type Event = (&'static str, StoredKey);

impl Stage {
    pub fn of(key: &StoredKey) -> Self {
        match (key.active_from, key.retired_at) {
            (_, Some(_)) => Self::Retired,
            (Some(_), None) => Self::Current,
            (None, None) => Self::Next,
        }
    }
}

impl RotationRules {
    /// When a retired key leaves the JWKS.
    pub fn published_until(&self, key: &StoredKey) -> Option<i64> {
        key.retired_at.map(|retired| retired.saturating_add(key.longest_ttl).saturating_add(self.grace))
    }

    /// When the schedule next has something to do with this key.
    pub fn due(&self, key: &StoredKey) -> Option<i64> {
        self.published_until(key).or(key.active_from.map(|from| from.saturating_add(self.rotate_every)))
    }

    /// Takes every step that is due, and leaves each algorithm with a current and a next key. The algorithms in
    /// `rotate` are due whatever the time.
    pub fn advance<E>(
        &self,
        keys: &mut Vec<StoredKey>,
        now: i64,
        rotate: &[Algorithm],
        mut make: impl FnMut(Algorithm) -> Result<StoredKey, E>,
    ) -> Result<Vec<Event>, E> {
        // A time in the future came from a clock that was ahead. It would put off a rotation or a removal until then.
        for time in keys.iter_mut().flat_map(|key| [&mut key.active_from, &mut key.retired_at]).flatten() {
            if *time > now + CLOCK_TOLERANCE {
                *time = now;
            }
        }
        let expired = keys.extract_if(.., |key| self.published_until(key).is_some_and(|until| until <= now));
        let mut events: Vec<Event> = expired.map(|key| ("key.removed", key)).collect();
        for key in keys.iter_mut().filter(|key| key.retired_at.is_none()) {
            key.longest_ttl = key.longest_ttl.max(self.longest_ttl);
        }
        for algorithm in Algorithm::ALL {
            let find = |keys: &[StoredKey], stage: Stage| {
                keys.iter().position(|key| key.algorithm == algorithm.name() && Stage::of(key) == stage)
            };
            let is_due = |at: &usize| rotate.contains(&algorithm) || self.due(&keys[*at]).is_some_and(|due| due <= now);
            if let Some(at) = find(keys, Stage::Current).filter(is_due) {
                keys[at].retired_at = Some(now);
                events.push(("key.retired", keys[at].clone()));
            }
            loop {
                match (find(keys, Stage::Current), find(keys, Stage::Next)) {
                    (Some(_), Some(_)) => break,
                    (None, Some(at)) => {
                        keys[at].active_from = Some(now);
                        events.push(("key.activated", keys[at].clone()));
                    }
                    (_, None) => {
                        let key = make(algorithm)?;
                        events.push(("key.created", key.clone()));
                        keys.push(key);
                    }
                }
            }
        }
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_key_is_published_before_it_signs_and_until_its_last_token_has_expired(
            steps in proptest::collection::vec((0..40_i64, 1..60_i64, proptest::bool::weighted(0.2)), 1..30),
        ) {
            let (mut keys, mut tokens, mut now, mut made) = (Vec::<StoredKey>::new(), Vec::new(), 0, 0);
            for (wait, longest_ttl, on_demand) in steps {
                now += wait;
                let (rules, before) = (RotationRules { rotate_every: 30, longest_ttl, grace: 5 }, keys.clone());
                let make = |algorithm: Algorithm| {
                    made += 1;
                    let (id, algorithm) = (made.to_string(), algorithm.name().to_owned());
                    Ok::<_, ()>(StoredKey { id, algorithm, public: vec![], ciphertext: vec![], created_at: now, active_from: None, retired_at: None, longest_ttl })
                };
                rules.advance(&mut keys, now, if on_demand { &Algorithm::ALL } else { &[] }, make).unwrap();

                let count = |stage| keys.iter().filter(|key| Stage::of(key) == stage).count();
                prop_assert_eq!((count(Stage::Current), count(Stage::Next)), (2, 2));
                for key in keys.iter().filter(|key| Stage::of(key) == Stage::Current) {
                    prop_assert!(before.is_empty() || before.iter().any(|earlier| earlier.id == key.id));
                    prop_assert!(now - key.active_from.unwrap() < 30);
                    tokens.push((key.id.clone(), now + longest_ttl));
                }
                for (id, _) in tokens.iter().filter(|(_, expires)| *expires > now) {
                    prop_assert!(keys.iter().any(|key| key.id == *id));
                }
                prop_assert!(keys.iter().all(|key| key.retired_at.is_none_or(|retired| now - retired < 65)));
            }
        }
    }
}
