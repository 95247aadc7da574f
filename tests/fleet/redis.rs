//! Redis behind a failover, as a cluster, and over TLS.

use serde_json::json;

use super::{outages::granted, start_replicas};
use crate::{
    harness::{Brevet, Ca, Idp, Link, Process, Redis, Relay, Setup, until},
    server::TARGET,
};

async fn replicas(idp: &Idp, port: u16) -> (Setup, [Brevet; 2]) {
    let setup = Setup::new(idp).set("rateLimit", json!({"perSubject": "3/h"}));
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let setup = setup.set("database", database).set("redis", format!("redis://127.0.0.1:{port}"));
    let replicas = start_replicas(&setup).await;
    (setup, replicas)
}

async fn until_shared([one, two]: &[Brevet; 2], idp: &Idp) {
    let is_shared = async || granted(&[one, two], idp, &format!("s{}", fastrand::u64(..)), TARGET).await == 3;
    until("a shared limit", is_shared).await;
}

#[tokio::test]
#[ignore = "needs Redis: tests/run"]
async fn limits_are_shared_again_after_a_failover_that_leaves_the_connection_open() {
    let (idp, old, new) = tokio::join!(Idp::start(), Redis::start(), Redis::start());
    let service = Relay::start(old.port).await;
    let (_setup, replicas) = replicas(&idp, service.port).await;
    until_shared(&replicas, &idp).await;

    old.command(&format!("REPLICAOF 127.0.0.1 {}", new.port)).await;
    assert_eq!(granted(&[&replicas[0], &replicas[1]], &idp, "meanwhile", TARGET).await, 6);
    service.lead_to(new.port);
    until_shared(&replicas, &idp).await;

    // The open connections now stay silent for ever.
    service.set(Link::Frozen);
    assert_eq!(granted(&[&replicas[0], &replicas[1]], &idp, "frozen", TARGET).await, 6);
    service.set(Link::Up);
    until_shared(&replicas, &idp).await;
}

#[tokio::test]
#[ignore = "needs Redis: tests/run"]
async fn a_cluster_is_named_and_each_replica_keeps_its_own_limits() {
    let (idp, near, far) = tokio::join!(Idp::start(), Redis::start_as_node(), Redis::start_as_node());
    near.command("CLUSTER ADDSLOTSRANGE 0 8191").await;
    far.command("CLUSTER ADDSLOTSRANGE 8192 16383").await;
    let bus = far.command("CONFIG GET cluster-port").await;
    near.command(&format!("CLUSTER MEET 127.0.0.1 {} {}", far.port, bus.lines().nth(1).unwrap())).await;
    until("the cluster", async || near.command("CLUSTER INFO").await.contains("cluster_state:ok")).await;
    let (_setup, [brevet, _]) = replicas(&idp, near.port).await;
    let ask = async || granted(&[&brevet], &idp, &format!("s{}", fastrand::u64(..)), TARGET).await;
    let moves = async || {
        let errors = near.command("INFO errorstats").await;
        errors.lines().find_map(|line| line.strip_prefix("errorstat_MOVED:count=")?.parse().ok()).unwrap_or(0)
    };
    let named = || brevet.process.stderr().split_once("it is a Redis Cluster").map(|(_, after)| after.to_owned());
    until("the cause", async || ask().await > 0 && named().is_some()).await;
    // Half of the keys are on this node, and they must not make Redis seem to be back.
    until("more attempts", async || ask().await == 3 && moves().await >= 6).await;
    assert!(!named().unwrap().contains("Redis is back"));
    assert_eq!(brevet.metric("brevet_redis_up").await, 0.0);
}

#[tokio::test]
#[ignore = "needs Redis: tests/run"]
async fn a_certificate_from_a_private_ca_is_refused_with_a_fix_that_works() {
    let (idp, ca) = (Idp::start().await, Ca::new("private"));
    let redis = Redis::start_with_tls(&ca.server()).await;
    let mut brevet = Setup::new(&idp).set("redis", redis.url().replace("redis:", "rediss:")).start().await;
    let jwt = idp.jwt(json!({}));
    until("the cause", async || {
        brevet.token(&jwt, TARGET).await;
        brevet.process.stderr().contains("is not from a trusted CA: name the right CA's file (SSL_CERT_FILE)")
    })
    .await;

    brevet.process.kill();
    let ca_file = brevet.setup.folder.write("redis.crt", &ca.cert_pem);
    brevet.process = Process::spawn(brevet.setup.command(&["serve"]).env("SSL_CERT_FILE", ca_file));
    brevet.wait_ready().await;
    until("Redis to answer", async || {
        brevet.token(&jwt, TARGET).await;
        brevet.metric("brevet_redis_up").await == 1.0
    })
    .await;
}
