//! The authorization webhook: the cost of a decision, what it adds to an apiserver's request, and how much sooner it
//! stops a revoked token.

#[path = "../tests/authorization/rig.rs"]
mod rig;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    harness::{Apiserver, Brevet, Idp, PATIENCE, brevet::token_review, claims_of, until},
    latency::{Latencies, verdict},
    load::{self, Cores, Measured, Request, Server},
};

const ROUNDS: usize = 5;
const WARM_UP: usize = 50;
const PATH: &str = "/api/v1/namespaces/default";

#[derive(clap::Args)]
pub struct Args {
    /// Reviews of each kind, in each of five rounds
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1000..))]
    reviews: u32,
    /// Requests to each apiserver
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
}

pub async fn run(args: Args) {
    let idp = Idp::start().await;
    // First, since claiming the cores pins whatever starts afterwards.
    on_apiservers(&idp, args.requests as usize).await;
    decisions(&idp, args.reviews as usize).await;
}

/// Two apiservers that differ only in the webhook, asked in turn, so that both see the same machine.
async fn on_apiservers(idp: &Idp, requests: usize) {
    let brevet = rig::setup(idp, json!({})).start().await;
    let flags = brevet.apiserver_flags("karmada");
    let webhook = rig::authorization_flags(&brevet.webhook_kubeconfig("karmada", "subjectaccessreview", json!({})));
    let pair = [apiserver(&flags).await, apiserver(&[flags.clone(), webhook].concat()).await];
    let new_token = async || brevet.token(&idp.jwt(json!({})), "team-a/deployer").await;

    let (token, mut times) = (new_token().await, [Latencies::default(), Latencies::default()]);
    for apiserver in &pair {
        until("the binding", async || get(apiserver, &token).await == 200).await;
    }
    let asked = async || brevet.metric(r#"brevet_access_reviews_total{result="no_opinion"}"#).await as usize;
    let before = asked().await;
    for request in 0..WARM_UP + requests {
        for (apiserver, times) in pair.iter().zip(&mut times) {
            let started = Instant::now();
            assert_eq!(get(apiserver, &token).await, 200);
            if request >= WARM_UP {
                times.record(started.elapsed());
            }
        }
    }
    assert!(asked().await - before >= WARM_UP + requests, "the apiserver cached the webhook's answers");
    println!("{requests} GETs of one object from each apiserver, one at a time; Brevet on loopback, over TLS");
    for percent in [50.0, 99.0] {
        let [without, with] = times.each_mut().map(|times| times.percentile(percent));
        println!(
            "  p{percent}: RBAC alone {without:.3} ms, with the uncached webhook {with:.3} ms, added {:.3} ms",
            with - without
        );
    }

    println!("\na token that is revoked just after its first use");
    let admin = brevet.admin_token(idp).await;
    let (seconds, served) = afterlife(&brevet, &admin, &pair[0], &new_token().await).await;
    println!("  token webhook alone, cache TTL 0s: refused after {seconds:.3} s; {served} more requests were served");
    let (seconds, served) = afterlife(&brevet, &admin, &pair[1], &new_token().await).await;
    println!(
        "  with the authorization webhook: refused after {seconds:.3} s; {served} more requests were served (target: 0, {})",
        verdict(served == 0)
    );
}

async fn apiserver(flags: &[String]) -> Apiserver {
    let apiserver = Apiserver::start(flags).await;
    apiserver.admin(&["create", "clusterrolebinding", "ci", "--clusterrole=cluster-admin", "--user=corp:ci"]).await;
    apiserver
}

async fn get(apiserver: &Apiserver, token: &str) -> u16 {
    apiserver.request(token, "GET", PATH, None).await.status
}

/// The seconds from the revocation's answer to the first refusal, and the requests served meanwhile.
async fn afterlife(brevet: &Brevet, admin: &str, apiserver: &Apiserver, token: &str) -> (f64, usize) {
    assert_eq!(get(apiserver, token).await, 200);
    brevet.revoke(admin, json!({"tokenId": claims_of(token)["jti"]})).await;
    let (revoked, mut served) = (Instant::now(), 0);
    loop {
        match get(apiserver, token).await {
            401 | 403 => return (revoked.elapsed().as_secs_f64(), served),
            status => assert!(status == 200 && revoked.elapsed() < PATIENCE, "still {status}"),
        }
        served += 1;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn decisions(idp: &Idp, count: usize) {
    let cores = Cores::claim();
    let setup = rig::setup(idp, json!({"agentsRegister": true})).without_tls();
    let mut brevet = cores.for_server(async || setup.spawn()).await;
    brevet.wait_ready().await;
    let server = Server::from(&brevet);

    let token = rig::agent_token(&brevet, idp, "member1").await;
    let agent = rig::user_of(&brevet, &token).await;
    let tenant = rig::user_of(&brevet, &brevet.token(&idp.jwt(json!({})), "team-a/confined").await).await;
    let pods =
        [json!({"resourceAttributes": {"verb": "list", "version": "v1", "resource": "pods", "namespace": "team-a"}})];
    let reviews = |user: &Value, requests: &[Value]| -> Vec<_> {
        let review =
            |request| Request::post_json("/clusters/karmada/subjectaccessreview", &rig::access_review(user, request));
        requests.iter().map(review).collect()
    };
    let (yes, no_opinion) = (r#"{"allowed":true}"#, r#"{"allowed":false}"#);
    let repeated = vec![Request::post_json("/clusters/karmada/tokenreview", &token_review(&token))];
    let works = [
        ("a repeated TokenReview", repeated, r#""authenticated":true"#),
        ("an agent's recorded requests", reviews(&agent, &rig::recorded_requests()), yes),
        ("a confined token", reviews(&tenant, &pods), no_opinion),
        ("everybody else", reviews(&json!({"user": "alice", "groups": ["system:authenticated"]}), &pods), no_opinion),
    ];

    let mut rounds: [Vec<Measured>; 4] = Default::default();
    for _ in 0..ROUNDS {
        for ((_, requests, wanted), rounds) in works.iter().zip(&mut rounds) {
            rounds.push(load::repeat(&server, count, requests, wanted).await);
        }
    }
    let medians = rounds.map(|mut rounds| {
        rounds.sort_by(|a, b| a.per_cpu_second.total_cmp(&b.per_cpu_second));
        rounds[ROUNDS / 2]
    });
    println!("\n{count} reviews on {} connections, one core; the median of {ROUNDS} rounds", load::IN_FLIGHT);
    for (index, ((name, ..), Measured { per_cpu_second, p50, p99, .. })) in works.iter().zip(medians).enumerate() {
        let ratio = per_cpu_second / medians[0].per_cpu_second;
        let ratio = if index == 0 { String::new() } else { format!("; {ratio:.2} times the review") };
        println!("  {name}: {per_cpu_second:.0} per CPU second, p50 {p50:.2} ms, p99 {p99:.2} ms{ratio}");
    }
}
