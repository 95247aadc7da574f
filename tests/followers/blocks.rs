//! The config's `blocks`.

use serde_json::json;

use super::{TARGET, as_admin, reload};
use crate::harness::{Idp, Setup, assert_contains, claims_of, header_of, run};

#[tokio::test]
async fn a_block_refuses_while_it_stands_and_its_removal_revives_only_what_was_not_revoked() {
    let idp = Idp::start().await;
    let mut server = Setup::new(&idp).set("console", true).start().await;
    let jwt = idp.jwt(json!({}));
    let [kept, revoked] = [server.token(&jwt, TARGET).await, server.token(&jwt, TARGET).await];
    let neighbour = server.token(&idp.jwt(json!({"sub": "other"})), TARGET).await;

    server.setup.config["blocks"] = json!([{"trust": idp.url, "subject": "ci", "reason": "<b>leaked"}]);
    reload(&server).await;
    server.review("karmada", &kept).await.says(200, "its subject is blocked by `blocks`");
    server.exchange(&jwt, TARGET).await.says(400, "blocked");
    assert!(server.accepts("karmada", &neighbour).await);
    let listed = as_admin(&server, &idp, &["revocations", "--blocks"]).await;
    assert_contains(&listed.stderr, r#"the config also blocks {trust: "corp", subject: "ci""#);
    assert!(!as_admin(&server, &idp, &["tokens", "--subject", "ci"]).await.ok().contains("corp:ci"));
    let cookie = format!("__Host-brevet-session={}", server.admin_token(&idp).await);
    crate::harness::Answer::to(server.http.get(format!("{}/console/", server.url)).header("cookie", cookie))
        .await
        .says(200, "&lt;b&gt;leaked");
    let said =
        as_admin(&server, &idp, &["revoke", "--token-id", claims_of(&revoked)["jti"].as_str().unwrap()]).await.ok();
    assert_contains(&said, "it killed 1 live token");

    // A key that is blocked signs no more, and is not published.
    let key = header_of(&kept)["kid"].take();
    server.setup.config["blocks"] = json!([{"key": key}]);
    reload(&server).await;
    assert!(
        !server.accepts("karmada", &kept).await && server.accepts("karmada", &server.token(&jwt, TARGET).await).await
    );
    assert!(!server.get("/jwks").await.text.contains(key.as_str().unwrap()));

    server.setup.config["blocks"] = json!([]);
    reload(&server).await;
    assert_eq!([server.accepts("karmada", &kept).await, server.accepts("karmada", &revoked).await], [true, false]);
}

#[tokio::test]
async fn a_block_or_a_limit_that_would_do_nothing_is_refused_with_its_line() {
    let idp = Idp::start().await;
    let cluster = |key: &str, value: serde_json::Value| ("clusters", json!([{"name": "karmada", key: value}]));
    for ((key, value), words) in [
        (("blocks", json!([{"trust": "crop", "subject": "ci"}])), "did you mean 'corp'"),
        (("blocks", json!([{"subject": "ci"}])), "name exactly one"),
        (("blocks", json!([{"reason": "leaked"}])), "name exactly one"),
        (("blocks", json!([{"namespace": "team-a", "cluster": "karmda"}])), "no cluster 'karmda'"),
        (("blocks", json!([{"tokenId": "abc"}])), "32 lower-case hex"),
        (("blocks", json!([{"user": "corp:ci"}])), "username"),
        (cluster("maxStaleness", json!("0s")), "at least 1s"),
        (cluster("followerTokenHashes", json!(["hunter2"])), "SHA-256"),
    ] {
        let refusal = run(&mut Setup::new(&idp).set(key, value).command(&["check", "--skip-files"])).await.failed();
        assert!(refusal.contains(words) && refusal.contains("line") && !refusal.contains("hunter2"), "{refusal}");
    }
}
