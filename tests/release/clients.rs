//! Clients and servers are upgraded at different times, so each build's commands must work with the other's server.

use serde_json::{Value, json};

use super::Build;
use crate::harness::{Idp, Setup, assert_contains, claims_of, header_of, run};

#[tokio::test]
#[ignore = "needs the released binary: tests/run"]
async fn the_released_commands_work_with_the_current_server() {
    commands_work(Build::Released, Build::Current).await;
}

#[tokio::test]
#[ignore = "needs the released binary: tests/run"]
async fn the_current_commands_work_with_the_released_server() {
    commands_work(Build::Current, Build::Released).await;
}

async fn commands_work(client: Build, server: Build) {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).run_by(server.program()).start().await;
    let folder = &server.setup.folder;
    folder.write("jwt", idp.jwt(json!({"groups": ["team-a", "platform"]})));
    let call = async |words: &str| run(&mut client.client(&server, words)).await;
    let signed_in = async |words: &str| call(&format!("{words} --from-file jwt")).await;
    let as_json = async |words: &str| serde_json::from_str::<Value>(&signed_in(words).await.ok()).unwrap();
    let review = async || call("review --cluster karmada --token-file token").await;

    let credential = as_json("credential --target team-a/deployer").await;
    assert!(server.accepts("karmada", credential["status"]["token"].as_str().unwrap()).await);
    signed_in("token --target team-a/deployer --ttl 5m --out token").await.ok();
    let claims = claims_of(&folder.read("token"));
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 300);
    assert_contains(&review().await.ok(), "corp:ci");
    assert_contains(&call("revoke --this-token token").await.ok(), claims["jti"].as_str().unwrap());
    assert_contains(&review().await.failed(), "revoked");

    let block = as_json("revoke --target team-a/deployer --block --reason leaked -o json").await;
    assert_contains(&signed_in("token --target team-a/deployer").await.failed(), &block["id"].to_string());
    assert_eq!(as_json("revocations --blocks -o json").await["items"], json!([block]));
    signed_in(&format!("revocations lift {} --reason fixed", block["id"])).await.ok();
    let cutoff = as_json("revoke --trust corp --subject other -o json").await;
    assert!(cutoff["freshFrom"].is_string(), "{cutoff}");
    assert_eq!(as_json("revocations -o json").await["items"].as_array().unwrap().len(), 4);
    assert_contains(&signed_in("audiences").await.ok(), "team-a-deployer");

    let keys = as_json("keys --algorithm ES256 -o json").await;
    let next = keys["items"].as_array().unwrap().iter().find(|key| key["state"] == "next").unwrap();
    signed_in("keys rotate --algorithm ES256").await.ok();
    assert_eq!(header_of(&signed_in("token --target team-a/deployer").await.ok())["kid"], next["kid"]);
    assert_eq!(as_json("doctor --target team-a/deployer --skip cluster -o json").await["ok"], true);

    // This command reads the database and the seal itself.
    let mut offline = client.command();
    folder.write("admin", run(offline.args(["admin-token", "--config", &server.setup.save()])).await.ok());
    assert_contains(&call("revocations --token-file admin").await.ok(), "leaked");
}
