//! Brevet's rules, as plain functions and types. Nothing here does I/O or reads a clock: the time is an argument.

pub mod authorization;
pub mod certificates;
pub mod feed;
pub mod inventory;
pub mod json;
pub mod karmada;
pub mod placement;
pub mod policy;
pub mod revocation;
pub mod roles;
pub mod targets;
pub mod text;
pub mod time;
pub mod tokens;
