//! Each mistake in a member's file is refused, with its file, its line and its fix.

use serde_json::json;

use super::{MAIN, folder_with, on, push};
use crate::harness::{Folder, assert_contains, members::signer};

/// The error of `brevet check`, with the folder's own path left out.
async fn refusal(folder: &Folder) -> String {
    on(folder, &["check"]).await.failed().replace(&folder.path(""), "")
}

#[tokio::test]
async fn a_member_that_could_not_work_or_would_be_unsafe_is_refused() {
    let long = format!("name: {}, mode: push", "a".repeat(49));
    let own_cluster = "Brevet would find the keys of its own cluster";
    for (keys, words) in [
        ("name: a", "the key 'mode' is required"),
        ("name: a, mode: both", "line 3: unknown value 'both': write one of"),
        ("name: a.eu, mode: push", "member 'a.eu': Karmada takes a name"),
        (&long, "Karmada takes a name"),
        ("name: a-impersonator, mode: pull", "would collide"),
        ("name: rbac-generator, mode: pull, jwksFile: a.jwks", "holds every right"),
        ("name: system, mode: pull, jwksFile: a.jwks", "the member's trust 'system': this name is reserved"),
        ("name: corp, mode: pull, jwksFile: a.jwks", "another trust has this name: see 'brevet.yaml', line 4"),
        ("name: karmada, mode: push", "another cluster has this name: see 'brevet.yaml', line 9"),
        ("name: a, mode: pull", own_cluster),
        ("name: a, mode: pull, issuer: 'https://Kubernetes.default.svc:443/'", own_cluster),
        ("name: a, mode: pull, issuer: 'https://kubernetes.default.svc.corp.internal'", own_cluster),
        ("name: a, mode: pull, issuer: a, jwksUri: 'https://kubernetes.default/openid/v1/jwks'", own_cluster),
        ("name: a, mode: pull, issuer: 'http://a.example.com'", "must use https"),
        ("name: a, mode: pull, jwksFile: missing.jwks", "cannot read 'members/missing.jwks'"),
        ("name: a, mode: pull, jwksFile: a.jwks, caFile: ca.crt", "with jwksFile nothing is fetched"),
        ("name: a, mode: pull, jwksFile: a.jwks, subject: ''", "subject is empty"),
        ("name: a, mode: pull, jwksFile: a.jwks, authorizes: true", "authorizes is for a push member"),
        ("name: a, mode: pull, issuer: 'https://idp.example.com'", "its issuer is that of the trust 'corp'"),
        ("name: a, mode: pull, issuer: 'https://idp.example.com', jwksFile: a.jwks", "that of the trust 'corp'"),
        ("name: a, mode: pull, issuer: 'https://sts.example.com'", "Brevet's own"),
        ("name: a, mode: push, jwksFile: a.jwks", "jwksFile is for a pull member"),
        ("name: a, mode: push, auditOnly: true", "the member's cluster 'a': agents and auditOnly need"),
        ("name: a, mode: push, callerTokenFile: missing", "cannot read 'members/missing'"),
        ("name: a, mode: push, karmada: {cluster: karmda}", "no cluster 'karmda'; did you mean 'karmada'?"),
        ("name: a, mode: push, karmada: {cluster: plain}", "a push member needs `karmada.projector`"),
        ("name: a, mode: push, karmada: {projector: {trust: lab, subject: a}}", "the config has no trust 'lab'"),
        ("name: a, mode: pull, jwksFile: a.jwks, karmada: {cluster: plain}", "`agents: true` on the cluster 'plain'"),
        ("name: lab, mode: push", "another member has this name: see 'members/0.yaml', line 2"),
        ("name: a, mode: pull, jwksFile: lab.jwks", "a same key as the trust lab (see the member in 'members/0.yaml'"),
    ] {
        let folder = folder_with(&[
            ("members/0.yaml", "clusters: [{name: plain}]\nmembers: [{name: lab, mode: pull, jwksFile: lab.jwks}]"),
            ("members/lab.jwks", &json!({"keys": [signer(0).jwk()]}).to_string()),
            ("members/a.jwks", &json!({"keys": [signer(1).jwk()]}).to_string()),
            ("members/a.yaml", &format!("members:\n\n  - {{{keys}}}\n")),
        ]);
        let error = refusal(&folder).await;
        assert_contains(&error, words);
        assert!(error.contains("members/a.yaml") && error.contains("line 3"), "{error}");
    }
}

