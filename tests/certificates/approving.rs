//! The approver against a real apiserver and kube-controller-manager.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    api, cases,
    cluster::{BUILT_IN, Cluster, REQUESTER, Rules},
    pair,
};
use crate::harness::{Folder, assert_contains, now, run, tool, until};

#[tokio::test]
#[ignore = "needs kube-apiserver and kube-controller-manager: tests/run"]
async fn the_approver_decides_and_signs_by_rule() {
    let cluster = Cluster::start(&[]).await;
    a_client_certificate_from_the_kubernetes_ca_signs_in(&cluster).await;
    each_refusal_is_a_denial_with_its_reason(&cluster).await;
    the_same_limits_hold_whoever_approved(&cluster).await;
    what_others_may_own_is_left_alone(&cluster).await;
    a_certificate_holds_only_what_was_approved(&cluster).await;
    two_approvers_answer_each_request_once(&cluster).await;
    a_malformed_request_holds_up_no_other(&cluster).await;
    nothing_is_granted_while_the_audit_log_is_stalled(&cluster).await;
}

async fn a_client_certificate_from_the_kubernetes_ca_signs_in(cluster: &Cluster) {
    let (rules, out, _signer) = (Rules::default(), Folder::default(), cluster.built_in_signer());
    let approver = cluster.approver(&rules).await;
    let names = "--common-name backup --organization a --organization b --organization c";
    run(&mut cluster.cert(&out, &format!("--signer {BUILT_IN} --usage client {names}"))).await.ok();

    assert_eq!(out.read("ca.crt"), cluster.apiserver.ca.cert_pem);
    let user = json!({"client-certificate": out.path("tls.crt"), "client-key": out.path("tls.key")});
    let mut kubectl = cluster.apiserver.kubectl_command(&cluster.apiserver.kubeconfig(user));
    let who: Value = serde_json::from_str(&run(kubectl.args(["auth", "whoami", "-o", "json"])).await.ok()).unwrap();
    assert_eq!(who["status"]["userInfo"]["username"], "backup");
    assert_eq!(who["status"]["userInfo"]["groups"], json!(["a", "b", "c", "system:authenticated"]));
    let line = approver.process.audited("csr.approved", |line| line["names"]["commonName"] == "backup").await;
    assert_eq!((&line["rule"], &line["username"]), (&json!("apps"), &json!(REQUESTER)));
    assert!(approver.process.audit("csr.signed").is_empty());
}

async fn each_refusal_is_a_denial_with_its_reason(cluster: &Cluster) {
    let rules = Rules::default();
    let approver = cluster.approver(&rules).await;
    for (name, spec, reason) in [cases::refused(), cases::unreadable()].concat() {
        cluster.file(name, spec).await;
        assert_eq!(cluster.refusal(name, "Denied").await, reason, "{name}");
        approver.process.audited("csr.denied", |line| line["name"] == name && line["reason"] == reason).await;
    }
    // Kubernetes itself refuses to file a request for `system:masters` with this signer, as Go reads them.
    for (name, mut spec, reason) in cases::refused() {
        if !["masters", "masters-second", "masters-bmp"].contains(&name) {
            spec["signerName"] = BUILT_IN.into();
            cluster.file(&format!("built-in-{name}"), spec).await;
            assert_eq!(cluster.refusal(&format!("built-in-{name}"), "Denied").await, reason, "{name}");
        }
    }
    cluster.file_as(&cluster.apiserver.admin_token, json!({"name": "stranger"}), cases::good()).await;
    assert_eq!(cluster.refusal("stranger", "Denied").await, "NoRule");
    assert!(approver.process.audit("csr.approved").is_empty());
}

async fn the_same_limits_hold_whoever_approved(cluster: &Cluster) {
    let refused = [cases::refused(), cases::unreadable()].concat();
    for (name, spec, _) in &refused {
        cluster.file(&format!("by-hand-{name}"), spec.clone()).await;
        cluster.approve_by_hand(&format!("by-hand-{name}")).await;
    }
    cluster.file_as(&cluster.apiserver.admin_token, json!({"name": "by-hand-stranger"}), cases::good()).await;
    cluster.approve_by_hand("by-hand-stranger").await;
    cluster.file("by-hand-good", cases::good()).await;
    cluster.approve_by_hand("by-hand-good").await;

    let rules = Rules::default();
    let _approver = cluster.approver(&rules).await;
    for (name, _, reason) in refused {
        assert_eq!(cluster.refusal(&format!("by-hand-{name}"), "Failed").await, reason, "{name}");
    }
    assert_eq!(cluster.refusal("by-hand-stranger", "Failed").await, "NoRule");
    assert!(pair::is_issued_by(&cluster.certificate("by-hand-good").await, &rules.ca.cert_pem));
}

