//! Finding tokens.

use serde_json::{Value, json};

use super::rig::{Rig, ask, field_of_each, id};
use crate::harness::{
    Answer, Idp, Postgres, assert_contains, brevet::exchange_form, claims_of, header_of, now, run, tool, until,
};

pub async fn each_filter_finds_its_tokens_and_pages_lose_none(rig: Rig) {
    let odd = "o'brien\" -- %_\\ é";
    let jwt = rig.idp.jwt(json!({"sub": odd, "name": "bob", "run_id": 7, "secret": "no", "jti": null}));
    let first = rig.brevet.token(&jwt, "team-a/deployer").await;
    let second = rig.brevet.token(&jwt, "team-a/app").await;
    let other = rig.token("ci", "team-b/deployer@second").await;
    let revoked = rig.token("ci", "team-b/deployer").await;
    let short = [("expires_in", "1")].into_iter().chain(exchange_form(&jwt, "team-a/deployer"));
    let expired = Answer::to(rig.brevet.post("/token").form(&short.collect::<Vec<_>>())).await.expect(200);
    let (expired, admin) = (expired["access_token"].as_str().unwrap(), rig.admin().await);
    let entry = rig.brevet.revoke(&admin, json!({"tokenId": id(&revoked)})).await;
    until("the expiry", async || now() >= claims_of(expired)["exp"].as_i64().unwrap()).await;
    rig.settle().await;

    let mut item = rig.list(&admin, &format!("tokenId=JTI%3D{}", id(&first))).await["items"][0].take();
    let fingerprint = item["subjectFingerprint"].take();
    let time =
        |name: &str| jiff::Timestamp::from_second(claims_of(&first)[name].as_i64().unwrap()).unwrap().to_string();
    let expected = json!({
        "tokenId": id(&first), "trust": "corp", "subject": odd, "username": "corp:bob", "rule": "teams", "state": "live",
        "groups": ["corp:team-a", "brevet:namespace:team-a"], "target": "team-a/deployer", "cluster": "karmada",
        "address": "127.0.0.1", "issuedAt": time("iat"), "expiresAt": time("exp"), "claims": {"run_id": 7},
        "subjectFingerprint": null, "kid": header_of(&first)["kid"],
    });
    assert_eq!(item, expected);

    let subject = form_urlencoded::byte_serialize(odd.as_bytes()).collect::<String>();
    for (query, tokens) in [
        (format!("subject={subject}"), vec![&*second, &first]),
        (format!("subjectFingerprint={}&state=all", fingerprint.as_str().unwrap()), vec![expired, &second, &first]),
        ("username=corp:bob".into(), vec![&first]),
        ("target=team-a/app".into(), vec![&second]),
        ("target=team-b/deployer@second&state=all".into(), vec![&other]),
        ("namespace=team-b&state=all&since=1h".into(), vec![&revoked, &other]),
        ("cluster=second".into(), vec![&other, &second]),
        ("rule=teams&trust=corp".into(), vec![&other, &first]),
        ("state=revoked".into(), vec![&revoked]),
        ("state=expired".into(), vec![expired]),
        ("trust=other".into(), vec![]),
        ("until=1h&state=all".into(), vec![]),
        ("since=2999-01-01".into(), vec![]),
    ] {
        assert_eq!(rig.ids(&admin, &query).await, tokens.into_iter().map(id).collect::<Vec<_>>(), "{query}");
    }
    assert_eq!(rig.list(&admin, "state=revoked").await["items"][0]["revocation"], entry["id"]);

    let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = rig.list(&admin, &format!("limit=2{after}")).await;
        paged.extend(field_of_each(&page["items"], "tokenId"));
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert!(paged.len() >= 6 && paged == rig.ids(&admin, "").await, "{paged:?}");

    for (query, words) in [
        ("since=yesterday".to_owned(), "is not a time"),
        ("subjet=ci".into(), "unknown field"),
        ("target=team-a".into(), "write namespace/secret"),
        ("subject=a%00b".into(), "control character"),
        ("subjectFingerprint=059b1265".into(), "32 hex digits"),
        ("cursor=x".into(), "cursor must be"),
        (format!("tokenId={first}"), "holds a whole token"),
    ] {
        rig.ask(&admin, &format!("GET /tokens?{query}"), Value::Null).await.says(400, words);
    }
    assert!(!rig.brevet.process.stdout().contains("eyJ"));
}

