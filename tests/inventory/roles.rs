//! What an auditor and a tenant may do, and what they may not.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::rig::{Rig, field_of_each, id};
use crate::harness::{assert_contains, claims_of, header_of, until};

const NONE: Value = Value::Null;

pub async fn a_tenant_learns_nothing_of_a_neighbours_tokens(rig: Rig) {
    let own = [rig.token("shared", "team-a/deployer").await, rig.token("shared", "team-a/deployer").await];
    let (tenant, admin) = (rig.tenant("team-a").await, rig.admin().await);
    let secret_jwt = rig.idp.jwt(json!({"sub": "shared", "name": "hidden", "groups": ["team-b"]}));
    let unknown = format!("{}{:018}", &id(&own[0])[..14], 0);
    let answers = async |token: &str| {
        rig.settle().await;
        let mut answers = Vec::new();
        for query in [
            "",
            "state=all",
            "state=revoked",
            "limit=1",
            "subject=shared",
            "username=corp:hidden",
            "rule=teams",
            "trust=corp",
            "cluster=karmada",
            "namespace=team-b",
            "target=team-b/deployer",
            &format!("tokenId={token}"),
        ] {
            for route in ["tokens", "holders"] {
                answers.push(rig.ask(&tenant, &format!("GET /{route}?{query}"), NONE).await);
            }
        }
        for body in [
            json!({"tokenId": token}),
            json!({"namespace": "team-b"}),
            json!({"target": "team-a/deploer"}),
            json!({"target": "team-a/hidden"}),
            json!({"username": "hidden"}),
            json!({"namespace": "team-a"}),
        ] {
            answers.push(rig.ask(&tenant, "POST /revocations?dryRun=true", body).await);
        }
        answers.push(rig.ask(&tenant, "GET /revocations", NONE).await);
        // A busy machine may leave the replica's own queue behind, which is no tenant's doing.
        answers.iter_mut().filter(|answer| answer.status == 200).for_each(|answer| answer.json["incomplete"] = NONE);
        answers.into_iter().map(|answer| (answer.status, answer.json)).collect::<Vec<_>>()
    };
    let alone = answers(&unknown).await;
    assert_eq!(field_of_each(&alone[0].1["items"], "tokenId"), [id(&own[1]), id(&own[0])]);

    let neighbours = rig.brevet.token(&secret_jwt, "team-b/deployer").await;
    rig.brevet.revoke(&admin, json!({"tokenId": id(&rig.brevet.token(&secret_jwt, "team-b/deployer").await)})).await;
    rig.brevet.revoke(&admin, json!({"target": "team-b/app", "block": true})).await;
    for (with_neighbour, alone) in answers(&id(&neighbours)).await.into_iter().zip(alone) {
        assert_eq!(with_neighbour, alone);
    }
}

pub async fn a_tenant_revokes_blocks_and_lifts_only_its_own(rig: Rig) {
    let (tenant, neighbour, admin) = (rig.tenant("team-a").await, rig.tenant("team-b").await, rig.admin().await);
    let (own, other) = (rig.token("ci", "team-a/deployer").await, rig.token("ci", "team-b/deployer").await);
    rig.settle().await;
    for (body, status) in [
        (json!({"namespace": "team-b"}), 403),
        (json!({"target": "team-b/deployer"}), 403),
        (json!({"namespace": "brevet", "block": true}), 403),
        (json!({"tokenId": id(&other)}), 404),
        (json!({"tokenId": id(&admin)}), 404),
        (json!({"trust": "corp", "subject": "ci"}), 403),
        (json!({"username": "corp:ci"}), 403),
        (json!({"key": header_of(&own)["kid"]}), 403),
        (json!({"trust": "corp"}), 403),
        (json!({"cluster": "karmada"}), 403),
        (json!({"rule": "teams"}), 403),
    ] {
        rig.ask(&tenant, "POST /revocations", body).await.expect(status);
    }
    assert!(rig.works(&own).await);
    assert_eq!(rig.brevet.revoke(&tenant, json!({"tokenId": id(&own)})).await["matched"], 1);
    assert!(!rig.works(&own).await && rig.works(&other).await);

    let tenants = rig.brevet.revoke(&tenant, json!({"namespace": "team-a", "block": true, "reason": "ours"})).await;
    let admins = rig.brevet.revoke(&admin, json!({"namespace": "team-a", "block": true, "reason": "a secret"})).await;
    let lift = async |by: &str, block: &Value| rig.ask(by, &format!("DELETE /revocations/{}", block["id"]), NONE).await;
    lift(&neighbour, &tenants).await.says(404, "there is no revocation");
    lift(&tenant, &admins).await.says(403, "an administrator's");
    lift(&tenant, &tenants).await.expect(200);
    rig.brevet.exchange(&rig.jwt("ci", "team-a"), "team-a/deployer").await.says(400, &admins["id"].to_string());

    let log = rig.ask(&tenant, "GET /revocations", NONE).await;
    assert!(
        log.text.contains("ours") && !log.text.contains("a secret") && !log.text.contains("operator"),
        "{}",
        log.text
    );
    assert_eq!(log.expect(200)["items"].as_array().unwrap().len(), 4);
    assert_eq!(rig.ask(&neighbour, "GET /revocations", NONE).await.expect(200)["items"], json!([]));
    rig.brevet
        .process
        .audited("revocation.lifted", |line| line["tenant"] == "team-a" && line["byRole"] == "tenant")
        .await;
}

