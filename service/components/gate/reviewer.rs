//! Asking Brevet about a token, as this cluster's token webhook would.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, anyhow, bail};
use arc_swap::ArcSwap;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    RELOAD_INTERVAL,
    metrics::Metrics,
    user::{Identity, User},
};
use crate::{client::Upstream, domain::text::quoted, infra::net::outbound};

/// The token's user, or the reason why the token is refused.
pub type Verdict = Result<Identity, String>;

pub struct Reviewer {
    server: Upstream,
    http: ArcSwap<reqwest::Client>,
    metrics: Metrics,
    /// Why the last review failed, kept so that an outage is logged only once.
    last_error: parking_lot::Mutex<Option<String>>,
}

impl Reviewer {
    pub fn start(server: Upstream, metrics: Metrics) -> Result<Arc<Self>> {
        let seen = server.fingerprint();
        let http = ArcSwap::from_pointee(server.http()?);
        let reviewer = Arc::new(Self { server, http, metrics, last_error: Default::default() });
        tokio::spawn(Arc::clone(&reviewer).reload(seen));
        tokio::spawn(Arc::clone(&reviewer).probe());
        Ok(reviewer)
    }

    /// `None` if Brevet could not be asked, and so neither accepted nor refused the token.
    pub async fn review(&self, token: &str) -> Option<Verdict> {
        let started = Instant::now();
        let answer = self.ask(token).await;
        let result = match answer {
            Ok(Ok(_)) => "accepted",
            Ok(Err(_)) => "refused",
            Err(_) => "failed",
        };
        self.metrics.reviews.count(result);
        self.metrics.review_seconds.observe(started.elapsed().as_secs_f64());
        self.report(answer.as_ref().err());
        answer.ok()
    }

    async fn ask(&self, token: &str) -> Result<Verdict> {
        #[derive(Deserialize)]
        struct Review {
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            authenticated: bool,
            user: Option<User>,
            error: Option<String>,
            #[serde(rename = "brevetGuard")]
            guard: Option<Value>,
        }

        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let request = self.http.load().post(self.server.route("tokenreview")).json(&review);
        let response = request.send().await.map_err(|error| anyhow!(outbound::describe(&error)))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => bail!("it refuses the gate: check --caller-token-file or --caller-cert-file"),
            StatusCode::NOT_FOUND => {
                bail!("it knows no cluster {}: check --cluster and --server", quoted(&self.server.cluster))
            }
            status => bail!("it answered {status}"),
        }
        let Review { status } = serde_json::from_slice(&outbound::body(response, 1 << 20).await?)
            .map_err(|_| anyhow!("its answer is not a TokenReview: check --server"))?;
        Ok(match (status.user.filter(|_| status.authenticated), status.guard.map(serde_json::from_value)) {
            (Some(user), None) => Identity::new(user),
            (Some(user), Some(Ok(guard))) => Identity::guarded(user, guard),
            (Some(_), Some(Err(_))) => {
                Err("Brevet has rules for agents that this gate does not know: upgrade it".into())
            }
            _ => Err(status.error.unwrap_or_else(|| "Brevet does not know the token".to_owned())),
        })
    }

    fn report(&self, error: Option<&anyhow::Error>) {
        let now = error.map(|error| format!("{error:#}"));
        let mut last_error = self.last_error.lock();
        self.metrics.server_reachable.set(now.is_none().into());
        if *last_error != now {
            match &now {
                Some(why) => tracing::warn!("cannot ask Brevet at {}: {why}", self.server.url),
                None => tracing::info!("Brevet answers again"),
            }
            *last_error = now;
        }
    }

    /// Reviews an empty token at startup, so that a wrong flag shows before the first caller comes. It does so again
    /// whenever Brevet is unreachable, so that an idle gate does not keep reporting an outage that is over. A stale
    /// replica answers even an empty token with 503, and so counts as unreachable. A feed that flows is proof enough.
    async fn probe(self: Arc<Self>) {
        let mut was_following = false;
        loop {
            let is_following = self.metrics.following.get() == 1;
            if is_following {
                self.report(None);
            } else if was_following || self.metrics.server_reachable.get() == 0 {
                self.report(self.ask("").await.as_ref().err());
            }
            was_following = is_following;
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }

    async fn reload(self: Arc<Self>, mut seen: Vec<u8>) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let now = self.server.fingerprint();
            if std::mem::replace(&mut seen, now) == seen {
                continue;
            }
            match self.server.http() {
                Ok(http) => {
                    self.http.store(Arc::new(http));
                    tracing::info!("loaded the new files for calling Brevet");
                }
                Err(error) => tracing::warn!("keeping the last good files for calling Brevet: {error:#}"),
            }
        }
    }
}
