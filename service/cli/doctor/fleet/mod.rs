//! `brevet doctor --fleet`: compares Karmada's Clusters and Secrets with Brevet's members, and looks into each member.

mod inside;
mod outside;
mod placement;
mod row;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use self::{inside::Kubeconfigs, outside::Seen, placement::Placement, row::Row};
use super::{guard, report::Status};
use crate::{
    cli::{
        admin::{Session, followers},
        fleet::{
            apiserver::Apiserver,
            karmada::{self, CLUSTERS_NAMESPACE},
            members,
            objects::{CLUSTER, Name, SECRET},
        },
        output,
    },
    domain::text::printable,
    infra::clock,
    server::members::Mode,
};

/// How many members are looked into at once.
const AT_ONCE: usize = 16;

pub struct Options {
    pub brevet: Session,
    pub kubeconfig: Option<PathBuf>,
    pub karmada_context: Option<String>,
    pub member_kubeconfigs: Vec<PathBuf>,
    pub control_plane: Option<String>,
    pub is_json: bool,
    pub strict: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let (kubeconfig, context) = (options.kubeconfig.as_deref(), options.karmada_context.as_deref());
    let karmada = Apiserver::open("the control plane", kubeconfig, context).await?;
    karmada::check_control_plane(&karmada).await?;
    let (control_plane, fleet) = gather(&karmada, &options).await?;
    let kubeconfigs = Kubeconfigs::read(&options.member_kubeconfigs).await?;
    let placement = Placement::gather(&karmada, &fleet).await?;
    let has_agent = |seen: &Seen| {
        let modes = [seen.member.as_ref().map(|member| member.mode), seen.cluster.as_ref().map(karmada::mode_of)];
        modes.contains(&Some(Mode::Pull))
    };
    let agent_gate = if fleet.values().any(has_agent) { guard::check(&karmada.api, true).await } else { Ok(None) };
    let examine = async |(name, seen): (&String, &Seen)| {
        let mut row = outside::examine(name, seen, clock::now());
        placement.examine(&mut row, seen, &karmada).await;
        match &agent_gate {
            _ if !has_agent(seen) => {}
            Ok(finding) => row.problems.extend(finding.clone().filter(|finding| finding.status != Status::Passed)),
            Err(why) => row.skip("agent-gate-not-checked", why, "use an admin's kubeconfig for the control plane"),
        }
        if seen.cluster.is_some() {
            inside::examine(&mut row, seen, (&karmada, &options.brevet), &kubeconfigs).await;
        }
        row
    };
    let rows: Vec<Row> = stream::iter(&fleet).map(examine).buffered(AT_ONCE).collect().await;

    let is_ours =
        |cluster: &str| fleet.contains_key(cluster) || control_plane.as_ref().is_none_or(|own| own == cluster);
    let mut followers = followers::all(&options.brevet).await?.items;
    followers.retain(|follower| is_ours(&follower.cluster));
    let behind: Vec<_> = followers.iter().filter(|follower| follower.state.is_behind()).collect();

    let problems = || rows.iter().flat_map(|row| &row.problems);
    let [failed, warnings, skipped] = [Status::Failed, Status::Warning, Status::Skipped]
        .map(|status| problems().filter(|problem| problem.status == status).count());
    let warnings = warnings + behind.len();
    let ok = failed == 0 && (!options.strict || warnings + skipped == 0);
    let sum = format!("members {}, failed {failed}, warnings {warnings}, skipped {skipped}", rows.len());
    if options.is_json {
        output::json(&json!({"version": 1, "ok": ok, "members": rows, "followers": followers}))?;
    } else {
        output::table(Row::HEADINGS, rows.iter().map(Row::cells))?;
        rows.iter().flat_map(Row::explanations).try_for_each(|line| output::line(printable(&line)))?;
        if !followers.is_empty() {
            output::line("")?;
            output::table(followers::HEADINGS, followers.iter().map(followers::cells))?;
        }
        for follower in behind {
            let (name, cluster, lag) = (&follower.name, &follower.cluster, follower.lag());
            output::warn(format_args!("the follower {name} of {cluster} is {lag} behind: its log says why"));
        }
        if ok {
            output::line(format_args!("ok: {sum}"))?;
        }
    }
    ensure!(ok, "{sum}{}", if failed == 0 { ", and --strict allows neither of the last two" } else { "" });
    Ok(())
}

/// The control plane's name in the config, and every name that the config, a Cluster or a Secret has.
async fn gather(karmada: &Apiserver, options: &Options) -> Result<(Option<String>, BTreeMap<String, Seen>)> {
    let config = members::list(&options.brevet, usize::MAX).await?;
    if let Some(why) = &config.config_error {
        output::warn(format_args!("Brevet has refused the latest change of its config: {why}"));
    }
    let control_plane = options.control_plane.clone().or(config.karmada.map(|karmada| karmada.cluster));
    let mut fleet = BTreeMap::<String, Seen>::new();
    for member in config.items {
        if control_plane.as_ref().is_none_or(|name| member.control_plane == *name) {
            let seen = fleet.entry(member.name.clone()).or_default();
            seen.member = Some(member);
        }
    }
    for cluster in karmada.list(CLUSTER, None, &[]).await? {
        let seen = fleet.entry(Name::of(&cluster).name).or_default();
        seen.cluster = Some(cluster);
    }
    let secrets: Vec<Value> = karmada.list(SECRET, Some(CLUSTERS_NAMESPACE), &[]).await?;
    for secret in secrets.into_iter().filter(outside::is_a_members) {
        fleet.entry(karmada::member_of(&Name::of(&secret).name).to_owned()).or_default().secrets.push(secret);
    }
    Ok((control_plane, fleet))
}
