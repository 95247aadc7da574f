//! Brevet's source. It is a library only so that it can be tested; there is no public API.
//!
//! Imports point one way: `cli`, then the servers and controllers, then `store`, `issuers` and `keys`, then the pure
//! core (`targets`, `tokens`, `policy`, `revocation`, `agents`), which has no sockets, SQL or clock.

pub mod agents;
pub mod approver;
pub mod cert;
pub mod cli;
pub mod client;
pub mod config;
pub mod doctor;
pub mod gate;
pub mod issuers;
pub mod keys;
pub mod kms;
pub mod net;
pub mod observe;
pub mod policy;
pub mod projector;
pub mod revocation;
pub mod routes;
pub mod seal;
pub mod server;
pub mod setup;
pub mod store;
pub mod support;
pub mod targets;
pub mod tokens;
