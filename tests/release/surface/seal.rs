//! `brevet seal`, `brevet admin-token` and `brevet kms`. The plugin's caller here is Brevet's own `kmsPlugin` seal.

use base64::prelude::*;
use serde_json::json;

use super::{Build, Facts};
use crate::harness::{Folder, Idp, Process, Setup, free_port, run};

pub async fn observe(build: Build) -> Facts {
    let (mut facts, folder) = (Facts::default(), Folder::default());
    let mut setup = Setup::new(&Idp::start().await).run_by(build.program()).start().await.setup;
    let (socket, ops) = (folder.path("kms.sock"), format!("127.0.0.1:{}", free_port()));
    let config = folder.write("kms.yaml", json!({"seal": {"file": "kms.key"}}).to_string());
    let start_plugin = |key: u8| {
        folder.write("kms.key", BASE64_STANDARD.encode([key; 32]));
        Process::spawn(build.command().args(["kms", "--socket", &socket, "--config", &config, "--ops-listen", &ops]))
    };
    let plugin = start_plugin(1);
    facts.operations("kms", &ops).await;

    let seal = json!({"kmsPlugin": {"socket": socket}});
    let to = folder.write("to.yaml", json!({"seal": seal}).to_string());
    facts.audit(&run(&mut setup.command(&["seal", "add", "--to", &to])).await.stderr);
    setup = setup.set("seal", seal);
    for words in [&["seal", "prune"][..], &["admin-token"]] {
        facts.audit(&run(&mut setup.command(words)).await.stderr);
    }
    let listed = run(&mut setup.command(&["seal", "list", "-o", "json"])).await.ok();
    facts.json("output seal list", &serde_json::from_str(&listed).unwrap());
    facts.audit(&super::stop(plugin).await);

    // With another key, the plugin refuses to decrypt.
    let plugin = start_plugin(2);
    facts.operations("kms", &ops).await;
    run(&mut setup.command(&["admin-token"])).await.failed();
    facts.audit(&super::stop(plugin).await);
    facts
}
