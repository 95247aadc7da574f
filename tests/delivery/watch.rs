//! `brevet token --out F --watch`.

use std::{fs, time::Duration};

use serde_json::json;

use super::Desk;
use crate::harness::{Ca, Process, assert_contains, claims_of, eventually, process::Signal};

#[tokio::test]
async fn the_file_is_renewed_with_the_company_jwt_of_the_moment() {
    let desk = Desk::new().await;
    let mut watcher = watch(&desk, &["--ttl", "4s"]);
    let mut token = next_token(&desk, "").await;
    desk.folder.write("jwt", desk.idp.jwt(json!({"sub": "rotated"})));
    token = next_token(&desk, &token).await;
    token = next_token(&desk, &token).await;
    assert_eq!(claims_of(&token)["sub"], "corp:rotated");
    watcher.signal(Signal::TERM);
    assert!(watcher.exit().await.success());
    assert!(!watcher.stderr().contains("eyJ") && watcher.stdout().is_empty());
}

#[tokio::test]
async fn a_revoked_token_and_a_deleted_file_are_replaced_long_before_half_life() {
    let desk = Desk::new().await;
    let _watcher = watch(&desk, &[]);
    let old = next_token(&desk, "").await;
    desk.revoke(json!({"target": "team-a/deployer"})).await;
    let new = next_token(&desk, &old).await;
    assert!(desk.works(&new).await && !desk.works(&old).await);
    fs::remove_file(desk.folder.path("out")).unwrap();
    assert!(desk.works(&next_token(&desk, &new).await).await);
}

#[tokio::test]
async fn an_outage_keeps_the_old_token_and_a_new_ca_is_picked_up_after_it() {
    let mut desk = Desk::new().await;
    let watcher = watch(&desk, &["--ttl", "12s"]);
    next_token(&desk, "").await;
    desk.server.process.kill();
    watcher.logged("cannot renew the token").await;
    assert_contains(&watcher.stderr(), "; the old token has ");
    let old = desk.folder.read("out");
    assert_eq!(claims_of(&old)["sub"], "corp:ci");

    let (ca, files) = (Ca::new("next"), &desk.server.setup.folder);
    let serving = ca.server();
    for (name, pem) in [("ca.crt", ca.cert_pem), ("tls.crt", serving.cert_pem), ("tls.key", serving.key_pem)] {
        files.write(name, pem);
    }
    let _server = Process::spawn(&mut desk.server.setup.command(&["serve"]));
    next_token(&desk, &old).await;
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let desk = Desk::with(|setup| setup.set("rateLimit", json!({"perSubject": "1/h"}))).await;
    let watcher = watch(&desk, &["--ttl", "2s"]);
    watcher.logged("429").await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(watcher.stderr().matches("cannot renew").count(), 1, "{}", watcher.stderr());
}

fn watch(desk: &Desk, flags: &[&str]) -> Process {
    Process::spawn(desk.command("token", &["--from-file", "jwt", "--out", "out", "--watch"]).args(flags))
}

async fn next_token(desk: &Desk, old: &str) -> String {
    eventually("a new token", async || fs::read_to_string(desk.folder.path("out")).ok().filter(|new| new != old)).await
}
