//! A push member.

use serde_json::json;

use super::{CLUSTERS, Fleet, SECRETS, causes, create, get, permanent_token, traces};
use crate::{
    delivery::secrets::{Projector, value},
    harness::{Process, assert_contains, run, until},
};

const JOIN: [&str; 4] = ["join", "lab", "--mode", "push"];

async fn projector(fleet: &Fleet) -> Projector {
    Projector::start(&fleet.idp, &fleet.server, &["--kubeconfig", &fleet.karmada.admin_kubeconfig()]).await
}

async fn token(fleet: &Fleet) -> String {
    value(&get(&fleet.karmada, &format!("{SECRETS}/lab")).await.expect(200), "token").unwrap()
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_member_joins_is_examined_and_leaves() {
    let fleet = Fleet::start(true).await;
    let _projector = projector(&fleet).await;
    let plan = fleet.run(&[&JOIN[..], &["--dry-run"]].concat()).await.ok();
    assert!(plan.contains("ClusterRoleBinding brevet-karmada") && !plan.contains("gate"), "{plan}");
    assert_eq!((fleet.member_file("lab.yaml"), traces(&fleet.member).await), (None, Vec::new()));

    let (joined, ()) = tokio::join!(fleet.run(&JOIN), fleet.report_ready(true));
    assert_contains(&joined.stderr, "the revoked token was refused");
    assert_contains(&joined.ok(), "lab has joined in push mode");
    let cluster = get(&fleet.karmada, &format!("{CLUSTERS}/lab")).await.expect(200);
    assert_eq!(
        cluster["spec"]["id"],
        get(&fleet.member, "/api/v1/namespaces/kube-system").await.json["metadata"]["uid"]
    );
    let secret = get(&fleet.karmada, &format!("{SECRETS}/lab")).await.expect(200);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], cluster["metadata"]["uid"]);
    let old = token(&fleet).await;
    fleet.member.request(&old, "GET", "/api/v1/nodes", None).await.expect(200);

    // A second run keeps what an operator has added, and revokes nothing that is in use.
    let edited = "# Ours.\nmembers: [{name: lab, mode: push, accepts: ['*/deployer']}]\n";
    fleet.server.setup.folder.write("members/lab.yaml", edited);
    assert!(!fleet.run(&JOIN).await.stderr.contains("revoked"));
    assert_eq!(fleet.member_file("lab.yaml").as_deref(), Some(edited));
    assert_contains(&fleet.run(&["join", "other", "--mode", "push"]).await.failed(), "has joined already, as 'lab'");
    assert_contains(&fleet.run(&["join", "lab", "--mode", "pull"]).await.failed(), "`brevet leave` first");

    doctor_finds_what_is_wrong(&fleet).await;

    assert_contains(&fleet.run(&["leave", "lab"]).await.failed(), "pass --yes");
    assert_contains(&fleet.run(&["leave", "lap", "--yes"]).await.failed(), "did you mean lab?");
    let mut swapped =
        fleet.command(&["leave", "lab", "--yes", "--member-kubeconfig", &fleet.karmada.admin_kubeconfig()]);
    assert_contains(&run(&mut swapped).await.failed(), "leads to another cluster");
    assert!(fleet.server.accepts("lab", &old).await);
    fleet.run(&["leave", "lab", "--yes"]).await.ok();
    assert_eq!((traces(&fleet.member).await, traces(&fleet.karmada).await), (Vec::new(), Vec::new()));
    get(&fleet.karmada, &format!("{CLUSTERS}/lab")).await.expect(404);
    fleet.server.exchange(&fleet.idp.jwt(json!({"sub": "projector"})), "karmada-cluster/lab").await.expect(400);

    // The name can be given out again without bringing the old token back.
    fleet.server.setup.folder.write("members/lab.yaml", edited);
    until("the member", async || fleet.server.review("lab", &old).await.status == 200).await;
    assert!(!fleet.server.accepts("lab", &old).await);
    assert_eq!(causes(&fleet.doctor(&[]).await[0]), ["no-cluster"]);
}

