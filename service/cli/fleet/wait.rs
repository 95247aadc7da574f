//! Waiting for something to come true, and saying meanwhile why it has not.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{
    apiserver::Apiserver,
    objects::{Name, items, text},
};
use crate::{
    cli::kube_api::sanitized,
    domain::{text::printable, time::Span},
};

const ASK_EVERY: Duration = Duration::from_secs(1);
const QUIET_FOR: Duration = Duration::from_secs(2);
const REPEAT_EVERY: Duration = Duration::from_secs(30);

/// An error that no waiting will cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Hopeless(pub String);

/// Asks until `probe` succeeds. Its error says what is still missing, and ends the wait only if it is [`Hopeless`].
pub async fn until<T>(timeout: Span, mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (started, mut shown) = (Instant::now(), (String::new(), Instant::now()));
    loop {
        let why = match probe().await {
            Ok(found) => return Ok(found),
            Err(error) if error.is::<Hopeless>() => return Err(error),
            Err(error) => format!("{error:#}"),
        };
        ensure!(started.elapsed() < timeout.0, "gave up after {timeout} (--timeout sets that): {why}");
        if shown.1.elapsed() > if why == shown.0 { REPEAT_EVERY } else { QUIET_FOR } {
            progress(&format!("waiting ({} s): {why}", started.elapsed().as_secs()));
            shown = (why, Instant::now());
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

/// Waits until all pods of a Deployment run its latest version, and the old ones are gone.
pub async fn rolled_out(cluster: &Apiserver, name: &Name, timeout: Span) -> Result<()> {
    until(timeout, async || {
        let Some(deployment) = cluster.get(name).await? else { bail!("{name} is gone") };
        let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
        let pods = cluster.pods_of(&deployment).await?;
        if status["observedGeneration"] == deployment["metadata"]["generation"]
            && [&status["updatedReplicas"], &status["availableReplicas"]] == [wanted; 2]
            && *wanted == pods.len()
        {
            return Ok(());
        }
        let conditions = items(&status["conditions"]);
        let refused = conditions.iter().find(|condition| condition["type"] == "ReplicaFailure");
        let why = refused.map(|condition| &condition["message"]).or_else(|| pods.iter().find_map(trouble));
        bail!("{name} is not rolled out{}", why.map(|why| format!(": {}", last_words(why))).unwrap_or_default())
    })
    .await
}

/// Prints a line under the step that is running, on standard error.
pub fn progress(line: &str) {
    let _ = writeln!(std::io::stderr(), "      {}", printable(line));
}

/// Why a pod does not run, if it says.
fn trouble(pod: &Value) -> Option<&Value> {
    let status = &pod["status"];
    let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let failing = containers
        .filter(|container| container["ready"] != true)
        .flat_map(|each| [&each["lastState"]["terminated"]["message"], &each["state"]["waiting"]["message"]]);
    let unscheduled = items(&status["conditions"]).iter().filter(|condition| condition["type"] == "PodScheduled");
    failing.chain(unscheduled.map(|condition| &condition["message"])).find(|message| message.is_string())
}

/// A container's message is the end of its log, and the cause is in the last line.
fn last_words(message: &Value) -> String {
    sanitized(text(message).lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default())
}
