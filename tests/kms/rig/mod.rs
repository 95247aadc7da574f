//! Each of the seal's back ends, set up for real, and `brevet kms` in front of it. The benchmark uses this too.

// Each of the two programs uses a part of it.
#![allow(dead_code)]

pub mod hsm;
pub mod plugin;
pub mod vault;

use std::{fs, process::Command};

use base64::prelude::*;
use serde_json::{Value, json};

pub use self::{hsm::Hsm, plugin::Plugin, vault::Vault};
use crate::harness::{Folder, brevet};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Vault,
    Hsm,
    /// Another `brevet kms`, on a key file.
    Plugin,
}

pub struct BackEnd {
    pub holder: Holder,
    pub folder: Folder,
    keys: usize,
}

/// What holds the keys.
pub enum Holder {
    File,
    Vault(Box<Vault>),
    Hsm(Hsm),
    Plugin(Box<Plugin>),
}

impl BackEnd {
    pub async fn start(kind: Kind) -> Self {
        Self::with_key(kind, random_key()).await
    }

    /// Vault makes its own key.
    pub async fn with_key(kind: Kind, key: [u8; 32]) -> Self {
        let folder = Folder::default();
        folder.write("seal.key", BASE64_STANDARD.encode(key) + "\n");
        let holder = match kind {
            Kind::File => Holder::File,
            Kind::Vault => Holder::Vault(Box::new(Vault::start().await)),
            Kind::Hsm => Holder::Hsm(Hsm::with_key("key-1", key).await),
            Kind::Plugin => {
                Holder::Plugin(Box::new(Plugin::start(&folder.write("inner.yaml", "seal: {file: seal.key}")).await))
            }
        };
        let back_end = Self { holder, folder, keys: 1 };
        back_end.save();
        back_end
    }

    /// The value of `seal:`.
    pub fn seal(&self) -> Value {
        match &self.holder {
            Holder::File => json!({"file": self.folder.path("seal.key")}),
            Holder::Vault(vault) => vault.seal(json!({})),
            Holder::Hsm(hsm) => hsm.seal((1..=self.keys).rev().map(|n| format!("key-{n}")).collect()),
            Holder::Plugin(inner) => json!({"kmsPlugin": {"socket": format!("unix://{}", inner.socket)}}),
        }
    }

    /// The path of a file that is that one block.
    pub fn config(&self) -> String {
        self.folder.path("kms.yaml")
    }

    /// Gives a command the environment that the back end's library needs.
    pub fn equip(&self, mut command: Command) -> Command {
        if let Holder::Hsm(hsm) = &self.holder {
            command.env("SOFTHSM2_CONF", hsm.folder.path("softhsm2.conf"));
        }
        command
    }

    /// A plugin on a socket of its own, once it works.
    pub async fn plugin(&self) -> Plugin {
        let mut plugin = Plugin::spawn(self.equip(brevet()), &self.config(), &[]);
        plugin.wait_ready().await;
        plugin
    }

    /// Makes a new key the newest, as the manual says to.
    pub async fn rotate(&mut self) {
        self.keys += 1;
        match &self.holder {
            Holder::File | Holder::Plugin(_) => {
                let keys = format!("{}\n{}", BASE64_STANDARD.encode(random_key()), self.folder.read("seal.key"));
                self.folder.write("seal.key", keys);
            }
            Holder::Vault(vault) => drop(vault.write("transit/keys/brevet/rotate", json!({})).await),
            Holder::Hsm(hsm) => hsm.add_key(&format!("key-{}", self.keys), random_key()).await,
        }
        self.save();
    }

    /// Gives up every key but the newest.
    pub async fn retire_old_keys(&self) {
        match &self.holder {
            Holder::File | Holder::Plugin(_) => {
                self.folder.write("seal.key", self.folder.read("seal.key").lines().next().unwrap());
            }
            Holder::Vault(vault) => {
                vault.write("transit/keys/brevet/config", json!({"min_decryption_version": self.keys})).await;
            }
            Holder::Hsm(hsm) => {
                let seal = hsm.seal(vec![format!("key-{}", self.keys)]);
                self.folder.write("kms.yaml", json!({"seal": seal}).to_string());
            }
        }
    }

    pub async fn restore_old_keys(&self, key_file: &str) {
        self.folder.write("seal.key", key_file);
        if let Holder::Vault(vault) = &self.holder {
            vault.write("transit/keys/brevet/config", json!({"min_decryption_version": 1})).await;
        }
        self.save();
    }

    pub fn go_away(&mut self) {
        match &mut self.holder {
            Holder::File => fs::rename(self.folder.path("seal.key"), self.folder.path("away")).unwrap(),
            Holder::Vault(vault) => vault.process.kill(),
            Holder::Hsm(hsm) => hsm.unplug(),
            Holder::Plugin(inner) => inner.process.kill(),
        }
    }

    pub async fn come_back(&mut self) {
        match &mut self.holder {
            Holder::File => fs::rename(self.folder.path("away"), self.folder.path("seal.key")).unwrap(),
            Holder::Vault(vault) => vault.restart().await,
            Holder::Hsm(hsm) => hsm.plug_in(),
            Holder::Plugin(inner) => inner.restart().await,
        }
    }

    fn save(&self) {
        self.folder.write("kms.yaml", json!({"seal": self.seal()}).to_string());
    }
}

pub fn random_key() -> [u8; 32] {
    std::array::from_fn(|_| fastrand::u8(..))
}
