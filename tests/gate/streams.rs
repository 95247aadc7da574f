//! Watches and logs, and how they end.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;

use super::rig::{CONFIGMAPS, POD, Rig, exec_credential, exec_user};
use crate::harness::{Process, now, until};

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn revocation_ends_a_tokens_watches_and_no_others() {
    let (rig, gate) = &Rig::with_gate().await;
    let (stolen, other, version) = (rig.sts.token("ci").await, rig.sts.token("ci").await, rig.create("start").await);
    let mut watches =
        [gate.watch(&gate.http1, &stolen, &version).await, gate.watch(&gate.http2, &stolen, &version).await];
    let protobuf = gate.request(&gate.http2, &stolen, &format!("{CONFIGMAPS}?watch=1&resourceVersion={version}"));
    let mut protobuf = protobuf.header("accept", "application/vnd.kubernetes.protobuf").send().await.unwrap();
    let mut bystander = gate.watch(&gate.http2, &other, &version).await;
    rig.create("before-revocation").await;
    for watch in watches.iter_mut().chain([&mut bystander]) {
        watch.sees("before-revocation").await;
    }
    let first = protobuf.chunk().await.unwrap().unwrap();

    rig.sts.revoke(&stolen).await;
    let line = gate.cut(&stolen).await;
    assert_eq!(
        (&line["requests"], &line["cause"], &line["username"]),
        (&json!(3), &json!("refused"), &json!("corp:ci"))
    );
    for watch in &mut watches {
        watch.ends().await;
    }
    let event = [first, protobuf.bytes().await.unwrap()].concat();
    assert_eq!(u32::from_be_bytes(event[..4].try_into().unwrap()) as usize, event.len() - 4);
    rig.create("after-revocation").await;
    bystander.sees("after-revocation").await;
    assert_eq!(gate.metric(r#"cut_requests_total{cause="refused"}"#).await, 3.0);
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn expiry_ends_a_watch() {
    let (rig, gate) = &Rig::with_gate().await;
    let (version, expiry) = (rig.create("before-expiry").await, now() + 5);
    let token = rig.sts.token_until(expiry).await;
    gate.watch(&gate.http2, &token, &version).await.ends().await;
    assert!(now() >= expiry, "it ended early");
    gate.get(&token, CONFIGMAPS).await.says(401, "expired");
}

/// Large events come without pause, so some cuts fall inside one. A client resumes from its last whole event.
#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_watch_that_is_cut_again_and_again_misses_nothing() {
    let (rig, gate) = &Rig::with_gate().await;
    let (mut version, mut seen) = (rig.create("busy").await, 0);
    let write = async {
        for count in 1.. {
            let data = json!({"count": count.to_string(), "padding": "x".repeat(100_000)});
            rig.admin("PATCH", &format!("{CONFIGMAPS}/busy"), json!({"data": data})).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let read = async {
        for http in [&gate.http2, &gate.http1, &gate.http2] {
            let token = rig.sts.token("ci").await;
            let path = format!("{CONFIGMAPS}?watch=true&resourceVersion={version}");
            let mut response = gate.request(http, &token, &path).send().await.unwrap();
            let mut bytes = Vec::new();
            while !bytes.contains(&b'\n') {
                bytes.extend(response.chunk().await.unwrap().unwrap());
            }
            let rest = async {
                loop {
                    match response.chunk().await {
                        Ok(Some(chunk)) => bytes.extend(chunk),
                        end => break end.is_ok(),
                    }
                }
            };
            let (is_clean, ()) = tokio::join!(rest, rig.sts.revoke(&token));
            assert!(!is_clean || bytes.ends_with(b"\n"), "half an event passed for the end of the watch");
            for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
                let object = serde_json::from_slice::<serde_json::Value>(line).unwrap()["object"].take();
                seen += 1;
                assert_eq!(object["data"]["count"], seen.to_string());
                version = object["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
            }
        }
    };
    tokio::select! {
        () = write => {}
        () = read => {}
    }
}

/// `kubectl wait` runs a client-go informer.
#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn an_informer_goes_on_with_its_fresh_token() {
    let (rig, gate) = &Rig::with_gate().await;
    let first = rig.sts.token("informer").await;
    let credential = gate.folder.write("credential.json", exec_credential(&first));
    rig.create("awaited").await;
    let wait = ["wait", "configmap/awaited", "--for=jsonpath={.data.state}=done", "--timeout=100s", "-v=6"];
    let mut waiting = Process::spawn(gate.kubectl(rig, exec_user(&credential)).args(wait));
    waiting.logged("watch=true").await;
    gate.folder.write("credential.json", exec_credential(&rig.sts.token("informer").await));
    rig.sts.revoke(&first).await;
    gate.cut(&first).await;
    rig.admin("PATCH", &format!("{CONFIGMAPS}/awaited"), json!({"data": {"state": "done"}})).await;
    assert!(waiting.exit().await.success(), "{}", waiting.stderr());
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn more_watches_than_a_connection_holds_share_one_review() {
    let rig = Rig::start(&["--http2-max-streams-per-connection=10"]).await;
    let (gate, token, version) = (rig.gate(&[]).await, rig.sts.token("ci").await, rig.create("before-many").await);
    let started = Instant::now();
    let mut watches = join_all((0..45).map(|_| gate.watch(&gate.http2, &token, &version))).await;
    gate.get(&token, POD).await.expect(200);
    rig.create("for-many").await;
    join_all(watches.iter_mut().map(|watch| watch.sees("for-many"))).await;
    let reviews = async || gate.metric(r#"reviews_total{result="accepted"}"#).await;
    until("some rounds of review", async || reviews().await >= 3.0).await;
    assert!(reviews().await <= 1.0 + 2.0 * started.elapsed().as_secs_f64());

    drop(watches);
    until("the gate to let go of them", async || gate.metric("open_requests").await == 0.0).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_stalled_reader_holds_back_nobody_and_is_still_cut() {
    let (rig, gate) = &Rig::with_gate().await;
    let (token, other, version) = (rig.sts.token("ci").await, rig.sts.token("ci").await, rig.create("calm").await);
    let mut bystander = gate.watch(&gate.http2, &other, &version).await;
    let mut stalled = Vec::new();
    for http in [&gate.http1, &gate.http2] {
        let log = gate.request(http, &token, &format!("{POD}/log?container=flood&follow=true")).send().await.unwrap();
        stalled.push(log.error_for_status().unwrap());
    }
    rig.kubelet.backed_up().await;
    rig.create("beside-the-stalled").await;
    bystander.sees("beside-the-stalled").await;

    assert_eq!(rig.kubelet.open_streams(), 2);
    rig.sts.revoke(&token).await;
    until("the logs to be closed behind the gate", async || rig.kubelet.open_streams() == 0).await;
    for log in stalled {
        assert!(!log.bytes().await.expect_err("a log that was cut passed for a whole one").is_timeout());
    }
}
