//! Machines unlike the developer's: Alpine, and networks with only one family of addresses.

mod listening;
mod static_binary;

use crate::harness::{Folder, assert_contains, run, tool};

/// Runs the calling test again in user and network namespaces of its own. There it is root, has only loopback, and may
/// take any port and change any setting. Returns true in there, and false outside once that run has passed.
async fn is_in_own_network() -> bool {
    const INSIDE: &str = "IN_OWN_NETWORK";
    if std::env::var_os(INSIDE).is_some() {
        run(tool("ip").args(["link", "set", "lo", "up"])).await.ok();
        return true;
    }
    let (thread, scratch) = (std::thread::current(), Folder::default());
    let mut again = tool("unshare");
    again.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap());
    again.args(["--include-ignored", "--exact", thread.name().unwrap()]).env(INSIDE, "1").env("TMPDIR", scratch.root());
    again.envs(std::env::vars().filter(|(name, _)| name.starts_with("BREVET_")));
    // With no time limit, since the test inside has its own.
    let output = tokio::process::Command::from(again).output().await.unwrap();
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert_contains(&printed, "test result: ok. 1 passed");
    false
}

/// Compiles C into a shared library in the folder, and returns its path.
async fn shared_library(folder: &Folder, name: &str, source: &str) -> String {
    let (source, library) = (folder.write(&format!("{name}.c"), source), folder.path(name));
    run(tool("cc").args(["-shared", "-fPIC", "-nostdlib", "-o", &library, &source])).await.ok();
    library
}
