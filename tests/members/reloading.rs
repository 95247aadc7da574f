//! Included files that appear, change and vanish under a running server.

use std::{fs, io::Write, os::unix::fs::symlink};

use serde_json::json;

use super::{AGENT_TARGET, PROJECTOR, account_token, fleet, folder_with, on, push, write_pull};
use crate::harness::{
    Idp, assert_contains,
    members::{ISSUER, signer},
    until,
};

#[tokio::test]
async fn a_file_counts_when_it_appears_changes_and_vanishes() {
    let idp = Idp::start().await;
    let server = fleet(&idp).start().await;
    let (folder, projector) = (&server.setup.folder, idp.jwt(json!({"sub": "projector"})));
    let has =
        async |name: &str| server.exchange(&projector, &format!("karmada-cluster/{name}@{name}")).await.status == 200;

    // Its folder appears with it.
    let file = folder.write("members/m.yaml", push("a"));
    until("the member", async || has("a").await).await;
    // In place and with the same size, so that the folder shows no change.
    fs::OpenOptions::new().write(true).open(&file).unwrap().write_all(push("b").as_bytes()).unwrap();
    until("the new name", async || has("b").await).await;
    assert!(!has("a").await);
    fs::remove_file(file).unwrap();
    until("the member to be gone", async || !has("b").await).await;

    until("its audit line", async || server.process.audit("config.loaded").len() == 4).await;
    let hashes: Vec<_> = server.process.audit("config.loaded").iter().map(|line| line["config"].clone()).collect();
    assert!(hashes[0] != hashes[1] && hashes[1] != hashes[2] && hashes[3] == hashes[0], "{hashes:?}");
}

#[tokio::test]
async fn a_pull_members_new_keys_count_and_its_token_dies_with_its_file() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    write_pull(&setup.folder, "lab", 0);
    write_pull(&setup.folder, "other", 2);
    let server = setup.start().await;
    let exchange = async |number| server.exchange(&account_token(number, PROJECTOR), AGENT_TARGET).await.status;
    let token = server.token(&account_token(0, PROJECTOR), AGENT_TARGET).await;

    server.setup.folder.write("members/lab.jwks", json!({"keys": [signer(1).jwk()]}).to_string());
    until("the new key", async || exchange(1).await == 200).await;
    assert!(exchange(0).await == 400 && server.accepts("karmada", &token).await);
    fs::remove_file(server.setup.folder.path("members/lab.yaml")).unwrap();
    until("the token to die", async || !server.accepts("karmada", &token).await).await;
    assert_eq!([exchange(1).await, exchange(2).await], [400, 200]);
}

#[tokio::test]
async fn entries_that_become_members_keep_their_tokens_and_a_member_that_leaves_does_not() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    write_pull(&setup.folder, "lab", 0);
    let members = format!("{}  - {{name: prod, mode: push}}\n", setup.folder.read("members/lab.yaml"));
    let by_hand = json!({
        "trust": [{"name": "lab", "issuer": ISSUER, "audiences": ["brevet"], "jwksFile": "lab.jwks"}],
        "clusters": [{"name": "prod"}],
        "rules": [
            {"name": "lab-agent", "trust": "lab", "targets": [AGENT_TARGET], "when": true},
            {"name": "prod-push", "trust": "corp", "targets": ["karmada-cluster/prod"], "when": true},
        ],
    });
    let file = setup.folder.write("members/lab.yaml", by_hand.to_string());
    let accepts = ["karmada-system/karmada-kubeconfig"];
    let karmada = json!({"name": "karmada", "accepts": accepts, "authorizes": true, "agents": true});
    let server = setup.set("clusters", json!([karmada])).start().await;
    let agent = server.token(&account_token(0, PROJECTOR), AGENT_TARGET).await;
    let pushed = server.token(&idp.jwt(json!({"sub": "projector"})), "karmada-cluster/prod").await;

    server.setup.folder.write("members/lab.yaml", members);
    until("the reload", async || server.process.audit("config.loaded").len() == 2).await;
    assert!(server.accepts("karmada", &agent).await && server.accepts("prod", &pushed).await);
    fs::remove_file(file).unwrap();
    until("the cluster to be gone", async || server.review("prod", &pushed).await.status == 404).await;
    assert!(!server.accepts("karmada", &agent).await);
}

/// The member's keys are a pipe, which holds the load up after it has read the member files. The volume is swapped
/// then, so the caller token would come from another version than the file that names it.
#[tokio::test]
async fn a_swap_in_the_middle_of_a_load_never_gives_a_mixture() {
    let old = "members: [{name: lab, mode: pull, jwksFile: ../pipe}, {name: a, mode: push, callerTokenFile: token}]";
    let folder = folder_with(&[
        ("members/..1/m.yaml", old),
        ("members/..1/token", "old"),
        ("members/..2/m.yaml", "members: [{name: a, mode: push, callerTokenFile: token}, {name: b, mode: push}]"),
        ("members/..2/token", "new"),
    ]);
    for (target, link) in [("..1", "..data"), ("..2", "..next"), ("..data/m.yaml", "m.yaml"), ("..data/token", "token")]
    {
        symlink(target, folder.path(&format!("members/{link}"))).unwrap();
    }
    let [pipe, next, data] = ["pipe", "members/..next", "members/..data"].map(|name| folder.path(name));
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let swap = std::thread::spawn(move || {
        let mut keys = fs::OpenOptions::new().write(true).open(pipe).unwrap();
        fs::rename(next, data).unwrap();
        keys.write_all(br#"{"keys": []}"#).unwrap();
    });
    assert_contains(&on(&folder, &["check"]).await.ok(), "trusts 2, rules 3, clusters 3");
    swap.join().unwrap();
}
