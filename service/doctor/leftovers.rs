//! What `karmadactl join` and `register` leave behind, and what goes on working whatever Brevet revokes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    api::{Api, METADATA, WHOLE},
    cluster::Admin,
    report::{Finding, Report, Step},
};

const AGENT: &str = "system:karmada:agent:";
const AGENTS: &str = "system:karmada:agents";
/// Every Karmada binds this role to all agents. It approves their CSRs, and lets them create none.
const SELF_APPROVER: &str = "system:karmada:certificatesigningrequest:selfautoapprover";
const CLUSTER_API: &str = "/apis/cluster.karmada.io/v1alpha1";
const MOST_SHOWN: usize = 10;

/// Says whether the cluster is a control plane that holds Brevet's tokens for push-mode members.
pub async fn examine(report: &mut Report<'_>, admin: &Admin) -> bool {
    let mut has_push_members = false;
    for step in [Step::PermanentTokens, Step::AgentBindings] {
        let finding = match admin {
            _ if !report.wants(step) => {
                report.leave_out(&[step]);
                continue;
            }
            Ok(api) if step == Step::PermanentTokens => permanent_tokens(api, &mut has_push_members).await,
            Ok(api) => agent_bindings(api).await,
            Err(why) => Err(why.clone()),
        };
        report.add(
            step,
            finding.unwrap_or_else(|why| Finding::skipped(format!("it needs an admin's --kubeconfig: {why}"))),
        );
    }
    has_push_members
}

async fn permanent_tokens(api: &Api, has_push_members: &mut bool) -> Result<Finding, String> {
    let secrets = |namespace: &str| format!("/api/v1/namespaces/{namespace}/secrets");
    let own = api.list(&secrets("karmada-cluster"), "type=kubernetes.io/service-account-token", METADATA).await?;
    let own: Vec<String> = own.iter().map(|secret| text(&secret["metadata"]["name"]).to_owned()).collect();

    let is_control_plane = api.get(CLUSTER_API).await?.status != http::StatusCode::NOT_FOUND;
    let clusters =
        if is_control_plane { api.list(&format!("{CLUSTER_API}/clusters"), "", WHOLE).await? } else { Vec::new() };
    let mut named: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for spec in clusters.iter().map(|cluster| &cluster["spec"]) {
        for reference in [&spec["secretRef"], &spec["impersonatorSecretRef"]] {
            named.entry(text(&reference["namespace"])).or_default().insert(text(&reference["name"]));
        }
    }
    // An agent can write its Cluster's spec, and this goes into a path that an admin asks for.
    named.retain(|namespace, _| crate::targets::check_namespace(namespace).is_ok());
    let mut held = Vec::new();
    for (namespace, names) in named {
        for metadata in api.list(&secrets(namespace), "", METADATA).await?.iter().map(|secret| &secret["metadata"]) {
            let name = text(&metadata["name"]);
            if names.contains(name) && metadata["labels"]["brevet.dev/token"] == "true" {
                *has_push_members = true;
            } else if names.contains(name) {
                held.push(format!("{namespace}/{name}"));
            }
        }
    }

    let (mut found, mut mends) = (Vec::new(), Vec::new());
    if !own.is_empty() {
        found.push(format!("tokens that never expire open this cluster: {} in karmada-cluster", some(&own)));
        let names = own[..own.len().min(MOST_SHOWN)].join(" ");
        mends.push(format!(
            "once Karmada has used Brevet's tokens for 6 minutes: kubectl -n karmada-cluster delete secret {names}"
        ));
    }
    if !held.is_empty() {
        found.push(format!("Clusters use Secrets that Brevet does not renew: {}", some(&held)));
        mends.push(
            "move each push-mode member to the projector (docs/karmada.md), and start each agent with \
             --report-secrets=None and delete its Secrets"
                .to_owned(),
        );
    }
    Ok(if found.is_empty() {
        Finding::passed("Karmada has left no permanent token here")
    } else {
        Finding::failed("permanent-tokens", found.join("; "), mends.join("; "))
    })
}

async fn agent_bindings(api: &Api) -> Result<Finding, String> {
    let mut found = Vec::new();
    for kind in ["clusterrolebinding", "rolebinding"] {
        for binding in api.list(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}s"), "", WHOLE).await? {
            let mut subjects = binding["subjects"].as_array().into_iter().flatten();
            if binding["roleRef"]["name"] != SELF_APPROVER && subjects.any(is_agent) {
                let place = binding["metadata"]["namespace"].as_str().map(|namespace| format!(" in {namespace}"));
                found.push(format!("{kind} {}{}", text(&binding["metadata"]["name"]), place.unwrap_or_default()));
            }
        }
    }
    if found.is_empty() {
        return Ok(Finding::passed("no binding gives rights to a karmada-agent"));
    }
    // Until the webhook authorizes agents, these bindings are all that they have.
    let spec = json!({
        "user": format!("{AGENT}brevet-doctor"), "groups": [AGENTS],
        "resourceAttributes": {"verb": "list", "resource": "secrets"},
    });
    let review = api.review("authorization", "SubjectAccessReview", spec).await?.success()?;
    Ok(if review["status"]["denied"] == true {
        let message = format!("whenever Brevet is away, agents fall back on: {}", some(&found));
        Finding::failed("agent-bindings", message, "delete them with kubectl: Brevet authorizes the agents here")
    } else {
        let message = format!("agents get their rights from RBAC, which is wider than they need: {}", some(&found));
        let mend = "set `agents: true` for this cluster, wire it with `brevet setup`, and only then delete them";
        Finding::warning("agent-bindings", message, mend)
    })
}

fn is_agent(subject: &Value) -> bool {
    match (text(&subject["kind"]), text(&subject["name"])) {
        ("User", name) => name.strip_prefix(AGENT).is_some_and(|cluster| cluster != "rbac-generator"),
        ("Group", name) => name == AGENTS,
        _ => false,
    }
}

fn some(names: &[String]) -> String {
    match names.split_at_checked(MOST_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}, and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
