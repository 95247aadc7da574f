//! What the pods that `join` runs in a member have in common.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::cli::{fleet::objects::Name, setup::documents::base64};

/// Where a pod sees its Secret.
pub const FILES: &str = "/etc/brevet";
pub const BREVET_CA: &str = "brevet-ca.crt";
/// On a pod's template. Neither the agent nor its kubeconfig is reloaded, so a change to the Secret must replace the pods.
pub const FILES_DIGEST: &str = "brevet.dev/files-digest";

/// A Deployment that passes the restricted Pod Security Standard, if its containers come from [`container`].
pub fn deployment(name: &Name, replicas: u32, mut pod: Value) -> Value {
    let labels = json!({"app": name.name});
    pod["enableServiceLinks"] = false.into();
    pod["securityContext"] = json!({
        "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"},
    });
    name.with(json!({"spec": {
        "replicas": replicas,
        "strategy": strategy(),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }}))
}

/// An old pod stops only once a new one is ready.
pub fn strategy() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}})
}

pub fn container(name: &str, image: &str, mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = (name.into(), image.into());
    fields["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    fields["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    fields
}

/// A Secret with those of these files that have content.
pub fn secret(name: &Name, files: &[(&str, Option<&str>)]) -> Value {
    let data = files.iter().filter_map(|(file, content)| Some((*file, base64((*content)?))));
    name.with(json!({"type": "Opaque", "data": data.collect::<Value>()}))
}

pub fn digest_of(secret: &Value) -> String {
    hex::encode(&digest(&SHA256, secret["data"].to_string().as_bytes()).as_ref()[..8])
}
