//! Revoking the token, and measuring how long the cluster goes on accepting it.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use kube::client::Body;

use super::{
    Options,
    report::{Finding, Report, Step},
    server::TestToken,
};
use crate::{
    cli::kube_api::{Api, PROBE},
    client,
    domain::time::rfc3339,
};

/// An apiserver caches an accepted token for 10 s whatever its flags say, and a gate for 1 s. The rest is margin.
const APISERVER_LIMIT: Duration = Duration::from_secs(15);
const GATE_LIMIT: Duration = Duration::from_secs(5);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// A client that sends the test token to the apiserver, or to a gate in front of it.
pub struct TokenClient {
    pub api: Api,
    pub is_gate: bool,
}

/// What happened after the revocation. Times count from when Brevet acknowledged it.
#[derive(Default)]
pub struct Measured {
    /// When the last accepted request was sent. The verdict uses this time, because a slow answer cannot lengthen it.
    accepted: Duration,
    /// When the first refusal came, and its status.
    refused: Option<(Duration, u16)>,
    /// When the token would have ended anyway.
    expires: Duration,
    last_error: Option<String>,
    stream: Option<Finding>,
}

/// `None` if Brevet did not revoke the token, which is then in the report.
pub async fn measure(
    options: &Options,
    report: &mut Report<'_>,
    token_client: &TokenClient,
    test_token: &mut TestToken,
) -> Option<Measured> {
    let watch = if token_client.is_gate { Some(open_watch(&token_client.api, test_token).await) } else { None };
    let revoked = options.client.revoke(&test_token.token).await;
    test_token.revoke_attempted = true;
    if let Err(error) = revoked {
        report.add(Step::Revocation, not_revoked(test_token, &error));
        return None;
    }
    let (started, expires) = (Instant::now(), test_token.lease.left());
    report.progress("the token is revoked; measuring how long the cluster goes on accepting it".to_owned());
    let stream = async { Some(measure_watch(watch?, started, options.wait).await) };
    let (measured, stream) = tokio::join!(probe(report, token_client, started, options.wait), stream);
    Some(Measured { expires, stream, ..measured })
}

pub fn not_revoked(test_token: &TestToken, error: &client::Error) -> Finding {
    let message =
        format!("the token works until {}, since it cannot be revoked: {error}", rfc3339(test_token.claims.exp));
    Finding::failed("not-revoked", message, "Brevet's log says why: a revocation needs to write to the database")
}

impl Measured {
    /// `is_accepted_uncached` means that the apiserver accepts the token even when its caches are avoided, so they are
    /// not the cause of a delay.
    pub fn report(mut self, report: &mut Report<'_>, token_client: &TokenClient, is_accepted_uncached: bool) {
        let stream = self.stream.take();
        report.add(Step::Revocation, self.verdict(token_client.is_gate, is_accepted_uncached));
        if let Some(finding) = stream {
            report.add(Step::Streams, finding);
        }
    }

    fn verdict(self, is_gate: bool, is_accepted_uncached: bool) -> Finding {
        let (time, what) = match self.refused {
            Some((time, status)) => (time, format!("the revoked token was refused ({status}) after {time:.1?}")),
            None => (self.accepted, format!("the revoked token still worked after {:.1?}", self.accepted)),
        };
        let finding = if self.accepted <= if is_gate { GATE_LIMIT } else { APISERVER_LIMIT } {
            match (self.refused, self.last_error) {
                (Some(_), _) if time < self.expires => Finding::passed(what),
                (Some(_), _) => return Finding::skipped("the token expired first: use a target with a longer ttl"),
                (None, Some(last_error)) => {
                    return Finding::skipped(format!("the measurement broke off: {last_error}"));
                }
                (None, None) => {
                    Finding::skipped(format!("{what}, which is too soon to judge: give --wait 20s or more"))
                }
            }
        } else if is_gate {
            Finding::failed("gate-brevet", what, "the gate cannot ask Brevet, and is using its --grace: see its log")
        } else if is_accepted_uncached {
            Finding::failed("revocation-unseen", what, "no cache is the cause: see the check `bypass`")
        } else {
            let fix =
                "start every apiserver with --authentication-token-webhook-cache-ttl=0s; the default is 2 minutes";
            Finding::failed("webhook-cache", what, fix)
        };
        finding.measured(time)
    }
}

