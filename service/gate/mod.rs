//! The gate: a reverse proxy in front of one apiserver, which ends open streams when their token ends.
//!
//! `proxy` takes each request through the steps: `tokens` admits it, `impersonation` settles who it acts as,
//! `apiserver` carries it, and `relay` or `tunnel` passes the answer on for as long as the token lives.

mod apiserver;
mod events;
mod headers;
mod impersonation;
mod metrics;
mod proxy;
mod refusal;
mod relay;
mod reviewer;
mod token;
mod tokens;
mod tunnel;
mod user;

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::reviewer::Server;
use self::{apiserver::Apiserver, metrics::Metrics, proxy::Proxy, reviewer::Reviewer, tokens::Tokens};
use crate::{
    net::{listener::Listener, tls},
    observe::ops,
};

/// How often the files that hold credentials are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// At a stop, how long an exec or a port-forward may go on: as long as the listener gives any other request.
const TUNNEL_DRAIN: Duration = Duration::from_secs(20);

pub struct Options {
    pub server: Server,
    pub kubeconfig: Option<PathBuf>,
    pub listen: SocketAddr,
    pub tls_cert_file: PathBuf,
    pub tls_key_file: PathBuf,
    pub grace: Duration,
    pub ops_listen: Option<SocketAddr>,
}

/// Serves until `stop`, then drains.
pub async fn run(options: Options, stop: CancellationToken) -> Result<()> {
    let mut registry = ops::registry();
    let metrics = Metrics::register(&mut registry);
    let tls = tls::watch(options.tls_cert_file, options.tls_key_file)?;
    let apiserver = Apiserver::start(options.kubeconfig).await?;
    let reviewer = Reviewer::start(options.server, metrics.clone())?;
    let listener = Listener::bind(options.listen, Some(tls))?;
    if let Some(address) = options.ops_listen {
        // Readiness ignores Brevet: taking the gate out of its Service would undo the grace.
        let stop = stop.clone();
        let ready = move || if stop.is_cancelled() { Err("the gate is stopping".to_owned()) } else { Ok(()) };
        ops::spawn(address, ops::router(registry, ready)).await?;
    }
    tracing::info!(address = %listener.address(), "the gate is open");

    let tokens = Tokens::new(reviewer, options.grace, metrics.clone());
    let tunnels = TaskTracker::new();
    let proxy = Arc::new(Proxy { tokens, apiserver, metrics, tunnels: tunnels.clone(), stop: stop.clone() });
    let handler = tower::service_fn(move |request| {
        let proxy = Arc::clone(&proxy);
        // Boxed, or an open watch would keep the memory of the steps that it is long done with.
        Box::pin(async move { Ok::<_, Infallible>(proxy.answer(request).await) })
    });
    let stopped = async {
        stop.cancelled().await;
        Instant::now()
    };
    let (stopped, ()) = tokio::join!(stopped, listener.serve(handler, stop.clone()));
    tunnels.close();
    if timeout_at(stopped + TUNNEL_DRAIN, tunnels.wait()).await.is_err() {
        tracing::warn!(streams = tunnels.len(), "stopping with upgraded streams still open after 20 s");
    }
    Ok(())
}
