//! Reading which module of a source tree imports which. Unit tests are left out: they may use anything.

use std::{collections::BTreeMap, fs, path::Path};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path from the root of its tree, such as `["server", "store"]`.
pub type Module = Vec<String>;

/// Every path that a file names, whether in a `use` or in the code.
pub struct Source {
    /// Paths into the tree itself, from its root.
    pub inside: Vec<Module>,
    /// The others, as they are written: `std::fs::File`, `Instant::now`.
    pub outside: Vec<Module>,
}

pub struct Tree(pub BTreeMap<Module, Source>);

impl Tree {
    pub fn read(root: &str) -> Self {
        let mut texts = Vec::new();
        collect(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root), &[], &mut texts);
        Self::parse(&texts)
    }

    pub fn parse(texts: &[(Module, String)]) -> Self {
        let is_module = |path: &[String]| texts.iter().any(|(module, _)| module == path);
        let source = |module: &Module, text: &str| {
            let mut source = Source { inside: Vec::new(), outside: Vec::new() };
            let mut found = Vec::new();
            paths(text.parse().unwrap(), module, &mut found);
            for (scope, path) in found {
                match absolute(&scope, &path) {
                    Some(path) => source.inside.push(path),
                    None if is_module(&[&scope[..], &path[..1]].concat()) => source.inside.push([scope, path].concat()),
                    None => source.outside.push(path),
                }
            }
            source
        };
        Self(texts.iter().map(|(module, text)| (module.clone(), source(module, text))).collect())
    }

    /// Each import, as the importing file and the file that defines the item.
    pub fn imports(&self) -> impl Iterator<Item = (&Module, Module)> {
        self.0.iter().flat_map(move |(from, source)| source.inside.iter().map(move |path| (from, self.file_of(path))))
    }

    /// Follows a `mod.rs` that passes on an item of one of its children.
    fn file_of(&self, path: &[String]) -> Module {
        let length = (0..=path.len()).rev().find(|length| self.0.contains_key(&path[..*length])).unwrap_or(0);
        let (file, item) = (&path[..length], path.get(length));
        let is_in_child = |other: &&Module| other.len() > length + 1 && other.starts_with(file) && other.last() == item;
        let passed_on = self.0.get(file).and_then(|source| {
            source.inside.iter().filter(is_in_child).find(|other| self.0.contains_key(&other[..=length]))
        });
        passed_on.map_or(file.to_vec(), |other| self.file_of(other))
    }
}

fn collect(folder: &Path, module: &[String], texts: &mut Vec<(Module, String)>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let child = [module, &[path.file_stem().unwrap().to_str().unwrap().to_owned()]].concat();
        match path.file_name().unwrap().to_str().unwrap() {
            _ if path.is_dir() => collect(&path, &child, texts),
            "build.rs" | "main.rs" | "tests.rs" | "testing.rs" => {}
            "mod.rs" | "lib.rs" => texts.push((module.to_vec(), fs::read_to_string(path).unwrap())),
            name if name.ends_with(".rs") => texts.push((child, fs::read_to_string(path).unwrap())),
            _ => {}
        }
    }
}

/// Finds each `a::b` and `a::{b, c}`, with the module that it stands in.
fn paths(tokens: TokenStream, scope: &Module, found: &mut Vec<(Module, Module)>) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = match rest {
            [TokenTree::Ident(keyword), TokenTree::Ident(name), TokenTree::Group(body), rest @ ..]
                if keyword == "mod" =>
            {
                if name != "tests" {
                    paths(body.stream(), &[&scope[..], &[name.to_string()]].concat(), found);
                }
                rest
            }
            [TokenTree::Group(group), rest @ ..] => {
                paths(group.stream(), scope, found);
                rest
            }
            [TokenTree::Ident(_), ..] => {
                let (leaves, rest) = path_tree(rest);
                found.extend(leaves.into_iter().filter(|path| path.len() > 1).map(|path| (scope.clone(), path)));
                rest
            }
            _ => &rest[1..],
        };
    }
}

/// The paths that start at the first token, and the tokens after them.
fn path_tree(tokens: &[TokenTree]) -> (Vec<Module>, &[TokenTree]) {
    let is = |token: &TokenTree, sign: char| matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign);
    match tokens {
        [TokenTree::Ident(name), first, second, rest @ ..] if is(first, ':') && is(second, ':') => {
            let (tails, rest) = path_tree(rest);
            (tails.into_iter().map(|tail| [vec![name.to_string()], tail].concat()).collect(), rest)
        }
        [TokenTree::Ident(name), rest @ ..] => (vec![vec![name.to_string()]], rest),
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let inner: Vec<TokenTree> = group.stream().into_iter().collect();
            let items = inner.split(|token| is(token, ',')).filter(|item| !item.is_empty());
            (items.flat_map(|item| path_tree(item).0).collect(), rest)
        }
        _ => (vec![Vec::new()], tokens),
    }
}

/// The path from the root, if it starts with `crate`, `super` or `self`.
fn absolute(scope: &[String], path: &[String]) -> Option<Module> {
    let mut module = ["crate", "super", "self"].contains(&path[0].as_str()).then(|| scope.to_vec())?;
    for segment in path {
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ => module.push(segment.clone()),
        }
    }
    Some(module)
}
