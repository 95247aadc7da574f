//! What the gate costs, and how soon it acts on a revocation, in front of a real apiserver.

#[path = "../tests/gate/kubelet.rs"]
mod kubelet;
#[path = "../tests/gate/rig.rs"]
pub mod rig;

use std::time::{Duration, Instant, SystemTime};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use reqwest::Version;
use serde_json::json;
use tokio::{io::AsyncReadExt, time::sleep};

use self::rig::{CONFIGMAPS, POD, Rig, client};
use crate::{
    harness::{Answer, Process, free_port, http_client, now, until},
    latency::Latencies,
};

#[derive(clap::Args)]
pub struct Args {
    /// Requests on each path
    #[arg(long, default_value_t = 1000)]
    requests: usize,
    /// Revocations, and expiries, whose delay is measured
    #[arg(long, default_value_t = 100)]
    revocations: usize,
    /// Watches open at once
    #[arg(long, default_value_t = 5000)]
    watches: usize,
    /// Readers that stop reading a log that floods
    #[arg(long, default_value_t = 20)]
    slow_readers: usize,
}

pub async fn run(args: Args) {
    let rig = Rig::start(&[]).await;
    added_latency(&rig, args.requests).await;
    revocation_delay(&rig, args.revocations).await;
    for version in [Version::HTTP_2, Version::HTTP_11] {
        slow_readers(&rig, args.slow_readers, version).await;
    }
    for version in [Version::HTTP_2, Version::HTTP_11] {
        many_watches(&rig, args.watches, version).await;
    }
}

fn show(what: &str, figure: f64, unit: &str) {
    println!("  {what:<44} {figure:>9.2} {unit}");
}

fn report(what: &str, figure: f64, unit: &str, limit: f64) {
    let verdict = crate::latency::verdict(figure < limit);
    println!("  {what:<44} {figure:>9.2} {unit:<4} target: under {limit} {unit}, {verdict}");
}

/// The paths take turns, so that they meet the same noise. The same Role lets each of them read the object.
async fn added_latency(rig: &Rig, requests: usize) {
    let (gate, token) = (rig.following_gate(&[]).await, rig.sts.token("ci").await);
    let (account, port) = (rig.service_account_token("team-a", "default").await, free_port());
    let mut kubectl = rig.apiserver.kubectl_command(&rig.apiserver.kubeconfig(json!({"token": account})));
    let mut proxy = Process::spawn(kubectl.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]));
    proxy.wait_for_port(port).await;
    rig.create("read").await;
    let (path, plain) = (format!("{CONFIGMAPS}/read"), http_client(None).build().unwrap());
    // What the gate sends, sent straight to the apiserver, which checks the gate's right to each header.
    let user = rig.sts.brevet.review("member1", &token).await.expect(200)["status"]["user"].take();
    let mut impersonating = (rig.apiserver.http.get(format!("{}{path}", rig.apiserver.url)))
        .bearer_auth(rig.service_account_token("brevet", "brevet-gate").await)
        .header("impersonate-user", user["username"].as_str().unwrap())
        .header("impersonate-group", user["groups"][0].as_str().unwrap());
    for (key, values) in user["extra"].as_object().unwrap() {
        let name = format!("impersonate-extra-{}", key.replace('/', "%2f"));
        impersonating = impersonating.header(name, values[0].as_str().unwrap());
    }
    let paths = [
        rig.apiserver.http.get(format!("{}{path}", rig.apiserver.url)).bearer_auth(account),
        gate.request(&gate.http2, &token, &path),
        plain.get(format!("http://127.0.0.1:{port}{path}")),
        impersonating,
    ];
    let mut latencies = <[Latencies; 4]>::default();
    let (warm_up, cpu) = (requests / 10, gate.process.cpu_seconds());
    for round in 0..warm_up + requests {
        for (request, latencies) in paths.iter().zip(&mut latencies) {
            let (request, started) = (request.try_clone().unwrap(), Instant::now());
            let answer = Answer::to(request).await;
            if round >= warm_up {
                latencies.record(started.elapsed());
            }
            assert_eq!(answer.expect(200)["metadata"]["name"], "read");
        }
    }
    let gate_cpu = gate.process.cpu_seconds() - cpu;
    println!("GET of one ConfigMap, {requests} times on each path");
    for (name, latencies) in
        ["direct", "gate", "kubectl proxy (no TLS to it)", "direct, impersonating as the gate does"]
            .iter()
            .zip(&mut latencies)
    {
        println!("  {name:<44} {:>9.2} ms   p50; p99 {:.2} ms", latencies.percentile(50.0), latencies.percentile(99.0));
    }
    let [direct, gate, proxy, _] = latencies.map(|mut latencies| latencies.percentile(50.0));
    show("the gate's CPU time for each", gate_cpu * 1000.0 / (warm_up + requests) as f64, "ms");
    show("added by kubectl proxy, p50", proxy - direct, "ms");
    report("added by the gate, p50", gate - direct, "ms", 1.0);
}