#[tokio::test]
async fn an_entry_of_an_included_file_is_named_with_its_file_and_its_line() {
    let rule =
        |keys: &str| format!("rules:\n  - {{name: ok, trust: corp, targets: [a/b], when: true}}\n  - {{{keys}}}");
    let lab = "members: [{name: lab, mode: pull, issuer: 'https://lab.example.com'}, {name: prod, mode: push}]";
    for (content, words) in [
        (rule("name: r, trust: corp, targets: [a/b], when: 'claims.sub =='"), "line 3: rule 'r': when: not valid CEL"),
        (
            rule("name: admins, trust: corp, targets: [a/b], when: true"),
            "line 3: rule 'admins': another rule has this name: see 'brevet.yaml', line 7",
        ),
        (
            rule("name: prod-push, trust: corp, targets: [a/b], when: true"),
            "line 3: rule 'prod-push': another rule has this name: see the member in 'members/0.yaml', line 1",
        ),
        (
            rule("name: r, trust: lab, targets: [a/b], when: true"),
            "line 3: rule 'r': the trust 'lab' belongs to the member in 'members/0.yaml', line 1",
        ),
        (
            "members:\n- {name: b, mode: pull, issuer: 'https://lab.example.com', jwksUri: 'https://b.example.com'}"
                .into(),
            "line 2: the member's trust 'b': its issuer is that of the trust 'lab'",
        ),
        (
            "tests:\n- {trust: corp, claims: {sub: a}, target: a/b, expect: admins}".into(),
            "line 2: test 1 ('a/b'): expected 'admins'",
        ),
        ("rules: []\ninclude: [more.yaml]".into(), "line 2: only the main file may have `include` and `karmada`"),
        ("rules: []\nkarmada: {cluster: a}".into(), "line 2: only the main file may have `include` and `karmada`"),
        ("rules: []\nlisten: 0.0.0.0:80".into(), "line 2: unknown key 'listen'"),
    ] {
        let folder = folder_with(&[("members/0.yaml", lab), ("members/a.yaml", &content)]);
        assert_contains(&refusal(&folder).await, &format!("'members/a.yaml': {words}"));
    }
    let clash = rule("name: r, trust: corp, targets: [karmada/cluster-prod], when: true");
    let error = refusal(&folder_with(&[("members/0.yaml", lab), ("members/a.yaml", &clash)])).await;
    for words in ["both spell the audience", "the member in 'members/0.yaml', line 1", "'members/a.yaml', line 3"] {
        assert_contains(&error, words);
    }
}

#[tokio::test]
async fn the_control_plane_and_the_projector_are_never_guessed() {
    for (old, new, words) in [
        ("  projector: {trust: host, subject: projector}\n", "", "a push member needs `karmada.projector`"),
        (&MAIN[MAIN.find("karmada:").unwrap()..], "", "set `karmada: {cluster: NAME}`"),
        ("trust: host,", "trust: hots,", "karmada: projector: under `trust`, the config has no trust 'hots'"),
        ("cluster: karmada", "cluster: east", "line 10: karmada: under `clusters`, the config has no cluster"),
    ] {
        let folder = folder_with(&[("brevet.yaml", &MAIN.replace(old, new)), ("members/a.yaml", &push("a"))]);
        assert_contains(&refusal(&folder).await, words);
    }
}

#[tokio::test]
async fn one_run_names_every_broken_file() {
    let error = refusal(&folder_with(&[("members/a.yaml", "members: a"), ("members/b.yaml", "member: []")])).await;
    for words in ["2 problems", "'members/a.yaml': line 1: expected a list", "'members/b.yaml': line 1: unknown key"] {
        assert_contains(&error, words);
    }
}
