//! The chart, the karmada-operator example, `setup` and `doctor`.

mod chart;
mod fleet;
mod karmada;
mod kubelet;
mod lifecycle;
mod monitoring;
mod rendering;
mod sidecar;
mod wiring;
