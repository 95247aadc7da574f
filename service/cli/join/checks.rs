//! Running `doctor`'s checks on a token of the member's, before Karmada depends on one.

use anyhow::{Result, bail};
use zeroize::Zeroizing;

use super::facts::Facts;
use crate::cli::{
    doctor::{self, Optional, Report, Status, Step},
    fleet::{
        apiserver::Apiserver,
        wait::{self, Hopeless, progress},
    },
    kube_api::Api,
};

/// The causes that pass by themselves, as other replicas load the member's file and as new pods, addresses and roles
/// take effect.
const PASSING: [&str; 12] = [
    "brevet-unreachable",
    "cluster-error",
    "cluster-unreachable",
    "gate-apiserver",
    "gate-brevet",
    "gate-rbac",
    "review-refused",
    "token-denied",
    "token-refused",
    "webhook-refuses",
    "webhook-unreachable",
    "wrong-cluster-name",
];

/// Where the token is tried.
pub struct Subject<'a> {
    /// `None` if this machine cannot reach it.
    pub endpoint: Option<Api>,
    /// The cluster behind that endpoint, which can say why it refuses a token.
    pub admin: &'a Apiserver,
    /// Nothing uses the token, so the checks may revoke it.
    pub is_spare: bool,
}

/// Checks a token from `token` until all checks pass. Returns the token that passed.
pub async fn pass(
    facts: &Facts<'_>,
    subject: Subject<'_>,
    token: impl AsyncFn() -> Result<Zeroizing<String>>,
) -> Result<Zeroizing<String>> {
    let mut unwanted: Vec<Step> = facts.options.skip.iter().map(|check| check.step()).collect();
    unwanted.extend((!subject.is_spare).then_some(Optional::Revocation.step()));
    unwanted.extend(subject.endpoint.is_none().then_some(Step::Cluster));
    let endpoint = subject.endpoint.as_ref().unwrap_or(&subject.admin.api);
    wait::until(facts.timeout, async || {
        let (token, mut report) = (token().await?, Report::new(unwanted.clone(), &|_| {}));
        doctor::examine_token(facts.options.access.client()?, &token, (endpoint, &subject.admin.api), &mut report)
            .await?;
        if let Some(check) = report.checks.iter().find(|check| check.finding.status == Status::Failed) {
            let (finding, fix) = (&check.finding, check.finding.fix.as_deref().unwrap_or_default());
            let why = format!("the check {} fails: {}. To fix it: {fix}", check.name, finding.message);
            if finding.cause.is_some_and(|cause| PASSING.contains(&cause)) {
                bail!(why);
            }
            bail!(Hopeless(why));
        }
        for check in report.checks.iter().filter(|check| check.finding.status != Status::Skipped) {
            check.to_string().lines().for_each(progress);
        }
        Ok(token)
    })
    .await
}
