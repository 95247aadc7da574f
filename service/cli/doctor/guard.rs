//! Whether the agents of a control plane are held to the gate's guard, and can see the Services that they need there.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    cluster::Admin,
    report::{Finding, Report, Step},
};
use crate::{
    cli::{
        fleet::objects::{items, text},
        kube_api::{Api, FULL_OBJECTS},
    },
    domain::{
        authorization::{
            GROUP, USER_PREFIX,
            guard::{CLUSTER_API, SERVICE_LABEL},
        },
        targets::check_namespace,
    },
};

const CONFIG_API: &str = "/apis/config.karmada.io/v1alpha1";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// The check appears only for a control plane that has a member in pull mode, or asks Brevet about agents.
pub async fn examine(report: &mut Report<'_>, admin: &Admin) {
    let Ok(api) = admin else { return };
    if !report.wants(Step::AgentGate) {
        return report.leave_out(&[Step::AgentGate]);
    }
    if !api.get(CLUSTER_API).await.is_ok_and(|reply| reply.status.is_success()) {
        return;
    }
    let checked = async {
        let clusters = api.list(&format!("{CLUSTER_API}/clusters"), &[], FULL_OBJECTS).await?;
        check(api, clusters.iter().any(|cluster| cluster["spec"]["syncMode"] == "Pull")).await
    };
    let skipped = |why| Some(Finding::skipped(format!("it needs an admin's --kubeconfig: {why}")));
    if let Some(finding) = checked.await.unwrap_or_else(skipped) {
        report.add(Step::AgentGate, finding);
    }
}

/// `None` where nothing speaks of agents.
pub async fn check(api: &Api, has_pull_members: bool) -> Result<Option<Finding>, String> {
    // Every agent may do this, so only the lack of the gate's mark can have it denied.
    let attributes = json!({
        "verb": "update", "group": "cluster.karmada.io", "resource": "clusters", "subresource": "status",
        "name": "brevet-doctor",
    });
    let spec =
        json!({"user": format!("{USER_PREFIX}brevet-doctor"), "groups": [GROUP], "resourceAttributes": attributes});
    let status = &api.review("authorization", "SubjectAccessReview", spec).await?.success()?["status"];
    // An agent can rewrite its Cluster to push mode, so the Clusters alone do not show that there is none.
    if !has_pull_members && status["allowed"] != true && status["denied"] != true {
        return Ok(None);
    }
    if status["denied"] != true || !status["reason"].as_str().is_some_and(|reason| reason.contains("agentsViaGate")) {
        return Ok(Some(Finding::warning(
            "agents-around-gate",
            "an agent can go around the gate, rewrite its Cluster, and have Karmada send it another member's token",
            "send agents through the gate, then set `agentsViaGate: true` without auditOnly (docs/guard.md)",
        )));
    }
    if !judges_updates_of_works(api).await? {
        return Ok(Some(Finding::warning(
            "agent-works-unchecked",
            "no admission webhook shows Brevet how agents change their Works, which Karmada copies to other members",
            "apply the admission-webhook.yaml that this version's `brevet setup` writes (docs/authorization.md)",
        )));
    }
    let hidden = hidden_services(api).await?;
    Ok(Some(match hidden.first() {
        None => Finding::passed("an agent that goes around the gate is denied"),
        Some((namespace, name)) => Finding::warning(
            "agent-service-hidden",
            format!(
                "agents cannot see {} of the interpreter webhooks' Services, such as {namespace}/{name}",
                hidden.len()
            ),
            format!("kubectl -n {namespace} label service {name} {SERVICE_LABEL}=true"),
        ),
    }))
}

/// The webhook of version 0.1.0 was called only for what agents create.
async fn judges_updates_of_works(api: &Api) -> Result<bool, String> {
    let all = api.list(WEBHOOKS, &[], FULL_OBJECTS).await?;
    let webhooks = all.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let is_brevets = |webhook: &&Value| {
        let client = &webhook["clientConfig"];
        [&client["url"], &client["service"]["path"]].into_iter().any(|it| text(it).ends_with("/admissionreview"))
    };
    let has = |list: &Value, word: &str| items(list).iter().any(|each| each == word || each == "*");
    let mut rules = webhooks.filter(is_brevets).flat_map(|webhook| items(&webhook["rules"]));
    Ok(rules.any(|rule| has(&rule["operations"], "UPDATE") && has(&rule["resources"], "works")))
}

/// The Services on the control plane that an interpreter webhook names, and that lack the label.
async fn hidden_services(api: &Api) -> Result<Vec<(String, String)>, String> {
    if api.get(CONFIG_API).await?.status == StatusCode::NOT_FOUND {
        return Ok(Vec::new());
    }
    let all = api.list(&format!("{CONFIG_API}/resourceinterpreterwebhookconfigurations"), &[], FULL_OBJECTS).await?;
    let webhooks = all.iter().filter_map(|configuration| configuration["webhooks"].as_array()).flatten();
    let named: BTreeSet<(&str, &str)> = webhooks
        .map(|webhook| &webhook["clientConfig"]["service"])
        .filter_map(|service| service["namespace"].as_str().zip(service["name"].as_str()))
        // Both go into a URL that is requested with an admin's credential, and into a command.
        .filter(|(namespace, name)| check_namespace(namespace).is_ok() && check_namespace(name).is_ok())
        .collect();
    let mut hidden = Vec::new();
    for (namespace, name) in named {
        let reply = api.get(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await?;
        if reply.status != StatusCode::NOT_FOUND && reply.success()?["metadata"]["labels"][SERVICE_LABEL] != "true" {
            hidden.push((namespace.to_owned(), name.to_owned()));
        }
    }
    Ok(hidden)
}
