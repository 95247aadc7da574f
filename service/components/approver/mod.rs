//! `brevet approver`: approves, denies and signs CertificateSigningRequests by rule.
//!
//! The decision ([`decision`], [`rule`]) and the signing ([`authority`]) have no socket and no clock.

pub mod authority;
pub mod config;
pub mod controller;
pub mod decision;
mod metrics;
mod object;
mod reload;
pub mod rule;
mod steps;

pub use config::recognises;
