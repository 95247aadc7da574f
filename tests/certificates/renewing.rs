//! `brevet cert` against a real apiserver, while things go wrong around it.

use std::{fs, os::unix::fs::PermissionsExt};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use serde_json::json;

use super::{
    api::{awaited, get, metric},
    cases,
    cluster::{Cluster, OWN, Rules},
    pair,
};
use crate::harness::{Ca, Folder, Process, assert_contains, brevet, free_port, now, process::Signal, run, until};

const CLIENT: &str = "--usage client --common-name app";

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn cert_gets_and_keeps_a_certificate() {
    let mut cluster = Cluster::start(&[]).await;
    a_refusal_shows_its_reason_and_writes_nothing(&cluster).await;
    a_failed_renewal_keeps_the_old_files(&cluster).await;
    a_certificate_ends_with_its_ca_and_a_new_ca_takes_over(&cluster).await;
    a_deleted_request_and_a_restarted_apiserver_are_waited_out(&mut cluster).await;
}

/// Sends SIGHUP to `brevet cert --watch`, and waits for the new certificate.
pub async fn renew(cert: &mut Process, out: &Folder) {
    let written = |cert: &Process| cert.stderr().matches("renewed the certificate").count();
    cert.logged("renewed the certificate").await;
    let (before, old) = (written(cert), out.read("tls.crt"));
    cert.signal(Signal::HUP);
    until("a renewal", async || written(cert) > before).await;
    assert_ne!(out.read("tls.crt"), old);
}

async fn a_refusal_shows_its_reason_and_writes_nothing(cluster: &Cluster) {
    let (rules, out) = (Rules::default(), Folder::default());
    let mut impatient = Process::spawn(&mut cluster.cert(&out, &format!("{CLIENT} --signer a.example/b --timeout 1s")));
    assert!(!impatient.exit().await.success());
    assert_contains(&impatient.stderr(), "no certificate after 1s");

    let _approver = cluster.approver(&rules).await;
    let denied = run(&mut cluster.cert(&out, &format!("{CLIENT} --lifetime 2h"))).await.failed();
    assert_contains(&denied, "was denied (Lifetime): the lifetime 2h is over the rule's maxLifetime of 1h");

    let nobody = cluster.apiserver.ca.issue("nobody", None, &[]);
    let files = [("nobody.crt", nobody.cert_pem), ("nobody.key", nobody.key_pem)];
    let [cert, key] = files.map(|(name, pem)| rules.folder.write(name, pem));
    let kubeconfig = cluster.apiserver.kubeconfig(json!({"client-certificate": cert, "client-key": key}));
    let flags = ["cert", "--kubeconfig", &kubeconfig, "--out", &out.path("")];
    assert_contains(&run(brevet().args(flags).args(CLIENT.split(' '))).await.failed(), "cannot create resource");
    assert_eq!(fs::read_dir(out.root()).unwrap().count(), 0);
}

