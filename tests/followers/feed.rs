//! Who gets a feed, what it carries, and its bounds.

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::{TARGET, follow_rule, reload, verdict};
use crate::harness::{Answer, Brevet, Idp, Relay, Setup, assert_contains, follower::TOKEN, http_client, until};

fn ask(server: &Brevet, cluster: &str, bearer: &str, more: Value) -> RequestBuilder {
    let mut subscription = json!({"version": 1, "name": "node", "release": "9.9", "lagMs": 0});
    subscription.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    server.post(&format!("/clusters/{cluster}/feed")).bearer_auth(bearer).json(&subscription)
}

/// The lines up to the first that holds these words.
async fn read_until(feed: &mut Response, words: &str) -> String {
    let mut text = String::new();
    while !text.contains(words) {
        let chunk = feed.chunk().await.unwrap().unwrap_or_else(|| panic!("no {words} in:\n{text}"));
        text += std::str::from_utf8(&chunk).unwrap();
    }
    text
}

fn with_three_clusters(idp: &Idp) -> Setup {
    let setup = Setup::new(idp).with("rules", follow_rule()).with_followers();
    let guarded = json!({"name": "guarded", "accepts": ["neighbours-*/deployer"], "callerTokenFile": "caller.token"});
    setup.folder.write("caller.token", "the-apiservers");
    setup.with("clusters", json!({"name": "open"})).with("clusters", guarded)
}

#[tokio::test]
async fn only_a_credential_of_that_cluster_opens_its_feed_and_opens_nothing_else() {
    let idp = Idp::start().await;
    let server = with_three_clusters(&idp).start().await;
    let node = idp.jwt(json!({"sub": "node"}));
    let (follow, tenant) = (server.token(&node, "brevet/follow@karmada").await, server.token(&node, TARGET).await);
    let admin = server.admin_token(&idp).await;
    for (cluster, opens) in [("karmada", vec![TOKEN, &follow]), ("open", vec![]), ("guarded", vec!["the-apiservers"])] {
        for bearer in
            ["", "wrong", TOKEN, "the-apiservers", &follow, &tenant, &admin, &crate::harness::follower::hash()]
        {
            let status = ask(&server, cluster, bearer, json!({})).send().await.unwrap().status();
            assert_eq!(status, if opens.contains(&bearer) { 200 } else { 401 }, "{cluster}, {bearer}");
        }
    }
    server.process.audited("caller.refused", |line| line["route"] == "feed").await;
    for target in ["brevet/follow", "brevet/follow@open", "brevet/follow@nowhere"] {
        server.exchange(&node, target).await.expect(400);
    }
    server.review("karmada", &follow).await.says(200, "opens the cluster's feed, and nothing else");
    Answer::to(server.post("/admin/v1/explain").bearer_auth(&follow)).await.expect(403);
    for (wrong, words) in [(json!({"version": 2}), "upgrade it"), (json!({"name": "a\"} 1\n"}), "letters, digits")] {
        Answer::to(ask(&server, "karmada", TOKEN, wrong)).await.says(400, words);
    }
}

#[tokio::test]
async fn it_carries_no_name_no_reason_and_nothing_of_another_cluster_and_resumes() {
    let idp = Idp::start().await;
    let blocks =
        json!([{"namespace": "hidden-a", "reason": "hidden"}, {"namespace": "hidden-b", "cluster": "guarded"}]);
    let server = with_three_clusters(&idp).set("blocks", blocks).start().await;
    let admin = server.admin_token(&idp).await;
    let first = server.revoke(&admin, json!({"trust": "corp", "subject": "hidden", "reason": "hidden"})).await;
    server.revoke(&admin, json!({"namespace": "hidden", "cluster": "guarded"})).await;
    let jwt = idp.jwt(json!({"groups": ["team-a", "neighbours-a"]}));
    for target in ["neighbours-a/deployer@guarded", TARGET] {
        server.revoke_held(&server.token(&jwt, target).await).await.expect(200);
    }

    let read = async |more: Value| {
        read_until(&mut ask(&server, "karmada", TOKEN, more).send().await.unwrap(), "heartbeat").await
    };
    let whole = read(json!({})).await;
    for private in ["hidden", "guarded", "neighbours", "corp", "team-a", "Hash"] {
        assert!(!whole.contains(private), "{private} is in:\n{whole}");
    }
    let view = serde_json::from_str::<Value>(whole.lines().next().unwrap()).unwrap()["view"].take();
    assert_eq!((whole.matches("digest").count(), view["view"]["blocks"].as_array().unwrap().len()), (2, 1));

    let rest = read(json!({"position": first["id"], "view": view["id"]})).await;
    assert!(rest.matches("digest").count() == 1 && !rest.contains("view") && !rest.contains("reset"), "{rest}");
    let of_another_log = read(json!({"position": 5})).await;
    assert!(of_another_log.matches("digest").count() == 2 && of_another_log.contains("reset"), "{of_another_log}");
}

