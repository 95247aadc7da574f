//! A trust's `login`, and what the server tells of it.

use serde_json::json;

use super::rig::Laptop;
use crate::harness::{Idp, Setup, assert_contains, run};

#[tokio::test]
async fn a_login_that_cannot_work_is_refused_with_the_fix() {
    let idp = Idp::start().await;
    for (login, single_use, words) in [
        (json!({"clientId": "cli"}), false, "add 'cli' to the trust's audiences"),
        (json!({"clientId": "brevet", "consoleClientId": "web"}), false, "add 'web' to the trust's audiences"),
        (json!({"clientId": "brevet"}), true, "cannot be singleUse"),
        (json!({"clientId": "brevet", "scopes": ["openid groups"]}), false, "one word"),
        (json!({"clientId": "brevet", "params": {"redirect_uri": "x"}}), false, "Brevet sets redirect_uri itself"),
        (json!({"clientId": "brevet", "clientSecretFile": "missing"}), false, "clientSecretFile"),
        (json!({"clientID": "brevet"}), false, "did you mean 'clientId'"),
    ] {
        let mut setup = Setup::new(&idp);
        (setup.config["trust"][0]["login"], setup.config["trust"][0]["singleUse"]) = (login, single_use.into());
        assert_contains(&run(&mut setup.command(&["check"])).await.failed(), words);
    }
}

#[tokio::test]
async fn the_server_tells_how_to_sign_in_and_keeps_the_consoles_secret() {
    let (idp, laptop) = (Idp::start().await, Laptop::default());
    let mut server = Setup::new(&idp).start().await;
    let words = ["login", "--server", &server.url.clone(), "--ca-file", &server.ca_file()].map(String::from);
    let log_in = async || run(laptop.brevet(&[]).args(&words)).await.failed();
    assert_contains(&log_in().await, "give a trust in its config `login`");

    server.setup.folder.write("secret", "hunter2");
    server.setup.config["trust"][0]["login"] = json!({"clientId": "brevet", "clientSecretFile": "secret"});
    server.setup.config["trust"][0]["caFile"] = "ca.crt".into();
    server.restart().await;
    let answer = server.get("/login").await;
    assert!(!answer.text.contains("hunter2") && !answer.text.contains("secret"), "{}", answer.text);
    let offer = &answer.expect(200)["logins"][0];
    assert_eq!((&offer["issuer"], &offer["scopes"]), (&json!(idp.url), &json!(["openid", "offline_access"])));
    assert_contains(offer["ca"].as_str().unwrap(), "BEGIN CERTIFICATE");
    assert_contains(&log_in().await, "so people cannot sign in at this issuer");
}
