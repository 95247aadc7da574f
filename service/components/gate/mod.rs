//! The gate: a reverse proxy in front of one apiserver, which ends open streams when their token ends.
//!
//! `proxy` takes each request through the steps: `tokens` admits it, by the `feed` or by the `reviewer`, `guard` inspects it if it is a karmada-agent's,
//! `impersonation` settles who it acts as, `apiserver` carries it, and `relay` or `tunnel` passes the answer on for as
//! long as the token lives.

mod apiserver;
mod events;
mod feed;
mod guard;
pub(crate) mod headers;
mod impersonation;
mod metrics;
mod proxy;
mod refusal;
mod relay;
mod reviewer;
mod token;
mod tokens;
mod tunnel;
pub(crate) mod user;
mod writes;

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{apiserver::Apiserver, feed::Feed, metrics::Metrics, proxy::Proxy, reviewer::Reviewer, tokens::Tokens};
use crate::{
    client::{Source, Upstream, feed::Reader},
    domain::feed::Kind,
    infra::{
        container,
        net::{
            listener::{Budget, Listener, Traffic},
            tls,
        },
        observe::ops,
    },
};

/// How often the files that hold credentials are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// At a stop, how long an exec or a port-forward may go on: as long as the listener gives any other request.
const TUNNEL_DRAIN: Duration = Duration::from_secs(20);
/// What the connections that have shown no good token yet may hold.
const ANONYMOUS_MEMORY: usize = 32 << 20;
/// The default for the rest, where no container sets a limit.
const AUTHENTICATED_MEMORY: usize = 256 << 20;

pub struct Options {
    pub server: Upstream,
    /// Of a company JWT that opens the feed.
    pub source: Option<Source>,
    pub kubeconfig: Option<PathBuf>,
    pub listen: SocketAddr,
    pub tls_cert_file: PathBuf,
    pub tls_key_file: PathBuf,
    pub grace: Duration,
    /// What the connections of callers with a good token may hold, in bytes.
    pub connection_memory: Option<usize>,
    pub ops_listen: Option<SocketAddr>,
}

/// Serves until `stop`, then drains.
pub async fn run(options: Options, stop: CancellationToken) -> Result<()> {
    let mut registry = ops::registry();
    let metrics = Metrics::register(&mut registry);
    let tls = tls::watch(options.tls_cert_file, options.tls_key_file)?;
    let apiserver = Apiserver::start(options.kubeconfig).await?;
    // With a short grace, the gate must notice sooner that its feed has fallen silent.
    let heartbeat = ((tokens::FRESH + options.grace) / 4).min(tokens::FRESH);
    // A verdict from the feed must leave time for a review before it lapses.
    let patience = (heartbeat * 5 / 2).min(options.grace + tokens::FRESH * 3 / 10);
    let feed = Arc::new(Feed::new(&options.server.cluster, patience, metrics.clone()));
    let reader = Reader::new(&options.server, options.source, Kind::Gate, Some(heartbeat))?.map(Arc::new);
    let following = reader.clone().map(|reader| {
        let feed = Arc::clone(&feed);
        tokio::spawn(async move { reader.follow(&*feed).await })
    });
    if following.is_none() {
        tracing::info!("the gate has no credential for the feed, so it asks Brevet about each token in use");
    }
    let reviewer = Reviewer::start(options.server, metrics.clone())?;
    let listener = Listener::bind(options.listen, Some(tls), Traffic::Proxy { read_ahead: apiserver::READ_AHEAD })?;
    let by_default = || container::memory_limit().map_or(AUTHENTICATED_MEMORY, |limit| limit / 2);
    let budget = Budget::new(ANONYMOUS_MEMORY, options.connection_memory.unwrap_or_else(by_default));
    budget.register(&mut registry);
    if let Some(address) = options.ops_listen {
        // Readiness ignores Brevet: taking the gate out of its Service would undo the grace.
        let stop = stop.clone();
        let ready = move || if stop.is_cancelled() { Err("the gate is stopping".to_owned()) } else { Ok(()) };
        ops::spawn(address, ops::router(registry, ready)).await?;
    }
    tracing::info!(address = %listener.address(), "the gate is open");

    let tokens = Tokens::new(reviewer, feed, options.grace, metrics.clone());
    let tunnels = TaskTracker::new();
    let writes = writes::Writes::default();
    let proxy = Arc::new(Proxy { tokens, apiserver, writes, metrics, tunnels: tunnels.clone(), stop: stop.clone() });
    let handler = tower::service_fn(move |request| {
        let proxy = Arc::clone(&proxy);
        async move { Ok::<_, Infallible>(proxy.answer(request).await) }
    });
    let stopped = async {
        stop.cancelled().await;
        Instant::now()
    };
    let (stopped, ()) = tokio::join!(stopped, listener.serve(handler, budget, stop.clone()));
    tunnels.close();
    if timeout_at(stopped + TUNNEL_DRAIN, tunnels.wait()).await.is_err() {
        tracing::warn!(streams = tunnels.len(), "stopping with upgraded streams still open after 20 s");
    }
    if let Some((reader, following)) = reader.zip(following) {
        following.abort();
        reader.leave().await;
    }
    Ok(())
}