async fn what_others_may_own_is_left_alone(cluster: &Cluster) {
    let (rules, admin) = (Rules::default(), &cluster.apiserver.admin_token);
    cluster.file("foreign", cases::with("signerName", json!("example.org/other"))).await;
    cluster.file_as(admin, json!({"name": "unmatched"}), cases::with("signerName", json!(BUILT_IN))).await;
    let approver = cluster.approver(&rules).await;
    approver.process.logged("leaving the request 'unmatched'").await;
    cluster.file("after-those", cases::good()).await;
    cluster.certificate("after-those").await;
    assert_eq!([cluster.status("foreign").await, cluster.status("unmatched").await], [json!({}), json!({})]);

    // A new rule reaches a request that is already waiting.
    let rules = rules.set("when", "requester.username == 'admin'");
    rules.save();
    assert_eq!(cluster.refusal("unmatched", "Approved").await, "BrevetRule");
}

async fn a_certificate_holds_only_what_was_approved(cluster: &Cluster) {
    let rules = Rules::default();
    let approver = cluster.approver(&rules).await;
    for (name, spec) in cases::permitted() {
        cluster.file(name, spec).await;
        assert!(pair::is_issued_by(&cluster.certificate(name).await, &rules.ca.cert_pem), "{name}");
    }
    let before = now();
    let metadata = json!({"name": "greedy", "labels": {"team": "a"}});
    cluster.file_as(&cluster.token, metadata, cases::with_extended_key_usage()).await;
    let serial = pair::inspect(&cluster.certificate("greedy").await, |certificate| {
        let purposes = certificate.extended_key_usage().unwrap().unwrap().value;
        assert!(purposes.client_auth && !purposes.code_signing && !purposes.server_auth && !certificate.is_ca());
        assert_eq!(certificate.subject().to_string(), "CN=app");
        assert!((before + 600..=now() + 600).contains(&certificate.validity().not_after.timestamp()));
        hex::encode(certificate.raw_serial())
    });
    approver.process.audited("csr.signed", |line| line["name"] == "greedy" && line["serial"] == serial).await;
    assert_eq!(cluster.as_admin("GET", "greedy", None).await["metadata"]["labels"]["team"], "a");
}

async fn two_approvers_answer_each_request_once(cluster: &Cluster) {
    let rules = Rules::default();
    let approvers = [cluster.approver(&rules).await, cluster.approver(&rules).await];
    let names: Vec<_> = (0..40).map(|number| format!("race-{number}")).collect();
    join_all(names.iter().map(|name| cluster.file(name, cases::good()))).await;
    let mut published = BTreeSet::new();
    for name in &names {
        published.insert(pair::inspect(&cluster.certificate(name).await, |it| hex::encode(it.raw_serial())));
        assert_eq!(cluster.status(name).await["conditions"].as_array().unwrap().len(), 1);
    }
    let serials = |event| -> BTreeSet<_> {
        let lines = approvers.iter().flat_map(|approver| approver.process.audit(event));
        lines.filter_map(|line| line["serial"].as_str().map(String::from)).collect()
    };
    let is_accounted_for = async || &serials("csr.signed") - &serials("csr.unwritten") == published;
    until("the audit logs to name exactly the published certificates", is_accounted_for).await;
    for approver in &approvers {
        assert_eq!(approver.metric("brevet_approver_errors_total").await, 0.0);
    }
}

/// The apiserver would refuse most of these, so they are put straight into its etcd.
async fn a_malformed_request_holds_up_no_other(cluster: &Cluster) {
    for (name, mut spec, _) in cases::unfileable().into_iter().filter(|case| case.0 != "huge") {
        spec["username"] = REQUESTER.into();
        let fields = crate::harness::apiserver::unparsable_managed_fields("certificates.k8s.io/v1");
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "spec": spec,
            "metadata": {"name": name, "uid": name, "managedFields": fields},
        });
        let (endpoint, key) = (&cluster.apiserver.etcd.url, format!("/registry/certificatesigningrequests/{name}"));
        run(tool("etcdctl").args(["--endpoints", endpoint, "put", &key, &object.to_string()])).await.ok();
    }
    let rules = Rules::default();
    let approver = cluster.approver(&rules).await;
    approver.process.logged("cannot answer the request 'bad-signature'").await;
    cluster.file("after-malformed", cases::good()).await;
    cluster.certificate("after-malformed").await;
    assert_contains(&approver.process.stderr(), "422");
    assert!(approver.process.audit("csr.approved").iter().all(|line| line["name"] == "after-malformed"));
}

async fn nothing_is_granted_while_the_audit_log_is_stalled(cluster: &Cluster) {
    let (rules, (mut reader, writer)) = (Rules::default(), std::io::pipe().unwrap());
    let approver = cluster.approver_with_audit_log(&rules, Some(writer.into())).await;
    let bulky = cases::named("O", &"a".repeat(45_000));
    for number in 0..55 {
        cluster.file(&format!("bulky-{number}"), bulky.clone()).await;
    }
    until("the log to fill", async || api::get(&approver.ops, "/readyz").await.text.contains("audit log")).await;
    cluster.file("unrecorded", cases::good()).await;
    approver.process.logged("cannot answer the request 'unrecorded': the audit log").await;
    assert_eq!(cluster.status("unrecorded").await, json!({}));

    std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
    cluster.certificate("unrecorded").await;
}
