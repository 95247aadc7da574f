//! What an auditor gets: the audit line, `brevet access`, and CSV.

use serde_json::{Value, json};

use super::rig::{Rig, field_of_each, id};
use crate::harness::assert_contains;

#[tokio::test]
async fn the_audit_line_of_a_grant_has_the_groups_the_recorded_claims_and_the_fingerprint() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let token = rig.brevet.token(&rig.idp.jwt(json!({"run_id": "7", "phone": "private"})), "team-a/deployer").await;
    let line = rig.brevet.process.audited("exchange.granted", |_| true).await;
    assert_eq!(
        (&line["groups"], &line["claims"]),
        (&json!(["corp:team-a", "brevet:namespace:team-a"]), &json!({"run_id": "7"}))
    );
    rig.settle().await;
    let listed = rig.list(&rig.admin().await, &format!("tokenId={}", id(&token))).await;
    assert_eq!(line["subjectFingerprint"].as_str().unwrap(), listed["items"][0]["subjectFingerprint"]);
}

#[tokio::test]
async fn access_shows_the_rules_that_reach_a_cluster_and_who_got_in() {
    let cloud = json!({"name": "cloud", "trust": "corp", "targets": ["*/*"], "when": false, "audience": "'aws'", "username": "'u'"});
    let elsewhere = json!({"name": "elsewhere", "trust": "corp", "targets": ["*/deployer@second"], "when": false});
    let rig = Rig::on_sqlite(|setup| setup.with("rules", cloud).with("rules", elsewhere)).await;
    for (subject, target) in
        [("a", "team-a/deployer"), ("b", "team-b/deployer"), ("a", "team-a/deployer"), ("c", "team-a/app")]
    {
        rig.token(subject, target).await;
    }
    rig.settle().await;
    let report = async |flags: &str| {
        serde_json::from_str::<Value>(&rig.run("audit", &format!("access -o json --cluster {flags}")).await.ok())
            .unwrap()
    };
    let karmada = report("karmada").await;
    assert_eq!(field_of_each(&karmada["rules"], "name"), ["teams"]);
    assert_eq!(karmada["rules"][0]["groups"], "claims.groups.map(g, 'corp:' + g)");
    assert_eq!(field_of_each(&karmada["holders"], "username"), ["corp:a", "corp:b"]);
    assert_eq!(
        (&karmada["holders"][0]["tokens"], &karmada["holders"][0]["groups"][0]),
        (&json!(2), &json!("corp:team-a"))
    );
    assert_eq!(field_of_each(&report("second").await["rules"], "name"), ["teams", "apps", "elsewhere"]);
    assert_eq!(report("karmada --since 3h --until 2h").await["holders"], json!([]));

    assert_contains(&rig.run("audit", "access --cluster karmada").await.ok(), "target.namespace in claims.groups");
    assert_contains(&rig.run("audit", "access --cluster karmda").await.failed(), "did you mean 'karmada'?");
    assert_contains(&rig.run("audit", "access --cluster karmda -o csv").await.stderr, "did you mean 'karmada'?");
    assert_contains(
        &rig.run("team-a", "access --cluster karmada").await.failed(),
        "cannot sign in as admin or auditor",
    );
}

#[tokio::test]
async fn csv_keeps_users_text_as_text() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    rig.token("=HYPERLINK(\"x\",1);@a", "team-a/deployer").await;
    rig.brevet.revoke(&rig.admin().await, json!({"namespace": "team-b", "reason": "+1,\"b\"\n\x1b[2J"})).await;
    rig.settle().await;
    let subject = "'=HYPERLINK(\"x\",1);'@a";
    for (words, cell) in [
        ("tokens --namespace team-a", subject),
        ("access --cluster karmada", subject),
        ("access --cluster karmada --only rules", "*/deployer"),
        ("revocations", r#"'+1,"b"\n\u{1b}[2J"#),
        ("audiences", "team-a-deployer"),
        ("keys", "ES256"),
    ] {
        let printed = rig.run("audit", &format!("{words} -o csv")).await.ok();
        let rows: Vec<_> = csv::Reader::from_reader(printed.as_bytes()).into_records().map(Result::unwrap).collect();
        assert!(rows.iter().flatten().any(|found| found == cell), "{words}: {printed}");
    }
}
