use serde_json::json;

use super::World;
use crate::{
    harness::{claims_of, header_of, now, until},
    server::{TARGET, jti, revocations_of_groups},
};

pub async fn each_kind_kills_what_it_names_at_once_and_after_a_crash(mut world: World) {
    let by_key = world.token("ci", TARGET).await;
    world.revoke(json!({"key": header_of(&by_key)["kid"]})).await;
    assert!(!world.is_alive(&by_key).await);
    let (by_id, by_holder) = (world.token("ci", TARGET).await, world.token("ci", TARGET).await);
    world.revoke(json!({"tokenId": format!("JTI={}", jti(&by_id).as_str().unwrap())})).await;
    assert!(!world.is_alive(&by_id).await && world.is_alive(&by_holder).await);
    world.brevet.post("/revoke").form(&[("token", &by_holder)]).send().await.unwrap().error_for_status().unwrap();

    let mut expected =
        vec![(by_key, false), (by_id, false), (by_holder, false), (world.token("ci", TARGET).await, true)];
    for (body, hit, spared) in revocations_of_groups() {
        let (dead, alive) = (world.token(hit.0, hit.1).await, world.token(spared.0, spared.1).await);
        assert!(world.is_alive(&dead).await);
        world.revoke(body.clone()).await;
        assert!(!world.is_alive(&dead).await, "{body}");
        expected.extend([(dead, false), (alive, true)]);
        if body["subject"].is_null() {
            expected.push((world.token(hit.0, hit.1).await, true));
        }
    }
    for _ in ["before the crash", "after it"] {
        for (token, is_alive) in &expected {
            assert_eq!(world.is_alive(token).await, *is_alive, "{}", claims_of(token));
        }
        world.brevet.restart().await;
    }
}

pub async fn a_revoked_subject_needs_a_company_jwt_from_after_the_cutoff(mut world: World) {
    world.brevet.setup.config["trust"][0]["clockSkew"] = "4s".into();
    world.brevet.restart().await;
    let before = now();
    let entry = world.revoke(json!({"trust": "corp", "subject": "ci"})).await;
    let fresh_from = entry["freshFrom"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert!((before + 5..=now() + 5).contains(&fresh_from));

    world.brevet.restart().await;
    until("the cutoff to come within clockSkew", async || now() >= fresh_from - 4).await;
    for issued in [json!(before), json!(null), json!(fresh_from - 1), json!(fresh_from as f64 - 0.1)] {
        let answer = world.brevet.exchange(&world.idp.jwt(json!({ "iat": issued })), TARGET).await;
        answer.says(400, &format!("an iat of {} or later", entry["freshFrom"].as_str().unwrap()));
    }
    assert!(world.is_alive(&world.brevet.token(&world.idp.jwt(json!({ "iat": fresh_from })), TARGET).await).await);
}

pub async fn a_block_holds_until_it_is_lifted_and_revives_nothing(mut world: World) {
    let old = world.token("ci", TARGET).await;
    let block = json!({"target": TARGET, "block": true});
    let (first, second) = (world.revoke(block.clone()).await["id"].take(), world.revoke(block).await["id"].take());
    assert_eq!(world.admin("DELETE", &format!("/revocations/{first}?reason=mended")).await.expect(200)["lifts"], first);
    world.brevet.restart().await;
    world
        .brevet
        .exchange(&world.jwt("ci", TARGET), TARGET)
        .await
        .says(400, &format!("lifts the block (revocation {second})"));
    world.token("ci", "team-a/other").await;

    let lift = world.admin("DELETE", &format!("/revocations/{second}")).await.expect(200)["id"].take();
    let new = world.token("ci", TARGET).await;
    for _ in ["before a restart", "after it"] {
        assert!(!world.is_alive(&old).await && world.is_alive(&new).await);
        world.brevet.restart().await;
    }
    for (id, status) in [(second, 409), (lift, 409), (json!(1), 404)] {
        world.admin("DELETE", &format!("/revocations/{id}")).await.expect(status);
    }

    world.revoke(json!({"trust": "corp", "subject": "ci", "block": true})).await;
    (world.brevet.setup.config["trust"], world.brevet.setup.config["rules"]) = (json!([]), json!([]));
    world.brevet.setup.save();
    world.brevet.process.logged("a block names the trust 'corp'").await;
}

pub async fn the_log_is_paged_and_keeps_text_as_text(world: World) {
    let names: Vec<String> = (0..5).map(|number| format!("{number}'); DROP TABLE revocations; -- $1 \\ é")).collect();
    for name in &names {
        world.revoke(json!({"username": name, "reason": name})).await;
    }
    let (mut seen, mut query) = (Vec::new(), String::new());
    for is_last in [false, false, true] {
        let page = world.admin("GET", &format!("/revocations?limit=2{query}")).await.expect(200);
        for entry in page["items"].as_array().unwrap() {
            assert_eq!(entry["username"], entry["reason"]);
            seen.insert(0, entry["username"].as_str().unwrap().to_owned());
        }
        assert_eq!(page["next"].is_null(), is_last);
        query = format!("&cursor={}", page["next"].as_str().unwrap_or_default());
    }
    assert_eq!(seen, names);
    world.admin("GET", "/revocations?limit=0").await.says(400, "from 1 to 1000");
}

pub async fn the_sweep_takes_only_what_can_match_nothing(mut world: World) {
    let subject =
        |reason: &str, block: bool| json!({"trust": "corp", "subject": "ci", "reason": reason, "block": block});
    world.revoke(json!({"tokenId": "a", "reason": "old token"})).await;
    world.revoke(subject("superseded cutoff", false)).await;
    let block = world.revoke(subject("latest cutoff", true)).await;
    world.admin("DELETE", &format!("/revocations/{}?reason=lift", block["id"])).await.expect(200);
    world.revoke(json!({"namespace": "b", "block": true, "reason": "block"})).await;
    world.revoke(json!({"tokenId": "b", "reason": "newest old entry"})).await;
    world.brevet.process.kill();
    // Two days pass, for all but the cutoffs.
    let older = "id = id - 172800000000, link = link - 172800000000, expires_at = expires_at - 172800";
    world.sql(&format!("UPDATE revocations SET {older}")).await;
    world.brevet.restart().await;

    let reasons = async || world.sql("SELECT reason FROM revocations ORDER BY id").await;
    until("the sweep", async || reasons().await.len() < 6).await;
    assert_eq!(reasons().await, ["latest cutoff", "block", "newest old entry"]);
    world.brevet.restart().await;
    world.brevet.exchange(&world.idp.jwt(json!({"iat": 1})), TARGET).await.says(400, "its subject was revoked");
    world.brevet.exchange(&world.jwt("other", "b/deployer"), "b/deployer").await.says(400, "blocked");
    assert_eq!(world.brevet.metric("brevet_mirror_resets_total").await, 0.0);
}
