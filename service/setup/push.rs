//! A new push-mode member, in place of `karmadactl join` and its two tokens that never expire.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::{
    documents::{base64, binding, cluster_role, namespace, subject},
    member::{self, Rule},
    plan::Plan,
    site::Site,
};
use crate::{config::unknown, targets::Target};

const HOME: &str = "karmada-cluster";

pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (name, (apiserver, ca)) = (site.cluster.name.as_str(), member::check(site)?);
    let (impersonator, karmada) =
        (format!("{name}-impersonator"), site.options.control_plane.as_deref().unwrap_or("karmada"));
    let secrets = [name, &impersonator];
    let users = users(site, secrets, plan)?;
    super::wire(site, plan)?;

    // Karmada makes and fills the role karmada-impersonator, but binds it only to a service account.
    let rbac = [
        cluster_role("brevet-karmada", member::every_right()),
        binding("brevet-karmada", None, "brevet-karmada", subject("User", &users[0])),
        binding("brevet-karmada-impersonator", None, "karmada-impersonator", subject("User", &users[1])),
    ];
    let file = plan.yaml("member-rbac.yaml", "Karmada's rights in the member", &rbac)?;
    plan.apply("Give Karmada's two users their rights in the member:", name, &file);
    plan.step(
        "Test the member, with the projector's company JWT. This also says if your Karmada reloads tokens, as it must:",
        [site.doctor(&format!("{HOME}/{name}@{name}"), "PROJECTOR_JWT") + " --host-kubeconfig HOST_KUBECONFIG"],
    );

    let [mut own, other] = secrets.map(|secret| member::labelled_secret(HOME, secret, name));
    own["data"] = json!({"caBundle": base64(ca)});
    let file =
        plan.yaml("secrets.yaml", "the member's Secrets, for the projector to fill", &[namespace(HOME), own, other])?;
    plan.step(
        format!(
            "See that a projector serves {HOME} on the control plane, with a credential there that is not from Brevet. \
             Make the Secrets, and wait until it has filled them:"
        ),
        [format!("kubectl --context {karmada} apply -f {file}"), member::wait_until_filled(karmada, HOME, &secrets)],
    );
    let spec = json!({
        "syncMode": "Push", "apiEndpoint": apiserver.url(),
        "secretRef": {"namespace": HOME, "name": name},
        "impersonatorSecretRef": {"namespace": HOME, "name": impersonator},
    });
    let file = plan.yaml("cluster.yaml", "the Cluster", &[member::cluster(site, spec)])?;
    plan.step(
        "Join the member:",
        [
            format!("kubectl --context {karmada} apply -f {file}"),
            format!("kubectl --context {karmada} wait --for condition=Ready cluster {name}"),
        ],
    );
    Ok(())
}

/// The user names of the two tokens: those that the config gives, or those of a rule that is proposed here.
fn users(site: &Site<'_>, secrets: [&str; 2], plan: &mut Plan) -> Result<Vec<String>> {
    let (name, known) = (&site.cluster.name, site.config.policy.clusters.get(&site.cluster.name));
    for secret in secrets {
        let target = Target::new(HOME, secret)?;
        let is_accepted = known.is_none_or(|cluster| cluster.accepts(&target));
        ensure!(is_accepted, "the cluster {name} does not accept {target}: add it to its `accepts`");
    }
    let rule = Rule {
        name: format!("{name}-push"),
        trust: trust(site)?,
        grants: secrets.map(|secret| (format!("{HOME}/{secret}@{name}"), format!("karmada:{secret}"))).into(),
        identity: json!({"username": r#""karmada:" + target.secret"#}),
    };
    let Some(grants) = rule.existing(site) else {
        rule.propose(site, json!({"clusters": known.is_none().then(|| json!([{"name": name}]))}), plan)?;
        return Ok(rule.grants.into_iter().map(|(_, username)| username).collect());
    };
    for grant in &grants {
        let rule = &grant.rule;
        ensure!(
            grant.ttl_seconds >= 11 * 60,
            "Karmada reads a token only every 5 minutes: give the rule {rule} a ttl of 15m or more"
        );
        ensure!(!grant.confined, "Karmada works in every namespace: take `confine` off the rule {rule}");
        ensure!(
            grants.iter().filter(|other| other.username == grant.username).count() == 1,
            "the rule {rule} gives both of Karmada's tokens one user name, and so the same rights: put target.secret in its `username`"
        );
    }
    Ok(grants.into_iter().map(|grant| grant.username).collect())
}

fn trust<'s>(site: &'s Site<'_>) -> Result<&'s str> {
    let names: Vec<&str> = site.file.trust.iter().map(|trust| trust.name.as_str()).collect();
    match (site.options.trust.as_deref(), names.as_slice()) {
        (Some(name), _) if names.contains(&name) => Ok(name),
        (Some(name), _) => bail!("{}", unknown("trust", name, names)),
        (None, [only]) => Ok(only),
        (None, _) => bail!("say with --trust which trust in the config accepts the projector's company JWT"),
    }
}
