//! The karmada-operator example's arguments and files, as real processes on a read-only database role.

use serde_json::json;

use super::{
    chart::{create, items, secret},
    karmada::{self, ISSUER, probe, whoami},
    kubelet::Pod,
};
use crate::harness::{
    Answer, Apiserver, Brevet, Idp, Postgres, Setup, assert_contains, brevet::exchange_form, claims_of, metric, run,
    tool, until,
};

const SECRET: &str = "/api/v1/namespaces/default/secrets/member";

struct Rig {
    apiserver: Apiserver,
    sidecars: Pod,
    server: Brevet,
    postgres: Postgres,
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
#[ignore = "needs kube-apiserver, etcd and Postgres: tests/run"]
async fn the_sidecars_work_in_either_start_order() {
    let (idp, postgres) = (Idp::start().await, Postgres::start().await);
    // Before there is a table, so that only the grant on future tables lets the sidecar read.
    let read_only = karmada::grant(&postgres).await;
    let (apiserver, sidecars) = karmada::spawn(&read_only).await;
    let server = Setup::new(&idp).set("issuer", ISSUER).set("database", postgres.url()).start().await;
    let token = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    let mut rig = Rig { apiserver, sidecars, server, postgres, idp, token };

    the_apiserver_may_start_first(&mut rig).await;
    secrets_reach_etcd_encrypted(&rig).await;
    the_sidecar_can_neither_issue_nor_write(&rig, &read_only).await;
    the_sidecars_may_start_first(&mut rig).await;
    a_revocation_at_the_full_server_reaches_the_sidecar(&rig).await;
    the_authorization_webhook_is_in_force(&rig).await;
    the_pod_stays_ready_without_the_database(&mut rig).await;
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

async fn the_sidecar_can_neither_issue_nor_write(rig: &Rig, read_only: &str) {
    let (url, jwt) = (format!("http://127.0.0.1:{}/token", rig.sidecars.port(8443)), rig.idp.jwt(json!({})));
    Answer::to(rig.server.http.post(url).form(&exchange_form(&jwt, "team-a/deployer")))
        .await
        .says(404, "only verifies");
    for sql in ["DELETE FROM revocations", "UPDATE signing_keys SET created_at = 0", "CREATE TABLE other ()"] {
        assert_contains(&run(tool("psql").args(["-Xc", sql, read_only])).await.failed(), "permission denied");
    }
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

/// RBAC would decide in its place, so nothing else shows a wrong URL.
async fn the_authorization_webhook_is_in_force(rig: &Rig) {
    let answered =
        metric(&rig.sidecars.metrics().await.concat(), r#"brevet_access_reviews_total{result="no_opinion"}"#);
    assert!(answered > Some(0.0));
}

async fn the_pod_stays_ready_without_the_database(rig: &mut Rig) {
    rig.postgres.crash();
    rig.sidecars.container("brevet").process = None;
    assert_eq!(probe(&rig.apiserver, "/readyz").await, Some(200));

    rig.sidecars.start().await;
    rig.sidecars.container("brevet").process.as_ref().unwrap().logged("not ready, and trying again").await;
    assert_eq!(rig.user(&rig.token).await, None);
    assert_eq!(probe(&rig.apiserver, "/readyz").await, Some(200));

    rig.postgres.restart().await;
    rig.wait_until_it_works().await;
}
