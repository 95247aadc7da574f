//! Finding out which list a member is to have, and the steps that put it in force.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    facts::{Facts, https_url},
    options::PlacementFlags,
    out,
    placement::Placement,
};
use crate::{
    cli::{
        fleet::{
            members,
            objects::{MEMBER_LABEL, NAMESPACE, Name, ROLE_BINDING, items, text},
            steps::Steps,
            wait,
        },
        output,
        placement::{control_plane, rights::NAMESPACED_ROLE, webhooks},
    },
    domain::placement::{List, Lists, Subject, TAINT},
};

pub async fn gather(facts: &Facts<'_>) -> Result<Placement> {
    let (list, installed) = (wanted_list(facts).await?, control_plane::installed(&facts.karmada).await?);
    let Some(list) = list else { return Ok(Placement { installed: Some(installed), ..Placement::default() }) };
    let all = members::list(&facts.brevet, usize::MAX).await?.items.into_iter();
    let listed = all.filter(|member| member.control_plane == facts.control_plane && member.namespaces.is_some());
    let mut covered: BTreeSet<_> = listed.map(|member| member.name).chain([facts.name.to_owned()]).collect();
    covered.extend(installed.members.iter().cloned());
    let client = match (&facts.options.placement.webhook_url, &installed.client) {
        (None, Some(client)) => client.clone(),
        (url, _) => {
            let url = https_url(url.as_deref().unwrap_or(&facts.issuer)).context("cannot use --webhook-url")?;
            ensure!(url.starts_with("https:"), "an admission webhook must be https: pass --webhook-url");
            webhooks::client_config(&url, &facts.control_plane, facts.brevet_for_pods.ca.as_deref())
        }
    };
    let (namespaces, unwanted) = namespaces(facts, &list).await?;
    let taints = facts.cluster.iter().flat_map(|cluster| items(&cluster["spec"]["taints"]));
    let taints =
        taints.filter(|taint| taint["key"] != TAINT && !text(&taint["key"]).starts_with("cluster.karmada.io/"));
    let taints = taints.cloned().collect();
    Ok(Placement { list: Some(list), installed: Some(installed), covered, client, namespaces, unwanted, taints })
}

/// The steps that come before the Cluster exists, so that no Work gets in ahead of them.
pub fn add_first_steps<'s>(facts: &'s Facts<'_>, steps: &mut Steps<'s>) {
    let Facts { name, karmada, timeout, .. } = facts;
    if facts.placement.list.is_some() {
        let title = "Have the control plane ask Brevet what may be placed on the member";
        steps.add(title, enforce(facts)).listing(control_plane::configuration_names());
    } else if facts.cluster.as_ref().is_some_and(control_plane::is_tainted) {
        steps.add("Open the member to all namespaces", control_plane::set_tainted(karmada, name, false, *timeout));
    }
    if let (None, Some(installed)) = (&facts.placement.list, &facts.placement.installed) {
        if installed.members.contains(*name) {
            steps.add("Take the member out of the bindings' exclusions", control_plane::steer_anew(karmada, name));
        }
        control_plane::add_uncovering(steps, karmada, installed, name, *timeout);
    }
}

/// The steps that come once the Cluster is Ready. `superseded` are bindings in the member that a list rules out.
pub fn add_last_steps<'s>(facts: &'s Facts<'_>, steps: &mut Steps<'s>, superseded: &[Name]) {
    let unwanted = [&facts.placement.unwanted[..], superseded].concat();
    if !unwanted.is_empty() {
        let names = unwanted.clone();
        let delete = async move { facts.member.delete(&unwanted).await };
        steps.add("Take away Karmada's rights beyond the member's list", delete).listing(names);
    }
    if let Some(list) = &facts.placement.list {
        steps.add("Let the scheduler consider the member for what is placed already", refresh(facts, list));
    }
}

async fn enforce(facts: &Facts<'_>) -> Result<()> {
    let Facts { name, karmada, brevet, timeout, .. } = facts;
    control_plane::cover(karmada, &facts.placement.covered, &facts.placement.client, *timeout).await?;
    let audit_only = members::known(brevet, name).await?.member.is_some_and(|member| member.audit_only);
    let probed = wait::until(*timeout, async || control_plane::probe(karmada, name, audit_only, false).await).await;
    probed.context("if the control plane's apiserver cannot reach Brevet, pass --webhook-url")?;
    control_plane::set_tainted(karmada, name, true, *timeout).await
}

