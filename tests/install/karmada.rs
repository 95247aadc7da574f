//! The karmada-operator example, as the pod that the operator makes of it.

use serde_json::{Value, json};

use super::{
    chart::{Objects, items, read, seal_secret, secret, text},
    kubelet::{Node, Pod},
};
use crate::harness::{Answer, Apiserver, Folder, follower};

/// Where the example's follower looks for the full servers.
pub const ISSUER: &str = "https://sts.example.com";

/// The operator appends the sidecars and volumes to its pod, and gives the mounts and flags to the apiserver alone.
pub fn pod_spec() -> Value {
    let example = Objects::parse(&read("helm/karmada-operator/karmada.yaml"));
    let wanted = &example.get("Karmada", "karmada")["spec"]["components"]["karmadaAPIServer"];
    let flags =
        wanted["extraArgs"].as_object().unwrap().iter().map(|(flag, value)| format!("--{flag}={}", text(value)));
    let apiserver = json!({"name": "kube-apiserver", "args": flags.collect::<Value>(), "volumeMounts": wanted["extraVolumeMounts"]});
    let containers = [&[apiserver], items(&wanted["sidecarContainers"])].concat();
    json!({"automountServiceAccountToken": false, "containers": containers, "volumes": wanted["extraVolumes"]})
}

/// The apiserver, starting, and its sidecars, not started. The follower gets this URL and CA.
pub async fn spawn(server: &str, ca: &str) -> (Apiserver, Pod) {
    let mut objects = Objects::parse(&read("helm/karmada-operator/files.yaml"));
    let follower = secret("brevet-follower", &[("follower.token", follower::TOKEN), ("brevet-ca.crt", ca)]);
    objects.0.extend([follower, seal_secret("brevet-kms")]);
    let node = Node { objects: &objects, cluster: None, disk: &Folder::default(), api_port: None };
    let mut pod = node.admit(&serde_json::from_str(&pod_spec().to_string().replace(ISSUER, server)).unwrap()).await;
    (Apiserver::spawn(&pod.remove("kube-apiserver").args).await, pod)
}

/// The user that an apiserver, or the gate before it, takes the token for.
pub async fn whoami(http: &reqwest::Client, url: &str, token: &str) -> Option<String> {
    let request = http.post(format!("{url}/apis/authentication.k8s.io/v1/selfsubjectreviews")).bearer_auth(token);
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = Answer::try_to(request.json(&review)).await.ok()?;
    answer.json["status"]["userInfo"]["username"].as_str().map(str::to_owned)
}

/// A kubelet's probe, which has no credential and so goes through the authorization webhook.
pub async fn probe(apiserver: &Apiserver, path: &str) -> Option<u16> {
    Answer::try_to(apiserver.http.get(format!("{}{path}", apiserver.url))).await.ok().map(|answer| answer.status)
}
