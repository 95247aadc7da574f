//! The tutorial, run straight from its page, on a network of its own where its ports are free.

use regex::Regex;

use super::{Page, as_reader};
use crate::harness::{Folder, run};

const MARK: &str = "\n#### exit ";

/// Each line of `shown` is a line of `printed`, in order. `…` stands for anything, and spaces may be more or fewer.
fn assert_shows(printed: &str, shown: &str) {
    let mut lines = printed.lines();
    for line in shown.lines().filter(|line| !line.is_empty()) {
        let words = Vec::from_iter(line.split_whitespace().map(|word| regex::escape(word).replace('…', ".*")));
        let pattern = Regex::new(&format!(r"^\s*{}\s*$", words.join(r"\s+"))).unwrap();
        assert!(
            lines.any(|line| pattern.is_match(line)),
            "the page shows {line:?}, and the command printed:\n{printed}"
        );
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl, openssl and ip: tests/run"]
async fn it_leads_from_an_empty_folder_to_a_revocation_in_fifteen_commands() {
    let (page, folder) = (Page::read("docs/tutorial.md"), Folder::default());
    let commands = Vec::from_iter(page.blocks_in("sh"));
    assert!(commands.len() <= 15);
    for command in &commands {
        let outside_its_input = command.replace("\\\n", " ");
        let lines = outside_its_input.lines();
        assert!(lines.clone().count() == 1 || lines.last() == Some("END"), "this is several commands:\n{command}");
    }

    let steps = String::from_iter(commands.iter().map(|command| format!("{command}printf '{MARK}%s\\n' $?\n")));
    let mut shell = as_reader("unshare", &folder);
    // Whatever the page starts ends with the shell.
    shell.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "bash", "-c"]);
    let printed = run(shell.arg(format!("exec 2>&1; ip link set lo up\n{steps}"))).await.ok();

    let (mut rest, mut last) = (printed.as_str(), "");
    for block in &page.blocks {
        if block.language == "sh" {
            let (code, after);
            (last, after) = rest.split_once(MARK).unwrap();
            (code, rest) = after.split_once('\n').unwrap();
            // Only a refusal that the page shows may fail.
            assert!(code == "0" || last.contains("(Forbidden)"), "{}failed:\n{last}", block.text);
        } else {
            assert_shows(last, &block.text);
        }
    }
    assert!(page.block_with("Unauthorized").contains("You must be logged in"));
}
