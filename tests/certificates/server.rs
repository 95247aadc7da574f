//! Where certificates meet `brevet serve`: its own TLS, and the holders of its tokens.

use std::{cell::Cell, collections::BTreeSet};

use reqwest::tls::TlsInfo;
use serde_json::json;

use super::{
    cases,
    cluster::{Cluster, Rules, bind},
    pair,
    renewing::renew,
};
use crate::harness::{Brevet, Folder, Idp, Process, Setup, claims_of, http_client, until};

#[tokio::test]
#[ignore = "needs kube-apiserver: tests/run"]
async fn certificates_work_with_the_server() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let cluster = Cluster::start(&server.apiserver_flags("karmada")).await;
    a_token_is_exchanged_for_a_certificate_only_where_the_rule_says_so(&cluster, &server, &idp).await;
    the_server_takes_up_a_renewed_certificate_with_no_failed_request(&cluster, &idp).await;
}

async fn a_token_is_exchanged_for_a_certificate_only_where_the_rule_says_so(
    cluster: &Cluster,
    server: &Brevet,
    idp: &Idp,
) {
    let token = server.token(&idp.jwt(json!({"sub": "ci", "groups": ["team-a"]})), "team-a/deployer").await;
    bind(&cluster.apiserver, "corp:ci", "brevet-cert").await;
    let review = json!({"spec": {"resourceAttributes":
        {"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests"}}});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let ask = || cluster.apiserver.request(&token, "POST", path, Some(review.clone()));
    until("the binding", async || ask().await.json["status"]["allowed"] == true).await;

    let rules = Rules::default().set("when", "requester.username == 'corp:ci'");
    let approver = cluster.approver(&rules).await;
    cluster.file_as(&token, json!({"name": "refused"}), cases::good()).await;
    assert_eq!(cluster.refusal("refused", "Denied").await, "TokenRequester");

    let rules = rules.set("allowTokenRequesters", true);
    rules.save();
    approver.process.logged("loaded the new config").await;
    cluster.file_as(&token, json!({"name": "allowed"}), cases::good()).await;
    cluster.certificate("allowed").await;
    let line = approver.process.audited("csr.signed", |line| line["name"] == "allowed").await;
    assert_eq!(line["credentialId"], format!("JTI={}", claims_of(&token)["jti"].as_str().unwrap()));
}

async fn the_server_takes_up_a_renewed_certificate_with_no_failed_request(cluster: &Cluster, idp: &Idp) {
    let (rules, out) = (Rules::default(), Folder::default());
    let _approver = cluster.approver(&rules).await;
    let mut cert = Process::spawn(&mut cluster.cert(&out, "--watch --usage server --ip-address 127.0.0.1"));
    cert.logged("renewed the certificate").await;
    let setup = Setup::new(idp).set("tls", json!({"certFile": out.path("tls.crt"), "keyFile": out.path("tls.key")}));
    setup.folder.write("ca.crt", out.read("ca.crt"));
    let server = setup.start().await;

    // A client of its own for each request, since a resumed session would show the certificate that it began with.
    let shown_now = async || {
        let client = http_client(Some(&out.read("ca.crt"))).tls_info(true).build().unwrap();
        let answer = client.get(format!("{}/jwks", server.url)).send().await.unwrap();
        assert_eq!(answer.status(), 200);
        answer.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
    };
    let is_done = Cell::new(false);
    let load = async {
        let mut seen = BTreeSet::new();
        while !is_done.get() {
            seen.insert(shown_now().await);
            // This one keeps its connection.
            server.get("/jwks").await.expect(200);
        }
        seen.insert(shown_now().await);
        seen
    };
    let replace = async {
        for _ in 0..3 {
            renew(&mut cert, &out).await;
            until("the server to show it", async || shown_now().await == pair::first_der(&out.read("tls.crt"))[..])
                .await;
        }
        is_done.set(true);
    };
    let (seen, ()) = tokio::join!(load, replace);
    assert!(seen.len() > 1, "the requests did not span a renewal");
}
