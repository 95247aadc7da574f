//! Every command and flag that a page names exists.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::Page;
use crate::harness::{brevet, run, tool};

/// Those that the pages name. These tests have no karmada-agent to ask.
const OF_KARMADA_AGENT: [&str; 7] = [
    "--cluster-api-endpoint",
    "--cluster-provider",
    "--cluster-region",
    "--cluster-zones",
    "--leader-elect-resource-namespace",
    "--proxy-server-address",
    "--report-secrets",
];

fn flags_in(text: &str) -> BTreeSet<String> {
    let flag = Regex::new(r#"(?:^|[\s\[("'`,])(--[a-z][a-z0-9-]*\*?)"#).unwrap();
    flag.captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// A name that ends in `*` stands for any that starts so.
fn is_among(flag: &str, known: &BTreeSet<String>) -> bool {
    flag.strip_suffix('*').map_or(known.contains(flag), |start| known.iter().any(|known| known.starts_with(start)))
}

/// The flags of each command, such as `brevet keys rotate`.
async fn commands() -> BTreeMap<String, BTreeSet<String>> {
    let entry = Regex::new(r"(?m)^  (?:([a-z][a-z-]*)  |(?:-\w, |    )(--[a-z0-9-]+))").unwrap();
    let (mut found, mut waiting) = (BTreeMap::new(), vec!["brevet".to_owned()]);
    while let Some(command) = waiting.pop() {
        let help = run(brevet().args(command.split(' ').skip(1)).arg("-h")).await.ok();
        let column = |at| entry.captures_iter(&help).filter_map(move |found| Some(found.get(at)?.as_str().to_owned()));
        waiting.extend(column(1).filter(|name| name != "help").map(|name| format!("{command} {name}")));
        found.insert(command, column(2).collect());
    }
    found
}

/// What stands between backticks, and each line of the blocks that show commands.
fn code(page: &Page) -> (Vec<String>, Vec<String>) {
    let spans = page.prose.split('`').skip(1).step_by(2).map(|span| span.replace('\n', " "));
    let scripts = ["sh", "console", "yaml"].into_iter().flat_map(|language| page.blocks_in(language));
    let scripts = Vec::from_iter(scripts.map(|script| script.replace("\\\n", " ")));
    (spans.collect(), scripts.iter().flat_map(|script| script.lines()).map(str::to_owned).collect())
}

#[tokio::test]
async fn every_call_of_brevet_names_a_command_and_its_own_flags() {
    let commands = commands().await;
    let call = Regex::new(r"(?:^\s*(?:\$ |- |-? ?run: )?|-- |[;|(] ?)(brevet [a-z][^|;&#)]*)").unwrap();
    let nested = Regex::new(r#"'[^']*'|"[^"]*""#).unwrap();
    let (mut wrong, mut count) = (Vec::new(), 0);
    for page in Page::all() {
        let (spans, lines) = code(&page);
        for line in spans.iter().chain(&lines).map(|line| nested.replace_all(line, "_")) {
            for words in call.captures_iter(&line).map(|found| format!("{} ", &found[1])) {
                let words = words.replacen(": ", " ", 1);
                let named = commands.iter().rfind(|(name, _)| words.starts_with(&format!("{name} ")));
                let is_right = named.is_some_and(|(name, flags)| {
                    name != "brevet" && flags_in(&words).iter().all(|flag| is_among(flag, flags))
                });
                wrong.extend(
                    (!is_right && !words.starts_with("brevet help ")).then(|| format!("{}: {words}", page.name())),
                );
                count += 1;
            }
        }
    }
    assert!(count > 200 && wrong.is_empty(), "of {count} calls: {wrong:#?}");
}

#[tokio::test]
#[ignore = "needs kube-apiserver, kubectl and helm: tests/run"]
async fn every_flag_that_stands_alone_is_some_programs() {
    let mut known: BTreeSet<String> = commands().await.into_values().flatten().collect();
    known.extend(OF_KARMADA_AGENT.map(str::to_owned));
    for words in ["kube-apiserver --help", "kubectl options", "helm upgrade --help", "pg_dump --help"] {
        let (program, arguments) = words.split_once(' ').unwrap();
        known.extend(flags_in(&run(tool(program).args(arguments.split(' '))).await.ok()));
    }
    let mut unknown = Vec::new();
    // Those pages are about the benchmarks and the test scripts, which have flags of their own.
    for page in Page::all().iter().filter(|page| !["performance.md", "CONTRIBUTING.md"].contains(&page.name())) {
        for span in code(page).0.iter().filter(|span| span.starts_with("--")) {
            let missing = flags_in(span).into_iter().filter(|flag| !is_among(flag, &known));
            unknown.extend(missing.map(|flag| format!("{}: {flag}", page.name())));
        }
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}
