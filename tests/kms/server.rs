//! Brevet's server on each back end, and moving between them.

use std::{cell::Cell, process::Command};

use ::brevet::infra::seal::{cipher, kms_v2::EncryptResponse};
use base64::prelude::*;
use serde_json::json;

use super::rig::{BackEnd, Holder, Kind, Vault, random_key};
use crate::harness::{Answer, Brevet, Idp, Postgres, Process, Setup, assert_contains, process::Signal, run, until};

const TARGET: &str = "team-a/deployer";

/// One server, its database and its seal.
struct Site {
    idp: Idp,
    postgres: Postgres,
    back_end: BackEnd,
    server: Brevet,
    /// Issued at the start, and good throughout.
    token: String,
}

for_each_back_end!(the_server_seals_its_keys, "needs Postgres: tests/run");

async fn the_server_seals_its_keys(kind: Kind) {
    let (idp, postgres, back_end) = tokio::join!(Idp::start(), Postgres::start(), BackEnd::start(kind));
    let server = start(Setup::new(&idp).set("database", postgres.url()).set("seal", back_end.seal()), &back_end).await;
    let token = server.token(&idp.jwt(json!({})), TARGET).await;
    let mut site = Site { idp, postgres, back_end, server, token };
    if kind == Kind::Plugin {
        a_dump_holds_no_private_key(&site).await;
    }
    a_plugin_on_the_same_key_can_neither_open_nor_forge_the_data_key(&site).await;
    an_outage_stops_no_running_server(&mut site, kind).await;
    an_old_seal_key_can_be_retired(&mut site).await;
}

async fn a_dump_holds_no_private_key(site: &Site) {
    // The plugin that sealed the data key does open it, which gives this test the real secrets to look for.
    let Holder::Plugin(sealer) = &site.back_end.holder else { unreachable!() };
    let stored: EncryptResponse = prost::Message::decode(&only_copy(&site.postgres).await.ciphertext[1..]).unwrap();
    let data_key = cipher::Key::new(*sealer.decrypt(&stored).await.unwrap().first_chunk().unwrap());
    let mut secrets = vec![data_key.to_vec()];
    let rows = site.postgres.sql("SELECT kid, encode(ciphertext, 'hex') FROM signing_keys").await;
    for (kid, ciphertext) in rows.lines().map(|row| row.split_once('|').unwrap()) {
        let context = format!("brevet/signing-key/{kid}");
        let pkcs8 = cipher::decrypt(&data_key, &context, &hex::decode(ciphertext).unwrap()).unwrap();
        // In PKCS #8, a P-256 key's scalar lies at 36, and an RSA key ends with a private number.
        secrets.push(if pkcs8.len() < 200 { &pkcs8[36..68] } else { &pkcs8[pkcs8.len() - 32..] }.to_vec());
        secrets.push(pkcs8.to_vec());
    }
    let dump = site.postgres.dump().await;
    assert!(secrets.len() > 1 && dump.contains(&hex::encode(stored.ciphertext)));
    for secret in secrets {
        assert!(!dump.contains(&hex::encode(&secret)) && !dump.contains(&BASE64_STANDARD_NO_PAD.encode(&secret)));
    }

    let other = BackEnd::start(Kind::Plugin).await;
    let elsewhere = site.server.setup.replica().set("seal", other.seal());
    assert_contains(&run(&mut elsewhere.command(&["serve"])).await.failed(), "is not in");
}

async fn a_plugin_on_the_same_key_can_neither_open_nor_forge_the_data_key(site: &Site) {
    let (plugin, copy) = (site.back_end.plugin().await, only_copy(&site.postgres).await);
    assert_eq!(plugin.key_id().await, copy.key_id);
    assert_contains(&plugin.refusal(&copy).await, "sealed it for another purpose");

    let put = async |ciphertext: &[u8]| {
        site.postgres.sql(&format!("UPDATE data_keys SET ciphertext = '\\x{}'", hex::encode(ciphertext))).await
    };
    put(&plugin.encrypt(&random_key()).await.unwrap().ciphertext).await;
    let replica = site.server.setup.replica();
    let error = run(&mut site.back_end.equip(replica.command(&["serve"]))).await.failed();
    assert_contains(&error, "sealed it for another purpose");
    put(&copy.ciphertext).await;
}

async fn an_outage_stops_no_running_server(site: &mut Site, kind: Kind) {
    site.back_end.go_away();
    let admin = site.server.admin_token(&site.idp).await;
    let rotated = Answer::to(site.server.post("/admin/v1/keys/rotate").bearer_auth(admin).json(&json!({}))).await;
    assert!(rotated.status < 300, "{}", rotated.text);
    site.server.get("/readyz").await.expect(200);
    assert_works(&site.server, &site.idp, &site.token).await;

    // A key file is part of the config, so that one must be there at start.
    if kind == Kind::File {
        return site.back_end.come_back().await;
    }
    let mut latecomer = spawn(site.server.setup.replica(), &site.back_end);
    latecomer.process.logged("the seal is unavailable").await;
    latecomer.get("/readyz").await.expect(503);
    site.back_end.come_back().await;
    latecomer.wait_ready().await;
    assert_works(&latecomer, &site.idp, &site.token).await;
}

