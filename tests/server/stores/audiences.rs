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
