use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::{digest, signature::KeyPair};
use serde_json::json;

use super::World;
use crate::{
    harness::{assert_contains, claims_of, header_of, idp, run, until},
    server::TARGET,
};

fn kid(token: &str) -> String {
    header_of(token)["kid"].as_str().unwrap().to_owned()
}

pub async fn a_key_outlives_its_tokens_and_a_revoked_one_goes_at_once(mut world: World) {
    let (published, first) = (world.brevet.get("/jwks").await.text, world.token("ci", TARGET).await);
    world.admin("POST", "/keys/rotate").await.expect(200);
    let (published_later, second) = (world.brevet.get("/jwks").await.text, world.token("ci", TARGET).await);
    assert!(kid(&first) != kid(&second) && published.contains(&kid(&second)));
    assert!(world.is_alive(&first).await && world.is_alive(&second).await);

    world.revoke(json!({"key": kid(&second)})).await;
    let (jwks, third) = (world.brevet.get("/jwks").await.text, world.token("ci", TARGET).await);
    assert!(!jwks.contains(&kid(&second)) && published_later.contains(&kid(&third)));
    world.brevet.review("karmada", &second).await.says(200, "its key was revoked");
    assert!(!world.sql("SELECT kid FROM signing_keys").await.contains(&kid(&second)));

    // The rules' 15 minutes, maxStaleness and the margin for clocks make 25.
    for (minutes, is_published) in [(22, true), (4, false)] {
        world.sql(&format!("UPDATE signing_keys SET retired_at = retired_at - {minutes} * 60")).await;
        world.brevet.restart().await;
        assert_eq!(world.brevet.get("/jwks").await.text.contains(&kid(&first)), is_published);
        assert!(world.is_alive(&third).await);
    }
}

pub async fn a_wrong_or_missing_seal_stops_the_start_and_loses_nothing(mut world: World) {
    let (token, keys) = (world.token("ci", TARGET).await, world.sql("SELECT kid FROM signing_keys ORDER BY kid").await);
    world.brevet.process.kill();
    let setup = &world.brevet.setup;
    let (seal, path) = (setup.folder.read("seal.key"), setup.folder.root().join("seal.key"));
    for (content, words) in
        [(seal.replace('M', "N"), "no new keys are made over them"), ("hunter2".to_owned(), "not 32 bytes")]
    {
        setup.folder.write("seal.key", &content);
        let error = run(&mut setup.command(&["serve"])).await.failed();
        assert!(error.contains(words) && !error.contains(content.trim()), "{error}");
    }
    std::fs::remove_file(&path).unwrap();
    assert_contains(&run(&mut setup.command(&["serve"])).await.failed(), "seal.key");
    assert!(!path.exists());

    setup.folder.write("seal.key", format!("\u{feff}# the first key\r\n{}\r\n", seal.trim()));
    world.brevet.restart().await;
    assert!(world.is_alive(&token).await);
    assert_eq!(world.sql("SELECT kid FROM signing_keys ORDER BY kid").await, keys);

    // Only a new SQLite database gets its seal key made.
    let fresh = world
        .brevet
        .setup
        .replica()
        .set("database", "sqlite:fresh.db")
        .set("seal", json!({"file": "made.key"}))
        .start()
        .await;
    for file in ["made.key", "fresh.db"] {
        assert_eq!(std::fs::metadata(fresh.setup.folder.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

pub async fn writing_to_the_database_mints_nothing(world: World) {
    let token = world.token("ci", TARGET).await;
    let public = idp::RSA.public_key().as_ref();
    let planted = hex::encode(&digest::digest(&digest::SHA256, public).as_ref()[..12]);
    let bytes = if world.postgres.is_some() {
        format!("'\\x{}'", hex::encode(public))
    } else {
        format!("x'{}'", hex::encode(public))
    };
    let real = world.sql("SELECT kid FROM signing_keys WHERE algorithm = 'RS256'").await.remove(0);
    let columns =
        format!("'{planted}', algorithm, {bytes}, ciphertext, created_at, active_from, retired_at, longest_ttl");
    world
        .sql(&format!(
            "INSERT INTO signing_keys SELECT {columns} FROM signing_keys WHERE kid = '{real}';
         UPDATE signing_keys SET public_key = {bytes}; UPDATE keys_version SET version = version + 1"
        ))
        .await;
    world.brevet.process.logged("damaged, forged").await;

    for kid in [&planted, &real] {
        let signed = format!(
            "{}.{}",
            idp::encode(format!(r#"{{"alg":"RS256","typ":"JWT","kid":"{kid}"}}"#)),
            idp::encode(claims_of(&token).to_string())
        );
        let signature = idp::rsa_signature(&aws_lc_rs::signature::RSA_PKCS1_SHA256, signed.as_bytes());
        assert!(!world.is_alive(&format!("{signed}.{}", idp::encode(signature))).await);
    }
    assert!(world.is_alive(&token).await && !world.brevet.get("/jwks").await.text.contains(&planted));
}

pub async fn a_newer_schema_is_used_only_if_it_says_that_it_may_be(mut world: World) {
    let token = world.token("ci", TARGET).await;
    world.sql("INSERT INTO migrations VALUES (1000, 'newer', 1); ALTER TABLE revocations ADD COLUMN newer TEXT").await;
    world.brevet.setup.config["maxStaleness"] = "3s".into();
    world.brevet.restart().await;
    world.revoke(json!({"namespace": "other"})).await;
    assert!(world.is_alive(&token).await);

    let unknown = "SELECT max(id) + 1, 'newer', '', 'x', 'kill', 0, 'x' FROM revocations";
    world.sql(&format!("INSERT INTO revocations (id, kind, scope, name, effect, created_at, actor) {unknown}")).await;
    until("the replica to fail closed", async || world.brevet.review("karmada", &token).await.status == 503).await;
    world.brevet.process.kill();
    world.sql("UPDATE migrations SET oldest_reader = 1000 WHERE version = 1000").await;
    assert_contains(&run(&mut world.brevet.setup.command(&["serve"])).await.failed(), "needs a newer Brevet");
}