/// From Brevet's acknowledgement.
async fn revocation_delay(rig: &Rig, count: usize) {
    let (gate, version) = (rig.following_gate(&[]).await, rig.create("revocations").await);
    let revocation = async |_| {
        let token = rig.sts.token("ci").await;
        let mut watch = gate.watch(&gate.http2, &token, &version).await;
        let mut exec = gate.websocket(&token).await;
        let log = gate.request(&gate.http2, &token, &format!("{POD}/log?container=quiet&follow=true"));
        let log = log.send().await.unwrap().error_for_status().unwrap();
        sleep(Duration::from_millis(fastrand::u64(0..500))).await;
        rig.sts.revoke(&token).await;
        let revoked = Instant::now();
        let request = async {
            while gate.status(&token, POD).await == 200 {
                sleep(Duration::from_millis(10)).await;
            }
            let delay = revoked.elapsed();
            gate.get(&token, POD).await.expect(401);
            delay
        };
        let mut unread = Vec::new();
        <[Duration; 4]>::from(tokio::join!(
            request,
            watch.ends().map(|_| revoked.elapsed()),
            exec.read_to_end(&mut unread).map(|_| revoked.elapsed()),
            log.bytes().map(|_| revoked.elapsed()),
        ))
    };
    let expiry = async |_| {
        let at = now() + 3;
        gate.watch(&gate.http2, &rig.sts.token_until(at).await, &version).await.ends().await;
        (SystemTime::UNIX_EPOCH + Duration::from_secs(at as u64)).elapsed().expect("it ended before the expiry")
    };
    let (mut revocations, mut expiries) = (<[Latencies; 4]>::default(), Latencies::default());
    for delays in stream::iter(0..count).map(revocation).buffer_unordered(4).collect::<Vec<_>>().await {
        revocations.iter_mut().zip(delays).for_each(|(all, delay)| all.record(delay));
    }
    let [requests, watches, execs, logs] = revocations;
    join_all((0..count).map(expiry)).await.into_iter().for_each(|delay| expiries.record(delay));

    println!("Delay, for {count} tokens in use");
    for (what, mut delays) in [
        ("revocation to first 401", requests),
        ("revocation to end of watch", watches),
        ("revocation to end of exec", execs),
        ("revocation to end of log", logs),
        ("expiry to end of watch", expiries),
    ] {
        show(&format!("{what}, p50"), delays.percentile(50.0), "ms");
        if what == "revocation to end of watch" {
            report(&format!("{what}, p99"), delays.percentile(99.0), "ms", 200.0);
        }
        report(&format!("{what}, slowest"), delays.percentile(100.0), "ms", 1000.0);
    }

    let idle = rig.sts.token("ci").await;
    gate.get(&idle, POD).await.expect(200);
    sleep(Duration::from_millis(1100)).await;
    rig.sts.revoke(&idle).await;
    sleep(Duration::from_millis(200)).await;
    gate.get(&idle, POD).await.expect(401);
    println!("  a token that was idle: its first request, 200 ms after the revocation, is refused");
}

async fn slow_readers(rig: &Rig, count: usize, version: Version) {
    let (gate, token) = (rig.following_gate(&[]).await, rig.sts.token("ci").await);
    gate.get(&token, POD).await.expect(200);
    let (before, sent) = (gate.process.memory_mib("VmRSS"), rig.kubelet.sent());
    let mut logs = Vec::new();
    for _ in 0..count {
        let http = client(&gate.ca, version);
        let log = gate.request(&http, &token, &format!("{POD}/log?container=flood&follow=true")).send().await.unwrap();
        logs.push((log.error_for_status().unwrap(), http));
    }
    rig.kubelet.backed_up().await;
    gate.get(&token, POD).await.expect(200);
    let offered = (rig.kubelet.sent() - sent) >> 20;
    println!("{count} readers by {version:?} that stop reading endless logs, which back up after {offered} MiB");
    report("memory for each", (gate.process.memory_mib("VmHWM") - before) / count as f64, "MiB", 2.0);
    rig.sts.revoke(&token).await;
    until("the stalled logs to be cut", async || rig.kubelet.open_streams() == 0).await;
}

/// By HTTP/2, as client-go watches, 250 watches share a connection. By HTTP/1.1 each has its own.
async fn many_watches(rig: &Rig, count: usize, version: Version) {
    let (gate, token, other) = (rig.following_gate(&[]).await, rig.sts.token("ci").await, rig.sts.token("ci").await);
    let name = |step: &str| format!("{step}-{}", if version == Version::HTTP_2 { 2 } else { 1 });
    let from = rig.create(&name("start")).await;
    gate.get(&token, POD).await.expect(200);
    let idle = gate.process.memory_mib("VmRSS");
    let clients: Vec<_> = (0..count.div_ceil(250)).map(|_| client(&gate.ca, version)).collect();
    let opening = stream::iter(0..count).map(|index| gate.watch(&clients[index / 250], &token, &from));
    let mut watches: Vec<_> = opening.buffer_unordered(32).collect().await;
    let mut bystander = gate.watch(&gate.http2, &other, &from).await;
    let event = name("event");
    rig.create(&event).await;
    join_all(watches.iter_mut().chain([&mut bystander]).map(|watch| watch.sees(&event))).await;

    let cpu = gate.process.cpu_seconds();
    rig.sts.revoke(&token).await;
    let revoked = Instant::now();
    join_all(watches.iter_mut().map(rig::Watch::ends)).await;
    let (delay, cpu) = (revoked.elapsed(), gate.process.cpu_seconds() - cpu);
    rig.create(&name("after")).await;
    bystander.sees(&name("after")).await;

    println!("{count} watches by {version:?}, each of which has seen an event; another token's goes on");
    report("the gate's peak memory", gate.process.memory_mib("VmHWM"), "MiB", 300.0);
    report("one revocation to the end of the last", delay.as_secs_f64() * 1000.0, "ms", 1000.0);
    show("the gate's CPU time for ending them", cpu * 1000.0, "ms");
    show("memory for each watch", (gate.process.memory_mib("VmHWM") - idle) * 1024.0 / count as f64, "KiB");
}
