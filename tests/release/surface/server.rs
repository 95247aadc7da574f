//! `brevet serve`, led through every audit event and every kind of answer.

use std::{io, process::Stdio};

use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use super::{Build, Facts, outputs, stop};
use crate::{
    harness::{Answer, Brevet, Idp, Process, Setup, claims_of, header_of, metric, process::Signal},
    release::admin,
};

const AGENT: &str = "system:karmada:agent:member1";

pub async fn observe(build: Build) -> Facts {
    let idp = Idp::start().await;
    let server = setup(build, &idp).start().await;
    let mut tour = Tour { facts: Facts::default(), admin: server.admin_token(&idp).await, idp, server };
    tour.tokens().await;
    tour.webhooks().await;
    tour.administration().await;
    outputs::observe(&mut tour.facts, build, &tour.server, &tour.idp).await;
    tour.config_and_store().await;

    let Tour { mut facts, server, idp, .. } = tour;
    facts.metrics("serve", &server.get("/metrics").await.text);
    facts.audit(&stop(server.process).await);
    facts.audit(&overflow_the_audit_log(setup(build, &idp)).await);
    facts
}

fn setup(build: Build, idp: &Idp) -> Setup {
    let cluster = |name: &str, audit_only: bool| {
        json!({
            "name": name, "accepts": ["*/*"], "authorizes": true, "agents": true, "auditOnly": audit_only,
        })
    };
    let agents = json!({
        "name": "agents", "trust": "corp", "targets": ["agents/*"], "when": true,
        "username": format!("'{AGENT}'"), "allowSystemNames": [AGENT],
    });
    let when = "target.namespace in claims.groups";
    Setup::new(idp)
        .run_by(build.program())
        .with("rules", agents)
        .with("rules", json!({"name": "tenants", "trust": "corp", "targets": ["*/*"], "when": when, "confine": true}))
        .set("clusters", json!([cluster("karmada", false), cluster("trial", true)]))
}

struct Tour {
    facts: Facts,
    idp: Idp,
    server: Brevet,
    admin: String,
}

