//! Objects in which a person names members. Refusing one tells its author at once what the scheduler would only skip.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{
    Closed, List, Lists, Subject, Verdict,
    list::has_no_namespace,
    objects::{Placement, Reference, entries},
};

/// A PropagationPolicy, ClusterPropagationPolicy, FederatedResourceQuota or MultiClusterService.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "entries")]
    resource_selectors: Vec<Reference>,
    placement: Placement,
    #[serde(deserialize_with = "entries")]
    static_assignments: Vec<Named>,
    #[serde(deserialize_with = "entries")]
    provider_clusters: Vec<Named>,
    #[serde(deserialize_with = "entries")]
    consumer_clusters: Vec<Named>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Named {
    #[serde(alias = "clusterName")]
    name: String,
}

/// `namespace` is the policy's own, and empty for a ClusterPropagationPolicy. What the stored policy named already is
/// only warned of: its author must stay able to edit and delete it after a list was narrowed.
pub fn judge(lists: &Lists, namespace: &str, policy: &Policy, old: Option<&Policy>) -> Verdict {
    let named_before = old.map(Policy::named).unwrap_or_default();
    let selects_the_same = namespace.is_empty().then(|| old.is_some_and(|old| policy.selects_no_more_than(old)));
    let listed = policy.named().into_iter().filter_map(|member| Some((member, lists.get(member)?)));
    Verdict::gravest(listed.map(|(member, list)| {
        let was_named = named_before.contains(member) && selects_the_same.unwrap_or(true);
        match policy.verdict(namespace, member, list) {
            Verdict::Refuse(why) if was_named => Verdict::Warn(format!("{why}, so it gets nothing new from here")),
            Verdict::Refuse(why) => {
                Verdict::Refuse(format!("{why}. Take it out of this object, or ask Brevet's operator to open it"))
            }
            other => other,
        }
    }))
}

impl Policy {
    fn named(&self) -> BTreeSet<&str> {
        let Spec { placement, static_assignments, provider_clusters, consumer_clusters, .. } = &self.spec;
        let weights = placement.replica_scheduling.iter().flat_map(|scheduling| &scheduling.weight_preference);
        let weighted = weights.flat_map(|weights| &weights.static_weight_list).map(|weight| &weight.target_cluster);
        let mut named = BTreeSet::new();
        for affinity in placement.affinities().into_iter().map(|(_, affinity)| affinity).chain(weighted) {
            let excluded: BTreeSet<_> = affinity.exclude.iter().collect();
            named.extend(affinity.cluster_names.iter().filter(|name| !excluded.contains(name)).map(String::as_str));
        }
        let others = static_assignments.iter().chain(provider_clusters).chain(consumer_clusters);
        named.extend(others.map(|cluster| cluster.name.as_str()));
        named
    }

    fn selects_no_more_than(&self, old: &Self) -> bool {
        fn subjects(policy: &Policy) -> BTreeSet<[&String; 4]> {
            let selectors = policy.spec.resource_selectors.iter();
            selectors.map(|each| [&each.api_version, &each.kind, &each.namespace, &each.name]).collect()
        }
        subjects(self).is_subset(&subjects(old))
    }

    fn verdict(&self, namespace: &str, member: &str, list: &List) -> Verdict {
        let of = |subject: Subject<'_>| match list.opens(subject) {
            true => Verdict::Admit,
            false => Verdict::closed(member, list, Closed::To(subject)),
        };
        if !namespace.is_empty() {
            return of(Subject::Namespace(namespace));
        }
        // Only the first warning is shown, so only that one is written out.
        let mut has_warned = false;
        Verdict::gravest(self.spec.resource_selectors.iter().map(|selector| {
            let is_listed_kind = list.of_kind(selector.group(), &selector.kind).next().is_some();
            let is_exact = match Subject::of(selector) {
                Subject::Namespace(name) => !name.is_empty(),
                Subject::ClusterScoped { name, .. } if is_listed_kind => !name.is_empty(),
                // With no namespace, a selector of an unknown kind may mean every namespace.
                Subject::ClusterScoped { .. } => has_no_namespace(selector),
            };
            if is_exact {
                of(Subject::of(selector))
            } else if list.opens(Subject::of(selector)) || std::mem::replace(&mut has_warned, true) {
                Verdict::Admit
            } else {
                Verdict::Warn(format!("the member {member} gets only those of the selected objects that it is open to"))
            }
        }))
    }
}
