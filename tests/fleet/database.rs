//! A database that is up, but refuses connections or writes, or has been restored.

use serde_json::json;

use crate::{
    harness::{Answer, Brevet, Ca, Idp, Postgres, Setup, until},
    server::{TARGET, jti},
};

const DISCONNECT: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'brevet'";

async fn revoke(brevet: &Brevet, admin: &str) -> Answer {
    Answer::to(brevet.post("/admin/v1/revocations").bearer_auth(admin).json(&json!({"namespace": "other"}))).await
}

async fn says_when_unready(brevet: &Brevet, cause: &str) {
    brevet.process.logged("listening").await;
    until(cause, async || brevet.get("/readyz").await.text.contains(cause)).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_renewed_ca_of_the_database_is_read_without_a_restart() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let (old, new, setup) = (Ca::new("old"), Ca::new("new"), Setup::new(&idp));
    postgres.serve_tls(&old.server()).await;
    let ca_file = setup.folder.write("database.crt", &old.cert_pem);
    let url = format!("{}?sslmode=verify-full&sslrootcert={ca_file}", postgres.url());
    let brevet = setup.set("database", url).start().await;
    let admin = brevet.admin_token(&idp).await;

    postgres.serve_tls(&new.server()).await;
    postgres.sql(DISCONNECT).await;
    let refusal = revoke(&brevet, &admin).await;
    brevet.setup.folder.write("database.crt", &new.cert_pem);
    revoke(&brevet, &admin).await.expect(201);
    refusal.says(503, "TLS with the database failed");
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_replica_starts_on_a_read_only_database_and_serves_all_that_needs_no_write() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut setup = Setup::new(&idp).set("database", postgres.url());
    setup.config["rules"][0]["targets"] = json!(["*/*"]);
    let (mut brevet, jwt) = (setup.start().await, idp.jwt(json!({"groups": ["team-a", "team-b"]})));
    let (admin, revoked) = (brevet.admin_token(&idp).await, brevet.token(&jwt, TARGET).await);
    brevet.revoke(&admin, json!({"tokenId": jti(&revoked)})).await;
    brevet.token(&jwt, "team-a/x-y").await;
    brevet.process.kill();
    // A rotation is due, and so is the takeover of an audience.
    postgres.sql("UPDATE signing_keys SET active_from = active_from - 200000").await;
    let spelled = json!({"name": "spelled", "trust": "corp", "targets": ["team-a-x/y"], "when": "true"});
    brevet.setup.config["rules"].as_array_mut().unwrap().push(spelled);
    postgres.configure("default_transaction_read_only", "on").await;

    brevet.restart().await;
    assert!(brevet.accepts("karmada", &brevet.token(&jwt, TARGET).await).await);
    assert!(!brevet.accepts("karmada", &revoked).await);
    brevet.exchange(&jwt, "team-b/deployer").await.says(503, "needs the database, which is read-only");
    revoke(&brevet, &admin).await.says(503, "the database is read-only");
    brevet.process.logged("cannot revoke, rotate keys").await;
    assert_eq!(brevet.metric("brevet_database_writable").await, 0.0);

    postgres.configure("default_transaction_read_only", "off").await;
    until("the gauge to rise", async || brevet.metric("brevet_database_writable").await == 1.0).await;
    revoke(&brevet, &admin).await.expect(201);
    brevet.process.audited("key.activated", |_| true).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_refused_connection_is_reported_with_its_cause() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    postgres.sql("CREATE ROLE crowded LOGIN CONNECTION LIMIT 0; CREATE ROLE barred; CREATE ROLE weak LOGIN").await;
    let as_role = |role: &str| postgres.url().replace("brevet@", &format!("{role}@"));
    for (url, cause) in [
        (as_role("crowded"), "the database has too many connections"),
        (as_role("barred"), "refused the connection: role \"barred\" is not permitted to log in"),
        (as_role("weak"), "lacks a privilege (permission denied for schema public)"),
        (format!("{}2", postgres.url()), "refused the connection: database \"postgres2\" does not exist"),
        (format!("{}?sslmode=require", postgres.url()), "server does not support TLS"),
        (Postgres::url_at(crate::harness::free_port()), "Connection refused"),
    ] {
        says_when_unready(&Setup::new(&idp).set("database", url).spawn(), cause).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn while_a_restored_log_is_read_anew_old_and_new_revocations_hold_and_good_tokens_work() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let brevet = Setup::new(&idp).set("database", postgres.url()).start().await;
    let (admin, token) = (brevet.admin_token(&idp).await, async || brevet.token(&idp.jwt(json!({})), TARGET).await);
    let (kept, lost, later, live) = (token().await, token().await, token().await, token().await);
    let first = brevet.revoke(&admin, json!({"tokenId": jti(&kept)})).await["id"].take();
    let last = brevet.revoke(&admin, json!({"tokenId": jti(&lost)})).await["id"].take();
    // The last entry is lost, and earlier ones appear. Each page of them takes a second, so the reading goes on until
    // the test deletes them.
    let restore = format!(
        "DELETE FROM revocations WHERE id = {last};
        INSERT INTO revocations (id, kind, scope, name, effect, created_at, actor)
            SELECT n, 'token', '', n, 'kill', 0, 'x' FROM generate_series(1, 300000) n;
        ALTER TABLE revocations RENAME TO stored;
        CREATE FUNCTION slowly(id bigint) RETURNS bigint LANGUAGE plpgsql STABLE
            AS 'BEGIN IF id % 5000 = 1 AND id < 300000 THEN PERFORM pg_sleep(1); END IF; RETURN NULL; END';
        CREATE VIEW revocations AS SELECT id, kind, scope, name, cluster, effect, coalesce(slowly(id), link) AS link,
            cutoff, expires_at, created_at, actor, reason, tenant, refiles FROM stored;
        CREATE RULE append AS ON INSERT TO revocations DO INSTEAD INSERT INTO stored VALUES (NEW.*);
        ANALYZE stored"
    );
    postgres.sql(&restore).await;
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until("the reading to start", async || postgres.sql(sleepers).await != "0").await;

    brevet.revoke(&admin, json!({"tokenId": jti(&later)})).await;
    let accepted = async || {
        futures_util::future::join_all([&kept, &lost, &later, &live].map(|token| brevet.accepts("karmada", token)))
            .await
    };
    assert_eq!(accepted().await, [false, false, false, true]);
    assert!(brevet.accepts("karmada", &token().await).await);
    assert_eq!(brevet.metric("brevet_mirror_resets_total").await, 0.0);

    // This also takes away the entry that the reading has reached, so it must start again.
    postgres.sql(&format!("DELETE FROM stored WHERE id < {first}")).await;
    brevet.process.audited("mirror.reset", |line| line["lost"] == last).await;
    assert_eq!(accepted().await, [false, true, false, true]);
}
