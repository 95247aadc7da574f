//! `brevet credential`, by itself and under kubectl.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Desk;
use crate::harness::{
    Answer, Apiserver, Process, assert_contains, claims_of, eventually, free_port, http_client, now, run, until,
};

const GROUP: &str = "client.authentication.k8s.io";

#[tokio::test]
async fn the_answer_has_the_version_asked_an_early_expiry_and_leaves_nothing_on_disk() {
    let desk = Desk::new().await;
    let ask = async |version: &str| {
        let mut command = desk.command("credential", &["--from-file", "jwt"]);
        command.env("KUBERNETES_EXEC_INFO", json!({"apiVersion": format!("{GROUP}/{version}")}).to_string());
        run(command.env("HOME", desk.folder.root()).env("TMPDIR", desk.folder.root())).await
    };
    for version in ["v1", "v1beta1"] {
        let answer: Value = serde_json::from_str(&ask(version).await.ok()).unwrap();
        assert_eq!(answer["apiVersion"], format!("{GROUP}/{version}"));
        let token = answer["status"]["token"].as_str().unwrap();
        let told: jiff::Timestamp = answer["status"]["expirationTimestamp"].as_str().unwrap().parse().unwrap();
        assert!((now() + 600..claims_of(token)["exp"].as_i64().unwrap() - 30).contains(&told.as_second()));
        assert!(desk.works(token).await);
    }
    assert_contains(&ask("v1alpha1").await.failed(), "set it to client.authentication.k8s.io/v1");
    assert_eq!(std::fs::read_dir(desk.folder.root()).unwrap().count(), 1);
}

#[tokio::test]
async fn the_time_limit_ends_a_command_that_hangs_and_its_children() {
    let desk = Desk::new().await;
    let flags = ["--from-command", "sleep 300 & echo $! > child; wait", "--timeout", "3s"];
    assert_contains(&run(&mut desk.command("credential", &flags)).await.failed(), "no token after 3s");
    let stat = format!("/proc/{}/stat", desk.folder.read("child").trim());
    until("the child to end", async || !std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver and kubectl: tests/run"]
async fn kubectl_works_across_lifetimes_and_recovers_from_a_revocation() {
    let desk = Desk::new().await;
    let cluster = Apiserver::start(&desk.server.apiserver_flags("karmada")).await;

    let short = async {
        let kubectl = Proxy::start(&desk, &cluster, "v1beta1", "6s").await;
        let mut tokens = Vec::new();
        until("four tokens", async || {
            let (sent, id) = (Instant::now(), kubectl.token_id().await);
            // The plugin's margin on so short a token is a second, and an overloaded machine can stall for longer.
            assert!(id.is_some() || sent.elapsed() > Duration::from_secs(1), "a request failed");
            tokens.extend(id);
            tokens.dedup();
            tokens.len() == 4
        })
        .await;
    };
    // It lasts long, so only the revocation can be what ends it.
    let revoked = async {
        let kubectl = Proxy::start(&desk, &cluster, "v1", "15m").await;
        let old = kubectl.token_id().await.unwrap();
        desk.revoke(json!({"tokenId": old})).await;
        let new = eventually("a new token", async || kubectl.token_id().await.filter(|new| *new != old)).await;
        assert_eq!(kubectl.token_id().await, Some(new));
    };
    tokio::join!(short, revoked);
}

/// `kubectl proxy`: one kubectl process that lives as long as the test wants.
struct Proxy {
    port: u16,
    _process: Process,
}

impl Proxy {
    async fn start(desk: &Desk, cluster: &Apiserver, version: &str, ttl: &str) -> Self {
        let plugin = desk.command("credential", &["--from-file", &desk.folder.path("jwt"), "--ttl", ttl]);
        let kubeconfig = cluster.kubeconfig(json!({"exec": {
            "apiVersion": format!("{GROUP}/{version}"),
            "command": plugin.get_program().to_str(),
            "args": plugin.get_args().map(|argument| argument.to_str()).collect::<Vec<_>>(),
            "interactiveMode": "Never",
        }}));
        let port = free_port();
        let flags = ["proxy", "--address=127.0.0.1", &format!("--port={port}")];
        let mut process = Process::spawn(cluster.kubectl_command(&kubeconfig).args(flags));
        process.wait_for_port(port).await;
        Self { port, _process: process }
    }

    /// The id of the token that the apiserver saw, if it accepted the request.
    async fn token_id(&self) -> Option<String> {
        let url = format!("http://127.0.0.1:{}/apis/authentication.k8s.io/v1/selfsubjectreviews", self.port);
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = Answer::to(http_client(None).build().unwrap().post(url).json(&review)).await;
        let id = &answer.json["status"]["userInfo"]["extra"]["authentication.kubernetes.io/credential-id"][0];
        Some(id.as_str()?.strip_prefix("JTI=")?.to_owned())
    }
}
