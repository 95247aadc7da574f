use futures_util::future::join_all;
use serde_json::json;

use super::World;
use crate::{
    harness::{claims_of, until},
    server::TARGET,
};

pub async fn two_pairs_never_share_an_audience_even_in_a_race(world: World) {
    let other = world.brevet.setup.replica().start().await;
    let jwt = world.idp.jwt(json!({"groups": ["team", "team-a"]}));
    for round in 0..10 {
        let pairs = [format!("team-a/db{round}"), format!("team/a-db{round}")];
        let tries = (0..8).map(|at| [&world.brevet, &other][at % 2].exchange(&jwt, &pairs[(at / 2 + round) % 2]));
        let (won, lost): (Vec<_>, Vec<_>) = join_all(tries).await.into_iter().partition(|answer| answer.status == 200);
        let owners: Vec<_> = won
            .iter()
            .map(|answer| claims_of(answer.json["access_token"].as_str().unwrap())["brevet"]["namespace"].take())
            .collect();
        assert!(owners.len() == 4 && owners.iter().all(|owner| *owner == owners[0]), "{owners:?}");
        for answer in lost {
            assert_eq!(answer.says(400, "belongs to another target")["error"], "invalid_target");
        }
        assert_eq!(claims_of(&other.token(&jwt, &format!("team-a-db{round}")).await)["brevet"]["namespace"], owners[0]);
    }

    other.exchange(&jwt, "team-a-cache").await.says(400, "more than one of your targets: write it with a slash");
    assert_eq!(claims_of(&other.token(&world.jwt("ci", "team"), "team-a-cache").await)["brevet"]["secret"], "a-cache");
    other.exchange(&world.jwt("ci", "team-a"), "team-a-cache").await.says(400, "write it with a slash");
    let page = world.admin("GET", "/audiences?limit=1&cursor=brevet-admin").await.expect(200);
    assert_eq!((&page["items"][0]["target"], &page["next"]), (&json!("team/a-cache"), &json!("team-a-cache")));
}

pub async fn a_pair_that_is_spelled_out_takes_its_audience(mut world: World) {
    let cloud = json!({"name": "cloud", "trust": "corp", "targets": ["*/aws"], "when": true, "username": "'u'", "audience": "claims.wants"});
    world.brevet.setup.config["rules"].as_array_mut().unwrap().push(cloud);
    // This replica keeps the old config, and has the squatter's ownership in its memory.
    let old = world.brevet.setup.replica().start().await;
    let squatter = old.token(&world.jwt("ci", "team"), "team/a-db").await;
    let wanting = |audience: &str| world.idp.jwt(json!({ "wants": audience }));
    old.exchange(&wanting("team-a-db"), "x/aws").await.says(400, "belongs to another target");
    old.token(&wanting("x-aws-terraform"), "x/aws").await;
    old.exchange(&world.jwt("ci", "x-aws"), "x-aws/terraform").await.says(400, "belongs to another target");

    world.brevet.setup.config["rules"][0]["targets"] = json!(["*/*", "team-a/db"]);
    world.brevet.setup.save();
    world.brevet.process.audited("audience.taken", |line| line["target"] == "team-a/db").await;
    until("the squatter's token to die", async || !old.accepts("karmada", &squatter).await).await;
    for replica in [&world.brevet, &old] {
        replica.exchange(&world.jwt("ci", "team"), "team/a-db").await.says(400, "belongs to another target");
        assert!(replica.accepts("karmada", &replica.token(&world.jwt("ci", "team-a"), "team-a/db").await).await);
    }
}

