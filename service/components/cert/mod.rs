//! `brevet cert`: requests a certificate through the Kubernetes CSR API, and renews it.

mod filing;
pub mod folder;
pub mod renewer;
