//! `join`, `leave` and `doctor --fleet` against real apiservers. No Karmada runs here: `tests/karmada` has that.

mod gitops;
mod hostile;
mod pull;
mod push;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Answer, Apiserver, Brevet, Idp, Output, Process, Setup, brevet, eventually, run, until};

const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
const SECRETS: &str = "/api/v1/namespaces/karmada-cluster/secrets";

/// Brevet, a control plane that has Karmada's two kinds, and a cluster that is to become the member `lab`.
struct Fleet {
    idp: Idp,
    server: Brevet,
    karmada: Apiserver,
    member: Apiserver,
}

impl Fleet {
    /// With `is_wired`, the member's apiserver asks Brevet about tokens.
    async fn start(is_wired: bool) -> Self {
        let idp = Idp::start().await;
        let mut setup = Setup::new(&idp)
            .set("include", json!(["members/*.yaml"]))
            .set("karmada", json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}}));
        setup.config["clusters"] = json!([{"name": "karmada", "authorizes": true, "agents": true}]);
        std::fs::create_dir(setup.folder.path("members")).unwrap();
        setup.folder.write("system-cas.crt", setup.folder.read("ca.crt"));
        let process =
            Process::spawn(setup.command(&["serve"]).env("SSL_CERT_FILE", setup.folder.path("system-cas.crt")));
        let mut server = setup.attach(process);
        server.wait_ready().await;

        let mut flags = server.apiserver_flags("karmada");
        let authorizer = server.webhook_kubeconfig("karmada", "subjectaccessreview", json!({}));
        flags.extend([
            "--authorization-mode=Webhook,RBAC".to_owned(),
            format!("--authorization-webhook-config-file={authorizer}"),
        ]);
        flags.extend(
            ["authorized", "unauthorized"].map(|cache| format!("--authorization-webhook-cache-{cache}-ttl=0s")),
        );
        let member_flags = if is_wired { server.apiserver_flags("lab") } else { Vec::new() };
        let (karmada, member) = tokio::join!(Apiserver::start(&flags), Apiserver::start(&member_flags));
        for (group, kind, scope) in [("cluster", "Cluster", "Cluster"), ("work", "Work", "Namespaced")] {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let definition = json!({
                "metadata": {"name": format!("{group}s.{group}.karmada.io")},
                "spec": {
                    "group": format!("{group}.karmada.io"), "scope": scope, "names": {"kind": kind, "plural": format!("{group}s")},
                    "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
                },
            });
            create(&karmada, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
            let version = format!("/apis/{group}.karmada.io/v1alpha1");
            until("the kind to be served", async || get(&karmada, &version).await.status == 200).await;
        }
        Self { idp, server, karmada, member }
    }

    /// `brevet <words>`, as an administrator of Brevet and of the control plane.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = brevet();
        command.args(words).args([
            "--server",
            &self.server.url,
            "--ca-file",
            &self.server.ca_file(),
            "--from-env",
            "JWT",
        ]);
        command.args(["--kubeconfig", &self.karmada.admin_kubeconfig()]);
        command.env("JWT", self.idp.jwt(json!({"sub": "operator", "groups": ["platform"]})));
        command
    }

    /// The same, with the member's kubeconfig and the folder of members' files.
    fn with_member(&self, words: &[&str]) -> Command {
        let mut command = self.command(words);
        command.args(["--member-kubeconfig", &self.member.admin_kubeconfig()]);
        command.args(["--members-dir", &self.server.setup.folder.path("members")]);
        command
    }

    async fn run(&self, words: &[&str]) -> Output {
        run(&mut self.with_member(words)).await
    }

    fn member_file(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.server.setup.folder.path(&format!("members/{name}"))).ok()
    }

    /// Does what Karmada does once it reaches the member.
    async fn report_ready(&self, is_ready: bool) {
        let status =
            json!({"status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]}});
        let path = format!("{CLUSTERS}/lab");
        let patch =
            async || self.karmada.request(&self.karmada.admin_token, "PATCH", &path, Some(status.clone())).await;
        until("the Cluster", async || patch().await.status == 200).await;
    }

    /// The rows of `doctor --fleet`.
    async fn doctor(&self, flags: &[&str]) -> Vec<Value> {
        let output = run(self.command(&["doctor", "--fleet", "-o", "json"]).args(flags)).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
        assert_eq!(output.code, Some(i32::from(report["ok"] != true)), "{output:#?}");
        assert!(!output.stdout.contains("eyJ"), "a token was printed");
        report["members"].as_array().unwrap().clone()
    }

    /// Starts a command, and kills it once it has begun the step with these words.
    async fn interrupt_at(&self, words: &[&str], step: &str) -> String {
        let mut process = Process::spawn(&mut self.with_member(words));
        eventually(step, async || {
            let is_running = process.is_running();
            let output = process.stdout() + &process.stderr();
            assert!(is_running || output.contains(step), "{output}");
            output.contains(step).then_some(output)
        })
        .await
    }
}

fn causes(row: &Value) -> Vec<&str> {
    let mut causes: Vec<&str> =
        row["problems"].as_array().unwrap().iter().map(|each| each["cause"].as_str().unwrap()).collect();
    causes.dedup();
    causes
}

async fn get(cluster: &Apiserver, path: &str) -> Answer {
    cluster.request(&cluster.admin_token, "GET", path, None).await
}

async fn create(cluster: &Apiserver, path: &str, object: Value) -> Value {
    cluster.request(&cluster.admin_token, "POST", path, Some(object)).await.expect(201)
}

/// An account with a Secret for its permanent token, as `karmadactl join` makes.
async fn permanent_token(cluster: &Apiserver, namespace: &str, account: &str) {
    let metadata = json!({"name": account, "namespace": namespace, "annotations": {"kubernetes.io/service-account.name": account}});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"},
    ]});
    cluster.apply(&objects.to_string()).await;
}

/// The names of whatever `join` or Karmada could have left in a cluster.
async fn traces(cluster: &Apiserver) -> Vec<String> {
    let kinds = "secrets,serviceaccounts,services,deployments,clusterroles,clusterrolebindings";
    let names = cluster.admin(&["get", kinds, "--all-namespaces", "-o", "name"]).await;
    names
        .lines()
        .filter(|name| ["brevet", "karmada", "/lab"].iter().any(|word| name.contains(word)))
        .map(str::to_owned)
        .collect()
}
