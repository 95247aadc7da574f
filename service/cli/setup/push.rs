//! A new push-mode member, in place of `karmadactl join` and its two tokens that never expire.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    documents::{base64, binding, cluster_role, namespace, subject},
    member::{self, Rule},
    plan::Plan,
    site::Site,
};
use crate::{
    domain::{
        karmada::{CLUSTERS_NAMESPACE, IMPERSONATOR_SUFFIX, PUSH_USER_CEL, push_user},
        targets::Target,
    },
    server::{config::unknown, members::Mode},
};

pub(super) fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (name, (apiserver, ca)) = (site.cluster.name.as_str(), member::check(site, Mode::Push)?);
    let (impersonator, karmada) =
        (format!("{name}{IMPERSONATOR_SUFFIX}"), site.options.control_plane.as_deref().unwrap_or("karmada"));
    let secrets = [name, &impersonator];
    let users = users(site, secrets, plan)?;
    super::wire(site, plan)?;

    let file = plan.yaml("member-rbac.yaml", "Karmada's rights in the member", &rbac(&users[0], &users[1]))?;
    plan.apply("Give Karmada's two users their rights in the member:", name, &file);
    plan.step(
        "Test the member, with the projector's company JWT. This also says if your Karmada reloads tokens, as it must:",
        [site.doctor(&format!("{CLUSTERS_NAMESPACE}/{name}@{name}"), "PROJECTOR_JWT")
            + " --host-kubeconfig HOST_KUBECONFIG"],
    );

    let [mut own, other] = secrets.map(|secret| member::labelled_secret(CLUSTERS_NAMESPACE, secret, name));
    own["data"] = json!({"caBundle": base64(ca)});
    let file = plan.yaml(
        "secrets.yaml",
        "the member's Secrets, for the projector to fill",
        &[namespace(CLUSTERS_NAMESPACE), own, other],
    )?;
    plan.step(
        format!(
            "See that a projector serves {CLUSTERS_NAMESPACE} on the control plane, with a credential there that is not from \
             Brevet. Make the Secrets, and wait until it has filled them:"
        ),
        [
            format!("kubectl --context {karmada} apply -f {file}"),
            member::wait_until_filled(karmada, CLUSTERS_NAMESPACE, &secrets),
        ],
    );
    let spec = json!({
        "syncMode": "Push", "apiEndpoint": apiserver.url(),
        "secretRef": {"namespace": CLUSTERS_NAMESPACE, "name": name},
        "impersonatorSecretRef": {"namespace": CLUSTERS_NAMESPACE, "name": impersonator},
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

/// The rights of Karmada's two users in the member. Karmada makes and fills the role karmada-impersonator, but binds it
/// only to a service account.
pub fn rbac(own: &str, impersonator: &str) -> [Value; 3] {
    [
        cluster_role("brevet-karmada", member::every_right()),
        binding("brevet-karmada", None, "brevet-karmada", subject("User", own)),
        binding("brevet-karmada-impersonator", None, "karmada-impersonator", subject("User", impersonator)),
    ]
}

/// The user names of the two tokens: those that the config gives, or those of a rule that is proposed here.
fn users(site: &Site<'_>, secrets: [&str; 2], plan: &mut Plan) -> Result<Vec<String>> {
    let (name, known) = (&site.cluster.name, site.config.policy.clusters.get(&site.cluster.name));
    for secret in secrets {
        let target = Target::new(CLUSTERS_NAMESPACE, secret)?;
        let is_accepted = known.is_none_or(|cluster| cluster.accepts(&target));
        ensure!(is_accepted, "the cluster {name} does not accept {target}: add it to its `accepts`");
    }
    let rule_for = |trust| Rule {
        name: format!("{name}-push"),
        trust,
        grants: secrets.map(|secret| (format!("{CLUSTERS_NAMESPACE}/{secret}@{name}"), push_user(secret))).into(),
        identity: json!({"username": PUSH_USER_CEL}),
    };
    let rule = rule_for(trust(site, |trust| rule_for(trust).existing(site).is_some())?);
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

/// A trust is never guessed, not even the only one: at the people's IdP, somebody may be able to take the projector's
/// `sub`, and with it every right in the member.
fn trust<'s>(site: &'s Site<'_>, is_granted: impl Fn(&'s str) -> bool) -> Result<&'s str> {
    let names = site.config.trusts.all().iter().filter(|trust| !trust.is_member).map(|trust| trust.name.as_str());
    if let Some(name) = site.options.trust.as_deref().or(site.known_projector().map(|(trust, _)| trust)) {
        ensure!(names.clone().any(|known| known == name), "under `trust`, {}", unknown("trust", name, names));
        return Ok(name);
    }
    match names.filter(|name| is_granted(name)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => bail!(
            "say with --trust which trust in the config accepts the projector's company JWT, or set karmada.projector \
             in the config"
        ),
    }
}
