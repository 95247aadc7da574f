//! Brevet, an apiserver that knows nothing of it, and gates between them. The benchmark uses this too.

#![allow(dead_code)]

use std::process::Command;

use base64::prelude::*;
use reqwest::{RequestBuilder, Response, Version};
use serde_json::{Value, json};

use super::kubelet::Kubelet;
use crate::harness::{
    Answer, Apiserver, Brevet, Ca, Folder, Idp, PATIENCE, Process, Setup, apiserver::kubeconfig, brevet, claims_of,
    free_port, http_client, metric,
};

pub const CONFIGMAPS: &str = "/api/v1/namespaces/team-a/configmaps";
pub const POD: &str = "/api/v1/namespaces/team-a/pods/web";
pub const GATE_USER: &str = "system:serviceaccount:brevet:brevet-gate";
pub const IMPERSONATOR: &str = "system:serviceaccount:karmada-cluster:karmada-impersonator";

const TENANT: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: brevet}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: brevet-gate, namespace: brevet}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: team-a}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: team-a}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant, namespace: team-a}
rules: [{apiGroups: [''], resources: [configmaps, pods, pods/exec, pods/attach, pods/portforward, pods/log], verbs: ['*']}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant, namespace: team-a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{kind: Group, name: 'brevet:namespace:team-a'}, {kind: ServiceAccount, name: default}]
";

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, namespaces: [team-a], resources: [{group: '', resources: [secrets, 'pods/*']}]}]
";

/// The company IdP, and a Brevet in whose config the cluster is `member1`.
pub struct Sts {
    pub idp: Idp,
    pub brevet: Brevet,
}

pub struct Rig {
    pub sts: Sts,
    pub apiserver: Apiserver,
    pub kubelet: Kubelet,
    pub folder: Folder,
}

pub struct Gate {
    pub url: String,
    pub process: Process,
    pub ca: Ca,
    pub folder: Folder,
    pub http1: reqwest::Client,
    pub http2: reqwest::Client,
    pub ops: String,
}

impl Sts {
    pub async fn start() -> Self {
        let idp = Idp::start().await;
        let impersonator = "karmada-cluster/member1-impersonator";
        let rule = json!({
            "name": "karmada", "trust": "corp", "targets": [impersonator], "when": "claims.sub == 'karmada'",
            "username": format!("'{IMPERSONATOR}'"), "allowSystemNames": [IMPERSONATOR],
        });
        let clusters = json!([
            {"name": "member1", "accepts": ["*/deployer", impersonator]},
            {"name": "other", "accepts": ["*/deployer"]},
        ]);
        Self {
            brevet: Setup::new(&idp).with("rules", rule).set("clusters", clusters).with_followers().start().await,
            idp,
        }
    }

    /// A token of the user `corp:<subject>` for the namespace `team-a`.
    pub async fn token(&self, subject: &str) -> String {
        self.brevet.token(&self.idp.jwt(json!({"sub": subject})), "team-a/deployer").await
    }

    pub async fn token_until(&self, expiry: i64) -> String {
        self.brevet.token(&self.idp.jwt(json!({"exp": expiry})), "team-a/deployer").await
    }

    pub async fn revoke(&self, token: &str) {
        self.brevet.revoke_held(token).await.expect(200);
    }
}

impl Rig {
    pub async fn start(flags: &[&str]) -> Self {
        let folder = Folder::default();
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        flags.extend([
            format!("--audit-policy-file={}", folder.write("audit.yaml", AUDIT_POLICY)),
            format!("--audit-log-path={}", folder.path("audit.log")),
            "--kubelet-preferred-address-types=InternalIP".to_owned(),
        ]);
        let (sts, apiserver) = tokio::join!(Sts::start(), Apiserver::start(&flags));
        // The gate runs with the rights that its manual lists, and no others.
        let (_, page) = include_str!("../../docs/gate.md").split_once("```yaml\n").unwrap();
        apiserver.apply(&format!("---{TENANT}---\n{}", page.split_once("```").unwrap().0)).await;
        Self { kubelet: Kubelet::start(&apiserver).await, sts, apiserver, folder }
    }

