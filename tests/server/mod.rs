//! One server: exchange, review, revocation and the commands around them.

mod admin;
mod apiservers;
mod audit;
mod commands;
mod config;
mod exchange;
mod issuers;
mod limits;
mod refusals;
mod standards;
mod stores;
mod webhook;

use crate::harness::{Brevet, Idp, Setup};

/// A server on the default config with these changes, and its IdP.
pub async fn start(change: impl FnOnce(Setup) -> Setup) -> (Idp, Brevet) {
    let idp = Idp::start().await;
    let brevet = change(Setup::new(&idp)).start().await;
    (idp, brevet)
}

pub const TARGET: &str = "team-a/deployer";

pub fn jti(token: &str) -> serde_json::Value {
    crate::harness::claims_of(token)["jti"].take()
}
