//! Brevet's source. It is a library only so that it can be tested; there is no public API.
//!
//! Imports point one way: `cli`, then the servers and controllers, then `store`, `issuers` and `keys`, then the pure
//! core (`targets`, `tokens`, `policy`, `revocation`, `agents`), which has no sockets, SQL or clock.

mod agents;
mod approver;
pub mod cert;
pub mod cli;
mod client;
mod config;
mod doctor;
mod gate;
mod issuers;
mod keys;
mod kms;
pub mod net;
mod observe;
mod policy;
mod projector;
mod revocation;
mod routes;
pub mod seal;
mod server;
mod setup;
mod store;
pub mod support;
mod targets;
mod tokens;