/// The flags, or else the member's file, or else what Brevet has. So joining again never drops a list.
async fn wanted_list(facts: &Facts<'_>) -> Result<Option<List>> {
    let files = match &facts.place {
        Some(place) => Some(place.read(facts.name).await?),
        None if facts.options.out.is_some() => Some(out::member_files(facts).await?),
        None => None,
    };
    let mut loaded = json!(facts.known);
    if let Some(known) = &facts.known {
        // The control plane's `auditOnly` is no reason to give Karmada every right in the member.
        loaded["auditOnly"] = known.own_audit_only.into();
    }
    let entry = files.map(|files| files.entry(facts.name)).transpose()?.flatten();
    // An earlier --out may be older than what GitOps has since given Brevet.
    let entry =
        entry.filter(|entry| facts.options.out.is_none() || entry.get("namespaces").is_some()).unwrap_or(loaded);
    let PlacementFlags { namespaces, cluster_scoped, .. } = &facts.options.placement;
    let choose = |flag: &Option<Vec<String>>, key: &str| {
        let written = || Some(items(entry.get(key)?).iter().map(|each| text(each).to_owned()).collect());
        // `--namespaces ""` is an empty list.
        let given =
            flag.as_ref().map(|all| all.iter().map(|each| each.trim().to_owned()).filter(|each| !each.is_empty()));
        given.map(Iterator::collect::<Vec<String>>).or_else(written)
    };
    let cluster_scoped = choose(cluster_scoped, "clusterScoped").unwrap_or_default();
    let Some(namespaces) = choose(namespaces, "namespaces") else {
        ensure!(cluster_scoped.is_empty(), "--cluster-scoped needs --namespaces, without which everything is open");
        return Ok(None);
    };
    List::new(&namespaces, &cluster_scoped, entry["auditOnly"] == true).map(Some).map_err(anyhow::Error::msg)
}

/// The namespaces that get a binding, and the bindings from an earlier list that can go.
async fn namespaces(facts: &Facts<'_>, list: &List) -> Result<(BTreeSet<String>, Vec<Name>)> {
    let present = facts.member.list(NAMESPACE, None, &[]).await?.into_iter().map(|namespace| Name::of(&namespace).name);
    let mut namespaces: BTreeSet<_> = present.filter(|name| list.opens(Subject::Namespace(name))).collect();
    for pattern in &list.namespaces {
        match pattern.literal() {
            Some(name) => drop(namespaces.insert(name.to_owned())),
            None => output::warn(format_args!(
                "RBAC knows no {pattern}, so Karmada gets rights only in the matching namespaces that the member has \
                 now: after making another there, run `brevet join` again"
            )),
        }
    }

    let selector = format!("{MEMBER_LABEL}={}", facts.name);
    let bindings = facts.member.list(ROLE_BINDING, None, &[("labelSelector", &selector)]).await?;
    let mut unwanted: Vec<_> = bindings.iter().map(Name::of).filter(|name| name.name == NAMESPACED_ROLE).collect();
    unwanted.retain(|name| name.namespace.as_ref().is_some_and(|namespace| !namespaces.contains(namespace)));
    // Without its rights there, Karmada could never delete what it has placed.
    let left = control_plane::out_of_bounds(&facts.karmada, facts.name, list).await?;
    unwanted.retain(|name| left.iter().all(|left| left.object.namespace != name.namespace));
    if !left.is_empty() {
        output::warn(format_args!(
            "{} of the member's Works are outside its list. Nothing is deleted, and `brevet doctor --fleet` lists them. \
             Karmada can delete them only in namespaces that an earlier list had, where it keeps its RoleBindings until \
             they are gone and `brevet join` runs again",
            left.len()
        ));
    }
    Ok((namespaces, unwanted))
}

/// An empty patch passes through the webhook like any other write.
async fn refresh(facts: &Facts<'_>, list: &List) -> Result<()> {
    let mut lists = Lists::default();
    let audit_only = members::known(&facts.brevet, facts.name).await?.member.is_some_and(|member| member.audit_only);
    lists.add(facts.name, Some(List { audit_only, ..list.clone() }));
    for (binding, _) in control_plane::passing_over(&facts.karmada, &lists).await? {
        facts.karmada.patch(&binding, json!({})).await?;
    }
    Ok(())
}
