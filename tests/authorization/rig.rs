//! Brevet with agents and confined tenants, and the wiring that the manual gives for it. The benchmark uses it too.

#![allow(dead_code)]

use serde_json::{Value, json};

use crate::harness::{Brevet, Idp, Setup};

const MANUAL: &str = include_str!("../../docs/authorization.md");
const URL_IN_MANUAL: &str = "https://sts.example.com";

/// What a real karmada-agent for `member1` asked for as it registered, applied a Work and removed it.
pub fn recorded_requests() -> Vec<Value> {
    include_str!("karmada-agent-requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The cluster `karmada` has these keys besides. `*/confined` is like `*/deployer`, but confined.
pub fn setup(idp: &Idp, keys: Value) -> Setup {
    let accepts = ["*/deployer", "*/confined", "karmada-agents/*"];
    let mut cluster = json!({"name": "karmada", "accepts": accepts, "authorizes": true, "agents": true});
    cluster.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let when = "target.namespace in claims.groups";
    let agents = json!({
        "name": "agents", "trust": "corp", "targets": ["karmada-agents/*"], "when": "claims.sub == target.secret",
        "username": "'system:karmada:agent:' + target.secret", "groups": "['system:karmada:agents']",
        "allowSystemNames": ["system:karmada:agent*"],
    });
    Setup::new(idp)
        .with("rules", agents)
        .with(
            "rules",
            json!({"name": "tenants", "trust": "corp", "targets": ["*/confined"], "when": when, "confine": true}),
        )
        .set("clusters", json!([cluster, {"name": "member1", "authorizes": true}]))
}

pub fn agent_name(cluster: &str) -> String {
    format!("system:karmada:agent:{cluster}")
}

pub async fn agent_token(brevet: &Brevet, idp: &Idp, cluster: &str) -> String {
    brevet.token(&idp.jwt(json!({"sub": cluster})), &format!("karmada-agents/{cluster}")).await
}

/// The user of a token, as the apiserver puts it in an access review.
pub async fn user_of(brevet: &Brevet, token: &str) -> Value {
    let user = &brevet.review("karmada", token).await.expect(200)["status"]["user"];
    json!({"user": user["username"], "groups": user["groups"], "extra": user["extra"]})
}

pub fn access_review(user: &Value, attributes: &Value) -> Value {
    let mut spec = user.clone();
    spec.as_object_mut().unwrap().extend(attributes.as_object().unwrap().clone());
    json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec})
}

/// The manual's code block that holds these words.
pub fn from_manual(words: &str) -> &'static str {
    let block = MANUAL.split("```").skip(1).step_by(2).find(|block| block.contains(words)).unwrap();
    block.split_once('\n').unwrap().1
}

/// The manual's flags for the authorization webhook.
pub fn authorization_flags(kubeconfig: &str) -> Vec<String> {
    let flags = from_manual("--authorization-mode").replace("/etc/brevet/subjectaccessreview.kubeconfig", kubeconfig);
    flags.lines().map(str::to_owned).collect()
}

pub fn admission_webhook(brevet: &Brevet) -> String {
    use base64::prelude::*;
    let ca = BASE64_STANDARD.encode(brevet.setup.folder.read("ca.crt"));
    from_manual("kind: ValidatingWebhookConfiguration")
        .replace(URL_IN_MANUAL, &brevet.url)
        .replace("BASE64_OF_BREVETS_CA", &ca)
}
