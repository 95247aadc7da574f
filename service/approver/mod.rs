//! `brevet approver`: approves, denies and signs CertificateSigningRequests by rule.
//!
//! The decision ([`decision`], [`rule`], [`request`]) and the signing ([`authority`]) have no socket and no clock.

pub mod authority;
pub mod config;
pub mod controller;
pub mod decision;
mod key;
mod metrics;
mod object;
pub mod refusal;
mod reload;
pub mod request;
pub mod rule;
mod steps;

pub use config::recognises;
