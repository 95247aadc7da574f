//! Each usual mistake is made on a real apiserver, and `doctor` must name that one and no other.

use serde_json::json;

use super::{Diagnosis, Site, doctor_command, lines, members, merge_rules, setup};
use crate::harness::{Apiserver, Ca, Idp, Process, Setup, assert_contains, brevet, free_port, until};

const TARGET: &str = "team-a/deployer";

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn doctor_finds_no_webhook_and_then_passes_through_the_gate_from_setup() {
    let (idp, apiserver) = (Idp::start().await, Apiserver::start(&[]).await);
    let mut config = Setup::new(&idp).with("clusters", json!({"name": "other", "accepts": ["*/deployer"]}));
    config.config["clusters"][0]["callerTokenFile"] = config.folder.write("caller", "hunter2").into();
    let server = config.start().await;
    let (site, folder) = (Site { server: &server, idp: &idp, apiserver: &apiserver }, &server.setup.folder);
    site.doctor(TARGET, &[]).await.fails(&[("cluster", "webhook-not-wired")]).check("revocation", "skipped");

    setup(
        &server.setup,
        "gate",
        &["--cluster", "karmada", "--for", "gate", "--target", TARGET, "--role", "cluster-admin"],
    )
    .await
    .ok();
    apiserver.admin(&["create", "namespace", "team-a"]).await;
    apiserver.admin(&["apply", "-f", &folder.path("gate/gate-rbac.yaml"), "-f", &folder.path("gate/rbac.yaml")]).await;
    let (account, port) = (apiserver.admin(&["-n", "brevet", "create", "token", "brevet-gate"]).await, free_port());
    let serving = server.setup.ca.server();
    folder.write("gate/mounted/tls.crt", serving.cert_pem);
    folder.write("gate/mounted/tls.key", serving.key_pem);
    let flags = lines(folder, "gate/gate.flags")
        .into_iter()
        .map(|flag| flag.replace("[::]:8443", &format!("127.0.0.1:{port}")));
    let kubeconfig = apiserver.kubeconfig(json!({"token": account.trim()}));
    let mut gate = Process::spawn(brevet().arg("gate").args(flags).args(["--kubeconfig", &kubeconfig]));
    gate.wait_for_port(port).await;

    let (url, ca) = (format!("https://127.0.0.1:{port}"), server.ca_file());
    let through = ["--apiserver", &url, "--apiserver-ca-file", &ca];
    let diagnosis = site.doctor(TARGET, &through).await;
    diagnosis.fails(&[]).says("the gate lets it in").says("refused (401)").check("streams", "passed");
    site.doctor("team-b/deployer", &through).await.fails(&[]).check("streams", "skipped");
    site.doctor("team-a/deployer@other", &through).await.fails(&[("cluster", "wrong-cluster-name")]);
    apiserver.admin(&["delete", "clusterrolebinding", "brevet-gate"]).await;
    site.doctor(TARGET, &through).await.fails(&[("cluster", "gate-rbac")]);
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn doctor_tells_a_long_cache_from_a_wrong_name_a_wrong_caller_and_a_lost_webhook() {
    let idp = Idp::start().await;
    let other = json!({"name": "other", "accepts": ["*/deployer"]});
    let mut config = Setup::new(&idp).with("clusters", other.clone());
    let confined =
        json!({"name": "confined", "trust": "corp", "targets": ["team-c/deployer"], "when": true, "confine": true});
    config.config["rules"].as_array_mut().unwrap().insert(0, confined);
    config.config["clusters"][0]["authorizes"] = true.into();
    let mut server = config.start().await;
    let apiserver = Apiserver::start(&server.apiserver_flags("karmada")[..1]).await;

    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    let (cached, hurried, misnamed, unconfined) = tokio::join!(
        site.doctor(TARGET, &["--wait", "16s"]),
        site.doctor(TARGET, &["--wait", "0s"]),
        site.doctor("team-a/deployer@other", &[]),
        site.doctor("team-c/deployer", &["--skip", "revocation"]),
    );
    cached.fails(&[("revocation", "webhook-cache")]).says("--authentication-token-webhook-cache-ttl=0s");
    assert!(cached.check("revocation", "failed")["seconds"].as_f64().unwrap() >= 16.0);
    assert_contains(&cached.output.stderr, "of at most 16s: still accepted");
    hurried.fails(&[]).check("revocation", "skipped");
    misnamed.fails(&[("cluster", "wrong-cluster-name")]).says("/clusters/other/tokenreview");
    unconfined.fails(&[("confinement", "authorization-not-wired")]);

    // The apiserver stays as it is, and Brevet changes under it.
    let guarded = json!({"name": "karmada", "accepts": ["*/deployer"], "callerTokenFile": "seal.key"});
    let rogue = Ca::new("rogue").server();
    let tls = json!({"certFile": server.setup.folder.write("rogue.crt", &rogue.cert_pem), "keyFile": server.setup.folder.write("rogue.key", rogue.key_pem)});
    for (clusters, cause) in [(json!([other]), "wrong-cluster-name"), (json!([guarded]), "caller-refused")] {
        server.setup.config["clusters"] = clusters;
        server.restart().await;
        Site { server: &server, idp: &idp, apiserver: &apiserver }
            .doctor(TARGET, &[])
            .await
            .fails(&[("cluster", cause)]);
    }
    let mut elsewhere = server.setup.replica().start().await;
    let kubeconfig = apiserver.admin_kubeconfig();
    let doctor = async |server: &_| {
        Diagnosis::of(doctor_command(server, &idp, TARGET).args(["--kubeconfig", &kubeconfig])).await
    };
    server.process.kill();
    doctor(&elsewhere).await.fails(&[("cluster", "webhook-unreachable")]);
    let port = url::Url::parse(&server.url).unwrap().port().unwrap();
    let mut untrusted = server.setup.set("tls", tls).spawn();
    untrusted.process.wait_for_port(port).await;
    doctor(&elsewhere).await.fails(&[("cluster", "webhook-tls")]);
    elsewhere.process.kill();
    doctor(&elsewhere).await.fails(&[("connection", "brevet-unreachable")]).check("permanent-tokens", "passed");
}

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn doctor_sees_the_jwt_authenticator_on_a_push_member_that_is_otherwise_right() {
    let idp = Idp::start().await;
    let mut config = Setup::new(&idp);
    let push = async |config: &Setup, url: &str, ca: &str| {
        let flags = ["--mode", "push", "--cluster", "m1", "--apiserver", url, "--apiserver-ca-file", ca, "--force"];
        setup(config, "push", &[&flags[..], &["--trust", "corp"]].concat()).await.ok()
    };
    // The apiserver's own address is known only once it runs.
    push(&config, "https://127.0.0.1:1", &config.folder.path("ca.crt")).await;
    merge_rules(&mut config, "push");
    config.config["clusters"][0]["accepts"] =
        json!(["karmada-cluster/m1", "karmada-cluster/m1-impersonator", "*/deployer"]);
    let server = config.start().await;
    let mut flags = lines(&server.setup.folder, "push/apiserver.flags");
    flags.extend([format!("--oidc-issuer-url={}", server.url), format!("--oidc-ca-file={}", server.ca_file())]);
    flags.extend(
        ["--oidc-client-id=team-a-deployer", "--oidc-signing-algs=ES256", "--oidc-username-prefix=-"].map(String::from),
    );
    let apiserver = Apiserver::start(&flags).await;
    push(&server.setup, &apiserver.url, &apiserver.folder.path("ca.crt")).await;
    let for_elsewhere = server.token(&idp.jwt(json!({})), "team-a/deployer@karmada").await;
    until("the JWT authenticator", async || apiserver.request(&for_elsewhere, "GET", "/api", None).await.status == 200)
        .await;

    let site = Site { server: &server, idp: &idp, apiserver: &apiserver };
    let (bypassed, reviewed, ()) = tokio::join!(
        site.doctor(TARGET, &[]),
        site.doctor("karmada-cluster/m1", &[]),
        members::a_push_member_gets_two_tokens_with_their_own_rights(&site),
    );
    bypassed.fails(&[("authenticator", "jwt-authenticator")]).check("revocation", "skipped");
    // This token's audience is not the authenticator's, so the webhook is asked. The hole is found all the same.
    reviewed.fails(&[("bypass", "jwt-authenticator")]).says("refused (401)").check("revocation", "passed");
    reviewed.check("karmada-version", "skipped");

    apiserver
        .admin(&[
            "-n",
            "default",
            "create",
            "rolebinding",
            "old",
            "--clusterrole",
            "view",
            "--user",
            "system:karmada:agent:m2",
        ])
        .await;
    let after = site.doctor("karmada-cluster/m1", &["--skip", "revocation"]).await;
    after.fails(&[]).says("rolebinding old in default").check("agent-bindings", "warning");
    after.check("permanent-tokens", "passed");
}
