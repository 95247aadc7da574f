//! A real kube-apiserver on a real etcd.

use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Answer, Ca, Folder, Output, Process, free_port, http_client, run, tool};

pub struct Etcd {
    pub url: String,
    pub process: Process,
    _folder: Folder,
}

impl Etcd {
    pub async fn start() -> Self {
        let (folder, port) = (Folder::default(), free_port());
        let (url, peer) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{}", free_port()));
        let mut process = Process::spawn(tool("etcd").args([
            format!("--data-dir={}", folder.path("data")),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]));
        process.wait_for_port(port).await;
        Self { url, process, _folder: folder }
    }
}

pub struct Apiserver {
    /// Also the issuer of its service-account tokens.
    pub url: String,
    /// Signs its serving certificate, and the client certificates that it accepts. On disk as `ca.crt` and `ca.key`.
    pub ca: Ca,
    /// A static token of a user `admin` in `system:masters`.
    pub admin_token: String,
    pub http: reqwest::Client,
    pub process: Process,
    pub etcd: Etcd,
    pub folder: Folder,
    flags: Vec<String>,
}

impl Apiserver {
    /// Starts it with RBAC and these flags besides, and waits until it is ready.
    pub async fn start(extra: &[String]) -> Self {
        let mut apiserver = Self::spawn(extra).await;
        apiserver.wait_ready().await;
        apiserver
    }

    /// Starts it without waiting. A flag in `extra` replaces the default of the same name.
    pub async fn spawn(extra: &[String]) -> Self {
        let (folder, ca, port, etcd) = (Folder::default(), Ca::new("cluster"), free_port(), Etcd::start().await);
        let (url, admin_token) = (format!("https://127.0.0.1:{port}"), format!("{:032x}", fastrand::u128(..)));
        let serving = ca.server();
        let signing = rcgen::KeyPair::generate().unwrap();
        folder.write("ca.key", &ca.key_pem);
        let mut flags = vec![
            format!("--etcd-servers={}", etcd.url),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", folder.write("tls.crt", serving.cert_pem)),
            format!("--tls-private-key-file={}", folder.write("tls.key", serving.key_pem)),
            format!("--client-ca-file={}", folder.write("ca.crt", &ca.cert_pem)),
            format!(
                "--token-auth-file={}",
                folder.write("tokens.csv", format!("{admin_token},admin,1,system:masters\n"))
            ),
            format!("--service-account-key-file={}", folder.write("sa.pub", signing.public_key_pem())),
            format!("--service-account-signing-key-file={}", folder.write("sa.key", signing.serialize_pem())),
            format!("--service-account-issuer={url}"),
            format!("--service-account-jwks-uri={url}/openid/v1/jwks"),
        ];
        flags.extend(
            [
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--authorization-mode=RBAC",
                // With etcd 3.4, the watch cache fails a watch that names no resourceVersion.
                "--watch-cache=false",
                "--enable-priority-and-fairness=false",
            ]
            .map(String::from),
        );
        flags.retain(|flag| !extra.iter().any(|given| given.split('=').next() == flag.split('=').next()));
        if extra.iter().any(|given| given.starts_with("--authorization-config")) {
            flags.retain(|flag| !flag.starts_with("--authorization-mode"));
        }
        flags.extend_from_slice(extra);
        let http = http_client(Some(&ca.cert_pem)).build().unwrap();
        Self {
            process: Process::spawn(tool("kube-apiserver").args(&flags)),
            url,
            ca,
            admin_token,
            http,
            etcd,
            folder,
            flags,
        }
    }

    pub async fn wait_ready(&mut self) {
        let ask = || self.http.get(format!("{}/readyz", self.url)).bearer_auth(&self.admin_token).send();
        self.process.wait_until("the apiserver", async || ask().await.is_ok_and(|answer| answer.status() == 200)).await;
    }

    /// Kills it and starts it again on the same etcd, without waiting. `change` may edit its flags.
    pub fn respawn(&mut self, change: impl FnOnce(&mut Vec<String>)) {
        self.process.kill();
        change(&mut self.flags);
        self.process = Process::spawn(tool("kube-apiserver").args(&self.flags));
    }

    /// Writes a kubeconfig for this `user` entry, such as `{"token": …}`, and returns its path.
    pub fn kubeconfig(&self, user: Value) -> String {
        let name = format!("kubeconfig-{:x}", fastrand::u64(..));
        self.folder.write(&name, kubeconfig(&self.url, Some(&self.ca.cert_pem), user))
    }

    pub fn admin_kubeconfig(&self) -> String {
        self.kubeconfig(json!({"token": self.admin_token}))
    }

    pub fn kubectl_command(&self, kubeconfig: &str) -> Command {
        let mut command = tool("kubectl");
        command.args(["--kubeconfig", kubeconfig, "--cache-dir", &self.folder.path("cache")]);
        command
    }

    /// Runs kubectl as the holder of a token.
    pub async fn kubectl(&self, token: &str, arguments: &[&str]) -> Output {
        run(self.kubectl_command(&self.kubeconfig(json!({"token": token}))).args(arguments)).await
    }

    /// Runs kubectl as the administrator; it must succeed.
    pub async fn admin(&self, arguments: &[&str]) -> String {
        self.kubectl(&self.admin_token, arguments).await.ok()
    }

    /// Applies YAML or JSON manifests as the administrator.
    pub async fn apply(&self, manifests: &str) {
        let file = self.folder.write(&format!("manifests-{:x}.yaml", fastrand::u64(..)), manifests);
        self.admin(&["apply", "--server-side", "--validate=false", "-f", &file]).await;
    }

    /// One request as the holder of a token: much cheaper than kubectl.
    pub async fn request(&self, token: &str, method: &str, path: &str, body: Option<Value>) -> Answer {
        let mut request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).bearer_auth(token);
        if method == "PATCH" {
            request = request.header("content-type", "application/merge-patch+json");
        }
        Answer::to(if let Some(body) = body { request.json(&body) } else { request }).await
    }
}

/// The text of a kubeconfig with one cluster and one user. Webhooks are configured in the same form.
pub fn kubeconfig(server: &str, ca_pem: Option<&str>, user: Value) -> String {
    let mut cluster = json!({"server": server});
    if let Some(pem) = ca_pem {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
    }
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    config.to_string()
}

/// `metadata.managedFields` that an apiserver stores and that the generated types cannot read.
pub fn unparsable_managed_fields(api_version: &str) -> Value {
    let nested = (0..200).fold(json!({}), |inner, _| json!({ "f:a": inner }));
    json!([{
        "manager": "m", "operation": "Update", "apiVersion": api_version, "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": nested,
    }])
}
