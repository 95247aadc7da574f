//! What a push-mode and a pull-mode member have in common.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    plan::{Plan, shell},
    site::{Endpoint, Site},
};
use crate::{
    domain::karmada::CLUSTER_API_VERSION,
    server::{
        config::{
            explain::{Grant, Question, explain},
            members::{TTL, cel, check_name},
        },
        members::Mode,
    },
};

/// The rule that lets one projector fill a member's Secrets.
pub struct Rule<'a> {
    pub name: String,
    pub trust: &'a str,
    /// Each target, with its cluster, and the user name that it must get.
    pub grants: Vec<(String, String)>,
    /// The rule's other keys.
    pub identity: Value,
}

/// Checks the member's name as Karmada will, and returns `--apiserver` with its CA.
pub fn check<'s>(site: &'s Site<'_>, mode: Mode) -> Result<(&'s Endpoint, &'s str)> {
    check_name(&site.cluster.name, mode)?;
    let apiserver = site.apiserver.as_ref().context("--mode needs --apiserver")?;
    Ok((apiserver, apiserver.ca.as_deref().context("--mode needs --apiserver-ca-file")?))
}

impl Rule<'_> {
    /// What the config already gives the projector for each target, if it gives all of them.
    pub fn existing(&self, site: &Site<'_>) -> Option<Vec<Grant>> {
        let ask = |(target, _): &(String, String)| {
            let question = Question { trust: self.trust.to_owned(), claims: claims(site), target: target.clone() };
            explain(&site.config, &question, None).ok()?.grant
        };
        self.grants.iter().map(ask).collect()
    }

    /// `more` holds the other sections to add. The tests make `brevet check` fail if an earlier rule decides.
    pub fn propose(&self, site: &Site<'_>, mut more: Value, plan: &mut Plan) -> Result<()> {
        let mut rule = self.identity.clone();
        let targets: Value = self.grants.iter().map(|(target, _)| target.as_str()).collect();
        (rule["name"], rule["trust"], rule["targets"]) = (self.name.as_str().into(), self.trust.into(), targets);
        rule["when"] = format!("claims.sub == {}", cel(site.projector_subject())).into();
        rule["ttl"] = TTL.to_string().into();
        let test = |(target, username): &(String, String)| json!({"trust": self.trust, "claims": claims(site), "target": target, "expect": self.name, "username": username});
        (more["rules"], more["tests"]) = (json!([rule]), self.grants.iter().map(test).collect());
        let file = plan.yaml("rules.yaml", "entries for Brevet's config", &[more])?;
        plan.step(
            format!("Add the entries in {file} to the same lists in Brevet's config, the rule first. Check it, and roll it out:"),
            [format!("brevet check --skip-files --config {}", shell(&site.options.config))],
        );
        Ok(())
    }
}

/// A Secret for the projector to fill. It has no `token` key, so applying it again leaves the projector's token alone.
pub fn labelled_secret(namespace: &str, name: &str, cluster: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": "Opaque",
        "metadata": {
            "name": name, "namespace": namespace,
            "labels": {"brevet.dev/token": "true"}, "annotations": {"brevet.dev/cluster": cluster},
        },
    })
}

pub fn wait_until_filled(context: &str, namespace: &str, secrets: &[&str]) -> String {
    format!(
        "kubectl --context {context} -n {namespace} wait --for 'jsonpath={{.data.token}}' secret {}",
        secrets.join(" ")
    )
}

pub fn cluster(site: &Site<'_>, mut spec: Value) -> Value {
    spec["id"] = json!(site.options.cluster_id);
    json!({"apiVersion": CLUSTER_API_VERSION, "kind": "Cluster", "metadata": {"name": site.cluster.name}, "spec": spec})
}

/// What Karmada gives itself in a member, where it must be able to apply anything.
pub fn every_right() -> Value {
    json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}])
}

fn claims(site: &Site<'_>) -> Map<String, Value> {
    Map::from_iter([("sub".to_owned(), site.projector_subject().into())])
}
