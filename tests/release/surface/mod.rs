//! Every name that a release showed to its users still exists.
//!
//! Each test observes a build and writes what it sees as lines of text, one fact a line. The same code recorded the
//! release's lines. A line that only this build has is an addition, and passes. A recorded line that it lacks fails.

mod cli;
mod cluster;
mod facts;
mod outputs;
mod schemas;
mod seal;
mod server;

use std::fs;

use self::facts::Facts;
use super::{Build, path_to_record, releases};
use crate::harness::{Process, process::Signal};

#[tokio::test]
async fn every_command_and_flag_remains() {
    assert_remains("commands.txt", cli::observe).await;
}

#[tokio::test]
async fn every_config_key_remains() {
    assert_remains("config.txt", schemas::observe_configs).await;
}

#[tokio::test]
async fn every_chart_value_remains() {
    assert_remains("chart.txt", schemas::observe_chart).await;
}

#[tokio::test]
async fn every_route_remains_with_its_documented_fields() {
    assert_remains("routes.txt", schemas::observe_routes).await;
}

#[tokio::test]
async fn the_servers_answers_metrics_and_audit_events_remain() {
    assert_remains("server.txt", server::observe).await;
}

#[tokio::test]
async fn the_metrics_and_audit_events_of_the_seal_and_the_kms_plugin_remain() {
    assert_remains("seal.txt", seal::observe).await;
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Redis: tests/run"]
async fn the_metrics_and_audit_events_of_the_commands_that_work_on_a_cluster_remain() {
    assert_remains("cluster.txt", cluster::observe).await;
}

async fn assert_remains(file: &str, observe: impl AsyncFn(Build) -> Facts) {
    if let Some(path) = path_to_record(file).await {
        fs::write(path, observe(Build::Released).await.to_string()).unwrap();
    }
    let facts = observe(Build::Current).await;
    for path in releases().iter().map(|release| release.join(file)) {
        let recorded = fs::read_to_string(&path).unwrap();
        assert!(!recorded.is_empty(), "{path:?} is empty");
        let gone: Vec<_> = recorded.lines().filter(|line| !facts.has(line)).collect();
        assert!(gone.is_empty(), "this build lacks these lines of {path:?}:\n{}", gone.join("\n"));
    }
}

/// Stops a process in good order, so that it writes out its audit log, and returns that log.
async fn stop(mut process: Process) -> String {
    process.signal(Signal::TERM);
    process.exit().await;
    process.stdout()
}
