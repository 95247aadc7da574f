//! The backstop. Every way to a member ends in a Work in its execution namespace, which its agent can read.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Closed, EXECUTION_PREFIX, List, Lists, Verdict,
    objects::{Metadata, Reference, entries},
};
use crate::domain::{json::Object, text::quoted};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Work<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Spec<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow)]
    workload: Workload<'a>,
    suspend_dispatching: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Workload<'a> {
    #[serde(borrow, deserialize_with = "entries")]
    manifests: Vec<&'a RawValue>,
}

/// `namespace` is the Work's own. `old` is the stored Work, in an update.
pub fn judge(lists: &Lists, namespace: &str, work: &Work<'_>, old: Option<&Work<'_>>) -> Verdict {
    let Some(member) = namespace.strip_prefix(EXECUTION_PREFIX) else { return Verdict::Admit };
    if old.is_some_and(|old| work.delivers_nothing_new(old)) {
        return Verdict::Admit;
    }
    let Some(list) = lists.get(member) else {
        // The apiserver asks only about members that have a list, so this replica's config may be behind.
        let unknown = || format!("the config has no member {}: add it, or run `brevet leave`", quoted(member));
        return if lists.knows(member) { Verdict::Admit } else { Verdict::Refuse(unknown()) };
    };
    work.verdict(member, list)
}

impl Work<'_> {
    /// What the member's list says of everything in this Work.
    pub fn verdict(&self, member: &str, list: &List) -> Verdict {
        let origin = self.metadata.annotations.as_ref().and_then(|annotations| annotations.origin.as_deref());
        let manifests = &self.spec.workload.manifests;
        Verdict::gravest(manifests.iter().map(|manifest| {
            let object = reference(manifest);
            match list.check(origin, &object) {
                Ok(()) => Verdict::Admit,
                Err(closed @ Closed::To(_))
                    if object.is_namespace() && origin.is_none() && manifests.len() == 1 && !list.audit_only =>
                {
                    Verdict::Withhold(closed.reason(member))
                }
                Err(closed) => Verdict::closed(member, list, closed),
            }
        }))
    }

    /// So a Work that is out of bounds can still be labelled, suspended and deleted. The manifests of one that is losing
    /// a finalizer may differ, since Karmada's own webhook rewrites them in every update.
    fn delivers_nothing_new(&self, old: &Self) -> bool {
        let is_going =
            old.metadata.deletion_timestamp.is_some() && self.metadata.finalizers.len() < old.metadata.finalizers.len();
        let resumes = old.spec.suspend_dispatching == Some(true) && self.spec.suspend_dispatching != Some(true);
        let [new, old] = [self, old].map(|work| work.spec.workload.manifests.iter().map(|manifest| manifest.get()));
        is_going || (!resumes && new.eq(old))
    }
}

/// A manifest that cannot be read counts as a cluster-scoped object of no kind, which no list opens.
fn reference(manifest: &RawValue) -> Reference {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Manifest {
        api_version: String,
        kind: String,
        metadata: Object<Names>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Names {
        namespace: String,
        name: String,
    }
    match serde_json::from_str(manifest.get()) {
        Ok(Object(Manifest { api_version, kind, metadata: Object(Names { namespace, name }) })) => {
            Reference { api_version, kind, namespace, name }
        }
        Err(_) => Reference::default(),
    }
}
