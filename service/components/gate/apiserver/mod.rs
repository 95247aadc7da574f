//! The apiserver behind the gate. Sending a request requires an identity to impersonate, so none can run with the
//! gate's own rights.

mod credential;
mod pool;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use axum::{body::Body, response::Response};
use http::{Request, StatusCode, Uri, header::AUTHORIZATION};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::pool::Pool;
use super::{RELOAD_INTERVAL, refusal::Refusal, user::Identity};
use crate::infra::kubernetes::{
    self,
    credential::{Credential, Shown},
};

/// What the apiserver may send of one answer before the gate's caller has read it.
pub const READ_AHEAD: usize = pool::STREAM_WINDOW as usize;
/// An error that every request meets is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Apiserver {
    current: ArcSwap<Upstream>,
    /// The apiserver has refused the gate's credential. An exec plugin may have a better one.
    refused: AtomicBool,
    logged: Mutex<Option<Instant>>,
}

/// The address, credential and connections from one load of the kubeconfig. After a reload, streams that are open on
/// the previous one continue.
struct Upstream {
    url: Uri,
    credential: Arc<Credential>,
    /// The credential whose certificate the pool shows, if it shows one.
    certified: Option<Arc<Shown>>,
    pool: Pool,
}

impl Apiserver {
    /// Reads the kubeconfig, and again whenever it or a file that it names changes. Connects at the first request.
    pub async fn start(kubeconfig: Option<PathBuf>) -> Result<Arc<Self>> {
        let (config, seen) = credential::read(kubeconfig.as_deref()).await?;
        tracing::info!(url = %config.cluster_url, "forwarding to the apiserver");
        let current = ArcSwap::from_pointee(Upstream::new(config).await?);
        let apiserver = Arc::new(Self { current, refused: AtomicBool::new(false), logged: Mutex::default() });
        tokio::spawn(Arc::clone(&apiserver).reload(kubeconfig, seen));
        Ok(apiserver)
    }

    /// Sends a request, of whose URI only the path and the query count, as `identity`.
    pub async fn send(&self, request: Request<Body>, identity: &Identity) -> Result<Response, Refusal> {
        let upstream = self.current.load_full();
        let response = upstream.send(request, identity).await;
        let response = response.map_err(|error| {
            self.log_and_refuse(format!("no answer from the apiserver: {}", kubernetes::root_cause(&*error)))
        })?;
        // A 401 may come from a webhook or a proxied service, and is then passed on. It may also mean that the gate's
        // own credential is refused, and then the caller must not be told that its token is bad. A request for /version
        // tells the two apart.
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let mut probe = Request::default();
        *probe.uri_mut() = Uri::from_static("/version");
        if Box::pin(upstream.send(probe, identity)).await.is_ok_and(|probe| probe.status() != StatusCode::UNAUTHORIZED)
        {
            return Ok(response);
        }
        self.refused.store(true, Relaxed);
        Err(self.log_and_refuse("the apiserver refuses the gate's own credential: check its kubeconfig".to_owned()))
    }

    fn log_and_refuse(&self, what: String) -> Refusal {
        let mut logged = self.logged.lock();
        if logged.is_none_or(|then| then.elapsed() > LOG_INTERVAL) {
            *logged = Some(Instant::now());
            tracing::warn!("{what}");
        }
        Refusal::Apiserver(what)
    }

    async fn reload(self: Arc<Self>, kubeconfig: Option<PathBuf>, mut seen: Vec<u8>) {
        let mut last_error = String::new();
        loop {
            sleep(RELOAD_INTERVAL).await;
            let reloaded = async {
                let (config, now) = credential::read(kubeconfig.as_deref()).await?;
                // Otherwise a `kubectl config use-context` would let this cluster's tokens into another cluster.
                ensure!(
                    config.cluster_url == self.current.load().url,
                    "the kubeconfig now names another server, and only a restart moves the gate"
                );
                let rerun_plugin = config.auth_info.exec.is_some()
                    && (self.refused.swap(false, Relaxed) || self.current.load_full().has_old_certificate().await);
                if now != seen || rerun_plugin {
                    self.current.store(Arc::new(Upstream::new(config).await?));
                    seen = now;
                    tracing::info!("loaded the new credential for the apiserver");
                }
                anyhow::Ok(())
            };
            let error = reloaded.await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !error.is_empty() && error != last_error {
                tracing::warn!("keeping the last good credential for the apiserver: {error}");
            }
            last_error = error;
        }
    }
}

impl Upstream {
    async fn new(config: kube::Config) -> Result<Self> {
        let url = config.cluster_url.clone();
        ensure!(url.scheme_str() == Some("https"), "the kubeconfig's server must be an https URL");
        let credential = Credential::new(&config)?;
        let shown = credential.current().await?;
        let pool = Pool::new(&config, shown.identity.as_ref())?;
        Ok(Self { url, credential, certified: shown.identity.is_some().then_some(shown), pool })
    }

    /// Whether an exec plugin has run again since it gave the pool's certificate.
    async fn has_old_certificate(&self) -> bool {
        let Some(certified) = &self.certified else { return false };
        self.credential.current().await.is_ok_and(|current| !Arc::ptr_eq(&current, certified))
    }

    async fn send(&self, mut request: Request<Body>, identity: &Identity) -> Result<Response> {
        *request.uri_mut() = self.locate(request.uri())?;
        request.headers_mut().extend(identity.headers().clone());
        let authorization = self.credential.current().await?.authorization.clone();
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
        self.pool.send(request).await
    }

    fn locate(&self, asked: &Uri) -> Result<Uri> {
        let rest = asked.path_and_query().map_or("/", |rest| rest.as_str());
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = Some(format!("{}{rest}", self.url.path().trim_end_matches('/')).try_into()?);
        Ok(Uri::from_parts(parts)?)
    }
}
