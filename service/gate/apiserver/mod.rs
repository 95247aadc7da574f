//! The apiserver behind the gate. The one way to send it a request takes the identity to impersonate.

mod credential;
mod dial;
mod pool;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use arc_swap::ArcSwap;
use axum::{body::Body, response::Response};
use http::{Request, StatusCode, Uri, header::AUTHORIZATION};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use self::{
    credential::{Credential, PLUGIN_TIMEOUT},
    pool::Pool,
};
use super::{RELOAD_INTERVAL, refusal::Refusal, user::Identity};

/// A trouble that every request meets is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// A run that hangs cannot be ended, and keeps its thread and its process.
static PLUGIN_RUNS: Semaphore = Semaphore::const_new(3);

pub struct Apiserver {
    current: ArcSwap<Link>,
    /// The apiserver has refused the gate's credential. An exec plugin may have a better one.
    refused: AtomicBool,
    logged: Mutex<Option<Instant>>,
}

/// What one reading of the kubeconfig gives. Streams that are open on an older one go on.
struct Link {
    url: Uri,
    credential: Credential,
    pool: Pool,
}

impl Apiserver {
    /// Reads the kubeconfig, and again whenever it or a file that it names changes. Connects at the first request.
    pub async fn start(kubeconfig: Option<PathBuf>) -> Result<Arc<Self>> {
        let (config, seen) = credential::read(kubeconfig.as_deref()).await?;
        tracing::info!(url = %config.cluster_url, "forwarding to the apiserver");
        let current = ArcSwap::from_pointee(Link::new(config).await?);
        let apiserver = Arc::new(Self { current, refused: AtomicBool::new(false), logged: Mutex::default() });
        tokio::spawn(Arc::clone(&apiserver).reload(kubeconfig, seen));
        Ok(apiserver)
    }

    /// Sends a request, of whose URI only the path and the query count, as `identity`.
    pub async fn send(&self, request: Request<Body>, identity: &Identity) -> Result<Response, Refusal> {
        let link = self.current.load_full();
        let response = link.send(request, identity).await;
        let response = response.map_err(|error| self.trouble(format!("no answer from the apiserver: {error:#}")))?;
        // A 401 may be a webhook's or a proxied service's. If it is the gate that is refused, the caller must not be
        // told that its own token is bad.
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let mut probe = Request::default();
        *probe.uri_mut() = Uri::from_static("/version");
        if Box::pin(link.send(probe, identity)).await.is_ok_and(|probe| probe.status() != StatusCode::UNAUTHORIZED) {
            return Ok(response);
        }
        self.refused.store(true, Relaxed);
        Err(self.trouble("the apiserver refuses the gate's own credential: check its kubeconfig".to_owned()))
    }

    fn trouble(&self, what: String) -> Refusal {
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
                // Or a `kubectl config use-context` would let this cluster's tokens into another.
                ensure!(
                    config.cluster_url == self.current.load().url,
                    "the kubeconfig now names another server, and only a restart moves the gate"
                );
                let rerun_plugin = self.refused.swap(false, Relaxed) && config.auth_info.exec.is_some();
                if now != seen || rerun_plugin {
                    self.current.store(Arc::new(Link::new(config).await?));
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

impl Link {
    async fn new(config: kube::Config) -> Result<Self> {
        let url = config.cluster_url.clone();
        ensure!(url.scheme_str() == Some("https"), "the kubeconfig's server must be an https URL");
        let run = config.auth_info.exec.as_ref().map(|_| PLUGIN_RUNS.try_acquire()).transpose();
        let run = run.map_err(|_| anyhow!("earlier runs of the kubeconfig's exec plugin still hang"))?;
        let build = move || {
            let _run = run;
            // Either step may run an exec plugin.
            Ok(Self { credential: Credential::new(&config)?, pool: Pool::new(&config)?, url })
        };
        let built = timeout(PLUGIN_TIMEOUT, tokio::task::spawn_blocking(build)).await;
        built
            .context("the kubeconfig's exec plugin gave no credential in 30 s")?
            .context("cannot load the kubeconfig")?
    }

    async fn send(&self, mut request: Request<Body>, identity: &Identity) -> Result<Response> {
        *request.uri_mut() = self.locate(request.uri())?;
        request.headers_mut().extend(identity.headers().clone());
        request.headers_mut().extend(self.credential.header().await?.map(|value| (AUTHORIZATION, value)));
        self.pool.send(request).await
    }

    fn locate(&self, asked: &Uri) -> Result<Uri> {
        let rest = asked.path_and_query().map_or("/", |rest| rest.as_str());
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = Some(format!("{}{rest}", self.url.path().trim_end_matches('/')).try_into()?);
        Ok(Uri::from_parts(parts)?)
    }
}
