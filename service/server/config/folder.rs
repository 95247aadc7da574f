//! The entries of one folder that a pattern of `include` matches.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{domain::targets::glob::Glob, infra::files};

/// The most files that a config may include.
const MOST_FILES: usize = 20_000;

/// In a mounted ConfigMap or Secret, the link to the folder that holds the current version of every file.
pub const KUBELET_DATA: &str = "..data";

pub struct Listed {
    /// The path as people know it.
    pub path: PathBuf,
    /// Where to read it.
    pub source: PathBuf,
}

/// In the order of their names. A missing folder has none, as an optional ConfigMap may not exist.
///
/// The kubelet first swaps [`KUBELET_DATA`], and only then adds and removes the links beside it. In between, those
/// links show the new content under the old list of names. So a mounted volume is listed and read behind that link.
pub fn list(folder: &Path, pattern: &Glob) -> Result<Vec<Listed>> {
    let data = folder.join(KUBELET_DATA);
    let is_mounted = data.is_symlink();
    let mut sources = BTreeMap::new();
    for name in names(folder, pattern)? {
        let path = folder.join(&name);
        if !(is_mounted && fs::read_link(&path).is_ok_and(|target| target.starts_with(KUBELET_DATA))) {
            sources.insert(name, path);
        }
    }
    if is_mounted {
        sources.extend(names(&data, pattern)?.into_iter().map(|name| (name.clone(), data.join(name))));
    }
    Ok(sources.into_iter().map(|(name, source)| Listed { path: folder.join(name), source }).collect())
}

fn names(folder: &Path, pattern: &Glob) -> Result<Vec<OsString>> {
    let read = || -> io::Result<Vec<OsString>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let is_wanted = |name: &str| pattern.matches(name) && (pattern.literal().is_some() || !is_hidden(name));
        let names = entries.map(|entry| entry.map(|entry| entry.file_name()));
        let is_kept =
            |name: &io::Result<OsString>| name.as_ref().map_or(true, |name| is_wanted(&name.to_string_lossy()));
        names.filter(is_kept).take(MOST_FILES + 1).collect()
    };
    let names = read().with_context(|| format!("cannot read the folder {}", files::shown(folder)))?;
    ensure_few(names.len())?;
    Ok(names)
}

pub fn ensure_few(count: usize) -> Result<()> {
    ensure!(count <= MOST_FILES, "over {MOST_FILES} files match: put several entries into one file");
    Ok(())
}

/// The kubelet's own entries, and the swap files, backups and auto-saves of editors.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '#']) || name.ends_with('~')
}
