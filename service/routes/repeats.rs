//! Access reviews that were not denied, remembered by their bytes: controllers ask the same thing again and again.
//!
//! A hit saves parsing and the walk through the grants, which depend only on those bytes and the config. Whether the
//! token still works is asked every time.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::tokens::Facts;

const MOST: usize = 2000;
const LARGEST_BODY: usize = 2 << 10;

pub struct Repeats(Cache<Box<[u8]>, Arc<Repeat>>);

pub struct Repeat {
    pub api_version: &'static str,
    /// Otherwise Brevet had no opinion.
    pub is_allowed: bool,
    config: String,
    cluster: String,
    /// The user's name and extras.
    token: Option<(String, [(&'static str, String); 5])>,
}

/// The config's hash, and the cluster that asks.
pub type Place<'a> = (&'a str, &'a str);

impl Repeats {
    pub fn get(&self, place: Place<'_>, body: &[u8]) -> Option<Arc<Repeat>> {
        self.0.get(body).filter(|repeat| (&*repeat.config, &*repeat.cluster) == place)
    }

    pub fn remember(
        &self,
        place: Place<'_>,
        body: &[u8],
        api_version: &'static str,
        is_allowed: bool,
        token: Option<&Facts<'_>>,
    ) {
        if body.len() <= LARGEST_BODY {
            let token = token.map(|token| (token.username.to_owned(), token.to_extra()));
            let repeat =
                Repeat { api_version, is_allowed, config: place.0.to_owned(), cluster: place.1.to_owned(), token };
            self.0.insert(body.into(), Arc::new(repeat));
        }
    }
}

impl Default for Repeats {
    fn default() -> Self {
        Self(Cache::new(MOST))
    }
}

impl Repeat {
    /// Whether the user has no Brevet token, or one that passes the test.
    pub fn holds(&self, works: impl FnOnce(&Facts<'_>) -> bool) -> bool {
        self.token.as_ref().is_none_or(|(username, extra)| {
            let value = |key: &str| extra.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str());
            Facts::from_extra(username, value).is_some_and(|token| works(&token))
        })
    }
}
