//! New members from `setup --mode`, with the real projector. One apiserver plays both member and control plane.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{PROJECTOR, Site, documents, from_setup::admission_checks_the_agent, lines, merge_rules, setup};
use crate::harness::{Apiserver, Brevet, Idp, Process, brevet, claims_of, eventually, run};

/// Karmada serves Clusters from an aggregated apiserver. Here they only need somewhere to be stored.
pub async fn add_cluster_api(apiserver: &Apiserver) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusters.cluster.karmada.io"},
        "spec": {
            "group": "cluster.karmada.io", "scope": "Cluster", "names": {"kind": "Cluster", "plural": "clusters"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    apiserver.apply(&definition.to_string()).await;
    apiserver.admin(&["wait", "--for", "condition=Established", "crd/clusters.cluster.karmada.io"]).await;
}

pub async fn a_pull_member_gets_a_token_that_makes_it_an_agent(server: &mut Brevet, idp: &Idp, apiserver: &Apiserver) {
    let ca = apiserver.folder.path("ca.crt");
    let flags = ["--mode", "pull", "--cluster", "m2", "--cluster-id", "1234", "--member-issuer", &apiserver.url];
    setup(&server.setup, "pull", &[&flags[..], &["--apiserver", &apiserver.url, "--apiserver-ca-file", &ca]].concat())
        .await
        .ok();
    server.setup.folder.write("m2.jwks", apiserver.admin(&["get", "--raw", "/openid/v1/jwks"]).await);
    merge_rules(&mut server.setup, "pull");
    server.restart().await;
    let folder = &server.setup.folder;
    apply(server, apiserver, &["pull/cluster.yaml", "pull/member-rbac.yaml", "pull/secrets.yaml"]).await;
    assert_eq!(documents(folder, "pull/cluster.yaml")[1]["spec"], json!({"syncMode": "Pull", "id": "1234"}));
    let flags = lines(folder, "pull/agent.flags");
    for flag in [
        "--report-secrets=None",
        "--controllers=*,-certRotation",
        "--karmada-kubeconfig=/etc/kubeconfig/karmada-kubeconfig",
    ] {
        assert!(flags.iter().any(|given| given == flag), "{flags:?}");
    }

    apiserver.admin(&["-n", "karmada-system", "create", "serviceaccount", "brevet-projector"]).await;
    let jwt =
        apiserver.admin(&["-n", "karmada-system", "create", "token", "brevet-projector", "--audience", "brevet"]).await;
    let _projector = projector(server, apiserver, &jwt);
    let secret = filled(apiserver, "karmada-system", "karmada-kubeconfig").await;

    // As the kubelet would mount it.
    let token = folder.write("mount/token", key(&secret, "token"));
    let kubeconfig =
        folder.write("mount/config", key(&secret, "karmada-kubeconfig").replace("/etc/kubeconfig/token", &token));
    assert_eq!(
        run(apiserver.kubectl_command(&kubeconfig).args(["get", "clusters", "-o", "name"])).await.ok(),
        "cluster.cluster.karmada.io/m2\n"
    );
    admission_checks_the_agent(apiserver, &key(&secret, "token"), "m2").await;

    let (jwt, admin) = (folder.write("m2.jwt", jwt), apiserver.admin_kubeconfig());
    let mut doctor = brevet();
    doctor.args(["doctor", "--server", &server.url, "--ca-file", &server.ca_file(), "--kubeconfig", &admin]);
    doctor.args(["--target", "karmada-system/karmada-kubeconfig@karmada", "--from-file", &jwt]);
    super::Diagnosis::of(&mut doctor).await.fails(&[]).says("system:karmada:agent:m2").check("revocation", "passed");
    assert_eq!(
        server.exchange(&idp.jwt(json!({"sub": PROJECTOR})), "karmada-system/karmada-kubeconfig").await.status,
        400
    );
}

/// The apiserver is wired as the member `m1`, by the files in `push/`.
pub async fn a_push_member_gets_two_tokens_with_their_own_rights(site: &Site<'_>) {
    let (server, apiserver) = (site.server, site.apiserver);
    add_cluster_api(apiserver).await;
    apply(server, apiserver, &["push/member-rbac.yaml", "push/secrets.yaml", "push/cluster.yaml"]).await;
    // Karmada makes this role in the member once it has joined.
    apiserver
        .admin(&["create", "clusterrole", "karmada-impersonator", "--verb", "impersonate", "--resource", "users"])
        .await;
    let _projector = projector(server, apiserver, &site.idp.jwt(json!({"sub": PROJECTOR})));

    let spec = &documents(&server.setup.folder, "push/cluster.yaml")[0]["spec"];
    let secret = async |reference: &Value| {
        filled(apiserver, reference["namespace"].as_str().unwrap(), reference["name"].as_str().unwrap()).await
    };
    let (own, impersonator) = (secret(&spec["secretRef"]).await, secret(&spec["impersonatorSecretRef"]).await);
    assert_eq!((&spec["apiEndpoint"], key(&own, "caBundle")), (&json!(apiserver.url), apiserver.ca.cert_pem.clone()));
    let (own, impersonator) = (key(&own, "token"), key(&impersonator, "token"));
    assert_eq!(claims_of(&own)["exp"].as_i64().unwrap() - claims_of(&own)["iat"].as_i64().unwrap(), 30 * 60);
    apiserver.request(&own, "GET", "/api/v1/nodes", None).await.expect(200);
    apiserver.request(&impersonator, "GET", "/api/v1/nodes", None).await.expect(403);
    crate::harness::assert_contains(
        &apiserver.kubectl(&impersonator, &["--as", "alice", "auth", "whoami"]).await.ok(),
        "alice",
    );
}

async fn apply(server: &Brevet, apiserver: &Apiserver, files: &[&str]) {
    let files: Vec<String> =
        files.iter().map(|name| format!("--filename={}", server.setup.folder.path(name))).collect();
    apiserver.admin(&["apply"].into_iter().chain(files.iter().map(String::as_str)).collect::<Vec<_>>()).await;
}

fn projector(server: &Brevet, apiserver: &Apiserver, jwt: &str) -> Process {
    let mut command = brevet();
    command.args(["projector", "--server", &server.url, "--ca-file", &server.ca_file(), "--from-env", "JWT"]);
    Process::spawn(command.args(["--kubeconfig", &apiserver.admin_kubeconfig()]).env("JWT", jwt))
}

async fn filled(apiserver: &Apiserver, namespace: &str, name: &str) -> Value {
    let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
    let read = async || apiserver.request(&apiserver.admin_token, "GET", &path, None).await.expect(200);
    eventually("the projector's token", async || {
        Some(read().await).filter(|secret| secret["data"]["token"].is_string())
    })
    .await
}

fn key(secret: &Value, name: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap()).unwrap()
}
