//! Agents on a real apiserver. `member10` is the other cluster, since `member1` is a prefix of it.

use base64::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use super::{apiserver::Plane, rig};
use crate::harness::until;

const SECRETS: &str = "/api/v1/namespaces/karmada-cluster/secrets";
const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const AGENTS: &str = "system:karmada:agents";

pub async fn every_recorded_request_is_allowed(plane: &Plane) {
    for agent in [plane.agent_by_token("member1").await, plane.agent_by_certificate("member1")] {
        for request in rig::recorded_requests() {
            assert!(agent.may(&request).await, "{request}");
        }
    }
}

pub async fn an_agent_with_no_rbac_does_its_own_work(plane: &Plane) {
    for (cluster, agent) in
        [("member1", plane.agent_by_token("member1").await), ("member10", plane.agent_by_certificate("member10"))]
    {
        until("Works to be served", async || agent.get(&works(cluster)).await.status == 200).await;
        super::works::an_agent_reports_slices_and_lets_works_go(plane, &agent, cluster).await;
        for name in [cluster.to_owned(), format!("{cluster}-impersonator")] {
            agent.send("POST", SECRETS, named(&name)).await.expect(201);
            agent.send("PATCH", &format!("{SECRETS}/{name}"), json!({"stringData": {"token": "t"}})).await.expect(200);
            agent.get(&format!("{SECRETS}/{name}")).await.expect(200);
        }
        for (namespace, name) in
            [("karmada-cluster", cluster.to_owned()), ("karmada-system", format!("karmada-agent-{cluster}"))]
        {
            let lease = agent.send("POST", &leases(namespace), named(&name)).await.expect(201);
            agent.send("PUT", &format!("{}/{name}", leases(namespace)), lease).await.expect(200);
        }
        let event = json!({"metadata": {"generateName": "e-"}, "involvedObject": {"namespace": "team-a"}});
        agent.send("POST", "/api/v1/namespaces/team-a/events", event).await.expect(201);
        for path in ["/api/v1/namespaces/karmada-cluster", "/api/v1/services", "/apis/apps/v1", "/version", "/readyz"] {
            agent.get(path).await.expect(200);
        }
    }
}

/// As `member`, whose name both others start with, so that `member1` is still without RBAC afterwards.
pub async fn an_agent_reaches_nothing_of_anothers_even_as_cluster_admin(plane: &Plane) {
    let agents = [plane.agent_by_token("member").await, plane.agent_by_certificate("member")];
    for is_admin in [false, true] {
        if is_admin {
            plane.make_cluster_admin(&rig::agent_name("member")).await;
        }
        for agent in &agents {
            agent.get(&works("member1")).await.says(403, "that namespace is another cluster's");
            agent
                .get(&format!("{SECRETS}/member1"))
                .await
                .says(403, "it may only get/create/patch member or member-imp");
            for path in [
                SECRETS,
                &format!("{SECRETS}?fieldSelector=metadata.name%3Dmember"),
                "/apis/work.karmada.io/v1alpha1/works",
                "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/api",
                "/apis/cluster.karmada.io/v1alpha1/clusters/member/proxy/api",
                "/metrics",
            ] {
                agent.get(path).await.says(403, "Brevet: the agent of member may not");
            }
            agent.get_as(&rig::agent_name("member1"), &works("member1")).await.says(403, "no agent may impersonate");

            let system = leases("karmada-system");
            let theirs = format!("{system}/karmada-agent-member1");
            agent.send("PUT", &theirs, named("karmada-agent-member1")).await.says(403, "Brevet: ");
            let account = json!({"name": "member", "annotations": {"kubernetes.io/service-account.name": "default"}});
            for (path, object, words) in [
                (&*system, named("karmada-controller-manager"), "may not create leases"),
                (&leases("karmada-cluster"), named("member2"), "may not create leases"),
                (SECRETS, named("member2"), "may not create secrets member2"),
                (SECRETS, json!({"metadata": {"generateName": "member"}}), "may not create secrets member"),
                (
                    SECRETS,
                    json!({"metadata": account, "type": "kubernetes.io/service-account-token"}),
                    "must be Opaque",
                ),
            ] {
                agent.send("POST", path, object).await.says(403, words);
            }
        }
    }
    let twin = plane.agent_by_certificate("member1-impersonator");
    for path in [&format!("{SECRETS}/member1-impersonator"), "/api/v1/services", "/version"] {
        twin.get(path).await.says(403, "this agent may do nothing");
    }
}

pub async fn an_agent_gets_only_its_own_certificate(plane: &Plane) {
    let (agent, own) = (plane.agent_by_certificate("member1"), rig::agent_name("member1"));
    let by_token = plane.agent_by_token("member1").await;
    by_token.send("POST", CSRS, csr(&own, AGENTS, &[])).await.says(403, "it signed in with a token");

    let created = agent.send("POST", CSRS, csr(&own, AGENTS, &[])).await.expect(201);
    let path = format!("{CSRS}/{}", created["metadata"]["name"].as_str().unwrap());
    agent.get(&path).await.expect(200);
    plane.agent_by_certificate("member10").get(&path).await.expect(403);
    let approval = |subresource: &str| json!({"resourceAttributes": {"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests", "subresource": subresource}});
    assert!(agent.may(&approval("selfclusteragent")).await && !agent.may(&approval("clusteragent")).await);

    let mut elsewhere = csr(&own, AGENTS, &[]);
    elsewhere["spec"]["signerName"] = "example.com/other".into();
    for (request, words) in [
        (csr(&rig::agent_name("member10"), AGENTS, &[]), "the subject must be exactly"),
        (csr(&rig::agent_name("rbac-generator"), AGENTS, &[]), "the subject must be exactly"),
        (csr(&own, "platform", &[]), "the subject must be exactly"),
        (csr(&own, AGENTS, &["sts.example.com"]), "no alternative names"),
        (elsewhere, "its signer must be"),
    ] {
        agent.send("POST", CSRS, request).await.says(403, words);
    }
}

pub async fn the_rbac_generator_is_left_to_rbac(plane: &Plane) {
    let generator = plane.agent_by_certificate("rbac-generator");
    generator.get("/api/v1/services").await.expect(403);
    plane.make_cluster_admin(&rig::agent_name("rbac-generator")).await;
    generator.send("POST", SECRETS, named("anything")).await.expect(201);
}

pub fn works(cluster: &str) -> String {
    format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works")
}

fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn csr(user: &str, group: &str, hosts: &[&str]) -> Value {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.distinguished_name.push(DnType::CommonName, user);
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    json!({
        "metadata": {"generateName": "member1-"},
        "spec": {"request": BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]},
    })
}