#[tokio::test]
async fn a_pasted_audit_line_shows_its_token_and_the_others_of_its_company_jwt() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let jwt = rig.idp.jwt(json!({"email": "ci@example.com", "jti": null}));
    let [leaked, sibling] =
        [rig.brevet.token(&jwt, "team-a/deployer").await, rig.brevet.token(&jwt, "team-a/app").await];
    let stranger = rig.brevet.token(&rig.idp.jwt(json!({"run_id": 2, "jti": null})), "team-a/deployer").await;
    rig.settle().await;

    let line =
        json!({"verb": "list", "user": rig.brevet.review("karmada", &leaked).await.expect(200)["status"]["user"]});
    let shown = run(rig.command("platform", "tokens").arg(line.to_string())).await.ok();
    let (token, others) = shown.split_once("same company JWT").unwrap();
    [&id(&leaked), "live", "team-a/deployer", "ci@example.com", "127.0.0.1"]
        .iter()
        .for_each(|part| assert_contains(token, part));
    assert!(
        others.contains(&id(&sibling)) && !others.contains(&id(&leaked)) && !others.contains(&id(&stranger)),
        "{shown}"
    );

    assert_contains(&rig.run("platform", &format!("tokens JTI={:032}", 0)).await.failed(), "has no token");
    assert_contains(&rig.run("platform", "tokens JTI=5b8c-1").await.failed(), "32 lower-case hex digits");
    assert_contains(&rig.run("platform", &format!("tokens {leaked}")).await.failed(), "holds a whole token");
    let cut = rig.run("platform", "tokens --namespace team-a --limit 2").await;
    assert_contains(&cut.stderr, "raise --limit");
    assert_eq!(cut.ok().lines().count(), 3);
}

#[tokio::test]
async fn an_admin_token_from_the_database_is_in_the_inventory() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    until("a record, which a busy machine may not write in time", async || {
        let token = run(&mut rig.brevet.setup.command(&["admin-token", "--as", "night"])).await.ok();
        rig.ids(token.trim(), "username=brevet:admin:night").await.contains(&id(token.trim()))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: tests/run"]
async fn every_replica_finds_a_token_and_a_verifiers_role_reads_no_row() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let grants = include_str!("../../helm/karmada-operator/verifier.sql");
    postgres.sql(grants).await;
    let (_bouncer, port) = postgres.bouncer().await;
    let setup = super::rig::setup(&idp).set("database", postgres.url());
    // A role that is not the tables' owner, but may write them.
    postgres.sql("CREATE ROLE second LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO second").await;
    let others = [Postgres::url_at(port), postgres.url().replace("brevet@", "second@")];
    let others = others.map(|url| setup.replica().set("database", url));
    let mut replicas = vec![setup.start().await];
    for other in others {
        replicas.push(other.start().await);
    }
    for issuer in &replicas {
        let token = issuer.token(&idp.jwt(json!({})), "team-a/deployer").await;
        for reader in &replicas {
            let (admin, request) = (reader.admin_token(&idp).await, format!("GET /tokens?tokenId={}", id(&token)));
            until("the token", async || ask(reader, &admin, &request, Value::Null).await.text.contains(&id(&token)))
                .await;
        }
    }

    // The grants may also be made after the tables.
    postgres.sql(&grants.replace("brevet_verifier", "late_verifier")).await;
    for role in ["brevet_verifier", "late_verifier"] {
        let count = async |table: &str| {
            let url = postgres.url().replace("brevet@", &format!("{role}@"));
            run(tool("psql").args(["-XAtq", "-c", &format!("SELECT count(*) FROM {table}"), &url])).await.ok()
        };
        assert_ne!(count("signing_keys").await.trim(), "0");
        for table in ["token_inventory", "token_inventory_counts", "token_inventory_writers"] {
            assert_ne!(postgres.sql(&format!("SELECT count(*) FROM {table}")).await, "0");
            assert_eq!(count(table).await.trim(), "0", "{role} reads {table}");
        }
    }
    assert!(!postgres.dump().await.contains(".eyJ"));

    // What the manual says of backups by a role that may only read.
    for flag in ["--exclude-table-data=token_inventory*", "--enable-row-security"] {
        let dump = run(tool("pg_dump").args([flag, &postgres.url().replace("brevet@", "brevet_verifier@")])).await.ok();
        assert!(dump.contains("ES256") && !dump.contains("corp:ci"), "{flag}");
    }
}
