//! What `brevet kms` adds to its back end's time, and its memory.
//!
//! Each call is made twice, in turn: straight to the back end, and through the plugin's socket. So both see the same
//! machine, and the difference of their percentiles is the plugin's share, with the client's side of gRPC in it.
//! A back end that is a process has a core to itself, as it would have a machine.

#[path = "../../tests/kms/rig/mod.rs"]
mod rig;
mod stopwatch;

use std::{process::Command, time::Instant};

use brevet::infra::seal::{self, Purpose, Sealed};
use tonic::Code;

use self::rig::{BackEnd, Holder, Kind, Plugin, plugin, random_key};
use crate::latency::verdict;
use crate::{
    harness::{process::Signal, run as run_to_end},
    latency::Latencies,
    load::Cores,
};

const ADDED_MS: f64 = 1.0;
const MEMORY_MIB: f64 = 40.0;
const ERROR_SECONDS: f64 = 3.0;
const CALLS: [&str; 2] = ["Encrypt", "Decrypt"];
const WARM_UP: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Encrypt calls for each back end, and as many Decrypt calls
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    calls: u32,
    /// Measure this socket against this config. The benchmark runs itself so, as SoftHSM reads the environment.
    #[arg(long, hide = true, num_args = 2)]
    measure: Vec<String>,
}

pub async fn run(args: Args) {
    if let [socket, config] = &args.measure[..] {
        return measure(socket, config, args.calls as usize).await;
    }
    println!("{} calls of each kind, one at a time; times in ms", args.calls);
    let cores = Cores::claim();
    for kind in [Kind::File, Kind::Vault, Kind::Hsm, Kind::Plugin] {
        let mut back_end = cores.for_server(async || BackEnd::start(kind).await).await;
        let plugin = back_end.plugin().await;
        println!("\n{}", back_end.seal().as_object().unwrap().keys().next().unwrap());
        let mut child = back_end.equip(Command::new(std::env::current_exe().unwrap()));
        child.args(["kms", "--calls", &args.calls.to_string(), "--measure", &plugin.socket, &back_end.config()]);
        print!("{}", run_to_end(&mut child).await.ok());
        if let Holder::Vault(vault) = &back_end.holder {
            for (call, mut added) in CALLS.into_iter().zip(stopwatch::added(vault, args.calls as usize).await) {
                let [p50, p99] = [50.0, 99.0].map(|percent| added.percentile(percent));
                let met = verdict(p99 < ADDED_MS);
                println!(
                    "  {call}, less Vault's time in that call: p50 {p50:.3} p99 {p99:.3} (target: under {ADDED_MS}, {met})"
                );
            }
        }
        let memory = plugin.process.memory_mib("VmHWM");
        let (own, met) = (plugin.process.memory_mib("RssAnon"), verdict(memory < MEMORY_MIB));
        println!("  peak memory {memory:.1} MiB (target: under {MEMORY_MIB}, {met}); {own:.1} MiB is not shared code");
        time_to_error(&mut back_end, &plugin).await;
    }
}

async fn measure(socket: &str, config: &str, calls: usize) {
    let direct = seal::load_file(config.as_ref()).unwrap().open().unwrap();
    let mut client = plugin::client(socket);
    let mut times: [Latencies; 4] = Default::default();
    for call in 0..WARM_UP + calls {
        if call == WARM_UP {
            times = Default::default();
        }
        let seed = random_key();
        let own = timed(&mut times[0], direct.seal(Purpose::Kubernetes, &seed)).await.unwrap();
        let theirs = timed(&mut times[1], plugin::encrypt(&mut client, &seed)).await.unwrap();
        assert_eq!(own.key_id, theirs.key_id);
        let sealed = Sealed { key_id: own.key_id, ciphertext: theirs.ciphertext.clone() };
        assert_eq!(*timed(&mut times[2], direct.unseal(Purpose::Kubernetes, &sealed)).await.unwrap(), seed);
        assert_eq!(timed(&mut times[3], plugin::decrypt(&mut client, &theirs)).await.unwrap(), seed);
    }
    for (call, pair) in CALLS.into_iter().zip(times.as_chunks_mut::<2>().0) {
        let [p50, p99] = [50.0, 99.0].map(|percent| pair.each_mut().map(|times| times.percentile(percent)));
        let added = p99[1] - p99[0];
        println!(
            "  {call}: back end p50 {:.3} p99 {:.3}; through the plugin p50 {:.3} p99 {:.3}; added at p99 {added:.3} \
             (target: under {ADDED_MS}, {})",
            p50[0],
            p99[0],
            p50[1],
            p99[1],
            verdict(added < ADDED_MS)
        );
    }
}

/// The slowest way to fail: a server that is frozen, where the back end has one.
async fn time_to_error(back_end: &mut BackEnd, plugin: &Plugin) {
    match &mut back_end.holder {
        Holder::Vault(vault) => vault.process.signal(Signal::STOP),
        Holder::Plugin(inner) => inner.process.signal(Signal::STOP),
        Holder::File | Holder::Hsm(_) => back_end.go_away(),
    }
    let started = Instant::now();
    assert_eq!(plugin::status(&plugin.socket).await.unwrap_err().code(), Code::Unavailable);
    let seconds = started.elapsed().as_secs_f64();
    let verdict = verdict(seconds < ERROR_SECONDS);
    println!("  error in an outage after {seconds:.2} s (target: under {ERROR_SECONDS}, {verdict})");
}

async fn timed<T>(times: &mut Latencies, call: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let outcome = call.await;
    times.record(started.elapsed());
    outcome
}
