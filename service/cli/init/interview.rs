//! Asks for the answers that are missing, in order, and checks them.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};

use super::{
    answers::{Answers, Questions},
    presets::{Preset, Proposal},
};
use crate::{
    domain::targets::{self, Target},
    infra::net::outbound,
};

const LOCAL: &str = "http://127.0.0.1:8443";

/// The installation itself.
pub struct Site {
    pub issuer: String,
    /// The issuer's own address, if that is on loopback.
    pub local: Option<SocketAddr>,
    pub cluster: String,
    pub target: Target,
}

pub fn complete(answers: &mut Answers) -> Result<(Site, Proposal)> {
    let questions = Questions::new(answers.idp.is_none());
    let who = "Who signs the callers' JWTs? github, gitlab, entra, okta, keycloak, kubernetes, or an issuer's URL";
    let idp = questions.take(&mut answers.idp, "--idp", who, None)?;
    let preset = match Preset::named(&idp) {
        Some(preset) => preset,
        None => {
            outbound::secure_url(&idp).with_context(|| format!("cannot use --idp. {who}"))?;
            ensure!(answers.idp_issuer.is_none(), "--idp is the issuer's URL already: drop --idp-issuer");
            Preset::of_issuer(answers.idp_issuer.insert(idp))
        }
    };
    let issuer = questions.take(&mut answers.issuer, "--issuer", "At which URL will Brevet be?", Some(LOCAL))?;
    let url = outbound::secure_url(&issuer).context("cannot use --issuer")?;
    let local = (url.scheme() == "http").then(|| url.socket_addrs(|| None)).transpose()?;
    let cluster = questions.take(&mut answers.cluster, "--cluster", "The first cluster's name?", Some("karmada"))?;
    targets::check_cluster(&cluster).context("cannot use --cluster")?;
    let what = "What are the first tokens for? A namespace, a slash and a name";
    let target = questions.take(&mut answers.target, "--target", what, Some("team-a/deployer"))?;
    let target: Target = target.parse().context("cannot use --target")?;
    ensure!(target.reserved_prefix().is_none(), "--target must be in a tenant's namespace, such as team-a");

    let proposal = preset.propose(answers, &questions, &target)?;
    let unused = [
        (&answers.org_id, "--org-id"),
        (&answers.repository, "--repository"),
        (&answers.branch, "--branch"),
        (&answers.subject, "--subject"),
        (&answers.group, "--group"),
        (&answers.admin_group, "--admin-group"),
    ];
    // Whoever gave one expects it to narrow the rule.
    if let Some((_, flag)) = unused.iter().find(|(answer, _)| answer.is_some()) {
        bail!("{flag} has no meaning for the IdP {}: drop it", proposal.name);
    }
    let local = local.and_then(|addresses| addresses.into_iter().min());
    Ok((Site { issuer: issuer.trim_end_matches('/').to_owned(), local, cluster, target }, proposal))
}