    /// An apiserver and a gate, both with their usual flags.
    pub async fn with_gate() -> (Self, Gate) {
        let rig = Self::start(&[]).await;
        let gate = rig.gate(&[]).await;
        (rig, gate)
    }

    /// A gate with a token of its service account.
    pub async fn gate(&self, flags: &[&str]) -> Gate {
        let token = self.service_account_token("brevet", "brevet-gate").await;
        Gate::start(&self.sts.brevet, &self.apiserver.kubeconfig(json!({"token": token})), flags).await
    }

    /// A gate that has read its feed.
    pub async fn following_gate(&self, flags: &[&str]) -> Gate {
        let token = format!("--caller-token-file={}", self.sts.brevet.follower_token_file());
        let gate = self.gate(&[flags, &[&token]].concat()).await;
        crate::harness::until("the feed", async || gate.metric("following").await == 1.0).await;
        gate
    }

    pub async fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        self.admin("POST", &path, json!({"spec": {}})).await["status"]["token"].as_str().unwrap().to_owned()
    }

    /// A write by the administrator, straight to the apiserver. It must succeed.
    pub async fn admin(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.apiserver.request(&self.apiserver.admin_token, method, path, Some(body)).await;
        assert!(answer.status < 300, "{answer:?}");
        answer.json
    }

    /// Creates a ConfigMap in `team-a`, and returns its resource version.
    pub async fn create(&self, name: &str) -> String {
        let created = self.admin("POST", CONFIGMAPS, json!({"metadata": {"name": name}})).await;
        created["metadata"]["resourceVersion"].as_str().unwrap().to_owned()
    }

    /// Waits for a line of the apiserver's audit log that passes the test.
    pub async fn audited(&self, test: impl Fn(&Value) -> bool) -> Value {
        let find = || self.folder.read("audit.log").lines().flat_map(serde_json::from_str::<Value>).find(&test);
        crate::harness::eventually("a line in the apiserver's audit log", async || find()).await
    }
}

impl Gate {
    /// Without waiting for it. A flag in `flags`, written `--name=value`, replaces the default of that name.
    pub fn spawn(sts: &Brevet, kubeconfig: &str, flags: &[&str]) -> Self {
        let (folder, ca, port, ops) = (Folder::default(), Ca::new("gate"), free_port(), free_port());
        let serving = ca.server();
        let defaults = [
            format!("--server={}", sts.url),
            format!("--ca-file={}", sts.ca_file()),
            "--cluster=member1".to_owned(),
            format!("--kubeconfig={kubeconfig}"),
            format!("--listen=127.0.0.1:{port}"),
            format!("--ops-listen=127.0.0.1:{ops}"),
            format!("--tls-cert-file={}", folder.write("tls.crt", serving.cert_pem)),
            format!("--tls-key-file={}", folder.write("tls.key", serving.key_pem)),
        ];
        let is_given = |flag: &String| flags.iter().any(|given| given.split('=').next() == flag.split('=').next());
        let process = Process::spawn(brevet().arg("gate").args(defaults.iter().filter(|f| !is_given(f))).args(flags));
        let (http1, http2) = (client(&ca, Version::HTTP_11), client(&ca, Version::HTTP_2));
        let (url, ops) = (format!("https://127.0.0.1:{port}"), format!("http://127.0.0.1:{ops}"));
        Self { url, process, ca, folder, http1, http2, ops }
    }

    pub async fn start(sts: &Brevet, kubeconfig: &str, flags: &[&str]) -> Self {
        let mut gate = Self::spawn(sts, kubeconfig, flags);
        let ask = || gate.http1.get(format!("{}/readyz", gate.ops)).send();
        gate.process.wait_until("the gate", async || ask().await.is_ok_and(|answer| answer.status() == 200)).await;
        gate
    }

    pub fn request(&self, http: &reqwest::Client, token: &str, path: &str) -> RequestBuilder {
        http.get(format!("{}{path}", self.url)).bearer_auth(token)
    }

    pub async fn get(&self, token: &str, path: &str) -> Answer {
        Answer::to(self.request(&self.http2, token, path)).await
    }

    /// The status alone. The answer to a request that crosses its token's end may be cut short.
    pub async fn status(&self, token: &str, path: &str) -> u16 {
        let response = self.request(&self.http2, token, path).send().await.unwrap();
        let status = response.status().as_u16();
        let _ = response.bytes().await;
        status
    }

