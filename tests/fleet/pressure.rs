//! More work than fits, and a log reader that has stopped.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    harness::{Answer, Idp, Process, Setup, brevet::token_review, process::Signal, until},
    server::{TARGET, jti, start},
};

#[tokio::test]
async fn exchanges_past_the_limit_are_shed_while_reviews_go_on() {
    let (idp, brevet) = start(|setup| setup.set("maxInFlight", 1).set("rateLimit", "off")).await;
    let jwt = idp.jwt(json!({}));
    let token = brevet.token(&jwt, TARGET).await;
    let (answers, is_accepted) =
        tokio::join!(join_all((0..200).map(|_| brevet.exchange(&jwt, TARGET))), brevet.accepts("karmada", &token));
    let shed: Vec<Answer> = answers.into_iter().filter(|answer| answer.status != 200).collect();
    assert!(is_accepted && (1..200).contains(&shed.len()), "{}", shed.len());
    assert_eq!(brevet.metric(r#"brevet_exchanges_total{result="shed"}"#).await, shed.len() as f64);
    for answer in shed {
        assert_eq!(answer.headers["retry-after"], "1");
        answer.says(503, "too many exchanges");
    }
    brevet.token(&jwt, TARGET).await;
}

#[tokio::test]
async fn a_burst_of_cancelled_reviews_does_not_cost_the_others_on_their_connection() {
    let (idp, mut brevet) = start(|setup| setup).await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    // While the server stands still they pile up in its socket, each with its reset behind it.
    brevet.process.signal(Signal::STOP);
    let cancelled = join_all((0..900).map(|_| timeout(Duration::from_millis(1000), brevet.get("/healthz")))).await;
    assert!(cancelled.iter().all(Result::is_err));
    let review = tokio::spawn(Answer::to(brevet.post("/clusters/karmada/tokenreview").json(&token_review(&token))));
    sleep(Duration::from_millis(300)).await;
    brevet.process.signal(Signal::CONT);
    assert_eq!(review.await.unwrap().expect(200)["status"]["authenticated"], true);
}

#[tokio::test]
async fn while_the_audit_log_is_not_read_nothing_is_granted_but_revocation_works() {
    let (idp, (reader, writer)) = (Idp::start().await, std::io::pipe().unwrap());
    let mut setup = Setup::new(&idp).set("rateLimit", "off");
    // Long lines, so that few fill the buffer.
    setup.config["rules"][0]["username"] = format!("'{}'", "x".repeat(1300)).into();
    let process = Process::spawn_with_stdout(&mut setup.command(&["serve"]), Some(writer.into()));
    let mut brevet = setup.attach(process);
    brevet.wait_ready().await;
    let (jwt, admin) =
        (idp.jwt(json!({"sub": "y".repeat(1000), "jti": "z".repeat(256)})), brevet.admin_token(&idp).await);
    let token = brevet.token(&jwt, TARGET).await;
    let mut granted = 2;
    while join_all((0..20).map(|_| brevet.exchange(&jwt, TARGET)))
        .await
        .iter()
        .map(|answer| usize::from(answer.status == 200))
        .inspect(|one| granted += one)
        .sum::<usize>()
        > 0
    {
        assert!(granted < 5000, "the buffer has no bound");
    }
    brevet.exchange(&jwt, TARGET).await.says(503, "the audit log is not being read");
    assert_eq!(brevet.metric("brevet_audit_stalled").await, 1.0);
    assert!(brevet.accepts("karmada", &token).await);
    assert_eq!(brevet.metric("brevet_audit_lost_lines_total").await, 0.0);
    // Clients try again until their refusals have used up the room that they may have.
    until("a lost line", async || {
        join_all((0..200).map(|_| brevet.exchange(&jwt, TARGET))).await;
        brevet.metric("brevet_audit_lost_lines_total").await > 0.0
    })
    .await;
    brevet.revoke(&admin, json!({"tokenId": jti(&token)})).await;
    assert!(!brevet.accepts("karmada", &token).await);

    let reading = std::thread::spawn(move || BufReader::new(reader).lines().map(Result::unwrap).collect::<Vec<_>>());
    until("exchanges to work again", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
    brevet.process.end_with(Signal::TERM);
    let lines = reading.join().unwrap();
    let count = |event: &str| lines.iter().filter(|line| line.contains(event)).count();
    assert_eq!((count("exchange.granted"), count("revocation.created")), (granted + 1, 1));
    assert!(count("audit.lost") > 0);
}