async fn an_old_seal_key_can_be_retired(site: &mut Site) {
    let old = only_copy(&site.postgres).await.key_id;
    site.back_end.rotate().await;
    site.server.setup.config["seal"] = site.back_end.seal();
    site.server.setup.save();
    site.server.process.signal(Signal::HUP);
    until("a second copy", async || site.postgres.sql("SELECT count(*) FROM data_keys").await == "2").await;
    let seal = async |verb| run(&mut site.back_end.equip(site.server.setup.command(&["seal", verb]))).await.ok();
    assert_contains(&seal("list").await, &old);
    seal("prune").await;
    assert!(!seal("list").await.contains(&old));

    site.back_end.retire_old_keys().await;
    let fresh = start(site.server.setup.replica(), &site.back_end).await;
    for server in [&site.server, &fresh] {
        assert_works(server, &site.idp, &site.token).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres, Vault and SoftHSM: tests/run"]
async fn moving_through_every_back_end_ends_no_token_and_fails_no_request() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let kinds = [Kind::File, Kind::Vault, Kind::Hsm, Kind::Plugin, Kind::File];
    let mut back_ends = futures_util::future::join_all(kinds.map(BackEnd::start)).await;
    // Every process gets SoftHSM's environment, as every pod gets a vendor's library before a move.
    let hsm = kinds.iter().position(|kind| *kind == Kind::Hsm).unwrap();
    let setup = Setup::new(&idp).set("database", postgres.url()).set("seal", back_ends[0].seal());
    let (mut restarted, reloaded) =
        (start(setup.replica(), &back_ends[hsm]).await, start(setup, &back_ends[hsm]).await);
    let mut tokens = vec![reloaded.token(&idp.jwt(json!({})), TARGET).await];

    let (first, done) = (tokens[0].clone(), Cell::new(false));
    let traffic = until("the moves to end", async || {
        assert_works(&reloaded, &idp, &first).await;
        done.get()
    });
    let moves = async {
        for next in 1..back_ends.len() {
            let (to, equipped) = (&back_ends[next], |command: Command| back_ends[hsm].equip(command));
            run(&mut equipped(restarted.setup.command(&["seal", "add", "--to", &to.config()]))).await.ok();
            assert_eq!(postgres.sql("SELECT count(*) FROM data_keys").await, "2");

            let mut config = reloaded.setup.config.clone();
            config["seal"] = to.seal();
            let reloads = || reloaded.process.audit("config.loaded").len();
            let before = reloads();
            reloaded.setup.folder.write("brevet.yaml", config.to_string());
            until("the reload", async || reloads() > before).await;
            restarted.process.kill();
            restarted = start(restarted.setup.replica().set("seal", to.seal()), &back_ends[hsm]).await;

            run(&mut equipped(restarted.setup.command(&["seal", "prune"]))).await.ok();
            assert_eq!(only_copy(&postgres).await.key_id, to.plugin().await.key_id().await);
            back_ends[next - 1].go_away();
            tokens.push(restarted.token(&idp.jwt(json!({})), TARGET).await);
            for token in &tokens {
                assert!(restarted.accepts("karmada", token).await && reloaded.accepts("karmada", token).await);
            }
        }
        done.set(true);
    };
    tokio::join!(traffic, moves);
}

#[tokio::test]
#[ignore = "needs Vault: tests/run"]
async fn a_wrong_seal_is_fixed_by_a_reload_and_one_that_stops_opening_is_noticed() {
    let (idp, vault) = tokio::join!(Idp::start(), Vault::start());
    let mut server = Setup::new(&idp).set("seal", vault.seal(json!({"mount": "mistyped"}))).spawn();
    server.process.logged("the seal is unavailable").await;
    assert_eq!(server.metric("brevet_seal_up").await, 0.0);
    server.setup.config["seal"] = vault.seal(json!({}));
    server.setup.save();
    server.wait_ready().await;
    assert_eq!(server.metric("brevet_seal_up").await, 1.0);

    let policy = r#"path "transit/hmac/brevet" { capabilities = ["update"] }"#;
    vault.write("sys/policies/acl/brevet", json!({"policy": policy})).await;
    server.process.signal(Signal::HUP);
    until("the gauge to fall", async || server.metric("brevet_seal_up").await == 0.0).await;
}

fn spawn(setup: Setup, back_end: &BackEnd) -> Brevet {
    let process = Process::spawn(&mut back_end.equip(setup.command(&["serve"])));
    setup.attach(process)
}

async fn start(setup: Setup, back_end: &BackEnd) -> Brevet {
    let mut server = spawn(setup, back_end);
    server.wait_ready().await;
    server
}

/// It accepts an earlier token, and one that it issues now.
async fn assert_works(server: &Brevet, idp: &Idp, earlier: &str) {
    let fresh = server.token(&idp.jwt(json!({})), TARGET).await;
    assert!(server.accepts("karmada", earlier).await && server.accepts("karmada", &fresh).await);
}

/// The sealed data key, as one would hand it to a plugin.
async fn only_copy(postgres: &Postgres) -> EncryptResponse {
    let rows = postgres.sql("SELECT seal_key_id, encode(ciphertext, 'hex') FROM data_keys").await;
    assert_eq!(rows.lines().count(), 1, "{rows}");
    let (key_id, ciphertext) = rows.split_once('|').unwrap();
    EncryptResponse { ciphertext: hex::decode(ciphertext).unwrap(), key_id: key_id.to_owned(), ..Default::default() }
}
