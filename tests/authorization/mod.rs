//! The authorization and admission webhooks.

mod agents;
mod apiserver;
mod explain;
mod protocol;
mod rig;
mod tenants;