async fn a_failed_renewal_keeps_the_old_files(cluster: &Cluster) {
    let (rules, out, address) = (Rules::default(), Folder::default(), format!("127.0.0.1:{}", free_port()));
    let (approver, ops) = (cluster.approver(&rules).await, format!("http://{address}"));
    let mut cert = Process::spawn(&mut cluster.cert(&out, &format!("{CLIENT} --watch --ops-listen {address}")));
    renew(&mut cert, &out).await;
    for secret in ["tls.key", "tls.pem"] {
        assert_eq!(fs::metadata(out.path(secret)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(out.read("tls.pem"), out.read("tls.crt") + &out.read("tls.key"));
    assert_eq!(out.read("ca.crt"), rules.ca.cert_pem);

    // A config that is broken changes nothing.
    rules.folder.write("approver.yaml", "rules: [");
    approver.process.logged("keeping the last good config").await;
    assert_eq!(approver.metric("brevet_approver_reload_failures_total").await, 1.0);
    renew(&mut cert, &out).await;

    let rules = rules.set("when", false);
    rules.save();
    approver.process.logged("loaded the new config").await;
    let old = pair::read(&out);
    cert.signal(Signal::HUP);
    cert.logged("(NoRule)").await;
    assert_contains(&cert.stderr(), "the old certificate has");
    assert_eq!((out.read("tls.crt"), out.read("tls.key")), (old.cert_pem, old.key_pem.clone()));
    assert!(metric(&ops, "brevet_cert_renewal_failures_total").await >= 1.0);
    assert_eq!(get(&ops, "/readyz").await.status, 200);

    let rules = rules.set("when", true);
    rules.save();
    until("a retry to succeed", async || out.read("tls.key") != old.key_pem).await;
    renew(&mut cert, &out).await;
    fs::remove_file(out.path("tls.key")).unwrap();
    until("the key to come back", async || fs::exists(out.path("tls.key")).unwrap()).await;
    assert!(pair::matches(&pair::read(&out)));
    cert.signal(Signal::TERM);
    assert!(cert.exit().await.success());
    // Four files, the link, and two generations.
    assert_eq!(fs::read_dir(out.root()).unwrap().count(), 7);
}

async fn a_certificate_ends_with_its_ca_and_a_new_ca_takes_over(cluster: &Cluster) {
    let (rules, out, key) = (Rules::default(), Folder::default(), KeyPair::generate().unwrap());
    let approver = cluster.approver(&rules).await;
    let replace_ca = |lifetime: i64| {
        let mut params = CertificateParams::default();
        // Two attributes of one kind, which the issuer's name has to keep.
        params.distinguished_name.push(DnType::OrganizationName, "a");
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), "b");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = time::OffsetDateTime::from_unix_timestamp(now() + lifetime).unwrap();
        rules.folder.write("ca.key", key.serialize_pem());
        rules.folder.write("ca.crt", params.self_signed(&key).unwrap().pem());
        params.not_after.unix_timestamp()
    };
    let expiry = format!("brevet_approver_ca_expiry_timestamp_seconds{{signer=\"{OWN}\"}}");
    let end = replace_ca(1800);
    until("the new CA", async || approver.metric(&expiry).await == end as f64).await;
    run(&mut cluster.cert(&out, CLIENT)).await.ok();
    assert_eq!(pair::inspect(&out.read("tls.crt"), |it| it.validity().not_after.timestamp()), end);
    assert!(pair::is_issued_by(&out.read("tls.crt"), &rules.folder.read("ca.crt")));

    // Certificates that last seconds show that renewal comes by itself, and then the CA runs out.
    let end = replace_ca(10);
    until("the dying CA", async || approver.metric(&expiry).await == end as f64).await;
    let cert = Process::spawn(&mut cluster.cert(&out, &format!("{CLIENT} --watch")));
    cert.logged("(SignerUnusable): the signer cannot sign: the CA expired").await;
    get(&approver.ops, "/readyz").await.says(503, "the CA expired");

    let (next, spare) = (Ca::new("next"), Ca::new("spare"));
    rules.folder.write("ca.key", &next.key_pem);
    rules.folder.write("ca.crt", format!("{}{}", spare.cert_pem, next.cert_pem));
    until("a certificate from it", async || pair::is_issued_by(&out.read("tls.crt"), &next.cert_pem)).await;
    assert_eq!(out.read("ca.crt"), format!("{}{}", next.cert_pem, spare.cert_pem));
}

async fn a_deleted_request_and_a_restarted_apiserver_are_waited_out(cluster: &mut Cluster) {
    let (rules, out) = (Rules::default(), Folder::default());
    let mut approver = cluster.approver(&rules).await;
    approver.process.signal(Signal::STOP);
    let mut cert = Process::spawn(&mut cluster.cert(&out, CLIENT));
    let first = awaited(&cert, "").await;

    // Another request takes its name, and must not be mistaken for it.
    cert.signal(Signal::STOP);
    cluster.as_admin("DELETE", &first, None).await;
    cluster.file(&first, cases::good()).await;
    cert.signal(Signal::CONT);
    awaited(&cert, &first).await;

    cluster.apiserver.process.kill();
    cert.logged("the apiserver is unavailable").await;
    approver.process.signal(Signal::CONT);
    approver.process.logged("cannot watch requests").await;
    cluster.apiserver.respawn(|_| {});
    assert!(cert.exit().await.success(), "{}", cert.stderr());
    assert!(pair::matches(&pair::read(&out)));
}