async fn probe(report: &Report<'_>, token_client: &TokenClient, started: Instant, wait: Duration) -> Measured {
    let (mut measured, mut shown) = (Measured::default(), Duration::ZERO);
    loop {
        let sent = started.elapsed();
        match token_client.api.get(PROBE).await.map(|reply| (reply.status.as_u16(), reply)) {
            Ok((status @ (401 | 403), _)) => {
                return Measured { refused: Some((started.elapsed(), status)), ..measured };
            }
            Ok((200, _)) => (measured.accepted, measured.last_error) = (sent, None),
            Ok((_, reply)) => measured.last_error = Some(reply.error_text()),
            Err(why) => measured.last_error = Some(why),
        }
        if sent >= wait {
            return measured;
        }
        if sent >= shown + PROGRESS_EVERY {
            shown = sent;
            let state = measured.last_error.as_deref().unwrap_or("still accepted");
            report.progress(format!("{}s of at most {}s: {state}", sent.as_secs(), wait.as_secs()));
        }
        tokio::time::sleep((sent / 10).clamp(Duration::from_millis(50), Duration::from_millis(250))).await;
    }
}

/// Opens a watch on a ConfigMap that does not exist, so that no object is read.
async fn open_watch(api: &Api, test_token: &TestToken) -> Result<Body, String> {
    let namespace = &test_token.claims.brevet.namespace;
    let path = format!("/api/v1/namespaces/{namespace}/configmaps?watch=1&fieldSelector=metadata.name%3Dbrevet-doctor");
    match api.open(&path).await? {
        response if response.status().is_success() => Ok(response.into_body()),
        response => Err(format!("the token may not watch ConfigMaps in {namespace} ({})", response.status())),
    }
}

async fn measure_watch(watch: Result<Body, String>, started: Instant, wait: Duration) -> Finding {
    let mut body = match watch {
        Ok(body) => body,
        Err(why) => return Finding::skipped(why),
    };
    let end = async { while let Some(Ok(_)) = body.frame().await {} };
    let wait = wait.clamp(GATE_LIMIT, 3 * GATE_LIMIT);
    if tokio::time::timeout(wait, end).await.is_err() {
        let message = format!("an open watch went on for over {wait:?}");
        return Finding::failed("stream-not-ended", message, "see the gate's log, and any proxy in front of it");
    }
    let time = started.elapsed();
    Finding::passed(format!("an open watch ended after {time:.1?}")).measured(time)
}

#[cfg(test)]
mod tests {
    use super::{super::Status, *};

    #[test]
    fn only_a_refusal_that_came_in_time_and_before_expiry_passes() {
        let verdict = |accepted, refused: Option<u64>, expires, is_accepted_uncached| {
            let (accepted, expires) = (Duration::from_secs(accepted), Duration::from_secs(expires));
            let refused = refused.map(|seconds| (Duration::from_secs(seconds), 401));
            let finding =
                Measured { accepted, refused, expires, ..Measured::default() }.verdict(false, is_accepted_uncached);
            (finding.status, finding.cause)
        };
        assert_eq!(verdict(9, Some(10), 900, false), (Status::Passed, None));
        assert_eq!(verdict(9, Some(10), 5, false), (Status::Skipped, None));
        assert_eq!(verdict(9, None, 900, false), (Status::Skipped, None));
        assert_eq!(verdict(121, Some(122), 900, false), (Status::Failed, Some("webhook-cache")));
        assert_eq!(verdict(150, None, 900, true), (Status::Failed, Some("revocation-unseen")));
    }
}