pub async fn a_namespace_owns_no_more_than_its_quota_even_in_a_race(mut world: World) {
    let cloud = json!({"name": "cloud", "trust": "corp", "targets": ["*/aws"], "when": true, "username": "'u'", "audience": "claims.wants"});
    world.brevet.setup.config["rules"].as_array_mut().unwrap().insert(0, cloud);
    world.brevet.setup.config["rules"][1]["targets"] = json!(["*/*", "a/spelled"]);
    world.brevet.setup.config["maxAudiencesPerNamespace"] = 5.into();
    world.brevet.restart().await;
    let (other, jwt) = (world.brevet.setup.replica().start().await, world.jwt("ci", "a"));
    let (replicas, targets) = ([&world.brevet, &other], Vec::from_iter((0..20).map(|n| format!("a/s{n}"))));
    let answers =
        join_all(targets.iter().zip(replicas.iter().cycle()).map(|(target, at)| at.exchange(&jwt, target))).await;
    let (owned, refused): (Vec<_>, Vec<_>) = targets.iter().zip(answers).partition(|(_, answer)| answer.status == 200);
    assert_eq!(owned.len(), 5);
    for (_, answer) in refused {
        assert_eq!(answer.says(400, "the namespace a has its quota of 5 audiences")["error"], "invalid_target");
    }
    other.exchange(&world.idp.jwt(json!({"wants": "its-own"})), "a/aws").await.says(400, "quota");
    assert!(other.metric(r#"brevet_exchanges_total{result="over_quota"}"#).await >= 1.0);

    // What it owns works at both replicas, as do what the config spells out and a neighbour's first token.
    for replica in replicas {
        join_all(owned.iter().map(|(target, _)| replica.token(&jwt, target))).await;
    }
    world.token("ci", "b/db").await;
    world.admin("DELETE", &format!("/audiences/{}", owned[0].0.replace('/', "-"))).await.expect(200);
    until("room at the other replica", async || other.exchange(&jwt, "a/new").await.status == 200).await;
    world.brevet.exchange(&jwt, "a/newer").await.says(400, "quota");
    world.token("ci", "a/spelled").await;
}

pub async fn a_released_audience_goes_to_the_next_target_and_its_old_tokens_die(world: World) {
    let (old, bystander) = (world.token("ci", "team/a-db").await, world.token("ci", "team/other").await);
    let released = world.admin("DELETE", "/audiences/team-a-db?reason=moved").await.expect(200);
    assert!(!world.is_alive(&old).await && world.is_alive(&bystander).await);
    let line = world.brevet.process.audited("audience.released", |line| line["id"] == released["revocation"]).await;
    let fields = json!([line["audience"], line["target"], line["by"], line["reason"]]);
    assert_eq!(fields, json!(["team-a-db", "team/a-db", "corp:operator", "moved"]));
    world.admin("DELETE", "/audiences/team-a-db").await.says(404, "no target owns");

    assert!(world.is_alive(&world.token("ci", "team-a/db").await).await);
    world.brevet.exchange(&world.jwt("ci", "team"), "team/a-db").await.says(400, "belongs to another target");
    world.admin("DELETE", "/audiences/brevet-admin").await.says(409, "the config spells out brevet/admin");
    world.admin("DELETE", "/audiences/a%00b").await.says(400, "printable");
    let as_tenant = world.brevet.http.delete(format!("{}/admin/v1/audiences/team-a-db", world.brevet.url));
    assert_eq!(as_tenant.bearer_auth(bystander).send().await.unwrap().status(), 403);
}

pub async fn a_single_use_jwt_buys_one_token_even_in_a_race(mut world: World) {
    world.brevet.setup.config["trust"][0]["singleUse"] = true.into();
    world.brevet.restart().await;
    let other = world.brevet.setup.replica().start().await;
    let (with_id, without) = (world.idp.jwt(json!({"jti": "one"})), world.idp.jwt(json!({"jti": null})));
    for jwt in [&with_id, &without] {
        other.exchange(jwt, "team-b/deployer").await.says(400, "invalid_target");
        let answers = join_all((0..8).map(|at| [&world.brevet, &other][at % 2].exchange(jwt, TARGET))).await;
        assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 1);
    }
    world.brevet.restart().await;
    for again in [with_id, world.idp.jwt(json!({"jti": "one", "other": "claims"})), format!("{without}==\n")] {
        world.brevet.exchange(&again, TARGET).await.says(400, "singleUse");
    }
    world.brevet.token(&world.idp.jwt(json!({"jti": null, "other": "claims"})), TARGET).await;
}
