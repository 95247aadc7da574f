//! Noticing that a config's files have changed, appeared or gone.
//!
//! Content decides, so a file that is saved again unchanged causes no reload. A fleet has thousands of files, so one
//! is read again only if its metadata has changed. Unlike change notifications, this follows the symlinks that the
//! kubelet swaps, and works on network file systems.

use std::{
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use aws_lc_rs::digest::{Context, SHA256};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::folder::{self, KUBELET_DATA, Listed};
use crate::{domain::targets::glob::Glob, infra::files};

/// Some file systems keep times in whole seconds, so a second write may leave the metadata as it was. Each file is
/// therefore read once more when its metadata has stood this long.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// The files and folders of a config. Each is noted before it is read, so a change during a load is not missed.
#[derive(Default)]
pub struct Watch {
    all: Mutex<Vec<Watched>>,
    is_outdated: bool,
}

struct Watched {
    path: PathBuf,
    kind: Kind,
    stamp: Option<Stamp>,
    /// When this stamp was first seen, until the content has been read once more.
    unsettled_since: Option<Instant>,
    /// `None` if it cannot be read.
    content: Option<Digest>,
}

enum Kind {
    File,
    /// Its content is the names that match.
    Folder(Glob),
    /// The link that the kubelet replaces to change all files of a volume at once.
    KubeletLink,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (u64, u64),
    size: u64,
    /// The time of the last change to the inode, which unlike the modification time no program can set back.
    changed: (i64, i64),
}

type Digest = [u8; 32];

impl Watch {
    pub fn has_changed(&self) -> bool {
        self.is_outdated || self.all.lock().iter_mut().any(Watched::has_changed)
    }

    /// For a load that gave up, and must be tried again.
    pub(super) fn outdated() -> Self {
        Self { is_outdated: true, ..Self::default() }
    }

    /// Whether anything was replaced since it was noted, even by the same content. What was read in between may then
    /// be a mixture of two versions.
    pub(super) fn was_disturbed(&mut self) -> bool {
        self.all.get_mut().iter_mut().any(|watched| match watched.kind {
            // Other programs may keep their own files there.
            Kind::Folder(_) => watched.has_changed(),
            Kind::File | Kind::KubeletLink => watched.kind.stamp(&watched.path) != watched.stamp,
        })
    }

    /// Notes a file that something else will read.
    pub(super) fn add(&mut self, path: PathBuf) {
        let stamp = Kind::File.stamp(&path);
        let content = Kind::File.content(&path);
        self.note(path, Kind::File, stamp, content);
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        let stamp = Kind::File.stamp(path);
        let bytes = files::read(path);
        let content = stamp.and(bytes.as_ref().ok()).map(|bytes| digest([&bytes[..]]));
        self.note(path.to_owned(), Kind::File, stamp, content);
        bytes
    }

    pub(super) fn list(&mut self, path: &Path, names: &Glob) -> Result<Vec<Listed>> {
        let link = path.join(KUBELET_DATA);
        if let Some(stamp) = Kind::KubeletLink.stamp(&link) {
            self.note(link, Kind::KubeletLink, Some(stamp), None);
        }
        let kind = Kind::Folder(names.clone());
        let stamp = kind.stamp(path);
        let listed = folder::list(path, names);
        self.note(path.to_owned(), kind, stamp, listed.as_deref().ok().map(digest_of_names));
        listed
    }

    fn note(&mut self, path: PathBuf, kind: Kind, stamp: Option<Stamp>, content: Option<Digest>) {
        self.all.get_mut().push(Watched { path, kind, stamp, unsettled_since: Some(Instant::now()), content });
    }
}

impl Watched {
    fn has_changed(&mut self) -> bool {
        let stamp = self.kind.stamp(&self.path);
        let is_same = stamp == self.stamp;
        // What could not be read is tried each time, since the cause may lie elsewhere and pass.
        let is_due = self.content.is_none() || self.unsettled_since.is_some_and(|at| at.elapsed() >= COARSEST_CLOCK);
        if is_same && !is_due {
            return false;
        }
        if self.kind.content(&self.path) != self.content {
            return true;
        }
        (self.stamp, self.unsettled_since) = (stamp, (!is_same).then(Instant::now));
        false
    }
}

impl Kind {
    /// A pipe has none. It can be read only once, so it never counts as changed.
    fn stamp(&self, path: &Path) -> Option<Stamp> {
        let metadata = match self {
            Self::File => fs::metadata(path).ok().filter(Metadata::is_file),
            Self::Folder(_) => fs::metadata(path).ok(),
            Self::KubeletLink => fs::symlink_metadata(path).ok(),
        }?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Some(Stamp { file: (metadata.dev(), metadata.ino()), size: metadata.size(), changed })
    }

    fn content(&self, path: &Path) -> Option<Digest> {
        match self {
            Self::File if path.is_file() => Some(digest([&Zeroizing::new(files::read(path).ok()?)[..]])),
            Self::Folder(names) => folder::list(path, names).as_deref().ok().map(digest_of_names),
            Self::File | Self::KubeletLink => None,
        }
    }
}

fn digest_of_names(listed: &[Listed]) -> Digest {
    digest(listed.iter().map(|entry| entry.source.as_os_str().as_bytes()))
}

/// Each part goes in with its length, so that no two lists give the same bytes.
fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut all = Context::new(&SHA256);
    for part in parts {
        all.update(&part.len().to_le_bytes());
        all.update(part);
    }
    all.finish().as_ref().try_into().unwrap_or_default()
}
