//! Who may use the admin API, and what it refuses.

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{TARGET, jti, start};
use crate::harness::{Answer, assert_contains};

#[tokio::test]
async fn only_a_live_admin_token_opens_the_admin_api() {
    let (idp, brevet) = start(|setup| setup).await;
    let (tenant, admin) = (brevet.token(&idp.jwt(json!({})), TARGET).await, brevet.admin_token(&idp).await);
    let revoke = async |bearer: &str| {
        Answer::to(brevet.post("/admin/v1/revocations").bearer_auth(bearer).json(&json!({"tokenId": jti(&admin)})))
            .await
    };
    let refused = revoke(&tenant).await;
    assert_eq!(refused.headers["content-type"], "application/problem+json");
    assert_eq!(refused.says(403, "this one is for team-a/deployer")["status"], 403);
    revoke(&idp.jwt(json!({"groups": ["platform"]}))).await.says(401, "brevet/admin");
    brevet.review("karmada", &admin).await.says(200, "issued for no cluster");
    revoke(&admin).await.expect(201);
    revoke(&admin).await.says(401, "was revoked");
    assert_eq!(brevet.process.audited("admin.refused", |line| line["by"] == "corp:ci").await["byJti"], jti(&tenant));
}

#[tokio::test]
async fn a_request_that_is_held_open_does_not_outlive_its_token() {
    let (idp, brevet) = start(|setup| setup.without_tls()).await;
    let (token, stolen) = (brevet.token(&idp.jwt(json!({})), TARGET).await, brevet.admin_token(&idp).await);
    let body = json!({"target": TARGET}).to_string();
    let head = format!(
        "POST /admin/v1/revocations HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {stolen}\r\nConnection: close\r\n\
         Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut held = TcpStream::connect(brevet.url.replace("http://", "")).await.unwrap();
    held.write_all(head.as_bytes()).await.unwrap();
    // The server says this once the handler is waiting for the body.
    let mut go_on = [0; 25];
    held.read_exact(&mut go_on).await.unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");

    brevet.revoke(&stolen, json!({"tokenId": jti(&stolen)})).await;
    held.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    held.read_to_string(&mut answer).await.unwrap();
    assert_contains(&answer, "was revoked");
    assert!(brevet.accepts("karmada", &token).await);
}

#[tokio::test]
async fn a_revocation_that_could_not_do_what_was_meant_is_refused() {
    let (idp, brevet) = start(|setup| setup).await;
    let (token, admin) = (brevet.token(&idp.jwt(json!({})), TARGET).await, brevet.admin_token(&idp).await);
    for (body, words) in [
        (json!({}), "exactly one of"),
        (json!({"target": TARGET, "namespace": "team-a"}), "exactly one of"),
        (json!({"subject": "ci"}), "trust with subject"),
        (json!({"trust": "corp", "subject": "ci", "cluster": "karmada"}), "cluster goes only with"),
        (json!({"trust": "crop", "subject": "ci"}), "no trust 'crop'; did you mean 'corp'?"),
        (json!({"namespace": "team-a", "cluster": "karmda"}), "did you mean 'karmada'?"),
        (json!({"namespace": "team-a", "clustr": "karmada"}), "did you mean 'cluster'?"),
        (json!({"namespace": "team-*"}), "is not a namespace"),
        (json!({"target": "team-a-deployer"}), "write namespace/secret"),
        (json!({"username": ""}), "username is empty"),
        (json!({"username": "a\0b"}), "control character"),
        (json!({"tokenId": "a", "block": true}), "takes no block"),
        (json!({ "tokenId": token }), "holds a whole token"),
        (json!({"target": TARGET, "reason": format!("leaked: {token}")}), "must not be stored"),
        (json!({"target": TARGET, "block": token}), "it holds a token"),
    ] {
        Answer::to(brevet.post("/admin/v1/revocations").bearer_auth(&admin).json(&body)).await.says(400, words);
    }
    Answer::to(brevet.post("/admin/v1/revocations").bearer_auth(&admin).json(&json!({"key": "0a"})))
        .await
        .says(404, "no key '0a'");
    assert!(brevet.accepts("karmada", &token).await);
    assert!(!brevet.process.stdout().contains("eyJ"));
    brevet.revoke(&admin, json!({"trust": "corp", "subject": "JoeyJones@mail.example.com"})).await;
}

#[tokio::test]
async fn explain_knows_what_only_the_store_does() {
    let (idp, brevet) = start(|setup| setup).await;
    let admin = brevet.admin_token(&idp).await;
    let question = json!({"trust": "corp", "claims": {"sub": "ci", "groups": ["team-a"]}, "target": "team-a-deployer"});
    let explain = async || Answer::to(brevet.post("/admin/v1/explain").bearer_auth(&admin).json(&question)).await;
    let answer = explain().await.expect(200);
    assert_eq!(
        (&answer["allowed"], &answer["rule"], &answer["target"]),
        (&json!(true), &json!("teams"), &json!(TARGET))
    );
    brevet.revoke(&admin, json!({"namespace": "team-a", "block": true})).await;
    assert_eq!(explain().await.says(200, "matches, but its namespace is blocked")["allowed"], false);
}
