//! Asking Brevet about a token, as this cluster's token webhook would.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue, StatusCode, header::AUTHORIZATION};
use serde::Deserialize;
use serde_json::json;
use url::Url;
use zeroize::Zeroizing;

use super::{
    RELOAD_INTERVAL,
    metrics::Metrics,
    user::{Identity, User},
};
use crate::{
    net::outbound,
    support::{
        files::{self, shown},
        text::quoted,
    },
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Where Brevet is, and what to show to it.
pub struct Server {
    pub url: Url,
    pub cluster: String,
    pub ca_file: Option<PathBuf>,
    pub caller_token_file: Option<PathBuf>,
    /// A certificate's file and its key's.
    pub caller_pair: Option<(PathBuf, PathBuf)>,
}

/// Whom the token stands for, or why for nobody.
pub type Verdict = Result<Identity, String>;

pub struct Reviewer {
    server: Server,
    route: Url,
    http: ArcSwap<reqwest::Client>,
    metrics: Metrics,
    /// Why the last question had no answer, so that an outage is logged once.
    trouble: parking_lot::Mutex<Option<String>>,
}

impl Reviewer {
    pub fn start(server: Server, metrics: Metrics) -> Result<Arc<Self>> {
        let mut route = server.url.clone();
        if let Ok(mut path) = route.path_segments_mut() {
            path.pop_if_empty().extend(["clusters", &server.cluster, "tokenreview"]);
        }
        let seen = server.fingerprint();
        let http = ArcSwap::from_pointee(server.client()?);
        let reviewer = Arc::new(Self { server, route, http, metrics, trouble: Default::default() });
        tokio::spawn(Arc::clone(&reviewer).reload(seen));
        tokio::spawn(Arc::clone(&reviewer).probe());
        Ok(reviewer)
    }

    /// `None` when Brevet gave neither a yes nor a no.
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
        }

        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let request = self.http.load().post(self.route.clone()).json(&review);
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
        Ok(match status.user {
            Some(user) if status.authenticated => Identity::new(user),
            _ => Err(status.error.unwrap_or_else(|| "Brevet does not know the token".to_owned())),
        })
    }

    fn report(&self, error: Option<&anyhow::Error>) {
        let now = error.map(|error| format!("{error:#}"));
        let mut trouble = self.trouble.lock();
        self.metrics.server_reachable.set(now.is_none().into());
        if *trouble != now {
            match &now {
                Some(why) => tracing::warn!("cannot ask Brevet at {}: {why}", self.server.url),
                None => tracing::info!("Brevet answers again"),
            }
            *trouble = now;
        }
    }

    /// Asks at the start, so that a wrong flag shows before the first caller comes, and then until Brevet answers, so
    /// that a quiet gate does not report an outage that is over. A stale replica answers an empty token with 503.
    async fn probe(self: Arc<Self>) {
        loop {
            if self.metrics.server_reachable.get() == 0 {
                self.report(self.ask("").await.as_ref().err());
            }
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
            match self.server.client() {
                Ok(http) => {
                    self.http.store(Arc::new(http));
                    tracing::info!("loaded the new files for calling Brevet");
                }
                Err(error) => tracing::warn!("keeping the last good files for calling Brevet: {error:#}"),
            }
        }
    }
}

impl Server {
    fn fingerprint(&self) -> Vec<u8> {
        let pair = self.caller_pair.iter().flat_map(|(cert, key)| [cert, key]);
        files::fingerprint(self.ca_file.iter().chain(&self.caller_token_file).chain(pair))
    }

    fn client(&self) -> Result<reqwest::Client> {
        let mut builder = outbound::builder(&self.url, self.ca_file.as_deref())?.timeout(TIMEOUT);
        if let Some(path) = &self.caller_token_file {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", *files::read_secret(path)?))
                .map_err(|_| anyhow!("{} must hold one token on one line", shown(path)))?;
            bearer.set_sensitive(true);
            builder = builder.default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]));
        }
        let Some((cert, key)) = &self.caller_pair else {
            return builder.build().context("cannot set up the client for Brevet");
        };
        let pem = Zeroizing::new(format!("{}\n{}\n", *files::read_secret(cert)?, *files::read_secret(key)?));
        reqwest::Identity::from_pem(pem.as_bytes())
            .and_then(|identity| builder.identity(identity).build())
            .map_err(|_| anyhow!("{} and {} are not a certificate and its key", shown(cert), shown(key)))
    }
}
