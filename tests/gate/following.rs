//! A gate that reads its cluster's feed.

use base64::prelude::*;
use futures_util::{StreamExt, future::join_all, stream};
use serde_json::json;

use super::rig::{CONFIGMAPS, Gate, POD, Rig};
use crate::{
    harness::{Answer, Link, Relay, Setup, claims_of, until},
    release::RELEASED,
};

const REVIEWS: &str = r#"reviews_total{result="accepted"}"#;

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn it_verifies_by_itself_and_ends_a_watch_and_asks_only_while_its_feed_is_down() {
    let mut rig = Rig::start(&[]).await;
    let relay = Relay::start(rig.sts.brevet.port()).await;
    let gate = rig.following_gate(&[&format!("--server=https://127.0.0.1:{}", relay.port)]).await;
    let (token, version) = (rig.sts.token("ci").await, rig.create("start").await);

    // The cluster sees the user that a review gives.
    let user = Answer::to(gate.whoami(&gate.http2).bearer_auth(&token)).await.expect(201)["status"]["userInfo"].take();
    let reviewed = rig.sts.brevet.review("member1", &token).await.expect(200)["status"]["user"].take();
    assert_eq!(
        [&user["username"], &user["extra"], &user["groups"][0]],
        [&reviewed["username"], &reviewed["extra"], &reviewed["groups"][0]]
    );
    let elsewhere = rig.sts.brevet.token(&rig.sts.idp.jwt(json!({})), "team-a/deployer@other").await;
    gate.get(&elsewhere, POD).await.says(401, "it is for the cluster other");

    let mut watch = gate.watch(&gate.http2, &token, &version).await;
    rig.sts.revoke(&token).await;
    watch.ends().await;
    gate.get(&token, POD).await.says(401, "was revoked");

    let token = rig.sts.token("blocked").await;
    let mut watch = gate.watch(&gate.http2, &token, &version).await;
    rig.sts.brevet.setup.config["blocks"] = json!([{"trust": "corp", "subject": "blocked"}]);
    rig.sts.brevet.setup.save();
    watch.ends().await;

    // With its credential gone it goes back to reviews, and misses nothing.
    let token = rig.sts.token("ci").await;
    let mut watch = gate.watch(&gate.http2, &token, &version).await;
    let asked = gate.metric(REVIEWS).await;
    rig.sts.brevet.setup.config["clusters"][0]["followerTokenHashes"] = json!([]);
    rig.sts.brevet.setup.save();
    until("reviews", async || gate.metric("following").await == 0.0 && gate.metric(REVIEWS).await > asked).await;
    rig.sts.revoke(&token).await;
    watch.ends().await;

    // A frozen feed counts against the grace as an outage does.
    rig.sts.brevet.setup.config["clusters"][0]["followerTokenHashes"] = json!([crate::harness::follower::hash()]);
    rig.sts.brevet.setup.save();
    let gate = rig.following_gate(&[&format!("--server=https://127.0.0.1:{}", relay.port), "--grace=3s"]).await;
    let mut watch = gate.watch(&gate.http2, &rig.sts.token("ci").await, &version).await;
    relay.set(Link::Frozen);
    watch.ends().await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn junk_crowds_out_no_new_token_and_one_holder_cannot_fill_it() {
    let rig = Rig::start(&[]).await;
    let relay = Relay::start(rig.sts.brevet.port()).await;
    let gate = rig.following_gate(&[&format!("--server=https://127.0.0.1:{}", relay.port)]).await;
    let good = rig.sts.token("ci").await;
    let forged = |header: &str, number: usize| {
        let mut claims = claims_of(&good);
        claims["jti"] = number.into();
        format!("{header}.{}.AAAA", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    };
    gate.get(&forged(good.split('.').next().unwrap(), 0), POD).await.says(401, "signature does not verify");

    // From this test's own address, with a key that only Brevet could rule out.
    let unknown = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"ES256","kid":"unknown"}"#);
    let junk = join_all((0..600).map(async |number| gate.status(&forged(&unknown, number), POD).await));
    let newcomers = async {
        for _ in 0..10 {
            assert_eq!(gate.status(&rig.sts.token("newcomer").await, POD).await, 200);
        }
    };
    let (junk, ()) = tokio::join!(junk, newcomers);
    assert!(!junk.contains(&200));

    let (version, jwt) = (rig.create("start").await, rig.sts.idp.jwt(json!({"sub": "greedy"})));
    let clients: Vec<_> = (0..5).map(|_| super::rig::client(&gate.ca, reqwest::Version::HTTP_2)).collect();
    let open = async |number: usize| {
        let token = crate::harness::eventually("a token", async || {
            rig.sts.brevet.exchange(&jwt, "team-a/deployer").await.json["access_token"].as_str().map(str::to_owned)
        });
        let path = format!("{CONFIGMAPS}?watch=true&resourceVersion={version}");
        gate.request(&clients[number % 5], &token.await, &path)
            .timeout(5 * crate::harness::PATIENCE)
            .send()
            .await
            .unwrap()
    };
    let watches: Vec<_> = stream::iter(0..1010).map(open).buffer_unordered(8).collect().await;
    assert_eq!([200, 429].map(|status| watches.iter().filter(|watch| watch.status() == status).count()), [1000, 10]);
    gate.get(&good, POD).await.expect(200);
}

#[tokio::test]
#[ignore = "needs kube-apiserver and the released binary: tests/run"]
async fn it_falls_back_to_reviews_with_a_released_server() {
    let rig = Rig::start(&[]).await;
    let clusters = json!([{"name": "member1", "accepts": ["*/deployer"]}]);
    let released = Setup::new(&rig.sts.idp).set("clusters", clusters).run_by(&*RELEASED).start().await;
    let account = json!({"token": rig.service_account_token("brevet", "brevet-gate").await});
    let flag = format!("--caller-token-file={}", released.follower_token_file());
    let gate = Gate::start(&released, &rig.apiserver.kubeconfig(account), &[&flag]).await;
    gate.process.logged("it has no feed").await;
    let token = released.token(&rig.sts.idp.jwt(json!({})), "team-a/deployer").await;
    let mut watch = gate.watch(&gate.http2, &token, &rig.create("start").await).await;
    released.revoke_held(&token).await.expect(200);
    watch.ends().await;
}
