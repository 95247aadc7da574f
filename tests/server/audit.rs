//! The audit log.

use serde_json::{Value, json};

use super::{TARGET, jti, start};
use crate::harness::{Answer, brevet::exchange_form, claims_of, header_of};

#[tokio::test]
async fn every_action_leaves_one_line_and_no_line_holds_a_token() {
    let (idp, brevet) = start(|setup| setup).await;
    let (jwt, admin) = (idp.jwt(json!({"jti": "company-1"})), brevet.admin_token(&idp).await);
    let request = brevet.post("/token").header("x-request-id", "trace-1").header("x-forwarded-for", "192.0.2.1");
    let answer = Answer::to(request.form(&exchange_form(&jwt, TARGET))).await;
    assert_eq!(answer.headers["x-request-id"], "trace-1");
    let token = answer.expect(200)["access_token"].as_str().unwrap().to_owned();
    let refused = brevet.exchange(&idp.jwt(json!({"exp": 1})), TARGET).await;
    brevet.revoke(&admin, json!({"tokenId": jti(&token), "reason": "it leaked"})).await;
    brevet.review("karmada", &token).await;

    let config = brevet.process.audited("config.loaded", |_| true).await["config"].take();
    let mut granted = brevet.process.audited("exchange.granted", |line| line["target"] == TARGET).await;
    granted["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(granted["subjectFingerprint"].take().as_str().map(str::len), Some(32));
    let expected = json!({
        "groups": claims_of(&token)["groups"], "subjectFingerprint": null,
        "time": null, "event": "exchange.granted", "requestId": "trace-1", "address": "127.0.0.1", "config": config,
        "trust": "corp", "subject": "ci", "subjectJti": "company-1", "target": TARGET, "rule": "teams", "cluster": "karmada",
        "username": "corp:ci", "audience": "team-a-deployer", "jti": jti(&token), "kid": header_of(&token)["kid"],
        "exp": claims_of(&token)["exp"],
    });
    assert_eq!(granted, expected);
    let line = brevet
        .process
        .audited("exchange.refused", |line| line["requestId"] == refused.headers["x-request-id"].to_str().unwrap())
        .await;
    assert_eq!((&line["subject"], &line["reason"]), (&json!("ci"), &refused.json["error_description"]));
    let line = brevet.process.audited("revocation.created", |line| line["tokenId"] == jti(&token)).await;
    assert_eq!(
        (&line["by"], &line["byJti"], &line["reason"]),
        (&json!("corp:operator"), &jti(&admin), &json!("it leaked"))
    );
    brevet.process.audited("review.refused", |line| line["jti"] == jti(&token) && line["cluster"] == "karmada").await;

    let counts = ["config.loaded", "key.created", "key.activated", "exchange.granted"]
        .map(|event| brevet.process.audit(event).len());
    assert_eq!(counts, [1, 4, 2, 2]);
    assert!(brevet.process.stdout().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert!(!(brevet.process.stdout() + &brevet.process.stderr()).contains("eyJ"));
}

#[tokio::test]
async fn a_forwarded_address_is_believed_only_as_far_as_trusted_proxies_wrote_it() {
    let (idp, brevet) = start(|setup| setup.set("trustedProxies", json!(["127.0.0.1", "198.51.100.0/24"]))).await;
    let request = brevet
        .post("/token")
        .header("x-forwarded-for", "203.0.113.66, 192.0.2.1:443, 198.51.100.7")
        .header("x-request-id", "a b\"");
    let answer = Answer::to(request.form(&exchange_form(&idp.jwt(json!({})), TARGET))).await;
    let line = brevet.process.audited("exchange.granted", |_| true).await;
    assert_eq!(line["address"], "192.0.2.1");
    assert_eq!(line["requestId"].as_str().map(str::len), Some(16));
    assert_eq!(line["requestId"], answer.headers["x-request-id"].to_str().unwrap());
}
