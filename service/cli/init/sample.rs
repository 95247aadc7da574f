//! Answers from a sample JWT. Its signature is not checked, and nothing but its claims is kept.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{answers::Answers, presets::Preset};
use crate::{
    client::source,
    domain::{text::quoted, tokens::jws::unverified_claims},
};

const MICROSOFT_GRAPH: [&str; 2] = ["00000003-0000-0000-c000-000000000000", "https://graph.microsoft.com"];

/// Gives the answers that no flag has given. Returns warnings.
pub fn fill(answers: &mut Answers, path: &Path) -> Result<Vec<String>> {
    let claims: Value = unverified_claims(&source::read_jwt(path)?).context("the sample's claims are not JSON")?;
    let text = |name: &str| claims[name].as_str().map(str::to_owned);
    let (issuer, subject) = text("iss").zip(text("sub")).context("the sample lacks `iss` or `sub`, as text")?;
    ensure!(claims.get("brevet").is_none(), "the sample is a token of Brevet's own: give a JWT from your IdP");
    let preset = match answers.idp.as_deref().map(Preset::named) {
        Some(Some(preset)) => preset,
        Some(None) => bail!("the sample names its issuer, so --idp takes only a name, such as okta"),
        None if claims.get("repository_owner_id").is_some() => Preset::Github,
        None if claims.get("namespace_id").and(claims.get("project_path")).is_some() => Preset::Gitlab,
        None if subject.starts_with("system:serviceaccount:") => Preset::Kubernetes,
        None => Preset::of_issuer(&issuer),
    };
    answers.idp = Some(preset.name().to_owned());

    let or = |answer: &mut Option<String>, found: Option<String>| *answer = answer.take().or(found);
    let branch = |claim: &str| text(claim).filter(|name| name.starts_with("refs/heads/"));
    match preset {
        Preset::Github => {
            or(&mut answers.org_id, text("repository_owner_id"));
            or(&mut answers.repository, text("repository"));
            or(&mut answers.branch, branch("ref"));
        }
        Preset::Gitlab => {
            or(&mut answers.org_id, text("namespace_id"));
            or(&mut answers.repository, text("project_path"));
            or(&mut answers.branch, branch("ref_path"));
        }
        _ if answers.group.is_none() => or(&mut answers.subject, Some(subject)),
        _ => {}
    }
    or(&mut answers.idp_issuer, Some(issuer));
    if answers.audience.is_some() {
        return Ok(Vec::new());
    }

    let listed = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    let audiences = Vec::from_iter(listed.iter().filter_map(Value::as_str));
    ensure!(
        !audiences.iter().any(|audience| MICROSOFT_GRAPH.contains(&audience.trim_end_matches('/'))),
        "the sample is for Microsoft Graph, and nobody else can verify it: get one for Brevet's own app"
    );
    // Whoever else gets JWTs with an IdP's default audience could exchange them here.
    let is_chosen_by_caller = matches!(preset, Preset::Github | Preset::Gitlab | Preset::Kubernetes);
    let is_own = |audience: &&&str| !is_chosen_by_caller && !["account", "api://default"].contains(audience);
    let own = audiences.iter().find(|audience| audience.contains("brevet")).or(audiences.iter().find(is_own));
    answers.audience = Some(own.copied().unwrap_or("brevet").to_owned());
    Ok(match own {
        Some(own) if own.contains("brevet") || preset == Preset::Entra => Vec::new(),
        Some(own) => vec![format!(
            "the trust takes the sample's audience, {}. If that is another service's, that service can exchange its \
             callers' JWTs here: give Brevet its own",
            quoted(own)
        )],
        None => vec![
            "the sample's audience is not Brevet's own, so the trust demands `brevet`: have callers ask for that"
                .to_owned(),
        ],
    })
}
