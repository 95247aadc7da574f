//! Push mode: a control plane's Secret opens a member cluster.

use std::time::{Duration, Instant};

use serde_json::json;

use super::secrets::{Namespace, control_plane, rule, value};
use crate::harness::{Apiserver, Brevet, Idp, Setup, assert_contains, brevet, run, until};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// Karmada's 5 minutes against a 15-minute token, scaled down with room for a slow machine.
const RELOAD: Duration = Duration::from_secs(1);
const TTL: &str = "12s";

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn a_member_is_reached_without_a_break_and_a_leak_takes_one_command() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp)
        .with("rules", rule("push", &["karmada-cluster/member1"], TTL))
        .with("rules", rule("impersonator", &["karmada-cluster/member1-impersonator"], "15m"))
        .with("clusters", json!({"name": "member1"}))
        .start()
        .await;
    let flags = server.apiserver_flags("member1");
    let (plane, member) = tokio::join!(control_plane(), Apiserver::start(&flags));
    let grant = ["--clusterrole=cluster-admin", "--group=brevet:namespace:karmada-cluster"];
    member.admin(&["create", "clusterrolebinding", "karmada", grant[0], grant[1]]).await;

    let secrets = Namespace::new(&plane, "karmada-cluster").await;
    secrets.add("member1", json!({"stringData": {"token": member.admin_token, "caBundle": member.ca.cert_pem}})).await;
    secrets.add("member1-impersonator", json!({})).await;
    let _projector = secrets.projector(&idp, &server).await;
    tokio::join!(
        requests_and_a_watch_go_on_across_rotations(&secrets, &member),
        revoking_the_target_kills_the_old_token_and_brings_a_new_one(&secrets, &member, &server, &idp),
    );
    assert_contains(&secrets.event("member1", "ShortLifetime").await, "every 5 minutes");
    assert!(secrets.events("member1-impersonator", "ShortLifetime").await.is_empty());
    assert_eq!(value(&secrets.get("member1").await, "caBundle").unwrap(), member.ca.cert_pem);
}

/// Like Karmada, it keeps a token for a while and does not trim it. Unlike Karmada, it treats any failed request as an
/// error.
async fn requests_and_a_watch_go_on_across_rotations(secrets: &Namespace<'_>, member: &Apiserver) {
    let mut token = secrets.next_token("member1", &member.admin_token).await;
    let watch = member.http.get(format!("{}{CONFIG_MAPS}?watch=true", member.url)).bearer_auth(&token);
    let mut watch = watch.send().await.unwrap().error_for_status().unwrap();
    let (mut rotations, mut read_at, mut watched) = (0, Instant::now(), String::new());
    for number in 0.. {
        if read_at.elapsed() > RELOAD {
            let current = value(&secrets.get("member1").await, "token").unwrap();
            rotations += usize::from(current != token);
            (token, read_at) = (current, Instant::now());
        }
        let name = format!("map-{number}");
        member.request(&token, "POST", CONFIG_MAPS, Some(json!({"metadata": {"name": name}}))).await.expect(201);
        while !watched.contains(&format!("\"{name}\"")) {
            watched.push_str(&String::from_utf8_lossy(&watch.chunk().await.unwrap().expect("the watch ended")));
        }
        if rotations == 3 {
            return;
        }
        assert!(number < 500, "the token is not being renewed");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn revoking_the_target_kills_the_old_token_and_brings_a_new_one(
    secrets: &Namespace<'_>,
    member: &Apiserver,
    server: &Brevet,
    idp: &Idp,
) {
    let status = async |token: &str| member.request(token, "GET", CONFIG_MAPS, None).await.status;
    let old = secrets.next_token("member1-impersonator", "").await;
    assert_eq!(status(&old).await, 200);
    let operator = server.setup.folder.write("operator", idp.jwt(json!({"sub": "operator", "groups": ["platform"]})));
    let mut revoke = brevet();
    revoke.args(["revoke", "--server", &server.url, "--ca-file", &server.ca_file(), "--from-file", &operator]);
    run(revoke.args(["--target", "karmada-cluster/member1-impersonator"])).await.ok();
    assert_eq!(status(&secrets.next_token("member1-impersonator", &old).await).await, 200);
    until("the member to refuse the old token", async || status(&old).await == 401).await;
}
