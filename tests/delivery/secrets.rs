//! A projector with the RBAC that the manual gives it, and the Secrets that it fills. The benchmark uses this too.

#![allow(dead_code)]

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::{
    Answer, Apiserver, Brevet, Idp, Process, brevet, eventually, free_port, http_client, metric, until,
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// A rule that grants these targets to the projector, each with a user name of its own.
pub fn rule(name: &str, targets: &[&str], ttl: &str) -> Value {
    json!({
        "name": name, "trust": "corp", "targets": targets, "ttl": ttl,
        "when": "claims.sub == 'projector'", "username": "target.namespace + ':' + target.secret",
    })
}

/// An apiserver with the ClusterRole of `docs/projector.md`, word for word.
pub async fn control_plane() -> Apiserver {
    let cluster = Apiserver::start(&[]).await;
    let mut blocks = include_str!("../../docs/projector.md").split("```yaml").skip(1);
    let role = blocks.find(|block| block.contains("kind: ClusterRole\n")).unwrap();
    cluster.apply(role.split("```").next().unwrap()).await;
    cluster
}

async fn create(cluster: &Apiserver, path: &str, object: Value) -> Value {
    cluster.request(&cluster.admin_token, "POST", path, Some(object)).await.expect(201)
}

/// A namespace, with a service account that is bound to the projector's role in it and has no other right.
pub struct Namespace<'a> {
    pub cluster: &'a Apiserver,
    pub name: &'a str,
    pub account_token: String,
}

impl<'a> Namespace<'a> {
    pub async fn new(cluster: &'a Apiserver, name: &'a str) -> Self {
        create(cluster, "/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
        let accounts = format!("/api/v1/namespaces/{name}/serviceaccounts");
        create(cluster, &accounts, json!({"metadata": {"name": "projector"}})).await;
        let issued = create(cluster, &format!("{accounts}/projector/token"), json!({"spec": {}})).await;
        let namespace = Self { cluster, name, account_token: issued["status"]["token"].as_str().unwrap().to_owned() };
        namespace.bind(&format!("{RBAC}/namespaces/{name}/rolebindings")).await;
        namespace
    }

    /// Lets this namespace's service account serve every namespace.
    pub async fn bind_everywhere(&self) {
        self.bind(&format!("{RBAC}/clusterrolebindings")).await;
    }

    async fn bind(&self, bindings: &str) {
        let binding = json!({
            "metadata": {"name": self.name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "brevet-projector"},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.name, "name": "projector"}],
        });
        create(self.cluster, bindings, binding).await;
    }

    pub fn kubeconfig(&self) -> String {
        self.cluster.kubeconfig(json!({"token": self.account_token}))
    }

    /// A projector for this namespace alone.
    pub async fn projector(&self, idp: &Idp, server: &Brevet) -> Projector {
        Projector::start(idp, server, &["--kubeconfig", &self.kubeconfig(), "--namespace", self.name]).await
    }

    /// Creates a labelled Secret, from an object that holds whatever else it should have.
    pub async fn add(&self, name: &str, mut secret: Value) -> Value {
        secret["metadata"]["name"] = name.into();
        secret["metadata"]["labels"]["brevet.dev/token"] = "true".into();
        create(self.cluster, &format!("/api/v1/namespaces/{}/secrets", self.name), secret).await
    }

    pub async fn request(&self, method: &str, name: &str, body: Option<Value>) -> Answer {
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", self.name);
        self.cluster.request(&self.cluster.admin_token, method, path.trim_end_matches('/'), body).await
    }

    pub async fn get(&self, name: &str) -> Value {
        self.request("GET", name, None).await.expect(200)
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Value {
        self.request("PATCH", name, Some(patch)).await.expect(200)
    }

    /// Waits for the key `token` to hold something other than `old`.
    pub async fn next_token(&self, name: &str, old: &str) -> String {
        let what = format!("a new token in {}/{name}", self.name);
        eventually(&what, async || value(&self.get(name).await, "token").filter(|new| new != old)).await
    }

    /// The messages of a Secret's Events with this reason.
    pub async fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let selector = format!("involvedObject.name={name},reason={reason}");
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector={selector}", self.name);
        let events = self.cluster.request(&self.cluster.admin_token, "GET", &path, None).await.expect(200);
        events["items"].as_array().unwrap().iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn event(&self, name: &str, reason: &str) -> String {
        eventually(&format!("an Event {reason} on {name}"), async || self.events(name, reason).await.pop()).await
    }
}

pub fn value(secret: &Value, key: &str) -> Option<String> {
    Some(String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).unwrap()).unwrap())
}

pub struct Projector {
    pub process: Process,
    port: u16,
    http: reqwest::Client,
}

impl Projector {
    /// Unless the flags name a source, its company JWT is for the subject `projector`.
    pub async fn start(idp: &Idp, server: &Brevet, flags: &[&str]) -> Self {
        let (mut command, port) = (brevet(), free_port());
        command.args(["projector", "--server", &server.url, "--ca-file", &server.ca_file()]).args(flags);
        if !flags.iter().any(|flag| flag.starts_with("--from-")) {
            command.args(["--from-file", &server.setup.folder.write("jwt", idp.jwt(json!({"sub": "projector"})))]);
        }
        let mut process = Process::spawn(command.arg(format!("--ops-listen=127.0.0.1:{port}")));
        process.wait_for_port(port).await;
        Self { process, port, http: http_client(None).build().unwrap() }
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.http.get(format!("http://127.0.0.1:{}{path}", self.port))).await
    }

    /// A series, without the `brevet_projector_` of its name.
    pub async fn metric(&self, series: &str) -> usize {
        metric(&self.get("/metrics").await.text, &format!("brevet_projector_{series}")).unwrap() as usize
    }

    pub async fn renewals(&self, result: &str) -> usize {
        self.metric(&format!("renewals_total{{result=\"{result}\"}}")).await
    }

    pub async fn secrets(&self, state: &str) -> usize {
        self.metric(&format!("secrets{{state=\"{state}\"}}")).await
    }

    pub async fn until_fresh(&self, count: usize) {
        until(&format!("{count} fresh Secrets"), async || self.secrets("fresh").await == count).await;
    }
}
