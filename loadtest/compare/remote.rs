//! Load on a deployment that the user names. Its CPU cannot be seen from here, so rates are by the wall clock.

use std::{cell::RefCell, collections::BTreeMap, fs, path::PathBuf, time::Instant};

use futures_util::{StreamExt, stream};
use reqwest::RequestBuilder;

use super::WORKS;
use crate::{
    harness::{
        Answer,
        brevet::{exchange_form, token_review},
        claims_of,
    },
    latency::Latencies,
    load::IN_FLIGHT,
};

#[derive(clap::Args)]
#[group(id = "remote")]
#[command(next_help_heading = "A deployment of yours")]
pub struct Args {
    /// Load this Brevet, and start nothing. It issues real tokens, which expire within ten minutes
    #[arg(long, value_name = "URL", requires_all = ["from_file", "target"], conflicts_with_all = ["growth", "binary", "released", "no_vault", "protocol"])]
    server: Option<String>,
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
    /// Company JWTs, one a line. They are used in turn
    #[arg(long, value_name = "FILE", requires = "server")]
    from_file: Option<PathBuf>,
    #[arg(long, requires = "server")]
    target: Option<String>,
    /// The caller token of the target's cluster, if its webhook demands one
    #[arg(long, value_name = "FILE", requires = "server")]
    caller_token_file: Option<PathBuf>,
    /// The requests of each kind
    #[arg(long, default_value_t = 1000)]
    requests: usize,
}

impl Args {
    pub fn is_named(&self) -> bool {
        self.server.is_some()
    }
}

pub async fn run(args: Args) {
    let read =
        |path: &PathBuf| fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
    let mut http = reqwest::Client::builder().timeout(std::time::Duration::from_secs(10));
    if let Some(path) = &args.ca_file {
        http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(read(path).as_bytes()).unwrap());
    }
    let (http, server, target) = (http.build().unwrap(), args.server.unwrap(), args.target.unwrap());
    let (server, jwts, caller) =
        (server.trim_end_matches('/'), read(&args.from_file.unwrap()), args.caller_token_file.as_ref().map(read));

    println!("{:<28}{:>12}{:>9}{:>9}   failures", "work", "good per s", "p50 ms", "p99 ms");
    let exchanges = jwts.split_whitespace().cycle().take(args.requests).map(|jwt| {
        http.post(format!("{server}/token"))
            .form(&[&exchange_form(jwt, &target)[..], &[("expires_in", "600")]].concat())
    });
    let tokens = send(WORKS[0], exchanges, |answer| answer.json["access_token"].as_str().map(str::to_owned)).await;
    let cluster = claims_of(tokens.first().expect("no exchange succeeded"))["brevet"]["cluster"].take();
    let cluster = cluster.as_str().expect("no cluster accepts this target, so there is nothing to review");
    for work in &WORKS[1..] {
        let review = |token: &String| {
            let request = http.post(format!("{server}/clusters/{cluster}/tokenreview")).json(&token_review(token));
            caller.iter().fold(request, |request, caller| request.bearer_auth(caller.trim()))
        };
        send(work, tokens.iter().map(review), |answer| (answer.json["status"]["authenticated"] == true).then_some(()))
            .await;
    }
}

/// Prints a line of the table, and returns what `good` made of the answers that it accepted.
async fn send<T>(
    work: &str,
    requests: impl Iterator<Item = RequestBuilder>,
    good: impl Fn(&Answer) -> Option<T>,
) -> Vec<T> {
    let (results, started) =
        (RefCell::new((Vec::new(), Latencies::default(), BTreeMap::<String, usize>::new())), Instant::now());
    let one = async |request: RequestBuilder| {
        let asked = Instant::now();
        let answer = Answer::try_to(request).await;
        let (accepted, latencies, failures) = &mut *results.borrow_mut();
        latencies.record(asked.elapsed());
        match answer.as_ref().ok().and_then(&good) {
            Some(value) => accepted.push(value),
            None => {
                *failures
                    .entry(answer.map_or("no answer".to_owned(), |answer| answer.status.to_string()))
                    .or_default() += 1
            }
        }
    };
    stream::iter(requests).for_each_concurrent(IN_FLIGHT, one).await;
    let (accepted, mut latencies, failures) = results.into_inner();
    let rate = accepted.len() as f64 / started.elapsed().as_secs_f64();
    println!(
        "{work:<28}{rate:>12.0}{:>9.2}{:>9.2}   {failures:?}",
        latencies.percentile(50.0),
        latencies.percentile(99.0)
    );
    accepted
}
