//! Confined and revoked tokens on a real apiserver. Their user is a cluster-admin, so only Brevet can refuse them.

use serde_json::json;

use super::apiserver::{CALLER, Plane};
use crate::harness::{Process, assert_contains, brevet, claims_of, free_port, run};

const OWN: &str = "/api/v1/namespaces/team-a";
const OUTSIDE: &str = "/api/v1/namespaces/karmada-cluster/secrets";
const CONFINED: &str = "the token is confined to the namespace team-a";

pub async fn a_confined_cluster_admin_stays_in_its_namespace(plane: &Plane) {
    let (tenant, free) = (plane.tenant("confined").await, plane.tenant("deployer").await);
    let accounts = format!("{OWN}/serviceaccounts");
    tenant.send("POST", &accounts, json!({"metadata": {"name": "robot"}})).await.expect(201);
    for path in [OWN, &accounts, "/apis", "/api/v1", "/openapi/v3", "/version"] {
        tenant.get(path).await.expect(200);
    }
    tenant.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await.says(201, "corp:ci");
    assert!(!tenant.may(&json!({"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}})).await);

    let one_namespace = "/api/v1/secrets?fieldSelector=metadata.namespace%3Dteam-a";
    for path in [OUTSIDE, one_namespace, "/api/v1/nodes", "/api/v1/namespaces", "/api/v1/namespaces/default", "/logs/x"]
    {
        tenant.get(path).await.says(403, CONFINED);
        assert_ne!(free.get(path).await.status, 403);
    }
    tenant.send("PATCH", OWN, json!({"metadata": {"labels": {"a": "b"}}})).await.says(403, CONFINED);
    tenant.send("POST", &format!("{accounts}/robot/token"), json!({})).await.says(403, CONFINED);
    free.send("POST", &format!("{accounts}/robot/token"), json!({})).await.expect(201);
    for user in ["operator", "system:serviceaccount:team-a:robot"] {
        tenant.get_as(user, "/version").await.says(403, CONFINED);
    }
}

/// Each two bytes of this selector become over thirty in the review. Only kubectl takes so long a URL.
pub async fn a_review_too_large_to_read_is_no_way_out(plane: &Plane) {
    let token = plane.tenant("confined").await.token.unwrap();
    let path = format!("{OUTSIDE}?labelSelector={}a", "a,".repeat(60_000));
    let refusal = plane.apiserver.kubectl(&token, &["get", "--raw", &path]).await.failed();
    assert_contains(&refusal, "Brevet: the access review: the body is over the limit");
}

pub async fn the_first_request_after_a_revocation_is_refused(plane: &Plane) {
    let server = &plane.brevet;
    let admin = server.setup.folder.write("admin.token", server.admin_token(&plane.idp).await);
    for user in [plane.tenant("deployer").await, plane.agent_by_token("member1").await] {
        user.get("/api/v1/services").await.expect(200);
        let id = claims_of(user.token.as_ref().unwrap())["jti"].as_str().unwrap().to_owned();
        let access = ["--server", &server.url, "--ca-file", &server.ca_file(), "--token-file", &admin];
        run(brevet().args(["revoke", "--token-id", &id]).args(access)).await.ok();
        let answer = user.get("/api/v1/services").await;
        // It is 401 only on a machine so slow that the apiserver's own 10 s cache ran out meanwhile.
        if answer.status != 401 {
            answer.says(403, "Brevet: the token is refused");
        }
    }
}

pub async fn the_gate_carries_confinement(plane: &Plane) {
    let (port, files, server) = (free_port(), &plane.apiserver.folder, &plane.brevet);
    let mut gate = Process::spawn(
        brevet()
            .args(["gate", "--cluster", "karmada", "--server", &server.url, "--ca-file", &server.ca_file()])
            .args(["--kubeconfig", &plane.apiserver.admin_kubeconfig(), "--listen", &format!("127.0.0.1:{port}")])
            .args(["--tls-cert-file", &files.path("tls.crt"), "--tls-key-file", &files.path("tls.key")])
            .args(["--caller-token-file", &files.write("caller", CALLER)]),
    );
    gate.wait_for_port(port).await;
    let url = format!("https://127.0.0.1:{port}");
    let tenant = plane.tenant("confined").await.at(url.clone());
    tenant.get(OWN).await.expect(200);
    tenant.get(OUTSIDE).await.says(403, CONFINED);
    tenant.get_as("operator", OUTSIDE).await.says(403, "cannot impersonate");
    let agent = plane.agent_by_token("member1").await.at(url);
    agent.get("/api/v1/services").await.expect(200);
    agent.send("POST", "/apis/certificates.k8s.io/v1/certificatesigningrequests", json!({})).await.says(403, "a token");
}
