//! The approver's config file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    authority::Authority,
    decision::{Policy, VARIABLES},
    rule::{Field, Rule, Usage},
};
use crate::{
    domain::{
        certificates::order::SHORTEST_LIFETIME,
        policy::{expression::Expression, names::NEVER},
        targets::glob::Glob,
        text::{nearest, quoted},
        time::Span,
    },
    infra::{files::shown, yaml},
};

/// The signers, besides its own, for which the approver may approve. It is known what these copy from a request into a
/// certificate. Another signer might copy something that no rule has checked.
const BUILT_IN_SIGNERS: [&str; 3] = [
    "kubernetes.io/kube-apiserver-client",
    "kubernetes.io/kube-apiserver-client-kubelet",
    "kubernetes.io/kubelet-serving",
];

/// Whether these bytes are meant as an approver's config, valid or not.
pub fn recognises(config_bytes: &[u8]) -> bool {
    yaml::parse::<Value>(config_bytes).is_ok_and(|config| {
        let mut rules = config["rules"].as_array().into_iter().flatten();
        config.get("issuer").is_none()
            && (config.get("signer").is_some() || rules.any(|rule| rule.get("signers").is_some()))
    })
}

/// The config of `brevet approver`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// A signer for which the approver also signs.
    signer: Option<SignerConfig>,
    /// The first rule that matches a request decides it.
    rules: Vec<RuleConfig>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SignerConfig {
    /// The `signerName` that requests give, such as `brevet.dev/workload`.
    name: String,
    /// The CA's certificate, in PEM. Every certificate in the file is handed to requesters.
    cert_file: PathBuf,
    /// The CA's private key, in PEM.
    key_file: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RuleConfig {
    /// Names the rule in conditions and the audit log.
    name: String,
    /// The approver's own signer, or Kubernetes', such as `kubernetes.io/kube-apiserver-client`.
    signers: Vec<String>,
    /// CEL over `requester` and `request`.
    #[schemars(extend("type" = ["string", "boolean"]))]
    when: String,
    /// The usages that a request may ask for.
    usages: Vec<Usage>,
    /// The kinds of name that a request may hold. Only `when` limits their values.
    allow: Vec<Field>,
    /// The most that a request may ask for. At least 10m.
    max_lifetime: Span,
    /// Patterns for the `system:` names that the common name and organizations may hold. `*` matches anything.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    allow_system_names: Vec<String>,
    /// Lets a requester who signed in with a Brevet token have a certificate, which outlives the token's revocation.
    #[serde(default)]
    allow_token_requesters: bool,
}

/// A config that is ready for use.
pub struct Loaded {
    pub policy: Policy,
    pub authority: Option<Authority>,
    pub warnings: Vec<String>,
}

impl Loaded {
    pub fn from_file(path: &Path, now: i64) -> Result<Self> {
        let config = Config::read(path)?;
        let Self { policy, mut warnings, .. } = Self::without_ca(&config)?;
        let authority = config.signer.as_ref().map(|signer| Authority::load(&signer.cert_file, &signer.key_file));
        let authority = authority.transpose()?;
        if let Some(authority) = &authority {
            authority.check_time(now)?;
            let own = policy.rules.iter().filter(|rule| rule.signers.iter().any(|signer| policy.signs(signer)));
            warnings.extend(own.filter(|rule| now + rule.max_lifetime.seconds() > authority.not_after).map(|rule| {
                format!("rule {}: the CA ends within maxLifetime, so certificates are cut short", quoted(&rule.name))
            }));
        }
        Ok(Self { policy, authority, warnings })
    }

    /// Reads none of the files that the config names.
    pub fn without_ca(config: &Config) -> Result<Self> {
        Ok(Self { policy: config.policy()?, authority: None, warnings: config.warnings() })
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut config = Self { path: path.to_owned(), ..yaml::load(path)? };
        if let (Some(signer), Some(folder)) = (&mut config.signer, path.parent()) {
            (signer.cert_file, signer.key_file) = (folder.join(&signer.cert_file), folder.join(&signer.key_file));
        }
        Ok(config)
    }

    /// The files that it names.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.signer.iter().flat_map(|signer| [signer.cert_file.as_path(), signer.key_file.as_path()])
    }

    /// Needs no CA, so that those who may not read its key can still have a request explained.
    pub fn policy(&self) -> Result<Policy> {
        let own_signer = self.signer.as_ref().map(|signer| signer.name.clone());
        own_signer.as_deref().map(check_signer_name).transpose().with_context(|| shown(&self.path))?;
        let mut rules: Vec<Rule> = Vec::new();
        for rule in &self.rules {
            let which_rule = || format!("{}: rule {}", shown(&self.path), quoted(&rule.name));
            ensure!(
                rules.iter().all(|earlier| earlier.name != rule.name),
                "{}: two rules have this name",
                which_rule()
            );
            rules.push(rule.compile(own_signer.as_deref()).with_context(which_rule)?);
        }
        Ok(Policy { own_signer, rules })
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for rule in &self.rules {
            let mut warn = |what: String| warnings.push(format!("rule {}: {what}", quoted(&rule.name)));
            if !rule.when.contains("requester") {
                warn("`when` never looks at the requester, so it serves anyone who may file a request".to_owned());
            }
            for field in rule.allow.iter().map(|field| field.word()).filter(|field| !rule.when.contains(field)) {
                warn(format!("`when` never looks at request.{field}, so the requester chooses it freely"));
            }
        }
        warnings
    }
}

