//! `brevet serve`.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{CallerArgs, SourceArgs, Upstream, feed::Reader},
    domain::{feed::Kind, time::Span},
    infra::{
        net::{
            listener::{Listener, Traffic},
            tls::{self, SharedTls},
        },
        observe::{audit, ops},
        signals,
    },
    server::{
        Role, Server,
        config::{Config, view::Local},
        http,
        lifecycle::ConfigSource,
    },
};

/// Boxed, because a follower's flags are many.
pub type Args = Box<Flags>;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("for_a_follower").args(FOR_A_FOLLOWER).multiple(true).requires("follow"))]
pub struct Flags {
    /// The server's config file
    #[arg(long, short, env = "BREVET_CONFIG", value_name = "FILE", required_unless_present = "follow")]
    config: Option<PathBuf>,
    /// Serve only the webhooks: no seal, no issuers, and read-only access to the database, or none with --follow
    #[arg(long)]
    verify_only: bool,
    #[command(flatten)]
    follower: FollowerArgs,
    #[command(flatten)]
    source: SourceArgs,
}

const FOR_A_FOLLOWER: [&str; 13] = [
    "cluster",
    "ca_file",
    "listen",
    "ops_listen",
    "tls_cert_file",
    "shutdown_delay",
    "caller_token_file",
    "caller_cert_file",
    "from_file",
    "from_env",
    "from_command",
    "from_github_actions",
    "from_idp",
];

#[derive(clap::Args)]
#[command(next_help_heading = "As a follower")]
struct FollowerArgs {
    /// Take one cluster's settings, keys and revocations from the Brevet at this URL, with no config and no database
    #[arg(long, value_name = "URL", requires_all = ["verify_only", "cluster"])]
    follow: Option<String>,
    /// The cluster's name in that Brevet's config
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The CA of that Brevet's TLS certificate, in PEM [default: BREVET_CA_FILE, or the system's CAs]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    caller: CallerArgs,
    /// Where the apiserver calls, on loopback [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The certificate that the apiserver sees. An admission webhook needs one
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// Moves /healthz, /readyz and /metrics to this address, in plain HTTP
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
    /// How long to go on after SIGTERM, for an apiserver that stops at the same time [default: 0s]
    #[arg(long, value_name = "DURATION")]
    shutdown_delay: Option<Span>,
}

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The server's config file
    #[arg(long = "config", short = 'c', env = "BREVET_CONFIG", value_name = "FILE")]
    pub path: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    let role = if args.verify_only { Role::VerifyOnly } else { Role::Full };
    match (&args.follower.follow, &args.config) {
        // An image may set the variable for its usual job.
        (Some(_), Some(path)) if std::env::var_os("BREVET_CONFIG").is_none_or(|set| set != path.as_os_str()) => {
            bail!("a follower gets its settings from its server: drop --config")
        }
        (Some(url), _) => follow(url, &args.follower, &args.source).await,
        (None, path) => serve(path.as_deref().context("name the config with --config")?, role, async |_| Ok(())).await,
    }
}

/// Serves until SIGTERM. `side_task` runs while it does, and an error from it stops the server.
pub async fn serve(path: &Path, role: Role, side_task: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
    // A replica that only verifies grants nothing, and never waits for its audit log.
    if role == Role::Full {
        audit::check_standard_output()?;
    }
    let (terminated, hangup) =
        (signals::shutdown()?, signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?);
    let (config, watch) = Config::load_watched(path, role.files_to_read());
    let server = Arc::new(Server::new(config?, role)?);
    let source = ConfigSource { path: path.to_owned(), watch, hangup };
    let background = async {
        tokio::select! {
            outcome = Box::pin(Arc::clone(&server).run(source)) => outcome,
            Err(error) = side_task(&server) => Err(error),
        }
    };
    listen(&server, server.tls(), terminated, background).await
}

async fn follow(url: &str, args: &FollowerArgs, source: &SourceArgs) -> Result<()> {
    // SIGHUP means a reload elsewhere, and must not end a follower.
    let (terminated, _hangup) =
        (signals::shutdown()?, signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?);
    let ca_file = args
        .ca_file
        .clone()
        .or_else(|| std::env::var_os("BREVET_CA_FILE").filter(|set| !set.is_empty()).map(PathBuf::from));
    let upstream = Upstream::new(url, ca_file, args.cluster.clone().unwrap_or_default(), args.caller.clone());
    let upstream = upstream.map_err(|error| anyhow::anyhow!(format!("{error:#}").replace("--server", "--follow")))?;
    let reader = Reader::new(&upstream, source.optional()?, Kind::Webhooks, None)?.context(
        "the feed answers no anonymous caller: give --caller-token-file, --caller-cert-file, or a --from-* for a JWT \
         that policy gives brevet/follow",
    )?;
    let local = Local {
        cluster: upstream.cluster.clone(),
        base_path: upstream.url.path().trim_end_matches('/').to_owned(),
        listen: args.listen.unwrap_or(([127, 0, 0, 1], 8443).into()),
        ops_listen: args.ops_listen,
        shutdown_delay: args.shutdown_delay.map(|delay| delay.0).unwrap_or_default(),
    };
    ensure!(
        local.listen.ip().is_loopback(),
        "a follower asks its callers for no credential, so --listen must be on loopback: run it in the apiserver's pod, \
         or on its machine"
    );
    ensure!(
        local.base_path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c)),
        "--follow takes only letters, digits and -._~ in its path"
    );
    let pair = args.tls_cert_file.clone().zip(args.tls_key_file.clone());
    let tls = pair.map(|(cert, key)| tls::watch(cert, key)).transpose()?;
    let server = Arc::new(Server::new(Config::of_follower(&local, "", None)?, Role::Follower)?);
    let following = async {
        server.follow(&local, &reader).await;
        bail!("the feed is no longer read")
    };
    listen(&server, tls, terminated, following).await?;
    reader.leave().await;
    Ok(())
}

/// Answers requests until `terminated`, or until the work in the background fails.
async fn listen(
    server: &Arc<Server>,
    tls: Option<SharedTls>,
    terminated: CancellationToken,
    background: impl Future<Output = Result<Infallible>>,
) -> Result<()> {
    let live = server.live_owned();
    let listener = Listener::bind(live.config.settings.listen, tls, Traffic::Api)?;
    if let Some(address) = live.config.settings.ops_listen {
        ops::spawn(address, http::operations(server)).await?;
    }
    tracing::info!(address = %listener.address(), issuer = live.config.settings.issuer, "listening");
    drop(live);

    let stop = CancellationToken::new();
    let requests = listener.serve(http::router(server), Arc::clone(&server.connections), stop.clone());
    let drain = async {
        terminated.cancelled().await;
        server.start_draining();
        let delay = server.live().config.settings.shutdown_delay;
        tracing::info!("stopping: not ready from now, and taking no more connections in {delay:?}");
        tokio::time::sleep(delay).await;
        stop.cancel();
        server.close_feeds();
    };
    tokio::select! {
        () = async { tokio::join!(requests, drain); server.finish().await } => Ok(()),
        Err(error) = Box::pin(background) => Err(error),
    }
}
