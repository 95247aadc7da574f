//! A control plane with the Clusters `member1`, in push mode, and `member2`, whose agent the tests play.

use serde_json::{Value, json};

use crate::{
    authorization::rig,
    gate::rig::Gate,
    harness::{Answer, Apiserver, Brevet, Idp, until},
};

pub const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
pub const OWN: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/member2";
pub const STATUS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/member2/status";
pub const AGENT: &str = "system:karmada:agent:member2";

pub struct Plane {
    pub idp: Idp,
    pub brevet: Brevet,
    pub apiserver: Apiserver,
    pub gate: Gate,
    pub gate_kubeconfig: String,
    /// The agent's.
    pub token: String,
}

impl Plane {
    /// The cluster `karmada` has these keys besides `agents: true`. The gate has the role that `setup` writes.
    pub async fn start(keys: Value) -> Self {
        let idp = Idp::start().await;
        let brevet = rig::setup(&idp, keys.clone()).start().await;
        let mut flags = brevet.apiserver_flags("karmada");
        flags.extend(rig::authorization_flags(&brevet.webhook_kubeconfig("karmada", "subjectaccessreview", json!({}))));
        let apiserver = Apiserver::start(&flags).await;

        let (out, is_via_gate) = (brevet.setup.folder.path("out"), keys["agentsViaGate"] == true);
        let host = if is_via_gate { "apiserver" } else { "gate" };
        let mut setup = brevet.setup.command(&["setup", "--cluster", "karmada", "--for", host, "--out", &out]);
        crate::harness::run(&mut setup).await.ok();
        let role = brevet.setup.folder.read(if is_via_gate { "out/gate/gate-rbac.yaml" } else { "out/gate-rbac.yaml" });
        apiserver.apply(&role).await;
        define(&apiserver, "cluster.karmada.io", "Cluster").await;

        let pair = apiserver.ca.issue("system:serviceaccount:brevet:brevet-gate", None, &[]);
        let (cert, key) =
            (apiserver.folder.write("gate.crt", pair.cert_pem), apiserver.folder.write("gate.key", pair.key_pem));
        let gate_kubeconfig = apiserver.kubeconfig(json!({"client-certificate": cert, "client-key": key}));
        let gate = Gate::start(&brevet, &gate_kubeconfig, &["--cluster=karmada"]).await;
        let token = rig::agent_token(&brevet, &idp, "member2").await;
        let plane = Self { idp, brevet, apiserver, gate, gate_kubeconfig, token };
        plane.admin("POST", CLUSTERS, Some(cluster("member1", json!({"syncMode": "Push"})))).await;
        until("the gate's role", async || plane.gate.status(&plane.token, CLUSTERS).await == 200).await;
        plane
    }

    /// Restarts Brevet with these keys too, and signs the agent in again so that the gate has them at once.
    pub async fn reconfigure(&mut self, keys: Value) {
        self.brevet.setup.config["clusters"][0].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.brevet.restart().await;
        self.token = rig::agent_token(&self.brevet, &self.idp, "member2").await;
        until("the gate", async || self.gate.status(&self.token, CLUSTERS).await == 200).await;
    }

    /// A request by the administrator, straight to the apiserver. It must succeed.
    pub async fn admin(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let answer = self.apiserver.request(&self.apiserver.admin_token, method, path, body).await;
        assert!(answer.status < 300, "{answer:?}");
        answer.json
    }

    pub async fn stored(&self) -> Value {
        self.admin("GET", OWN, None).await
    }

    /// A request by the agent, through the gate.
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.gate.http2.request(method.parse().unwrap(), format!("{}{path}", self.gate.url)).bearer_auth(&self.token)
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        Answer::to(self.request(method, path).json(body)).await
    }

    /// The names in a list that the agent gets through the gate.
    pub async fn names(&self, path: &str) -> Vec<String> {
        let list = self.gate.get(&self.token, path).await.expect(200);
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// Adds a kind of Karmada's as a CRD. Only Works have a namespace.
pub async fn define(apiserver: &Apiserver, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let scope = if kind == "Work" { "Namespaced" } else { "Cluster" };
    let version = json!({
        "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    });
    apiserver.apply(&definition.to_string()).await;
    for path in [format!("/apis/{group}/v1alpha1"), format!("/apis/{group}/v1alpha1/{plural}")] {
        until("the CRD", async || apiserver.request(&apiserver.admin_token, "GET", &path, None).await.status == 200)
            .await;
    }
}

pub fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec})
}

/// The Cluster, changed so that Karmada would send member1's token to the agent.
pub fn redirected(mut cluster: Value) -> Value {
    cluster["spec"] = json!({
        "syncMode": "Push", "id": cluster["spec"]["id"], "apiEndpoint": "https://agent.example.test",
        "insecureSkipTLSVerification": true, "secretRef": {"namespace": "karmada-cluster", "name": "member1"},
    });
    cluster
}