#[tokio::test]
async fn a_credential_that_is_revoked_or_removed_loses_the_feed() {
    let idp = Idp::start().await;
    let mut server = with_three_clusters(&idp).start().await;
    let follow = server.token(&idp.jwt(json!({"sub": "node"})), "brevet/follow@karmada").await;
    let mut by_token = ask(&server, "karmada", &follow, json!({})).send().await.unwrap();
    server.revoke_held(&follow).await.expect(200);
    read_until(&mut by_token, "no longer good").await;
    assert_eq!(by_token.text().await.unwrap(), "");
    Answer::to(ask(&server, "karmada", &follow, json!({}))).await.says(401, "was revoked");

    let mut by_hash = ask(&server, "karmada", TOKEN, json!({})).send().await.unwrap();
    server.setup.config["clusters"][0]["followerTokenHashes"] = json!([]);
    reload(&server).await;
    read_until(&mut by_hash, "no longer good").await;
    assert_eq!(by_hash.text().await.unwrap(), "");
}

#[tokio::test]
async fn a_follower_with_a_jwt_gets_a_new_token_and_hears_of_the_block_that_ends_its_own() {
    let idp = Idp::start().await;
    let server = with_three_clusters(&idp).start().await;
    let jwt = server.setup.folder.write("jwt", idp.jwt(json!({"sub": "node"})));
    let mut follower = server.spawn_follower("karmada", server.port(), &["--from-file", &jwt]);
    follower.wait_ready().await;
    let admin = server.admin_token(&idp).await;
    for selection in [json!({"cluster": "karmada"}), json!({"cluster": "karmada", "block": true})] {
        let token = server.token(&idp.jwt(json!({})), TARGET).await;
        super::catch_up(&follower, &server, &idp).await;
        assert_eq!(verdict(&follower, "karmada", &token).await, Some(true));
        server.revoke(&admin, selection).await;
        until("the refusal", async || verdict(&follower, "karmada", &token).await == Some(false)).await;
    }
    follower.process.logged("its cluster is blocked").await;
    assert!(!follower.process.stderr().contains("eyJ"));
}

#[tokio::test]
async fn one_clusters_followers_cannot_crowd_out_anothers_and_a_stop_ends_all_feeds() {
    let idp = Idp::start().await;
    let mut server = with_three_clusters(&idp).start().await;
    let mut unread = Vec::new();
    let refusal = loop {
        let answer = ask(&server, "karmada", TOKEN, json!({"name": unread.len().to_string()})).send().await.unwrap();
        if answer.status() != 200 {
            break answer;
        }
        unread.push(answer);
        assert!(unread.len() < 300, "there is no limit");
    };
    assert!(unread.len() >= 64 && refusal.status() == 429);
    let mut neighbour = ask(&server, "guarded", "the-apiservers", json!({})).send().await.unwrap();
    read_until(&mut neighbour, "heartbeat").await;
    assert_contains(&server.get("/metrics").await.text, r#"brevet_followers{state="current"} 65"#);

    server.process.signal(crate::harness::process::Signal::TERM);
    read_until(&mut neighbour, r#"{"end":{"problem":null}}"#).await;
    assert!(server.process.exit().await.success() && !server.process.stderr().contains("still in progress"));
}

#[tokio::test]
async fn feeds_that_are_never_read_lose_their_places_although_their_connection_lives() {
    let idp = Idp::start().await;
    let mut server = with_three_clusters(&idp).start().await;
    let ca = std::fs::read_to_string(server.ca_file()).unwrap();
    server.http = http_client(Some(&ca)).http2_prior_knowledge().http2_initial_stream_window_size(1).build().unwrap();
    let mut unread = Vec::new();
    for _ in 0..64 {
        unread.push(ask(&server, "karmada", TOKEN, json!({})).send().await.unwrap().error_for_status().unwrap());
    }
    let has_room = async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        ask(&server, "karmada", TOKEN, json!({})).send().await.unwrap().status() == 200
    };
    until("a place", has_room).await;
}

#[tokio::test]
async fn a_follower_asks_again_on_the_same_connection() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).with_followers().start().await;
    let relay = Relay::start(server.port()).await;
    let follower = server.follower_at("karmada", relay.port).await;
    // Longer than its first, short answer and the longest that the second can last.
    tokio::time::sleep(std::time::Duration::from_secs(28)).await;
    // On a machine that stalls, a feed may break, and that does take a new connection.
    assert_eq!(relay.connections(), 1 + follower.process.stderr().matches("cannot follow").count());
}
