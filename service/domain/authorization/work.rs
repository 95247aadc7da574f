//! What an agent may write in a Work.
//!
//! Karmada's controllers find Works by their labels, in every execution namespace at once, and never ask who wrote one.
//! They copy its EndpointSlices to the namespace that those name, copy it to other members under its own name, and count
//! it in the status of whichever binding or quota its labels name. So an agent may write only what a real one does:
//! a *report*, which is a Work that holds one of the member's EndpointSlices, and the removal of a finalizer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::domain::{karmada::work_name, text::quoted};

/// The two ways to offer a Service to other members.
pub const EXPORTS: [Export; 2] = [
    Export {
        kind: "ServiceExport",
        namespace_label: "endpointslice.karmada.io/namespace",
        name_label: "endpointslice.karmada.io/name",
    },
    Export {
        kind: "MultiClusterService",
        namespace_label: "multiclusterservice.karmada.io/namespace",
        name_label: "multiclusterservice.karmada.io/name",
    },
];

/// Karmada's webhook gives each Work one. When the Work goes, so does every EndpointSlice with its id.
const ID: &str = "work.karmada.io/permanent-id";
/// What else a report may be labelled with. The last three are for older agents.
const LABELS: [&str; 4] = [
    "endpointslice.karmada.io/managed-by",
    "karmada.io/managed",
    "karmada.io/system",
    "propagation.karmada.io/instruction",
];
const FINALIZERS: [&str; 2] =
    ["karmada.io/endpointslice-controller", "karmada.io/mcs-endpointslice-dispatch-controller"];
/// One of these is on each Work in which the control plane sends an EndpointSlice to a member.
const SENT: [&str; 3] = [
    "endpointslice.karmada.io/provision-cluster",
    "resourcebinding.karmada.io/name",
    "clusterresourcebinding.karmada.io/name",
];

/// A kind that exports a Service, and the labels with which a report names an object of that kind.
#[derive(Debug, PartialEq)]
pub struct Export {
    pub kind: &'static str,
    pub namespace_label: &'static str,
    pub name_label: &'static str,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Work {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Vec<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    workload: Workload,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Workload {
    manifests: Vec<Manifest>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Manifest {
    kind: String,
    metadata: Names,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Names {
    namespace: String,
    name: String,
}

impl Work {
    /// Why an agent may not create this Work, or may not make it of `old`.
    pub fn flaw(&self, old: Option<&Self>) -> Option<String> {
        match old {
            None => self.report_flaw().or_else(|| self.metadata.flaw(&Metadata::default(), true)),
            // No controller copies what is being deleted, and Karmada's own webhook rewrites the manifests in each update.
            Some(old) if old.metadata.deletion_timestamp.is_some() => {
                self.metadata.flaw(&old.metadata, old.is_report())
            }
            Some(old) if old.is_report() => self.report_flaw().or_else(|| self.metadata.flaw(&old.metadata, true)),
            Some(_) => Some("it is the control plane's, so an agent may write only its status".to_owned()),
        }
    }

    pub fn holds_only_slices(&self) -> bool {
        let manifests = &self.spec.workload.manifests;
        !manifests.is_empty() && manifests.iter().all(|manifest| manifest.kind == "EndpointSlice")
    }

    /// Whether this Work places that object on its member, and is not being deleted.
    pub fn places(&self, kind: &str, namespace: &str, name: &str) -> bool {
        let is_it = |it: &Manifest| it.kind == kind && it.metadata.namespace == namespace && it.metadata.name == name;
        self.metadata.deletion_timestamp.is_none() && self.spec.workload.manifests.iter().any(is_it)
    }

    fn is_report(&self) -> bool {
        self.holds_only_slices() && !SENT.iter().any(|key| self.metadata.annotations.contains_key(*key))
    }

    fn report_flaw(&self) -> Option<String> {
        let ([Manifest { kind, metadata: slice }], true) =
            (&self.spec.workload.manifests[..], self.holds_only_slices())
        else {
            return Some("an agent's Work must hold one EndpointSlice and nothing else".to_owned());
        };
        // Under any other name, its copy could replace another Work of a neighbour's.
        let name = work_name(kind, &slice.namespace, &slice.name);
        if self.metadata.name != name {
            return Some(format!("the Work of that EndpointSlice must have the name {}", quoted(&name)));
        }
        let labels = &self.metadata.labels;
        let is_elsewhere = |export: &&Export| {
            labels.contains_key(export.name_label) && labels.get(export.namespace_label) != Some(&slice.namespace)
        };
        let Export { namespace_label, .. } = EXPORTS.iter().find(is_elsewhere)?;
        Some(format!("its label {namespace_label} must be the EndpointSlice's namespace"))
    }
}

impl Metadata {
    /// Of a Work that is no report, only finalizers may go.
    fn flaw(&self, old: &Self, is_report: bool) -> Option<String> {
        let is_for_reports = |key: &str| {
            LABELS.contains(&key)
                || EXPORTS.iter().any(|export| [export.namespace_label, export.name_label].contains(&key))
        };
        let may_change =
            |key: &str| if key == ID { !old.labels.contains_key(ID) } else { is_report && is_for_reports(key) };
        let may_hold =
            |name: &String| old.finalizers.contains(name) || (is_report && FINALIZERS.contains(&name.as_str()));
        if let Some(key) = changes(&self.labels, &old.labels).find(|key| !may_change(key)) {
            Some(format!("it may not set or change the label {}", quoted(key)))
        } else if let Some(key) = changes(&self.annotations, &old.annotations).next() {
            Some(format!("it may not set or change the annotation {}", quoted(key)))
        } else if let Some(name) = self.finalizers.iter().find(|name| !may_hold(name)) {
            Some(format!("it may not add the finalizer {}", quoted(name)))
        } else {
            // The garbage collector deletes a Work whose owner does not exist.
            (self.owner_references != old.owner_references).then(|| "it may not set or change its owners".to_owned())
        }
    }
}

/// The keys that are added, changed or removed.
fn changes<'a>(new: &'a BTreeMap<String, String>, old: &'a BTreeMap<String, String>) -> impl Iterator<Item = &'a str> {
    new.keys().chain(old.keys()).filter(|key| new.get(*key) != old.get(*key)).map(String::as_str)
}
