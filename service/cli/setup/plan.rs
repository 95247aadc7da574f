//! The files to write and the steps to print, and writing all of the files or none.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use zeroize::Zeroizing;

use super::documents;
use crate::infra::files::{self, shown};

/// The folder whose files the apiserver or the gate reads.
pub const MOUNTED: &str = "mounted";

pub struct Plan {
    pub folder: PathBuf,
    pub files: Vec<File>,
    /// In the order in which they must be taken.
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
}

pub struct File {
    pub name: String,
    pub purpose: &'static str,
    pub is_secret: bool,
    content: Zeroizing<String>,
}

pub struct Step {
    pub text: String,
    pub commands: Vec<String>,
}

impl Plan {
    /// Writes the files. If one exists with other content, nothing is written without `force`.
    pub fn write(&self, force: bool) -> Result<()> {
        let mut differing = Vec::new();
        for file in &self.files {
            let path = self.folder.join(&file.name);
            let Ok(found) = fs::symlink_metadata(&path) else { continue };
            ensure!(!found.is_dir(), "nothing was written: {} is a folder; move it away", shown(&path));
            if !found.is_file() || files::read(&path).ok().as_deref() != Some(file.content.as_bytes()) {
                differing.push(file.name.as_str());
            }
        }
        ensure!(
            force || differing.is_empty(),
            "nothing was written, since these files in {} would change: {}\nuse --force to replace them, or --out for \
             another folder to compare with",
            shown(&self.folder),
            differing.join(", ")
        );
        let paths: Vec<PathBuf> = self.files.iter().map(|file| self.folder.join(&file.name)).collect();
        for folder in paths.iter().filter_map(|path| path.parent()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", shown(folder)))?;
        }
        for (file, path) in self.files.iter().zip(&paths) {
            files::write_atomic(path, file.content.as_bytes(), if file.is_secret { 0o600 } else { 0o644 })?;
        }
        Ok(())
    }

    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: Vec::new(), steps: Vec::new(), warnings: Vec::new() }
    }

    /// Adds the files and steps of another plan, whose files go in a folder of their own inside this one.
    pub(super) fn nest(&mut self, folder: &str, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut inner = Self::new(self.folder.join(folder));
        fill(&mut inner)?;
        self.files.extend(inner.files.into_iter().map(|file| File { name: format!("{folder}/{}", file.name), ..file }));
        self.steps.extend(inner.steps);
        self.warnings.extend(inner.warnings);
        Ok(())
    }

    /// Each of the three ways to add a file returns its path, ready for a command line.
    pub fn text(&mut self, name: &str, purpose: &'static str, content: String) -> String {
        self.files.push(File { name: name.to_owned(), purpose, is_secret: false, content: content.into() });
        self.path(name)
    }

    pub fn secret(&mut self, name: &str, purpose: &'static str, content: &str) -> String {
        self.files.push(File { name: name.to_owned(), purpose, is_secret: true, content: content.to_owned().into() });
        self.path(name)
    }

    pub fn yaml(&mut self, name: &str, purpose: &'static str, documents: &[Value]) -> Result<String> {
        Ok(self.text(name, purpose, documents::yaml(documents)?))
    }

    /// One flag a line.
    pub(super) fn flags(&mut self, name: &str, purpose: &'static str, flags: &[(&str, String)]) -> String {
        self.text(name, purpose, flags.iter().map(|(flag, value)| format!("--{flag}={value}\n")).collect())
    }

    pub(super) fn path(&self, name: &str) -> String {
        shell(self.folder.join(name))
    }

    pub(super) fn step(&mut self, text: impl Into<String>, commands: impl IntoIterator<Item = String>) {
        self.steps.push(Step { text: text.into(), commands: commands.into_iter().collect() });
    }

    /// A step that applies a file. Naming the context keeps it off whichever cluster is the current one.
    pub(super) fn apply(&mut self, text: impl Into<String>, context: &str, path: &str) {
        self.step(text, [format!("kubectl --context {context} apply -f {path}")]);
    }

    pub(super) fn warn(&mut self, text: impl Into<String>) {
        self.warnings.push(text.into());
    }
}

/// A file's name within [`MOUNTED`].
pub fn mounted(name: &str) -> String {
    format!("{MOUNTED}/{name}")
}

/// One word of a command that will be pasted into a shell.
pub fn shell(word: impl AsRef<Path>) -> String {
    crate::domain::text::shell_word(&word.as_ref().to_string_lossy())
}
