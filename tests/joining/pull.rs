//! A pull member, up to the agent's pod, which needs a kubelet.

use serde_json::json;

use super::{CLUSTERS, Fleet, causes, create, get, traces};
use crate::harness::{Process, assert_contains};

const JOIN: [&str; 8] = ["join", "lab", "--mode", "pull", "--image", "brevet", "--agent-image", "agent"];
const AGENT: &str = "/apis/apps/v1/namespaces/karmada-system/deployments/karmada-agent";
const AROUND: &str = "agents-around-gate";
const NO_POD: &str = "karmada-agent is not rolled out";

/// Whether Brevet exchanges a new token of the agent's account.
async fn agent_signs_in(fleet: &Fleet) -> bool {
    let jwt = fleet
        .member
        .admin(&["create", "token", "karmada-agent-sa", "-n", "karmada-system", "--audience=brevet:lab"])
        .await;
    fleet.server.exchange(&jwt, "karmada-system/karmada-kubeconfig").await.status == 200
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn keys_that_brevet_cannot_fetch_are_copied_and_refreshed() {
    let mut fleet = Fleet::start(false).await;
    assert_contains(
        &fleet.run(&[&JOIN[..], &["--keys", "discovery"]].concat()).await.failed(),
        "cannot get the member's keys",
    );
    assert_eq!(fleet.member_file("lab.yaml"), None);
    assert_contains(&fleet.run(&[&JOIN[..], &["--gate", "always"]].concat()).await.failed(), "--gate does not go with");

    assert_contains(&fleet.interrupt_at(&JOIN, NO_POD).await, "so it gets a copy of them");
    assert_contains(&fleet.member_file("lab.yaml").unwrap(), "jwksFile: lab.jwks");
    assert!(agent_signs_in(&fleet).await);
    assert_contains(&get(&fleet.member, AGENT).await.text, "--report-secrets=None");
    assert_eq!(get(&fleet.karmada, &format!("{CLUSTERS}/lab")).await.json["spec"]["syncMode"], "Pull");
    fleet.report_ready(true).await;
    assert_eq!(causes(&fleet.doctor(&[]).await[0]), [AROUND, "not-inspected"]);
    let kubeconfig = fleet.member.admin_kubeconfig();
    let row = fleet.doctor(&["--member-kubeconfig", &kubeconfig]).await.remove(0);
    assert_eq!((&row["credential"], causes(&row)), (&json!("on-demand"), vec![AROUND]));

    let key = rcgen::KeyPair::generate().unwrap();
    fleet.member.folder.write("sa.key", key.serialize_pem());
    fleet.member.folder.write("sa.pub", key.public_key_pem());
    fleet.member.respawn(|_| {});
    fleet.member.wait_ready().await;
    assert!(!agent_signs_in(&fleet).await);
    assert_eq!(causes(&fleet.doctor(&["--member-kubeconfig", &kubeconfig]).await[0]), [AROUND, "keys-outdated"]);
    // An agent that has made its Cluster a push member's is still an agent.
    let rewrite = json!({"spec": {"syncMode": "Push", "secretRef": {"namespace": "karmada-cluster", "name": "other"}}});
    fleet
        .karmada
        .request(&fleet.karmada.admin_token, "PATCH", &format!("{CLUSTERS}/lab"), Some(rewrite))
        .await
        .expect(200);
    let row = fleet.doctor(&[]).await.remove(0);
    assert!(causes(&row).contains(&"mode-differs") && causes(&row).contains(&AROUND), "{row}");
    fleet.interrupt_at(&JOIN[..4], NO_POD).await;
    assert!(agent_signs_in(&fleet).await);
    let spec = get(&fleet.karmada, &format!("{CLUSTERS}/lab")).await.json["spec"].take();
    assert_eq!((&spec["syncMode"], &spec["secretRef"]), (&json!("Pull"), &json!(null)));
    assert_eq!(
        get(&fleet.member, AGENT).await.json["metadata"]["generation"],
        1,
        "the agent was restarted for nothing"
    );

    let work = json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
        "metadata": {"name": "w", "finalizers": ["karmada.io/execution-controller", "example.com/other"]},
    });
    let works = "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-lab/works";
    create(&fleet.karmada, "/api/v1/namespaces", json!({"metadata": {"name": "karmada-es-lab"}})).await;
    create(&fleet.karmada, works, work).await;
    fleet.run(&["leave", "lab", "--yes"]).await.ok();
    assert_eq!(get(&fleet.karmada, &format!("{works}/w")).await.json["metadata"]["finalizers"], json!(null));
    assert_eq!((fleet.member_file("lab.jwks"), traces(&fleet.member).await), (None, Vec::new()));
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn keys_come_by_discovery_where_brevet_reaches_the_issuer() {
    let mut fleet = Fleet::start(false).await;
    let grant = ["--clusterrole=system:service-account-issuer-discovery", "--group=system:unauthenticated"];
    fleet.member.admin(&["create", "clusterrolebinding", "public", grant[0], grant[1]]).await;
    let cas = fleet.server.setup.folder.write("system-cas.crt", &fleet.member.ca.cert_pem);
    fleet.server.process.kill();
    fleet.server.process = Process::spawn(fleet.server.setup.command(&["serve"]).env("SSL_CERT_FILE", &cas));
    fleet.server.wait_ready().await;

    fleet.interrupt_at(&JOIN, NO_POD).await;
    let file = fleet.member_file("lab.yaml").unwrap();
    assert!(file.contains(&fleet.member.url) && !file.contains("jwksFile"), "{file}");
    assert!(agent_signs_in(&fleet).await);

    // What --out writes is what `join` has applied.
    let out = fleet.server.setup.folder.path("out");
    crate::harness::run(fleet.with_member(&[&JOIN[..], &["--out", &out]].concat()).env("SSL_CERT_FILE", &cas))
        .await
        .ok();
    assert_eq!(fleet.server.setup.folder.read("out/members/lab.yaml"), file);
    let before = get(&fleet.member, AGENT).await.expect(200);
    fleet.member.admin(&["replace", "-f", &format!("{out}/member.yaml")]).await;
    assert_eq!(get(&fleet.member, AGENT).await.json["spec"], before["spec"]);
}
