//! One replica and thousands of followers. Each is the product's own reader on its own TLS connection, and keeps nothing.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use brevet::{
    client::{
        CallerArgs, Upstream,
        feed::{Confirmation, Reader, Replica},
    },
    domain::{
        feed::{FeedKeys, Kind, View},
        revocation::{Change, Index},
    },
};
use clap::Parser;
use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::time::sleep;

use super::row;
use crate::{
    harness::{Brevet, Idp, Postgres, Setup, until},
    latency::Latencies,
};

/// Long enough for each follower to ask again twice.
const IDLE: Duration = Duration::from_secs(45);
const IN_THE_LOG: usize = 200;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    caller: CallerArgs,
}

#[derive(Default)]
struct Simulated {
    /// The position of the last change, and when it came.
    changed: Cell<Option<(i64, Instant)>>,
    heard: Cell<Option<Instant>>,
    failures: Cell<usize>,
}

pub async fn run(count: usize, revocations: u32) {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let setup = Setup::new(&idp).set("database", postgres.url());
    let setup =
        (0..count).fold(setup, |setup, number| setup.with("clusters", json!({"name": format!("member-{number}")})));
    let mut server = setup.with_followers().start().await;
    let admin = server.admin_token(&idp).await;
    for number in 0..IN_THE_LOG {
        server.revoke(&admin, json!({"namespace": format!("old-{number}")})).await;
    }

    let Flags { caller } = Flags::parse_from(["", "--caller-token-file", &server.follower_token_file()]);
    let reader = |number: usize| {
        let upstream =
            Upstream::new(&server.url, Some(server.ca_file().into()), format!("member-{number}"), caller.clone());
        (Reader::new(&upstream.unwrap(), None, Kind::Webhooks, None).unwrap().unwrap(), Simulated::default())
    };
    let (readers, followers): (Vec<_>, Vec<_>) = (0..count).map(reader).unzip();
    let mut following: FuturesUnordered<_> =
        readers.iter().zip(&followers).map(|(reader, one)| reader.follow(one)).collect();
    println!("one replica on Postgres, with {count} followers and {IN_THE_LOG} revocations in its log");
    tokio::select! {
        () = measure(&mut server, &admin, &followers, revocations) => {}
        _ = following.next() => panic!("a reader has ended"),
    }
}

async fn measure(server: &mut Brevet, admin: &str, followers: &[Simulated], revocations: u32) {
    let all_heard_since = async |start: Instant| {
        until("every follower", async || followers.iter().all(|one| one.heard.get() > Some(start))).await;
        start.elapsed().as_secs_f64()
    };
    let failures = || followers.iter().map(|one| one.failures.get()).sum::<usize>();
    row("all started at once, until the last has the log", all_heard_since(Instant::now()).await, "s", None);

    sleep(Duration::from_secs(5)).await;
    let (cpu, failed) = (server.process.cpu_seconds(), failures());
    sleep(IDLE).await;
    row("idle", (server.process.cpu_seconds() - cpu) / IDLE.as_secs_f64(), "cores", Some(0.25));
    row("resident memory", server.process.memory_mib("VmRSS"), "MiB", None);

    let (mut delays, cpu) = (Latencies::default(), server.process.cpu_seconds());
    for number in 0..revocations {
        sleep(Duration::from_millis(fastrand::u64(500..1000))).await;
        let asked = Instant::now();
        let id = server.revoke(admin, json!({"namespace": format!("leaked-{number}")})).await["id"].as_i64().unwrap();
        let arrival = |one: &Simulated| one.changed.get().filter(|(position, _)| *position >= id).map(|(_, at)| at);
        until("the revocation", async || followers.iter().all(|one| arrival(one).is_some())).await;
        followers.iter().filter_map(arrival).for_each(|at| delays.record(at - asked));
    }
    row("from a revocation's request to a follower, p50", delays.percentile(50.0), "ms", None);
    row("p99", delays.percentile(99.0), "ms", Some(500.0));
    row("slowest", delays.percentile(100.0), "ms", None);
    row(
        "CPU for each, with the idle work beside it",
        (server.process.cpu_seconds() - cpu) / f64::from(revocations),
        "s",
        None,
    );
    row("feeds that broke in all that time", (failures() - failed) as f64, "", None);
    row("peak memory", server.process.memory_mib("VmHWM"), "MiB", Some(400.0));

    let killed = Instant::now();
    server.restart().await;
    // No heartbeat of the old process can be this late.
    all_heard_since(killed + Duration::from_millis(50)).await;
    row("from kill -9 until all have reconnected", killed.elapsed().as_secs_f64(), "s", Some(30.0));
    row("peak memory of that start", server.process.memory_mib("VmHWM"), "MiB", Some(400.0));
}

impl Replica for Simulated {
    fn set_view(&self, _: &str, view: Option<&View>) -> anyhow::Result<()> {
        anyhow::ensure!(view.is_some(), "its cluster is gone");
        Ok(())
    }

    fn set_keys(&self, keys: &FeedKeys) {
        assert!(!keys.keys.is_empty());
    }

    fn apply(&self, changes: &[Change], position: i64) {
        if !changes.is_empty() {
            self.changed.set(Some((position, Instant::now())));
        }
    }

    fn confirm(&self, whole: Option<Index>, confirmation: &Confirmation) {
        assert!(whole.is_none_or(|log| log.size() >= IN_THE_LOG));
        self.heard.set(Some(confirmation.heard));
    }

    fn fail(&self, _: &str) {
        self.failures.set(self.failures.get() + 1);
    }

    async fn doubt(&self) {
        std::future::pending().await
    }
}
