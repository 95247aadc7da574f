//! An apiserver with the manual's roles, and approvers and requesters that hold no others.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Apiserver, Ca, Folder, Process, brevet, free_port, http_client, tool, until};

pub const OWN: &str = "brevet.dev/workload";
pub const BUILT_IN: &str = "kubernetes.io/kube-apiserver-client";
pub const REQUESTER: &str = "system:serviceaccount:default:app";

/// The YAML block of the manual that holds these words.
pub fn from_manual(words: &str) -> &'static str {
    let blocks = include_str!("../../docs/certificates.md").split("```yaml\n").skip(1);
    blocks.map(|rest| rest.split_once("```").unwrap().0).find(|block| block.contains(words)).unwrap()
}

/// An approver's config and CA.
pub struct Rules {
    pub config: Value,
    pub ca: Ca,
    pub folder: Folder,
}

impl Default for Rules {
    /// One permissive rule, `apps`: [`REQUESTER`] may have any name but a URI, from either signer.
    fn default() -> Self {
        let (folder, ca) = (Folder::default(), Ca::new("workload"));
        folder.write("ca.crt", &ca.cert_pem);
        folder.write("ca.key", &ca.key_pem);
        let config = json!({
            "signer": {"name": OWN, "certFile": "ca.crt", "keyFile": "ca.key"},
            "rules": [{
                "name": "apps",
                "signers": [OWN, BUILT_IN],
                "when": format!("requester.username == '{REQUESTER}'"),
                "usages": ["digital signature", "server auth", "client auth"],
                "allow": ["commonName", "organizations", "dnsNames", "ipAddresses"],
                "maxLifetime": "1h",
            }],
        });
        Self { config, ca, folder }
    }
}

impl Rules {
    /// Sets a key of the first rule.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config["rules"][0][key] = value.into();
        self
    }

    pub fn save(&self) -> String {
        self.folder.write("approver.yaml", format!("{:#}", self.config))
    }
}

pub struct Cluster {
    pub apiserver: Apiserver,
    /// Of [`REQUESTER`].
    pub token: String,
    requester_kubeconfig: String,
    approver_kubeconfig: String,
}

pub struct Approver {
    pub process: Process,
    pub ops: String,
}

impl Cluster {
    pub async fn start(flags: &[String]) -> Self {
        let apiserver = Apiserver::start(flags).await;
        apiserver.apply(from_manual("name: brevet-approver")).await;
        let approver = account(&apiserver, "approver", "brevet-approver").await;
        let token = account(&apiserver, "app", "brevet-cert").await;
        Self {
            requester_kubeconfig: apiserver.kubeconfig(json!({"token": token})),
            approver_kubeconfig: apiserver.kubeconfig(json!({"token": approver})),
            token,
            apiserver,
        }
    }

    /// kube-controller-manager, signing with the apiserver's CA and approving nothing.
    pub fn built_in_signer(&self) -> Process {
        Process::spawn(tool("kube-controller-manager").args([
            format!("--kubeconfig={}", self.apiserver.admin_kubeconfig()),
            format!("--cluster-signing-cert-file={}", self.apiserver.folder.path("ca.crt")),
            format!("--cluster-signing-key-file={}", self.apiserver.folder.path("ca.key")),
            "--controllers=certificatesigningrequest-signing-controller".to_owned(),
            "--leader-elect=false".to_owned(),
            "--secure-port=0".to_owned(),
        ]))
    }

    pub async fn approver(&self, rules: &Rules) -> Approver {
        self.approver_with_audit_log(rules, None).await
    }

    pub async fn approver_with_audit_log(&self, rules: &Rules, log: Option<Stdio>) -> Approver {
        let address = format!("127.0.0.1:{}", free_port());
        let flags = ["--config", &rules.save(), "--kubeconfig", &self.approver_kubeconfig, "--ops-listen", &address];
        let mut process = Process::spawn_with_stdout(brevet().arg("approver").args(flags), log);
        let ops = format!("http://{address}");
        let http = http_client(None).build().unwrap();
        let is_ready = async || http.get(format!("{ops}/readyz")).send().await.is_ok_and(|it| it.status() == 200);
        process.wait_until("the approver", is_ready).await;
        Approver { process, ops }
    }

    /// `brevet cert` as [`REQUESTER`]. The flags are split at spaces.
    pub fn cert(&self, out: &Folder, flags: &str) -> Command {
        let mut command = brevet();
        command.args(["cert", "--kubeconfig", &self.requester_kubeconfig, "--out"]).arg(out.root());
        command.args(flags.split(' '));
        command
    }
}

pub async fn bind(apiserver: &Apiserver, user: &str, role: &str) {
    let binding = json!({
        "metadata": {"generateName": "test-"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    });
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    apiserver.request(&apiserver.admin_token, "POST", path, Some(binding)).await.expect(201);
}

/// Makes a service account that has this role, and returns its token.
async fn account(apiserver: &Apiserver, name: &str, role: &str) -> String {
    let (admin, path) = (&apiserver.admin_token, "/api/v1/namespaces/default/serviceaccounts");
    bind(apiserver, &format!("system:serviceaccount:default:{name}"), role).await;
    let create = || apiserver.request(admin, "POST", path, Some(json!({"metadata": {"name": name}})));
    until("the default namespace", async || create().await.status == 201).await;
    let answer = apiserver.request(admin, "POST", &format!("{path}/{name}/token"), Some(json!({}))).await;
    answer.expect(201)["status"]["token"].as_str().unwrap().to_owned()
}
