//! Warnings of what the threat model leaves to the operator: whom a rule admits, which names it gives, and what can be
//! reached over the network.

use crate::{
    domain::{
        policy::{
            Rule,
            prefixes::{self, Prefix},
        },
        roles::AdminRole,
        targets::Pattern,
        text::quoted,
    },
    infra::postgres,
    server::config::{Config, Database, Settings},
};

/// Issuers that sign a JWT with any audience for anybody who has an account, and the claims that can tell one customer
/// from another. The first is the best.
const SHARED_ISSUERS: [(&str, &str); 7] = [
    (
        "token.actions.githubusercontent.com",
        "repository_owner_id repository_owner repository_id repository enterprise_id enterprise workflow_ref actor_id actor sub",
    ),
    (
        "gitlab.com",
        "namespace_id namespace_path project_id project_path ci_config_ref_uri user_id user_login user_email sub",
    ),
    ("accounts.google.com", "sub email hd"),
    ("agent.buildkite.com", "organization_id organization_slug pipeline_id cluster_id sub"),
    (
        "app.terraform.io",
        "terraform_organization_id terraform_organization_name terraform_project_id terraform_workspace_id terraform_full_workspace sub",
    ),
    ("api.pulumi.com/oidc", "org sub"),
    // Personal Microsoft accounts.
    ("login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0", "oid sub"),
];

/// Installers bind these to cluster-admin. Names that start with `system:` are guarded by `allowSystemNames`.
const ADMINISTRATORS: [&str; 3] = ["kubeadm:cluster-admins", "cluster-admins", "dedicated-admins"];

pub fn of_server(settings: &Settings) -> impl Iterator<Item = String> {
    let is_unverified = matches!(&settings.database, Database::Postgres(url) if postgres::is_unverified(&url.0));
    let database = is_unverified.then_some(
        "database: nothing verifies that its host is your Postgres, and whoever poses as that can undo revocations: add \
         sslmode=verify-full and sslrootcert to the URL",
    );
    let operations = (!settings.listen.ip().is_loopback() && settings.ops_listen.is_none()).then_some(
        "whoever can reach `listen` can read /metrics and /readyz, which name trusts and database errors: set opsListen",
    );
    database.into_iter().chain(operations).map(str::to_owned)
}

pub fn of_rule(config: &Config, rule: &Rule) -> Vec<String> {
    let without_namespaces = (rule.gives(AdminRole::Tenant) && rule.namespaces.is_none()).then(|| {
        format!(
            "the rule {} gives brevet/tenant with no `namespaces`, so its holders can list and revoke nothing",
            rule.name
        )
    });
    admits_too_many(config, rule).into_iter().chain(unsafe_names(rule)).chain(without_namespaces).collect()
}

fn admits_too_many(config: &Config, rule: &Rule) -> Option<String> {
    let (name, read, trust) = (&rule.name, rule.when.claims_read(), config.trusts.named(&rule.trust)?);
    let role = [AdminRole::Admin, AdminRole::Auditor].into_iter().find(|role| rule.gives(*role));
    let issuer = trust.issuer.trim_start_matches("https://").trim_end_matches('/');
    match SHARED_ISSUERS.iter().find(|(shared, _)| *shared == issuer) {
        _ if read.has_unnamed || rule.when.source().trim() == "false" => None,
        Some((_, pins)) if !pins.split(' ').any(|pin| read.names.iter().any(|claim| claim == pin)) => {
            let (what, best) = (role.map_or("its tokens".to_owned(), AdminRole::target), pins.split(' ').next()?);
            Some(format!(
                "the rule {name} gives {what} to anybody: {issuer} signs JWTs for all of its users, and `when` reads no \
                 claim that tells yours from the rest. Demand one, such as claims.{best}"
            ))
        }
        _ if read.names.iter().all(|claim| ["iss", "aud", "exp", "iat", "nbf"].contains(&claim.as_str())) => {
            Some(format!(
                "the rule {name} gives {} to everybody who has a JWT of the trust {}: make `when` demand a group or a subject",
                role?.target(),
                trust.name
            ))
        }
        _ => None,
    }
}

fn unsafe_names(rule: &Rule) -> Vec<String> {
    // No cluster takes such a token, so no RBAC sees its names.
    if rule.audience.is_some() || rule.targets.iter().all(Pattern::is_brevets) {
        return Vec::new();
    }
    let pinned = rule.when.demand().filter(|demand| !demand.is_membership).map(|demand| &demand.claim);
    let mut warnings = Vec::new();
    for (key, expression, example) in [
        ("username", &rule.username, r#""corp:" + claims.sub"#),
        ("groups", &rule.groups, r#"claims.groups.map(g, "corp:" + g)"#),
    ] {
        let Some(expression) = expression else { continue };
        let (read, prefixes) = (expression.claims_read(), prefixes::of(expression));
        let is_pinned = !read.has_unnamed && read.names.iter().all(|claim| Some(claim) == pinned);
        if prefixes.contains(&Prefix::Claim) && !is_pinned {
            warnings.push(format!(
                "the rule {} copies a claim into `{key}` with no prefix, so whoever controls that claim can take any name \
                 that a cluster's RBAC knows, such as kubeadm:cluster-admins: add one, as in {example}",
                rule.name
            ));
        }
        for name in ADMINISTRATORS.into_iter().filter(|name| prefixes.contains(&Prefix::Text((*name).to_owned()))) {
            warnings.push(format!(
                "the rule {} gives the name {}, which is an administrator of every cluster that has its usual binding: \
                 give a group of your own, and bind that to what it needs",
                rule.name,
                quoted(name)
            ));
        }
    }
    warnings
}
