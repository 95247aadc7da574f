//! `brevet check` warns of what the threat model leaves to the operator.

use serde_json::{Value, json};

use crate::harness::{Folder, Output, assert_contains, brevet, run};

const GITHUB: &str = "https://token.actions.githubusercontent.com";

async fn check(issuer: &str, rule: Value, more: Value) -> Output {
    let extended = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        base
    };
    let pinned = "claims.sub.startsWith('repo:acme/')";
    let config = json!({
        "issuer": "https://sts.example.com", "seal": {"file": "seal.key"},
        "trust": [{"name": "ci", "issuer": issuer, "audiences": ["brevet"]}],
        "rules": [
            extended(json!({"name": "it", "trust": "ci", "targets": ["a/deployer"], "when": pinned}), rule),
            {"name": "admins", "trust": "ci", "targets": ["brevet/admin"], "when": pinned},
        ],
    });
    let folder = Folder::default();
    let file = folder.write("brevet.yaml", extended(config, more).to_string());
    run(brevet().args(["check", "--skip-files", "--config", &file])).await
}

#[tokio::test]
async fn each_exposure_gets_one_warning_and_its_safe_form_none() {
    let (corp, none) = ("https://idp.example.com", || json!({}));
    let database = |rest: &str| json!({"database": format!("postgres://brevet:hunter2@{rest}")});
    for (issuer, rule, more, words) in [
        (GITHUB, json!({"targets": ["brevet/admin"], "when": true}), none(), "gives brevet/admin to anybody"),
        (GITHUB, json!({"when": "claims.ref == 'refs/heads/main'"}), none(), "such as claims.repository_owner_id"),
        ("https://gitlab.com/", json!({"when": true}), none(), "gitlab.com signs JWTs for all"),
        (corp, json!({"targets": ["brevet/auditor"], "when": true}), none(), "to everybody who has a JWT"),
        (GITHUB, json!({"username": "claims.actor"}), none(), "into `username` with no prefix"),
        (corp, json!({"groups": "claims.groups"}), none(), "into `groups` with no prefix"),
        (corp, json!({"groups": "['a', 'kubeadm:cluster-admins']"}), none(), "gives the name 'kubeadm:cluster-admins'"),
        (corp, json!({"targets": ["brevet/tenant"]}), none(), "with no `namespaces`"),
        (corp, none(), database("db.example.com/brevet"), "sslmode=verify-full"),
        (corp, none(), database("localhost,db.example.com/brevet?sslmode=require"), "sslmode=verify-full"),
        (corp, none(), json!({"listen": "0.0.0.0:8443", "insecureHttp": true}), "set opsListen"),
        (GITHUB, json!({"username": "'github:' + claims.actor"}), none(), ""),
        (corp, json!({"when": true, "groups": "claims.groups.map(g, 'corp:' + g)"}), none(), ""),
        (corp, json!({"when": "claims.sub == 'ci'", "username": "claims.sub"}), none(), ""),
        (corp, json!({"targets": ["brevet/tenant"], "when": true, "namespaces": "claims.groups"}), none(), ""),
        (corp, none(), database("db.example.com/brevet?sslmode=verify-full"), ""),
        (corp, none(), database("127.0.0.1/brevet"), ""),
    ] {
        let said = check(issuer, rule, more).await;
        let is_right = said.stderr.lines().count() == usize::from(!words.is_empty()) && said.stderr.contains(words);
        assert!(is_right && said.code == Some(0) && !said.stderr.contains("hunter2"), "{words}: {said:#?}");
    }
}

#[tokio::test]
async fn a_mistake_in_a_key_of_the_inventory_or_the_roles_is_named() {
    let trust = json!([{"name": "ci", "issuer": GITHUB, "audiences": ["brevet"], "record": vec!["a"; 17]}]);
    for (rule, more, words) in [
        (json!({"namespaces": "claims.groups"}), json!({}), "only for a rule whose targets include brevet/tenant"),
        (json!({}), json!({"inventory": "7d"}), "off, or {keep: 7d}"),
        (json!({}), json!({"inventory": {"kep": "7d"}}), "keep"),
        (json!({}), json!({"inventory": {"maxMiB": 0}}), "at least 1"),
        (json!({}), json!({ "trust": trust }), "up to 16"),
    ] {
        assert_contains(&check(GITHUB, rule, more).await.failed(), words);
    }
}
