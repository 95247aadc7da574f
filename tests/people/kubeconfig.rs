//! `brevet kubeconfig`, with real kubectl as the reader.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::rig::Laptop;
use crate::harness::{assert_contains, run, tool};

const WORDS: [&str; 7] = [
    "kubeconfig",
    "--server",
    "https://127.0.0.1:1/",
    "--target",
    "team-a/deployer",
    "--apiserver",
    "https://127.0.0.1:2",
];
const THEIRS: &str = r#"
apiVersion: v1
kind: Config
current-context: "007"
preferences: {}
clusters: [{name: "no", cluster: {server: "https://127.0.0.1:3", extensions: [{name: x, extension: {a: 1}}]}}]
users: [{name: admin, user: {token: "1e5"}}]
contexts: [{name: "007", context: {cluster: "no", user: admin}}]
"#;

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn a_merge_adds_one_context_and_leaves_the_rest_as_it_was() {
    let laptop = Laptop::default();
    let view = async |file: &str| -> Value {
        let words = ["config", "view", "--raw", "-o", "json", "--kubeconfig", file];
        serde_json::from_str(&run(laptop.at_home(tool("kubectl")).args(words)).await.ok()).unwrap()
    };
    let printed = laptop.run(&WORDS).await;
    assert_contains(&printed.stderr, "brevet login --server https://127.0.0.1:1`");
    let ours = view(&laptop.home.write("printed", printed.ok())).await;
    assert_eq!(ours["contexts"][0]["context"]["namespace"], "team-a");

    let (real, link) = (laptop.home.write("real", THEIRS), laptop.home.path("link"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let before = view(&real).await;
    let merge = async |more: &[&str]| {
        run(laptop.brevet(&WORDS).arg("--merge").args(more).env("KUBECONFIG", format!("missing:{link}"))).await
    };
    assert_contains(&merge(&["--context", "007"]).await.failed(), "a context '007' that Brevet did not write");
    assert_eq!(laptop.home.read("real"), THEIRS);
    for _ in 0..2 {
        merge(&[]).await.ok();
    }
    let after = view(&real).await;
    for list in ["clusters", "users", "contexts"] {
        let entries = after[list].as_array().unwrap();
        assert!(
            entries.len() == 2 && entries.contains(&before[list][0]) && entries.contains(&ours[list][0]),
            "{after}"
        );
    }
    assert_eq!(after["current-context"], json!("team-a/deployer"));
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);

    laptop.home.write("link.lock", "");
    assert_contains(&merge(&[]).await.failed(), "another program is writing it");
    let other = laptop.home.write("pod.yaml", "kind: Pod");
    assert_contains(&merge(&["--kubeconfig", &other]).await.failed(), "it is not a kubeconfig");
}
