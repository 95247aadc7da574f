//! A real apiserver, wired as the manual says.

use serde_json::{Value, json};

use super::{agents, rig, tenants};
use crate::harness::{Answer, Apiserver, Brevet, Idp, http_client, until};

pub const CALLER: &str = "the-apiservers-own-token";

pub struct Plane {
    pub idp: Idp,
    pub brevet: Brevet,
    pub apiserver: Apiserver,
}

/// Someone who calls the apiserver, by token or by certificate.
pub struct User {
    url: String,
    http: reqwest::Client,
    pub token: Option<String>,
}

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd: tests/run"]
async fn by_flags_agents_and_tenants_are_confined_and_an_outage_stops_agents() {
    let mut plane = Plane::start(|_, kubeconfig| {
        // The apiserver's default version. The other test has v1.
        let flags = rig::authorization_flags(kubeconfig).into_iter();
        flags.filter(|flag| !flag.starts_with("--authorization-webhook-version")).collect()
    })
    .await;
    agents::every_recorded_request_is_allowed(&plane).await;
    agents::an_agent_with_no_rbac_does_its_own_work(&plane).await;
    super::works::an_agent_writes_no_other_work(&plane).await;
    agents::an_agent_reaches_nothing_of_anothers_even_as_cluster_admin(&plane).await;
    agents::an_agent_gets_only_its_own_certificate(&plane).await;
    agents::the_rbac_generator_is_left_to_rbac(&plane).await;
    tenants::a_confined_cluster_admin_stays_in_its_namespace(&plane).await;
    tenants::a_review_too_large_to_read_is_no_way_out(&plane).await;
    tenants::the_first_request_after_a_revocation_is_refused(&plane).await;
    tenants::the_gate_carries_confinement(&plane).await;
    an_outage_stops_agents_and_not_the_admin(&mut plane).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd: tests/run"]
async fn by_config_file_an_outage_stops_tokens_too_and_others_are_never_asked_about() {
    let mut plane = Plane::start(|brevet, kubeconfig| {
        let text = rig::from_manual("kind: AuthorizationConfiguration");
        let text = text.replace("/etc/brevet/subjectaccessreview.kubeconfig", kubeconfig);
        vec![format!("--authorization-config={}", brevet.setup.folder.write("authorization.yaml", text))]
    })
    .await;
    let asked = async || plane.brevet.metric(r#"brevet_access_reviews_total{result="no_opinion"}"#).await;
    let before = asked().await;
    plane.by_certificate("operator", None).get("/api/v1/nodes").await.expect(200);
    assert_eq!(asked().await, before);
    tenants::a_confined_cluster_admin_stays_in_its_namespace(&plane).await;
    tenants::the_first_request_after_a_revocation_is_refused(&plane).await;

    let tenant = plane.tenant("confined").await;
    tenant.get("/api/v1/namespaces/team-a/pods").await.expect(200);
    plane.brevet.process.kill();
    assert_ne!(tenant.get("/api/v1/namespaces/team-b/pods").await.status, 200);
    plane.brevet.restart().await;
    an_outage_stops_agents_and_not_the_admin(&mut plane).await;
}

async fn an_outage_stops_agents_and_not_the_admin(plane: &mut Plane) {
    let agents = [plane.agent_by_token("member1").await, plane.agent_by_certificate("member1")];
    for agent in &agents {
        until("the agent's request", async || agent.get("/api/v1/services").await.status == 200).await;
    }
    plane.brevet.process.kill();
    for agent in &agents {
        // When an authorizer fails and no other allows, the apiserver answers 500.
        let answer = agent.get("/api/v1/services").await;
        assert!([401, 403, 500].contains(&answer.status), "{answer:?}");
    }
    let admins = [plane.by_token(&plane.apiserver.admin_token), plane.by_certificate("operator", None)];
    for admin in admins {
        let secret = json!({"metadata": {"generateName": "outage-"}});
        admin.send("POST", "/api/v1/namespaces/karmada-cluster/secrets", secret).await.expect(201);
    }
}

impl Plane {
    /// `wire` gives the flags for the authorization webhook, from the path of its kubeconfig.
    async fn start(wire: impl FnOnce(&Brevet, &str) -> Vec<String>) -> Self {
        let idp = Idp::start().await;
        let setup = rig::setup(&idp, json!({"agentsRegister": true, "callerTokenFile": "caller"}));
        setup.folder.write("caller", CALLER);
        let brevet = setup.start().await;
        let (folder, caller) = (&brevet.setup.folder, json!({"token": CALLER}));

        let mut flags = brevet.apiserver_flags("karmada");
        brevet.webhook_kubeconfig("karmada", "tokenreview", caller.clone());
        flags.extend(wire(&brevet, &brevet.webhook_kubeconfig("karmada", "subjectaccessreview", caller.clone())));
        let users = json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": brevet.setup.config["listen"], "user": caller}]});
        let admission = rig::from_manual("kind: AdmissionConfiguration")
            .replace("/etc/brevet/admissionreview.kubeconfig", &folder.write("users.yaml", users.to_string()));
        flags.push(format!("--admission-control-config-file={}", folder.write("admission.yaml", admission)));
        let mut apiserver = Apiserver::spawn(&flags).await;
        if flags.iter().any(|flag| flag.starts_with("--authorization-config")) {
            apiserver.respawn(|flags| flags.retain(|flag| !flag.starts_with("--authorization-mode")));
        }
        apiserver.wait_ready().await;

        let plane = Self { idp, brevet, apiserver };
        plane.furnish().await;
        plane
    }

    async fn furnish(&self) {
        let admin = self.by_token(&self.apiserver.admin_token);
        for name in ["karmada-cluster", "karmada-system", "karmada-es-member1", "karmada-es-member10", "team-a"] {
            admin.send("POST", "/api/v1/namespaces", json!({"metadata": {"name": name}})).await.expect(201);
        }
        let version = json!({
            "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        let works = json!({
            "metadata": {"name": "works.work.karmada.io"},
            "spec": {"group": "work.karmada.io", "scope": "Namespaced", "names": {"kind": "Work", "plural": "works"}, "versions": [version]},
        });
        admin.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", works).await.expect(201);
        self.make_cluster_admin("operator").await;
        self.make_cluster_admin("corp:ci").await;
        self.apiserver.apply(&rig::admission_webhook(&self.brevet)).await;

        let (agent, path) =
            (self.agent_by_certificate("member1"), "/api/v1/namespaces/karmada-cluster/secrets?dryRun=All");
        let probe = async || agent.send("POST", path, json!({"metadata": {"name": "other"}})).await;
        until("the admission webhook", async || probe().await.status != 201).await;
        probe().await.says(403, "agents.brevet.dev");
    }

    /// Returns once the binding is in force: a later one is, for a user about whom Brevet has no opinion.
    pub async fn make_cluster_admin(&self, user: &str) {
        let witness = format!("witness-{:x}", fastrand::u64(..));
        let binding = json!({
            "metadata": {"name": witness},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": user}, {"kind": "User", "name": witness}],
        });
        let admin = self.by_token(&self.apiserver.admin_token);
        admin.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await.expect(201);
        let witness = self.by_certificate(&witness, None);
        until("the binding", async || witness.get("/api/v1/nodes").await.status == 200).await;
    }

    pub fn by_token(&self, token: &str) -> User {
        User { url: self.apiserver.url.clone(), http: self.apiserver.http.clone(), token: Some(token.to_owned()) }
    }

    pub fn by_certificate(&self, name: &str, group: Option<&str>) -> User {
        let ca = &self.apiserver.ca;
        let http = http_client(Some(&ca.cert_pem)).identity(ca.issue(name, group, &[]).identity()).build().unwrap();
        User { url: self.apiserver.url.clone(), http, token: None }
    }

    pub async fn agent_by_token(&self, cluster: &str) -> User {
        self.by_token(&rig::agent_token(&self.brevet, &self.idp, cluster).await)
    }

    pub fn agent_by_certificate(&self, cluster: &str) -> User {
        self.by_certificate(&rig::agent_name(cluster), Some("system:karmada:agents"))
    }

    /// `corp:ci`, a cluster-admin, with a token for `team-a/<secret>`.
    pub async fn tenant(&self, secret: &str) -> User {
        self.by_token(&self.brevet.token(&self.idp.jwt(json!({})), &format!("team-a/{secret}")).await)
    }
}

impl User {
    pub fn at(self, url: String) -> Self {
        Self { url, ..self }
    }

    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        self.token.iter().fold(request, reqwest::RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request("GET", path)).await
    }

    pub async fn get_as(&self, user: &str, path: &str) -> Answer {
        Answer::to(self.request("GET", path).header("impersonate-user", user)).await
    }

    pub async fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        Answer::to(self.request(method, path).header("content-type", kind).body(body.to_string())).await
    }

    /// What the apiserver's whole chain of authorizers says.
    pub async fn may(&self, attributes: &Value) -> bool {
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        self.send("POST", path, json!({"spec": attributes})).await.expect(201)["status"]["allowed"] == true
    }
}
