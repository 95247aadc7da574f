//! What a cluster's users need: a binding for each namespace, and a kubeconfig.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    documents::{binding, cluster_role, kubeconfig, subject},
    options::Host,
    plan::Plan,
    site::Site,
};
use crate::domain::{targets::Target, tokens::namespace_group};

/// Returns a target to test the cluster with.
pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<String> {
    let (options, name) = (site.options, &site.cluster.name);
    let targets = targets(site)?;
    let Some(first) = targets.first() else {
        plan.warn("rbac.yaml and user.kubeconfig are not written: they need a --target");
        return Ok(format!("NAMESPACE/SECRET@{name}"));
    };
    // The group holds every token of a namespace. In a platform namespace such as karmada-cluster that would give the
    // role to too many, so only tenants' namespaces get a binding.
    let tenants: BTreeSet<&str> =
        targets.iter().filter(|target| is_tenant_target(target)).map(Target::namespace).collect();
    let bind = |namespace: &&str| {
        let (role, group) = (&options.role, subject("Group", &namespace_group(namespace)));
        binding(&format!("brevet-{role}"), Some(namespace), role, group)
    };
    if tenants.len() < targets.iter().map(Target::namespace).collect::<BTreeSet<_>>().len() {
        plan.warn("a target in one of the platform's namespaces gets no binding: bind its user name yourself");
    }
    if !tenants.is_empty() {
        let mut rbac: Vec<Value> = tenants.iter().map(bind).collect();
        if options.host == Host::KarmadaOperator || site.cluster.agents {
            rbac.extend(proxied_groups(&tenants));
        }
        let file = plan.yaml("rbac.yaml", "a role for each namespace's tokens", &rbac)?;
        plan.apply(
            format!("Give the tokens the role {} in their namespaces, which must exist:", options.role),
            name,
            &file,
        );
    }

    if let Some(apiserver) = &site.apiserver {
        let names: Vec<String> = targets.iter().map(Target::to_string).collect();
        let users: Result<Vec<_>> = names.iter().map(|target| Ok((target.as_str(), user(site, target)?))).collect();
        let mut document = kubeconfig(name, apiserver.url(), apiserver.ca.as_deref(), &users?);
        for (position, target) in targets.iter().enumerate() {
            document["contexts"][position]["context"]["namespace"] = target.namespace().into();
        }
        let file = plan.yaml("user.kubeconfig", "for kubectl; it holds no secret", &[document])?;
        let needs = if options.ca_file.is_some() { " and Brevet's CA at the path in it" } else { "" };
        plan.step(
            format!("Hand out the kubeconfig. Its users need `brevet` on their PATH{needs}:"),
            [format!("kubectl --kubeconfig {file} auth whoami")],
        );
    } else {
        plan.warn("user.kubeconfig is not written: it needs --apiserver");
    }
    Ok(format!("{first}@{name}"))
}

/// Karmada's cluster proxy impersonates each of a user's groups, and may do so only for one that is bound to a role that
/// names `clusters/proxy`. Karmada ignores that role's verbs, and no request has this one, so it lets nobody in.
fn proxied_groups(namespaces: &BTreeSet<&str>) -> impl Iterator<Item = Value> {
    const ROLE: &str = "brevet-proxied-group";
    let rules =
        json!([{"apiGroups": ["cluster.karmada.io"], "resources": ["clusters/proxy"], "verbs": ["be-impersonated"]}]);
    let bind = |namespace: &&str| {
        binding(&format!("{ROLE}:{namespace}"), None, ROLE, subject("Group", &namespace_group(namespace)))
    };
    std::iter::once(cluster_role(ROLE, rules)).chain(namespaces.iter().map(bind))
}

fn targets(site: &Site<'_>) -> Result<Vec<Target>> {
    let name = &site.cluster.name;
    let cluster = site.config.policy.clusters.get(name).context("the config changed while it was read")?;
    let mut targets = site.options.target.clone();
    for target in &targets {
        ensure!(cluster.accepts(target), "the cluster {name} does not accept {target}: add it to its `accepts`");
    }
    if targets.is_empty() {
        targets.extend(cluster.accepts.iter().filter_map(|pattern| pattern.spelled()).filter(is_tenant_target));
    }
    let mut seen = BTreeSet::new();
    targets.retain(|target| seen.insert(target.clone()));
    Ok(targets)
}

fn is_tenant_target(target: &Target) -> bool {
    target.reserved_prefix().is_none()
}

/// A kubeconfig user that runs `brevet credential`. The target is given with `@cluster`, because otherwise the token
/// could be issued for another cluster that also accepts the target.
fn user(site: &Site<'_>, target: &str) -> Result<Value> {
    let options = site.options;
    let mut arguments = vec![
        "credential".to_owned(),
        format!("--server={}", site.brevet.url()),
        format!("--target={target}@{}", site.cluster.name),
        match &options.from_command {
            Some(command) => format!("--from-command={command}"),
            None => format!("--from-file={}", options.from_file),
        },
    ];
    if let Some(path) = &options.ca_file {
        arguments.push(format!("--ca-file={}", std::path::absolute(path)?.display()));
    }
    Ok(json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": "brevet", "args": arguments,
        "interactiveMode": "IfAvailable",
    }}))
}
