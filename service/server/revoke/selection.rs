//! Turning a selection into an entry of the log.

use crate::{
    domain::{
        revocation::{Effect, Selection, Selector},
        text::looks_like_token,
    },
    server::{
        config::{Config, blocks},
        store::{Cutoff, NewEntry},
    },
};

const LONGEST: usize = 1400;

/// It does not ask whether the config has the trust or the cluster: see [`resolve`].
pub(super) fn entry(selection: &Selection, actor: &str) -> Result<NewEntry, String> {
    let selector = selection.selector()?;
    if selection.block && selector.is_final() {
        return Err("a token or a key is revoked for good, so it takes no block".to_owned());
    }
    let effect = if selection.block { Effect::Block { lifted_by: None } } else { Effect::Kill };
    Ok(NewEntry::new(selector, effect, actor, checked_reason(selection.reason.clone())?))
}

/// Checks the entry's names against the config, and gives a subject its cutoff.
pub(super) fn resolve(entry: &mut NewEntry, config: &Config, gives_hints: bool) -> Result<(), String> {
    blocks::resolve(&mut entry.selector, &config.trusts, &config.policy.clusters, gives_hints)?;
    if let Selector::Subject { trust, .. } = &entry.selector {
        entry.cutoff = Some(Cutoff::Ahead(config.trusts.named(trust).map_or(0, |trust| trust.clock_skew)));
    }
    Ok(())
}

pub fn checked_reason(reason: Option<String>) -> Result<Option<String>, String> {
    match reason {
        Some(reason) if reason.len() > LONGEST || reason.contains('\0') => {
            Err("reason must be at most 1400 bytes, with no NUL".to_owned())
        }
        Some(reason) if looks_like_token(&reason) => {
            Err("reason holds what looks like a token, which must not be stored".to_owned())
        }
        reason => Ok(reason),
    }
}
