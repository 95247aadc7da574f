//! A SoftHSM token in a folder of its own.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Folder, run, tool};

pub const PIN: &str = "right-pin-4711";

pub struct Hsm {
    pub folder: Folder,
}

impl Hsm {
    pub async fn with_key(label: &str, key: [u8; 32]) -> Self {
        let hsm = Self { folder: Folder::default() };
        fs::create_dir(hsm.folder.path("tokens")).unwrap();
        hsm.folder.write("softhsm2.conf", format!("directories.tokendir = {}\n", hsm.folder.path("tokens")));
        hsm.folder.write("pin", format!("{PIN}\r\n"));
        hsm.util(&["--init-token", "--free", "--label", "brevet", "--so-pin", "officer"]).await;
        hsm.add_key(label, key).await;
        hsm
    }

    pub fn seal(&self, keys: Vec<String>) -> Value {
        let module = std::env::var("SOFTHSM2_MODULE").expect("SOFTHSM2_MODULE is not set: tests/run sets it");
        json!({"pkcs11": {"module": module, "token": "brevet", "pinFile": self.folder.path("pin"), "keys": keys}})
    }

    pub async fn add_key(&self, label: &str, key: [u8; 32]) {
        // softhsm2-util reads the key as a line of text, and would cut it short at either byte.
        let key = key.map(|byte| if matches!(byte, 0 | b'\n') { b'x' } else { byte });
        let (file, id) = (self.folder.write("import", key), format!("{:08x}", fastrand::u32(..)));
        self.util(&["--import", &file, "--aes", "--token", "brevet", "--label", label, "--id", &id]).await;
        fs::remove_file(file).unwrap();
    }

    /// The token vanishes under its open sessions.
    pub fn unplug(&self) {
        fs::rename(self.folder.path("tokens"), self.folder.path("away")).unwrap();
        fs::create_dir(self.folder.path("tokens")).unwrap();
    }

    pub fn plug_in(&self) {
        fs::rename(self.folder.path("away"), self.folder.path("tokens")).unwrap();
    }

    async fn util(&self, arguments: &[&str]) {
        let mut command = tool("softhsm2-util");
        command.env("SOFTHSM2_CONF", self.folder.path("softhsm2.conf"));
        command.args(["--module", &std::env::var("SOFTHSM2_MODULE").unwrap(), "--pin", PIN]);
        run(command.args(arguments)).await.ok();
    }
}
