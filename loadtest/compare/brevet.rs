//! Brevet's round: on Postgres, with the audit log written to a file and the default rate limit in force.

use std::{cell::RefCell, time::Instant};

use serde_json::{Value, json};

use super::{Jwts, Round, TEAMS, team};
use crate::{
    harness::{
        Brevet, Idp, Postgres, Setup,
        brevet::{exchange_form, token_review},
        claims_of, until,
    },
    load::{self, Connection, Cores, Measured},
};

const REVOCATIONS: usize = 1_000_000;
const CLUSTERS: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Fleet {
    /// One rule and one cluster serve every team.
    Small,
    /// A rule and a cluster for each team, all in use, and members to make up the number.
    Large,
    LargeOnOnePattern,
}

pub async fn round(cores: &Cores, idp: &Idp, postgres: &Postgres, fleet: Fleet, jwts: &Jwts) -> Round {
    let setup = setup(idp, postgres, fleet);
    let started = Instant::now();
    let mut brevet = cores.for_server(async || setup.spawn()).await;
    brevet.wait_ready().await;
    let (start_seconds, idle_mib) = (started.elapsed().as_secs_f64(), brevet.process.memory_mib("VmRSS"));
    let (server, port) = (&brevet.process, url::Url::parse(&brevet.url).unwrap().port().unwrap());

    exchange(&brevet, port, &jwts.warm_up).await;
    let (exchanges, tokens) = exchange(&brevet, port, &jwts.measured).await;
    let cluster =
        |index: usize| if fleet == Fleet::Small { "karmada".to_owned() } else { format!("karmada-{}", index % TEAMS) };
    let review = |(index, token): (usize, &String)| {
        load::post_json(&format!("/clusters/{}/tokenreview", cluster(index)), &token_review(token))
    };
    let reviews: Vec<Vec<u8>> = tokens.iter().enumerate().map(review).collect();
    let accepted: Vec<String> =
        (0..TEAMS).map(|index| format!(r#""authenticated":true,"user":{{"username":"corp:ci-{index}""#)).collect();
    let ask = async |connection: &mut Connection, index: usize| {
        let answer = connection.send(&reviews[index]).await;
        assert!(answer.contains(&accepted[index % TEAMS]), "{answer}");
    };
    let unseen = load::measure(server, port, reviews.len(), ask).await;
    load::repeat(server, port, TEAMS, &reviews[..TEAMS], r#""authenticated":true"#).await;
    let seen =
        load::measure(server, port, 8 * reviews.len(), async |connection, index| ask(connection, index % TEAMS).await)
            .await;

    let issued = jwts.warm_up.len() + tokens.len();
    until("an audit line for each token", async || server.stdout().matches("exchange.granted").count() == issued).await;
    if fleet != Fleet::Small {
        assert!(brevet.metric("brevet_mirror_entries").await >= REVOCATIONS as f64);
    }
    Round { works: [exchanges, unseen, seen], idle_mib, peak_mib: server.memory_mib("VmHWM"), start_seconds }
}

/// A database with a million live revocations, no two alike: seven in ten of tokens, the rest of the other kinds.
pub async fn grown_database(idp: &Idp) -> Postgres {
    let postgres = Postgres::start().await;
    setup(idp, &postgres, Fleet::Small).start().await;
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
    postgres
}

fn setup(idp: &Idp, postgres: &Postgres, fleet: Fleet) -> Setup {
    let setup = Setup::new(idp).without_tls().set("database", postgres.url());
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

async fn exchange(brevet: &Brevet, port: u16, jwts: &[String]) -> (Measured, Vec<String>) {
    let request = |(index, jwt): (usize, &String)| {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(exchange_form(jwt, &format!("{}/deployer", team(index))))
            .finish();
        load::request("POST", "/token", "Content-Type: application/x-www-form-urlencoded\r\n", &form)
    };
    let requests: Vec<Vec<u8>> = jwts.iter().enumerate().map(request).collect();
    let tokens = RefCell::new(vec![String::new(); jwts.len()]);
    let send = async |connection: &mut Connection, index: usize| {
        let token = load::field(connection.send(&requests[index]).await, "access_token").to_owned();
        tokens.borrow_mut()[index] = token;
    };
    let measured = load::measure(&brevet.process, port, jwts.len(), send).await;
    let tokens = tokens.into_inner();
    for (index, token) in tokens.iter().enumerate() {
        assert_eq!(claims_of(token)["aud"], format!("{}-deployer", team(index)));
    }
    (measured, tokens)
}
