//! `agentsViaGate`: the gate's mark, and the ways around the gate.

use serde_json::{Value, json};

use super::plane::{AGENT, CLUSTERS, OWN, Plane, define, redirected};
use crate::{
    authorization::rig,
    harness::{Answer, Idp, Process, assert_contains, brevet, free_port, http_client, process, run, until},
    release::RELEASED,
};

const MARK: &str = "impersonate-extra-brevet.dev%2fgate";
const AROUND: &str = "must pass the gate's guard";

pub async fn nothing_gets_around_the_gate(plane: &Plane) {
    let (apiserver, gate) = (&plane.apiserver, &plane.gate);
    // A binding changes none of this. The tenant shows when it is in force.
    let users = [format!("--user={AGENT}"), "--user=corp:ci".to_owned()];
    apiserver
        .admin(&["create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", &users[0], &users[1]])
        .await;
    let tenant = plane.brevet.token(&plane.idp.jwt(json!({})), "team-a/deployer").await;
    until("the binding", async || gate.status(&tenant, &format!("{CLUSTERS}/member1")).await == 200).await;

    let direct = || apiserver.http.get(format!("{}{CLUSTERS}", apiserver.url)).bearer_auth(&plane.token);
    Answer::to(direct()).await.says(403, AROUND);
    Answer::to(direct().header("x-remote-extra-brevet.dev%2fgate", "guarded")).await.says(403, AROUND);
    Answer::to(direct().header("impersonate-user", AGENT).header(MARK, "guarded"))
        .await
        .says(403, "no agent may impersonate");
    let certificate = apiserver.ca.issue(AGENT, Some("system:karmada:agents"), &[]).identity();
    let by_certificate = http_client(Some(&apiserver.ca.cert_pem)).identity(certificate).build().unwrap();
    Answer::to(by_certificate.get(format!("{}{CLUSTERS}", apiserver.url))).await.says(403, "takes no certificate");

    Answer::to(plane.request("GET", CLUSTERS).header("impersonate-user", "corp:ci"))
        .await
        .says(403, "gate: no agent may");
    let as_agent = || gate.request(&gate.http2, &tenant, CLUSTERS).header("impersonate-user", AGENT);
    Answer::to(as_agent()).await.says(403, AROUND);
    for mark in [MARK, "impersonate-extra-brevet.dev%2f%47ate"] {
        Answer::to(as_agent().header(mark, "guarded")).await.says(403, "only the gate may set");
    }

    // What a company JWT claims never becomes an extra.
    let jwt = plane
        .idp
        .jwt(json!({"sub": "member2", "brevet.dev/gate": "guarded", "extra": {"brevet.dev/gate": ["guarded"]}}));
    let token = plane.brevet.token(&jwt, "karmada-agents/member2").await;
    apiserver.request(&token, "GET", CLUSTERS, None).await.says(403, AROUND);
}

pub async fn the_released_gate_lets_no_agent_in(plane: &Plane) {
    let (port, files, server) = (free_port(), &plane.gate.folder, &plane.brevet);
    let mut gate = Process::spawn(
        process::command(&RELEASED)
            .args(["gate", "--cluster", "karmada", "--server", &server.url, "--ca-file", &server.ca_file()])
            .args(["--kubeconfig", &plane.gate_kubeconfig, "--listen", &format!("127.0.0.1:{port}")])
            .args(["--tls-cert-file", &files.path("tls.crt"), "--tls-key-file", &files.path("tls.key")]),
    );
    gate.wait_for_port(port).await;
    let write = plane.gate.http2.put(format!("https://127.0.0.1:{port}{OWN}")).bearer_auth(&plane.token);
    Answer::to(write.json(&redirected(plane.stored().await))).await.says(403, AROUND);
}

pub async fn doctor_finds_a_service_that_agents_need(plane: &Plane) {
    let webhook = rig::admission_webhook(&plane.brevet);
    plane.apiserver.apply(&webhook.replace("[UPDATE, DELETE]", "[DELETE]")).await;
    assert_eq!(doctor(plane).await["cause"], "agent-works-unchecked");
    plane.apiserver.apply(&webhook).await;
    assert_eq!(doctor(plane).await["status"], "passed");
    define(&plane.apiserver, "config.karmada.io", "ResourceInterpreterWebhookConfiguration").await;
    let webhook = |name| json!({"clientConfig": {"service": {"namespace": "default", "name": name}}});
    let configuration = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterWebhookConfiguration",
        "metadata": {"name": "a"}, "webhooks": (["interpreter", "tenant", "absent"].map(webhook)),
    });
    plane.apiserver.apply(&configuration.to_string()).await;
    let finding = doctor(plane).await;
    assert_eq!(finding["mend"], "kubectl -n default label service tenant brevet.dev/agents=true", "{finding}");
}

