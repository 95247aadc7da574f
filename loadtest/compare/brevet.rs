//! Brevet's round: on Postgres, with the audit log written to a file and the default rate limit in force.

use std::{cell::RefCell, path::Path, time::Instant};

use serde_json::{Value, json};

use super::{Jwts, Round, TEAMS, team};
use crate::{
    harness::{
        Brevet, Idp, Postgres, Process, Setup,
        brevet::{exchange_form, token_review},
        claims_of, tool, until,
    },
    load::{self, Client, Cores, Measured, Protocol, Request, Server},
};

pub const REVOCATIONS: usize = 1_000_000;
const CLUSTERS: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Fleet {
    /// One rule and one cluster serve every team.
    Small,
    /// A rule and a cluster for each team, all in use, and members to make up the number.
    Large,
    LargeOnOnePattern,
}

/// A Brevet to measure. Each has its own database, so that a newer schema cannot slow the other one.
pub struct Deployment<'a> {
    binary: &'a Path,
    fleet: Fleet,
    postgres: Postgres,
}

impl<'a> Deployment<'a> {
    pub async fn prepare(idp: &Idp, binary: &'a Path, fleet: Fleet) -> Self {
        let deployment = Self { binary, fleet, postgres: Postgres::start().await };
        if fleet != Fleet::Small {
            // The first start makes the tables.
            deployment.spawn(setup(idp, &deployment.postgres, Fleet::Small)).wait_ready().await;
            add_revocations(&deployment.postgres).await;
        }
        deployment
    }

    fn spawn(&self, setup: Setup) -> Brevet {
        let process = Process::spawn(tool(self.binary.to_str().unwrap()).args(["serve", "--config", &setup.save()]));
        setup.attach(process)
    }
}

