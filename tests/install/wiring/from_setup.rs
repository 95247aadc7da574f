//! An apiserver whose wiring is `setup`'s output and nothing else, with everything turned on.

use std::path::Path;

use serde_json::json;

use super::{OUT, Site, lines, members, setup};
use crate::harness::{Apiserver, Idp, Process, Setup, assert_contains, brevet, run, tool, until};

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn an_apiserver_wired_by_setup_accepts_tokens_and_doctor_names_what_is_left_over() {
    let idp = Idp::start().await;
    let accepts = ["*/deployer", "karmada-system/karmada-kubeconfig"];
    let cluster =
        json!({"name": "karmada", "accepts": accepts, "authorizes": true, "agents": true, "callerTokenFile": "caller"});
    let mut config = Setup::new(&idp).set("clusters", json!([cluster]));
    config.config["rules"][0]["confine"] = true.into();
    let folder = &config.folder;
    folder.write("caller", "hunter2\n");
    let (kms, socket) = (folder.write("kms.yaml", "seal: {file: seal.key}"), folder.path("kms.sock"));
    let wiring = ["--cluster", "karmada", "--kms-config", &kms, "--kms-socket", &socket];
    setup(&config, OUT, &wiring).await.ok();

    let _plugin = Process::spawn(brevet().args(["kms", "--socket", &socket, "--config", &kms]));
    let mut apiserver = Apiserver::spawn(&lines(folder, "out/apiserver.flags")).await;
    // Brevet may run on this cluster, so the cluster must come up without it.
    apiserver.wait_ready().await;
    apiserver.admin(&["create", "namespace", "team-a"]).await;
    let (ca, jwt) = (apiserver.folder.path("ca.crt"), folder.write("jwt", idp.jwt(json!({}))));
    let users =
        ["--apiserver", &apiserver.url, "--apiserver-ca-file", &ca, "--target", "team-a/deployer", "--from-file", &jwt];
    setup(&config, OUT, &[&wiring[..], &users, &["--role", "cluster-admin"]].concat()).await.ok();
    apiserver
        .admin(&["apply", "-f", &folder.path("out/rbac.yaml"), "-f", &folder.path("out/admission-webhook.yaml")])
        .await;
    let mut server = config.start().await;

    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    tokio::join!(the_users_kubeconfig_works_and_secrets_are_encrypted(&site), doctor_passes(&site));
    members::add_cluster_api(&apiserver).await;
    members::a_pull_member_gets_a_token_that_makes_it_an_agent(&mut server, &idp, &apiserver).await;
    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    doctor_names_what_karmada_leaves_behind(&site).await;
}

async fn the_users_kubeconfig_works_and_secrets_are_encrypted(site: &Site<'_>) {
    let mut kubectl = site.apiserver.kubectl_command(&site.server.setup.folder.path("out/user.kubeconfig"));
    let path = Path::new(env!("CARGO_BIN_EXE_brevet")).parent().unwrap();
    run(kubectl.env("PATH", path).args(["create", "secret", "generic", "mine", "--from-literal=a=plain-text"]))
        .await
        .ok();
    let key = "/registry/secrets/team-a/mine";
    let stored = run(tool("etcdctl").args(["--endpoints", &site.apiserver.etcd.url, "get", key])).await.ok();
    assert_contains(&stored, "k8s:enc:kms:v2:brevet:");
    assert!(!stored.contains("plain-text"));
}

async fn doctor_passes(site: &Site<'_>) {
    let caller = site.server.setup.folder.path("caller");
    let diagnosis = site.doctor("team-a/deployer", &["--strict", "--caller-token-file", &caller]).await;
    assert!(diagnosis.fails(&[]).checks.iter().all(|check| check["status"] == "passed"), "{diagnosis:#?}");
    diagnosis.says("refused (403)").check("confinement", "passed");
    assert!(diagnosis.check("revocation", "passed")["seconds"].is_number());
}

async fn doctor_names_what_karmada_leaves_behind(site: &Site<'_>) {
    let apiserver = site.apiserver;
    let secret = |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "karmada-cluster"}});
    let mut permanent = secret("karmada-member1");
    permanent["type"] = "kubernetes.io/service-account-token".into();
    permanent["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": "karmada-member1"});
    let joined = json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "old"},
        "spec": {"secretRef": {"namespace": "karmada-cluster", "name": "old"}},
    });
    let bind = |name: &str, role: &str, kind: &str, subject: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": kind, "name": subject}],
        })
    };
    let approver = "system:karmada:certificatesigningrequest:selfautoapprover";
    let pod = json!({"containers": [{"name": "a", "image": "localhost:5000/karmada-controller-manager:v1.17.5"}]});
    let manager = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a", "namespace": "karmada-system"},
        "spec": {"selector": {"matchLabels": {"a": "a"}}, "template": {"metadata": {"labels": {"a": "a"}}, "spec": pod}},
    });
    let items = [
        permanent,
        secret("old"),
        secret("unrelated"),
        joined,
        bind("system:karmada:old:agent", "view", "User", "system:karmada:agent:old"),
        bind("unrelated-generator", "view", "User", "system:karmada:agent:rbac-generator"),
        bind("unrelated-rotation", approver, "Group", "system:karmada:agents"),
        manager,
    ];
    apiserver.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;

    let diagnosis = site.doctor("team-a/deployer", &["--host-kubeconfig", &apiserver.admin_kubeconfig()]).await;
    diagnosis.fails(&[
        ("permanent-tokens", "permanent-tokens"),
        ("agent-bindings", "agent-bindings"),
        ("karmada-version", "karmada-does-not-reload"),
    ]);
    diagnosis
        .says("delete secret karmada-member1")
        .says("karmada-cluster/old")
        .says("system:karmada:old:agent")
        .says("v1.17.5");
    assert!(!diagnosis.output.stdout.contains("unrelated"), "{diagnosis:#?}");

    let flags = ["--skip", "permanent-tokens,agent-bindings", "--karmada-version", "v1.19.0"];
    site.doctor("team-a/deployer", &flags).await.fails(&[]).check("karmada-version", "passed");

    // A user who may not look is not told that nothing is there.
    let pair = apiserver.ca.issue("nobody", None, &[]);
    let (cert, key) =
        (apiserver.folder.write("nobody.crt", pair.cert_pem), apiserver.folder.write("nobody.key", pair.key_pem));
    let kubeconfig = apiserver.kubeconfig(json!({"client-certificate": cert, "client-key": key}));
    let mut command = super::doctor_command(site.server, site.idp, "team-a/deployer");
    let diagnosis = super::Diagnosis::of(command.args(["--kubeconfig", &kubeconfig])).await;
    diagnosis.fails(&[]).check("authenticator", "passed");
    for name in ["bypass", "permanent-tokens", "agent-bindings"] {
        diagnosis.check(name, "skipped");
    }
}

/// Waits until a refusal shows that the admission webhook is in force.
pub async fn admission_checks_the_agent(apiserver: &Apiserver, token: &str, member: &str) {
    let create = async |name: &str| {
        let path = "/apis/coordination.k8s.io/v1/namespaces/karmada-cluster/leases?dryRun=All";
        apiserver.request(token, "POST", path, Some(json!({"metadata": {"name": name}}))).await
    };
    until("the admission webhook", async || create("another").await.status != 201).await;
    assert_contains(&create("another").await.text, r#"\"agents.brevet.dev\" denied the request"#);
    create(member).await.expect(201);
}
