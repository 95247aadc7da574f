//! Revoking a person's subject, which no silent refresh may undo.

use std::fs::File;

use serde_json::json;

use super::{
    browser::Browser,
    rig::{Company, Laptop, address},
};
use crate::harness::{Answer, Idp, Process, Setup, assert_contains, brevet, claims_of, now, run, tool};

const TOKEN: [&str; 3] = ["token", "--target", "team-a/deployer"];
const ON_A_TERMINAL: &str = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

#[tokio::test]
#[ignore = "needs oidc-provider and Chromium: tests/run"]
async fn a_revoked_person_must_sign_in_again_and_only_a_terminal_is_asked_to() {
    let (company, browser) = tokio::join!(Company::start(|setup| setup), Browser::start());
    let laptop = Laptop::default();
    laptop.log_in(&company.brevet, &browser, "ada").await;
    company.revoke_person("ada").await;

    // The IdP still refreshes, and the new ID token has a new iat.
    laptop.let_minutes_pass(61);
    let refusal = laptop.run(&TOKEN).await.failed();
    assert_eq!(company.refreshes(), [1, 0]);
    assert_contains(&refusal, "was revoked, and must sign in again at the IdP");
    assert_contains(&refusal, "run `brevet login --server");

    let on_a_terminal = |answer: &str| {
        let mut command = laptop.at_home(tool("python3"));
        command.args(["-c", ON_A_TERMINAL]).arg(brevet().get_program()).args(TOKEN).args(["--out", "token"]);
        Process::spawn(command.stdin(File::open(laptop.home.write("answer", answer)).unwrap()))
    };
    let mut declined = on_a_terminal("n\n");
    assert!(!declined.exit().await.success());
    assert_contains(&declined.stdout(), "Sign in again now?");

    // The browser still has its session at the IdP, which must not do.
    let mut agreed = on_a_terminal("y\n");
    browser.open(&address(|| agreed.stdout(), 0).await).await;
    assert!(browser.sign_in("ada").await);
    assert!(agreed.exit().await.success(), "{}", agreed.stdout());
    assert!(company.brevet.accepts("karmada", &laptop.home.read("token")).await);

    // A login that does not know of the revocation finds out, and goes round once more.
    company.revoke_person("ada").await;
    let mut login = laptop.start_login(&company.brevet, "--browser");
    for (round, asks_for_the_password) in [false, true].into_iter().enumerate() {
        browser.open(&address(|| login.stderr(), round).await).await;
        assert_eq!(browser.sign_in("ada").await, asks_for_the_password);
    }
    assert!(login.exit().await.success(), "{}", login.stderr());
    laptop.run(&TOKEN).await.ok();
}

#[tokio::test]
async fn the_time_of_the_sign_in_counts_only_for_a_trust_with_a_login() {
    let idp = Idp::start().await;
    let logins = [json!(null), json!({"clientId": "brevet"}), json!({"clientId": "brevet", "requireAuthTime": true})];
    for (login, statuses) in logins.into_iter().zip([[200, 200, 200], [400, 200, 200], [400, 200, 400]]) {
        let mut setup = Setup::new(&idp);
        setup.config["trust"][0]["login"] = login;
        setup.config["trust"][0]["clockSkew"] = "10m".into();
        let server = setup.start().await;
        let operator = idp.jwt(json!({"sub": "operator", "groups": ["platform"], "auth_time": now()}));
        let admin = server.token(&operator, "brevet/admin").await;
        let entry = server.revoke(&admin, json!({"trust": "corp", "subject": "ci"})).await;
        let later = entry["freshFrom"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        crate::harness::until("a later iat to be within clockSkew", async || now() + 600 >= later).await;
        for (signed_in, status) in [json!(later - 1), json!(later), json!(null)].into_iter().zip(statuses) {
            let jwt = idp.jwt(json!({"iat": later, "auth_time": signed_in}));
            server.exchange(&jwt, "team-a/deployer").await.expect(status);
            let question = json!({"trust": "corp", "claims": claims_of(&jwt), "target": "team-a/deployer"});
            let explained = Answer::to(server.post("/admin/v1/explain").bearer_auth(&admin).json(&question)).await;
            assert!(signed_in.is_null() || explained.expect(200)["allowed"] == (status == 200), "{question}");
        }
        let file = server.setup.folder.write("admin", &admin);
        for (more, is_unsure) in [("--yes", statuses == [400, 200, 200]), ("--block", false)] {
            let mut revoke = brevet();
            revoke.args(["revoke", "--trust", "corp", "--subject", "bob", more, "--token-file", &file]);
            let said = run(revoke.args(["--server", &server.url, "--ca-file", &server.ca_file()])).await;
            assert_eq!((said.code, said.stderr.contains("only --block holds")), (Some(0), is_unsure), "{said:?}");
        }
        // A sign-in that is dated ahead does not make an old JWT new.
        let old = idp.jwt(json!({"iat": later - 1, "auth_time": later}));
        server.exchange(&old, "team-a/deployer").await.says(400, "revoked");
        // A person with no role learns of it too.
        server
            .exchange(&old, "brevet/admin")
            .await
            .says(400, if statuses[0] == 400 { "sign in again" } else { "policy" });
    }
}
