//! `brevet revoke` in the hands of a tired operator.

use std::{fs::File, process::Command};

use serde_json::json;

use super::rig::{Rig, id};
use crate::harness::{Output, assert_contains, run, tool};

const UUID: &str = "5b8c1c2e-7b0a-4a52-9d55-0f3c1a3f6f10";

async fn with_a_leaked_token() -> (Rig, String) {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let token = rig.brevet.token(&rig.idp.jwt(json!({"sub": UUID, "name": "bob"})), "team-a/deployer").await;
    rig.settle().await;
    (rig, token)
}

/// Runs the command on a terminal, and types `answer`. All that it prints is in `stdout`.
async fn on_a_terminal(rig: &Rig, words: &str, answer: &str) -> Output {
    let inner = rig.command("platform", words);
    let line: Vec<_> =
        [inner.get_program()].into_iter().chain(inner.get_args()).map(|word| format!("'{}'", word.display())).collect();
    let mut script = tool("script");
    script
        .args(["-qec", &line.join(" "), "/dev/null"])
        .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    run(script.stdin(File::open(rig.brevet.setup.folder.write("answer", answer)).unwrap())).await
}

#[tokio::test]
async fn each_slip_is_said_loudly_with_the_name_that_was_meant() {
    let (rig, token) = with_a_leaked_token().await;
    for (slip, meant) in [
        ("--trust corp --subject bob", "did you mean the user name `corp:bob`? brevet revoke --username corp:bob"),
        ("--trust corp --subject bob", &format!("brevet revoke --trust corp --subject {UUID}")),
        ("--username bob", "did you mean the user name `corp:bob`?"),
        ("--target team-a/deploer", "did you mean the target `team-a/deployer`?"),
        ("--namespace taem-a --block", "did you mean the namespace `team-a`?"),
        ("--rule team", "did you mean the rule `teams`?"),
    ] {
        let said = rig.run("platform", &format!("revoke {slip}")).await;
        assert!(said.stderr.contains("NO LIVE TOKEN MATCHES") && said.stderr.contains(meant), "{said:#?}");
        assert_contains(&said.ok(), "it killed no live token");
        assert_contains(&rig.run("platform", &format!("revoke {slip} --require-match -o json")).await.failed(), meant);
    }
    let preview = rig.run("platform", "revoke --username corp:bob --dry-run --require-match").await.ok();
    assert_contains(&preview, "it would kill");
    assert!(rig.works(&token).await);

    let said = rig.run("platform", "revoke --username corp:bob --require-match").await.ok();
    ["1 live token of 1 subject: 1 at karmada", UUID, "team-a/deployer"]
        .iter()
        .for_each(|part| assert_contains(&said, part));
    assert!(!rig.works(&token).await);
    assert_contains(&rig.run("platform", "revoke --username corp:bob").await.stderr, "only 1 token revoked before");
}

#[tokio::test]
#[ignore = "needs script: tests/run"]
async fn a_terminal_is_asked_first_but_only_when_there_is_a_reason() {
    let (rig, token) = with_a_leaked_token().await;
    let entries = async || rig.run("platform", "revocations").await.ok().lines().count() - 1;
    for (words, reason) in [
        ("revoke --namespace taem-a --block", "did you mean the namespace `team-a`?"),
        ("revoke --namespace brevet --block", "locks you out"),
        ("revoke --cluster karmada", "0.1.0"),
    ] {
        for answer in ["n\n", "\n"] {
            let said = on_a_terminal(&rig, words, answer).await;
            assert!(said.code == Some(1) && said.stdout.contains(reason) && said.stdout.contains("[y/N]"), "{said:#?}");
        }
    }
    assert!(entries().await == 0 && rig.works(&token).await);

    assert_contains(&on_a_terminal(&rig, "revoke --username nobody", "y\n").await.ok(), "revoked username nobody");
    for words in ["revoke --username nobody --yes", "revoke --target team-a/deployer"] {
        assert!(!on_a_terminal(&rig, words, "n\n").await.ok().contains("[y/N]"));
    }
    assert!(entries().await == 3 && !rig.works(&token).await);
}

#[tokio::test]
async fn a_leaked_company_jwt_is_answered_with_the_commands_that_find_and_kill_it() {
    let rig = Rig::on_sqlite(|setup| setup).await;
    let jwt = rig.idp.jwt(json!({"sub": "-it's $(touch x)"}));
    let token = rig.brevet.token(&jwt, "team-a/deployer").await;
    rig.settle().await;
    let file = rig.brevet.setup.folder.write("leaked", &jwt);
    let said = rig.run("platform", &format!("revoke --this-token {file}")).await.failed();
    assert!(said.contains("this is a company JWT") && !said.contains("eyJ"), "{said}");

    let paste = async |command: &str| {
        let (line, inner) =
            (said.lines().find_map(|line| line.trim().strip_prefix(command)).unwrap(), rig.command("platform", "-"));
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("\"$0\" {}{line} --from-file platform.jwt", &command["brevet ".len()..])])
            .arg(inner.get_program());
        shell.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        run(shell.current_dir(rig.brevet.setup.folder.root())).await.ok()
    };
    assert_contains(&paste("brevet tokens").await, &id(&token));
    assert_contains(&paste("brevet revoke").await, "1 live token");
    assert!(!rig.works(&token).await && !rig.brevet.setup.folder.root().join("x").exists());
    rig.brevet.exchange(&jwt, "team-a/deployer").await.says(400, "its subject was revoked");
}
