//! The karmada-operator example's arguments and files, as real processes.

use serde_json::json;

use super::{
    chart::{create, items, secret},
    karmada::{self, probe, whoami},
    kubelet::Pod,
};
use crate::harness::{
    Answer, Apiserver, Brevet, Idp, Setup, assert_contains, brevet::exchange_form, claims_of, metric, run, tool, until,
};

const SECRET: &str = "/api/v1/namespaces/default/secrets/member";

struct Rig {
    apiserver: Apiserver,
    sidecars: Pod,
    server: Brevet,
    idp: Idp,
    token: String,
}

#[test]
fn no_sidecar_has_a_probe_that_gates_the_pod_or_a_service_account_token() {
    let pod = karmada::pod_spec();
    for container in items(&pod["containers"]) {
        assert!(container["readinessProbe"].is_null() && container["startupProbe"].is_null(), "{container}");
    }
    assert!(!pod["volumes"].to_string().contains("serviceAccountToken"));
}

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd: tests/run"]
async fn the_sidecars_work_in_either_start_order() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).with_followers().start().await;
    let (apiserver, sidecars) = karmada::spawn(&server.url, &server.setup.ca.cert_pem).await;
    let token = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    let mut rig = Rig { apiserver, sidecars, server, idp, token };

    the_apiserver_may_start_first(&mut rig).await;
    secrets_reach_etcd_encrypted(&rig).await;
    the_sidecar_cannot_issue(&rig).await;
    the_sidecars_may_start_first(&mut rig).await;
    a_revocation_at_the_full_server_reaches_the_sidecar(&rig).await;
    the_authorization_webhook_is_in_force(&rig).await;
    the_pod_stays_ready_without_the_server(&mut rig).await;
}

impl Rig {
    async fn user(&self, token: &str) -> Option<String> {
        whoami(&self.apiserver.http, &self.apiserver.url, token).await
    }

    async fn wait_until_it_works(&mut self) {
        self.sidecars.start().await;
        self.apiserver.wait_ready().await;
        until("the token to work", async || self.user(&self.token).await.as_deref() == Some("corp:ci")).await;
    }
}

async fn the_apiserver_may_start_first(rig: &mut Rig) {
    until("the apiserver to be alive", async || probe(&rig.apiserver, "/livez").await == Some(200)).await;
    assert_eq!(rig.user(&rig.token).await, None);
    rig.wait_until_it_works().await;
}

async fn secrets_reach_etcd_encrypted(rig: &Rig) {
    create(&rig.apiserver, "default", secret("member", &[("token", "hunter2")])).await;
    let get = ["--endpoints", &rig.apiserver.etcd.url, "get", "/registry/secrets/default/member"];
    let stored = run(tool("etcdctl").args(get)).await.ok();
    assert_contains(&stored, "k8s:enc:kms:v2:brevet:");
    assert!(!stored.contains("hunter2"));
}

async fn the_sidecar_cannot_issue(rig: &Rig) {
    let (url, jwt) = (format!("http://127.0.0.1:{}/token", rig.sidecars.port(8443)), rig.idp.jwt(json!({})));
    Answer::to(rig.server.http.post(url).form(&exchange_form(&jwt, "team-a/deployer")))
        .await
        .says(404, "this is a follower");
}

async fn the_sidecars_may_start_first(rig: &mut Rig) {
    rig.apiserver.process.kill();
    rig.sidecars.stop();
    rig.sidecars.start().await;
    rig.apiserver.respawn(|_| {});
    rig.wait_until_it_works().await;
    let secret = rig.apiserver.request(&rig.apiserver.admin_token, "GET", SECRET, None).await.expect(200);
    assert_eq!(secret["data"]["token"], "aHVudGVyMg==");
}

async fn a_revocation_at_the_full_server_reaches_the_sidecar(rig: &Rig) {
    let token = rig.server.token(&rig.idp.jwt(json!({})), "team-a/deployer").await;
    assert!(rig.user(&token).await.is_some());
    rig.server.revoke(&rig.server.admin_token(&rig.idp).await, json!({"tokenId": claims_of(&token)["jti"]})).await;
    until("the refusal", async || rig.user(&token).await.is_none()).await;
    assert!(rig.user(&rig.token).await.is_some());
}

/// If the webhook's URL were wrong, RBAC would decide in its place, and no other scenario would notice.
async fn the_authorization_webhook_is_in_force(rig: &Rig) {
    let answered =
        metric(&rig.sidecars.metrics().await.concat(), r#"brevet_access_reviews_total{result="no_opinion"}"#);
    assert!(answered > Some(0.0));
}

async fn the_pod_stays_ready_without_the_server(rig: &mut Rig) {
    rig.server.process.kill();
    rig.sidecars.container("brevet").process = None;
    assert_eq!(probe(&rig.apiserver, "/readyz").await, Some(200));

    rig.sidecars.start().await;
    rig.sidecars.container("brevet").process.as_ref().unwrap().logged("cannot follow").await;
    assert_eq!(rig.user(&rig.token).await, None);
    assert_eq!(probe(&rig.apiserver, "/readyz").await, Some(200));

    rig.server.restart().await;
    rig.wait_until_it_works().await;
}
