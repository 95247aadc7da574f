//! The `blocks` section, and checking the names in a block or a revocation against the config.

use std::sync::Arc;

use super::{
    Problems,
    file::{BlockEntry, ConfigFile},
    rules::unknown,
    trust::Trusts,
};
use crate::domain::{
    policy::Clusters,
    revocation::{Blocks, Selection, Selector},
    text::{looks_like_token, quoted},
    tokens::{OWN_TRUST, id},
};

#[derive(Default)]
pub struct ConfigBlocks {
    pub in_force: Blocks,
    /// For listing. A follower has none.
    pub written: Arc<[Selection]>,
}

pub(super) fn compile(
    file: &ConfigFile,
    trusts: &Trusts,
    clusters: &Clusters,
    problems: &mut Problems,
) -> ConfigBlocks {
    let (mut in_force, mut written) = (Blocks::default(), Vec::new());
    for entry in &file.blocks {
        let read = || {
            let mut selector = selector(entry)?;
            let resolved = resolve(&mut selector, trusts, clusters, true);
            // A sidecar gets the servers' files, which name trusts and clusters that it lacks.
            resolved
                .or_else(|why| if file.verify_only_cluster.is_some() { Ok(()) } else { Err(why) })
                .map(|()| selector)
        };
        if let Some(selector) = problems.keep(&entry.origin, read().map_err(|why| format!("block: {why}"))) {
            in_force.add(selector.as_deref());
            written.push(Selection { block: true, reason: entry.reason.clone(), ..Selection::of(&selector) });
        }
    }
    ConfigBlocks { in_force, written: written.into() }
}

fn selector(entry: &BlockEntry) -> Result<Selector, String> {
    let BlockEntry { token_id, trust, subject, username, target, namespace, key, rule, cluster, reason, .. } =
        entry.clone();
    if reason.as_deref().is_some_and(looks_like_token) {
        return Err("reason holds what looks like a token".to_owned());
    }
    match (Selection { token_id, trust, subject, username, target, namespace, key, rule, cluster, reason, block: true })
        .selector()?
    {
        Selector::Token(id) if !id::is_well_formed(&id) => Err("tokenId must be 32 lower-case hex digits".to_owned()),
        selector => Ok(selector),
    }
}

/// Refuses a trust or a cluster that the config lacks, which would match nothing. A rule that has left the config may
/// still have live tokens, so any rule passes.
pub fn resolve(selector: &mut Selector, trusts: &Trusts, clusters: &Clusters, gives_hints: bool) -> Result<(), String> {
    if let Some(cluster) = selector.as_deref().cluster().filter(|cluster| clusters.get(cluster).is_none()) {
        let known = clusters.all().iter().filter(|_| gives_hints).map(|known| known.name.as_str());
        return Err(unknown("cluster", cluster, known));
    }
    if let Selector::Subject { trust, .. } | Selector::Trust(trust) = selector {
        *trust = trust_named(trusts, trust)?;
    }
    Ok(())
}

/// A leaked company JWT names its issuer, and not its trust.
fn trust_named(trusts: &Trusts, name: &str) -> Result<String, String> {
    let names = || trusts.all().iter().map(|trust| (trust.name.as_str(), trust.issuer.as_str()));
    match names().filter(|(_, issuer)| *issuer == name).map(|(name, _)| name).take(5).collect::<Vec<_>>()[..] {
        _ if name == OWN_TRUST || trusts.named(name).is_some() => Ok(name.to_owned()),
        [] => Err(unknown("trust", name, names().map(|(name, _)| name))),
        [one] => Ok(one.to_owned()),
        ref several => Err(format!(
            "several trusts have the issuer {}, such as {}: name one; `brevet tokens --subject SUB` shows which",
            quoted(name),
            several.join(", ")
        )),
    }
}
