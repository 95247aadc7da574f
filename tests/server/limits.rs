//! The limits table.

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{TARGET, start};
use crate::harness::{Answer, PATIENCE, assert_contains, brevet::token_review, run, tool};

#[tokio::test]
async fn a_body_past_its_limit_gets_413_and_one_within_it_is_read() {
    let (idp, brevet) = start(|setup| setup).await;
    let admin = brevet.admin_token(&idp).await;
    for route in ["/token", "/revoke", "/introspect", "/admin/v1/revocations"] {
        let send = async |size: usize| Answer::to(brevet.post(route).bearer_auth(&admin).body("x".repeat(size))).await;
        send(64 << 10).await.expect(400);
        send((64 << 10) + 1).await.says(413, "limit of 64 KiB");
    }
    brevet.review("karmada", &"x".repeat((1 << 20) - token_review("").to_string().len())).await.expect(200);
    brevet.review("karmada", &"x".repeat(1 << 20)).await.says(413, "limit of 1024 KiB");
}

#[tokio::test]
#[ignore = "needs curl: tests/run"]
async fn curl_is_shown_a_refusal_that_is_decided_before_its_body_has_come() {
    let (_idp, brevet) = start(|setup| setup).await;
    for (route, status) in [("/clusters/none/tokenreview", "404"), ("/none", "404"), ("/jwks", "405")] {
        let script = "(sleep 0.5; echo {}) | curl -s --http2 --cacert $0 -X POST -T - -o /dev/null -w %{http_code} $1";
        let url = format!("{}{route}", brevet.url);
        assert_eq!(run(tool("sh").args(["-c", script, &brevet.ca_file(), &url])).await.ok(), status, "{route}");
    }
}

#[tokio::test]
async fn a_costly_expression_is_a_refusal_and_a_huge_token_is_not_issued() {
    let costly = json!({"name": "costly", "trust": "corp", "targets": ["*/costly"], "when": "claims.groups.all(a, claims.groups.all(b, true))"});
    let huge = json!({"name": "huge", "trust": "corp", "targets": ["*/huge"], "when": true, "groups": "claims.groups.map(g, claims.long + g)"});
    let (idp, brevet) = start(|setup| setup.with("rules", costly).with("rules", huge)).await;
    let jwt = idp.jwt(json!({"groups": (0..500).map(|n| n.to_string()).collect::<Vec<_>>(), "long": "x".repeat(100)}));
    brevet.token(&idp.jwt(json!({})), "a/costly").await;
    brevet.exchange(&jwt, "a/costly").await.says(400, "invalid_target");
    assert_contains(
        brevet.process.audited("exchange.refused", |_| true).await["detail"].as_str().unwrap(),
        "more than 500000 steps",
    );
    brevet.exchange(&jwt, "a/huge").await.says(400, "limit of 48 KiB");
}

#[tokio::test]
async fn a_caller_that_never_finishes_is_hung_up_on() {
    let ((idp, plain), (_, secure)) = tokio::join!(start(|setup| setup.without_tls()), start(|setup| setup));
    let stall = async |url: &str, sent: &str| {
        let mut stream = TcpStream::connect(url.split("//").nth(1).unwrap()).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        let _ = timeout(PATIENCE, stream.read_to_end(&mut answer)).await.expect("the connection stayed open");
        String::from_utf8_lossy(&answer).into_owned()
    };
    let (.., body) = tokio::join!(
        stall(&secure.url, ""),
        stall(&plain.url, ""),
        stall(&plain.url, "POST /token HTTP/1.1\r\nHost: a\r\n"),
        stall(&plain.url, "POST /token HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc"),
    );
    assert_contains(&body, "408");
    plain.token(&idp.jwt(json!({})), TARGET).await;
}

#[tokio::test]
async fn expressions_that_split_or_double_a_claim_take_little_memory() {
    let rule = |name: &str, when: String| json!({"name": name, "trust": "corp", "targets": [format!("*/{name}")], "when": when});
    let split = rule("split", "claims.groups.exists(g, g in claims.note.split(','))".to_owned());
    let double = rule("double", format!("[claims.note]{}.size() == 1", ".map(s, s + s)".repeat(13)));
    let (idp, brevet) = start(|setup| setup.with("rules", split).with("rules", double)).await;
    let jwt = idp.jwt(json!({"groups": vec!["a"; 1000], "note": ",".repeat(16_000)}));
    brevet.token(&idp.jwt(json!({})), TARGET).await;
    let before = brevet.process.memory_mib("VmHWM");
    for target in ["a/double", "a/split"] {
        brevet.exchange(&jwt, target).await.says(400, "more than 500000 steps");
    }
    let grown = brevet.process.memory_mib("VmHWM") - before;
    assert!(grown < 24.0, "it grew by {grown} MiB");
}
