//! `brevet check` and `brevet explain`.

use serde_json::Value;

use crate::harness::{Folder, Output, assert_contains, brevet, run};

const CONFIG: &str = r#"issuer: https://sts.example.com
rateLimit: off
trust:
  - name: corp
    issuer: https://idp.example.com
    audiences: [brevet]
rules:
  - name: teams
    trust: corp
    targets: ["*/deployer"]
    when: target.namespace in claims.groups
    ttl: 90m
  - {name: admins, trust: corp, targets: [brevet/admin], when: '"platform" in claims.groups'}
clusters:
  - name: karmada
    accepts: ["*/deployer"]
tests:
  - {trust: corp, claims: {sub: ci, groups: [team-a]}, target: team-a/deployer, expect: teams, username: "corp:ci"}
  - {trust: corp, claims: {sub: ci, groups: [team-a]}, target: team-b/deployer, expect: deny}
"#;

async fn on(config: impl AsRef<[u8]>, words: &[&str]) -> Output {
    let folder = Folder::default();
    run(brevet().args(words).args(["--config", &folder.write("brevet.yaml", config)])).await
}

#[tokio::test]
async fn a_config_means_the_same_however_it_is_saved_or_spelled() {
    let explain = ["explain", "--target", "team-a/deployer", "--claims", "{sub: ci, groups: [team-a]}", "-o", "json"];
    let plain = on(CONFIG, &explain).await.ok();
    assert_eq!(serde_json::from_str::<Value>(&plain).unwrap()["ttlSeconds"], 5400);
    let utf16: Vec<u8> = format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CONFIG.replace('\n', "\r\n"),
        format!("\u{feff}{CONFIG}"),
        format!("---\n{CONFIG}\n\n"),
        CONFIG.replace("90m", "1h30m"),
        CONFIG.replace("90m", "5400s"),
        CONFIG.replace("off", "false\nkeys:\ntrustedProxies:\nlisten: localhost:8443"),
        CONFIG.replace("when: target", "when: |\n      // their own\n      target"),
    ];
    for config in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(on(config, &explain).await.ok(), plain);
    }
    assert_eq!(on(CONFIG, &["check"]).await.ok(), "ok: trusts 1, rules 2, clusters 1, tests passed 2\n");
}

