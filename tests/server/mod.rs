//! One server: exchange, review, revocation and the commands around them.

mod admin;
mod apiservers;
mod audit;
mod commands;
mod config;
mod confining;
mod exchange;
mod fetching;
mod issuers;
mod limits;
mod openapi;
mod refusals;
mod standards;
mod stores;
mod webhook;

use serde_json::{Value, json};

use crate::harness::{Brevet, Idp, Setup};

/// A server on the default config with these changes, and its IdP.
pub async fn start(change: impl FnOnce(Setup) -> Setup) -> (Idp, Brevet) {
    let idp = Idp::start().await;
    let brevet = change(Setup::new(&idp)).start().await;
    (idp, brevet)
}

pub const TARGET: &str = "team-a/deployer";

pub fn jti(token: &str) -> Value {
    crate::harness::claims_of(token)["jti"].take()
}

/// A subject, and the target that it asks for.
type Holder = (&'static str, &'static str);

/// Each revocation that names many tokens, with a holder whose token it must kill and a near one that it must spare.
pub fn revocations_of_groups() -> [(Value, Holder, Holder); 7] {
    [
        (json!({"trust": "corp", "subject": "s"}), ("s", "a/deployer"), ("s2", "a/deployer")),
        (json!({"username": "corp:u"}), ("u", "b/deployer"), ("u2", "b/deployer")),
        (json!({"target": "c/deployer"}), ("ci", "c/deployer@second"), ("ci", "c/other")),
        (json!({"namespace": "d"}), ("ci", "d/other"), ("ci", "d-d/other")),
        (json!({"username": "corp:v", "cluster": "second"}), ("v", "e/deployer@second"), ("v", "e/deployer")),
        (json!({"target": "f/deployer", "cluster": "karmada"}), ("ci", "f/deployer"), ("ci", "f/deployer@second")),
        (json!({"namespace": "g", "cluster": "second"}), ("ci", "g/deployer@second"), ("ci", "g/deployer")),
    ]
}
