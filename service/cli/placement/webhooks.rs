//! The admission webhooks that enforce the members' lists on a control plane.
//!
//! Each has conditions that name the members with a list, and the apiserver evaluates those itself. So a write that
//! concerns only other members never waits for Brevet.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::domain::placement::EXECUTION_PREFIX;

/// The name of the ValidatingWebhookConfiguration, and of the MutatingWebhookConfiguration.
pub const NAME: &str = "brevet-placement";
pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
pub const KINDS: [&str; 2] = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];
/// A condition holds every name, and an apiserver takes no expression of over 100,000 characters.
const MOST_MEMBERS: usize = 1500;
const WORKS: &str = "works.placement.brevet.dev";

const SPEC_CHANGES: &str = "oldObject == null || object.spec != oldObject.spec";
const IS_NOT_GOING: &str = "oldObject == null || !has(oldObject.metadata.deletionTimestamp) \
    || size(object.metadata.?finalizers.orValue([])) >= size(oldObject.metadata.?finalizers.orValue([]))";
/// Every affinity of `object`, as `a`, in a list for each term. A placement without one has an empty one.
const AFFINITIES: &str = "object.spec.?placement.?clusterAffinities.orValue(\
    [object.spec.?placement.?clusterAffinity.orValue({})]).exists(t, ([t] + t.?overflowAffinities.orValue([]))";
const NAMES_LISTED: &str = "a.?clusterNames.orValue([]).exists(n, n in listed)";

/// Both configurations, in the order of [`KINDS`]. `client` is their `clientConfig`.
pub fn configurations(members: &BTreeSet<String>, client: &Value) -> Result<[Value; 2]> {
    ensure!(members.len() <= MOST_MEMBERS, "at most {MOST_MEMBERS} members of one control plane can have `namespaces`");
    // A map, since the cost of `in` grows with a list, and a condition that costs too much refuses the write.
    let listed: Map<_, _> = members.iter().map(|member| (member.clone(), 0.into())).collect();
    let listed = Value::from(listed).to_string();
    let with_listed = |condition: String| format!("[{listed}].exists(listed, {condition})");
    let webhook = |name: &str, rules: Value, conditions: &[(&str, &str)]| {
        let conditions: Value = conditions.iter().map(|(name, cel)| json!({"name": name, "expression": cel})).collect();
        json!({
            "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
            "timeoutSeconds": 5, "clientConfig": client, "rules": rules, "matchConditions": conditions,
        })
    };

    let rules = json!([rule("work", "v1alpha1", &["works"])]);
    let mut works = webhook(WORKS, rules, &[("spec-changes", SPEC_CHANGES), ("is-not-going", IS_NOT_GOING)]);
    let namespaces: Value = members.iter().map(|member| format!("{EXECUTION_PREFIX}{member}")).collect();
    works["namespaceSelector"] =
        json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]});

    let policies = ["propagationpolicies", "clusterpropagationpolicies", "federatedresourcequotas"];
    let policies = webhook(
        "policies.placement.brevet.dev",
        json!([rule("policy", "v1alpha1", &policies), rule("networking", "v1alpha1", &["multiclusterservices"])]),
        &[("spec-changes", SPEC_CHANGES), ("names-a-listed-member", &with_listed(names_a_listed_member()))],
    );

    let bindings = json!([rule("work", "v1alpha2", &["resourcebindings", "clusterresourcebindings"])]);
    let is_live = ("is-not-deleted", "!has(object.metadata.deletionTimestamp)");
    let results = webhook(
        "results.placement.brevet.dev",
        bindings.clone(),
        &[is_live, ("gains-a-listed-member-or-finds-none", &with_listed(gains_a_listed_member_or_finds_none()))],
    );
    // This one sees the bindings of all who select by label, so it must not stop them while Brevet is down. The taint
    // then keeps the scheduler off the members that have a list.
    let may_select = format!("{AFFINITIES}.exists(a, size(a.?clusterNames.orValue([])) == 0 || {NAMES_LISTED}))");
    let mut steering = webhook(
        "steering.placement.brevet.dev",
        bindings,
        &[
            is_live,
            ("is-scheduled", "has(object.spec.placement)"),
            ("may-select-a-listed-member", &with_listed(may_select)),
        ],
    );
    (steering["failurePolicy"], steering["timeoutSeconds"]) = ("Ignore".into(), 2.into());

    let configuration = |kind: &str, webhooks: [Value; 2]| json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": NAME}, "webhooks": webhooks});
    Ok([configuration(KINDS[0], [works, policies]), configuration(KINDS[1], [results, steering])])
}

/// Where the apiserver of the control plane `cluster` finds Brevet. `ca` is in PEM.
pub fn client_config(brevet: &str, cluster: &str, ca: Option<&str>) -> Value {
    let mut client = json!({"url": format!("{}/clusters/{cluster}/placementreview", brevet.trim_end_matches('/'))});
    if let Some(ca) = ca {
        client["caBundle"] = BASE64_STANDARD.encode(ca).into();
    }
    client
}

/// The members that a stored ValidatingWebhookConfiguration was made for.
pub fn covered(validating: &Value) -> BTreeSet<String> {
    let works = validating["webhooks"].as_array().into_iter().flatten().filter(|webhook| webhook["name"] == WORKS);
    let namespaces = works.filter_map(|works| works["namespaceSelector"]["matchExpressions"][0]["values"].as_array());
    namespaces.flatten().filter_map(|name| name.as_str()?.strip_prefix(EXECUTION_PREFIX)).map(str::to_owned).collect()
}

fn rule(group: &str, version: &str, resources: &[&str]) -> Value {
    json!({
        "operations": ["CREATE", "UPDATE"], "apiGroups": [format!("{group}.karmada.io")], "apiVersions": [version],
        "resources": resources,
    })
}

fn names_a_listed_member() -> String {
    let weights = "object.spec.?placement.?replicaScheduling.?weightPreference.?staticWeightList.orValue([])";
    [
        format!("{AFFINITIES}.exists(a, {NAMES_LISTED}))"),
        format!("{weights}.map(w, w.targetCluster).exists(a, {NAMES_LISTED})"),
        "object.spec.?staticAssignments.orValue([]).exists(c, c.clusterName in listed)".to_owned(),
        "object.spec.?providerClusters.orValue([]).exists(c, c.name in listed)".to_owned(),
        "object.spec.?consumerClusters.orValue([]).exists(c, c.name in listed)".to_owned(),
    ]
    .join(" || ")
}

/// The scheduler never retries a binding for which it found no cluster, unless it cannot store that result. So that write
/// fails too while Brevet is down, and the binding is steered when Brevet is back.
fn gains_a_listed_member_or_finds_none() -> String {
    let [new, old] = ["object", "oldObject"].map(|object| format!("{object}.spec.?clusters.orValue([])"));
    let [note, old_note] = ["object", "oldObject"]
        .map(|object| format!("{object}.metadata.?annotations[?'policy.karmada.io/applied-placement'].orValue('')"));
    // Comparing each cluster with each would cost too much in a long list.
    let is_new = format!("size({old}) > 100 || !{old}.exists(o, o.name == c.name)");
    format!(
        "oldObject == null ? {new}.exists(c, c.name in listed) \
         : size({new}) == 0 ? {note} != {old_note} \
         : {new} != {old} && {new}.exists(c, c.name in listed && ({is_new}))"
    )
}
