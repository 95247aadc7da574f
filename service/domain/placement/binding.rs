//! Steering the scheduler. It reads a binding's copy of the policy's placement, so Brevet edits that copy and leaves the
//! policy as its author wrote it.
//!
//! Brevet's edits can be told from the author's: its tolerations have the key [`TAINT`], and its exclusions follow that
//! same word in `exclude`. Each review takes them out and works them out again, so reviewing twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Lists, TAINT, Verdict,
    objects::{Affinity, Metadata, Placement, Reference, Toleration, entries},
};

/// With more closed members than this, a binding tolerates the open ones by name, if those are fewer.
pub const MOST_EXCLUDED: usize = 100;
/// The scheduler copies the placement into an annotation, and an object's annotations may hold 256 KiB.
pub const MOST_EXCLUSIONS: usize = 5000;
const PLACEMENT: &str = "/spec/placement";

/// A ResourceBinding or a ClusterResourceBinding.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Binding {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    resource: Reference,
    placement: Option<Placement>,
    /// The scheduler's result.
    #[serde(deserialize_with = "entries")]
    clusters: Vec<Share>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Share {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<Box<RawValue>>,
}

/// The operations of a JSON patch.
pub type Patch = Vec<Value>;

/// `namespace` is the binding's own, and empty for a ClusterResourceBinding.
pub fn steer(lists: &Lists, namespace: &str, binding: &Binding, old: Option<&Binding>) -> (Verdict, Patch) {
    let stored = old.map_or(&[][..], |old| &old.spec.clusters);
    let held: BTreeSet<_> = names(stored).collect();
    let verdict =
        Verdict::gravest(names(&binding.spec.clusters).filter(|member| !held.contains(member)).map(|member| {
            let Some(list) = lists.get(member) else { return Verdict::Admit };
            let checked = list.check(origin(namespace), &binding.spec.resource);
            checked.map_or_else(|closed| Verdict::closed(member, list, closed), |()| Verdict::Admit)
        }));
    let (Some(placement), None) = (&binding.spec.placement, &binding.metadata.deletion_timestamp) else {
        return (verdict, Patch::new());
    };

    // A closed member that the binding is on already stays eligible: excluding it would delete its Work.
    let picks_closed = matches!(verdict, Verdict::Refuse(_));
    let picked: BTreeSet<_> = names(&binding.spec.clusters).collect();
    let is_on = |member: &str| held.contains(member) && (picks_closed || picked.contains(member));
    let (open, closed) = binding.open_and_closed(lists, namespace);
    let barred: BTreeSet<_> = closed.iter().copied().filter(|member| !is_on(member)).collect();
    let mut patch = match restrict(placement, &open, &barred, &picked) {
        Ok(patch) => patch,
        Err(why) => return (Verdict::Refuse(why), Patch::new()),
    };
    if !picks_closed {
        patch.extend(
            placement.divides().then(|| keep_shares(&binding.spec.clusters, stored, &closed)).into_iter().flatten(),
        );
        return (verdict, patch);
    }
    // The scheduler worked from a placement that is older than the list, as when a member has just joined. Refusing
    // would have it pick the same again for ever. So its result is dropped, and the new placement makes it start over.
    if old.is_none() || patch.is_empty() {
        return (verdict, Patch::new());
    }
    patch.push(set("/spec/clusters", stored));
    if binding.metadata.annotations.as_ref().is_some_and(|annotations| annotations.applied_placement.is_some()) {
        patch.push(json!({"op": "remove", "path": "/metadata/annotations/policy.karmada.io~1applied-placement"}));
    }
    (Verdict::Admit, patch)
}

impl Binding {
    /// The open members that the scheduler passes over until this binding is next written, because it was last steered
    /// under other lists or not at all. Karmada moves no divided replicas to a new member either, so those do not count.
    pub fn passes_over<'l>(&self, lists: &'l Lists, namespace: &str) -> Vec<&'l str> {
        let Some(placement) = &self.spec.placement else { return Vec::new() };
        if placement.divides() && !self.spec.clusters.is_empty() {
            return Vec::new();
        }
        let affinities = placement.affinities();
        let excluded: BTreeSet<_> = affinities.iter().flat_map(|(_, affinity)| exclusions(affinity).1).collect();
        let tolerates = |member: &str| {
            let mut own = placement.cluster_tolerations.iter().filter(|toleration| toleration.key == TAINT);
            own.any(|toleration| toleration.operator == "Exists" || toleration.value == member)
        };
        let mut open = self.open_and_closed(lists, namespace).0;
        open.retain(|member| names(&self.spec.clusters).all(|name| name != *member));
        open.into_iter().filter(|member| !tolerates(member) || excluded.iter().any(|name| name == member)).collect()
    }

    /// The members with a list that the placement could select. Labels are not known here, so only names rule one out.
    fn open_and_closed<'l>(&self, lists: &'l Lists, namespace: &str) -> (BTreeSet<&'l str>, BTreeSet<&'l str>) {
        let affinities = self.spec.placement.as_ref().map(Placement::affinities).unwrap_or_default();
        let each_names = affinities.iter().map(|(_, affinity)| &affinity.cluster_names);
        let selects_any = affinities.is_empty() || each_names.clone().any(Vec::is_empty);
        let named: BTreeSet<_> = each_names.flatten().map(String::as_str).chain(names(&self.spec.clusters)).collect();
        let (mut open, mut closed) = (BTreeSet::new(), BTreeSet::new());
        for (member, list) in lists.listed().filter(|(member, _)| selects_any || named.contains(member)) {
            let is_open = list.audit_only || list.check(origin(namespace), &self.spec.resource).is_ok();
            if is_open { &mut open } else { &mut closed }.insert(member);
        }
        (open, closed)
    }
}

