//! A kube-apiserver with Karmada's kinds, as CRDs that take any content.

use serde_json::{Value, json};

use super::manifest;
use crate::harness::{Answer, Apiserver, until};

/// Each kind's API version and plural, and whether it has a namespace.
const KINDS: [(&str, &str, &str, bool); 7] = [
    ("Work", "work.karmada.io/v1alpha1", "works", true),
    ("ResourceBinding", "work.karmada.io/v1alpha2", "resourcebindings", true),
    ("ClusterResourceBinding", "work.karmada.io/v1alpha2", "clusterresourcebindings", false),
    ("PropagationPolicy", "policy.karmada.io/v1alpha1", "propagationpolicies", true),
    ("ClusterPropagationPolicy", "policy.karmada.io/v1alpha1", "clusterpropagationpolicies", false),
    ("FederatedResourceQuota", "policy.karmada.io/v1alpha1", "federatedresourcequotas", true),
    ("MultiClusterService", "networking.karmada.io/v1alpha1", "multiclusterservices", true),
];

pub struct ControlPlane(pub Apiserver);

pub fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let mut object = manifest(KINDS.iter().find(|known| known.0 == kind).unwrap().1, kind, namespace, name);
    object["spec"] = spec;
    object
}

pub fn shares(shares: &[(&str, u32)]) -> Value {
    shares.iter().map(|(name, replicas)| json!({"name": name, "replicas": replicas})).collect()
}

impl ControlPlane {
    pub async fn start(flag: String) -> Self {
        let karmada = Self(Apiserver::start(&[flag]).await);
        let definitions = KINDS.map(|(kind, api_version, plural, is_namespaced)| {
            let (group, version) = api_version.split_once('/').unwrap();
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version =
                json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {
                    "group": group, "names": {"kind": kind, "plural": plural}, "versions": [version],
                    "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
                },
            })
        });
        let namespaces = ["team-a", "team-b", "karmada-es-lab", "karmada-es-shared"]
            .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let items = [&definitions[..], &namespaces].concat();
        karmada.0.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;
        for (_, api_version, plural, _) in KINDS {
            let path = format!("/apis/{api_version}/{plural}");
            until(plural, async || karmada.send("GET", &path, None).await.status == 200).await;
        }
        karmada
    }

    pub async fn create(&self, object: &Value) -> Answer {
        self.send("POST", &collection(object), Some(object.clone())).await
    }

    pub async fn dry_run(&self, object: &Value) -> Answer {
        self.send("POST", &format!("{}?dryRun=All", collection(object)), Some(object.clone())).await
    }

    pub async fn patch(&self, object: &Value, subresource: &str, patch: Value) -> Answer {
        self.send("PATCH", &(path(object) + subresource), Some(patch)).await
    }

    pub async fn schedule(&self, binding: &Value, result: &[(&str, u32)]) -> Answer {
        self.patch(binding, "", json!({"spec": {"clusters": shares(result)}})).await
    }

    /// Deletes a Work that has a finalizer. Karmada's own webhook may rewrite the manifests as the finalizer goes.
    pub async fn retire(&self, work: &Value) {
        self.send("DELETE", &path(work), None).await.expect(200);
        let spec = json!({"workload": {"manifests": [manifest("v1", "Secret", "team-a", "db")]}});
        self.patch(work, "", json!({"metadata": {"finalizers": null}, "spec": spec})).await.expect(200);
        self.send("GET", &path(work), None).await.expect(404);
    }

    async fn send(&self, method: &str, path: &str, body: Option<Value>) -> Answer {
        self.0.request(&self.0.admin_token, method, path, body).await
    }
}

fn collection(object: &Value) -> String {
    let (_, api_version, plural, is_namespaced) = KINDS.iter().find(|known| object["kind"] == known.0).unwrap();
    let namespace = object["metadata"]["namespace"].as_str().filter(|_| *is_namespaced);
    format!("/apis/{api_version}{}/{plural}", namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default())
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}
