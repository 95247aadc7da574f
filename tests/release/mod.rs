//! Holds this build to what was released: its stored data, its surface, and working beside it.
//!
//! `recorded/<version>/` holds what each release wrote and showed. Never edit those files. For a new release, put its
//! commit in `tests/released`, extend the scenarios to what it added, and run
//! `BREVET_RECORD_RELEASE=1 tests/run release::`. That writes the files that its folder lacks.

mod audiences;
mod clients;
mod replicas;
mod stores;
mod surface;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use serde_json::Value;

use crate::harness::{Answer, Brevet, brevet, process, run};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

pub static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = PathBuf::from(std::env::var_os("BREVET_RELEASED").unwrap_or_default());
    assert!(path.is_file(), "no released binary: use tests/run, or set BREVET_RELEASED=$(tests/released)");
    let is_a_copy = fs::read(&path).unwrap() == fs::read(Build::Current.program()).unwrap();
    assert!(!is_a_copy, "{path:?} is the binary under test, and comparing the two would prove nothing");
    path
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    Released,
    /// The one under test.
    Current,
}

impl Build {
    fn program(self) -> PathBuf {
        match self {
            Self::Current => brevet().get_program().into(),
            Self::Released => RELEASED.clone(),
        }
    }

    fn command(self) -> Command {
        process::command(&self.program())
    }

    /// A client command that talks to this server. The words are split at spaces.
    fn client(self, server: &Brevet, words: &str) -> Command {
        let mut command = self.command();
        command.args(words.split(' ')).args(["--server", &server.url, "--ca-file", &server.ca_file()]);
        command.current_dir(server.setup.folder.root());
        command
    }

    async fn version(self) -> String {
        run(self.command().arg("--version")).await.ok().split_whitespace().nth(1).unwrap().to_owned()
    }

    /// A file that ships with this build, such as a schema.
    async fn file(self, name: &str) -> String {
        if self == Self::Current {
            return fs::read_to_string(Path::new(CHECKOUT).join(name)).unwrap();
        }
        let commit = run(Command::new(format!("{CHECKOUT}/tests/released")).arg("--commit")).await.ok();
        run(Command::new("git").args(["-C", CHECKOUT, "show", &format!("{}:{name}", commit.trim())])).await.ok()
    }
}

/// The folder of each release.
fn releases() -> Vec<PathBuf> {
    let folders = fs::read_dir(format!("{CHECKOUT}/tests/release/recorded")).unwrap();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "no release is recorded");
    folders
}

/// Where to write this file of the latest release, if recording was asked for and the file is not there yet.
async fn path_to_record(name: &str) -> Option<PathBuf> {
    std::env::var_os("BREVET_RECORD_RELEASE")?;
    let folder = Path::new(CHECKOUT).join("tests/release/recorded").join(Build::Released.version().await);
    fs::create_dir_all(&folder).unwrap();
    Some(folder.join(name)).filter(|path| !path.exists())
}

/// One request to the admin API.
async fn admin(server: &Brevet, token: &str, method: &str, route: &str, body: Option<Value>) -> Answer {
    let request = server.http.request(method.parse().unwrap(), format!("{}/admin/v1{route}", server.url));
    Answer::to(if let Some(body) = body { request.json(&body) } else { request }.bearer_auth(token)).await
}
