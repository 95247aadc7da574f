//! Real components on loopback, for the tests and the benchmarks. Whatever is started here ends when it is dropped.

// Two programs share this module, and each uses a part of it.
#![allow(dead_code, unused_imports)]

pub mod apiserver;
pub mod brevet;
pub mod faketime;
pub mod follower;
pub mod idp;
pub mod members;
pub mod pki;
pub mod postgres;
pub mod process;
pub mod runner;
pub mod wire;

use std::time::{Duration, Instant};

pub use self::{
    apiserver::{Apiserver, Etcd},
    brevet::{Answer, Brevet, Setup},
    idp::Idp,
    pki::Ca,
    postgres::Postgres,
    process::{Folder, Output, Process, brevet, free_port, run, tool},
    wire::{Link, Redis, Relay},
};

/// Generous, because it bounds only how long a failure takes to show.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks until the answer is `Some`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
}

/// Asks until the answer is true.
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// An HTTP client that trusts this CA alone, or none.
pub fn http_client(ca_pem: Option<&str>) -> reqwest::ClientBuilder {
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(roots)
        .timeout(PATIENCE)
        .pool_idle_timeout(Duration::from_secs(5))
}

/// The claims of a JWT, unchecked.
pub fn claims_of(jwt: &str) -> serde_json::Value {
    jwt_part(jwt, 1)
}

pub fn header_of(jwt: &str) -> serde_json::Value {
    jwt_part(jwt, 0)
}

fn jwt_part(jwt: &str, index: usize) -> serde_json::Value {
    use base64::prelude::*;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(index).unwrap()).unwrap()).unwrap()
}

/// The value of a Prometheus series, written as it is exposed: `brevet_x_total{result="ok"}`.
pub fn metric(exposition: &str, series: &str) -> Option<f64> {
    exposition.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?} in:\n{text}");
}
