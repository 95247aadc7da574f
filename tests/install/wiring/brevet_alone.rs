//! `doctor`, as far as it gets with no cluster.

use serde_json::json;

use super::{Diagnosis, doctor_command};
use crate::harness::{Ca, Idp, Process, Setup, assert_contains, brevet, process::Signal, run, until};

const NO_CLUSTER: [&str; 2] = ["--skip", "cluster"];

#[tokio::test]
async fn doctor_tests_brevet_and_passes_no_check_that_it_did_not_make() {
    let idp = Idp::start().await;
    let guarded = json!({"name": "guarded", "accepts": ["*/deployer"], "callerTokenFile": "caller"});
    let config = Setup::new(&idp).with("clusters", guarded);
    let caller = config.folder.write("caller", "hunter2\n");
    let server = config.start().await;
    let doctor =
        async |target: &str, flags: &[&str]| Diagnosis::of(doctor_command(&server, &idp, target).args(flags)).await;

    let text = run(doctor_command(&server, &idp, "team-a/deployer").args(NO_CLUSTER).arg("--strict")).await.ok();
    assert_contains(&text, "ok       exchange          the rule 'teams' gives");
    assert_contains(&text, "skipped  revocation        left out by --skip");
    assert_contains(&text, "ok: passed 7, failed 0, warnings 0, skipped 7");
    let admin = server.admin_token(&idp).await;
    let revocations = server.http.get(format!("{}/admin/v1/revocations", server.url)).bearer_auth(admin);
    let revocations = crate::harness::Answer::to(revocations).await.expect(200);
    assert_eq!(revocations["items"].as_array().unwrap().len(), 1, "it leaves no token alive");

    doctor("team-a/deployer", &[]).await.fails(&[("cluster", "no-cluster")]).check("permanent-tokens", "skipped");
    doctor("team-z/deployer", &NO_CLUSTER).await.fails(&[("exchange", "target-refused")]).check("review", "skipped");

    let target = "team-a/deployer@guarded";
    doctor(target, &NO_CLUSTER).await.fails(&[]).check("review", "skipped");
    assert_eq!(doctor(target, &["--skip", "cluster", "--strict"]).await.output.code, Some(1));
    doctor(target, &["--skip", "cluster", "--caller-token-file", &caller]).await.check("review", "passed");
    let wrong = server.setup.folder.write("wrong", "other");
    doctor(target, &["--skip", "cluster", "--caller-token-file", &wrong]).await.fails(&[("review", "caller-refused")]);

    let stale = server.setup.folder.write("stale", idp.jwt(json!({"exp": 1})));
    let other_ca = server.setup.folder.write("other.crt", Ca::new("other").cert_pem);
    let at = async |url: &str, ca: &str| {
        let flags = ["doctor", "--server", url, "--ca-file", ca, "--target", "team-a/deployer", "--from-file", &stale];
        Diagnosis::of(brevet().args(flags).args(NO_CLUSTER)).await
    };
    at(&server.url, &server.ca_file()).await.fails(&[("exchange", "company-jwt")]).says("expired");
    at(&server.url, &other_ca).await.fails(&[("connection", "brevet-unreachable")]).says("not from a trusted CA");
    at(&server.url.replace("127.0.0.1", "localhost"), &server.ca_file()).await.check("issuer", "warning");
    at(&idp.url, &other_ca).await.fails(&[("issuer", "not-brevet")]).check("exchange", "skipped");
    assert_eq!(idp.requests_for("/token"), 0, "only Brevet gets the company JWT");
}

#[tokio::test]
async fn an_interrupted_doctor_fails_and_still_revokes_its_token() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let flags = ["--apiserver", &url, "--apiserver-ca-file", &server.ca_file()];
    let mut doctor = Process::spawn(doctor_command(&server, &idp, "team-a/deployer").args(flags));
    until("the check before the cluster's", async || doctor.stdout().contains("review")).await;
    doctor.signal(Signal::INT);
    assert_eq!(doctor.exit().await.code(), Some(1));
    assert_contains(&doctor.stdout(), "skipped  cluster           interrupted");
    let list =
        server.http.get(format!("{}/admin/v1/revocations", server.url)).bearer_auth(server.admin_token(&idp).await);
    assert_eq!(crate::harness::Answer::to(list).await.expect(200)["items"].as_array().unwrap().len(), 1);
}
