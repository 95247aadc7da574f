//! `dev`, and the commands of an operator.

use std::process::Command;

use serde_json::{Value, json};

use super::{TARGET, jti, start};
use crate::harness::{
    Answer, Brevet, Output, Process, assert_contains, brevet, free_port, idp::LARGE_TOKEN_GROUPS, process::Signal, run,
};

async fn call(server: &Brevet, sign_in: [&str; 2], words: &[&str]) -> Output {
    run(brevet().args(words).args(sign_in).env("BREVET_SERVER", &server.url).env("BREVET_CA_FILE", server.ca_file()))
        .await
}

#[tokio::test]
async fn the_commands_that_dev_prints_exchange_review_and_revoke() {
    let mut dev = Process::spawn(brevet().args(["dev", "--listen", &format!("127.0.0.1:{}", free_port())]));
    crate::harness::until("the commands", async || dev.stdout().contains("Ctrl-C")).await;
    let printed = dev.stdout();
    let commands: Vec<&str> = printed.lines().filter(|line| line.contains(" --server ")).collect();
    let paste = async |step: usize| run(Command::new("sh").args(["-c", commands[step]])).await;
    assert_eq!(commands.len(), 3);
    assert!(printed.starts_with("Brevet is running") && dev.stderr().is_empty(), "{printed}{}", dev.stderr());
    paste(0).await.ok();
    assert_contains(&paste(1).await.ok(), "accepted as corp:ci");
    assert_contains(&paste(2).await.ok(), "revoked target team-a/deployer");
    assert_contains(&paste(1).await.failed(), "its target was revoked");

    dev.signal(Signal::INT);
    assert!(dev.exit().await.success());
    assert_contains(&dev.stdout(), r#""event":"revocation"#);
    assert_contains(dev.stdout().split_once("has stopped").unwrap().1, "brevet init");
    assert!(!std::path::Path::new(commands[0].rsplit(' ').next().unwrap()).parent().unwrap().exists());
    assert_contains(&run(brevet().args(["dev", "--listen", "0.0.0.0:1"])).await.failed(), "loopback only");
}

#[tokio::test]
async fn an_operator_blocks_lists_lifts_and_rotates() {
    let (idp, server) = start(|setup| setup).await;
    let jwt = server.setup.folder.write("jwt", idp.jwt(json!({"sub": "operator", "groups": ["platform"]})) + "\n");
    let call = async |words: &[&str]| call(&server, ["--from-file", &jwt], words).await;
    let token = server.token(&idp.jwt(json!({})), TARGET).await;

    let said =
        call(&["revoke", "--target", "team-a/deployer@karmada", "--block", "--reason", "paged\x1b[2J"]).await.ok();
    assert_contains(&said, "blocked target team-a/deployer at karmada");
    assert!(!server.accepts("karmada", &token).await);
    assert_contains(&call(&["revoke", "--trust", "corp", "--subject", "other"]).await.ok(), "one issued from 20");
    let table = call(&["revocations", "--blocks"]).await.ok();
    assert!(
        table.lines().count() == 2 && table.contains(r"paged\u{1b}[2J") && table.contains("corp:operator"),
        "{table}"
    );
    assert_contains(
        &call(&["revocations", "lift", said.split_whitespace().last().unwrap()]).await.ok(),
        "lifted the block",
    );
    let listed: Value = serde_json::from_str(&call(&["revocations", "-o", "json"]).await.ok()).unwrap();
    assert_eq!(listed["items"].as_array().unwrap().len(), 3);

    assert_eq!(call(&["keys", "rotate", "--algorithm", "es256"]).await.ok().matches("ES256").count(), 3);
    assert_eq!(call(&["keys"]).await.ok().matches("retired").count(), 1);
    let audiences = call(&["audiences"]).await.ok();
    assert!(
        audiences.contains("team-a-deployer   team-a/deployer   first use")
            && audiences.contains("brevet/admin      config"),
        "{audiences}"
    );
    assert_contains(&call(&["revoke", "--token-id", "company-jti"]).await.stderr, "matches no token");
    assert_contains(&call(&["revoke"]).await.failed(), "required");

    let held = server.setup.folder.write("held", server.token(&idp.jwt(json!({})), TARGET).await);
    assert_contains(&call(&["revoke", "--this-token", &held]).await.ok(), "revoked token");
    assert_contains(&call(&["revoke", "--this-token", &held]).await.failed(), "nothing was revoked");
}

#[tokio::test]
async fn an_admin_token_from_the_store_passes_a_block_but_can_be_revoked() {
    let (idp, server) = start(|setup| setup).await;
    let block = server.revoke(&server.admin_token(&idp).await, json!({"namespace": "brevet", "block": true})).await;
    server.exchange(&idp.jwt(json!({"groups": ["platform"]})), "brevet/admin").await.says(400, "blocked");

    let made = run(&mut server.setup.command(&["admin-token", "--as", "on-call"])).await;
    let line: Value = serde_json::from_str(&made.stderr).unwrap();
    let token = made.ok();
    assert_eq!((&line["event"], &line["jti"]), (&json!("admin-token.issued"), &jti(&token)));
    let file = server.setup.folder.write("admin", &token);
    let call = async |words: &[&str]| call(&server, ["--token-file", &file], words).await;
    call(&["revoke", "--namespace", "team-a"]).await.ok();
    server.process.audited("revocation.created", |line| line["by"] == "brevet:admin:on-call").await;
    call(&["revocations", "lift", &block["id"].to_string()]).await.ok();
    server.admin_token(&idp).await;
    call(&["revoke", "--token-id", jti(&token).as_str().unwrap()]).await.ok();
    assert_contains(&call(&["keys"]).await.failed(), "was revoked");

    let elsewhere = server.setup.replica();
    assert_contains(&run(&mut elsewhere.command(&["admin-token"])).await.failed(), "that `brevet serve` has run");
    assert!(!elsewhere.folder.root().join("brevet.db").exists());
}

#[tokio::test]
async fn each_shell_gets_its_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&run(brevet().args(["completions", shell])).await.ok(), "admin-token");
    }
}

