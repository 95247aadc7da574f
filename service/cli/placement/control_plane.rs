//! What a member's list needs on its control plane: a place in the webhooks, and a taint on its Cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::webhooks::{self, API_VERSION, KINDS, NAME};
use crate::{
    cli::fleet::{
        apiserver::Apiserver,
        karmada::execution_namespace,
        objects::{CLUSTER, Kind, Name, WORK, items, text},
        steps::Steps,
        wait,
    },
    domain::{
        placement::{List, Lists, TAINT, Verdict, binding::Binding, work::Work},
        time::Span,
    },
};

const BINDINGS: [Kind; 2] =
    [Kind("work.karmada.io/v1alpha2", "ResourceBinding"), Kind("work.karmada.io/v1alpha2", "ClusterResourceBinding")];
/// No wildcard matches a namespace that starts with `kube-`, so every member is closed to this one.
const CLOSED_NAMESPACE: &str = "kube-brevet-probe";

/// The placement webhooks, as a control plane has them now.
pub struct Installed {
    pub members: BTreeSet<String>,
    pub client: Option<Value>,
    version: Option<Value>,
}

/// A Work that its member's list would refuse today.
pub struct OutOfBounds {
    pub work: Name,
    /// The first object in it.
    pub object: Name,
    pub reason: String,
}

pub fn configuration_names() -> [Name; 2] {
    KINDS.map(|kind| Kind(API_VERSION, kind).named(NAME))
}

pub async fn installed(karmada: &Apiserver) -> Result<Installed> {
    let stored = karmada.get(&configuration_names()[0]).await?.unwrap_or_default();
    Ok(Installed {
        members: webhooks::covered(&stored),
        client: stored["webhooks"][0].get("clientConfig").cloned(),
        version: stored["metadata"].get("resourceVersion").cloned(),
    })
}

/// Adds members to the webhooks. Those that are there stay, since this Brevet's config may be behind somebody else's.
pub async fn cover(karmada: &Apiserver, members: &BTreeSet<String>, client: &Value, timeout: Span) -> Result<()> {
    wait::until(timeout, async || {
        let before = installed(karmada).await?;
        write(karmada, &(&before.members | members), client, before.version).await?;
        ensure!(installed(karmada).await?.members.is_superset(members), "somebody else is changing the webhooks");
        Ok(())
    })
    .await
}

/// Adds the step that takes a member out of the webhooks, if it is in them. The last member takes them with it.
pub fn add_uncovering<'s>(
    steps: &mut Steps<'s>,
    karmada: &'s Apiserver,
    now: &Installed,
    member: &'s str,
    timeout: Span,
) {
    let uncover = wait::until(timeout, async move || {
        let Installed { mut members, client, version } = installed(karmada).await?;
        members.remove(member);
        match client {
            Some(client) if !members.is_empty() => write(karmada, &members, &client, version).await,
            _ => {
                let [validating, mutating] = configuration_names();
                karmada.delete(&[mutating, validating]).await
            }
        }
    });
    if now.members.contains(member) {
        steps.add("Take the member out of the placement webhooks", uncover).listing(configuration_names());
    }
}

/// The validating configuration is the record of who is covered, so it is written last, and only if it is unchanged.
async fn write(karmada: &Apiserver, members: &BTreeSet<String>, client: &Value, version: Option<Value>) -> Result<()> {
    let [mut validating, mutating] =
        webhooks::configurations(members, client).map_err(|why| wait::Hopeless(why.to_string()))?;
    karmada.apply(&[mutating]).await?;
    let Some(version) = version else { return karmada.create(&validating).await };
    validating["metadata"]["resourceVersion"] = version;
    karmada.apply(&[validating]).await
}

