//! Reading a cluster's feed for ever: asking, asking again, and handing what comes to a [`Replica`].

mod progress;
mod token;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use reqwest::{Response, StatusCode};
use tokio::time::{sleep, sleep_until, timeout};

pub use self::progress::{Confirmation, Replica};
use self::{progress::Progress, token::FollowToken};
use super::{Error, Source, Upstream};
use crate::{
    domain::{
        feed::{Kind, Message, Subscription, VERSION},
        text::printable,
    },
    infra::net::outbound,
};

/// Over two of the server's slowest heartbeats.
const LONGEST_SILENCE: Duration = Duration::from_secs(6);
/// Far more than a server lets one answer last.
const LONGEST_ANSWER: Duration = Duration::from_secs(120);
/// The largest message is the view of a control plane, with 35 bytes for each member.
const LONGEST_LINE: usize = 16 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// A stranger's token can raise a doubt, so each answer gets this long before one ends it.
const BETWEEN_DOUBTS: Duration = Duration::from_secs(1);
/// Time to try other replicas, one of which may have an older config, and to get a new company JWT.
const LONGEST_REFUSAL: Duration = Duration::from_secs(10);

pub struct Reader {
    upstream: Upstream,
    token: Option<FollowToken>,
    kind: Kind,
    heartbeat: Option<Duration>,
    started: Instant,
    /// With the fingerprint of the files that it was made from.
    http: Mutex<(reqwest::Client, Vec<u8>)>,
}

/// Why an answer has ended, if nothing was wrong.
#[derive(PartialEq)]
enum End {
    Routine,
    Doubt,
}

impl Reader {
    /// `None` if there is no credential to show. With a `source`, that is a token for `brevet/follow`.
    pub fn new(
        upstream: &Upstream,
        source: Option<Source>,
        kind: Kind,
        heartbeat: Option<Duration>,
    ) -> Result<Option<Self>> {
        let token = source.map(|source| FollowToken::new(upstream, source)).transpose()?;
        if token.is_none() && !upstream.has_credential() {
            return Ok(None);
        }
        let (seen, started) = (upstream.fingerprint(), Instant::now());
        let http = Mutex::new((upstream.http_for_streams(LONGEST_ANSWER)?, seen));
        Ok(Some(Self { upstream: upstream.clone(), token, kind, heartbeat, started, http }))
    }

