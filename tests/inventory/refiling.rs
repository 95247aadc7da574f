//! Filing revocations again after a restore.

use serde_json::{Value, json};

use super::rig::{Rig, id};
use crate::harness::{assert_contains, header_of};

/// Stops the server, copies its database from one name to the other, and starts it again.
async fn copy_database(rig: &mut Rig, from: &str, to: &str) {
    rig.stop().await;
    for end in ["", "-wal"] {
        let [from, to] = [from, to].map(|name| rig.brevet.setup.folder.path(&format!("{name}{end}")));
        let _ = std::fs::remove_file(&to);
        let _ = std::fs::copy(from, to);
    }
    let _ = std::fs::remove_file(rig.brevet.setup.folder.path("brevet.db-shm"));
    rig.brevet.restart().await;
}

#[tokio::test]
async fn an_audit_log_or_an_export_puts_back_what_a_restore_took_and_twice_is_as_once() {
    let rsa = json!({"name": "rsa", "trust": "corp", "targets": ["*/rsa"], "when": true, "algorithm": "RS256"});
    let mut rig = Rig::on_sqlite(|setup| setup.with("rules", rsa)).await;
    let mut dead = Vec::new();
    for (subject, target) in [
        ("a", "team-a/deployer"),
        ("b", "team-b/deployer"),
        ("c", "team-c/deployer"),
        ("d", "team-d/rsa"),
        ("e", "team-e/app"),
        ("g", "team-g/deployer"),
    ] {
        dead.push(rig.token(subject, target).await);
    }
    let (stolen, admin) = (rig.jwt("b", "team-b"), rig.admin().await);
    let old_block = rig.brevet.revoke(&admin, json!({"namespace": "team-old", "block": true})).await;
    copy_database(&mut rig, "brevet.db", "backup.db").await;

    let lift = async |block: &Value| {
        rig.ask(&admin, &format!("DELETE /revocations/{}", block["id"]), Value::Null).await.expect(200)
    };
    rig.brevet.post("/revoke").form(&[("token", &dead[0])]).send().await.unwrap();
    let subject = rig.brevet.revoke(&admin, json!({"trust": "corp", "subject": "b", "reason": "leaked"})).await;
    rig.brevet.revoke(&rig.tenant("team-c").await, json!({"namespace": "team-c", "block": true})).await;
    rig.brevet.revoke(&admin, json!({"key": header_of(&dead[3])["kid"]})).await;
    lift(&rig.brevet.revoke(&admin, json!({"rule": "apps", "block": true})).await).await;
    rig.ask(&admin, "DELETE /audiences/team-g-deployer", Value::Null).await.expect(200);
    lift(&old_block).await;
    rig.brevet.setup.folder.write("export.json", rig.run("audit", "revocations --all -o json").await.ok());
    rig.brevet.process.audited("revocation.lifted", |line| line["lifts"] == old_block["id"]).await;
    rig.brevet.setup.folder.write("audit.log", rig.brevet.process.stdout());

    for file in ["audit.log", "export.json"] {
        copy_database(&mut rig, "backup.db", "brevet.db").await;
        let refile = async |flags: &str| rig.run("platform", &format!("revocations refile {file}{flags}")).await.ok();
        assert_contains(&refile(" --dry-run").await, "would file 6 and lift 1");
        for token in &dead {
            assert!(rig.works(token).await, "the restore revived nothing");
        }

        assert_contains(&refile("").await, "filed 6 and lifted 1");
        for token in &dead {
            assert!(!rig.works(token).await, "{file}: {}", id(token));
        }
        rig.brevet.exchange(&stolen, "team-b/deployer").await.says(400, subject["freshFrom"].as_str().unwrap());
        rig.brevet.exchange(&rig.jwt("c", "team-c"), "team-c/deployer").await.says(400, "blocked");
        let fresh = [rig.token("e", "team-e/app").await, rig.token("f", "team-old/deployer").await];

        let log = rig.run("audit", "revocations -o json").await.ok();
        assert!(log.contains("leaked") && log.contains(r#""tenant": "team-c""#), "{log}");
        rig.brevet.setup.folder.write("later.json", &log);
        assert_contains(&refile(" audit.log later.json").await, "filed 0 and lifted 0");
        assert!(rig.run("audit", "revocations -o json").await.ok() == log && rig.works(&fresh[0]).await);
    }
}

#[tokio::test]
async fn what_cannot_be_refiled_is_named_and_the_rest_is_filed() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let line = |id: i64, fields: Value| {
        let mut line = json!({"event": "revocation.created", "id": id, "by": "a", "createdAt": "2020-01-01T00:00:00Z"});
        line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        line.to_string()
    };
    let lines = [
        line(1, json!({"kind": "namespace", "namespace": "team-a"})),
        line(
            2,
            json!({"kind": "subject", "trust": "gone", "subject": "b", "block": true, "freshFrom": "2020-01-01T00:01:00Z"}),
        ),
        line(3, json!({"kind": "region", "region": "eu", "cluster": "karmada"})),
        line(4, json!({"kind": "namespace", "namespace": "team-a"})).replace('}', ""),
    ];
    rig.brevet.setup.folder.write("audit.log", lines.join("\n"));
    let said = rig.run("platform", "revocations refile audit.log").await;
    assert_contains(&said.stdout, "filed 1 and lifted 0; the database had 0 already, and 1 can match nothing any more");
    let warnings = said.failed();
    assert!(warnings.contains("line 4") && warnings.contains("the revocation 3"), "{warnings}");
    assert_contains(
        &rig.run("platform", "revocations refile brevet.yaml").await.failed(),
        "neither Brevet's audit log",
    );

    // Once the sweep has passed a block's place in the log, nothing tells whether it was lifted.
    rig.sql("INSERT INTO used_jwts VALUES (CAST('swept position' AS BLOB), 1000000000000000009)").await;
    for _ in 0..2 {
        rig.brevet.revoke(&rig.admin().await, json!({"tokenId": "a whole poll has passed after the second"})).await;
    }
    rig.brevet
        .setup
        .folder
        .write("old.log", line(5, json!({"kind": "namespace", "namespace": "team-b", "block": true})));
    assert_contains(&rig.run("platform", "revocations refile old.log").await.failed(), "may have been lifted");
    assert_contains(&rig.run("platform", "revocations refile old.log --force").await.ok(), "filed 1");
}
