//! Real Helm on a real apiserver: install, upgrade and uninstall.

use serde_json::{Value, json};

use super::{
    chart::{
        NAMESPACE, Objects, Release, ask_for_token, create, create_namespace, projected_token, read, secret, tls_secret,
    },
    karmada,
    kubelet::Node,
};
use crate::harness::{
    Answer, Apiserver, Ca, Folder, assert_contains, brevet::token_review, claims_of, eventually, free_port,
    http_client, run, until,
};

const KINDS: &str = "deployments,services,configmaps,secrets,serviceaccounts,persistentvolumeclaims,ingresses,\
    networkpolicies,poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings,certificates,\
    servicemonitors,prometheusrules";

#[tokio::test]
#[ignore = "needs Helm, kube-apiserver and etcd: tests/run"]
async fn every_mode_installs_upgrades_and_uninstalls() {
    let cluster = Apiserver::start(&[]).await;
    for namespace in [NAMESPACE, "karmada-cluster"] {
        create_namespace(&cluster, namespace).await;
    }
    define_the_kinds_of_other_operators(&cluster).await;
    the_namespace_admits_the_sidecars_and_refuses_a_lax_pod(&cluster).await;

    let modes = [
        Release::of(&["production"], json!({})),
        Release::of(&["gate"], json!({})),
        Release::of(&["karmada-gate"], json!({})),
        Release::of(&["karmada-projector"], json!({})),
        Release::of(&["production"], every_option()),
        Release::of(&["trial", "own-tls"], json!({})),
    ];
    for release in modes {
        it_installs_upgrades_and_uninstalls(&cluster, release).await;
    }
    a_trial_keeps_its_key_through_an_upgrade_and_a_reinstall(&cluster).await;
    a_trial_can_move_to_postgres_and_back(&cluster).await;
}

fn every_option() -> Value {
    let peers = json!([{"ipBlock": {"cidr": "10.0.0.0/8"}}]);
    json!({
        "tls": {"source": "none"}, "redis": {"existingSecret": "redis"}, "files": {"corp-ca.crt": "one\ntwo\n"},
        "imagePullSecrets": [{"name": "pull"}], "client": {"url": "https://sts.example.com"},
        "server": {"allowFrom": peers, "service": {"type": "NodePort", "nodePort": 30443}, "pod": {"labels": {"a": "b"}}},
        "projector": {"enabled": true}, "networkPolicy": {"egress": [{"to": peers}]},
        "gate": {"enabled": true, "cluster": "host", "tls": {"source": "csr"}, "userExtras": ["scopes"]},
        "approver": {
            "enabled": true, "requesters": [{"kind": "ServiceAccount", "name": "etcd", "namespace": "db"}],
            "rules": [{"name": "backup", "signers": ["kubernetes.io/kube-apiserver-client"]}],
        },
        "pod": {
            "annotations": {"a": "b"}, "serviceAccountAnnotations": {"a": "b"}, "nodeSelector": {"a": "b"},
            "tolerations": [{"operator": "Exists"}], "priorityClassName": "system-cluster-critical",
            "env": [{"name": "NO_PROXY", "value": ".svc"}],
            "volumes": [{"name": "kms", "emptyDir": {}}], "volumeMounts": [{"name": "kms", "mountPath": "/run/kms"}],
        },
    })
}

/// With no schema: the chart's objects of these kinds are stored, not checked.
async fn define_the_kinds_of_other_operators(cluster: &Apiserver) {
    let monitoring = "monitoring.coreos.com";
    for (group, kind) in
        [("cert-manager.io", "Certificate"), (monitoring, "ServiceMonitor"), (monitoring, "PrometheusRule")]
    {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }});
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        cluster.request(&cluster.admin_token, "POST", path, Some(definition)).await.expect(201);
        let discovery = format!("/apis/{group}/v1");
        let served = async || cluster.request(&cluster.admin_token, "GET", &discovery, None).await.text;
        until(kind, async || served().await.contains(kind)).await;
    }
}

async fn admit(cluster: &Apiserver, template: &Value) -> Answer {
    let mut pod = template.clone();
    pod["metadata"]["name"] = "trial".into();
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All&fieldValidation=Strict");
    cluster.request(&cluster.admin_token, "POST", &path, Some(pod)).await
}

async fn the_namespace_admits_the_sidecars_and_refuses_a_lax_pod(cluster: &Apiserver) {
    create(cluster, NAMESPACE, json!({"kind": "ServiceAccount", "metadata": {"name": "default"}})).await;
    let mut pod = json!({"spec": karmada::pod_spec()});
    pod["spec"]["containers"].as_array_mut().unwrap().remove(0);
    admit(cluster, &pod).await.expect(201);
    pod["spec"]["containers"][0]["securityContext"] = json!({});
    admit(cluster, &pod).await.says(403, "restricted");
}

