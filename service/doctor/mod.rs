//! `brevet doctor`: tests a live installation, and tells apart the mistakes that all look like one bare 401.

mod api;
mod clock;
mod cluster;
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

use self::{api::Api, report::Finding, server::Trial};
pub use self::{
    karmada::VersionSource,
    report::{Check, Event, Report, Status, Step},
};
use crate::client::{Client, Source};

pub struct Options {
    pub client: Client,
    pub ca_file: Option<PathBuf>,
    pub source: Source,
    pub target: String,
    pub caller_token: Option<Zeroizing<String>>,
    pub kubeconfig: Option<PathBuf>,
    /// Where the token is sent, and that server's CA, in place of the kubeconfig's.
    pub apiserver: Option<(Url, Option<PathBuf>)>,
    pub karmada: Option<VersionSource>,
    /// How long to watch the cluster accept the revoked token.
    pub wait: Duration,
}

/// Makes every check that can be made. The token that it gets is revoked whatever happens, `stop` included.
pub async fn examine(options: &Options, report: &mut Report<'_>, stop: &CancellationToken) {
    let mut trial = None;
    let finished = stop.run_until_cancelled(Box::pin(steps(options, report, &mut trial))).await.is_some();
    if let Some(trial) = trial.filter(|trial| !trial.was_given_back)
        && let Err(error) = options.client.revoke(&trial.token).await
    {
        report.add(Step::Revocation, revocation::not_revoked(&trial, &error));
    }
    if !finished {
        report.interrupt();
    }
}

async fn steps(options: &Options, report: &mut Report<'_>, trial: &mut Option<Trial>) {
    let brevet_ahead = server::examine(options, report, trial).await;
    if !report.wants(Step::Cluster) {
        return report.leave_out(&Step::OF_THE_CLUSTER);
    }
    let config = crate::net::kubernetes::config(options.kubeconfig.as_deref()).await.map_err(|why| format!("{why:#}"));
    let admin = config.clone().and_then(Api::new);
    let door = match &options.apiserver {
        Some((url, ca_file)) => Api::at(url, ca_file.as_deref()),
        None => config.and_then(Api::without_credentials),
    };
    match (&door, trial.as_mut()) {
        (Ok(door), Some(trial)) => cluster::examine(options, report, door, &admin, trial, brevet_ahead).await,
        (Ok(_), None) => report.skip(&Step::OF_THE_TOKEN, "there is no token to try"),
        (Err(why), _) => {
            let mend = "name the cluster with --kubeconfig or --apiserver, or test Brevet alone with --skip cluster";
            report.add(Step::Cluster, Finding::failed("no-cluster", why, mend));
            report.skip(&Step::OF_THE_TOKEN, "there is no cluster to ask");
        }
    }
    let has_push_members = leftovers::examine(report, &admin).await;
    let is_push_token = options.target.starts_with("karmada-cluster");
    if !report.wants(Step::KarmadaVersion) {
        report.leave_out(&[Step::KarmadaVersion]);
    } else if has_push_members || is_push_token || options.karmada.is_some() {
        report.add(Step::KarmadaVersion, karmada::examine(options.karmada.as_ref()).await);
    }
}