#[tokio::test]
async fn a_token_of_nearly_48_kib_works_with_every_command_and_route() {
    let rule = json!({
        "name": "large", "trust": "corp", "targets": ["*/deployer", "brevet/admin"], "when": true,
        "groups": LARGE_TOKEN_GROUPS,
    });
    let (idp, server) = start(|setup| setup.set("rules", json!([rule]))).await;
    let jwt = server.setup.folder.write("jwt", idp.jwt_for_large_token("ci"));
    let sign_in = ["--from-file", &jwt];
    let token = call(&server, sign_in, &["token", "--target", TARGET]).await.ok().trim().to_owned();
    assert!(token.len() > 47 << 10, "{}", token.len());
    let file = server.setup.folder.write("token", &token);

    assert_contains(&call(&server, sign_in, &["credential", "--target", TARGET]).await.ok(), "ExecCredential");
    assert_contains(&call(&server, sign_in, &["keys"]).await.ok(), "current");
    call(&server, sign_in, &["doctor", "--target", TARGET, "--skip", "cluster"]).await.ok();
    call(&server, ["--token-file", &file], &["review", "--cluster", "karmada"]).await.ok();
    let introspection = server.post("/introspect").bearer_auth(&token).form(&[("token", &token)]);
    assert_eq!(Answer::to(introspection).await.expect(200)["active"], true);
    call(&server, ["--this-token", &file], &["revoke"]).await.ok();
    assert!(!server.accepts("karmada", &token).await);
}

#[tokio::test]
async fn json_output_cannot_drive_a_terminal_and_keeps_its_meaning() {
    const HOSTILE: &str = "a\u{9b}2J\u{202e}\u{7f}é🔑";
    let (idp, server) = start(|setup| setup).await;
    let jwt = server.setup.folder.write("jwt", idp.jwt(json!({"sub": "operator", "groups": ["platform"]})));
    for (words, field) in [
        (&["revoke", "--namespace", "team-a", "--reason", HOSTILE, "-o", "json"][..], "/reason"),
        (&["revocations", "-o", "json"], "/items/0/reason"),
    ] {
        let printed = call(&server, ["--from-file", &jwt], words).await.ok();
        assert_contains(&printed, r"a\u009b2J\u202e\u007fé🔑");
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap().pointer(field).unwrap(), HOSTILE);
    }
}
