//! `members[].namespaces`. `tests/karmada` has the same with Karmada's own controllers.

mod apiserver;
mod control_plane;
mod protocol;

use serde_json::{Value, json};

use crate::harness::{Idp, Setup};

/// `lab` and `edge` have a list each, `trial` has one that is only audited, and `shared` has none.
fn setup(idp: &Idp) -> Setup {
    let classes = ["PriorityClass.scheduling.k8s.io/batch-*"];
    let members = json!([
        {"name": "lab", "mode": "push", "namespaces": ["team-a", "ml-*"], "clusterScoped": classes},
        {"name": "edge", "mode": "push", "namespaces": ["team-b"]},
        {"name": "trial", "mode": "push", "namespaces": ["team-b"], "auditOnly": true},
        {"name": "shared", "mode": "push"},
    ]);
    let karmada = json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}});
    Setup::new(idp).set("karmada", karmada).set("members", members)
}

fn manifest(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

fn secret(namespace: &str) -> Value {
    let mut secret = manifest("v1", "Secret", namespace, "db");
    secret["stringData"] = json!({"password": "hunter2"});
    secret
}

fn work(member: &str, name: &str, manifests: &[Value]) -> Value {
    let mut work = manifest("work.karmada.io/v1alpha1", "Work", &format!("karmada-es-{member}"), name);
    work["spec"] = json!({"workload": {"manifests": manifests}});
    work
}

fn policy(namespace: &str, name: &str, placement: Value) -> Value {
    let mut policy = manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", namespace, name);
    policy["spec"] = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}], "placement": placement});
    policy
}

fn naming(members: &[&str]) -> Value {
    json!({"clusterAffinity": {"clusterNames": members}})
}
