//! Real Helm on the chart, and the objects that come of it.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::{Apiserver, Ca, Folder, Output, run, tool, until};

pub const NAMESPACE: &str = "brevet";

/// The path of a file in the project.
pub fn path(name: &str) -> String {
    format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

/// Some of the chart's examples, with changes on top.
pub struct Release {
    pub name: &'static str,
    examples: Vec<&'static str>,
    pub changes: Value,
}

impl Release {
    pub fn of(examples: &[&'static str], changes: Value) -> Self {
        Self { name: "brevet", examples: examples.to_vec(), changes }
    }

    pub async fn render(&self) -> Objects {
        Objects::parse(&self.with_values(&["template"]).await.ok())
    }

    /// Why Helm will not render it.
    pub async fn refusal(&self) -> String {
        self.with_values(&["template"]).await.failed()
    }

    /// Installs or upgrades it, and returns the notes.
    pub async fn apply(&self, cluster: &Apiserver) -> String {
        self.with_values(&["upgrade", "--install", "--kubeconfig", &cluster.admin_kubeconfig()]).await.ok()
    }

    pub async fn uninstall(&self, cluster: &Apiserver) {
        helm(&["uninstall", self.name, "--kubeconfig", &cluster.admin_kubeconfig()]).await.ok();
    }

    async fn with_values(&self, words: &[&str]) -> Output {
        let (folder, chart) = (Folder::default(), path("helm/brevet"));
        let examples = self.examples.iter().map(|name| format!("{chart}/examples/{name}.yaml"));
        let files: Vec<_> = examples.chain([folder.write("changes.json", self.changes.to_string())]).collect();
        helm(&[words, &[self.name, &chart, "--values", &files.join(",")]].concat()).await
    }
}

pub async fn helm(words: &[&str]) -> Output {
    let home = Folder::default();
    let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"].map(|it| (it, home.root()));
    run(tool("helm").args(words).args(["--namespace", NAMESPACE]).envs(homes)).await
}

pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn parse(yaml: &str) -> Self {
        let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
        Self(documents.into_iter().filter(Value::is_object).collect())
    }

    /// What a kubelet would be given: the Deployments of the chart's namespace, and what they mount.
    pub async fn stored_in(cluster: &Apiserver) -> Self {
        let mut objects = Vec::new();
        for (api, kind) in [("apis/apps/v1", "Deployment"), ("api/v1", "ConfigMap"), ("api/v1", "Secret")] {
            let path = format!("/{api}/namespaces/{NAMESPACE}/{}s", kind.to_lowercase());
            let list = cluster.request(&cluster.admin_token, "GET", &path, None).await.expect(200);
            for mut object in items(&list["items"]).iter().cloned() {
                object["kind"] = kind.into();
                objects.push(object);
            }
        }
        Self(objects)
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    #[track_caller]
    pub fn pod(&self, deployment: &str) -> &Value {
        &self.get("Deployment", deployment)["spec"]["template"]["spec"]
    }
}

/// The entries of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn secret(name: &str, files: &[(&str, &str)]) -> Value {
    let data: Value = files.iter().map(|(key, content)| (*key, BASE64_STANDARD.encode(content))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

/// A serving certificate for loopback, with its CA.
pub fn tls_secret(name: &str, ca: &Ca) -> Value {
    let leaf = ca.server();
    secret(name, &[("tls.crt", &leaf.cert_pem), ("tls.key", &leaf.key_pem), ("ca.crt", &ca.cert_pem)])
}

pub fn seal_secret(name: &str) -> Value {
    secret(name, &[("seal.key", &BASE64_STANDARD.encode(std::array::from_fn::<_, 32, _>(|_| fastrand::u8(..))))])
}

/// Creates an object of the core group, waiting for its namespace if the apiserver has yet to make it.
pub async fn create(cluster: &Apiserver, namespace: &str, object: Value) {
    let path = format!("/api/v1/namespaces/{namespace}/{}s", text(&object["kind"]).to_lowercase());
    let post = || cluster.request(&cluster.admin_token, "POST", &path, Some(object.clone()));
    until(&path, async || Some(post().await).filter(|it| it.status != 404).map(|it| it.expect(201)).is_some()).await;
}

/// A namespace that enforces the `restricted` Pod Security level.
pub async fn create_namespace(cluster: &Apiserver, name: &str) {
    let namespace = json!({"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.request(&cluster.admin_token, "POST", "/api/v1/namespaces", Some(namespace)).await.expect(201);
}

/// Creates a Secret that asks the projector for a token.
pub async fn ask_for_token(cluster: &Apiserver, namespace: &str, name: &str) {
    let mut secret = secret(name, &[]);
    secret["metadata"]["labels"] = json!({"brevet.dev/token": "true"});
    create(cluster, namespace, secret).await;
}

pub async fn projected_token(cluster: &Apiserver, namespace: &str, name: &str) -> Option<String> {
    let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
    let secret = cluster.request(&cluster.admin_token, "GET", &path, None).await.json;
    secret["data"]["token"].as_str().map(|token| String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap())
}
