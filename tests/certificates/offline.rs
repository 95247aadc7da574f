//! `check`, `explain` and the flags of `cert`: all that needs no cluster.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};

use super::{
    cases,
    cluster::{BUILT_IN, OWN, REQUESTER, Rules, from_manual},
};
use crate::harness::{Ca, Folder, Output, assert_contains, brevet, run};

async fn check(rules: &Rules) -> Output {
    run(brevet().args(["approver", "check", "--config", &rules.save()])).await
}

/// The verdict and the reason, for a request from [`REQUESTER`] unless the spec names another.
async fn explain(rules: &Rules, mut spec: Value) -> (String, Value) {
    spec.as_object_mut().unwrap().entry("username").or_insert(REQUESTER.into());
    let file = rules.folder.write("csr.json", json!({"spec": spec}).to_string());
    let answer =
        run(brevet().args(["approver", "explain", "--config", &rules.save(), "--csr", &file, "-o", "json"])).await;
    let answer: Value = serde_json::from_str(&answer.ok()).unwrap();
    (answer["verdict"].as_str().unwrap().to_owned(), answer["reason"].clone())
}

#[tokio::test]
async fn a_permissive_rule_still_refuses_all_that_is_unsafe() {
    let rules = Rules::default();
    for (name, spec, reason) in [cases::refused(), cases::unreadable(), cases::unfileable()].concat() {
        assert_eq!(explain(&rules, spec).await, ("denied".to_owned(), json!(reason)), "{name}");
    }
    for (name, spec) in cases::permitted() {
        assert_eq!(explain(&rules, spec).await, ("approved".to_owned(), Value::Null), "{name}");
    }
}

#[tokio::test]
async fn a_pattern_allows_system_names_but_never_system_masters() {
    let rules = Rules::default().set("allowSystemNames", ["system:node:*", "system:m*", "system:karmada:*"]);
    assert_eq!(explain(&rules, cases::named("CN", "system:node:a")).await.0, "approved");
    assert_eq!(explain(&rules, cases::named("O", "system:nodes")).await.1, "SystemName");
    assert_eq!(explain(&rules, cases::named("O", "system:masters")).await.1, "ForbiddenName");
    assert_eq!(explain(&rules, cases::named("CN", "system:karmada:agent:rbac-generator")).await.1, "ForbiddenName");
}

#[tokio::test]
async fn a_requester_with_a_tokens_extras_or_groups_needs_allow_token_requesters() {
    let (strict, lenient) = (Rules::default(), Rules::default().set("allowTokenRequesters", true));
    for spec in [
        cases::with("extra", json!({"brevet.dev/target": ["a/b"]})),
        cases::with("groups", json!(["brevet:namespace:a"])),
    ] {
        assert_eq!(explain(&strict, spec.clone()).await.1, "TokenRequester");
        assert_eq!(explain(&lenient, spec).await.0, "approved");
    }
}

#[tokio::test]
async fn the_first_rule_that_matches_decides_and_a_failing_one_does_not_match() {
    let mut rules = Rules::default();
    let broad = rules.config["rules"][0].clone();
    rules.config["rules"] = json!([broad, broad]);
    let rules = rules.set("name", "narrow").set("maxLifetime", "10m");
    let long = cases::with("expirationSeconds", json!(601));
    assert_eq!(explain(&rules, long.clone()).await.1, "Lifetime");
    assert_eq!(explain(&rules.set("when", "requester.extra['missing'][0] != 'a'"), long).await.0, "approved");
}

#[tokio::test]
async fn a_requester_cannot_get_past_a_strict_rule_by_making_it_costly() {
    let mut rules = Rules::default();
    let broad = rules.config["rules"][0].clone();
    rules.config["rules"] = json!([broad, broad]);
    let when = "requester.groups.all(a, requester.groups.all(b, true))";
    let rules = rules.set("name", "strict").set("maxLifetime", "10m").set("when", when);
    for (groups, reason) in [(2, "Lifetime"), (500, "TooCostly")] {
        let mut long = cases::with("expirationSeconds", json!(601));
        long["groups"] = json!(vec!["group"; groups]);
        assert_eq!(explain(&rules, long).await, ("denied".to_owned(), json!(reason)));
    }
}

#[tokio::test]
async fn a_rule_serves_only_its_signers() {
    let (own, built_in) = (Rules::default().set("signers", [OWN]), Rules::default().set("signers", [BUILT_IN]));
    assert_eq!(explain(&built_in, cases::good()).await, ("denied".to_owned(), json!("NoRule")));
    assert_eq!(explain(&own, cases::with("signerName", json!(BUILT_IN))).await.0, "left alone");
}

