//! A kubeconfig's user.

use std::{fs, os::unix::fs::PermissionsExt};

use ::brevet::infra::kubernetes;
use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    kubeconfigs::{
        Bench,
        Outcome::{Refused, Seen},
    },
    mirror::certificates,
};
use crate::harness::{Apiserver, Folder, Idp, Setup, assert_contains, brevet, run, until};

const VERSION: &str = "client.authentication.k8s.io/v1";

/// A user whose plugin, named by a relative path, prints this status. The shell expands variables in it.
fn plugin(folder: &Folder, status: Value, changes: Value) -> Value {
    let name = format!("bin/{:x}", fastrand::u64(..));
    let output = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status});
    // Were the script written by this process, a child that another test is starting could hold it open, and it could
    // then not be run.
    let source = folder.write(&format!("{name}.source"), format!("#!/bin/sh\ncat <<END\n{output}\nEND\n"));
    assert!(std::process::Command::new("cp").args([source, folder.path(&name)]).status().unwrap().success());
    fs::set_permissions(folder.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    let mut exec = json!({"apiVersion": VERSION, "command": format!("./{name}"), "interactiveMode": "IfAvailable"});
    exec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"exec": exec})
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn a_user_shows_what_kubectl_shows() {
    let bench = Bench::new().await;
    let (folder, leaf) = (&bench.folder, bench.ca.issue("me", None, &[]));
    folder.write("token", "b\r\n");
    folder.write("me.pem", format!("{}{}", leaf.cert_pem, leaf.key_pem).replace('\n', "\r\n"));
    let [cert, key] = [&leaf.cert_pem, &leaf.key_pem].map(|pem| BASE64_STANDARD.encode(pem.trim_end()));
    let as_another =
        json!({"token": "a", "as": "u", "as-uid": "1", "as-groups": ["g", "h"], "as-user-extra": {"a/b": ["c"]}});
    for (user, outcome) in [
        (json!({"tokenFile": "token"}), Seen(": Bearer b;")),
        (json!({"token": "a", "tokenFile": "token"}), Seen(": Bearer b;")),
        (json!({"token": "a", "tokenFile": "missing"}), Seen(": Bearer a;")),
        (json!({"tokenFile": "missing"}), Refused("tokenFile: cannot read")),
        (json!({"token": "hunter2\n"}), Refused("must be one line")),
        (json!({"username": "u", "password": "p"}), Seen(": Basic dTpw;")),
        (json!({"username": "u", "password": "hunter2", "token": "a"}), Refused("keep one")),
        (json!({"client-certificate": "me.pem", "client-key": "me.pem"}), Seen(": cert CN=me;")),
        (json!({"client-certificate-data": cert, "client-key-data": key, "token": "a"}), Seen("CN=me, Bearer a;")),
        (json!({"client-certificate-data": cert}), Refused("a client certificate and no key")),
        (json!({"client-certificate-data": cert, "client-key": "far.key"}), Refused("is for another key")),
        (json!({"client-key-data": key, "token": "a"}), Seen(": Bearer a;")),
        (as_another, Seen(": Bearer a, as u, uid 1, in g, in h, with c;")),
        (json!({"token": "a", "as-groups": ["g"]}), Refused("impersonates no user")),
        (json!({"auth-provider": {"name": "azure"}}), Refused("use an exec plugin, such as kubelogin")),
    ] {
        bench.compare_file(bench.config(user, json!({})).to_string(), outcome).await;
    }
    let jwt = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":4000000000}"#));
    let oidc =
        json!({"name": "oidc", "config": {"client-id": "a", "idp-issuer-url": bench.mirror.url(), "id-token": jwt}});
    let config = bench.config(json!({"auth-provider": oidc}), json!({}));
    bench.compare_file(config.to_string(), Seen(&format!(": Bearer {jwt};"))).await;
}

#[tokio::test]
#[ignore = "needs kubectl: tests/run"]
async fn an_exec_plugin_is_run_as_kubectl_runs_it() {
    let bench = Bench::new().await;
    let (leaf, none) = (bench.ca.issue("me", None, &[]), || json!({}));
    let exec = |status, changes| plugin(&bench.folder, status, changes);
    let asked = |pattern: &str| json!({"token": format!("$(echo $KUBERNETES_EXEC_INFO | grep -c '{pattern}')")});
    let with_inputs = json!({"args": ["x"], "env": [{"name": "A", "value": "y"}, {"name": "HOME", "value": ""}]});
    let mut beside_a_token = exec(json!({"token": "b"}), none());
    beside_a_token["token"] = "a".into();
    let all = json!({"token": "a", "clientCertificateData": leaf.cert_pem, "clientKeyData": leaf.key_pem});
    for (user, outcome) in [
        (exec(json!({"token": "$1$A$HOME"}), with_inputs), Seen(": Bearer xy;")),
        (exec(asked("interactive.:false"), json!({"env": null, "args": null})), Seen(": Bearer 1;")),
        (exec(asked("server.:.https"), json!({"provideClusterInfo": true})), Seen(": Bearer 1;")),
        (exec(asked("server.:.https"), none()), Seen(": Bearer 0;")),
        (exec(all, none()), Seen(": cert CN=me, Bearer a;")),
        (exec(json!({"token": "a", "expirationTimestamp": "2001-01-01T00:00:00+02:00"}), none()), Seen(": Bearer a;")),
        (beside_a_token, Seen(": Bearer a;")),
        (exec(none(), none()), Refused("neither a token nor a certificate")),
        (exec(json!({"token": "a"}), json!({"interactiveMode": "Always"})), Refused("there is no terminal")),
        (exec(none(), json!({"command": "echo", "args": ["hunter2"]})), Refused("must print an ExecCredential")),
        (exec(none(), json!({"command": "false", "args": ["hunter2"]})), Refused("it failed (exit status: 1)")),
        (exec(none(), json!({"command": "./absent", "installHint": "Get it\nfrom us"})), Refused("Get it from us")),
    ] {
        bench.compare_file(bench.config(user, json!({})).to_string(), outcome).await;
    }
}

