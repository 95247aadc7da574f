//! Karmada's rights in a member that has a list. The member's own apiserver enforces them, so they hold even against
//! whoever runs the control plane.

use serde_json::{Value, json};

use crate::{cli::fleet::objects::plural, domain::placement::List};

/// The ClusterRole that is bound in each listed namespace, and the name of those bindings.
pub const NAMESPACED_ROLE: &str = "brevet-karmada-namespaced";

/// What is written in the listed namespaces. `*` would include the Namespace object itself, whose labels hold its Pod
/// Security level. As in the role `admin`, quotas, limit ranges and endpoints are left to the cluster's owner.
const WRITTEN: [(&str, &[&str]); 7] = [
    ("", &["configmaps", "persistentvolumeclaims", "pods", "secrets", "serviceaccounts", "services"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("networking.k8s.io", &["ingresses", "networkpolicies"]),
    ("policy", &["poddisruptionbudgets"]),
    ("rbac.authorization.k8s.io", &["rolebindings", "roles"]),
];

/// Karmada learns a status only from informers that span the cluster, and without nodes and pods it never calls the
/// member Ready. For a kind that it may not watch, it reads each object by name, so Secrets and ConfigMaps are not here.
const WATCHED: [(&str, &[&str]); 6] = [
    ("", &["namespaces", "nodes", "persistentvolumeclaims", "pods", "services"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("networking.k8s.io", &["ingresses"]),
    ("policy", &["poddisruptionbudgets"]),
];

const READ: [&str; 3] = ["get", "list", "watch"];

/// The rules that hold across the member.
pub fn cluster_rules(list: &List) -> Value {
    let mut rules = rules(&WATCHED, &READ);
    let paths = ["/api", "/api/*", "/apis", "/apis/*", "/healthz", "/readyz", "/version"];
    rules.push(json!({"nonResourceURLs": paths, "verbs": ["get"]}));
    for listed in &list.cluster_scoped {
        let rule =
            |verbs: &[&str]| json!({"apiGroups": [listed.group], "resources": [plural(&listed.kind)], "verbs": verbs});
        // RBAC knows no name in a create, and no wildcard in a name.
        let mut change = rule(&["update", "delete"]);
        if let Some(name) = listed.name.as_ref().and_then(|name| name.literal()) {
            change["resourceNames"] = json!([name]);
        }
        rules.extend([rule(&["get", "list", "watch", "create"]), change]);
    }
    rules.into()
}

/// The rules of [`NAMESPACED_ROLE`].
pub fn namespaced_rules() -> Value {
    let mut rules = rules(&WRITTEN, &["create", "update", "delete"]);
    // Karmada looks for a Work's object before it lets the Work go, even one that it was never able to create.
    rules.push(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}));
    rules.into()
}

fn rules(table: &[(&str, &[&str])], verbs: &[&str]) -> Vec<Value> {
    table
        .iter()
        .map(|(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": verbs}))
        .collect()
}
