//! `brevet explain --agent`, and what `brevet check` says of the keys for agents.

use serde_json::{Value, json};

use super::rig;
use crate::harness::{Idp, Output, Setup, assert_contains, run};

async fn explain(setup: &Setup, words: &str) -> Output {
    run(setup.command(&["explain"]).args(words.split(' '))).await
}

#[tokio::test]
async fn explain_prints_what_the_manual_shows() {
    let setup = rig::setup(&Idp::start().await, json!({}));
    let lines: Vec<_> = rig::from_manual("$ brevet explain").lines().collect();
    for [command, printed] in lines.as_chunks().0 {
        let words = command.strip_prefix("$ brevet explain --config brevet.yaml ").unwrap();
        assert_eq!(explain(&setup, words).await.ok().trim_end(), *printed);
    }
}

#[tokio::test]
async fn explain_says_what_an_agent_may_do_and_why() {
    let setup = rig::setup(&Idp::start().await, json!({}));
    for (words, printed) in [
        ("--agent a", "karmada-agent-a "),
        ("--agent a get /apis", "allowed: "),
        ("--agent system:karmada:agent:a get namespaces karmada-cluster", "allowed: "),
        ("--agent a create secrets -n karmada-cluster", "the name must be a or a-impersonator"),
        ("--agent a create clusters", "set agentsRegister: true"),
        ("--agent a create certificatesigningrequests", "it signed in with a token"),
        ("--agent a create certificatesigningrequests --by-certificate", "allowed: "),
        ("--agent a get deployments.apps -n x", "add it to agentGrants"),
    ] {
        assert_contains(&explain(&setup, words).await.ok(), printed);
    }
    let answer = explain(&setup, "--agent a list works -n karmada-es-a -o json").await.ok();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!((&answer["allowed"], &answer["grant"]["namespaces"]), (&json!(true), &json!(["karmada-es-a"])));
    for (words, error) in [
        ("--agent rbac-generator", "RBAC decides"),
        ("--agent a-impersonator", "may do nothing"),
        ("--agent a --cluster member1", "no cluster 'member1' with `agents: true`"),
        ("--agent a get", "2 values"),
        ("--agent a --target team-a/deployer", "cannot be used with"),
    ] {
        assert_contains(&explain(&setup, words).await.failed(), error);
    }
}

#[tokio::test]
async fn check_refuses_keys_that_would_do_nothing() {
    let idp = Idp::start().await;
    for (keys, error) in [
        (json!({"authorizes": false}), "need `authorizes: true`"),
        (json!({"agents": false, "agentsRegister": true}), "need `agents: true`"),
        (json!({"agentGrants": [{"verbs": ["get"], "resources": ["pods"]}]}), "agentGrants entry 1: give verbs"),
        (json!({"agentGrants": [{"verbs": ["get"], "resourceName": ["a"]}]}), "resourceNames"),
    ] {
        assert_contains(&run(&mut rig::setup(&idp, keys).command(&["check"])).await.failed(), error);
    }
}