/// Has the apiserver try, as a dry run, what the member's list must refuse. A Work needs the member's Cluster.
pub async fn probe(karmada: &Apiserver, member: &str, audit_only: bool, has_cluster: bool) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": CLOSED_NAMESPACE, "name": "probe"});
    let placement = json!({"clusterAffinity": {"clusterNames": [member]}});
    let manifest = Kind("v1", "ConfigMap").within(CLOSED_NAMESPACE, "probe").with(json!({}));
    let probes = [
        (
            Kind("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy").named("brevet-probe"),
            json!({"resourceSelectors": [object], "placement": placement}),
        ),
        (BINDINGS[1].named("brevet-probe"), json!({"resource": object, "clusters": [{"name": member}]})),
        (WORK.within(&execution_namespace(member), "brevet-probe"), json!({"workload": {"manifests": [manifest]}})),
    ];
    for (name, spec) in probes.into_iter().take(if has_cluster { 3 } else { 2 }) {
        let (path, body) = (format!("{}?dryRun=All", name.collection()), name.with(json!({"spec": spec})));
        let reply = karmada.api.send(Method::POST, &path, "application/json", Some(body)).await;
        let (reply, kind) = (reply.map_err(anyhow::Error::msg)?, name.kind);
        if reply.status.is_success() {
            ensure!(audit_only, "the control plane admits a {kind} that the member's list forbids");
        } else if !reply.message().contains("is closed to") {
            bail!("a test {kind} was not judged by the member's list: {}", reply.error_text());
        }
    }
    Ok(())
}

pub fn taint(member: &str) -> Value {
    json!({"key": TAINT, "value": member, "effect": "NoSchedule"})
}

pub fn is_tainted(cluster: &Value) -> bool {
    items(&cluster["spec"]["taints"]).iter().any(|taint| taint["key"] == TAINT)
}

/// Adds or removes the taint, and leaves those that Karmada and others have set. Does nothing if there is no Cluster.
pub async fn set_tainted(karmada: &Apiserver, member: &str, wanted: bool, timeout: Span) -> Result<()> {
    wait::until(timeout, async || {
        let name = CLUSTER.named(member);
        let Some(cluster) = karmada.get(&name).await?.filter(|cluster| is_tainted(cluster) != wanted) else {
            return Ok(());
        };
        let others = items(&cluster["spec"]["taints"]).iter().filter(|taint| taint["key"] != TAINT).cloned();
        let taints: Value = others.chain(wanted.then(|| taint(member))).collect();
        let metadata = json!({"resourceVersion": cluster["metadata"]["resourceVersion"]});
        karmada.patch(&name, json!({"metadata": metadata, "spec": {"taints": taints}})).await.map(drop)
    })
    .await
}

pub async fn out_of_bounds(karmada: &Apiserver, member: &str, list: &List) -> Result<Vec<OutOfBounds>> {
    let mut found = Vec::new();
    for stored in karmada.list(WORK, Some(&execution_namespace(member)), &[]).await? {
        let (work, json) = (Name::of(&stored), stored.to_string());
        let read: Work<'_> = serde_json::from_str(&json).map_err(|_| anyhow!("{work} is not shaped as a Work is"))?;
        if let Verdict::Refuse(reason) | Verdict::WouldRefuse(reason) | Verdict::Withhold(reason) =
            read.verdict(member, list)
        {
            found.push(OutOfBounds { work, object: Name::of(&stored["spec"]["workload"]["manifests"][0]), reason });
        }
    }
    Ok(found)
}

/// The bindings that pass over a member that is open to them, each with that member. Any write has one steered anew.
pub async fn passing_over<'l>(karmada: &Apiserver, lists: &'l Lists) -> Result<Vec<(Name, &'l str)>> {
    let mut found = Vec::new();
    for kind in BINDINGS {
        for stored in karmada.list(kind, None, &[]).await.context("cannot look at the bindings")? {
            let Ok(binding) = Binding::deserialize(&stored) else { continue };
            let members = binding.passes_over(lists, text(&stored["metadata"]["namespace"]));
            found.extend(members.into_iter().map(|member| (Name::of(&stored), member)));
        }
    }
    Ok(found)
}

/// Has the webhook steer again each binding that it has kept off this member. An empty patch is enough.
pub async fn steer_anew(karmada: &Apiserver, member: &str) -> Result<()> {
    let marks = [TAINT, member].map(|word| json!(word).to_string());
    for kind in BINDINGS {
        for stored in karmada.list(kind, None, &[]).await? {
            let placement = stored["spec"]["placement"].to_string();
            if marks.iter().all(|mark| placement.contains(mark)) {
                karmada.patch(&Name::of(&stored), json!({})).await?;
            }
        }
    }
    Ok(())
}
