//! Finding the permanent tokens and RBAC bindings that `karmadactl join` and `register` leave behind. They keep working
//! whatever Brevet revokes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    cluster::Admin,
    report::{Finding, Report, Step},
};
use crate::{
    cli::{
        fleet::{karmada::member_of, objects::text},
        kube_api::{Api, FULL_OBJECTS, METADATA_ONLY},
    },
    domain::karmada::{AGENTS, CLUSTER_API, CLUSTERS_NAMESPACE, USER_PREFIX},
};

/// Every Karmada binds this role to all agents. It is harmless, because it only gets their CSRs approved and does not
/// let them create one.
const SELF_APPROVER: &str = "system:karmada:certificatesigningrequest:selfautoapprover";
const MOST_SHOWN: usize = 10;

/// Runs both checks. Returns whether the cluster is a control plane that holds Brevet's tokens for push-mode members.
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
    let own = api
        .list(
            &secrets(CLUSTERS_NAMESPACE),
            &[("fieldSelector", "type=kubernetes.io/service-account-token")],
            METADATA_ONLY,
        )
        .await?;
    let own: Vec<String> = own.iter().map(|secret| text(&secret["metadata"]["name"]).to_owned()).collect();

    let is_control_plane = api.get(CLUSTER_API).await?.status != http::StatusCode::NOT_FOUND;
    let clusters = if is_control_plane {
        api.list(&format!("{CLUSTER_API}/clusters"), &[], FULL_OBJECTS).await?
    } else {
        Vec::new()
    };
    let mut named: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for spec in clusters.iter().map(|cluster| &cluster["spec"]) {
        for reference in [&spec["secretRef"], &spec["impersonatorSecretRef"]] {
            named.entry(text(&reference["namespace"])).or_default().insert(text(&reference["name"]));
        }
    }
    // An agent can write its Cluster's spec, and the namespace goes into a URL that is requested with an admin's
    // credential. So anything that is not a namespace's name is dropped.
    named.retain(|namespace, _| crate::domain::targets::check_namespace(namespace).is_ok());
    let mut held = Vec::new();
    for (namespace, names) in named {
        for metadata in
            api.list(&secrets(namespace), &[], METADATA_ONLY).await?.iter().map(|secret| &secret["metadata"])
        {
            let name = text(&metadata["name"]);
            if names.contains(name) && metadata["labels"]["brevet.dev/token"] == "true" {
                *has_push_members = true;
            } else if names.contains(name) {
                held.push(format!("{namespace}/{name}"));
            }
        }
    }

    let (mut found, mut fixes) = (Vec::new(), Vec::new());
    if !own.is_empty() {
        found.push(format!("tokens that never expire open this cluster: {} in karmada-cluster", abbreviated(&own)));
        let names = own[..own.len().min(MOST_SHOWN)].join(" ");
        fixes.push(format!(
            "run `brevet join` for this member or, once Karmada has used Brevet's tokens for 6 minutes: kubectl -n \
             karmada-cluster delete secret {names}"
        ));
    }
    if !held.is_empty() {
        found.push(format!("Clusters use Secrets that Brevet does not renew: {}", abbreviated(&held)));
        fixes.push("run `brevet join` for each of those members (docs/karmada.md)".to_owned());
    }
    if !found.is_empty() {
        return Ok(Finding::failed("permanent-tokens", found.join("; "), fixes.join("; ")));
    }
    let orphans = if is_control_plane { orphans(api, &clusters).await? } else { Vec::new() };
    if !orphans.is_empty() {
        let message = format!("the projector renews Secrets that belong to no Cluster: {}", abbreviated(&orphans));
        return Ok(Finding::warning("orphaned-secret", message, "run `brevet leave` for each, or finish joining it"));
    }
    Ok(Finding::passed("Karmada has left no permanent token here"))
}

/// The labelled Secrets of members that have no Cluster, as `karmadactl unjoin` can leave them.
async fn orphans(api: &Api, clusters: &[Value]) -> Result<Vec<String>, String> {
    let labelled = [("labelSelector", "brevet.dev/token=true")];
    let secrets = api.list("/api/v1/namespaces/karmada-cluster/secrets", &labelled, METADATA_ONLY).await?;
    let members: BTreeSet<&str> = clusters.iter().map(|cluster| text(&cluster["metadata"]["name"])).collect();
    let names = secrets.iter().map(|secret| text(&secret["metadata"]["name"]));
    Ok(names.filter(|name| !members.contains(member_of(name))).map(str::to_owned).collect())
}

async fn agent_bindings(api: &Api) -> Result<Finding, String> {
    let mut found = Vec::new();
    for kind in ["clusterrolebinding", "rolebinding"] {
        for binding in api.list(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}s"), &[], FULL_OBJECTS).await? {
            let mut subjects = binding["subjects"].as_array().into_iter().flatten();
            if binding["roleRef"]["name"] != SELF_APPROVER && subjects.any(is_agent) {
                let in_namespace =
                    binding["metadata"]["namespace"].as_str().map(|namespace| format!(" in {namespace}"));
                found.push(format!(
                    "{kind} {}{}",
                    text(&binding["metadata"]["name"]),
                    in_namespace.unwrap_or_default()
                ));
            }
        }
    }
    if found.is_empty() {
        return Ok(Finding::passed("no binding gives rights to a karmada-agent"));
    }
    // Until the webhook authorizes agents, these bindings are their only rights and must stay. A denial shows that it
    // does authorize them.
    let spec = json!({
        "user": format!("{USER_PREFIX}brevet-doctor"), "groups": [AGENTS],
        "resourceAttributes": {"verb": "list", "resource": "secrets"},
    });
    let review = api.review("authorization", "SubjectAccessReview", spec).await?.success()?;
    Ok(if review["status"]["denied"] == true {
        let message = format!("whenever Brevet is away, agents fall back on: {}", abbreviated(&found));
        Finding::failed("agent-bindings", message, "delete them with kubectl: Brevet authorizes the agents here")
    } else {
        let message =
            format!("agents get their rights from RBAC, which is wider than they need: {}", abbreviated(&found));
        let fix = "set `agents: true` for this cluster, wire it with `brevet setup`, and only then delete them";
        Finding::warning("agent-bindings", message, fix)
    })
}

fn is_agent(subject: &Value) -> bool {
    match (text(&subject["kind"]), text(&subject["name"])) {
        ("User", name) => name.strip_prefix(USER_PREFIX).is_some_and(|cluster| cluster != "rbac-generator"),
        ("Group", name) => name == AGENTS,
        _ => false,
    }
}

fn abbreviated(names: &[String]) -> String {
    match names.split_at_checked(MOST_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}, and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
