//! `setup --follow`, with its static pod's container run as a process beside a real apiserver.

use serde_json::json;

use super::{OUT, Site, documents, from_setup::admission_checks_the_agent, lines, setup};
use crate::{
    authorization::rig,
    harness::{Apiserver, Idp, Process, Setup, assert_contains, brevet, free_port, until},
};

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn the_static_pod_serves_all_three_webhooks_and_goes_on_without_the_server() {
    let idp = Idp::start().await;
    let mut server = rig::setup(&idp, json!({})).start().await;
    let (port, ops) =
        (format!("--sidecar-port={}", free_port()), format!("--sidecar-ops-listen=127.0.0.1:{}", free_port()));
    let flags = ["--cluster=karmada", "--follow", &port, &ops];
    let steps = setup(&server.setup, OUT, &flags).await.ok();
    let folder = &server.setup.folder;
    assert!(!steps.contains(&folder.read("out/mounted/follower.token")));
    let pod = documents(folder, "out/brevet-follower.yaml").remove(0);
    let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let follower = Process::spawn(brevet().args(arguments));
    let apiserver = Apiserver::start(&lines(folder, "out/apiserver.flags")).await;
    apiserver.admin(&["apply", "-f", &folder.path("out/admission-webhook.yaml")]).await;
    apiserver.admin(&["create", "namespace", "karmada-cluster"]).await;

    // The first step, which is then printed no more.
    follower.logged("followerTokenHashes").await;
    let line = steps.lines().find(|line| line.contains("followerTokenHashes")).unwrap();
    server.setup.config["clusters"][0]["followerTokenHashes"] =
        serde_json::from_str(line.split_once(": ").unwrap().1).unwrap();
    assert!(!setup(&server.setup, OUT, &flags).await.ok().contains("followerTokenHashes"));
    let agent = rig::agent_token(&server, &idp, "m2").await;
    until("the follower", async || apiserver.request(&agent, "GET", "/api", None).await.status == 200).await;

    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    site.doctor("team-a/deployer", &[]).await.fails(&[]).says("refused (403)").check("bypass", "passed");
    server.process.kill();
    admission_checks_the_agent(&apiserver, &agent, "m2").await;
}

#[tokio::test]
async fn a_clusters_own_credential_serves_the_feed_and_a_gate_without_one_gets_a_token() {
    let mut config = Setup::new(&Idp::start().await);
    setup(&config, "gate", &["--cluster=karmada", "--for=gate", "--follow"]).await.ok();
    assert_contains(&config.folder.read("gate/gate.flags"), "/mounted/follower.token");

    config.config["clusters"][0]["callerTokenFile"] = "seal.key".into();
    assert!(!setup(&config, OUT, &["--cluster=karmada", "--follow"]).await.ok().contains("followerTokenHashes"));
    assert_contains(&config.folder.read("out/brevet-follower.yaml"), "/mounted/caller.token");
    assert!(!config.folder.read("out/mounted/tokenreview.kubeconfig").contains("caller.token"));
}