async fn client(config: Value, folder: &Folder, context: Option<&str>) -> kube::Client {
    let path = folder.write("config", config.to_string());
    kubernetes::client_for(kubernetes::config_at(Some(path.as_ref()), context).await.unwrap()).unwrap()
}

async fn answer(client: &kube::Client) -> String {
    kubernetes::describe(&client.apiserver_version().await.unwrap_err())
}

#[tokio::test]
async fn a_named_context_replaces_the_current_one_and_may_have_no_user() {
    let bench = Bench::new().await;
    let mut config = bench.config(json!({"token": "a"}), json!({}));
    config["contexts"].as_array_mut().unwrap().push(json!({"name": "nobody", "context": {"cluster": "test"}}));
    assert_eq!(answer(&client(config, &bench.folder, Some("nobody")).await).await, "seen by near at /: ;");
}

#[tokio::test]
async fn no_credential_is_for_plain_http_off_this_machine() {
    let bench = Bench::new().await;
    let config = bench.config(json!({"token": "a"}), json!({"server": "http://cluster.test"}));
    let path = bench.folder.write("config", config.to_string());
    assert!(kubernetes::config(Some(path.as_ref())).await.unwrap().auth_info.token.is_none());
}

#[tokio::test]
async fn no_token_crosses_a_proxy_in_plain_http_even_to_loopback() {
    let (bench, idp) = (Bench::new().await, Idp::start().await);
    let write = |cluster| bench.folder.write("config", bench.config(json!({"token": "a"}), cluster).to_string());
    let has_token = async |path: &str| kubernetes::config(Some(path.as_ref())).await.unwrap().auth_info.token.is_some();
    assert!(has_token(&write(json!({"server": idp.url}))).await);
    let path = write(json!({"server": idp.url, "proxy-url": idp.url}));
    assert!(!has_token(&path).await);

    // `doctor` sends a token of its own to the kubeconfig's server.
    let server = Setup::new(&idp).start().await;
    let mut doctor = brevet();
    doctor.args(["doctor", "--server", &server.url, "--ca-file", &server.ca_file(), "--kubeconfig", &path]);
    doctor.args(["--target", "team-a/deployer", "--from-env", "JWT"]).env("JWT", idp.jwt(json!({})));
    assert_contains(&run(&mut doctor).await.stdout, "plain http behind a proxy");
    assert_eq!(idp.requests_for("/api"), 0);
}

#[tokio::test]
async fn a_running_client_follows_its_files_and_its_plugin() {
    let bench = Bench::new().await;
    let (folder, soon) = (&bench.folder, "2001-01-01T00:00:00Z");
    let write = |name: &str| {
        let leaf = bench.ca.issue(name, None, &[]);
        folder.write("me.pem", leaf.cert_pem + &leaf.key_pem);
        folder.write("token", format!("{name}\n"))
    };
    let token = format!("$(cat {})", write("old"));
    let files = json!({"tokenFile": "token", "client-certificate": "me.pem", "client-key": "me.pem"});
    let from_files = client(bench.config(files, json!({})), folder, None).await;
    let [ending, lasting] = [json!({"token": token, "expirationTimestamp": soon}), json!({"token": token})]
        .map(|status| bench.config(plugin(folder, status, json!({})), json!({})));
    let (ending, lasting) = (client(ending, folder, None).await, client(lasting, folder, None).await);
    folder.write("next-ca.crt", folder.read("far.crt"));
    let cluster = json!({"certificate-authority-data": null, "certificate-authority": "next-ca.crt"});
    let wary = client(bench.config(json!({}), cluster), folder, None).await;
    for client in [&from_files, &ending, &lasting] {
        assert_contains(&answer(client).await, "Bearer old;");
    }
    assert_contains(&answer(&wary).await, "not from a trusted CA");

    write("new");
    folder.write("next-ca.crt", folder.read("ca.crt"));
    until("the new files", async || answer(&from_files).await.ends_with("cert CN=new, Bearer new;")).await;
    until("the plugin's new token", async || answer(&ending).await.ends_with("Bearer new;")).await;
    until("the new CA", async || answer(&wary).await.starts_with("seen by")).await;
    assert_contains(&answer(&lasting).await, "Bearer old;");
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and openssl: tests/run"]
async fn an_apiserver_takes_a_version_1_certificate_and_a_plugins_second_token() {
    let folder = certificates().await;
    let apiserver = Apiserver::start(&[format!("--client-ca-file={}", folder.path("ca.crt"))]).await;
    let connect = async |user| kubernetes::client(Some(apiserver.kubeconfig(user).as_ref())).await.unwrap();
    let is_known = async |client: &kube::Client| client.list_core_api_versions().await.is_ok();
    for (name, expected) in [("v1", true), ("false-v1", false)] {
        let [cert, key] = ["crt", "key"].map(|end| folder.path(&format!("{name}.{end}")));
        assert_eq!(is_known(&connect(json!({"client-certificate": cert, "client-key": key})).await).await, expected);
    }
    let status = json!({"token": format!("$(cat {})", folder.write("token", "stale"))});
    let client = connect(plugin(&apiserver.folder, status, json!({}))).await;
    assert!(!is_known(&client).await);
    folder.write("token", &apiserver.admin_token);
    until("the plugin to run again", async || is_known(&client).await).await;
}
