//! What is wrong with a config, and where: the file and the line of each entry.

use std::{
    collections::hash_map,
    fmt::{self, Display},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use crate::{
    domain::text::{self, quoted},
    infra::{files, yaml},
};

const MOST_SHOWN: usize = 50;

/// Everything that is wrong with a config, so that one run shows it all.
pub struct Problems {
    main_file: MainFile,
    shown: Vec<String>,
    count: usize,
}

pub struct MainFile {
    path: PathBuf,
    /// The line of each key that starts one, as a top-level key does unless the file is written like JSON.
    key_lines: foldhash::HashMap<String, usize>,
}

/// Where an entry of a list was written.
#[derive(Clone, Default)]
pub struct Origin {
    /// An absolute path.
    pub file: Arc<PathBuf>,
    pub line: u64,
    /// Nobody wrote the entry: the member on this line stands for it.
    pub is_member: bool,
}

/// Where a problem is. A `str` names a key of the main file, such as `listen`.
pub trait Place {
    fn describe(&self, main_file: &MainFile) -> String;
}

/// An entry of a list, such as the rule `teams`.
pub struct EntryPlace<'a> {
    origin: &'a Origin,
    kind: &'a str,
    name: &'a str,
}

/// The names that one list has used so far.
#[derive(Default)]
pub struct Names<'a>(foldhash::HashMap<&'a str, &'a Origin>);

pub trait Located {
    fn origin(&mut self) -> &mut Origin;
}

/// Reads a list that may be left out, and notes the line of each entry.
pub fn with_lines<'de, D: Deserializer<'de>, T: Deserialize<'de> + Located>(list: D) -> Result<Vec<T>, D::Error> {
    let note_line = |Spanned { mut value, referenced, .. }: Spanned<T>| {
        value.origin().line = referenced.line();
        value
    };
    Ok(yaml::list(list)?.into_iter().map(note_line).collect())
}

impl Problems {
    pub(super) fn new(path: &Path, content: &[u8]) -> Self {
        let content = text::decode(content).unwrap_or_default();
        let top_level = content.lines().zip(1..).filter(|(line, _)| line.starts_with(char::is_alphabetic));
        let key_lines = top_level.filter_map(|(line, at)| Some((line.split_once(':')?.0.to_owned(), at))).collect();
        Self { main_file: MainFile { path: path.to_owned(), key_lines }, shown: Vec::new(), count: 0 }
    }

    pub fn add(&mut self, place: &(impl Place + ?Sized), problem: impl Display) {
        self.count += 1;
        if self.shown.len() < MOST_SHOWN {
            self.shown.push(format!("{}: {problem:#}", place.describe(&self.main_file)));
        }
    }

    pub fn keep<T>(&mut self, place: &(impl Place + ?Sized), result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|problem| self.add(place, problem)).ok()
    }

    pub fn require(&mut self, holds: bool, place: &(impl Place + ?Sized), problem: &str) {
        if !holds {
            self.add(place, problem);
        }
    }

    /// Fails with all of them, if there are any.
    pub(super) fn stop_if_any(&self) -> Result<()> {
        match self.shown.as_slice() {
            [] => Ok(()),
            [problem] => bail!("{problem}"),
            all => bail!("{} problems\n  {}", self.count, all.join("\n  ")),
        }
    }
}

impl Origin {
    pub fn place<'a>(&'a self, kind: &'a str, name: &'a str) -> EntryPlace<'a> {
        EntryPlace { origin: self, kind, name }
    }

    /// Where the entry's relative paths start.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new("/"))
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let member = if self.is_member { "the member in " } else { "" };
        write!(f, "{member}{}, line {}", files::shown(&self.file), self.line)
    }
}

impl<'a> Names<'a> {
    /// Says whether the name is new. If it is not, the problem names both places.
    pub fn claim(&mut self, place: &EntryPlace<'a>, problems: &mut Problems) -> bool {
        match self.0.entry(place.name) {
            hash_map::Entry::Vacant(free) => {
                free.insert(place.origin);
                true
            }
            hash_map::Entry::Occupied(first) => {
                problems.add(place, format_args!("another {} has this name: see {}", place.kind, first.get()));
                false
            }
        }
    }
}

impl Place for str {
    fn describe(&self, main_file: &MainFile) -> String {
        let line = main_file.key_lines.get(self.split('.').next().unwrap_or_default());
        let line = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        format!("{}: {line}{self}", files::shown(&main_file.path))
    }
}

/// A whole file.
impl Place for Path {
    fn describe(&self, _: &MainFile) -> String {
        files::shown(self)
    }
}

/// Only a file and a line.
impl Place for Origin {
    fn describe(&self, _: &MainFile) -> String {
        format!("{}: line {}", files::shown(&self.file), self.line)
    }
}

impl Place for EntryPlace<'_> {
    fn describe(&self, main_file: &MainFile) -> String {
        let owner = if self.origin.is_member { "the member's " } else { "" };
        format!("{}: {owner}{} {}", self.origin.describe(main_file), self.kind, quoted(self.name))
    }
}
