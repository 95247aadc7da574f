//! Rotations, outages and stops.

use serde_json::json;

use super::{
    rig::{CONFIGMAPS, GATE_USER, Gate, POD, Rig, client, exec_credential, exec_user},
    upgrades::Shell,
};
use crate::harness::{Answer, Ca, apiserver::kubeconfig, now, process::Signal, until};

async fn until_status(gate: &Gate, token: &str, status: u16) {
    until(&format!("the status {status}"), async || gate.get(token, POD).await.status == status).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn its_own_credential_and_its_certificate_rotate_under_an_open_watch() {
    let rig = Rig::start(&[]).await;
    let token_file = rig.folder.write("gate.token", "stale\n");
    let config = rig.apiserver.kubeconfig(json!({"tokenFile": token_file}));
    let (gate, token) = (Gate::start(&rig.sts.brevet, &config, &[]).await, rig.sts.token("ci").await);
    gate.get(&token, POD).await.says(502, "refuses the gate's own credential");
    rig.folder.write("gate.token", rig.service_account_token("brevet", "brevet-gate").await + "\r\n");
    until_status(&gate, &token, 200).await;
    let mut watch = gate.watch(&gate.http2, &token, &rig.create("before-rotation").await).await;

    std::fs::write(&config, "{").unwrap();
    gate.process.logged("keeping the last good credential").await;
    std::fs::write(&config, kubeconfig("https://127.0.0.1:1", None, json!({}))).unwrap();
    gate.process.logged("names another server").await;
    gate.get(&token, POD).await.expect(200);

    let certify = |name: &str| {
        let leaf = rig.apiserver.ca.issue(name, None, &[]);
        json!({
            "client-certificate": rig.folder.write("gate.crt", leaf.cert_pem),
            "client-key": rig.folder.write("gate.key", leaf.key_pem),
        })
    };
    std::fs::write(&config, kubeconfig(&rig.apiserver.url, Some(&rig.apiserver.ca.cert_pem), certify("nobody")))
        .unwrap();
    until_status(&gate, &token, 403).await;
    certify(GATE_USER);
    until_status(&gate, &token, 200).await;

    let ca = Ca::new("next");
    let (serving, http) = (ca.server(), client(&ca, reqwest::Version::HTTP_2));
    gate.folder.write("tls.crt", serving.cert_pem);
    gate.folder.write("tls.key", serving.key_pem);
    until("the new certificate", async || gate.request(&http, &token, POD).send().await.is_ok()).await;
    rig.create("after-rotation").await;
    watch.sees("after-rotation").await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn an_exec_plugin_is_run_again_when_its_token_is_refused() {
    let rig = Rig::start(&[]).await;
    let config = rig.apiserver.kubeconfig(exec_user(&rig.folder.write("plugin.json", exec_credential("stale"))));
    let (gate, token) = (Gate::start(&rig.sts.brevet, &config, &[]).await, rig.sts.token("ci").await);
    gate.get(&token, POD).await.expect(502);
    rig.folder.write("plugin.json", exec_credential(&rig.service_account_token("brevet", "brevet-gate").await));
    until_status(&gate, &token, 200).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn an_exec_plugins_renewed_certificate_is_used_before_the_old_one_is_refused() {
    let rig = Rig::start(&[]).await;
    let certify = |name: &str, expiry: &str| {
        let leaf = rig.apiserver.ca.issue(name, None, &[]);
        let status = json!({"clientCertificateData": leaf.cert_pem, "clientKeyData": leaf.key_pem, "expirationTimestamp": expiry});
        let credential =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        rig.folder.write("plugin.json", credential.to_string())
    };
    // The apiserver takes this certificate, so no 401 makes the gate run the plugin. Its user has no rights.
    let config = rig.apiserver.kubeconfig(exec_user(&certify("nobody", "2001-01-01T00:00:00Z")));
    let (gate, token) = (Gate::start(&rig.sts.brevet, &config, &[]).await, rig.sts.token("ci").await);
    gate.get(&token, POD).await.says(403, "nobody");
    certify(GATE_USER, "2100-01-01T00:00:00Z");
    until_status(&gate, &token, 200).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn it_shows_brevet_the_caller_token_or_certificate() {
    let mut rig = Rig::start(&[]).await;
    let (ca, setup) = (Ca::new("callers"), &mut rig.sts.brevet.setup);
    setup.config["clusters"].as_array_mut().unwrap().extend([
        json!({"name": "by-token", "accepts": ["*/deployer"], "callerTokenFile": setup.folder.write("caller", "0123456789abcdef0123456789abcdef")}),
        json!({"name": "by-cert", "accepts": ["*/deployer"], "callerCaFile": setup.folder.write("callers.crt", &ca.cert_pem)}),
    ]);
    rig.sts.brevet.restart().await;
    let token_at = async |cluster: &str| {
        rig.sts.brevet.token(&rig.sts.idp.jwt(json!({})), &format!("team-a/deployer@{cluster}")).await
    };

    let flag = format!("--caller-token-file={}", rig.folder.write("caller", "wrong"));
    let (gate, token) = (rig.gate(&["--cluster=by-token", &flag]).await, token_at("by-token").await);
    gate.process.logged("check --caller-token-file").await;
    gate.get(&token, POD).await.expect(503);
    rig.folder.write("caller", "0123456789abcdef0123456789abcdef\n");
    until_status(&gate, &token, 200).await;

    let (leaf, token) = (ca.issue("gate", None, &[]), token_at("by-cert").await);
    let cert = format!("--caller-cert-file={}", rig.folder.write("caller.crt", leaf.cert_pem));
    let key = format!("--caller-key-file={}", rig.folder.write("caller.key", leaf.key_pem));
    rig.gate(&["--cluster=by-cert"]).await.get(&token, POD).await.expect(503);
    rig.gate(&["--cluster=by-cert", &cert, &key]).await.get(&token, POD).await.expect(200);
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn known_tokens_ride_out_an_outage_and_new_ones_get_503() {
    let mut rig = Rig::start(&[]).await;
    let (gate, version) = (rig.gate(&["--grace=1h"]).await, rig.create("before-outage").await);
    let (known, new, brief) =
        (rig.sts.token("ci").await, rig.sts.token("ci").await, rig.sts.token_until(now() + 5).await);
    let mut expiring = gate.watch(&gate.http2, &brief, &version).await;
    let mut watch = gate.watch(&gate.http2, &known, &version).await;
    rig.sts.brevet.process.kill();

    let refused = gate.get(&new, POD).await;
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(refused.expect(503)["reason"], "ServiceUnavailable");
    expiring.ends().await;
    assert_eq!(gate.cut(&brief).await["cause"], "expired");
    gate.get(&brief, POD).await.says(401, "expired");
    gate.get(&known, POD).await.expect(200);
    rig.create("in-outage").await;
    watch.sees("in-outage").await;
    assert_eq!(gate.metric("server_reachable").await, 0.0);
    Answer::to(gate.http1.get(format!("{}/readyz", gate.ops))).await.expect(200);

    rig.sts.brevet.restart().await;
    gate.get(&new, POD).await.expect(200);
    rig.sts.revoke(&known).await;
    watch.ends().await;
    assert_eq!(gate.metric("server_reachable").await, 1.0);
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_brevet_that_hangs_ends_streams_when_the_grace_runs_out() {
    let mut rig = Rig::start(&[]).await;
    let (patient, strict) = (rig.gate(&["--grace=1h"]).await, rig.gate(&["--grace=2s"]).await);
    let (token, version) = (rig.sts.token("ci").await, rig.create("before-hang").await);
    patient.get(&token, POD).await.expect(200);
    let mut watch = strict.watch(&strict.http2, &token, &version).await;
    rig.sts.brevet.process.signal(Signal::STOP);

    watch.ends().await;
    assert_eq!(strict.cut(&token).await["cause"], "unconfirmed");
    patient.get(&token, POD).await.expect(200);
    strict.get(&token, POD).await.expect(503);
    rig.sts.brevet.process.signal(Signal::CONT);
    until_status(&strict, &token, 200).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn no_request_is_lost_when_the_apiserver_says_goodbye_to_a_connection() {
    // This apiserver sends GOAWAY after one request in fifty.
    let rig = Rig::start(&["--goaway-chance=0.02"]).await;
    let (gate, token) = (rig.gate(&[]).await, rig.sts.token("ci").await);
    let mut watch = gate.watch(&gate.http2, &token, &rig.create("before-goodbyes").await).await;
    for _ in 0..300 {
        Answer::to(gate.whoami(&gate.http2).bearer_auth(&token)).await.expect(201);
    }
    rig.create("after-goodbyes").await;
    watch.sees("after-goodbyes").await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_stop_ends_watches_cleanly_and_lets_an_exec_finish() {
    let rig = Rig::start(&[]).await;
    let (mut gate, token, version) = (rig.gate(&[]).await, rig.sts.token("ci").await, rig.create("before-stop").await);
    let watches = [gate.watch(&gate.http1, &token, &version).await, gate.watch(&gate.http2, &token, &version).await];
    let mut shell = Shell::open(&rig, &gate, &token, "exec", true).await;
    gate.process.signal(Signal::TERM);
    for mut watch in watches {
        watch.ends().await;
    }
    Answer::to(gate.http1.get(format!("{}/readyz", gate.ops))).await.says(503, "stopping");
    shell.echoes("still here").await;
    shell.leave().await;
    assert!(gate.process.exit().await.success());
    assert!(!gate.process.stderr().contains("stopping with"));
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn an_apiserver_that_is_away_gives_502_until_it_is_back() {
    let mut rig = Rig::start(&[]).await;
    let (gate, token) = (rig.gate(&[]).await, rig.sts.token("ci").await);
    let mut watch = gate.watch(&gate.http2, &token, &rig.create("before-crash").await).await;
    rig.apiserver.process.kill();
    watch.ends().await;
    assert_eq!(gate.get(&token, CONFIGMAPS).await.says(502, "no answer from the apiserver")["kind"], "Status");
    rig.apiserver.respawn(|_| {});
    until_status(&gate, &token, 200).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_flood_of_forged_tokens_is_counted_and_not_all_written() {
    let (rig, gate) = Rig::with_gate().await;
    let token = rig.sts.token("ci").await;
    let signed = token.rsplit_once('.').unwrap().0;
    let mut sent = 0;
    while gate.process.audit("audit.suppressed").is_empty() {
        assert!(sent < 20_000, "the refusals' lines have no bound");
        let forged: Vec<_> = (sent..sent + 20).map(|n| format!("{signed}.{n:0>85}A")).collect();
        let statuses = futures_util::future::join_all(forged.iter().map(|forged| gate.status(forged, POD))).await;
        assert_eq!(statuses, [401; 20]);
        sent += 20;
    }
    assert!((500..sent).contains(&gate.process.audit("gate.refused").len()));
    gate.get(&token, POD).await.expect(200);
}
