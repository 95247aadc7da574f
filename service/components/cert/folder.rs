//! The folder that holds `tls.crt`, `tls.key`, `tls.pem` and `ca.crt`.
//!
//! Each is a link through `..current` into a generation, a folder named `..v1-<random>`. One rename replaces them
//! all, so a crash at any point leaves a whole set.
//!
//! A reader that opens two links can still have that rename fall between them, and no order of writes prevents it.
//! Such a reader is safe only if the key stays the same; others resolve `..current` once, or read `tls.pem`.

use std::{
    fs::{self, File, Permissions},
    io::ErrorKind,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rcgen::KeyPair;
use zeroize::Zeroizing;

use crate::{
    domain::certificates::bundle::{self, Bundle},
    infra::{
        files::{self, shown},
        net::tls,
    },
};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const BOTH: &str = "tls.pem";
const AUTHORITIES: &str = "ca.crt";
/// The certificate is linked last, so that a program that waits for it also finds the other files.
const FILES: [&str; 4] = [KEY, BOTH, AUTHORITIES, CERTIFICATE];

const CURRENT: &str = "..current";
const GENERATION: &str = "..v1-";

pub struct Folder {
    path: PathBuf,
    key_mode: u32,
}

impl Folder {
    /// Finds out before a certificate is issued whether it could be written.
    pub fn open(path: PathBuf, key_mode: u32) -> Result<Self> {
        let probe = fs::create_dir_all(&path).and_then(|()| tempfile::tempfile_in(&path));
        probe.with_context(|| format!("cannot write in {}", shown(&path)))?;
        for name in FILES {
            let file = path.join(name);
            // Never replace a file that is not our own link: it could be somebody's only copy of a key.
            ensure!(
                file.symlink_metadata().is_err() || fs::read_link(&file).is_ok_and(|to| to == link_target(name)),
                "{} was not written by `brevet cert`: move it away, or name another folder",
                shown(&file)
            );
        }
        Ok(Self { path, key_mode })
    }

    /// When the certificate that is in place ends, if all the files are there.
    pub fn not_after(&self) -> Option<i64> {
        let chain = tls::chain(&self.path.join(CERTIFICATE)).ok()?;
        let not_after = bundle::parse(chain.first()?).ok()?.validity().not_after.timestamp();
        FILES.iter().all(|name| self.path.join(name).exists()).then_some(not_after)
    }

    /// The key that is in place, if any.
    pub fn key(&self) -> Option<KeyPair> {
        KeyPair::try_from(&tls::private_key(&self.path.join(KEY)).ok()?).ok()
    }

    pub fn write(&self, bundle: &Bundle) -> Result<()> {
        self.replace(bundle).with_context(|| format!("cannot write the certificate in {}", shown(&self.path)))
    }

    fn replace(&self, bundle: &Bundle) -> Result<()> {
        fs::create_dir_all(&self.path)?;
        let folder = File::open(&self.path)?;
        // The lock keeps out a second writer. Failure is ignored, so that a single writer still works on a file system
        // without locks.
        let _ = folder.lock();
        self.sweep()?;

        let generation = tempfile::Builder::new().prefix(GENERATION).tempdir_in(&self.path)?;
        files::write_atomic(&generation.path().join(KEY), bundle.key.as_bytes(), self.key_mode)?;
        let both = Zeroizing::new([bundle.chain.as_str(), bundle.key.as_str()].concat());
        files::write_atomic(&generation.path().join(BOTH), both.as_bytes(), self.key_mode)?;
        files::write_atomic(&generation.path().join(CERTIFICATE), bundle.chain.as_bytes(), 0o644)?;
        files::write_atomic(&generation.path().join(AUTHORITIES), bundle.authorities.as_bytes(), 0o644)?;
        fs::set_permissions(&generation, Permissions::from_mode(0o755))?;
        let link = generation.path().join(CURRENT);
        symlink(generation.path().file_name().unwrap_or_default(), &link)?;
        File::open(&generation)?.sync_all()?;

        fs::rename(link, self.path.join(CURRENT))?;
        let _ = generation.keep();
        for name in FILES {
            match symlink(link_target(name), self.path.join(name)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => bail!(error),
                _ => {}
            }
        }
        Ok(folder.sync_all()?)
    }

    /// Removes all generations but the current one. This comes before a swap and not after it, because just after a
    /// swap a reader may still be opening files in the old generation.
    fn sweep(&self) -> Result<()> {
        let current = fs::read_link(self.path.join(CURRENT)).unwrap_or_default();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            if name.to_string_lossy().starts_with(GENERATION) && name != current.as_os_str() {
                fs::remove_dir_all(self.path.join(name))?;
            }
        }
        Ok(())
    }
}

fn link_target(name: &str) -> PathBuf {
    Path::new(CURRENT).join(name)
}

#[cfg(test)]
mod tests {
    use std::{io, thread};

    use super::*;

    /// Replaces the pair 50 times while reading it in a tight loop. A "certificate" here is the text of its key.
    fn assert_always_matched(key_for: fn(usize) -> String, read: fn(&Path) -> io::Result<(String, String)>) {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder::open(temporary.path().to_owned(), 0o600).unwrap();
        let write = |round| {
            let (key, chain) = (key_for(round).into(), format!("{}|{round}|", key_for(round)));
            folder.write(&Bundle { key, chain, authorities: String::new(), not_after: 0 }).unwrap();
        };
        write(0);
        thread::scope(|scope| {
            let writer = scope.spawn(|| (1..=50).for_each(write));
            while !writer.is_finished() {
                // At this pace a generation can be swept under a reader, which then fails to open.
                if let Ok((certificate, key)) = read(temporary.path()) {
                    assert_eq!(certificate.split('|').next(), Some(key.as_str()));
                }
            }
        });
        assert!(read(temporary.path()).unwrap().0.contains("|50"));
    }

    fn one_then_the_other(folder: &Path) -> io::Result<(String, String)> {
        Ok((fs::read_to_string(folder.join(CERTIFICATE))?, fs::read_to_string(folder.join(KEY))?))
    }

    #[test]
    fn a_reader_that_resolves_the_folder_once_never_sees_a_mismatched_pair() {
        assert_always_matched(
            |round| round.to_string(),
            |path| one_then_the_other(&path.join(CURRENT).canonicalize()?),
        );
    }

    #[test]
    fn a_reader_of_the_combined_file_never_sees_a_mismatched_pair() {
        assert_always_matched(
            |round| round.to_string(),
            |path| {
                let both = fs::read_to_string(path.join(BOTH))?;
                Ok(both.rsplit_once('|').map(|(certificate, key)| (certificate.to_owned(), key.to_owned())).unwrap())
            },
        );
    }

    #[test]
    fn a_reader_of_two_files_never_sees_half_a_file() {
        assert_always_matched(|_| "kept".to_owned(), one_then_the_other);
    }
}
