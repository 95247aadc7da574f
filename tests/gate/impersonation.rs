//! A caller's own `Impersonate-*` headers.

use base64::prelude::*;
use serde_json::{Value, json};

use super::rig::{GATE_USER, Gate, IMPERSONATOR, Rig, credential_id};
use crate::harness::{Answer, Process, assert_contains, brevet, eventually, http_client, run, until};

type Headers<'a> = &'a [(&'a str, &'a str)];

async fn whoami(gate: &Gate, http: &reqwest::Client, token: &str, headers: Headers<'_>) -> Answer {
    let request = headers.iter().fold(gate.whoami(http), |request, (name, value)| request.header(*name, *value));
    Answer::to(request.bearer_auth(token)).await
}

/// Lets a user impersonate what the rules name, in one namespace or everywhere.
async fn grant(rig: &Rig, name: &str, user: &str, namespace: Option<&str>, rules: Value) {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    rig.admin("POST", &format!("{rbac}/clusterroles"), json!({"metadata": {"name": name}, "rules": rules})).await;
    let binding = json!({
        "metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": user}],
    });
    let path = namespace.map_or("clusterrolebindings".to_owned(), |name| format!("namespaces/{name}/rolebindings"));
    rig.admin("POST", &format!("{rbac}/{path}"), binding).await;
}