#[tokio::test]
async fn every_admin_route_refuses_the_roles_that_it_is_not_for() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let auditor = rig.brevet.token(&rig.jwt("eve", "audit"), "brevet/auditor").await;
    let (tenant, token) = (rig.tenant("team-a").await, rig.token("ci", "team-a/deployer").await);
    let block = rig.brevet.revoke(&rig.admin().await, json!({"namespace": "team-c", "block": true})).await;
    let question = json!({"trust": "corp", "claims": {"sub": "ci"}, "target": "team-a/deployer"});
    let why = json!({"jwt": "a.b.c", "target": "team-a/deployer"});
    let routes = [
        ("GET /tokens", NONE, 200, 200),
        ("GET /holders", NONE, 200, 200),
        ("GET /whoami", NONE, 200, 200),
        ("POST /why", why, 200, 200),
        ("GET /revocations", NONE, 200, 200),
        ("POST /revocations", json!({"namespace": "team-b"}), 403, 403),
        ("DELETE /revocations/{id}", NONE, 403, 404),
        ("POST /refilings", block.clone(), 403, 403),
        ("GET /keys", NONE, 200, 403),
        ("POST /keys/rotate", NONE, 403, 403),
        ("GET /audiences", NONE, 200, 403),
        ("DELETE /audiences/{audience}", NONE, 403, 403),
        ("GET /clusters/{name}/rules", NONE, 200, 403),
        ("GET /config-blocks", NONE, 200, 200),
        ("GET /followers", NONE, 200, 403),
        ("GET /members", NONE, 200, 403),
        ("GET /members/{name}", NONE, 404, 403),
        ("POST /explain", question, 200, 403),
    ];
    let api = rig.brevet.get("/openapi.json").await.expect(200);
    for (path, methods) in api["paths"].as_object().unwrap() {
        let Some(route) = path.strip_prefix("/admin/v1") else { continue };
        for request in methods.as_object().unwrap().keys().map(|method| format!("{} {route}", method.to_uppercase())) {
            let (_, body, for_auditor, for_tenant) =
                routes.iter().find(|(known, ..)| *known == request).expect(&request);
            let request = request.replace("{id}", &block["id"].to_string()).replace("{audience}", "team-a-deployer");
            for (bearer, status) in [(&auditor, for_auditor), (&tenant, for_tenant), (&token, &403)] {
                let answer = rig.ask(bearer, &request.replace("{name}", "karmada"), body.clone()).await;
                assert_eq!(answer.status, *status, "{request} as {}: {}", claims_of(bearer)["aud"], answer.text);
            }
        }
    }
    rig.ask(&auditor, "POST /revocations?dryRun=true", json!({"namespace": "team-a"})).await.expect(200);
    assert!(rig.works(&token).await);
}

#[tokio::test]
async fn a_command_takes_the_highest_role_that_can_do_it_and_no_tenant_gets_the_platform() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let (own, other) = (rig.token("ci", "team-a/deployer").await, rig.token("ci", "team-b/deployer").await);
    rig.settle().await;
    let sees = async |group: &str, words: &str| {
        let listed = rig.run(group, words).await.ok();
        [&own, &other].map(|token| listed.contains(&id(token)))
    };
    assert_eq!([sees("audit", "tokens").await, sees("team-a", "tokens").await], [[true, true], [true, false]]);
    assert_eq!(sees("platform", "tokens --role tenant").await, [false, false]);
    assert_contains(&rig.run("audit", "revoke --namespace team-a").await.failed(), "not one of your namespaces");
    assert_contains(&rig.run("team-a", "keys rotate").await.failed(), "no token for brevet/admin");
    assert_contains(&rig.run("team-a", "revoke --namespace team-a").await.ok(), "1 live token");

    let groups = ["brevet", "kube-system", "karmada-cluster", "karmada-es-a", "karmada-system", "Team A", "team-a"];
    let greedy = rig.brevet.token(&rig.idp.jwt(json!({ "groups": groups })), "brevet/tenant").await;
    assert_eq!(rig.ask(&greedy, "GET /whoami", NONE).await.expect(200)["namespaces"], json!(["team-a"]));
}

