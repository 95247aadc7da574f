//! `brevet doctor`: tests a live installation, and tells apart the mistakes that all look like one bare 401.

mod clock;
mod cluster;
pub mod command;
mod fleet;
mod guard;
mod karmada;
mod leftovers;
mod refusal;
mod report;
mod revocation;
mod server;

use std::{path::PathBuf, time::Duration};

use tokio_util::sync::CancellationToken;
use url::Url;
use zeroize::Zeroizing;

pub use self::{
    karmada::{VersionSource, judge as judge_karmada_version},
    refusal::shows_a_webhook,
    report::{Event, Optional, Report, Status, Step},
};
use self::{report::Finding, server::TestToken};
use super::kube_api::Api;
use crate::client::{Client, Source};

pub struct Options {
    pub client: Client,
    pub ca_file: Option<PathBuf>,
    pub token: TokenFrom,
    pub caller_token: Option<Zeroizing<String>>,
    pub kubeconfig: Option<PathBuf>,
    /// Where the token is sent, and that server's CA, in place of the kubeconfig's.
    pub apiserver: Option<(Url, Option<PathBuf>)>,
    pub karmada: Option<VersionSource>,
    /// How long to watch the cluster accept the revoked token.
    pub wait: Duration,
}

/// Where the token under test comes from.
pub enum TokenFrom {
    Exchange { source: Source, target: String },
    Given(Zeroizing<String>),
}

/// Makes every check that can be made. The test token is revoked whatever happens, even if `stop` interrupts the
/// checks.
pub async fn examine(options: &Options, report: &mut Report<'_>, stop: &CancellationToken) {
    let mut test_token = None;
    let finished = stop.run_until_cancelled(Box::pin(steps(options, report, &mut test_token))).await.is_some();
    if let Some(test_token) = test_token.filter(|test_token| !test_token.revoke_attempted)
        && let Err(error) = options.client.revoke(&test_token.token).await
    {
        report.add(Step::Revocation, revocation::not_revoked(&test_token, &error));
    }
    if !finished {
        report.interrupt();
    }
}

/// Makes the checks that concern one token, at Brevet and at the first of two clients of a cluster. The second is an
/// admin's. Only the check `revocation` revokes the token.
pub async fn examine_token(
    client: Client,
    token: &str,
    (anonymous, admin): (&Api, &Api),
    report: &mut Report<'_>,
) -> anyhow::Result<()> {
    let options = Options {
        ca_file: client.ca_file().map(Into::into),
        client,
        token: TokenFrom::Given(token.to_owned().into()),
        caller_token: None,
        kubeconfig: None,
        apiserver: None,
        karmada: None,
        wait: Duration::from_secs(20),
    };
    let mut test_token = None;
    let brevet_offset = server::examine(&options, report, &mut test_token).await;
    if let Some(test_token) = test_token.as_mut().filter(|_| report.wants(Step::Cluster)) {
        cluster::examine(&options, report, anonymous, &Ok(admin.clone()), test_token, brevet_offset).await;
    }
    Ok(())
}

async fn steps(options: &Options, report: &mut Report<'_>, test_token: &mut Option<TestToken>) {
    let brevet_offset = server::examine(options, report, test_token).await;
    if !report.wants(Step::Cluster) {
        return report.leave_out(&Step::CLUSTER_STEPS);
    }
    let config =
        crate::infra::kubernetes::config(options.kubeconfig.as_deref()).await.map_err(|why| format!("{why:#}"));
    let admin = config.clone().and_then(Api::new);
    let anonymous = match &options.apiserver {
        Some((url, ca_file)) => Api::at(url, ca_file.as_deref()),
        None => config.and_then(Api::without_credentials),
    };
    match (&anonymous, test_token.as_mut()) {
        (Ok(anonymous), Some(test_token)) => {
            cluster::examine(options, report, anonymous, &admin, test_token, brevet_offset).await
        }
        (Ok(_), None) => report.skip(&Step::TOKEN_STEPS, "there is no token to try"),
        (Err(why), _) => {
            let fix = "name the cluster with --kubeconfig or --apiserver, or test Brevet alone with --skip cluster";
            report.add(Step::Cluster, Finding::failed("no-cluster", why, fix));
            report.skip(&Step::TOKEN_STEPS, "there is no cluster to ask");
        }
    }
    let has_push_members = leftovers::examine(report, &admin).await;
    guard::examine(report, &admin).await;
    let is_push_token =
        matches!(&options.token, TokenFrom::Exchange { target, .. } if target.starts_with("karmada-cluster"));
    if !report.wants(Step::KarmadaVersion) {
        report.leave_out(&[Step::KarmadaVersion]);
    } else if has_push_members || is_push_token || options.karmada.is_some() {
        report.add(Step::KarmadaVersion, karmada::examine(options.karmada.as_ref()).await);
    }
}
