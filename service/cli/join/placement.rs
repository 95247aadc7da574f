//! A member's `namespaces`, and what they change in the files and manifests that `join` makes.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::{
        fleet::objects::{NAMESPACE, Name},
        placement::{
            control_plane::{self, Installed},
            rights::{self, NAMESPACED_ROLE},
            webhooks,
        },
        setup::{documents, member::every_right},
    },
    domain::placement::List,
    server::members::MemberView,
};

/// On a push member's Cluster, or on its agent's pods, once Karmada has only the rights that the list gives. Karmada
/// must restart at that change: an informer that may no longer watch its kind goes on serving what it last saw.
pub const NARROWED: &str = "brevet.dev/narrowed";

#[derive(Default)]
pub struct Placement {
    pub list: Option<List>,
    pub installed: Option<Installed>,
    /// Every member of this control plane that has a list, and where the webhooks call Brevet.
    pub covered: BTreeSet<String>,
    pub client: Value,
    /// The member's namespaces in which Karmada gets rights, and its bindings in others.
    pub namespaces: BTreeSet<String>,
    pub unwanted: Vec<Name>,
    /// Those that an operator has put on the Cluster.
    pub taints: Vec<Value>,
}

impl Placement {
    /// The list, unless it is only audited: narrower rights in the member would enforce it.
    pub fn narrowing(&self) -> Option<&List> {
        self.list.as_ref().filter(|list| !list.audit_only)
    }

    pub fn write_to(&self, entry: &mut Value) {
        let Some(list) = &self.list else { return };
        let (namespaces, cluster_scoped) = list.as_written();
        entry["namespaces"] = namespaces.into();
        if list.audit_only {
            entry["auditOnly"] = true.into();
        }
        if !cluster_scoped.is_empty() || entry.get("clusterScoped").is_some() {
            entry["clusterScoped"] = cluster_scoped.into();
        }
    }

    pub fn is_loaded(&self, member: &MemberView) -> bool {
        let loaded = member.namespaces.clone().map(|namespaces| (namespaces, member.cluster_scoped.clone()));
        loaded == self.list.as_ref().map(List::as_written)
    }

    /// The rules of the ClusterRole that Karmada holds across the member.
    pub fn cluster_rules(&self) -> Value {
        self.narrowing().map_or_else(every_right, rights::cluster_rules)
    }

    /// Karmada's rights in the listed namespaces, and those of them that the member lacks.
    pub fn namespaced_rbac(&self, subject: &Value) -> Vec<Value> {
        if self.narrowing().is_none() {
            return Vec::new();
        }
        let mut objects = vec![documents::cluster_role(NAMESPACED_ROLE, rights::namespaced_rules())];
        for name in &self.namespaces {
            // A privileged pod would give the control plane the node, and with it every other namespace.
            let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
            objects.push(NAMESPACE.named(name).with(json!({"metadata": {"labels": labels}})));
            objects.push(documents::binding(NAMESPACED_ROLE, Some(name), NAMESPACED_ROLE, subject.clone()));
        }
        objects
    }

    /// A new Cluster, which has its taint from the start.
    pub fn tainted(&self, name: &str, mut cluster: Value) -> Value {
        if self.list.is_some() {
            cluster["spec"]["taints"] = self.taints.iter().cloned().chain([control_plane::taint(name)]).collect();
        }
        cluster
    }

    /// Marks the pods of the agent's Deployment, which replaces them whenever the mark comes or goes.
    pub fn mark_agent(&self, deployment: &mut Value) {
        let annotations = &mut deployment["spec"]["template"]["metadata"]["annotations"];
        if self.narrowing().is_some() {
            annotations[NARROWED] = "true".into();
        } else if let Some(annotations) = annotations.as_object_mut() {
            annotations.remove(NARROWED);
        }
    }

    pub fn configurations(&self) -> Result<Option<[Value; 2]>> {
        self.list.as_ref().map(|_| webhooks::configurations(&self.covered, &self.client)).transpose()
    }
}
