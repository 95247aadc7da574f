//! Callers that try to fill the gate's memory.

use std::net::Ipv4Addr;

use reqwest::Version;

use super::rig::{POD, Rig, client};
use crate::{
    floods::{Endpoint, Flood},
    harness::until,
};

fn evicted(pool: &str) -> String {
    format!(r#"brevet_connections_evicted_total{{pool="{pool}"}}"#)
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn strangers_are_bounded_and_end_nobodys_watch() {
    let (rig, gate) = Rig::with_gate().await;
    let token = rig.sts.token("ci").await;
    let mut watch = gate.watch(&gate.http2, &token, &rig.create("before").await).await;
    let endpoint = Endpoint::at(&gate.url, Some(&gate.ca.cert_pem), Ipv4Addr::LOCALHOST);
    let (before, mut held) = (gate.process.memory_mib("VmHWM"), Vec::new());
    for flood in [Flood::UnfinishedHttp1Headers, Flood::UnfinishedHttp2Headers, Flood::UnreadAnswers("/api")] {
        held.push(flood.send(&endpoint).await);
    }
    assert!(gate.ops_metric(&evicted("anonymous")).await > 0.0);
    let growth = gate.process.memory_mib("VmHWM") - before;
    assert!(growth < 80.0, "{growth} MiB");

    let newcomer = client(&gate.ca, Version::HTTP_2);
    assert_eq!(gate.request(&newcomer, &token, POD).send().await.unwrap().status(), 200);
    rig.create("after").await;
    watch.sees("after").await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_user_whose_readers_stall_loses_its_own_connections_and_no_others() {
    let rig = Rig::start(&[]).await;
    let gate = rig.gate(&["--connection-memory-mib=16"]).await;
    let (greedy, neighbour) = (rig.sts.token("ci").await, rig.sts.token("neighbour").await);
    let binding = ["create", "clusterrolebinding", "neighbour", "--clusterrole=cluster-admin", "--user=corp:neighbour"];
    rig.apiserver.admin(&binding).await;
    until("the binding", async || gate.status(&neighbour, POD).await == 200).await;
    let mut watch = gate.watch(&gate.http2, &neighbour, &rig.create("before").await).await;

    let mut stalled = Vec::new();
    while gate.ops_metric(&evicted("authenticated")).await == 0.0 {
        assert!(stalled.len() < 200, "stalled readers have no bound");
        let http = client(&gate.ca, Version::HTTP_2);
        stalled
            .push((gate.request(&http, &greedy, &format!("{POD}/log?container=flood&follow=true")).send().await, http));
    }
    rig.create("after").await;
    watch.sees("after").await;
}