/// One server for each of these, all on one core, and a round for each.
pub async fn round(
    cores: &Cores,
    idp: &Idp,
    deployments: &[Deployment<'_>],
    protocol: Protocol,
    jwts: &Jwts,
) -> Vec<Round> {
    let (mut brevets, mut starts) = (Vec::new(), Vec::new());
    for deployment in deployments {
        let setup = setup(idp, &deployment.postgres, deployment.fleet);
        let setup = if protocol == Protocol::Http1 { setup.without_tls() } else { setup };
        let started = Instant::now();
        let mut brevet = cores.for_server(async || deployment.spawn(setup)).await;
        brevet.wait_ready().await;
        starts.push((started.elapsed().as_secs_f64(), brevet.process.memory_mib("VmRSS")));
        brevets.push(brevet);
    }
    let servers: Vec<_> = brevets.iter().map(Server::from).collect();

    exchange(&servers, &jwts.warm_up).await;
    let (exchanges, tokens) = exchange(&servers, &jwts.measured).await;
    let reviews: Vec<_> =
        deployments.iter().zip(&tokens).map(|(deployment, tokens)| reviews(deployment.fleet, tokens)).collect();
    let accepted: Vec<String> =
        (0..TEAMS).map(|index| format!(r#""authenticated":true,"user":{{"username":"corp:ci-{index}""#)).collect();
    let ask = async |side: usize, client: &mut Client, index: usize| {
        let answer = client.send(&reviews[side][index]).await;
        assert!(answer.contains(&accepted[index % TEAMS]), "{answer}");
    };
    let unseen = load::measure_in_turns(&servers, jwts.measured.len(), ask).await;
    load::measure_in_turns(&servers, TEAMS, ask).await;
    let again = async |side: usize, client: &mut Client, index: usize| ask(side, client, index % TEAMS).await;
    let seen = load::measure_in_turns(&servers, 8 * jwts.measured.len(), again).await;

    let (issued, mut rounds) = (jwts.warm_up.len() + jwts.measured.len(), Vec::new());
    for (side, brevet) in brevets.iter().enumerate() {
        let lines = || brevet.process.stdout().matches("exchange.granted").count();
        until("an audit line for each token", async || lines() == issued).await;
        if deployments[side].fleet != Fleet::Small {
            assert!(brevet.metric("brevet_mirror_entries").await >= REVOCATIONS as f64);
        }
        let ((start_seconds, idle_mib), peak_mib) = (starts[side], brevet.process.memory_mib("VmHWM"));
        rounds.push(Round { works: [exchanges[side], unseen[side], seen[side]], idle_mib, peak_mib, start_seconds });
    }
    rounds
}

/// A million live revocations, no two alike: seven in ten of tokens, the rest of the other kinds.
pub async fn add_revocations(postgres: &Postgres) {
    let sql = format!(
        "INSERT INTO revocations (id, kind, scope, name, effect, cutoff, expires_at, created_at, actor)
         SELECT now * 1000000 - {REVOCATIONS} + n, kind, CASE kind WHEN 'subject' THEN 'corp' WHEN 'target' THEN 'team-1' ELSE '' END,
                md5(n::text), 'kill', CASE kind WHEN 'subject' THEN now END, CASE WHEN kind <> 'subject' THEN now + 90000 END, now, 'benchmark'
         FROM (SELECT n, extract(epoch FROM now())::bigint AS now,
                      CASE n % 10 WHEN 0 THEN 'subject' WHEN 1 THEN 'target' WHEN 2 THEN 'username' ELSE 'token' END AS kind
               FROM generate_series(1, {REVOCATIONS}) n) rows"
    );
    postgres.sql(&sql).await;
    postgres.sql("VACUUM ANALYZE").await;
    postgres.sql("CHECKPOINT").await;
}

fn setup(idp: &Idp, postgres: &Postgres, fleet: Fleet) -> Setup {
    let setup = Setup::new(idp).set("database", postgres.url());
    let rule = |index: usize| {
        let (targets, when) = match fleet {
            Fleet::LargeOnOnePattern => {
                ("*/deployer".to_owned(), format!("claims.sub == 'ci-{index}' && target.namespace in claims.groups"))
            }
            _ => (format!("{}/*", team(index)), "target.namespace in claims.groups".to_owned()),
        };
        json!({"name": team(index), "trust": "corp", "targets": [targets], "when": when})
    };
    let members = (TEAMS..CLUSTERS).map(|index| json!({"name": format!("member-{index}")}));
    let planes =
        (0..TEAMS).map(|index| json!({"name": format!("karmada-{index}"), "accepts": [format!("{}/*", team(index))]}));
    match fleet {
        Fleet::Small => setup,
        _ => setup
            .set("rules", Value::from_iter((0..TEAMS).map(rule)))
            .set("clusters", Value::from_iter(members.chain(planes))),
    }
}

/// What was measured at each server, and the tokens that it gave.
async fn exchange(servers: &[Server<'_>], jwts: &[String]) -> (Vec<Measured>, Vec<Vec<String>>) {
    let request = |(index, jwt): (usize, &String)| {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(exchange_form(jwt, &format!("{}/deployer", team(index))))
            .finish();
        Request::new("POST", "/token", &[("Content-Type", "application/x-www-form-urlencoded")], form)
    };
    let requests: Vec<Request> = jwts.iter().enumerate().map(request).collect();
    let tokens = RefCell::new(vec![vec![String::new(); jwts.len()]; servers.len()]);
    let send = async |side: usize, client: &mut Client, index: usize| {
        let token = load::field(client.send(&requests[index]).await, "access_token").to_owned();
        tokens.borrow_mut()[side][index] = token;
    };
    let measured = load::measure_in_turns(servers, jwts.len(), send).await;
    let tokens = tokens.into_inner();
    for (index, token) in tokens.iter().flat_map(|tokens| tokens.iter().enumerate()) {
        assert_eq!(claims_of(token)["aud"], format!("{}-deployer", team(index)));
    }
    (measured, tokens)
}

fn reviews(fleet: Fleet, tokens: &[String]) -> Vec<Request> {
    let review = |(index, token): (usize, &String)| {
        let cluster = if fleet == Fleet::Small { "karmada".to_owned() } else { format!("karmada-{}", index % TEAMS) };
        Request::post_json(&format!("/clusters/{cluster}/tokenreview"), &token_review(token))
    };
    tokens.iter().enumerate().map(review).collect()
}
