//! `include`: finding a config's other files, and adding their entries to the main file's.

use std::{
    collections::HashSet,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;

use super::{
    Problems, Watch,
    file::ConfigFile,
    fleet::IncludedFile,
    folder::{Listed, ensure_few},
    problems::Located,
};
use crate::{
    domain::{targets::glob::Glob, text::quoted},
    infra::{files, yaml},
};

/// Of all included files together.
const MOST_BYTES: usize = 64 << 20;

/// Moves every included entry into `main`, tells each entry its file, and adds the included files to the hash.
pub(super) fn merge(
    main: &mut ConfigFile,
    main_path: &Path,
    hash: &mut digest::Context,
    watch: &mut Watch,
    problems: &mut Problems,
) {
    let file = Arc::new(main_path.to_owned());
    set_file(&mut main.trust, &file);
    set_file(&mut main.rules, &file);
    set_file(&mut main.clusters, &file);
    set_file(&mut main.members, &file);
    set_file(&mut main.blocks, &file);
    set_file(&mut main.tests, &file);

    let folder = main_path.parent().unwrap_or(Path::new("/"));
    let found = find_all(&std::mem::take(&mut main.include), folder, watch);
    let read = found.and_then(|found| read_all(found, main_path, watch, problems));
    for (path, bytes) in problems.keep("include", read).unwrap_or_default() {
        // The name is relative, so that replicas which keep the same files in different places have one hash.
        for part in [path.strip_prefix(folder).unwrap_or(&path).as_os_str().as_bytes(), &bytes] {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        // A file that is empty, or all comments, is a null.
        let parsed = problems.keep(path.as_path(), yaml::parse::<Option<IncludedFile>>(&bytes));
        let Some(IncludedFile { trust, rules, clusters, members, blocks, tests, .. }) = parsed.flatten() else {
            continue;
        };
        let file = Arc::new(path);
        append(&mut main.members, members, &file);
        append(&mut main.blocks, blocks, &file);
        // A sidecar gets the servers' files, whose other entries may name what it lacks.
        if main.verify_only_cluster.is_some() {
            continue;
        }
        append(&mut main.trust, trust, &file);
        append(&mut main.rules, rules, &file);
        append(&mut main.clusters, clusters, &file);
        append(&mut main.tests, tests, &file);
    }
}

fn set_file(entries: &mut [impl Located], file: &Arc<PathBuf>) {
    entries.iter_mut().for_each(|entry| entry.origin().file = Arc::clone(file));
}

fn append<T: Located>(all: &mut Vec<T>, mut entries: Vec<T>, file: &Arc<PathBuf>) {
    set_file(&mut entries, file);
    all.append(&mut entries);
}

/// In the order of their paths, whichever pattern found them.
fn find_all(patterns: &[String], folder: &Path, watch: &mut Watch) -> Result<Vec<Listed>> {
    let mut found = Vec::new();
    for pattern in patterns {
        found.extend(find(pattern, folder, watch).with_context(|| quoted(pattern))?);
        found.sort_by(|a: &Listed, b| a.path.cmp(&b.path));
        found.dedup_by(|a, b| a.path == b.path);
        ensure_few(found.len())?;
    }
    Ok(found)
}

fn find(pattern: &str, folder: &Path, watch: &mut Watch) -> Result<Vec<Listed>> {
    ensure!(!pattern.trim().is_empty(), "it is empty: write a path, like members/*.yaml");
    let parts: Vec<Component> = Path::new(pattern).components().collect();
    let Some(first_wild) = parts.iter().position(|part| part.as_os_str().as_bytes().contains(&b'*')) else {
        let path: PathBuf = folder.join(pattern).components().collect();
        ensure!(!path.is_dir(), "it is a folder: write a pattern, like members/*.yaml");
        return Ok(vec![Listed { source: path.clone(), path }]);
    };
    // These would match nothing, and the files that were meant would be left out in silence.
    ensure!(
        !pattern.contains("**") && !pattern.contains(['?', '[', '{']),
        "the only wildcard is *, and it stays within one name: write a pattern for each folder and ending"
    );
    ensure!(!parts[first_wild..].contains(&Component::ParentDir), ".. cannot follow a wildcard");

    let start: PathBuf = folder.components().chain(parts[..first_wild].iter().copied()).collect();
    let mut found = vec![Listed { source: start.clone(), path: start }];
    for (position, part) in parts.iter().enumerate().skip(first_wild) {
        let (names, wants_folders) = (Glob::new(&part.as_os_str().to_string_lossy()), position + 1 < parts.len());
        for parent in std::mem::take(&mut found) {
            for Listed { path, source } in watch.list(&parent.source, &names)? {
                // What cannot be looked at is kept, so that reading it says why.
                if fs::metadata(&source).map_or(true, |metadata| metadata.is_dir() == wants_folders) {
                    found.push(Listed { path: parent.path.join(path.file_name().unwrap_or_default()), source });
                }
            }
            ensure_few(found.len())?;
        }
    }
    Ok(found)
}

/// A file that has several names is read once, and the main file never.
fn read_all(
    found: Vec<Listed>,
    main_path: &Path,
    watch: &mut Watch,
    problems: &mut Problems,
) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let identity = |metadata: &fs::Metadata| (metadata.dev(), metadata.ino());
    let mut seen: HashSet<_> = fs::metadata(main_path).iter().map(identity).collect();
    let (mut all, mut size) = (Vec::with_capacity(found.len()), 0);
    for Listed { path, source } in found {
        match fs::metadata(&source) {
            // Opening a pipe would wait for ever.
            Ok(metadata) if !metadata.is_file() => {
                problems.add("include", format_args!("{} is not a regular file", files::shown(&path)));
                watch.add(source);
            }
            Ok(metadata) if !seen.insert(identity(&metadata)) => watch.add(source),
            _ => {
                let Some(bytes) = problems.keep("include", watch.read(&source)) else { continue };
                size += bytes.len();
                if size > MOST_BYTES {
                    bail!("with {}, the included files are over 64 MiB in all", files::shown(&path));
                }
                all.push((path, bytes));
            }
        }
    }
    Ok(all)
}
