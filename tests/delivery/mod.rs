//! Getting tokens to where they are used: `brevet token`, `brevet credential` and `brevet projector`.

mod credential;
mod github;
mod karmada;
mod projector;
mod races;
pub mod secrets;
mod sources;
mod token;
mod watch;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Brevet, Folder, Idp, Setup, brevet};

/// A server, and a folder with a company JWT for `team-a/deployer` in the file `jwt`.
struct Desk {
    idp: Idp,
    server: Brevet,
    folder: Folder,
}

impl Desk {
    async fn new() -> Self {
        Self::with(|setup| setup).await
    }

    async fn with(change: impl FnOnce(Setup) -> Setup) -> Self {
        let (idp, folder) = (Idp::start().await, Folder::default());
        folder.write("jwt", idp.jwt(json!({})) + "\r\n");
        Self { server: change(Setup::new(&idp)).start().await, idp, folder }
    }

    /// `brevet <verb>` in the folder, for `team-a/deployer`, with these flags besides.
    fn command(&self, verb: &str, flags: &[&str]) -> Command {
        let mut command = brevet();
        command.args([verb, "--server", &self.server.url, "--ca-file", &self.server.ca_file()]);
        command.args(["--target", "team-a/deployer"]).args(flags).current_dir(self.folder.root());
        command
    }

    async fn works(&self, token: &str) -> bool {
        self.server.accepts("karmada", token.trim()).await
    }

    async fn revoke(&self, body: Value) {
        self.server.revoke(&self.server.admin_token(&self.idp).await, body).await;
    }
}
