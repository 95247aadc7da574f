//! The saved logins: one folder for each server, which only their owner can read.

use std::{
    env,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{LoginOffer, flows::Flow};
use crate::infra::files::{self, shown};

const VERSION: u32 = 1;
const LOGIN: &str = "login.json";
const CA: &str = "ca.crt";
const CURRENT: &str = "current";

/// One person's login at one server. It holds the IdP's tokens, and never one of Brevet's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    version: u32,
    pub server: String,
    /// As it was at the sign-in. It is never asked for again, so the server cannot send the refresh token elsewhere.
    pub offer: LoginOffer,
    /// What the person chose, if they did.
    pub flow: Option<Flow>,
    pub id_token: Option<String>,
    /// When the ID token came, when it is due for a refresh, and when it ends, all by this machine's clock.
    pub obtained_at: i64,
    pub refresh_at: i64,
    pub expires_at: i64,
    pub refresh_token: Option<String>,
    /// Why Brevet demands a new sign-in, which the IdP must not answer from its own session.
    pub revoked: Option<String>,
}

/// Where one server's login is, or would be.
pub struct Place {
    root: PathBuf,
    folder: PathBuf,
    server: String,
}

impl Saved {
    pub fn new(server: &str, offer: LoginOffer, flow: Option<Flow>) -> Self {
        let (version, server) = (VERSION, server.to_owned());
        Self {
            version,
            server,
            offer,
            flow,
            id_token: None,
            obtained_at: 0,
            refresh_at: 0,
            expires_at: 0,
            refresh_token: None,
            revoked: None,
        }
    }
}

impl Place {
    /// `None` for a user with no home, as in a container.
    pub fn of(server: &str) -> Option<Self> {
        let name = hex::encode(&digest::digest(&digest::SHA256, server.as_bytes()).as_ref()[..16]);
        root().map(|root| Self { folder: root.join(name), root, server: server.to_owned() })
    }

    pub fn exists(&self) -> bool {
        self.folder.join(LOGIN).is_file()
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        Some(self.folder.join(CA)).filter(|path| path.is_file())
    }

    pub fn read(&self) -> Result<Saved> {
        let (path, server) = (self.folder.join(LOGIN), &self.server);
        ensure!(self.exists(), "you are not signed in to {server}: run `brevet login --server {server}`");
        // The parser's error is left out, since it can quote a token.
        let saved = serde_json::from_slice::<Saved>(&Zeroizing::new(files::read(&path)?)).ok();
        let saved = saved.filter(|saved| saved.version == VERSION && saved.server == *server);
        saved.with_context(|| format!("{} is not a login for {server}: run `brevet login` again", shown(&path)))
    }

    /// The caller holds the lock [`super::CHANGING`].
    pub fn write(&self, saved: &Saved) -> Result<()> {
        files::write_atomic(&self.folder.join(LOGIN), &Zeroizing::new(serde_json::to_vec_pretty(saved)?), 0o600)
    }

    /// A copy, since the file that was given may be a download.
    pub fn keep_ca(&self, pem: Option<&str>) -> Result<()> {
        match pem {
            Some(pem) => files::write_atomic(&self.folder.join(CA), pem.as_bytes(), 0o600),
            None => remove(self.folder.join(CA)),
        }
    }

    pub fn make_current(&self) -> Result<()> {
        files::write_atomic(&self.root.join(CURRENT), self.server.as_bytes(), 0o600)
    }

    /// The lock files stay, since a command may be waiting on one. No other server becomes current: a command meant for
    /// this one must not go there.
    pub fn forget(&self) -> Result<()> {
        [LOGIN, CA].into_iter().try_for_each(|name| remove(self.folder.join(name)))?;
        if current().as_ref() == Some(&self.server) { remove(self.root.join(CURRENT)) } else { Ok(()) }
    }

    /// Held until the file is dropped, or the process ends.
    pub async fn lock(&self, name: &str, longest_wait: Duration) -> Result<File> {
        let path = self.folder.join(name);
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            OpenOptions::new().create(true).append(true).mode(0o600).open(&path)
        };
        let file = open().with_context(|| format!("cannot write {}", shown(&path)))?;
        let deadline = tokio::time::Instant::now() + longest_wait;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", shown(&path)),
                Err(_) if tokio::time::Instant::now() > deadline => {
                    bail!("another brevet command still holds {}: is it suspended?", shown(&path))
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    }
}

/// The server that commands use when they are given none.
pub fn current() -> Option<String> {
    fs::read_to_string(root()?.join(CURRENT)).ok().map(|server| server.trim().to_owned())
}

/// Every server that has a login, in order.
pub fn servers() -> Vec<String> {
    let folders = root().and_then(|root| fs::read_dir(root).ok()).into_iter().flatten().flatten();
    let read = |folder: fs::DirEntry| serde_json::from_slice(&fs::read(folder.path().join(LOGIN)).ok()?).ok();
    let mut servers: Vec<String> = folders.filter_map(read).map(|saved: Saved| saved.server).collect();
    servers.sort();
    servers
}

fn root() -> Option<PathBuf> {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let config = || variable("XDG_CONFIG_HOME").filter(|path| path.is_absolute());
    let config = || config().or_else(|| Some(env::home_dir()?.join(".config")));
    variable("BREVET_LOGIN_DIR").or_else(|| Some(config()?.join("brevet/logins")))
}

fn remove(path: PathBuf) -> Result<()> {
    match fs::remove_file(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(anyhow!("cannot delete {}: {error}", shown(&path))),
        _ => Ok(()),
    }
}
