//! The inventory's bounds of age and size.

use serde_json::json;

use super::rig::{Rig, field_of_each, id};
use crate::harness::{now, until};

pub async fn old_records_are_swept_and_live_ones_never(mut rig: Rig) {
    let live = rig.token("ci", "team-a/deployer").await;
    rig.settle().await;
    let copy = |days: i64| {
        let time = now() - days * 86_400;
        format!(
            "INSERT INTO token_inventory SELECT '{:014x}{:018}', kid, trust, subject, username, namespace, secret, cluster, rule, \
             stamp, {time}, {time} + 900, group_names, groups_left_out, claims, address, fingerprint, bytes \
             FROM token_inventory WHERE id = '{}'",
            time * 1_000_000,
            0,
            id(&live)
        )
    };
    rig.sql(&format!("{}; {}", copy(6), copy(8))).await;
    let kept = async |rig: &Rig| rig.ids(&rig.admin().await, "subject=ci&state=all").await;

    // A replica sweeps when it starts.
    rig.brevet.restart().await;
    until("the sweep", async || kept(&rig).await.len() == 2).await;
    rig.admits(&rig.admin().await, "state=all&since=30d", "swept").await;

    rig.brevet.setup.config["inventory"] = json!({"keep": "0s"});
    rig.brevet.restart().await;
    until("the sweep", async || kept(&rig).await == [id(&live)]).await;

    // A longer `keep` brings nothing back, and must not seem to.
    rig.brevet.setup.config["inventory"] = json!({"keep": "30d"});
    rig.brevet.restart().await;
    rig.admits(&rig.admin().await, "state=all&since=2d", "swept").await;
}

pub async fn a_full_inventory_trims_the_largest_namespace_and_says_so(mut rig: Rig) {
    rig.brevet.setup.config["inventory"] = json!({"maxMiB": 1});
    rig.brevet.restart().await;
    let (quiet, admin) = (rig.token("ci", "team-b/deployer").await, rig.admin().await);
    let groups: Vec<_> = ["team-a".to_owned()].into_iter().chain((0..20).map(|n| format!("{n:0500}"))).collect();
    let (jwt, mut flood) = (rig.idp.jwt(json!({ "groups": groups })), Vec::new());
    for _ in 0..200 {
        flood.push(rig.brevet.token(&jwt, "team-a/deployer").await);
    }
    rig.settle().await;

    let page = rig.admits(&rig.tenant("team-a").await, "", "trimmed").await;
    assert_eq!(
        (&page["items"][0]["tokenId"], &page["items"][0]["groupsLeftOut"]),
        (&json!(id(&flood[199])), &json!(4))
    );
    assert!(page.to_string().len() < 1 << 20 && page["next"].is_string());
    // It may pass its bound by a sixteenth.
    until("the bound", async || {
        rig.run("platform", "tokens --namespace team-a --all").await.ok().lines().count() < 130
    })
    .await;
    let neighbours = rig.list(&rig.tenant("team-b").await, "").await;
    assert_eq!(field_of_each(&neighbours["items"], "tokenId"), [id(&quiet)]);
    assert!(!neighbours["incomplete"].to_string().contains("trimmed"));

    let answer = rig.brevet.revoke(&admin, json!({"namespace": "team-a"})).await;
    assert!(answer["matched"].as_u64() < Some(200) && answer["incomplete"].to_string().contains("trimmed"), "{answer}");
    assert!(!rig.works(&flood[0]).await);
}

#[tokio::test]
async fn tenants_sign_ins_never_push_out_the_records_of_administrators() {
    let mut rig = Rig::on_sqlite(|setup| setup.set("inventory", json!({"maxMiB": 1}))).await;
    rig.brevet.setup.config["rules"][4]["groups"] = "claims.groups".into();
    rig.brevet.restart().await;
    let (admin, jwt) =
        (rig.admin().await, rig.idp.jwt(json!({"groups": (0..8).map(|n| format!("{n:01000}")).collect::<Vec<_>>()})));
    for _ in 0..150 {
        rig.brevet.token(&jwt, "brevet/tenant").await;
    }
    assert_eq!(
        field_of_each(&rig.admits(&admin, "target=brevet/admin", "trimmed").await["items"], "tokenId"),
        [id(&admin)]
    );
}