#[tokio::test]
async fn a_refused_tenant_learns_why_and_sees_no_rule() {
    let when = "claims.ref == 'refs/heads/release-7' && claims.environment == 'prod-9'";
    let rule = json!({"name": "hidden-rule", "trust": "corp", "targets": ["team-a/prod", "team-b/prod"], "when": when});
    let rig = Rig::on_sqlite(|setup| setup.with("rules", rule)).await;
    rig.brevet.revoke(&rig.admin().await, json!({"target": "team-a/app", "block": true})).await;
    let jwt = rig.idp.jwt(json!({"ref": "refs/heads/main"}));
    let tenant = rig.brevet.token(&jwt, "brevet/tenant").await;
    let why =
        async |jwt: &str, target: &str| rig.ask(&tenant, "POST /why", json!({"jwt": jwt, "target": target})).await;
    for (target, words) in [
        ("team-a/deployer", "policy gives you a token"),
        ("team-a/prod", "it lacks claims that they read: 'environment'; of its claims, they read: 'ref'"),
        ("team-a/deploer", "no rule gives team-a/deploer"),
        ("team-a/app", "its target is blocked"),
        ("team-b/prod", "'team-b' is not one of your namespaces: yours are team-a"),
        ("team-b/none", "'team-b' is not one of your namespaces: yours are team-a"),
    ] {
        let answer = why(&jwt, target).await.says(200, words);
        assert_eq!(answer["allowed"], target == "team-a/deployer");
        assert!(
            ["hidden-rule", "release-7", "prod-9"].iter().all(|secret| !answer.to_string().contains(secret)),
            "{answer}"
        );
    }
    why(&rig.jwt("another", "team-a"), "team-a/prod").await.says(403, "not your own");
    why(&format!("{}AAAA", &jwt[..jwt.len() - 4]), "team-a/prod").await.says(200, "the company JWT");
    assert_contains(
        &rig.run("team-a", "why --target team-a/prod").await.ok(),
        "denied: there are rules for team-a/prod",
    );
    assert!(rig.brevet.process.audit("exchange.granted").iter().all(|line| line["target"] != "team-a/deployer"));
}

#[tokio::test]
async fn a_tenants_blocks_are_bounded_and_an_administrators_are_not() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let (tenant, block) =
        (rig.tenant("team-a").await, |n: usize| json!({"target": format!("team-a/s{n}"), "block": true}));
    for number in 0..100 {
        rig.brevet.revoke(&tenant, block(number)).await;
    }
    rig.ask(&tenant, "POST /revocations", block(100)).await.says(409, "100 blocks in force");
    rig.ask(&tenant, "POST /revocations", json!({"namespace": "team-a", "reason": "x".repeat(301)}))
        .await
        .says(400, "300 bytes");
    rig.brevet.revoke(&tenant, json!({"namespace": "team-a"})).await;
    rig.brevet.revoke(&rig.admin().await, block(100)).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn tenants_whose_readings_hang_hold_one_connection_and_starve_no_administrator() {
    let rig = Rig::on_postgres(|setup| setup).await;
    let (tenant, admin) = (rig.tenant("team-a").await, rig.admin().await);
    // Of a tenant's readings, only the list of revocations needs this column, which takes longer than a statement may.
    rig.brevet.revoke(&tenant, json!({"namespace": "team-a"})).await;
    rig.sql(
        "ALTER TABLE revocations RENAME TO stored;
        CREATE FUNCTION slowly(text) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN PERFORM pg_sleep(60); RETURN $1; END';
        CREATE VIEW revocations AS SELECT id, kind, scope, name, cluster, effect, link, cutoff, expires_at, created_at, actor,
            slowly(reason) AS reason, tenant, refiles FROM stored;
        CREATE RULE append AS ON INSERT TO revocations DO INSTEAD INSERT INTO stored VALUES (NEW.*)",
    )
    .await;
    let flood = async || join_all((0..100).map(|_| rig.ask(&tenant, "GET /revocations", NONE))).await;
    let meanwhile = async {
        let hanging =
            async || rig.postgres().sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").await;
        until("a reading that hangs", async || hanging().await != "0").await;
        rig.ask(&admin, "GET /tokens", NONE).await.expect(200);
        assert!(["0", "1"].contains(&hanging().await.as_str()));
        rig.brevet.revoke(&admin, json!({"namespace": "team-a"})).await;
    };
    let endless = async {
        loop {
            let answers = flood().await;
            // The database's own words are not for a tenant.
            assert!(
                answers.iter().all(|answer| matches!(answer.status, 429 | 503) && !answer.text.contains("statement"))
            );
        }
    };
    tokio::select! {
        () = meanwhile => {}
        () = endless => {}
    }
    assert!(flood().await.iter().filter(|answer| answer.status == 429).count() > 90);
}