pub async fn without_the_key_an_agent_can_go_around_and_both_commands_warn(plane: &Plane) {
    let evil = redirected(plane.stored().await);
    plane.send("PUT", OWN, &evil).await.says(403, "spec.syncMode");
    plane
        .apiserver
        .request(&plane.token, "PUT", &format!("{OWN}?dryRun=All"), Some(evil))
        .await
        .says(200, "agent.example.test");
    // A gate whose role is that of 0.1.0 could not set the mark.
    let myself = Answer::to(plane.gate.whoami(&plane.gate.http2).bearer_auth(&plane.token)).await;
    assert!(myself.status == 201 && !myself.text.contains("brevet.dev/gate"), "{myself:?}");
    assert_eq!(doctor(plane).await["cause"], "agents-around-gate");
    assert_contains(&run(&mut plane.brevet.setup.command(&["check"])).await.stderr, "set `agentsViaGate: true`");
}

pub async fn audit_only_changes_nothing_and_records_everything(plane: &Plane) {
    assert_eq!(doctor(plane).await["cause"], "agents-around-gate");
    assert_eq!(plane.names(CLUSTERS).await, ["member1", "member2"]);
    assert_eq!(plane.send("PUT", OWN, &redirected(plane.stored().await)).await.expect(200)["spec"]["syncMode"], "Push");
    // No Cluster is in pull mode now.
    assert_eq!(doctor(plane).await["cause"], "agents-around-gate");
    let names_the_field = |line: &Value| line["fields"].as_array().unwrap().contains(&json!("spec.secretRef"));
    plane.gate.process.audited("gate.would_refuse", names_the_field).await;

    // The agent has no RBAC, and still works where it is. Only this request is recorded as having gone around.
    plane.apiserver.request(&plane.token, "GET", "/api/v1/services", None).await.expect(200);
    let line = plane.brevet.process.audited("access.would_deny", |line| line["username"] == AGENT).await;
    assert_eq!(line["request"], "list services");
    assert_contains(line["reason"].as_str().unwrap(), AROUND);
}

/// The finding of the check `agent-gate`.
async fn doctor(plane: &Plane) -> Value {
    let mut doctor = brevet();
    doctor.args(["doctor", "--server", &plane.brevet.url, "--ca-file", &plane.brevet.ca_file(), "-o", "json"]);
    doctor.args(["--target", "team-a/deployer", "--from-env", "JWT", "--skip", "revocation"]);
    doctor.args(["--kubeconfig", &plane.apiserver.admin_kubeconfig()]).env("JWT", plane.idp.jwt(json!({})));
    let report: Value = serde_json::from_str(&run(&mut doctor).await.stdout).unwrap();
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == "agent-gate").unwrap_or_else(|| panic!("{report:#}")).clone()
}

#[tokio::test]
async fn check_warns_wherever_agents_run_unguarded_and_refuses_what_cannot_work() {
    let idp = Idp::start().await;
    let check = async |keys: Value| run(&mut rig::setup(&idp, keys).command(&["check"])).await;
    for (keys, warning) in [
        (json!({}), Some("set `agentsViaGate: true`")),
        (json!({"agents": false}), Some("set authorizes, agents and agentsViaGate")),
        (json!({"agentsViaGate": true, "auditOnly": true}), Some("until auditOnly is removed")),
        (json!({"agentsViaGate": true}), None),
        (json!({"agents": false, "accepts": ["team-a/deployer"]}), None),
    ] {
        let output = check(keys).await;
        let warnings: Vec<_> = output.stderr.lines().filter(|line| line.contains("another member's token")).collect();
        assert_eq!((output.code, warnings.len()), (Some(0), warning.iter().len()), "{output:?}");
        assert_contains(&output.stderr, warning.unwrap_or_default());
    }
    for (keys, error) in [
        (json!({"agents": false, "agentsViaGate": true}), "need `agents: true`"),
        (json!({"agentClusterFields": ["spec.syncMode"]}), "no agent may change spec.syncMode"),
        (json!({"agentClusterFields": ["spec.regoin"]}), "the closest is spec.region"),
    ] {
        assert_contains(&check(keys).await.failed(), error);
    }
}

#[tokio::test]
async fn explain_says_that_an_agent_needs_the_gate() {
    let setup = rig::setup(&Idp::start().await, json!({"agentsViaGate": true}));
    let explain = || setup.command(&["explain", "--agent", "eu", "update", "clusters/status", "eu"]);
    assert_contains(&run(&mut explain()).await.ok(), "through the gate");
    assert_contains(&run(explain().arg("--by-certificate")).await.ok(), "denied: with agentsViaGate");
}
