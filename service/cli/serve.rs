//! `brevet serve`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Config,
    net::listener::Listener,
    observe::ops,
    routes,
    server::{Role, Server, lifecycle::ConfigSource},
    support::signals,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Serve only the webhooks: no seal, no issuers, and read-only access to the database
    #[arg(long)]
    verify_only: bool,
}

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The server's config file
    #[arg(long = "config", short = 'c', env = "BREVET_CONFIG", value_name = "FILE")]
    pub path: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    serve(&args.config.path, if args.verify_only { Role::VerifyOnly } else { Role::Full }, async |_| Ok(())).await
}

/// Serves until SIGTERM. `beside` runs while it does, and an error from it stops the server.
pub async fn serve(path: &Path, role: Role, beside: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    let (terminated, hangup) =
        (signals::shutdown()?, signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?);
    let (config, watch) = Config::load_watched(path, role.reach());
    let server = Arc::new(Server::new(config?, role)?);
    let live = server.live_owned();
    let listener = Listener::bind(live.config.settings.listen, server.tls())?;
    if let Some(address) = live.config.settings.ops_listen {
        ops::spawn(address, routes::operations(&server)).await?;
    }
    tracing::info!(address = %listener.address(), issuer = live.config.settings.issuer, "listening");
    drop(live);

    let stop = CancellationToken::new();
    let requests = listener.serve(routes::handler(&server), stop.clone());
    let drain = async {
        terminated.cancelled().await;
        server.start_draining();
        let delay = server.live().config.settings.shutdown_delay;
        tracing::info!("stopping: not ready from now, and taking no more connections in {delay:?}");
        tokio::time::sleep(delay).await;
        stop.cancel();
    };
    let source = ConfigSource { path: path.to_owned(), watch, hangup };
    tokio::select! {
        _ = async { tokio::join!(requests, drain) } => Ok(()),
        Err(error) = Box::pin(Arc::clone(&server).run(source)) => Err(error),
        Err(error) = beside(&server) => Err(error),
    }
}
