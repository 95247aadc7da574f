//! `brevet explain --agent`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;

use crate::{
    cli::output::{self, Format},
    domain::{
        authorization::{Agent, AgentPolicy, Grant, Request, Resource, USER_PREFIX},
        text::quoted,
    },
    server::config::{Config, clusters::ClusterSettings},
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "About a karmada-agent")]
pub struct AgentArgs {
    /// Ask what the agent of this member cluster may do
    #[arg(long, value_name = "MEMBER", conflicts_with_all = ["target", "trust", "source"])]
    pub agent: Option<String>,
    /// VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAME], or VERB /PATH [default: list all that it may do]
    #[arg(num_args = 2..=3, conflicts_with = "target")]
    request: Vec<String>,
    /// The request's namespace
    #[arg(short, long, requires = "request")]
    namespace: Option<String>,
    /// The control plane [default: the only cluster with `agents: true`]
    #[arg(long, value_name = "NAME", conflicts_with = "target")]
    cluster: Option<String>,
    /// The agent signs in with a certificate, not a token
    #[arg(long, conflicts_with = "target")]
    by_certificate: bool,
}

pub fn run(config: &Config, member: &str, args: &AgentArgs, format: Format) -> Result<()> {
    let (settings, policy) = control_plane(config, args.cluster.as_deref())?;
    let username = [USER_PREFIX, member.strip_prefix(USER_PREFIX).unwrap_or(member)].concat();
    let agent = Agent::of(&username, !args.by_certificate)
        .context("the rbac-generator is not an agent: Brevet has no opinion on it, and RBAC decides")?;
    let [verb, object, name @ ..] = &args.request[..] else { return list(policy, agent, format) };

    let (name, namespace) = (name.first().map_or("", String::as_str), args.namespace.as_deref().unwrap_or_default());
    let request = if object.starts_with('/') {
        ensure!(name.is_empty() && namespace.is_empty(), "a path takes no name and no namespace");
        Request::Path { verb, path: object }
    } else {
        Request::Resource(resolve(policy, object, Resource { verb, namespace, name, ..Resource::default() }))
    };
    // The gate would mark the request of any agent that has a token.
    let passes = settings
        .guard
        .iter()
        .filter(|guard| !guard.audit_only)
        .try_for_each(|guard| guard.check_mark(agent, guard.mark()));
    let verdict = policy.authorize(agent, &request).and_then(|grant| passes.map(|()| grant));
    let only_via_gate = settings
        .guard
        .as_ref()
        .filter(|guard| guard.via_gate)
        .map_or("", |_| ", through the gate and within its guard");
    let reason = match &verdict {
        Ok(grant) => {
            format!("the agent of {} may {request} ({}){only_via_gate}", agent.cluster, purpose(grant, agent, verb))
        }
        Err(why) if settings.audit_only => format!("{why}. With auditOnly this is only logged, and RBAC decides"),
        Err(why) => why.clone(),
    };
    if format.is_json() {
        let grant = verdict.ok().map(|grant| grant.for_cluster(agent.cluster));
        let answer =
            json!({"allowed": grant.is_some(), "reason": reason, "grant": grant, "auditOnly": settings.audit_only});
        return output::json(&answer);
    }
    output::line(format_args!("{}: {reason}", if verdict.is_ok() { "allowed" } else { "denied" }))
}

fn control_plane<'c>(config: &'c Config, named: Option<&str>) -> Result<(&'c ClusterSettings, &'c AgentPolicy)> {
    let wanted = config.clusters().filter(|(cluster, _)| named.is_none_or(|named| named == cluster.name));
    let mut found = wanted.filter_map(|(_, settings)| Some((settings, settings.agents.as_ref()?)));
    match (found.next(), found.next(), named) {
        (Some(only), None, _) => Ok(only),
        (Some(_), Some(_), _) => bail!("several clusters have `agents: true`: name one with --cluster"),
        (None, _, Some(name)) => bail!("the config has no cluster {} with `agents: true`", quoted(name)),
        (None, _, None) => bail!("no cluster has `agents: true`, so RBAC alone decides for agents"),
    }
}

/// Fills in what an apiserver would: the group, if a grant knows the resource, and a Namespace's own namespace.
fn resolve<'a>(policy: &'a AgentPolicy, object: &'a str, asked: Resource<'a>) -> Resource<'a> {
    let (kind, subresource) = object.split_once('/').unwrap_or((object, ""));
    let (resource, group) = kind.split_once('.').unwrap_or_else(|| {
        let knows = |grant: &&Grant| grant.resources.iter().any(|known| known.split('/').next() == Some(kind));
        let group = policy.all_grants().find(knows).and_then(|grant| grant.api_groups.first());
        (kind, group.map_or("", String::as_str))
    });
    let namespace = if (group, resource) == ("", "namespaces") { asked.name } else { asked.namespace };
    Resource { group, resource, subresource, namespace, ..asked }
}

fn purpose(grant: &Grant, agent: Agent<'_>, verb: &str) -> String {
    let names = grant.for_cluster(agent.cluster).resource_names;
    if verb != "create" || names.is_empty() {
        return grant.purpose.clone();
    }
    format!("{}; where admission is asked, the name must be {}", grant.purpose, names.join(" or "))
}

fn list(policy: &AgentPolicy, agent: Agent<'_>, format: Format) -> Result<()> {
    agent.check_name().map_err(|why| anyhow!(why))?;
    let grants: Vec<_> = policy.grants(agent).map(|grant| grant.for_cluster(agent.cluster)).collect();
    if format.is_json() {
        return output::json(&json!({"grants": grants}));
    }
    let any = |names: Vec<String>| if names.is_empty() { "*".to_owned() } else { names.join(",") };
    let rows = grants.into_iter().map(|grant| {
        let objects = [grant.resources, grant.non_resource_urls].concat().join(",");
        [grant.purpose, any(grant.namespaces), any(grant.resource_names), grant.verbs.join(","), objects]
    });
    output::table(["PURPOSE", "NAMESPACES", "NAMES", "VERBS", "RESOURCES"], rows)
}
