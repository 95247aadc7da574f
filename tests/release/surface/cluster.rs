//! The gate, the doctor, the projector, the approver and `brevet cert`, on one real apiserver.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Build, Facts, outputs, stop};
use crate::harness::{Answer, Apiserver, Brevet, Idp, Process, Redis, Setup, free_port, run, until};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "brevet.dev/workload";

pub async fn observe(build: Build) -> Facts {
    let (idp, redis, apiserver) = tokio::join!(Idp::start(), Redis::start(), Apiserver::start(&[]));
    let server = Setup::new(&idp).run_by(build.program()).set("redis", redis.url()).start().await;
    server.setup.folder.write("jwt", idp.jwt(json!({})));
    server.setup.folder.write("kubeconfig", std::fs::read(apiserver.admin_kubeconfig()).unwrap());
    let mut tour = Tour { facts: Facts::default(), build, idp, server, apiserver };
    tour.gate().await;
    tour.projector().await;
    tour.certificates().await;
    // The server has more metrics with Redis. The others are in its own file.
    let exposition = tour.server.get("/metrics").await.text;
    tour.facts
        .metrics("serve", &exposition.lines().filter(|line| line.contains("redis")).collect::<Vec<_>>().join("\n"));
    tour.facts
}

struct Tour {
    facts: Facts,
    build: Build,
    idp: Idp,
    server: Brevet,
    apiserver: Apiserver,
}

impl Tour {
    async fn gate(&mut self) {
        let binding = json!({
            "metadata": {"name": "team-a"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "brevet:namespace:team-a"}],
        });
        self.write("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
        let (listen, ops) = (address(), address());
        let flags = format!("--listen {listen} --ops-listen {ops} --tls-cert-file tls.crt --tls-key-file tls.key");
        let words = format!("gate --cluster karmada --kubeconfig kubeconfig {flags}");
        let gate = Process::spawn(&mut self.build.client(&self.server, &words));
        self.facts.operations("gate", &ops).await;

        let server = &self.server;
        let get = |token: &str, query: &str| {
            server.http.get(format!("https://{listen}/api/v1/pods{query}")).bearer_auth(token)
        };
        let revoke = async |token: &str| server.revoke_held(token).await.expect(200);
        let powerful = server.token(&self.idp.jwt(json!({})), "team-a/deployer").await;
        let powerless = server.token(&self.idp.jwt(json!({"groups": ["team-b"]})), "team-b/deployer").await;
        until("the binding", async || Answer::to(get(&powerful, "")).await.status == 200).await;
        for token in [&powerful, &powerless, "no-token"] {
            let request = get(token, "").header("impersonate-user", "alice").header("impersonate-group", "staff");
            Answer::to(request).await;
        }
        revoke(&powerless).await;
        until("the refusal", async || Answer::to(get(&powerless, "")).await.status == 401).await;
        self.facts.answer("the gate", Answer::to(get(&powerless, "")).await);
        let _watch = get(&powerful, "?watch=true").send().await.unwrap().error_for_status().unwrap();
        revoke(&powerful).await;
        gate.audited("gate.cut", |_| true).await;

        let through_gate = format!("--apiserver https://{listen} --apiserver-ca-file ca.crt --karmada-version 1.15.0");
        let words =
            format!("doctor --from-file jwt --target team-a/deployer --kubeconfig kubeconfig {through_gate} -o json");
        let report = outputs::printed(&mut self.facts, "doctor", run(&mut self.build.client(server, &words)).await);
        for check in report["checks"].as_array().unwrap() {
            self.facts.add(format!("output doctor has the check {}", check["name"]));
        }
        self.facts.audit(&stop(gate).await);
    }

    async fn projector(&mut self) {
        let ops = address();
        let words = format!("projector --from-file jwt --kubeconfig kubeconfig --ops-listen {ops}");
        let _projector = Process::spawn(&mut self.build.client(&self.server, &words));
        self.facts.operations("projector", &ops).await;
    }

    async fn certificates(&mut self) {
        let folder = &self.server.setup.folder;
        folder.write("signer.crt", &self.apiserver.ca.cert_pem);
        folder.write("signer.key", &self.apiserver.ca.key_pem);
        let rule = |name: &str, when: bool| {
            json!({
                "name": name, "signers": [SIGNER], "when": when,
                "usages": ["digital signature", "client auth"], "allow": ["commonName"], "maxLifetime": "1h",
            })
        };
        let signer = json!({"name": SIGNER, "certFile": "signer.crt", "keyFile": "signer.key"});
        let config = json!({"signer": signer, "rules": [rule("never", false), rule("always", true)]});
        folder.write("approver.yaml", config.to_string());
        let build = self.build;
        let spawn = |words: &str| Process::spawn(build.command().args(words.split(' ')).current_dir(folder.root()));

        // This user may watch requests but not approve them, so the approval that it audits is never written.
        let watcher = json!({"token": self.apiserver.admin_token, "as": "system:kube-controller-manager"});
        let powerless =
            spawn(&format!("approver --config approver.yaml --kubeconfig {}", self.apiserver.kubeconfig(watcher)));
        let cert_ops = address();
        let _cert = spawn(&format!(
            "cert --kubeconfig kubeconfig --out out --usage client --common-name ci --watch --ops-listen {cert_ops}"
        ));
        powerless.audited("csr.unwritten", |_| true).await;
        self.facts.audit(&stop(powerless).await);

        // No rule allows a DNS name. The first request is denied, and the one that a person approved is failed.
        let request = rcgen::CertificateParams::new(["a.example".to_owned()]).unwrap();
        let pem = request.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = json!({
            "signerName": SIGNER, "usages": ["client auth"], "expirationSeconds": 600,
            "request": BASE64_STANDARD.encode(pem),
        });
        for name in ["denied", "failed"] {
            self.write("POST", REQUESTS, json!({"metadata": {"name": name}, "spec": spec})).await;
        }
        let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
        self.write("PATCH", &format!("{REQUESTS}/failed/approval"), approval).await;
        let ops = address();
        let approver = spawn(&format!("approver --config approver.yaml --kubeconfig kubeconfig --ops-listen {ops}"));
        for event in ["csr.signed", "csr.denied", "csr.failed"] {
            approver.audited(event, |_| true).await;
        }
        self.facts.operations("approver", &ops).await;
        self.facts.operations("cert", &cert_ops).await;
        self.facts.audit(&stop(approver).await);
    }

    async fn write(&self, method: &str, path: &str, body: Value) {
        let answer = self.apiserver.request(&self.apiserver.admin_token, method, path, Some(body)).await;
        assert!(answer.status < 300, "{}", answer.text);
    }
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}