fn may(group: &str, resource: &str, names: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": ["impersonate"]})
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_caller_without_the_right_cannot_impersonate_by_any_spelling() {
    let (rig, gate) = &Rig::with_gate().await;
    let token = rig.sts.token("plain").await;
    let title_case = http_client(Some(&gate.ca.cert_pem)).http1_only().http1_title_case_headers().build().unwrap();
    let (user, group) = ("impersonate-user", "impersonate-group");
    let refused: &[(u16, Headers)] = &[
        (403, &[(user, "admin")]),
        (403, &[(user, GATE_USER)]),
        (403, &[(user, "system:anonymous")]),
        (403, &[(user, "corp:plain"), (group, "system:masters")]),
        (400, &[(user, "corp:plain"), (user, "admin")]),
        (400, &[(user, ""), (user, "admin")]),
        (400, &[(user, ""), (group, "system:masters")]),
        (400, &[(group, "system:masters")]),
        (400, &[("impersonate-uid", "1")]),
        (400, &[("impersonate-extra-brevet.dev%2ftarget", "team-b/deployer")]),
    ];
    let ignored: &[Headers] = &[
        &[(user, "")],
        &[("impersonate_user", "admin"), ("impersonate_group", "system:masters"), ("impersonate-users", "admin")],
        &[("x-remote-user", "admin"), ("x-remote-group", "system:masters")],
        &[("connection", "impersonate-user, Impersonate-Group, authorization")],
    ];
    let myself = whoami(gate, &gate.http2, &token, &[]).await.expect(201)["status"].take();
    assert_eq!(myself["userInfo"]["username"], "corp:plain");
    for http in [&gate.http1, &title_case, &gate.http2] {
        for (status, headers) in refused {
            let answer = whoami(gate, http, &token, headers).await;
            assert_eq!((answer.status, answer.text.contains("brevet gate: ")), (*status, true), "{headers:?}");
        }
    }
    for http in [&gate.http1, &title_case] {
        for headers in ignored {
            assert_eq!(whoami(gate, http, &token, headers).await.expect(201)["status"], myself, "{headers:?}");
        }
    }
    let refusal =
        run(gate.kubectl(rig, json!({"token": token})).args(["get", "--raw=/api", "--as=admin"])).await.failed();
    assert_contains(&refusal, "'corp:plain' cannot impersonate 'admin'");
    gate.process
        .audited("gate.refused", |line| line["username"] == "corp:plain" && line["as"]["username"] == "admin")
        .await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn each_part_of_an_identity_needs_its_own_right() {
    let (rig, gate) = &Rig::with_gate().await;
    let authentication = "authentication.k8s.io";
    let rules = json!([
        may("", "users", &["alice", "system:serviceaccount:team-b:default"]),
        may("", "groups", &["devs", "ops"]),
        may(authentication, "uids", &["7"]),
        may(authentication, "userextras/brevet.dev/trust", &["lab"]),
        may(authentication, "userextras/brevet.dev/impersonator", &[]),
    ]);
    grant(rig, "support", "corp:support", None, rules).await;
    grant(rig, "support-accounts", "corp:support", Some("team-a"), json!([may("", "serviceaccounts", &[])])).await;
    let token = rig.sts.token("support").await;
    let ask = async |headers: Headers<'_>| whoami(gate, &gate.http2, &token, headers).await;

    let (user, group, trust) = ("impersonate-user", "impersonate-group", "impersonate-extra-brevet.dev%2F%74rust");
    let allowed = [(user, "alice"), (group, "devs"), (group, "ops"), ("impersonate-uid", "7"), (trust, "lab")];
    let account = [(user, "system:serviceaccount:team-a:default")];
    until("the grants", async || ask(&allowed).await.status == 201 && ask(&account).await.status == 201).await;
    let alice = json!({
        "username": "alice", "uid": "7", "groups": ["devs", "ops", "system:authenticated"],
        "extra": {
            "brevet.dev/trust": ["lab"], "brevet.dev/impersonator": ["corp:support"],
            "brevet.dev/impersonator-credential-id": [credential_id(&token)],
        },
    });
    assert_eq!(ask(&allowed).await.json["status"]["userInfo"], alice);
    let implied = json!(["system:serviceaccounts", "system:serviceaccounts:team-a", "system:authenticated"]);
    assert_eq!(ask(&account).await.json["status"]["userInfo"]["groups"], implied);

    for one_more in [
        (group, "system:masters"),
        (group, "devs,system:masters"),
        (group, ""),
        (trust, "corp"),
        ("impersonate-extra-brevet.dev%2ftrust", "corp"),
        ("impersonate-extra-brevet.dev%2ftarget", "lab"),
    ] {
        ask(&[&allowed[..], &[one_more]].concat()).await.says(403, "'corp:support' cannot impersonate");
    }
    ask(&[(user, "alice"), ("impersonate-uid", "8")]).await.says(403, "'8' of the resource 'uids'");
    // A right over the user of this name is none over the service account.
    ask(&[(user, "system:serviceaccount:team-b:default")]).await.says(403, "'serviceaccounts' in the namespace team-b");
    ask(&[(user, "system:serviceaccount:team-a:Not_Valid")]).await.says(403, "of the resource 'users'");
    ask(&[(user, "alice"), ("impersonate-extra-brevet.dev%2f%69mpersonator", "bob")]).await.says(403, "only the gate");

    rig.admin("DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/support", json!({})).await;
    until("the right to be gone", async || ask(&allowed).await.status == 403).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl: tests/run"]
async fn a_projected_impersonator_token_works_as_karmada_uses_it() {
    let (rig, gate) = &Rig::with_gate().await;
    let secrets = "/api/v1/namespaces/karmada-cluster/secrets";
    let metadata = json!({"name": "member1-impersonator", "labels": {"brevet.dev/token": "true"}});
    rig.admin("POST", "/api/v1/namespaces", json!({"metadata": {"name": "karmada-cluster"}})).await;
    rig.admin("POST", secrets, json!({"metadata": metadata})).await;
    grant(rig, "karmada", IMPERSONATOR, None, json!([may("", "users", &["bob"]), may("", "groups", &["sre"])])).await;
    let (sts, jwt) = (&rig.sts.brevet, rig.folder.write("karmada.jwt", rig.sts.idp.jwt(json!({"sub": "karmada"}))));
    let flags = ["--server", &sts.url, "--ca-file", &sts.ca_file(), "--kubeconfig", &rig.apiserver.admin_kubeconfig()];
    let _projector = Process::spawn(brevet().args(["projector", "--from-file", &jwt]).args(flags));
    let token = eventually("the projected token", async || {
        let path = format!("{secrets}/member1-impersonator");
        let secret = rig.apiserver.request(&rig.apiserver.admin_token, "GET", &path, None).await.json;
        String::from_utf8(BASE64_STANDARD.decode(secret["data"]["token"].as_str()?).ok()?).ok()
    })
    .await;

    // The cluster proxy speaks HTTP/1.1, writes `bearer` in lower case, and leaves out `system:authenticated`.
    let proxied = async |user: &str| {
        let request = gate.whoami(&gate.http1).header("authorization", format!("bearer {token}"));
        Answer::to(request.header("impersonate-user", user).header("impersonate-group", "sre")).await
    };
    let bob = proxied("bob").await.expect(201)["status"]["userInfo"].take();
    assert_eq!((&bob["username"], &bob["groups"]), (&json!("bob"), &json!(["sre", "system:authenticated"])));
    assert_eq!(bob["extra"]["brevet.dev/impersonator"], json!([IMPERSONATOR]));
    proxied("admin").await.expect(403);
    gate.process
        .audited("gate.impersonated", |line| line["username"] == IMPERSONATOR && line["as"]["username"] == "bob")
        .await;
}
