//! What a revocation says that it kills.

use serde_json::{Value, json};

use super::rig::{Rig, field_of_each, id};
use crate::harness::{Answer, header_of, run};

pub async fn each_kind_counts_what_it_kills_and_a_dry_run_kills_nothing(rig: Rig) {
    let holders =
        [("a", "team-a/deployer"), ("a", "team-a/app"), ("b", "team-a/deployer@second"), ("c", "team-b/deployer")];
    for (selection, dies) in [
        (json!({"username": "corp:a"}), [true, true, false, false]),
        (json!({"target": "team-a/deployer"}), [true, false, true, false]),
        (json!({"namespace": "team-a", "cluster": "second"}), [false, true, true, false]),
        (json!({"cluster": "karmada"}), [true, false, false, true]),
        (json!({"rule": "apps"}), [false, true, false, false]),
        (json!({"trust": "corp", "subject": "b"}), [false, false, true, false]),
    ] {
        let (admin, mut tokens) = (rig.admin().await, Vec::new());
        rig.brevet.revoke(&admin, json!({"rule": "teams"})).await;
        rig.brevet.revoke(&admin, json!({"rule": "apps"})).await;
        for (subject, target) in holders {
            tokens.push(rig.token(subject, target).await);
        }
        rig.settle().await;
        let count = dies.iter().filter(|dies| **dies).count();

        let log = async || rig.ask(&admin, "GET /revocations", Value::Null).await.expect(200);
        let before = log().await;
        let preview = rig.ask(&admin, "POST /revocations?dryRun=true", selection.clone()).await.expect(200);
        assert!(preview["matched"] == count && log().await == before, "{selection}: {preview}");

        let answer = rig.brevet.revoke(&admin, selection.clone()).await;
        assert_eq!((&answer["matched"], &answer["holders"]), (&preview["matched"], &preview["holders"]), "{selection}");
        for (token, dies) in tokens.iter().zip(dies) {
            assert_eq!(rig.works(token).await, !dies, "{selection}");
        }
        let again = rig.brevet.revoke(&admin, selection.clone()).await;
        assert!(again["matched"] == 0 && again["alreadyDead"].as_u64() >= Some(count as u64), "{again}");
    }

    for kind in ["tokenId", "key", "trust"] {
        let token = rig.token("d", "team-c/deployer").await;
        rig.settle().await;
        let admin = rig.admin().await;
        rig.brevet.revoke(&admin, json!({"tokenId": id(&rig.token("d", "team-c/deployer").await)})).await;
        rig.settle().await;
        let name = match kind {
            "tokenId" => id(&token).into(),
            "key" => header_of(&token)["kid"].take(),
            _ => json!("corp"),
        };
        let live = rig.ids(&admin, "limit=1000").await.len();
        let answer = rig.brevet.revoke(&admin, json!({ kind: name })).await;
        assert!(answer["matched"] == if kind == "tokenId" { 1 } else { live } && !rig.works(&token).await, "{answer}");
    }
    assert!(rig.works(&rig.token("d", "team-c/deployer").await).await);
}

#[tokio::test]
async fn a_blocked_trust_cluster_or_rule_gives_no_token_and_the_access_review_knows_it() {
    let mut rig = Rig::on_sqlite(|setup| setup).await;
    let offline = run(&mut rig.brevet.setup.command(&["admin-token"])).await.ok();
    for (kind, name) in [("rule", "apps"), ("cluster", "second"), ("trust", "corp")] {
        let token = rig.token("ci", "team-a/app").await;
        let user = rig.brevet.review("second", &token).await.expect(200)["status"]["user"].take();
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
            "user": user["username"], "groups": user["groups"], "extra": user["extra"], "resourceAttributes": {"verb": "get"},
        }});
        let block = rig.brevet.revoke(offline.trim(), json!({kind: name, "block": true})).await;
        assert_eq!(block["kind"], kind);
        rig.brevet.restart().await;

        let blocked = format!("its {kind} is blocked");
        Answer::to(rig.brevet.post("/clusters/second/subjectaccessreview").json(&review)).await.says(200, &blocked);
        rig.brevet.exchange(&rig.jwt("ci", "team-a"), "team-a/app").await.says(400, &blocked);
        rig.ask(offline.trim(), &format!("DELETE /revocations/{}", block["id"]), Value::Null).await.expect(200);
        assert!(!rig.works(&token).await);
    }
}

#[tokio::test]
async fn a_slip_in_a_request_never_widens_a_revocation_or_turns_a_dry_run_into_one() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let (token, admin) = (rig.token("ci", "team-a/deployer").await, rig.admin().await);
    for (query, body, words) in [
        ("", json!({"trust": "corp", "subject": null}), "subject is null"),
        ("", json!({"cluster": "karmada", "namespace": null}), "namespace is null"),
        ("", json!({"trust": "corp", "subject": ""}), "subject is empty"),
        ("", json!({"trust": "corp", "cluster": "karmada"}), "exactly one of"),
        ("", json!({"rule": "teams", "cluster": "karmada"}), "exactly one of"),
        ("", json!({"cluster": "karmda"}), "did you mean 'karmada'?"),
        ("", json!({"trust": "crop"}), "did you mean 'corp'?"),
        ("", json!({"namespace": "team-a", "dryrun": true}), "did you mean 'dryRun'?"),
        ("?dry_run=true", json!({"namespace": "team-a"}), "unknown field"),
        ("?dryRun=yes", json!({"namespace": "team-a"}), "not valid"),
    ] {
        rig.ask(&admin, &format!("POST /revocations{query}"), body).await.says(400, words);
    }
    rig.ask(&admin, "POST /revocations?dryRun=false", json!({"namespace": "team-a", "dryRun": true})).await.expect(200);
    assert!(rig.works(&token).await);
}

#[tokio::test]
async fn a_preview_names_each_reason_to_think_twice() {
    let projector =
        json!({"name": "push", "trust": "corp", "targets": ["karmada-cluster/*"], "when": "claims.sub == 'projector'"});
    let rig = Rig::on_sqlite(|setup| setup.with("rules", projector)).await;
    rig.token("projector", "karmada-cluster/member1").await;
    rig.token("ci", "team-b/deployer").await;
    for subject in 0..10 {
        rig.token(&format!("ci-{subject}"), "team-a/deployer").await;
    }
    rig.settle().await;
    for (selection, cautions) in [
        (json!({"namespace": "team-b", "block": true}), &[][..]),
        (json!({"username": "corp:operator"}), &[]),
        (json!({"namespace": "team-a"}), &["manySubjects"]),
        (json!({"trust": "corp", "subject": "projector"}), &["karmada"]),
        (json!({"namespace": "karmada-system"}), &["karmada"]),
        (json!({"trust": "corp", "subject": "operator"}), &["locksOut"]),
        (json!({"namespace": "brevet", "block": true}), &["locksOut"]),
        (json!({"trust": "corp", "block": true}), &["karmada", "manySubjects", "locksOut", "olderReplicas"]),
    ] {
        let preview = rig.ask(&rig.admin().await, "POST /revocations?dryRun=true", selection.clone()).await.expect(200);
        assert_eq!(field_of_each(&preview["cautions"], "kind"), cautions, "{selection}");
    }
}