#[tokio::test]
async fn the_manuals_configs_are_valid_and_decide_as_it_says() {
    let folder = Rules::default().folder;
    for words in ["name: backup", "name: etcd-clients"] {
        let untidy = format!("\u{feff}{}", from_manual(words).replace('\n', "\r\n"));
        let report = run(brevet().args(["check", "--config", &folder.write("a.yaml", untidy)])).await;
        assert_eq!(report.stderr, "");
        assert_contains(&report.ok(), "is valid");
    }
    let ask = async |name: &str| {
        let flags = ["--username", "system:serviceaccount:db:etcd", "--usage", "server,client", "--dns-name", name];
        run(brevet().args(["approver", "explain", "--config", &folder.path("a.yaml")]).args(flags)).await.ok()
    };
    assert_contains(&ask("Etcd-0.etcd.db.svc.").await, "rule 'etcd': matches\napproved");
    let refused = ask("kubernetes.default.svc").await;
    assert_contains(&refused, "rule 'etcd': `when` is false");
    assert_contains(&refused, "denied (NoRule)");
}

#[tokio::test]
async fn the_manuals_expression_holds_a_pod_to_its_own_name() {
    let when = include_str!("../../docs/certificates.md").lines().find(|line| line.contains("pod-name")).unwrap();
    let config = Rules::default().set("when", when);
    for (pod, verdict) in [("etcd-0", "approved"), ("etcd-1", "denied")] {
        let mut explain = brevet();
        explain.args(["approver", "explain", "--config", &config.save(), "--username", REQUESTER]);
        explain.args(["--extra", &format!("authentication.kubernetes.io/pod-name={pod}")]);
        let answer = run(explain.args(["--usage", "server", "--dns-name", "etcd-0.etcd.db.svc"])).await.ok();
        assert!(answer.lines().last().unwrap().starts_with(verdict), "{answer}");
    }
}

#[tokio::test]
async fn check_names_each_mistake_and_warns_of_open_rules() {
    for (key, value, words) in [
        ("maxLifetme", json!("1h"), "did you mean 'maxLifetime'"),
        ("maxLifetime", json!("5m"), "at least 10m"),
        ("when", json!("request.dnsName == []"), "did you mean 'dnsNames'"),
        ("signers", json!(["brevet.dev/worklod"]), "did you mean 'brevet.dev/workload'"),
        ("usages", json!(["cert sign"]), "digital signature"),
        ("usages", json!(["digital signature"]), "needs 'server auth' or 'client auth'"),
        ("allow", json!([]), "must name something"),
        ("allowSystemNames", json!(["*"]), "must start with 'system:'"),
        ("allowSystemNames", json!(["system:masters"]), "no rule can give"),
    ] {
        assert_contains(&check(&Rules::default().set(key, value)).await.failed(), words);
    }
    let mut reserved = Rules::default();
    reserved.config["signer"]["name"] = BUILT_IN.into();
    assert_contains(&check(&reserved).await.failed(), "cannot be under kubernetes.io");

    let report = check(&Rules::default().set("when", true)).await;
    assert_contains(&report.stderr, "never looks at the requester");
    assert_contains(&report.stderr, "never looks at request.commonName");
    report.ok();
}

#[tokio::test]
async fn skip_files_checks_the_rules_where_the_ca_is_not_at_hand() {
    let rules = Rules::default().set("when", true);
    std::fs::remove_file(rules.folder.path("ca.key")).unwrap();
    assert_contains(&check(&rules).await.failed(), "ca.key");
    let report = run(brevet().args(["check", "--skip-files", "--config", &rules.save()])).await;
    assert_contains(&report.stderr, "never looks at the requester");
    assert_contains(&report.ok(), "a CA that was not read");
}

#[tokio::test]
async fn check_refuses_a_ca_that_cannot_sign() {
    let (rules, key) = (Rules::default(), KeyPair::generate().unwrap());
    rules.folder.write("ca.key", key.serialize_pem());
    let authority = |change: fn(&mut CertificateParams)| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        params.self_signed(&key).unwrap().pem()
    };
    for (pem, words) in [
        (Ca::new("other").cert_pem, "belongs to none"),
        (authority(|it| it.is_ca = IsCa::ExplicitNoCa), "CA:TRUE"),
        (authority(|it| it.key_usages = vec![KeyUsagePurpose::CrlSign]), "keyCertSign"),
        (authority(|it| it.not_after = rcgen::date_time_ymd(2020, 1, 1)), "expired at 2020"),
        (authority(|it| it.not_before = rcgen::date_time_ymd(4000, 1, 1)), "not valid before"),
        (key.serialize_pem(), "holds no PEM certificate"),
    ] {
        rules.folder.write("ca.crt", pem);
        assert_contains(&check(&rules).await.failed(), words);
    }
}

#[tokio::test]
async fn cert_names_bad_flags_and_replaces_no_file_of_someone_elses() {
    let out = Folder::default();
    out.write("tls.key", "mine");
    for (flags, words) in [
        ("--common-name a", "--usage"),
        ("--usage client", "would name nothing"),
        ("--usage client --common-name a --lifetime 9m", "at least 10m"),
        ("--usage server --dns-name https://a", "must be a host name"),
        ("--usage client --common-name a --key-mode 0999", "octal"),
        ("--usage client --common-name a", "was not written by `brevet cert`"),
    ] {
        assert_contains(
            &run(brevet().args(["cert", "--out"]).arg(out.root()).args(flags.split(' '))).await.failed(),
            words,
        );
    }
    assert_eq!(out.read("tls.key"), "mine");
}
