//! The reasons to think twice about a revocation.

use super::impact::Caution;
use crate::{
    domain::{
        revocation::{Effect, Selector},
        roles::is_platform_namespace,
        tokens::OWN_TRUST,
    },
    server::{roles::Operator, store::NewEntry},
};

const MANY_SUBJECTS: u64 = 10;

pub const STOPS_OLDER_REPLICAS: &str = "a replica or sidecar of Brevet 0.1.0 cannot read this kind of revocation, and \
    stops accepting every token until it is upgraded. Nor can you go back to 0.1.0 until the entry has been swept, which \
    is 26 hours after it, or after its lift";

/// `hits_karmada` is whether the inventory shows that one of Karmada's tokens dies.
pub fn of(operator: &Operator, entry: &NewEntry, subjects: u64, hits_karmada: bool) -> Vec<Caution> {
    let (selector, is_block) = (entry.selector.as_deref(), matches!(entry.effect, Effect::Block { .. }));
    let mut cautions = Vec::new();
    let mut add = |kind: &str, detail: String| cautions.push(Caution { kind: kind.to_owned(), detail });

    if hits_karmada || selector.namespace().is_some_and(is_karmadas) {
        let effect = if is_block {
            "their members turn NotReady within 30 s, until the block is lifted"
        } else {
            "their members are out of reach until the projector or the agent has new tokens"
        };
        add("karmada", format!("it reaches Karmada's own credentials: {effect}"));
    }
    if subjects >= MANY_SUBJECTS {
        add("manySubjects", format!("it reaches the tokens of {subjects} subjects"));
    }
    let own = operator.token().facts();
    if own.trust != OWN_TRUST && Selector::all_of(&own).any(|named| named == selector) {
        if is_block {
            add(
                "locksOut",
                "it locks you out: only another administrator, or `brevet admin-token`, could lift it".into(),
            );
        } else if matches!(selector, Selector::Subject { .. }) {
            add("locksOut", "it locks you out until you have a new company JWT".into());
        }
    }
    if selector.stops_older_replicas() {
        add("olderReplicas", STOPS_OLDER_REPLICAS.to_owned());
    }
    cautions
}

pub fn is_karmadas(namespace: &str) -> bool {
    namespace.starts_with("karmada-") && is_platform_namespace(namespace)
}
