//! TLS for every command: one reader of certificates and keys, one verifier, and errors that name the cause and the fix.

mod authorities;
mod client;
mod identity;
mod leaf;
mod refusal;
mod server;

pub use self::{
    authorities::{Authorities, certificates},
    client::{Verify, client_config},
    identity::{Identity, chain, private_key},
    refusal::{Refusal, describe},
    server::{SharedTls, server_config, watch},
};
pub use crate::domain::certificates::pem_file::Purpose;
