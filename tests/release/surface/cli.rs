//! Commands and flags, as each command's `-h` lists them.

use regex::Regex;

use super::{Build, Facts};
use crate::harness::run;

pub async fn observe(build: Build) -> Facts {
    let (mut facts, version) = (Facts::default(), build.version().await);
    let mut commands = vec!["brevet".to_owned()];
    while let Some(command) = commands.pop() {
        let help = run(build.command().args(command.split(' ').skip(1)).arg("-h")).await.ok();
        // The default image is named after the version.
        let help = help.replace(&version, "VERSION");
        let usage = help.split("\n\n").find(|part| part.starts_with("Usage:")).unwrap();
        let mut positions = 1..;
        for (heading, entry) in entries(&help) {
            let (names, description) = entry.split_once("  ").unwrap_or((&entry, ""));
            if heading.starts_with("Commands") {
                commands.extend((names != "help").then(|| format!("{command} {names}")));
                continue;
            }
            let long = names.split(' ').find(|word| word.starts_with("--"));
            let name = long.map_or_else(|| format!("argument {}", positions.next().unwrap()), str::to_owned);
            let is_optional = long.map_or(names.starts_with('['), |long| !usage.contains(&format!("{long} ")));
            let mut properties = properties(description);
            properties.extend(is_optional.then(|| "is optional".to_owned()));
            properties.extend(names.split_once(", ").map(|(short, _)| format!("is also {short}")));
            properties.push(if long.is_none() || names.contains('<') { "takes a value" } else { "is a switch" }.into());
            properties.iter().for_each(|property| facts.add(format!("{command} {name} {property}")));
        }
        facts.add(command);
    }
    facts
}

/// Each command, argument or flag under its heading, with its wrapped lines joined.
fn entries(help: &str) -> Vec<(&str, String)> {
    let (mut heading, mut entries) = ("", Vec::<(&str, String)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            _ if heading.starts_with("Usage:") || heading == "Example:" => {}
            2 | 6 => entries.push((heading, line.trim().to_owned())),
            _ => entries.last_mut().unwrap().1 += &format!("  {}", line.trim()),
        }
    }
    entries
}

fn properties(description: &str) -> Vec<String> {
    let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let notes = Regex::new(r"\[(env|default|possible values): ([^\]]*)\]").unwrap();
    let mut properties = Vec::new();
    for (_, [kind, text]) in notes.captures_iter(&description).map(|note| note.extract()) {
        match kind {
            "env" => properties.push(format!("reads ${}", text.split('=').next().unwrap())),
            "possible values" => properties.extend(text.split(", ").map(|value| format!("may be {value}"))),
            // A default of several words is a description, which may be reworded.
            _ => properties.extend((!text.contains(' ')).then(|| format!("defaults to {text}"))),
        }
    }
    properties
}
