//! Which files `include` reads, and in which order.

use std::{fs, os::unix::fs::symlink};

use serde_json::Value;

use super::{MAIN, explain, folder_with, on, push};
use crate::harness::{Folder, assert_contains};

fn including(patterns: &str, files: &[(&str, &str)]) -> Folder {
    let folder = folder_with(files);
    folder.write("brevet.yaml", MAIN.replace("members/*.yaml", patterns));
    folder
}

fn rule(name: &str) -> String {
    format!("rules: [{{name: {name}, trust: corp, targets: [a/b], when: false}}]")
}

#[tokio::test]
async fn files_come_once_each_after_the_main_one_in_the_order_of_their_names() {
    let files = ["z.yaml", "teams/b/rules.yaml", "teams/a/rules.yaml", "members/2.yaml", "members/10.yaml"];
    let folder = including(r#""*.yaml", teams/*/rules.yaml, members/*.yaml, ./members/2.yaml"#, &[]);
    for name in files {
        folder.write(name, rule(&name.replace('/', "-")));
    }
    folder.write("teams/c/other.yaml", "not included");
    folder.write("teams/README", "not a folder");
    symlink("2.yaml", folder.path("members/3.yaml")).unwrap();
    let walk = explain(&folder, "corp", "ci", "a/b").await;
    let order: Vec<&Value> = walk["rules"].as_array().unwrap().iter().map(|step| &step["rule"]).collect();
    let names = ["admins", "members-10.yaml", "members-2.yaml", "teams-a-rules.yaml", "teams-b-rules.yaml", "z.yaml"];
    assert_eq!(order, names);
}

#[tokio::test]
async fn empty_and_hidden_files_and_missing_folders_add_nothing() {
    let member = format!("\u{feff}---\r\n{}", push("a").replace('\n', "\r\n"));
    let folder = including(
        "members/*, missing/*.yaml, empty/*.yaml",
        &[
            ("members/a.yaml", &member),
            ("members/empty.yaml", ""),
            ("members/comments.yaml", "# members:\n#   - {name: b, mode: push}\n"),
            ("members/document.yaml", "---\n"),
            ("members/nothing.yaml", "members:\n#  - {name: b, mode: push}\n"),
            ("members/.a.yaml.swp", "not YAML: ["),
            ("members/a.yaml~", "not YAML: ["),
            ("members/#a.yaml#", "not YAML: ["),
            ("members/old/a.yaml", "not YAML: ["),
        ],
    );
    fs::create_dir(folder.path("empty")).unwrap();
    assert_eq!(on(&folder, &["check"]).await.ok(), "ok: trusts 2, rules 2, clusters 2, tests passed 0\n");
}

#[tokio::test]
async fn what_cannot_be_read_is_never_left_out_in_silence() {
    for (pattern, words) in [
        ("missing.yaml", "missing.yaml': No such file"),
        ("members", "it is a folder"),
        ("''", "it is empty"),
        ("members/a.yaml/*.yaml", "cannot read the folder"),
        // Permissions would not stop root, which may be who runs this test.
        ("loop/*.yaml", "cannot read the folder"),
        ("dangling/*.yaml", "dangling/a.yaml': No such file"),
        ("pipes/*.yaml", "pipes/a.yaml' is not a regular file"),
        ("members/**/*.yaml", "the only wildcard is *"),
        ("'members/*.{yaml,yml}'", "the only wildcard is *"),
    ] {
        let folder = including(pattern, &[("members/a.yaml", ""), ("dangling/b.yaml", ""), ("pipes/b.yaml", "")]);
        symlink("loop", folder.path("loop")).unwrap();
        symlink("gone", folder.path("dangling/a.yaml")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("pipes/a.yaml"), rustix::fs::Mode::RUSR).unwrap();
        let error = on(&folder, &["check"]).await.failed();
        assert_contains(&error, "brevet.yaml': line 2: include: ");
        assert_contains(&error, words);
    }
}

#[tokio::test]
async fn the_number_and_the_size_of_the_files_are_bounded() {
    let folder = folder_with(&[("members/a.yaml", ""), ("members/b.yaml", "")]);
    for name in ["members/a.yaml", "members/b.yaml"] {
        fs::File::create(folder.path(name)).unwrap().set_len(33 << 20).unwrap();
    }
    assert_contains(&on(&folder, &["check"]).await.failed(), "b.yaml', the included files are over 64 MiB");
    for number in 0..19_999 {
        fs::hard_link(folder.path("brevet.yaml"), folder.path(&format!("members/{number}.yaml"))).unwrap();
    }
    assert_contains(&on(&folder, &["check"]).await.failed(), "over 20000 files match");
}

#[tokio::test]
async fn a_volume_that_the_kubelet_is_updating_is_read_as_its_new_version() {
    let folder = folder_with(&[("members/..2/kept.yaml", &push("kept")), ("members/..2/added.yaml", &push("added"))]);
    // The kubelet has swapped `..data`, and has yet to link the added file and to unlink the removed one.
    symlink("..2", folder.path("members/..data")).unwrap();
    for name in ["kept.yaml", "removed.yaml"] {
        symlink(format!("..data/{name}"), folder.path(&format!("members/{name}"))).unwrap();
    }
    assert_contains(&on(&folder, &["check"]).await.ok(), "clusters 3");
    folder.write("members/..2/added.yaml", push("Added"));
    assert_contains(&on(&folder, &["check"]).await.failed(), "/members/added.yaml': line 2");
}
