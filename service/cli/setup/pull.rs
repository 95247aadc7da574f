//! A new pull-mode member, in place of `karmadactl register` and its one-year certificate.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{
    documents::{self, base64, kubeconfig, namespace},
    member::{self, Rule},
    plan::{Plan, shell},
    site::Site,
};
use crate::{
    domain::{
        karmada::{AGENTS, CLUSTERS_NAMESPACE, agent_user},
        targets::Target,
    },
    server::{
        config::{file::ClusterEntry, members::cel, unknown},
        members::Mode,
    },
};

/// The names and the path are those of `karmadactl register`.
const NAMESPACE: &str = "karmada-system";
const SECRET: &str = "karmada-kubeconfig";
const FOLDER: &str = "/etc/kubeconfig";
const ACCOUNT: &str = "karmada-agent-sa";

pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (name, (apiserver, ca)) = (site.cluster.name.as_str(), member::check(site, Mode::Pull)?);
    let control_plane = control_plane(site)?;
    let karmada = control_plane.name.as_str();
    ensure!(
        site.options.cluster_id.is_some() || control_plane.agents_register,
        "an agent takes over only a Cluster that has its id: pass --cluster-id \"$(kubectl --context {name} get \
         namespace kube-system -o 'jsonpath={{.metadata.uid}}')\""
    );
    let target = format!("{NAMESPACE}/{SECRET}@{karmada}");
    rule(site, &target, plan)?;
    if control_plane.agents_via_gate {
        let url = apiserver.url();
        plan.step(
            format!("See that {url} is the gate of {karmada}. With agentsViaGate, the agent works nowhere else."),
            [],
        );
    }

    // The agent may read this namespace, but not make it.
    let mut objects = vec![namespace(CLUSTERS_NAMESPACE)];
    objects.extend(site.options.cluster_id.is_some().then(|| member::cluster(site, json!({"syncMode": "Pull"}))));
    let file = plan.yaml("cluster.yaml", "what the agent finds on the control plane", &objects)?;
    plan.apply(
        format!("The control plane must be wired already (`brevet setup --cluster {karmada}`). Prepare it:"),
        karmada,
        &file,
    );

    let user = json!({"tokenFile": format!("{FOLDER}/token")});
    let config = documents::yaml(&[kubeconfig(karmada, apiserver.url(), Some(ca), &[(name, user)])])?;
    let mut secret = member::labelled_secret(NAMESPACE, SECRET, karmada);
    secret["data"] = json!({SECRET: base64(&config)});
    let rbac = documents::account(NAMESPACE, ACCOUNT, "karmada-agent", member::every_right());
    let rbac = plan.yaml("member-rbac.yaml", "the agent's account and rights in the member", &rbac)?;
    let secret = plan.yaml("secrets.yaml", "the agent's kubeconfig, for the projector to add a token to", &[secret])?;
    plan.apply("Make the agent's account and its Secret in the member:", name, &format!("{rbac} -f {secret}"));
    plan.step(
        format!(
            "Run the projector in the member, as {}, with --namespace {NAMESPACE} and a service-account token for \
             the audience brevet. Wait until it has filled the Secret:",
            site.projector_subject()
        ),
        [member::wait_until_filled(name, NAMESPACE, &[SECRET])],
    );
    plan.step("Test the control plane, with the projector's company JWT:", [site.doctor(&target, "PROJECTOR_JWT")]);

    let flags = [
        ("karmada-kubeconfig", format!("{FOLDER}/{SECRET}")),
        ("cluster-name", name.to_owned()),
        // By default the agent hands the control plane two tokens that never expire.
        ("report-secrets", "None".to_owned()),
        ("controllers", "*,-certRotation".to_owned()),
    ];
    let flags = plan.flags("agent.flags", "karmada-agent's flags", &flags);
    plan.step(
        format!("Run karmada-agent as the service account {NAMESPACE}/{ACCOUNT}, with the Secret {SECRET} mounted at {FOLDER}, and these flags:"),
        [format!("cat {flags}")],
    );
    Ok(())
}

/// Proposes the rule, and if need be the trust, that give the agent its token. The company JWT here is a
/// service-account token of the member's own.
fn rule(site: &Site<'_>, target: &str, plan: &mut Plan) -> Result<()> {
    let (options, name) = (site.options, &site.cluster.name);
    let (trust, username) = (options.trust.as_deref().unwrap_or(name), agent_user(name));
    let rule = Rule {
        name: format!("{name}-agent"),
        trust,
        grants: vec![(target.to_owned(), username.clone())],
        identity: json!({"username": cel(&username), "groups": format!("[{}]", cel(AGENTS)), "allowSystemNames": [username, AGENTS]}),
    };
    if let Some(grant) = rule.existing(site).into_iter().flatten().next() {
        ensure!(
            grant.username == username,
            "the rule {} already gives this projector another user name than {username}: each member needs a --trust \
             or a --projector-subject of its own",
            grant.rule
        );
        return Ok(());
    }
    if site.config.trusts.named(trust).is_some() {
        return rule.propose(site, json!({}), plan);
    }
    if options.trust.is_some() {
        bail!("{}", unknown("trust", trust, site.file.trust.iter().map(|trust| trust.name.as_str())));
    }
    ensure!(!["brevet", "system"].contains(&trust), "no trust may have this member's name: add one, and pass --trust");
    let keys = format!("{name}.jwks");
    plan.step(
        format!(
            "Save the member's public keys beside Brevet's config, and see that its issuer is {}:",
            options.member_issuer
        ),
        [
            format!(
                "kubectl --context {name} get --raw /openid/v1/jwks > {}",
                shell(options.config.with_file_name(&keys))
            ),
            format!("kubectl --context {name} get --raw /.well-known/openid-configuration"),
        ],
    );
    let entry = json!({"name": trust, "issuer": options.member_issuer, "audiences": ["brevet"], "jwksFile": keys});
    rule.propose(site, json!({"trust": [entry]}), plan)?;
    plan.warn("a control plane with Brevet as its sidecar must learn of the new trust: run setup for it again");
    Ok(())
}

fn control_plane<'s>(site: &'s Site<'_>) -> Result<&'s ClusterEntry> {
    let all = &site.file.clusters;
    let entry =
        match (&site.options.control_plane, all.iter().filter(|entry| entry.agents).collect::<Vec<_>>().as_slice()) {
            (Some(name), _) => {
                let missing = || unknown("cluster", name, all.iter().map(|entry| entry.name.as_str()));
                all.iter().find(|entry| entry.name == *name).with_context(missing)?
            }
            (None, [only]) => only,
            (None, []) => {
                bail!("no cluster authorizes agents: set `authorizes: true` and `agents: true` on the control plane")
            }
            (None, _) => bail!("several clusters authorize agents: pick one with --control-plane"),
        };
    let (name, target) = (&entry.name, Target::new(NAMESPACE, SECRET)?);
    ensure!(
        entry.agents,
        "the agent would have no rights: set `authorizes: true` and `agents: true` on the cluster {name}"
    );
    ensure!(
        site.config.policy.clusters.get(name).is_some_and(|cluster| cluster.accepts(&target)),
        "the cluster {name} does not accept {target}: add it to its `accepts`"
    );
    Ok(entry)
}
