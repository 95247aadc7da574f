//! `brevet cert`: requests a certificate through the Kubernetes CSR API, and renews it.

pub mod bundle;
pub mod call;
pub mod der;
mod filing;
pub mod folder;
pub mod names;
pub mod order;
pub mod renewer;
