//! The user that an access or admission review is about, read without allocating.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

use crate::tokens::{Facts, extra};

/// The keys of `user.extra` that a token review wrote.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Extra<'a> {
    #[serde(borrow, rename = "brevet.dev/state")]
    state: Strings<'a>,
    #[serde(borrow, rename = "brevet.dev/target")]
    target: Strings<'a>,
    #[serde(borrow, rename = "brevet.dev/trust")]
    trust: Strings<'a>,
    #[serde(borrow, rename = "brevet.dev/subject")]
    subject: Strings<'a>,
}

/// All that matters about a list of groups, or of an extra's values.
#[derive(Default)]
pub struct Strings<'a> {
    count: usize,
    last: Cow<'a, str>,
    has_brevet_name: bool,
}

/// What a user shows of a Brevet token.
pub enum Credential<'a> {
    Token(Facts<'a>),
    /// Extras that no review of this version wrote.
    Unreadable,
    /// A token's group, but not its extras.
    GroupOnly,
    Other,
}

impl<'a> Credential<'a> {
    pub fn of(username: &'a str, groups: &Strings<'_>, extra: Option<&'a Extra<'_>>) -> Self {
        match extra.filter(|extra| extra.all().iter().any(|(_, values)| values.count > 0)) {
            Some(extra) => Facts::from_extra(username, |key| extra.one(key)).map_or(Self::Unreadable, Self::Token),
            None if groups.has_brevet_name => Self::GroupOnly,
            None => Self::Other,
        }
    }

    pub fn token(&self) -> Option<&Facts<'a>> {
        if let Self::Token(facts) = self { Some(facts) } else { None }
    }
}

impl<'a> Extra<'a> {
    fn all(&self) -> [(&'static str, &Strings<'a>); 4] {
        [
            (extra::STATE, &self.state),
            (extra::TARGET, &self.target),
            (extra::TRUST, &self.trust),
            (extra::SUBJECT, &self.subject),
        ]
    }

    /// Of several values, none is believed.
    fn one(&self, key: &str) -> Option<&str> {
        let (_, values) = self.all().into_iter().find(|(name, values)| *name == key && values.count == 1)?;
        Some(&values.last)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Strings<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Strings::<'de>::default())
    }
}

impl<'de> Visitor<'de> for Strings<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of strings")
    }

    /// Go writes a list that was never made as null.
    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some(Text(text)) = list.next_element()? {
            self.has_brevet_name |= text.starts_with("brevet:");
            (self.count, self.last) = (self.count + 1, text);
        }
        Ok(self)
    }
}