async fn it_installs_upgrades_and_uninstalls(cluster: &Apiserver, mut release: Release) {
    assert_contains(&release.apply(cluster).await, "rollout status");
    release.changes["image"] = json!({"tag": "next"});
    assert_contains(&release.apply(cluster).await, "REVISION: 2");

    let objects = Objects::stored_in(cluster).await;
    assert!(!objects.all("Deployment").is_empty());
    for deployment in objects.all("Deployment") {
        let template = &deployment["spec"]["template"];
        assert_eq!(template["spec"]["containers"][0]["image"], "brevet:next");
        admit(cluster, template).await.expect(201);
    }
    assert!(objects.all("Secret").iter().all(|secret| secret["type"] == "helm.sh/release.v1"), "it made a Secret");

    release.uninstall(cluster).await;
    let left = cluster.admin(&["get", KINDS, "-A", "-l", "app.kubernetes.io/name=brevet", "-o", "name"]).await;
    let has_volume = objects.0.iter().any(|object| object["spec"].to_string().contains("persistentVolumeClaim"));
    assert_eq!(left, if has_volume { "persistentvolumeclaim/brevet\n" } else { "" });
}

async fn a_trial_keeps_its_key_through_an_upgrade_and_a_reinstall(cluster: &Apiserver) {
    let (ca, disk, port) = (Ca::new("brevet"), Folder::default(), free_port());
    create(cluster, NAMESPACE, tls_secret("brevet-tls", &ca)).await;
    ask_for_token(cluster, "default", "deployer").await;
    let mut config = Objects::parse(&read("helm/brevet/examples/trial.yaml")).0[0]["config"].take();
    config["trust"][0]["issuer"] = cluster.url.as_str().into();
    config["trust"][0]["jwksUri"] = format!("{}/openid/v1/jwks", cluster.url).into();
    let url = format!("https://127.0.0.1:{port}");
    let client = json!({"url": url, "ca": {"existingSecret": "brevet-tls"}});
    let mut release = Release::of(&["trial"], json!({"config": config, "client": client}));
    let start = async |deployment: &str, api_port| {
        let objects = Objects::stored_in(cluster).await;
        let node = Node { objects: &objects, cluster: Some(cluster), disk: &disk, api_port };
        let mut pod = node.admit(objects.pod(deployment)).await;
        pod.start().await;
        pod
    };

    assert_contains(&release.apply(cluster).await, "The seal key is on the database's volume");
    let (mut server, projector) = (start("brevet", Some(port)).await, start("brevet-projector", None).await);
    let token = eventually("a token", async || projected_token(cluster, "default", "deployer").await).await;
    // The commands are those of the chart's notes.
    run(&mut server.container("server").command(&["check"])).await.ok();
    let admin = run(&mut server.container("server").command(&["admin-token"])).await.ok();
    assert_eq!(claims_of(admin.trim())["aud"], "brevet-admin");
    let key = disk.read("brevet/seal.key");
    drop((server, projector));

    release.changes["config"]["rateLimit"] = false.into();
    release.apply(cluster).await;
    release.uninstall(cluster).await;
    release.apply(cluster).await;
    let _server = start("brevet", Some(port)).await;
    let request = http_client(Some(&ca.cert_pem)).build().unwrap().post(format!("{url}/clusters/host/tokenreview"));
    let review = Answer::to(request.json(&token_review(&token))).await.expect(200);
    assert_eq!(review["status"]["user"]["username"], "tenant:default");
    assert_eq!(disk.read("brevet/seal.key"), key);

    // The projector's other sources of a JWT, as far as its start.
    create(cluster, NAMESPACE, secret("jwt", &[("token", "a.b.c")])).await;
    for source in ["secret", "idp"] {
        let jwt = json!({"source": source, "existingSecret": "jwt", "issuer": url, "clientId": "projector"});
        release.changes["projector"] = json!({"jwt": jwt});
        release.apply(cluster).await;
        start("brevet-projector", None).await;
    }
}

/// The apiserver refuses a Deployment that keeps `rollingUpdate` beside the strategy `Recreate`.
async fn a_trial_can_move_to_postgres_and_back(cluster: &Apiserver) {
    for (example, strategy, replicas) in [("production", "RollingUpdate", 2), ("trial", "Recreate", 1)] {
        Release::of(&[example], json!({})).apply(cluster).await;
        let objects = Objects::stored_in(cluster).await;
        let spec = &objects.get("Deployment", "brevet")["spec"];
        assert_eq!((&spec["strategy"]["type"], &spec["replicas"]), (&json!(strategy), &json!(replicas)));
    }
}
