//! From the start of `brevet cert` to its files on disk: one request at a time, and then many at once.

#[allow(dead_code)]
#[path = "../tests/certificates/cluster.rs"]
mod cluster;
#[path = "../tests/certificates/pair.rs"]
mod pair;

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use self::cluster::{BUILT_IN, Cluster, OWN, Rules};
use crate::{
    harness::{Folder, PATIENCE, Process},
    latency::Latencies,
};

#[derive(clap::Args)]
pub struct Args {
    /// Requests made one after another, for each signer
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    requests: u32,
    /// Processes started at once
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=2000))]
    burst: u32,
}

pub async fn run(args: Args) {
    let (cluster, rules) = (Cluster::start(&[]).await, Rules::default());
    let (approver, built_in_signer) = (cluster.approver(&rules).await, cluster.built_in_signer());

    for (signer, ca) in [(OWN, &rules.ca), (BUILT_IN, &cluster.apiserver.ca)] {
        // Unmeasured: kube-controller-manager may still be starting.
        request(&cluster, signer, 0).await;
        let mut latencies = Latencies::default();
        for number in 0..args.requests {
            let (time, out) = request(&cluster, signer, number).await;
            verify(&out, number, &ca.cert_pem);
            latencies.record(time);
        }
        let (median, p99) = (latencies.percentile(50.0), latencies.percentile(99.0));
        println!(
            "{signer}, {} in turn: p50 {median:.0} ms, p99 {p99:.0} ms (target: p99 under 1000 ms)",
            args.requests
        );
    }
    drop(built_in_signer);

    let processes = [&approver.process, &cluster.apiserver.process, &cluster.apiserver.etcd.process];
    let (started, before) = (Instant::now(), processes.map(Process::cpu_seconds));
    let served = join_all((0..args.burst).map(|number| request(&cluster, OWN, number))).await;
    let elapsed = started.elapsed().as_secs_f64();
    served.iter().zip(0..).for_each(|((_, out), number)| verify(out, number, &rules.ca.cert_pem));
    println!("{OWN}, {} at once: all served in {elapsed:.1} s (target: 500 within 30 s)", args.burst);
    let [own, apiserver, etcd] = [0, 1, 2].map(|index| processes[index].cpu_seconds() - before[index]);
    println!("CPU for those: approver {own:.2} s, apiserver {apiserver:.2} s, etcd {etcd:.2} s");
    println!("the approver's memory: {:.0} MiB at most", approver.process.memory_mib("VmHWM"));
}

async fn request(cluster: &Cluster, signer: &str, number: u32) -> (Duration, Folder) {
    let out = Folder::default();
    let mut command = cluster.cert(&out, &format!("--signer {signer} --usage client --common-name app-{number}"));
    // To a file, since a pipe for each process would pass the usual limit on open files.
    command.stderr(std::fs::File::create(out.path("log")).unwrap());
    let started = Instant::now();
    let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let status = tokio::time::timeout(PATIENCE, child.wait()).await;
    assert!(status.is_ok_and(|status| status.unwrap().success()), "{}", out.read("log"));
    (started.elapsed(), out)
}

fn verify(out: &Folder, number: u32, ca_pem: &str) {
    let written = pair::read(out);
    assert!(pair::matches(&written) && pair::is_issued_by(&written.cert_pem, ca_pem));
    assert_eq!(pair::inspect(&written.cert_pem, |it| it.subject().to_string()), format!("CN=app-{number}"));
}
