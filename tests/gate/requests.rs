//! Ordinary requests: who gets in, and as whom.

use serde_json::{Value, json};

use super::rig::{CONFIGMAPS, GATE_USER, Rig, credential_id};
use crate::harness::{Answer, Process, assert_contains, run, until};

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn kubectl_works_and_the_cluster_sees_the_real_user() {
    let (rig, gate) = &Rig::with_gate().await;
    let token = rig.sts.token("ci").await;
    let kubectl = || gate.kubectl(rig, json!({"token": token}));
    let ca = gate.folder.write("ca.crt", &gate.ca.cert_pem);
    let mut whoami = rig.apiserver.kubectl_command("/dev/null");
    whoami.args(["--server", &gate.url, "--certificate-authority", &ca, "--token", &token, "auth", "whoami", "-ojson"]);
    let me: Value = serde_json::from_str(&run(&mut whoami).await.ok()).unwrap();
    let (me, reviewed) = (&me["status"]["userInfo"], rig.sts.brevet.review("member1", &token).await.expect(200));
    assert_eq!(me["username"], "corp:ci");
    assert_eq!(me["groups"], json!(["brevet:namespace:team-a", "system:authenticated"]));
    assert_eq!(me["extra"], reviewed["status"]["user"]["extra"]);

    // Larger than a flow-control window, in both directions.
    let text = "x".repeat(900_000);
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}, "data": {"a": text}});
    run(kubectl().args(["apply", "--server-side", "-f", &gate.folder.write("a.json", object.to_string())])).await.ok();
    assert!(run(kubectl().args(["get", "configmap", "applied", "-o", "jsonpath={.data.a}"])).await.ok() == text);
    run(kubectl().args(["delete", "configmap", "applied"])).await.ok();

    assert_contains(&run(kubectl().args(["get", "secrets"])).await.failed(), r#"User "corp:ci" cannot list"#);
    let line = rig.audited(|line| line["objectRef"]["resource"] == "secrets").await;
    assert_eq!(line["user"]["username"], GATE_USER);
    assert_eq!(line["impersonatedUser"]["username"], "corp:ci");
    assert_eq!(
        line["impersonatedUser"]["extra"]["authentication.kubernetes.io/credential-id"][0],
        credential_id(&token)
    );

    rig.create("before-kubectl").await;
    let mut watching = Process::spawn(kubectl().args(["get", "configmaps", "-w"]));
    until("kubectl's list", async || watching.stdout().contains("before-kubectl")).await;
    rig.create("under-kubectl").await;
    until("kubectl's watch", async || watching.stdout().contains("under-kubectl")).await;
    rig.sts.revoke(&token).await;
    assert!(watching.exit().await.success(), "{}", watching.stderr());
    assert_contains(&run(kubectl().args(["get", "configmaps"])).await.failed(), "You must be logged in");
    gate.process.audited("gate.admitted", |line| line["credentialId"] == credential_id(&token)).await;
    assert!(!format!("{}{}", gate.process.stdout(), gate.process.stderr()).contains(&token));
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_name_that_is_not_ascii_arrives_as_it_is() {
    let (rig, gate) = &Rig::with_gate().await;
    let me = Answer::to(gate.whoami(&gate.http1).bearer_auth(rig.sts.token("Zoë 山田, 100%").await)).await.expect(201);
    assert_eq!(me["status"]["userInfo"]["username"], "corp:Zoë 山田, 100%");
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn only_a_live_token_for_this_cluster_gets_in() {
    let (rig, gate) = &Rig::with_gate().await;
    for path in ["/healthz", "/version", CONFIGMAPS] {
        let status = Answer::to(gate.http1.get(format!("{}{path}", gate.url))).await.says(401, "no bearer token");
        assert_eq!(
            (&status["kind"], &status["reason"], &status["code"]),
            (&json!("Status"), &json!("Unauthorized"), &json!(401))
        );
    }
    let foreign = [rig.apiserver.admin_token.clone(), rig.service_account_token("team-a", "default").await];
    for token in foreign {
        gate.get(&token, CONFIGMAPS).await.says(401, "not one of Brevet's");
    }
    let elsewhere = rig.sts.brevet.token(&rig.sts.idp.jwt(json!({})), "team-a/deployer@other").await;
    gate.get(&elsewhere, CONFIGMAPS).await.expect(401);

    let (token, other) = (rig.sts.token("ci").await, rig.sts.token("ci").await);
    gate.get(&token, CONFIGMAPS).await.expect(200);
    let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, other.rsplit_once('.').unwrap().1);
    gate.get(&forged, CONFIGMAPS).await.expect(401);
    rig.sts.revoke(&token).await;
    until("the refusal", async || gate.status(&token, CONFIGMAPS).await == 401).await;
    gate.get(&token, CONFIGMAPS).await.expect(401);
}
