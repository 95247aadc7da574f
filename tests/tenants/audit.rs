//! The audit log under floods, with a stalled reader, and with none.

use std::{
    io::{BufRead, BufReader},
    process::Command,
};

use serde_json::{Value, json};

use super::{member, repeat, repeat_until, setup};
use crate::harness::{
    Answer, Brevet, Idp, Process, Setup, assert_contains, brevet, claims_of, idp::encode, process::Signal, run, tool,
    until,
};

const SUPPRESSED: &str = "brevet_audit_suppressed_lines_total";

#[tokio::test]
async fn strangers_refusals_are_all_written_until_they_flood_and_then_counted() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let jwt = member(&idp, "ci", "a");
    let token = server.token(&jwt, "a/db").await;
    let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, encode([1; 64]));
    let refuse = async |event: &str| match event {
        "exchange.refused" => server.exchange("junk", "a/db").await,
        "caller.refused" => server.review("mars", "junk").await,
        "admin.refused" => server.get("/admin/v1/keys").await,
        _ => server.review("karmada", &forged).await,
    };
    for event in ["exchange.refused", "caller.refused", "admin.refused", "review.refused"] {
        let (before, mut sent) = (server.metric(SUPPRESSED).await, 0);
        while server.metric(SUPPRESSED).await == before {
            assert!(sent < 20_000, "{event} has no bound");
            sent += repeat(100, async |_| refuse(event).await).await.len();
        }
        let left_out = (server.metric(SUPPRESSED).await - before) as usize;
        assert!(sent - left_out >= 500);
        until("every refusal to be written or counted", async || {
            let reports = server.process.audit("audit.suppressed");
            let reported: u64 = reports.iter().filter_map(|line| line["events"][event].as_u64()).sum();
            (server.process.audit(event).len(), reported as usize) == (sent - left_out, left_out)
        })
        .await;
    }
    server.exchange(&jwt, "b/db").await.expect(400);
    server.process.audited("exchange.refused", |line| line["subject"] == "ci").await;
}

#[tokio::test]
async fn a_refusals_line_is_short_however_long_the_request_is() {
    let idp = Idp::start().await;
    let mut setup = setup(&idp);
    setup.config["clusters"][0]["authorizes"] = true.into();
    let server = setup.start().await;
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": "é".repeat(200_000), "groups": ["brevet:namespace:a"], "resourceAttributes": {"verb": "get", "resource": "pods"},
    }});
    Answer::to(server.post("/clusters/karmada/subjectaccessreview").json(&review)).await.expect(200);
    assert!(server.process.audited("access.denied", |_| true).await.to_string().len() < 8192);
}

#[tokio::test]
async fn with_the_reader_stalled_a_tenant_takes_no_room_from_a_neighbour_or_an_administrator() {
    let (idp, (reader, writer)) = (Idp::start().await, std::io::pipe().unwrap());
    let mut setup = setup(&idp);
    // Long lines, so that few fill the buffer.
    setup.config["rules"][0]["username"] = format!("'{}'", "x".repeat(1300)).into();
    let process = Process::spawn_with_stdout(&mut setup.command(&["serve"]), Some(writer.into()));
    let mut server = setup.attach(process);
    server.wait_ready().await;
    let (jwt, admin) = (member(&idp, &"y".repeat(1000), "a"), server.admin_token(&idp).await);
    let lost = async |server: &Brevet| server.metric("brevet_audit_lost_lines_total").await;

    // The tenant fills what it may with granted exchanges, then with revocations, and then with refusals.
    let answers = repeat_until(503, async |_| server.exchange(&jwt, "a/db").await).await;
    let tokens: Vec<_> = answers.iter().filter_map(|answer| answer.json["access_token"].as_str()).collect();
    repeat(tokens.len(), async |n| until("a turn", async || server.revoke_held(tokens[n]).await.status == 200).await)
        .await;
    let lost_revocations = lost(&server).await;
    assert!(lost_revocations > 0.0);
    until("a lost refusal", async || {
        repeat(200, async |n| server.exchange(&jwt, &format!("n{n}/db")).await).await;
        lost(&server).await > lost_revocations
    })
    .await;

    let neighbour = server.token(&member(&idp, "ci", "b"), "b/db").await;
    server.revoke_held(&neighbour).await.expect(200);
    server.revoke(&admin, json!({"namespace": "a"})).await;
    let reading = std::thread::spawn(move || BufReader::new(reader).lines().map(Result::unwrap).collect::<Vec<_>>());
    server.process.end_with(Signal::TERM);
    let lines: Vec<Value> = reading.join().unwrap().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let has =
        |event: &str, key: &str, value: Value| lines.iter().any(|line| line["event"] == event && line[key] == value);
    let jti = claims_of(&neighbour)["jti"].take();
    assert!(has("exchange.granted", "jti", jti.clone()) && has("revocation.created", "tokenId", jti));
    assert!(has("revocation.created", "namespace", "a".into()));
}

/// `brevet` with these words and redirections, as a shell runs it.
fn in_shell(setup: &Setup, words: &str) -> Command {
    let mut command = tool("sh");
    command.args(["-c", &format!("exec \"$0\" {words}")]).arg(brevet().get_program()).env("CONFIG", setup.save());
    command
}

#[tokio::test]
async fn no_command_that_grants_anything_starts_with_its_audit_log_closed() {
    let idp = Idp::start().await;
    let setup = setup(&idp);
    let gate = "gate --server https://127.0.0.1:1 --cluster c --listen 127.0.0.1:0 --tls-cert-file x --tls-key-file x";
    for command in ["serve --config $CONFIG", "dev --listen 127.0.0.1:0", "approver --config $CONFIG", gate] {
        for redirection in [">&-", ">&- <&-", "1<$CONFIG"] {
            let said = run(&mut in_shell(&setup, &format!("{command} {redirection}"))).await.failed();
            assert_contains(&said, "standard output carries the audit log, and it is closed");
        }
    }

    let server = setup.start().await;
    let admin_token = async |redirection: &str| {
        run(&mut in_shell(&server.setup, &format!("admin-token --config $CONFIG --as me {redirection}"))).await
    };
    for redirection in ["2>&-", "2>/dev/full"] {
        let output = admin_token(redirection).await;
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    }
    assert_contains(&admin_token("2>/dev/null").await.ok(), "eyJ");
}

#[tokio::test]
async fn an_audit_log_that_is_discarded_on_purpose_is_no_error() {
    let idp = Idp::start().await;
    let setup = setup(&idp);
    let process = Process::spawn(&mut in_shell(&setup, "serve --config $CONFIG >/dev/null"));
    let mut server = setup.attach(process);
    server.wait_ready().await;
    server.token(&member(&idp, "ci", "a"), "a/db").await;
}
