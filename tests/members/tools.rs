//! What `brevet check --print` and `brevet setup` make of a fleet.

use serde_json::{Value, json};

use super::{AGENT_TARGET, MAIN, PROJECTOR, explain, folder_with, on, push, write_pull};
use crate::harness::{Ca, Folder, Output, assert_contains};

fn parsed(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

async fn setup(folder: &Folder, flags: &[&str]) -> Output {
    let (ca, out) = (folder.write("ca.crt", Ca::new("member").cert_pem), folder.path("out"));
    let common = ["setup", "--force", "--out", &out, "--apiserver", "https://127.0.0.1:1", "--apiserver-ca-file", &ca];
    on(folder, &[&common[..], flags].concat()).await
}

#[tokio::test]
async fn the_printed_config_means_the_same_from_another_folder() {
    let team = r#"
members: [{name: "no", mode: push, proxied: false, callerTokenFile: ../caller}]
clusters: [{name: closed, accepts: []}]
rules: [{name: "1e3", trust: corp, targets: ["*/deployer"], when: "has(claims.a)\n && claims.a == null", ttl: 90m}]
tests: [{trust: corp, claims: {sub: ci, a: null}, target: a/deployer, expect: "1e3"}]
"#;
    let settings =
        "rateLimit: {perSubject: 600/m}\ntrustedProxies: [10.0.0.1]\nkeys: {rotateEvery: 1h}\nlisten: '[::1]:1'";
    let main = format!("{MAIN}{settings}");
    let folder = folder_with(&[("brevet.yaml", &main), ("members/team.yaml", team), ("caller", "hunter2")]);
    write_pull(&folder, "lab", 0);
    let printed = on(&folder, &["check", "--print"]).await.ok();
    let elsewhere = folder_with(&[("brevet.yaml", &printed)]);
    assert_eq!(on(&elsewhere, &["check", "--print"]).await.ok(), printed);
    assert_eq!(on(&elsewhere, &["check"]).await.ok(), on(&folder, &["check"]).await.ok());
    for (trust, subject, target) in [("lab", PROJECTOR, AGENT_TARGET), ("host", "projector", "karmada-cluster/no")] {
        let answer = explain(&elsewhere, trust, subject, target).await;
        assert!(answer["allowed"] == true && answer == explain(&folder, trust, subject, target).await, "{answer}");
    }

    let config = parsed(&printed);
    assert!(["include", "members"].iter().all(|key| config.get(key).is_none()), "{printed}");
    let agents = json!(["*/deployer", "karmada-system/karmada-kubeconfig"]);
    let clusters = json!([
        {"name": "karmada", "accepts": agents, "authorizes": true, "agents": true},
        {"name": "closed", "accepts": []},
        {"name": "no", "proxied": false, "callerTokenFile": folder.path("members/../caller")},
    ]);
    assert_eq!(config["clusters"], clusters);
    assert_eq!(config["database"], format!("sqlite:{}", folder.path("brevet.db")));
    assert_eq!(config["seal"], json!({"file": folder.path("seal.key")}));
    assert_eq!(config["rateLimit"], json!({"perSubject": "600/1m"}));
}

#[tokio::test]
async fn the_printed_config_holds_no_password() {
    for (key, written, printed) in [
        ("database", "postgres://u:hunter2@db/a?sslmode=require", "postgres://u@db/a?sslmode=require"),
        ("database", "postgres://db/a?user=u&password=hunter2", "postgres://db/a?user=u"),
        ("redis", "redis://:hunter2@cache:6379/1", "redis://cache:6379/1"),
        ("redis", "redis+unix:///run/redis.sock?pass=hunter2", "redis+unix:///run/redis.sock"),
    ] {
        let folder = folder_with(&[("brevet.yaml", &format!("{MAIN}{key}: '{written}'"))]);
        let output = on(&folder, &["check", "--print", "--skip-files"]).await.ok();
        assert_contains(&output, &format!("# The password in `{key}` is left out"));
        assert!(parsed(&output)[key] == printed && !output.contains("hunter2"), "{output}");
    }
    for odd in ["postgres://u:1/hunter2@db/a", "host=db password=hunter2", "postgres://db/a?password=a#hunter2"] {
        let folder = folder_with(&[("brevet.yaml", &format!("{MAIN}database: '{odd}'"))]);
        let output = on(&folder, &["check", "--print", "--skip-files"]).await;
        assert!(!output.stdout.contains("hunter2") && !output.stderr.contains("hunter2"), "{output:#?}");
    }
}

#[tokio::test]
async fn a_member_stands_for_the_entries_that_setup_proposes() {
    let main = MAIN.replace(r#"["*/deployer"]"#, "[karmada-system/karmada-kubeconfig]");
    for (mode, keys, other_list) in [("push", "", "clusters"), ("pull", ", jwksFile: a.jwks", "trust")] {
        let folder = folder_with(&[("brevet.yaml", &main)]);
        let flags = ["--mode", mode, "--cluster", "a", "--cluster-id", "1"];
        setup(&folder, &flags).await.ok();
        let mut proposed = parsed(&folder.read("out/rules.yaml"));
        if mode == "pull" {
            proposed["trust"][0]["jwksFile"] = folder.path("members/a.jwks").into();
            proposed["trust"][0]["audiences"].as_array_mut().unwrap().push("brevet:a".into());
        }

        folder.write("members/a.yaml", format!("members: [{{name: a, mode: {mode}{keys}}}]"));
        let expanded = parsed(&on(&folder, &["check", "--print", "--skip-files"]).await.ok());
        assert_eq!(expanded["rules"][0], proposed["rules"][0]);
        assert_eq!(expanded[other_list].as_array().unwrap().last(), Some(&proposed[other_list][0]));
        assert!(!setup(&folder, &flags).await.ok().contains("rules.yaml"), "the member needs no more entries");
    }
}

#[tokio::test]
async fn setup_takes_the_projector_from_the_config_or_the_flags_and_never_guesses() {
    let push_member = ["--mode", "push", "--cluster", "a"];
    let folder = folder_with(&[]);
    for (flags, trust, subject) in [
        (&[][..], "host", "projector"),
        (&["--projector-subject", "other"], "host", "other"),
        (&["--trust", "corp"], "corp", PROJECTOR),
    ] {
        setup(&folder, &[&push_member[..], flags].concat()).await.ok();
        let rule = parsed(&folder.read("out/rules.yaml"))["rules"][0].take();
        assert!(rule["trust"] == trust && rule["when"] == format!("claims.sub == \"{subject}\""), "{rule}");
    }
    let elsewhere = setup(&folder, &[&push_member[..], &["--control-plane", "east"]].concat()).await;
    assert_contains(&elsewhere.failed(), "say with --trust");

    let only_people = "issuer: https://sts.example.com\n\
        trust: [{name: corp, issuer: 'https://idp.example.com', audiences: [brevet]}]";
    folder.write("brevet.yaml", only_people);
    assert_contains(&setup(&folder, &push_member).await.failed(), "say with --trust");
}

#[tokio::test]
async fn setup_wires_a_cluster_of_an_included_file_with_its_own_paths() {
    let clusters = "clusters: [{name: east, accepts: [a/b], authorizes: true, callerTokenFile: east.token}]";
    let folder = folder_with(&[("members/east.yaml", clusters), ("members/east.token", "hunter2")]);
    folder.write("members/a.yaml", push("a"));
    write_pull(&folder, "lab", 0);
    setup(&folder, &["--cluster", "east"]).await.ok();
    assert_eq!(folder.read("out/mounted/caller.token").trim(), "hunter2");
    setup(&folder, &["--cluster", "east", "--for", "karmada-operator"]).await.ok();
    let sidecar = parsed(&folder.read("out/mounted/brevet.yaml"));
    assert_eq!(sidecar["clusters"], json!([{"name": "east", "accepts": ["a/b"], "authorizes": true}]));
    assert_eq!(sidecar["trust"][2]["name"], "lab");
}

#[tokio::test]
async fn the_manuals_fleet_loads() {
    let manual = include_str!("../../docs/fleet.md");
    let folder = Folder::default();
    for example in manual.split("```yaml\n# ").skip(1) {
        folder.write(example.lines().next().unwrap(), format!("# {}", example.split("```").next().unwrap()));
    }
    assert_contains(&on(&folder, &["check", "--skip-files"]).await.ok(), "trusts 3, rules 3, clusters 2");
}
