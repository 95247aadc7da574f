//! The chart, the karmada-operator example, `setup` and `doctor`.

pub mod chart;
mod fleet;
mod including;
mod ingress;
mod init;
mod karmada;
mod kubelet;
mod lifecycle;
mod monitoring;
mod rendering;
mod sidecar;
mod wiring;