impl RuleConfig {
    fn compile(&self, own_signer: Option<&str>) -> Result<Rule> {
        ensure!(!self.name.trim().is_empty(), "it needs a name");
        ensure!(!self.signers.is_empty(), "signers is empty");
        let known: Vec<_> = BUILT_IN_SIGNERS.into_iter().chain(own_signer).collect();
        if let Some(signer) = self.signers.iter().find(|signer| !known.contains(&signer.as_str())) {
            let guess = quoted(nearest(signer, known).unwrap_or_default());
            bail!(
                "the signer {} is neither signer.name nor built into Kubernetes; did you mean {guess}?",
                quoted(signer)
            );
        }
        ensure!(
            self.usages.iter().any(|usage| usage.purpose().is_some()),
            "usages needs 'server auth' or 'client auth'"
        );
        ensure!(!self.allow.is_empty(), "allow is empty, and a certificate must name something");
        ensure!(
            self.max_lifetime.seconds() >= SHORTEST_LIFETIME,
            "maxLifetime must be at least 10m, the least that Kubernetes accepts"
        );
        for pattern in &self.allow_system_names {
            ensure!(pattern.starts_with("system:"), "allowSystemNames: {} must start with 'system:'", quoted(pattern));
            ensure!(!NEVER.contains(&pattern.as_str()), "allowSystemNames: no rule can give {pattern}");
        }
        Ok(Rule {
            name: self.name.clone(),
            signers: self.signers.clone(),
            when: Expression::compile(&self.when, &VARIABLES).map_err(|why| anyhow!("when: {why}"))?,
            usages: self.usages.clone(),
            allow: self.allow.clone(),
            max_lifetime: self.max_lifetime,
            allow_system_names: self.allow_system_names.iter().map(|pattern| Glob::new(pattern)).collect(),
            allow_token_requesters: self.allow_token_requesters,
        })
    }
}

fn check_signer_name(name: &str) -> Result<()> {
    let parts = name.split_once('/').filter(|(domain, path)| domain.contains('.') && !path.is_empty());
    let (domain, _) = parts.context("signer.name must be a domain and a path, like brevet.dev/workload")?;
    // As the owner of such a signer, the approver would deny nodes' requests that match no rule, and would race
    // kube-controller-manager to sign the others.
    ensure!(domain != "kubernetes.io", "signer.name cannot be under kubernetes.io: those signers are Kubernetes' own");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_schema_is_current() {
        crate::testing::assert_spec_is_current("approver.schema.json", &schemars::schema_for!(Config));
    }

    #[test]
    fn an_approvers_config_is_told_from_a_servers() {
        assert!(recognises(b"signer: {name: a.b/c}") && recognises(b"rules: [{name: a, signers: []}]"));
        for other in ["issuer: https://a\nsigner: {}", "rules: [{name: a, trust: b}]", "seal: {file: k}", "[", "", "a"]
        {
            assert!(!recognises(other.as_bytes()), "{other}");
        }
    }
}
