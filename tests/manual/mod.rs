//! The README and the manual: what they name exists, and what they tell a reader to do works.

mod configs;
mod flags;
mod links;
mod pipelines;
mod tutorial;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    harness::{Folder, tool},
    install::chart::path,
};

struct Page {
    path: PathBuf,
    /// Everything outside the fenced blocks.
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    language: String,
    text: String,
}

impl Page {
    fn read(name: impl AsRef<Path>) -> Self {
        let path = Path::new(&path("")).join(name);
        let (mut prose, mut blocks, mut open) = (String::new(), Vec::new(), None);
        for line in fs::read_to_string(&path).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(language), None) => open = Some(Block { language: language.to_owned(), text: String::new() }),
                (Some(_), Some(_)) => blocks.extend(open.take()),
                (None, Some(block)) => block.text += &format!("{line}\n"),
                (None, None) => prose += &format!("{line}\n"),
            }
        }
        assert!(open.is_none(), "{} has a block that does not end", path.display());
        Self { path, prose, blocks }
    }

    fn all() -> Vec<Self> {
        let manual = fs::read_dir(path("docs")).unwrap().map(|entry| entry.unwrap().path());
        let manual = manual.filter(|file| file.extension().is_some_and(|ending| ending == "md"));
        ["README.md", "CONTRIBUTING.md", "SECURITY.md"]
            .map(PathBuf::from)
            .into_iter()
            .chain(manual)
            .map(Self::read)
            .collect()
    }

    fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    fn blocks_in<'a>(&'a self, language: &'a str) -> impl Iterator<Item = &'a str> {
        self.blocks.iter().filter(move |block| block.language == language).map(|block| block.text.as_str())
    }

    /// The first block that holds these words.
    fn block_with(&self, words: &str) -> &str {
        let found = self.blocks.iter().find(|block| block.text.contains(words));
        &found.unwrap_or_else(|| panic!("{} has no block with {words:?}", self.name())).text
    }
}

/// Runs a program as a reader would: in the folder, which is also their home, with this `brevet` on `PATH`.
fn as_reader(program: &str, folder: &Folder) -> Command {
    let ours = Path::new(env!("CARGO_BIN_EXE_brevet")).parent().unwrap();
    let mut command = tool(program);
    command.env("PATH", format!("{}:{}", ours.display(), std::env::var("PATH").unwrap()));
    command.env("HOME", folder.root()).current_dir(folder.root());
    command
}