#[tokio::test]
async fn each_mistake_is_named_with_its_place_and_its_mend() {
    for (old, new, words) in [
        ("    ttl:", "    tll:", "line 12: unknown key 'tll'; did you mean 'ttl'?"),
        ("trust: corp\n", "trust:\n", "line 9: this key has no value"),
        ("issuer: ", "issuer:\u{a0}", "line 1 holds a no-break space"),
        (CONFIG, "", "the file is empty"),
        ("90m", "900", "line 12: '900' is not a duration"),
        ("90m", "25h", "rule 'teams': ttl must be from 1s to 24h"),
        ("    when: target.namespace in claims.groups\n", "", "'when' is required"),
        ("target.namespace", "target.namespce", "rule 'teams': when: target has no field 'namespce'"),
        ("ttl: 90m", "username: deployer", "Plain text needs quotes"),
        ("ttl: 90m", "audience: '\"aws\"'", "must set username"),
        ("ttl: 90m", "allowSystemNames: [system:masters]", "cannot allow system:masters"),
        ("targets: [\"*/deployer\"]", "targets: [*/deployer]", "starts with * needs quotes"),
        ("targets: [\"*/deployer\"]", "targets: team-a/deployer", "expected a list"),
        ("targets: [\"*/deployer\"]", "targets: [team-a/db, team/a-db]", "both spell the audience team-a-db"),
        ("[brevet/admin]", "[brevet/*]", "must be spelled out"),
        ("[brevet/admin]", "[brevet/admin], audience: '\"a\"', username: '\"a\"'", "cannot set audience"),
        ("accepts: [\"*/deployer\"]", "accepts: [brevet/admin]", "no cluster may accept"),
        ("name: karmada", "name: a-impersonator", "impersonator Secret"),
        ("name: admins", "name: teams", "another rule has this name"),
        ("admins, trust: corp", "admins, trust: crop", "no trust 'crop'; did you mean 'corp'?"),
        ("name: corp", "name: brevet", "reserved"),
        ("[brevet]", "[]", "audiences must name"),
        ("https://idp", "http://idp", "must use https"),
        ("https://idp", "https://sts", "Brevet's own"),
        ("[brevet]", "[brevet]\n    caFile: missing.crt", "caFile: cannot read"),
        ("rateLimit: off", "listen: 0.0.0.0:8443", "in the clear"),
        ("rateLimit: off", "rateLimit: {perSubject: 100}", "is not a rate"),
        ("rateLimit: off", "database: postgres://u:hunter2@db/brevet", "seal: required with Postgres"),
        ("rateLimit: off", "database: postgres://u:hunter2@db:x/brevet", "not a valid Postgres URL"),
        ("rateLimit: off", "redis: mysql://u:hunter2@db", "redis: write it like"),
        ("rateLimit: off", "keys: postgres://u:hunter2@db", "line 2: expected keys and values"),
        ("expect: deny", "expect: teams", "test 2 ('team-b/deployer'): expected 'teams', but no rule matches"),
        ("\"corp:ci\"", "ci", "expected the user name 'ci', but it is 'corp:ci'"),
    ] {
        assert!(CONFIG.contains(old), "{old}");
        let error = on(CONFIG.replacen(old, new, 1), &["check"]).await.failed();
        assert_contains(&error, words);
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert_contains(&on(CONFIG.replace("expect: deny", "expect: teams"), &["serve"]).await.failed(), "test 2");
}

#[tokio::test]
async fn a_mistake_in_a_clusters_settings_hides_none_in_its_targets() {
    let config = CONFIG.replace(r#"accepts: ["*/deployer"]"#, "accepts: [team-a/db, team/a-db]\n    agents: true");
    let error = on(config, &["check"]).await.failed();
    assert_contains(&error, "need `authorizes: true`");
    assert_contains(&error, "both spell the audience team-a-db");
}

#[tokio::test]
async fn check_warns_of_what_is_allowed_but_unwise() {
    assert_eq!(on(CONFIG, &["check"]).await.stderr, "");
    let config = CONFIG.replace("targets: [\"*/deployer\"]", "targets: [\"*/*\", a/b@mars]\n    confine: true");
    let checked = on(config, &["check"]).await;
    for words in ["can spell one audience", "names the cluster mars", "will refuse the confined tokens"] {
        assert_contains(&checked.stderr, words);
    }
    checked.ok();
    let confined = CONFIG.replace("ttl: 90m", "confine: true").replace("accepts:", "authorizes: true\n    accepts:");
    assert_eq!(on(&confined, &["check"]).await.stderr, "");
    let audited = confined.replace("accepts:", "auditOnly: true\n    accepts:");
    assert_contains(&on(audited, &["check"]).await.stderr, "only RBAC limits the confined tokens of the rule teams");
}

#[tokio::test]
async fn explain_says_why_each_rule_was_passed_over() {
    let text = on(CONFIG, &["explain", "--target", "brevet/admin", "--claims", r#"{"sub": "ci"}"#]).await.ok();
    let expected = "denied: no rule matches\n\nRULE     OUTCOME\n\
        teams    its targets do not cover brevet/admin (no wildcard namespace reaches brevet-…)\n\
        admins   `when` failed: 'groups' is missing\n";
    assert_eq!(text, expected);
}

#[tokio::test]
async fn the_manuals_config_passes_its_own_tests() {
    let manual = include_str!("../../docs/configuration.md");
    let config = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_contains(&on(config, &["check", "--skip-files"]).await.ok(), "tests passed 2");
}
