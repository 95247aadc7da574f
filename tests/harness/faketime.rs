//! A wall clock of its own for a child process, by libfaketime. The machine's clock is never touched.

use std::{fs, path::Path};

use super::{Process, tool};

/// The variables that load a library of libfaketime, with these settings.
///
/// The `faketime` program would stand between the test and the process, and a kill would leave the process running.
pub fn environment<const N: usize>(
    library: &str,
    settings: [(&'static str, String); N],
) -> Vec<(&'static str, String)> {
    let program = fs::canonicalize(tool("faketime").get_program()).unwrap();
    let prefix = program.parent().and_then(Path::parent).unwrap();
    let folders = [&format!("lib/{}-linux-gnu", std::env::consts::ARCH), "lib64", "lib"];
    let mut files = folders.into_iter().map(|folder| prefix.join(format!("{folder}/faketime/{library}.so.1")));
    let file = files.find(|file| file.is_file()).unwrap_or_else(|| panic!("no {library} under {prefix:?}"));
    let common = [
        ("LD_PRELOAD", file.to_str().unwrap().to_owned()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
        ("NO_FAKE_STAT", "1".to_owned()),
    ];
    common.into_iter().chain(settings).collect()
}

/// libfaketime removes these two files only if the process exits by itself.
pub fn remove_shared_memory(process: &Process) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        let _ = fs::remove_file(format!("/dev/shm/{name}_{}", process.id()));
    }
}