    /// Never ends.
    pub async fn follow(&self, replica: &impl Replica) {
        let (mut progress, mut failures, mut problem, mut fresh) = (Progress::default(), 0, None, false);
        let mut refused_since = None;
        loop {
            let started = Instant::now();
            let outcome = Box::pin(self.read(replica, &mut progress, fresh, &mut problem)).await;
            if progress.was_heard_since(started) {
                (failures, refused_since) = (0, None);
            }
            let Err(why) = outcome.map(|end| fresh = end == End::Doubt) else {
                // However a server ends its answers, this does not spin.
                sleep_until((started + FIRST_RETRY / 2).into()).await;
                continue;
            };
            let is_refusal = Error::status_in(&why).is_some_and(|status| matches!(status.as_u16(), 400 | 401 | 404));
            if is_refusal && refused_since.get_or_insert(started).elapsed() > LONGEST_REFUSAL {
                replica.give_up();
            }
            let why = format!("cannot follow {}: {why:#}", self.upstream.url);
            replica.fail(&why);
            if problem.as_ref() != Some(&why) {
                tracing::warn!("{why}");
            }
            problem = Some(why);
            // The next request opens a new connection, which may lead to another replica.
            self.http.lock().1.push(0);
            sleep((FIRST_RETRY * (1 << failures)).min(SLOWEST_RETRY).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            failures = (failures + 1).min(8);
        }
    }

    /// Tells the server not to miss this follower. It takes 2 s at most.
    pub async fn leave(&self) {
        let goodbye = Subscription { leaving: true, ..self.subscription() };
        let _ = timeout(Duration::from_secs(2), self.ask(&goodbye)).await;
    }

    /// One request, to the end of its answer.
    async fn read(
        &self,
        replica: &impl Replica,
        progress: &mut Progress,
        fresh: bool,
        problem: &mut Option<String>,
    ) -> Result<End> {
        let subscription = Subscription { fresh, ..progress.resume(self.subscription()) };
        let (sent, mut response) = self.ask(&subscription).await?;
        let (mut unread, mut is_current) = (Vec::new(), false);
        let mut renewing = std::pin::pin!(async {
            if let Some(token) = &self.token {
                token.renew_if_due().await;
            }
            std::future::pending::<()>().await;
        });
        loop {
            let doubt = async {
                sleep_until((sent + BETWEEN_DOUBTS).into()).await;
                replica.doubt().await;
            };
            let chunk = tokio::select! {
                chunk = timeout(LONGEST_SILENCE, response.chunk()) => chunk.ok().context("the feed has fallen silent")?,
                () = doubt, if is_current => return Ok(End::Doubt),
                () = &mut renewing => continue,
            };
            let chunk = chunk.map_err(|error| anyhow!(outbound::describe(&error)))?.context("the feed broke off")?;
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                unread.extend_from_slice(piece);
                ensure!(unread.len() <= LONGEST_LINE, "a message of the feed is over 16 MiB");
                if !piece.ends_with(b"\n") {
                    continue;
                }
                // Passing over a message could accept a revoked token.
                let message = serde_json::from_slice(&std::mem::take(&mut unread));
                match message.ok().context("the feed has a message that this Brevet cannot read: upgrade it")? {
                    Message::End { problem: None } => return Ok(End::Routine),
                    Message::End { problem: Some(why) } => bail!("{}", printable(&why[..why.floor_char_boundary(600)])),
                    message => is_current |= progress.take(message, sent, replica)?,
                }
                if is_current && problem.take().is_some() {
                    tracing::info!("following {} again", self.upstream.url);
                }
            }
        }
    }

    /// The answer, and when it was asked for.
    async fn ask(&self, subscription: &Subscription) -> Result<(Instant, Response)> {
        let mut request = self.http().post(self.upstream.route("feed")).json(subscription);
        if let Some(token) = &self.token {
            request = request.bearer_auth(&*token.get().await?);
        }
        let sent = Instant::now();
        let answer = async {
            let response = request.send().await.map_err(|error| anyhow!(outbound::describe(&error)))?;
            let (status, headers) = (response.status(), response.headers().clone());
            if status.is_success() {
                return Ok((sent, response));
            }
            if status == StatusCode::UNAUTHORIZED {
                self.token.iter().for_each(FollowToken::forget);
            }
            let refusal = Error::from_answer("it", status, &headers, &outbound::body(response, 1 << 16).await?);
            ensure!(
                !refusal.to_string().contains("--server must be"),
                "it has no feed: it is Brevet 0.1.0, a replica that only verifies, or not Brevet's issuer URL"
            );
            Err(refusal.into())
        };
        timeout(LONGEST_SILENCE, answer).await.ok().context("no answer in time")?
    }

    /// A file that is half written leaves the last good client in use.
    fn http(&self) -> reqwest::Client {
        let (now, mut http) = (self.upstream.fingerprint(), self.http.lock());
        if http.1 != now
            && let Ok(new) = self.upstream.http_for_streams(LONGEST_ANSWER)
        {
            *http = (new, now);
        }
        http.0.clone()
    }

    fn subscription(&self) -> Subscription {
        Subscription {
            version: VERSION,
            name: host_name(),
            kind: self.kind,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            heartbeat_ms: self.heartbeat.map(|every| every.as_millis() as u64),
            ..Subscription::default()
        }
    }
}

/// A pod's name, or its node's if it has the host's network.
fn host_name() -> String {
    let name = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"));
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let name: String = name.unwrap_or_default().chars().filter(is_plain).take(64).collect();
    if name.is_empty() { "unnamed".to_owned() } else { name }
}