async fn doctor_finds_what_is_wrong(fleet: &Fleet) {
    let rows = fleet.doctor(&["--strict"]).await;
    assert_eq!(
        (&rows[0]["credential"], &rows[0]["ready"], causes(&rows[0])),
        (&json!("projected"), &json!(true), vec![])
    );
    assert!((1..=1800).contains(&rows[0]["secondsLeft"].as_i64().unwrap()));

    permanent_token(&fleet.member, "kube-system", "ci").await;
    fleet
        .member
        .admin(&[
            "create",
            "clusterrolebinding",
            "ci",
            "--clusterrole=cluster-admin",
            "--serviceaccount=kube-system:ci",
        ])
        .await;
    create(&fleet.karmada, SECRETS, json!({"metadata": {"name": "gone", "labels": {"brevet.dev/token": "true"}}}))
        .await;
    let spec = json!({"syncMode": "Push", "apiEndpoint": fleet.idp.url, "secretRef": {"namespace": "karmada-cluster", "name": "lab"}});
    let thief = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "thief"}, "spec": spec});
    create(&fleet.karmada, CLUSTERS, thief).await;
    let rows = fleet.doctor(&[]).await;
    let found: Vec<_> = rows.iter().map(|row| (row["name"].as_str().unwrap(), causes(row))).collect();
    let of_the_thief = vec!["not-in-config", "not-ready", "foreign-secret", "not-inspected"];
    assert_eq!(found, [("gone", vec!["orphaned-secret"]), ("lab", vec!["member-token"]), ("thief", of_the_thief)]);
    assert_contains(&rows[1].to_string(), "Secret kube-system/ci (cluster-admin)");
    assert_eq!(fleet.idp.requests_for("/api/v1/secrets"), 0, "a neighbour's token went to the thief's address");
    assert_contains(&run(&mut fleet.command(&["doctor", "--fleet"])).await.stdout, "CREDENTIAL");

    fleet.karmada.admin(&["delete", "cluster", "thief"]).await;
    run(&mut fleet.command(&["leave", "gone", "--yes"])).await.ok();
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_member_keeps_its_permanent_token_until_it_accepts_brevets() {
    let mut fleet = Fleet::start(false).await;
    let _projector = projector(&fleet).await;
    permanent_token(&fleet.member, "karmada-cluster", "karmada-lab").await;
    permanent_token(&fleet.member, "karmada-cluster", "karmada-impersonator").await;
    create(&fleet.karmada, "/api/v1/namespaces", json!({"metadata": {"name": "karmada-cluster"}})).await;
    for name in ["lab", "lab-impersonator"] {
        let data = json!({"token": "permanent", "caBundle": fleet.member.ca.cert_pem});
        create(&fleet.karmada, SECRETS, json!({"metadata": {"name": name}, "stringData": data})).await;
    }
    let spec = json!({"syncMode": "Push", "apiEndpoint": fleet.member.url, "secretRef": {"namespace": "karmada-cluster", "name": "lab"}});
    let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "lab"}, "spec": spec});
    create(&fleet.karmada, CLUSTERS, cluster).await;
    fleet.report_ready(true).await;
    assert_eq!(causes(&fleet.doctor(&[]).await[0]), ["not-in-config", "permanent-token", "not-inspected"]);

    let behind_a_gate = fleet.run(&[&JOIN[..], &["--image", "brevet"]].concat()).await.failed();
    assert_contains(&behind_a_gate, "karmada-controller-manager must then be restarted");
    let join = [&JOIN[..], &["--gate", "never", "--skip", "revocation"]].concat();
    assert_contains(&fleet.run(&join).await.failed(), "start every apiserver with the flags from `brevet setup");
    assert_eq!(token(&fleet).await, "permanent");

    let flags = fleet.server.apiserver_flags("lab");
    fleet.member.respawn(|all| all.extend(flags));
    fleet.member.wait_ready().await;
    fleet.interrupt_at(&join, "delete the permanent ones").await;
    fleet.member.request(&token(&fleet).await, "GET", "/api/v1/nodes", None).await.expect(200);
    get(&fleet.member, &format!("{SECRETS}/karmada-lab")).await.expect(200);
    fleet.run(&[&join[..], &["--overlap", "1s"]].concat()).await.ok();
    assert_eq!(get(&fleet.member, SECRETS).await.json["items"], json!([]));
    assert_eq!(causes(&fleet.doctor(&["--strict"]).await[0]), [""; 0]);

    // The member is out of reach, and its entry is in a file that `leave` is not shown.
    let mut leave = Process::spawn(&mut fleet.command(&["leave", "lab", "--yes"]));
    leave.logged("the Cluster is still Ready").await;
    fleet.report_ready(false).await;
    assert!(leave.exit().await.success());
    assert_contains(&leave.stderr(), "left in the member: Karmada's roles");
    assert_contains(&leave.stderr(), "brevet revocations lift");
    fleet.server.exchange(&fleet.idp.jwt(json!({"sub": "projector"})), "karmada-cluster/lab").await.says(400, "block");
    fleet.run(&["leave", "lab", "--yes"]).await.ok();
    assert_eq!((fleet.member_file("lab.yaml"), traces(&fleet.member).await), (None, Vec::new()));
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn manifests_for_gitops_hold_the_gate_and_a_refused_file_is_taken_back() {
    let mut fleet = Fleet::start(false).await;
    let out = fleet.server.setup.folder.path("out");
    let join = [&JOIN[..], &["--out", &out, "--image", "brevet"]].concat();
    assert_contains(&fleet.run(&join).await.failed(), "--out needs --gate-url");
    let join = [&join[..], &["--gate-url", "https://gate.example.com"]].concat();
    // The second run would fail if it made a new key.
    fleet.run(&join).await.ok();
    fleet.run(&join).await.ok();
    assert_eq!(traces(&fleet.member).await, [""; 0]);
    let read = |name: &str| fleet.server.setup.folder.read(&format!("out/{name}"));
    assert!(!(read("member.yaml") + &read("control-plane.yaml")).contains("kind: Namespace"));
    fleet.member.apply(&read("member-namespaces.yaml")).await;
    fleet.karmada.apply(&read("control-plane-namespaces.yaml")).await;
    fleet.member.apply(&(read("member.yaml") + "---\n" + &read("member-secret.yaml"))).await;
    fleet.karmada.apply(&read("control-plane.yaml")).await;
    assert_eq!(
        get(&fleet.karmada, &format!("{CLUSTERS}/lab")).await.json["spec"]["apiEndpoint"],
        "https://gate.example.com"
    );
    let gate = get(&fleet.member, "/api/v1/namespaces/karmada-system/secrets/brevet-karmada-gate").await.expect(200);
    assert_eq!(gate["data"]["tls.crt"], get(&fleet.karmada, &format!("{SECRETS}/lab")).await.json["data"]["caBundle"]);
    assert!(traces(&fleet.member).await.contains(&"deployment.apps/brevet-karmada-gate".to_owned()));

    fleet.server.setup.config["clusters"].as_array_mut().unwrap().push(json!({"name": "lab"}));
    fleet.server.restart().await;
    assert_contains(&fleet.run(&JOIN).await.failed(), "Brevet refuses the change, so it was taken back");
    assert_eq!(fleet.member_file("lab.yaml"), None);
}
