//! A token in a file, for a kubeconfig's `tokenFile`, a sidecar or a cloud SDK.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use zeroize::Zeroizing;

use super::{
    Client, Issued, Source,
    renewal::{Lease, Renewable},
};
use crate::infra::files::{self, shown};

pub struct TokenFile {
    path: PathBuf,
    mode: u32,
}

impl TokenFile {
    /// Refuses, before any token is issued, a path that cannot work or whose replacement would destroy something.
    pub fn new(path: PathBuf, mode: u32, source: &Source) -> Result<Self> {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "cannot write {}: there is no folder {}", shown(&path), shown(folder));
        ensure!(path != Path::new("-"), "leave out --out to print the token");
        if let Ok(existing) = fs::symlink_metadata(&path) {
            ensure!(existing.is_file(), "{} is a folder, a link or a device: --out takes a plain file", shown(&path));
            let is_input = source.file().is_some_and(|input| input.canonicalize().ok() == path.canonicalize().ok());
            ensure!(!is_input, "--out would overwrite the company JWT in {}: name another file", shown(&path));
        }
        Ok(Self { path, mode })
    }

    /// The token alone, with no newline, since not every reader trims.
    pub fn write(&self, token: &str) -> Result<()> {
        files::write_atomic(&self.path, token.as_bytes(), self.mode)
    }
}

/// What `brevet token --watch` renews.
pub struct Watched<'a> {
    pub file: TokenFile,
    pub client: &'a Client,
    pub source: &'a Source,
    pub target: &'a str,
    pub ttl: Option<Duration>,
    pub written: Zeroizing<String>,
}

impl Renewable for Watched<'_> {
    const NOUN: &'static str = "token";
    const CHECK_EVERY: Option<Duration> = Some(Duration::from_secs(5));

    async fn renew(&mut self) -> Result<Lease> {
        let Issued { token, lease } = self.client.obtain(self.source, self.target, self.ttl).await?;
        self.file.write(&token)?;
        self.written = token;
        Ok(lease)
    }

    async fn is_still_good(&mut self) -> Result<bool> {
        let in_place = files::read_secret(&self.file.path).is_ok_and(|found| found == self.written);
        Ok(in_place && self.client.introspect(&self.written).await?.is_some())
    }
}
