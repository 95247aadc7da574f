//! The authorization and admission webhooks.

mod agents;
mod apiserver;
mod explain;
mod protocol;
pub mod rig;
mod tenants;
pub mod works;
