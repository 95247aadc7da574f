//! The user that an access or admission review is about, read without allocating.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

use crate::{
    domain::tokens::{TokenFacts, extra},
    server::review::{Credential, User},
};

/// The keys of `user.extra` that a token review or the gate wrote.
#[derive(Deserialize, utoipa::ToSchema)]
pub struct Extra<'a> {
    #[serde(borrow, default, rename = "brevet.dev/state")]
    #[schema(value_type = Option<Vec<String>>)]
    state: Strings<'a>,
    #[serde(borrow, default, rename = "brevet.dev/target")]
    #[schema(value_type = Option<Vec<String>>)]
    target: Strings<'a>,
    #[serde(borrow, default, rename = "brevet.dev/trust")]
    #[schema(value_type = Option<Vec<String>>)]
    trust: Strings<'a>,
    #[serde(borrow, default, rename = "brevet.dev/subject")]
    #[schema(value_type = Option<Vec<String>>)]
    subject: Strings<'a>,
    #[serde(borrow, default, rename = "brevet.dev/gate")]
    #[schema(value_type = Option<Vec<String>>)]
    mark: Strings<'a>,
}

/// All that matters about a list of groups, or of an extra's values.
#[derive(Default)]
pub struct Strings<'a> {
    count: usize,
    last: Cow<'a, str>,
    has_brevet_name: bool,
}

pub fn user<'a>(name: &'a str, groups: &Strings<'_>, extra: Option<&'a Extra<'_>>) -> User<'a> {
    let credential = match extra.filter(|extra| extra.all().iter().any(|(_, values)| values.count > 0)) {
        Some(extra) => {
            TokenFacts::from_extra(name, |key| extra.one(key)).map_or(Credential::Unreadable, Credential::Token)
        }
        None if groups.has_brevet_name => Credential::GroupOnly,
        None => Credential::Other,
    };
    let mark = extra.map(|extra| &extra.mark).filter(|mark| mark.count == 1).map(|mark| &*mark.last);
    User { name, credential, mark }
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

    /// The key's value, if it has exactly one. A second was added on the way, and either may be the forged one.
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
