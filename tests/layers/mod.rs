//! The shape of the source: imports point down the layers, and never go round in a circle.

mod imports;

use std::collections::BTreeSet;

use self::imports::{Module, Tree};

/// What each folder of `service/` may import, besides itself.
const LAYERS: [(&str, &[&str]); 6] = [
    ("cli", &["server", "components", "client", "infra", "domain"]),
    ("server", &["client", "infra", "domain"]),
    ("components", &["client", "infra", "domain"]),
    ("client", &["infra", "domain"]),
    ("infra", &["domain"]),
    ("domain", &[]),
];

/// A path with one of these in it does I/O or reads a clock.
const IMPURE: [&str; 18] = [
    "tokio",
    "sqlx",
    "redis",
    "reqwest",
    "hyper",
    "axum",
    "kube",
    "tracing",
    "fs",
    "io",
    "env",
    "process",
    "thread",
    "TcpStream",
    "UdpSocket",
    "Instant",
    "SystemTime",
    "now",
];

#[test]
fn imports_point_down_the_layers() {
    assert_eq!(wrong_way(&Tree::read("service")), [""; 0]);
}

#[test]
fn the_domain_does_no_io_and_reads_no_clock() {
    assert_eq!(impure(&Tree::read("service")), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for root in ["service", "loadtest"] {
        assert_eq!(circles(&Tree::read(root)), [""; 0], "in {root}");
    }
}

#[test]
fn each_kind_of_mistake_is_found_however_the_import_is_written() {
    let files = [
        ("domain::a", "use crate::{domain::b, infra::{self}}; fn f() { jiff::Timestamp::now(); }"),
        ("infra", "pub use x::X; mod x; mod y;"),
        ("infra::x", "fn f() { format!(\"{}\", super::y::Y); }"),
        ("infra::y", "use super::X; mod tests { use crate::components::kms; }"),
        ("components::gate", "use super::kms::Thing;"),
        ("components::kms", ""),
        ("stray", ""),
    ];
    let tree = Tree::parse(&files.map(|(name, text)| (name.split("::").map(String::from).collect(), text.to_owned())));
    let expected = ["stray is in no layer", "components::gate imports components::kms", "domain::a imports infra"];
    assert_eq!(wrong_way(&tree), expected);
    assert_eq!(impure(&tree), ["domain::a uses jiff::Timestamp::now"]);
    assert_eq!(circles(&tree), ["infra::x imports infra::y", "infra::y imports infra::x"]);
}

fn wrong_way(tree: &Tree) -> Vec<String> {
    let below = |module: &Module| LAYERS.iter().find(|(layer, _)| *layer == module[0]).map(|(_, below)| *below);
    let strays = tree.0.keys().filter(|module| !module.is_empty() && below(module).is_none());
    let wrong = tree.imports().filter(|(from, to)| match (&from[..], &to[..]) {
        ([layer, one, ..], [same, other, ..]) if layer == "components" && same == layer => one != other,
        ([layer, ..], [other, ..]) => layer != other && !below(from).unwrap_or_default().contains(&other.as_str()),
        _ => false,
    });
    let strays = strays.map(|module| format!("{} is in no layer", module.join("::")));
    strays.chain(wrong.map(|(from, to)| describe(from, &to))).collect()
}

fn impure(tree: &Tree) -> Vec<String> {
    let domain = tree.0.iter().filter(|(module, _)| module.first().is_some_and(|layer| layer == "domain"));
    let uses = domain.flat_map(|(module, source)| source.outside.iter().map(move |path| (module, path)));
    let uses = uses.filter(|(_, path)| path.iter().any(|segment| IMPURE.contains(&segment.as_str())));
    uses.map(|(module, path)| format!("{} uses {}", module.join("::"), path.join("::"))).collect()
}

/// The imports that lie on a circle. In each folder a subfolder counts as one file, so circles of folders show too.
/// A file and its own `mod.rs` may use each other.
fn circles(tree: &Tree) -> Vec<String> {
    let between_siblings = |(from, to): (&Module, Module)| {
        let fork = from.iter().zip(&to).position(|(one, other)| one != other)?;
        Some((from[..=fork].to_vec(), to[..=fork].to_vec()))
    };
    let mut edges: BTreeSet<(Module, Module)> = tree.imports().filter_map(between_siblings).collect();
    // An import whose importer nobody imports, or whose target imports nothing, is on no circle.
    while let Some(loose) = edges
        .iter()
        .find(|(from, to)| !edges.iter().any(|edge| edge.1 == *from) || !edges.iter().any(|edge| edge.0 == *to))
        .cloned()
    {
        edges.remove(&loose);
    }
    edges.iter().map(|(from, to)| describe(from, to)).collect()
}

fn describe(from: &Module, to: &Module) -> String {
    format!("{} imports {}", from.join("::"), to.join("::"))
}
