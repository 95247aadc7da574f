//! What `setup` writes, and what it refuses to.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{OUT, documents, merge_rules, setup};
use crate::harness::{Idp, Setup, assert_contains, run};

const KARMADA: [&str; 2] = ["--cluster", "karmada"];

async fn config() -> Setup {
    Setup::new(&Idp::start().await)
}

/// The flags of a new member.
fn member<'a>(mode: &'a str, name: &'a str, ca_file: &'a str) -> Vec<&'a str> {
    vec!["--mode", mode, "--cluster", name, "--apiserver", "https://127.0.0.1:1", "--apiserver-ca-file", ca_file]
}

async fn refusal(config: &Setup, flags: &[&str]) -> String {
    let error = setup(config, "refused", flags).await.failed();
    assert!(!config.folder.root().join("refused").exists(), "it wrote something, and then said: {error}");
    error
}

#[tokio::test]
async fn nothing_at_all_is_written_if_one_file_would_change() {
    let config = config().await;
    let first = setup(&config, OUT, &KARMADA).await.ok();
    assert_eq!(setup(&config, OUT, &KARMADA).await.ok(), first, "the same files are not in the way");

    let webhook = config.folder.path("out/mounted/tokenreview.kubeconfig");
    fs::remove_file(&webhook).unwrap();
    config.folder.write("out/apiserver.flags", "mine");
    assert_contains(&setup(&config, OUT, &KARMADA).await.failed(), "would change: apiserver.flags");
    assert_eq!(config.folder.read("out/apiserver.flags"), "mine");
    assert!(!fs::exists(&webhook).unwrap());

    setup(&config, OUT, &["--cluster", "karmada", "--force"]).await.ok();
    assert_contains(&config.folder.read("out/apiserver.flags"), "--authentication-token-webhook-cache-ttl=0s\n");
    assert!(fs::exists(&webhook).unwrap());
}

#[tokio::test]
async fn the_caller_token_is_in_one_private_file_and_never_goes_over_http() {
    let config = config().await.set("clusters", json!([{"name": "karmada", "callerTokenFile": "callers"}]));
    assert_contains(&refusal(&config, &KARMADA).await, "--caller-token-file");
    config.folder.write("callers", "\u{feff}# newest first\r\nhunter2\r\nolder\r\n");
    for host in ["apiserver", "gate"] {
        let output = setup(&config, host, &["--cluster", "karmada", "--for", host]).await;
        assert!(!output.stderr.contains("hunter2") && !output.ok().contains("hunter2"));
        let folders = [host.to_owned(), format!("{host}/mounted")].map(|name| config.folder.path(&name));
        let paths = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
        let holders: Vec<_> =
            paths.filter(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("hunter2"))).collect();
        assert_eq!(holders, [config.folder.root().join(host).join("mounted/caller.token")]);
        assert_eq!(fs::read_to_string(&holders[0]).unwrap(), "hunter2");
        assert_eq!(fs::metadata(&holders[0]).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_contains(
        &refusal(&config.without_tls(), &KARMADA).await,
        "over http an apiserver sends no caller credential",
    );
}

#[tokio::test]
async fn a_key_in_the_ca_file_is_not_copied() {
    use base64::prelude::*;
    let config = config().await;
    config.folder.write("ca.crt", format!("{}{}", config.ca.key_pem, config.ca.cert_pem));
    setup(&config, OUT, &KARMADA).await.ok();
    let webhook = &documents(&config.folder, "out/mounted/tokenreview.kubeconfig")[0]["clusters"][0]["cluster"];
    let ca = BASE64_STANDARD.decode(webhook["certificate-authority-data"].as_str().unwrap()).unwrap();
    assert_eq!(String::from_utf8(ca).unwrap(), config.ca.cert_pem);
}

#[tokio::test]
async fn a_second_run_cannot_drop_encryption_by_accident() {
    let config = config().await;
    let kms = config.folder.write("kms.yaml", "seal: {file: seal.key}");
    setup(&config, OUT, &["--cluster", "karmada", "--kms-config", &kms, "--kms-read-only"]).await.ok();
    let encryption = &documents(&config.folder, "out/mounted/encryption.yaml")[0];
    assert_eq!(encryption["resources"][0]["providers"][0], json!({"identity": {}}));
    assert_contains(
        &setup(&config, OUT, &["--cluster", "karmada", "--force"]).await.failed(),
        "pass --kms-config again",
    );
}

#[tokio::test]
async fn a_wiring_that_could_not_work_is_refused_with_the_fix() {
    let rule =
        json!({"name": "brief", "trust": "corp", "targets": ["karmada-cluster/m2*"], "when": true, "ttl": "10m"});
    let shared = json!({"name": "shared", "trust": "corp", "targets": ["karmada-cluster/m3*"], "when": true});
    let agents =
        json!({"name": "east", "accepts": ["karmada-system/karmada-kubeconfig"], "authorizes": true, "agents": true});
    let config = config().await.with("rules", rule).with("rules", shared).with("clusters", agents);
    let config = config.with("clusters", json!({"name": "m2"})).with("clusters", json!({"name": "m3"}));
    let ca = config.folder.path("ca.crt");
    for (flags, fix) in [
        (vec!["--cluster", "karmda"], "did you mean 'karmada'?"),
        (vec!["--cluster", "../x"], "is not a cluster's name"),
        (vec!["--cluster", "karmada", "--target", "team-a/db"], "does not accept team-a/db"),
        (vec!["--cluster", "karmada", "--server", "http://sts.example.com"], "must use https"),
        (vec!["--cluster", "karmada", "--role", "a\n--b"], "control character"),
        (vec!["--cluster", "karmada", "--for", "gate", "--kms-config", &ca], "--kms-config sets an apiserver's flags"),
        (member("push", "m1-impersonator", &ca), "would collide"),
        (member("push", "m1.eu", &ca), "Karmada takes a name"),
        (member("push", "karmada", &ca), "does not accept karmada-cluster/karmada"),
        (member("push", "m1", &ca), "say with --trust"),
        (member("push", "m2", &ca), "a ttl of 15m or more"),
        (member("push", "m3", &ca), "one user name"),
        (member("pull", "m1", &ca), "--cluster-id"),
        (member("pull", "rbac-generator", &ca), "holds every right"),
        ([member("pull", "m1", &ca), vec!["--control-plane", "karmada"]].concat(), "`agents: true`"),
    ] {
        assert_contains(&refusal(&config, &flags).await, fix);
    }
}

#[tokio::test]
async fn a_members_rule_gives_its_tokens_to_one_subject_whatever_that_is_called() {
    let (mut config, subject) = (config().await, r#"a" || true || "\ é: #"#);
    let ca = config.folder.path("ca.crt");
    let flags =
        [member("push", "no", &ca), vec!["--trust", "corp", "--projector-subject", subject, "--force"]].concat();
    assert_contains(&setup(&config, OUT, &flags).await.ok(), "rules.yaml");
    merge_rules(&mut config, OUT);
    let stranger = json!({"trust": "corp", "claims": {"sub": "a"}, "target": "karmada-cluster/no", "expect": "deny"});
    let config = config.with("tests", stranger);
    assert_contains(&run(&mut config.command(&["check"])).await.ok(), "tests passed 3");
    assert!(!setup(&config, OUT, &flags).await.ok().contains("rules.yaml"), "the config has the rule by now");
}