    /// Asks the cluster whom it takes the caller for. The headers are the caller's to add.
    pub fn whoami(&self, http: &reqwest::Client) -> RequestBuilder {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        http.post(format!("{}/apis/authentication.k8s.io/v1/selfsubjectreviews", self.url)).json(&review)
    }

    /// A watch of the ConfigMaps in `team-a`, from this resource version on.
    pub async fn watch(&self, http: &reqwest::Client, token: &str, version: &str) -> Watch {
        let path = format!("{CONFIGMAPS}?watch=true&resourceVersion={version}");
        // The limit covers the watch's whole life, in which a benchmark opens thousands more.
        let response = self.request(http, token, &path).timeout(5 * PATIENCE).send().await.unwrap();
        assert_eq!(response.status(), 200);
        Watch { response, unread: Vec::new() }
    }

    /// An exec, opened as a browser opens it.
    pub async fn websocket(&self, token: &str) -> reqwest::Upgraded {
        let bearer = format!("base64url.bearer.authorization.k8s.io.{}", BASE64_URL_SAFE_NO_PAD.encode(token));
        let request =
            self.http1.get(format!("{}{POD}/exec?container=quiet&command=cat&stdin=true&stdout=true", self.url));
        let request = request
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "MDEyMzQ1Njc4OWFiY2RlZg==")
            .header("sec-websocket-protocol", format!("{bearer}, v5.channel.k8s.io"));
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 101);
        assert_eq!(response.headers()["sec-websocket-protocol"], "v5.channel.k8s.io");
        response.upgrade().await.unwrap()
    }

    /// kubectl in `team-a`, for this `user` entry of a kubeconfig.
    pub fn kubectl(&self, rig: &Rig, user: Value) -> Command {
        let config = kubeconfig(&self.url, Some(&self.ca.cert_pem), user);
        let mut command =
            rig.apiserver.kubectl_command(&self.folder.write(&format!("{:x}", fastrand::u64(..)), config));
        command.args(["--namespace", "team-a"]);
        command
    }

    /// A series without its `brevet_gate_`.
    pub async fn metric(&self, series: &str) -> f64 {
        self.ops_metric(&format!("brevet_gate_{series}")).await
    }

    pub async fn ops_metric(&self, series: &str) -> f64 {
        let exposition = Answer::to(self.http1.get(format!("{}/metrics", self.ops))).await.text;
        metric(&exposition, series).unwrap()
    }

    /// Waits for the audit line that says that this token's requests were cut.
    pub async fn cut(&self, token: &str) -> Value {
        self.process.audited("gate.cut", |line| line["credentialId"] == credential_id(token)).await
    }
}

pub fn client(ca: &Ca, version: Version) -> reqwest::Client {
    let builder = http_client(Some(&ca.cert_pem));
    if version == Version::HTTP_2 { builder.http2_prior_knowledge() } else { builder.http1_only() }.build().unwrap()
}

pub fn credential_id(token: &str) -> String {
    format!("JTI={}", claims_of(token)["jti"].as_str().unwrap())
}

/// A `user` entry whose exec plugin prints the file at `path`, which [`exec_credential`] fills.
pub fn exec_user(path: &str) -> Value {
    let version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": version, "command": "cat", "args": [path], "interactiveMode": "Never"}})
}

pub fn exec_credential(token: &str) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}})
        .to_string()
}

pub struct Watch {
    response: Response,
    unread: Vec<u8>,
}

impl Watch {
    /// The object of the next event, or `None` at a clean end between two events. Any other end fails the test.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Some(serde_json::from_slice::<Value>(&line).unwrap()["object"].take());
            }
            let Some(chunk) = self.response.chunk().await.unwrap() else {
                assert!(self.unread.is_empty(), "the watch ended inside an event");
                return None;
            };
            self.unread.extend_from_slice(&chunk);
        }
    }

    pub async fn sees(&mut self, name: &str) {
        assert_eq!(self.next().await.expect("the watch has ended")["metadata"]["name"], name);
    }

    pub async fn ends(&mut self) {
        assert_eq!(self.next().await, None);
    }
}