/// Makes the placement tolerate the open members' taint and exclude the barred members.
fn restrict(
    placement: &Placement,
    open: &BTreeSet<&str>,
    barred: &BTreeSet<&str>,
    picked: &BTreeSet<&str>,
) -> Result<Patch, String> {
    let mut patch = Patch::new();
    // In a large fleet the taint keeps the barred members out, and only one that was picked all the same is excluded.
    let by_name = barred.len() > MOST_EXCLUDED && open.len() < barred.len();
    let toleration = |operator: &str, value: &str| Toleration {
        key: TAINT.to_owned(),
        operator: operator.to_owned(),
        value: value.to_owned(),
        effect: "NoSchedule".to_owned(),
        toleration_seconds: None,
    };
    let mut tolerations: Vec<_> =
        placement.cluster_tolerations.iter().filter(|own| own.key != TAINT).cloned().collect();
    if by_name {
        tolerations.extend(open.iter().map(|member| toleration("Equal", member)));
    } else if !(open.is_empty() && barred.is_empty()) {
        tolerations.push(toleration("Exists", ""));
    }
    if tolerations != placement.cluster_tolerations {
        patch.push(set(&format!("{PLACEMENT}/clusterTolerations"), &tolerations));
    }

    let (everywhere, mut affinities, mut count) = (Affinity::default(), placement.affinities(), 0);
    let has_none = affinities.is_empty();
    affinities.extend(has_none.then(|| ("/clusterAffinity".to_owned(), &everywhere)));
    for (path, affinity) in affinities {
        let (authors, brevets) = exclusions(affinity);
        let [named, excluded] = [&affinity.cluster_names[..], brevets]
            .map(|names| names.iter().map(String::as_str).collect::<BTreeSet<_>>());
        let wanted = barred.iter().copied().filter(|member| {
            (named.is_empty() || named.contains(member))
                && (!by_name || picked.contains(member) || excluded.contains(member))
        });
        let mut exclude: Vec<_> = authors.iter().map(String::as_str).chain([TAINT]).chain(wanted).collect();
        count += exclude.len() - authors.len() - 1;
        if count > MOST_EXCLUSIONS {
            return Err(format!(
                "keeping this placement off the closed members takes over {MOST_EXCLUSIONS} exclusions: give it fewer \
                 affinities, or name their clusters"
            ));
        }
        exclude.pop_if(|last| *last == TAINT);
        if exclude != affinity.exclude {
            patch.extend(has_none.then(|| json!({"op": "add", "path": format!("{PLACEMENT}{path}"), "value": {}})));
            patch.push(set(&format!("{PLACEMENT}{path}/exclude"), &exclude));
        }
    }
    Ok(patch)
}

/// The Work of a closed member cannot change, so replicas that the scheduler adds there would never start. They go to the
/// other members that it picked, in equal parts.
fn keep_shares(shares: &[Share], stored: &[Share], closed: &BTreeSet<&str>) -> Patch {
    let replicas = |share: &Share| i64::from(share.replicas.unwrap_or(0));
    let before: BTreeMap<_, _> = stored.iter().map(|share| (share.name.as_str(), replicas(share))).collect();
    let (frozen, others): (Vec<_>, Vec<_>) =
        shares.iter().enumerate().partition(|(_, share)| closed.contains(share.name.as_str()));
    let added = |share: &Share| (replicas(share) - before.get(share.name.as_str()).unwrap_or(&0)).max(0);
    let (surplus, takers) = (frozen.iter().map(|(_, share)| added(share)).sum::<i64>(), others.len() as i64);
    if surplus == 0 || takers == 0 {
        return Patch::new();
    }
    let kept = frozen.iter().map(|(index, share)| (index, replicas(share) - added(share)));
    let raised = others
        .iter()
        .zip(0..)
        .map(|((index, share), turn)| (index, replicas(share) + surplus / takers + i64::from(turn < surplus % takers)));
    let path = |index: &usize| format!("/spec/clusters/{index}/replicas");
    kept.chain(raised).map(|(index, count)| json!({"op": "add", "path": path(index), "value": count})).collect()
}

/// The author's exclusions, and Brevet's.
fn exclusions(affinity: &Affinity) -> (&[String], &[String]) {
    let mut parts = affinity.exclude.splitn(2, |name| name == TAINT);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// An empty list is removed. The scheduler's note of a placement has none, so it would always see a change.
fn set(path: &str, list: &[impl Serialize]) -> Value {
    if list.is_empty() {
        json!({"op": "remove", "path": path})
    } else {
        json!({"op": "add", "path": path, "value": list})
    }
}

fn names(shares: &[Share]) -> impl Iterator<Item = &str> {
    shares.iter().map(|share| share.name.as_str())
}

fn origin(namespace: &str) -> Option<&str> {
    (!namespace.is_empty()).then_some(namespace)
}
