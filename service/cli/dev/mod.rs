//! `brevet dev`: a whole Brevet on loopback, with nothing to set up and nothing left behind.

mod issuer;
mod sign_in;

use std::{
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use self::issuer::StandIn;
use super::{output, serve::serve};
use crate::{
    infra::{files, observe::audit, seal},
    server::{Role, Server},
};

const NEXT: &str = "Next, for your own IdP:  brevet init
For a real apiserver:    docs/tutorial.md, in Brevet's source";

static HAS_WELCOMED: AtomicBool = AtomicBool::new(false);

/// Standard output, without the audit lines about the first keys, which would come before the welcome.
struct AfterWelcome;

#[derive(clap::Args)]
pub struct Args {
    /// The loopback address to serve on [default: 127.0.0.1:8443, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<()> {
    for name in ["BREVET_DATABASE_URL", "BREVET_REDIS_URL"] {
        let is_unset = std::env::var_os(name).is_none_or(|url| url.is_empty());
        ensure!(is_unset, "{name} is set, and `brevet dev` must not touch a real installation: unset it");
    }
    let address = args.listen.filter(|address| address.port() != 0).map_or_else(|| free_address(args.listen), Ok)?;
    ensure!(address.ip().is_loopback(), "`brevet dev` gives anybody an admin token, so it listens on loopback only");
    let private = std::fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix("brevet-dev-")
        .permissions(private)
        .tempdir()
        .context("cannot make a temporary folder")?;
    let (issuer, config) = (StandIn::start(sign_in::routes)?, folder.path().join("brevet.yaml"));
    let text = include_str!("brevet.yaml").replace("LISTEN", &address.to_string()).replace("STAND_IN", issuer.url());
    files::write_atomic(&config, text.as_bytes(), 0o600)?;
    seal::create_key_file(&folder.path().join("seal.key"))?;

    let keep_signed_in =
        || files::write_atomic(&folder.path().join("company.jwt"), issuer.jwt(Default::default())?.as_bytes(), 0o600);
    let side_task = async |server: &Server| {
        while server.readiness().is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        keep_signed_in()?;
        audit::flush();
        let held = io::stdout().lock();
        HAS_WELCOMED.store(true, SeqCst);
        output::line(greeting(address, folder.path(), issuer.url()))?;
        drop(held);
        // Revoking a subject invalidates its existing company JWTs, so the file gets a new one every second.
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            keep_signed_in()?;
        }
    };
    audit::write_to(AfterWelcome);
    serve(&config, Role::Full, side_task).await?;
    audit::flush();
    output::line(format_args!("\nBrevet has stopped.\n\n{NEXT}"))
}

impl Write for AfterWelcome {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if HAS_WELCOMED.load(SeqCst) { io::stdout().write(lines) } else { Ok(lines.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

fn free_address(asked: Option<SocketAddr>) -> Result<SocketAddr> {
    let candidates = asked.map_or([8443, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into()), |address| [address; 2]);
    TcpListener::bind(&candidates[..]).and_then(|socket| socket.local_addr()).context("cannot listen on loopback")
}

fn greeting(address: SocketAddr, folder: &Path, issuer: &str) -> String {
    let brevet = std::env::current_exe().map_or("brevet".to_owned(), |path| for_shell(&path));
    let (jwt, token, config) =
        (for_shell(&folder.join("company.jwt")), for_shell(&folder.join("token")), folder.join("brevet.yaml"));
    let server = format!("--server http://{address}");
    format!(
        "Brevet is running at http://{address}. Paste these into another terminal:

  # 1. Exchange a company JWT for a token
  {brevet} token {server} --from-file {jwt} --target team-a/deployer --out {token}

  # 2. Review it, as an apiserver would
  {brevet} review {server} --cluster dev --token-file {token}

  # 3. Revoke it, then review it again
  {brevet} revoke {server} --from-file {jwt} --target team-a/deployer

The console:   http://{address}/console/
The API:       http://{address}/docs/
Other JWTs:    {issuer}/jwt?sub=alice&groups=team-b
The config:    {} (edit it: it reloads)

The audit log of those commands appears here. Ctrl-C stops Brevet and deletes its folder.

{NEXT}
",
        config.display()
    )
}

fn for_shell(path: &Path) -> String {
    let path = path.to_string_lossy();
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { path.into_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
