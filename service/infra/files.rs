//! Reading what users point us at, and writing files that a reader never sees half-done.

use std::{
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::domain::text;

/// Nothing that Brevet reads comes near this; it stops a path such as `/dev/zero` from eating the machine.
const LARGEST: u64 = 64 << 20;

/// A whole file. The error names the path.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", shown(path)))?;
    ensure!(bytes.len() as u64 <= LARGEST, "{} is over 64 MiB: is it the right file?", shown(path));
    Ok(bytes)
}

/// A file that holds a token or another secret, without the BOM and white space that editors and shells add.
pub fn read_secret(path: &Path) -> Result<Zeroizing<String>> {
    let bytes = Zeroizing::new(read(path)?);
    let text = text::decode(&bytes).map_err(|why| anyhow!("cannot read {}: {why}", shown(path)))?;
    match text.trim() {
        "" => bail!("{} is empty", shown(path)),
        secret => Ok(Zeroizing::new(secret.to_owned())),
    }
}

/// Replaces a file in one step. The content is never readable under wider permissions than `mode`.
pub fn write_atomic(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || -> Result<()> { Ok(staged(path, content, mode)?.persist(path).map(drop).map_err(|e| e.error)?) };
    write().with_context(|| format!("cannot write {}", shown(path)))
}

/// Like [`write_atomic`], but leaves an existing file alone. Says whether it wrote.
pub fn write_new(path: &Path, content: &[u8], mode: u32) -> Result<bool> {
    let write = || -> Result<bool> {
        match staged(path, content, mode)?.persist_noclobber(path) {
            Ok(_) => Ok(true),
            Err(e) if e.error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
            Err(e) => Err(e.error.into()),
        }
    };
    write().with_context(|| format!("cannot write {}", shown(path)))
}

/// A path to write into a file that is used from another folder.
pub fn absolute_text(path: &Path) -> Result<String> {
    let text = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    text.with_context(|| format!("cannot make an absolute path in UTF-8 of {}", shown(path)))
}

/// A digest of these files' contents, which changes when one of them changes, appears or goes.
///
/// Reloading polls this. Unlike change notifications it follows the symlinks that Kubernetes swaps.
pub fn fingerprint<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<u8> {
    let mut all = digest::Context::new(&digest::SHA256);
    for path in paths {
        // A pipe can be read only once, so it never counts as changed.
        let is_file = fs::metadata(&path).is_ok_and(|metadata| metadata.is_file());
        let content = Zeroizing::new(if is_file { read(path.as_ref()).unwrap_or_default() } else { Vec::new() });
        all.update(digest::digest(&digest::SHA256, &content).as_ref());
    }
    all.finish().as_ref().to_vec()
}

/// A path for use in a message. A token given in place of a file's name is withheld.
pub fn shown(path: &Path) -> String {
    text::quoted(&path.to_string_lossy())
}

fn staged(path: &Path, content: &[u8], mode: u32) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".brevet-").tempfile_in(folder)?;
    file.write_all(content)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}