impl Tour {
    async fn tokens(&mut self) {
        let Self { facts, idp, server, .. } = self;
        for path in ["/.well-known/openid-configuration", "/.well-known/oauth-authorization-server", "/jwks"] {
            facts.answer(&format!("GET {path}"), server.get(path).await);
        }
        facts.answer("GET /nowhere", server.get("/nowhere").await);
        let jwt = idp.jwt(json!({}));
        facts.answer("POST /token", server.exchange(&jwt, "team-b/deployer").await);
        facts.answer("POST /token", server.exchange("no JWT", "team-a/deployer").await);
        facts.answer("POST /token", Answer::to(server.post("/token").form(&[("grant_type", "password")])).await);
        let issued = facts.answer("POST /token", server.exchange(&jwt, "team-a/confined").await);
        let token = issued["access_token"].as_str().unwrap();
        facts.json("token header", &header_of(token));
        facts.json("token claims", &claims_of(token));

        let form = |path: &str| server.post(path).form(&[("token", token)]);
        let spec = json!({"token": token, "audiences": ["team-a-confined"]});
        for _ in ["while it works", "once it is revoked"] {
            for version in ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"] {
                let review = json!({"apiVersion": version, "kind": "TokenReview", "spec": spec});
                let answer = Answer::to(server.post("/clusters/karmada/tokenreview").json(&review)).await;
                facts.answer("POST tokenreview", answer);
            }
            facts.answer("POST /introspect", Answer::to(form("/introspect").bearer_auth(&self.admin)).await);
            facts.answer("POST /revoke", Answer::to(form("/revoke")).await);
        }
        facts.answer("POST /introspect", Answer::to(form("/introspect")).await);
        facts.answer("POST tokenreview", server.review("nowhere", token).await);
    }

    async fn webhooks(&mut self) {
        let Self { facts, idp, server, .. } = self;
        for cluster in ["karmada", "trial"] {
            let token = server.token(&idp.jwt(json!({})), &format!("agents/member1@{cluster}")).await;
            let user = server.review(cluster, &token).await.expect(200)["status"]["user"].take();
            let post = |route: &str, body: Value| server.post(&format!("/clusters/{cluster}/{route}")).json(&body);
            for version in ["authorization.k8s.io/v1", "authorization.k8s.io/v1beta1"] {
                let review = json!({"apiVersion": version, "kind": "SubjectAccessReview", "spec": {
                    "user": AGENT, "extra": user["extra"], "resourceAttributes": {"verb": "list", "resource": "secrets"},
                }});
                facts.answer("POST subjectaccessreview", Answer::to(post("subjectaccessreview", review)).await);
            }
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
                "uid": "7", "operation": "CREATE", "resource": {"resource": "secrets"}, "namespace": "karmada-cluster",
                "userInfo": user, "object": {"metadata": {"name": "member2"}},
            }});
            facts.answer("POST admissionreview", Answer::to(post("admissionreview", review)).await);
        }
    }

    async fn administration(&mut self) {
        let rsa_key =
            self.admin("GET", "/keys", None).await["items"].as_array().unwrap().last().unwrap()["kid"].clone();
        for body in [
            json!({"tokenId": "0".repeat(32), "reason": "leaked"}),
            json!({"key": rsa_key}),
            json!({"trust": "corp", "subject": "other"}),
            json!({"username": "corp:other", "cluster": "trial"}),
            json!({"target": "other/deployer"}),
            json!({"cluster": "nowhere"}),
        ] {
            self.admin("POST", "/revocations", Some(body)).await;
        }
        let block = self.admin("POST", "/revocations", Some(json!({"namespace": "other", "block": true}))).await;
        let route = format!("/revocations/{}?reason=fixed", block["id"]);
        for _ in ["in force", "lifted already"] {
            self.facts
                .answer("DELETE /revocations/{id}", admin(&self.server, &self.admin, "DELETE", &route, None).await);
        }
        self.admin("POST", "/keys/rotate", Some(json!({"algorithm": "ES256"}))).await;
        for route in ["/revocations", "/revocations?limit=1", "/keys", "/audiences", "/audiences?limit=1"] {
            self.admin("GET", route, None).await;
        }
        let claims = json!({"sub": "ci", "groups": ["team-a"]});
        self.admin("POST", "/explain", Some(json!({"trust": "corp", "claims": claims, "target": "team-a/db"}))).await;
        let tenant = self.server.token(&self.idp.jwt(json!({})), "team-a/deployer").await;
        for token in [&tenant, "no-token"] {
            self.facts.answer("GET /keys", admin(&self.server, token, "GET", "/keys", None).await);
        }
    }

    async fn config_and_store(&mut self) {
        let Self { idp, server, admin, .. } = self;
        server.token(&idp.jwt(json!({"groups": ["team"]})), "team/a-db").await;
        server.setup.config["rules"][0]["targets"] = json!(["*/deployer", "team-a/db"]);
        server.setup.save();
        server.process.audited("audience.taken", |_| true).await;
        server.setup.folder.write("brevet.yaml", "noSuchKey: true");
        server.process.audited("config.refused", |_| true).await;

        // The newest revocation vanishes, as after a restore, and the retired keys become old enough to go.
        server.revoke(admin, json!({"namespace": "lost"})).await;
        let url = format!("sqlite:{}", server.setup.folder.path("brevet.db"));
        let sql = "DELETE FROM revocations WHERE id = (SELECT max(id) FROM revocations);
                   UPDATE signing_keys SET retired_at = 1 WHERE retired_at IS NOT NULL;
                   UPDATE keys_version SET version = version + 1";
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        for event in ["mirror.reset", "key.removed"] {
            server.process.audited(event, |_| true).await;
        }
    }

    async fn admin(&mut self, method: &str, route: &str, body: Option<Value>) -> Value {
        let answer = admin(&self.server, &self.admin, method, route, body).await;
        self.facts.answer(&format!("{method} {}", route.split('?').next().unwrap()), answer)
    }
}

/// Leaves the audit log unread until lines are lost, and returns it.
async fn overflow_the_audit_log(setup: Setup) -> String {
    let (reader, writer) = io::pipe().unwrap();
    let process = Process::spawn_with_stdout(&mut setup.command(&["serve"]), Some(Stdio::from(writer)));
    let mut server = setup.attach(process);
    server.wait_ready().await;
    // This user is denied, and the long name makes a long audit line.
    let user = json!({"user": "u".repeat(10_000), "groups": ["brevet:namespace:a"]});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "spec": user});
    for _ in 0..2000 {
        Answer::to(server.post("/clusters/karmada/subjectaccessreview").json(&review)).await.expect(200);
        if metric(&server.get("/metrics").await.text, "brevet_audit_lost_lines_total") != Some(0.0) {
            break;
        }
    }
    server.process.signal(Signal::TERM);
    let log = tokio::task::spawn_blocking(move || io::read_to_string(reader));
    server.process.exit().await;
    log.await.unwrap().unwrap()
}
