//! `brevet token`, run once.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::Desk;
use crate::harness::{assert_contains, brevet, claims_of, run};

#[tokio::test]
async fn the_token_alone_is_printed_and_ttl_shortens_it() {
    let desk = Desk::new().await;
    let printed = run(&mut desk.command("token", &["--from-file", "jwt", "--ttl", "2m"])).await;
    assert_eq!(printed.stderr, "");
    let token = printed.ok();
    assert!(desk.works(&token).await);
    let claims = claims_of(&token);
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 120);
}

#[tokio::test]
async fn the_server_may_come_from_the_environment_and_have_a_path() {
    let desk = Desk::with(|setup| {
        let issuer = format!("{}/sts", setup.config["issuer"].as_str().unwrap());
        setup.set("issuer", issuer)
    })
    .await;
    let mut command = brevet();
    command.env("BREVET_SERVER", format!("{}/", desk.server.url)).env("BREVET_CA_FILE", desk.server.ca_file());
    command.args(["token", "--target", "team-a/deployer", "--from-file", &desk.folder.path("jwt")]);
    assert!(desk.works(&run(&mut command).await.ok()).await);
}

#[tokio::test]
async fn the_file_is_private_unless_told_otherwise_and_has_no_newline() {
    let desk = Desk::new().await;
    for (flags, mode) in [(&[][..], 0o600), (&["--mode", "0640"], 0o640)] {
        assert_eq!(run(desk.command("token", &["--from-file", "jwt", "--out", "out"]).args(flags)).await.ok(), "");
        assert_eq!(fs::metadata(desk.folder.path("out")).unwrap().permissions().mode() & 0o777, mode);
        let token = desk.folder.read("out");
        assert!(token == token.trim() && desk.works(&token).await);
    }
}

#[tokio::test]
async fn a_refusal_names_its_cause_shows_no_jwt_and_keeps_the_old_file() {
    let desk = Desk::new().await;
    desk.folder.write("out", "old");
    for (claims, cause) in [(json!({"exp": 1}), "expired"), (json!({"groups": ["team-b"]}), "refused the target")] {
        desk.folder.write("jwt", desk.idp.jwt(claims));
        let error = run(&mut desk.command("token", &["--from-file", "jwt", "--out", "out"])).await.failed();
        assert_contains(&error, cause);
        assert!(!error.contains("eyJ"), "{error}");
        assert_eq!(desk.folder.read("out"), "old");
    }
}

#[tokio::test]
async fn out_destroys_neither_the_company_jwt_nor_a_link() {
    let desk = Desk::new().await;
    let jwt = desk.folder.read("jwt");
    std::os::unix::fs::symlink("jwt", desk.folder.path("link")).unwrap();
    for (out, words) in [("./jwt", "overwrite the company JWT"), ("link", "a plain file"), ("no/out", "no folder")] {
        assert_contains(&run(&mut desk.command("token", &["--from-file", "jwt", "--out", out])).await.failed(), words);
    }
    assert_eq!(desk.folder.read("link"), jwt);
}

#[tokio::test]
async fn the_company_jwt_is_not_sent_to_a_server_that_the_ca_does_not_vouch_for() {
    let desk = Desk::new().await;
    desk.server.setup.folder.write("ca.crt", crate::harness::Ca::new("other").cert_pem);
    assert_contains(&run(&mut desk.command("token", &["--from-file", "jwt"])).await.failed(), "--ca-file");
}

#[tokio::test]
async fn a_short_retry_after_is_waited_out() {
    let desk = Desk::with(|setup| setup.set("rateLimit", json!({"perSubject": "1/s"}))).await;
    let token = async || run(&mut desk.command("token", &["--from-file", "jwt"])).await.ok();
    let (first, second) = tokio::join!(token(), token());
    assert!(first != second && desk.works(&first).await && desk.works(&second).await);
}
