//! The two routes, asked directly: what no real apiserver can be made to send on cue.

use serde_json::{Value, json};

use super::rig::{self, access_review, agent_name, user_of};
use crate::harness::{
    Answer, Brevet, Idp, Postgres, Process, brevet::exchange_form, claims_of, eventually, free_port, until,
};

const ALLOWED: &str = "allowed";
const NO_OPINION: &str = "no opinion";

#[tokio::test]
async fn a_token_is_denied_once_it_is_dead_or_its_extras_are_not_whole() {
    let (idp, brevet) = start(json!({})).await;
    let (jwt, pods) = (idp.jwt(json!({})), list("pods", "team-a"));
    let token = brevet.token(&jwt, "team-a/deployer").await;
    let user = user_of(&brevet, &token).await;
    assert_eq!(ask(&brevet, &user, &pods).await, NO_OPINION);
    assert!(ask_at(&brevet, "member1", &user, &pods).await.contains("it is for the cluster karmada"));

    let state = &user["extra"]["brevet.dev/state"][0];
    for values in [json!(["2:new"]), json!([state, state]), json!([""]), json!([]), json!(null)] {
        let mut changed = user.clone();
        changed["extra"]["brevet.dev/state"] = values;
        assert!(ask(&brevet, &changed, &pods).await.contains("extras are not as a review gave them"), "{changed}");
    }

    let id = &claims_of(&token)["jti"];
    brevet.revoke(&brevet.admin_token(&idp).await, json!({"tokenId": id})).await;
    assert!(ask(&brevet, &user, &pods).await.contains("the token is refused"));
    let line = brevet.process.audited("access.denied", |line| line["jti"] == *id && line["cluster"] == "karmada").await;
    assert_eq!((&line["username"], &line["request"]), (&json!("corp:ci"), &json!("list pods in team-a")));

    let form = [&exchange_form(&jwt, "team-a/deployer")[..], &[("expires_in", "3")]].concat();
    let brief = eventually("a token that is reviewed before it ends", async || {
        let issued = Answer::to(brevet.post("/token").form(&form)).await.expect(200);
        Some(user_of(&brevet, issued["access_token"].as_str()?).await).filter(|user| user["user"].is_string())
    })
    .await;
    until("its expiry", async || ask(&brevet, &brief, &pods).await.contains("it expired at")).await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: tests/run"]
async fn a_replica_that_has_not_heard_of_a_rotation_asks_before_it_denies() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    // Behind PgBouncer it hears of nothing until its next poll.
    let ((_bouncer, port), setup) = (postgres.bouncer().await, rig::setup(&idp, json!({})));
    let behind = setup.replica().set("database", Postgres::url_at(port)).start().await;
    let current = setup.set("database", postgres.url()).start().await;
    let (jwt, admin) = (idp.jwt(json!({})), current.admin_token(&idp).await);
    for _ in 0..5 {
        for _ in 0..2 {
            let rotate = current.post("/admin/v1/keys/rotate").bearer_auth(&admin).json(&json!({"algorithm": "ES256"}));
            Answer::to(rotate).await.expect(200);
        }
        let user = user_of(&current, &current.token(&jwt, "team-a/deployer").await).await;
        assert_eq!(ask(&behind, &user, &list("pods", "team-a")).await, NO_OPINION);
    }
}

#[tokio::test]
async fn a_tokens_group_alone_passes_only_where_karmadas_proxy_brings_it() {
    let (_idp, brevet) = start(json!({})).await;
    let (groups, pods) = (["system:authenticated", "brevet:namespace:team-a"], list("pods", "team-a"));
    let proxied = json!({"user": "corp:ci", "groups": groups});
    assert!(ask(&brevet, &proxied, &pods).await.contains("set proxied: true"));
    assert_eq!(ask_at(&brevet, "member1", &proxied, &pods).await, NO_OPINION);
    let agent = json!({"user": agent_name("member1"), "groups": groups});
    assert!(ask_at(&brevet, "member1", &agent, &pods).await.starts_with("Brevet: "));

    let mut old = access_review(&json!({"user": "corp:ci", "group": groups}), &pods);
    old["apiVersion"] = "authorization.k8s.io/v1beta1".into();
    let answer = post(&brevet, "karmada/subjectaccessreview", &old).await.expect(200);
    assert_eq!((&answer["apiVersion"], &answer["status"]["denied"]), (&old["apiVersion"], &json!(true)));

    let through_gate = json!({"user": "alice", "groups": null, "extra": {"brevet.dev/impersonator": ["corp:ci"]}});
    assert_eq!(ask(&brevet, &through_gate, &pods).await, NO_OPINION);
    assert_eq!(ask_at(&brevet, "member1", &by_certificate("member1"), &pods).await, NO_OPINION);
}

#[tokio::test]
async fn registering_and_grants_are_the_operators_to_give() {
    let grants = rig::from_manual("agentGrants:");
    let (_idp, brevet) = start(brevet::infra::yaml::parse(grants.as_bytes()).unwrap()).await;
    let agent = by_certificate("member1");
    for request in rig::recorded_requests() {
        let (answer, asked) = (ask(&brevet, &agent, &request).await, &request["resourceAttributes"]);
        let registers = asked["resource"] == "clusters" && asked["verb"] == "create";
        assert!(if registers { answer.contains("set agentsRegister: true") } else { answer == ALLOWED }, "{answer}");
    }
    let lease = json!({"resourceAttributes": {
        "verb": "update", "group": "coordination.k8s.io", "resource": "leases", "namespace": "agents", "name": "karmada-agent-member1",
    }});
    assert_eq!(ask(&brevet, &agent, &lease).await, ALLOWED);
    assert!(ask(&brevet, &by_certificate("member2"), &lease).await.contains("karmada-agent-member2 in agents"));
    assert!(ask(&brevet, &agent, &json!({})).await.starts_with("Brevet: "));
}

#[tokio::test]
async fn audit_only_records_what_it_would_deny_and_still_revokes() {
    let (idp, brevet) = start(json!({"auditOnly": true})).await;
    let (agent, secrets) = (by_certificate("member1"), list("secrets", "team-b"));
    let tenant = user_of(&brevet, &brevet.token(&idp.jwt(json!({})), "team-a/confined").await).await;
    assert_eq!(ask(&brevet, &agent, &list("services", "")).await, ALLOWED);
    for user in [&agent, &tenant] {
        assert_eq!(ask(&brevet, user, &secrets).await, NO_OPINION);
        brevet.process.audited("access.would_deny", |line| line["username"] == user["user"]).await;
    }
    let admitted = admit(&brevet, &agent_name("member1"), "member2").await;
    assert!(admitted["allowed"] == true && admitted["warnings"].to_string().contains("would deny"), "{admitted}");
    brevet
        .process
        .audited("admission.would_deny", |line| line["request"] == "create secrets member2 in karmada-cluster")
        .await;
    assert!(!brevet.process.stdout().contains("c2VjcmV0"));

    brevet.revoke(&brevet.admin_token(&idp).await, json!({"namespace": "team-a"})).await;
    assert!(ask(&brevet, &tenant, &secrets).await.contains("the token is refused"));
    for (result, count) in [("allowed", 1.0), ("would_deny", 2.0), ("denied", 1.0), ("no_opinion", 0.0)] {
        assert_eq!(brevet.metric(&format!(r#"brevet_access_reviews_total{{result="{result}"}}"#)).await, count);
    }
    assert_eq!(brevet.metric(r#"brevet_admission_reviews_total{result="would_deny"}"#).await, 1.0);
}

#[tokio::test]
async fn a_wrong_caller_or_a_wrong_body_is_told_so() {
    let idp = Idp::start().await;
    let setup = rig::setup(&idp, json!({"callerTokenFile": "caller"}));
    setup.folder.write("caller", "right");
    let brevet = setup.start().await;
    for (route, series) in [("subjectaccessreview", "access"), ("admissionreview", "admission")] {
        post(&brevet, &format!("karmada/{route}"), &json!({})).await.says(401, "not the apiserver");
        post(&brevet, &format!("nowhere/{route}"), &json!({})).await.says(404, "no cluster");
        post(&brevet, &format!("member1/{route}"), &json!([1])).await.says(400, "Review in JSON");
        for (result, count) in [("unauthorized", 2.0), ("invalid", 1.0)] {
            assert_eq!(brevet.metric(&format!(r#"brevet_{series}_reviews_total{{result="{result}"}}"#)).await, count);
        }
    }
    let unknown = json!({"apiVersion": "authorization.k8s.io/v2", "spec": {}});
    post(&brevet, "member1/subjectaccessreview", &unknown).await.says(400, "apiVersion must be");
    let huge = json!({"user": "a".repeat(12 << 20)});
    assert!(ask_at(&brevet, "member1", &huge, &json!({})).await.contains("over the limit of 1024 KiB"));
    post(&brevet, "member1/admissionreview", &huge).await.expect(413);
}

#[tokio::test]
async fn a_replica_that_has_not_read_the_database_denies_tokens_alone() {
    let (idp, brevet) = start(json!({})).await;
    let agent = user_of(&brevet, &rig::agent_token(&brevet, &idp, "member1").await).await;
    let mut starting = brevet.setup.replica().set("database", Postgres::url_at(free_port())).spawn();
    let port = url::Url::parse(&starting.url).unwrap().port().unwrap();
    starting.process.wait_for_port(port).await;
    assert!(ask(&starting, &agent, &list("services", "")).await.contains("has not read the database yet"));
    others_are_served(&starting).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_verify_only_replica_that_goes_stale_denies_tokens_alone() {
    let (idp, mut postgres) = (Idp::start().await, Postgres::start().await);
    let brevet = rig::setup(&idp, json!({})).set("database", postgres.url()).start().await;
    let agent = user_of(&brevet, &rig::agent_token(&brevet, &idp, "member1").await).await;
    let setup = brevet.setup.replica().set("maxStaleness", "3s");
    let process = Process::spawn(&mut setup.command(&["serve", "--verify-only"]));
    let (mut sidecar, services) = (setup.attach(process), list("services", ""));
    sidecar.wait_ready().await;
    until("a yes", async || ask(&sidecar, &agent, &services).await == ALLOWED).await;
    postgres.crash();
    until("a denial", async || ask(&sidecar, &agent, &services).await.contains("maxStaleness")).await;
    others_are_served(&sidecar).await;
}

async fn others_are_served(brevet: &Brevet) {
    let services = list("services", "");
    assert_eq!(ask(brevet, &json!({"user": "alice"}), &services).await, NO_OPINION);
    assert_eq!(ask(brevet, &by_certificate("member1"), &services).await, ALLOWED);
    for (user, allowed) in [(&*agent_name("member1"), true), (&agent_name("member2"), false), ("alice", true)] {
        assert_eq!(admit(brevet, user, "member1").await["allowed"], allowed, "{user}");
    }
}

async fn start(keys: Value) -> (Idp, Brevet) {
    let idp = Idp::start().await;
    let brevet = rig::setup(&idp, keys).start().await;
    (idp, brevet)
}

fn by_certificate(cluster: &str) -> Value {
    json!({"user": agent_name(cluster), "groups": ["system:karmada:agents"]})
}

fn list(resource: &str, namespace: &str) -> Value {
    json!({"resourceAttributes": {"verb": "list", "resource": resource, "namespace": namespace}})
}

async fn post(brevet: &Brevet, route: &str, body: &Value) -> Answer {
    Answer::to(brevet.post(&format!("/clusters/{route}")).json(body)).await
}

async fn ask(brevet: &Brevet, user: &Value, attributes: &Value) -> String {
    ask_at(brevet, "karmada", user, attributes).await
}

/// [`ALLOWED`], [`NO_OPINION`], or the reason for a denial.
async fn ask_at(brevet: &Brevet, cluster: &str, user: &Value, attributes: &Value) -> String {
    let answer = post(brevet, &format!("{cluster}/subjectaccessreview"), &access_review(user, attributes)).await;
    let status = &answer.expect(200)["status"];
    match (status["allowed"].as_bool().unwrap(), status["denied"] == true) {
        (true, false) => ALLOWED.to_owned(),
        (false, false) => NO_OPINION.to_owned(),
        (false, true) => status["reason"].as_str().unwrap().to_owned(),
        (true, true) => panic!("{status}"),
    }
}

async fn admit(brevet: &Brevet, user: &str, secret: &str) -> Value {
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "7", "operation": "CREATE", "resource": {"group": "", "version": "v1", "resource": "secrets"},
        "namespace": "karmada-cluster", "userInfo": {"username": user},
        "object": {"metadata": {"name": secret}, "data": {"token": "c2VjcmV0"}},
    }});
    let response = post(brevet, "karmada/admissionreview", &review).await.expect(200)["response"].take();
    assert_eq!(response["uid"], "7");
    response
}
