//! The token webhook, as a caller sees it.

use serde_json::json;

use super::{TARGET, jti, start};
use crate::harness::{Answer, Ca, brevet::token_review, claims_of, header_of, http_client, idp, until};

#[tokio::test]
async fn a_review_answers_in_the_version_asked_and_never_vouches_for_another_audience() {
    let (idp, brevet) = start(|setup| setup).await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    let ask = async |version: &str, audiences: &[&str]| {
        let review = json!({"apiVersion": version, "kind": "TokenReview", "spec": {"token": token, "audiences": audiences}, "status": {}});
        Answer::to(brevet.post("/clusters/karmada/tokenreview?timeout=30s").json(&review)).await
    };
    for version in ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"] {
        let mut answer = ask(version, &["https://kubernetes.default.svc"]).await.expect(200);
        assert!(answer["status"]["user"]["extra"]["brevet.dev/state"].take()[0].is_string());
        let extra = json!({
            "authentication.kubernetes.io/credential-id": [format!("JTI={}", jti(&token).as_str().unwrap())],
            "brevet.dev/target": [TARGET], "brevet.dev/trust": ["corp"], "brevet.dev/subject": ["ci"], "brevet.dev/state": null,
        });
        let user = json!({"username": "corp:ci", "groups": ["brevet:namespace:team-a"], "extra": extra});
        assert_eq!(
            answer,
            json!({"apiVersion": version, "kind": "TokenReview", "status": {"authenticated": true, "user": user}})
        );
    }
    let answer = ask("authentication.k8s.io/v1", &["vault", "team-a-deployer"]).await.expect(200);
    assert_eq!(answer["status"]["audiences"], json!(["team-a-deployer"]));
    ask("authentication.k8s.io/v2", &[]).await.says(400, "apiVersion must be");
    brevet.review("mars", &token).await.says(404, "no cluster 'mars'");
}

#[tokio::test]
async fn a_forged_token_is_refused_and_a_foreign_one_leaves_no_trace() {
    let (idp, brevet) = start(|setup| setup).await;
    let (jwt, token) = (idp.jwt(json!({})), brevet.token(&idp.jwt(json!({})), TARGET).await);
    for foreign in ["", "abcdef.0123456789abcdef", "a.b.c", &jwt] {
        assert_eq!(brevet.review("karmada", foreign).await.expect(200)["status"], json!({"authenticated": false}));
    }
    assert!(brevet.accepts("karmada", &token).await);
    let (header, mut claims, parts) = (header_of(&token), claims_of(&token), token.split('.').collect::<Vec<_>>());
    claims["sub"] = "admin".into();
    let forgeries = [
        [parts[0], &idp::encode(claims.to_string()), parts[2]].join("."),
        [parts[0], parts[1], ""].join("."),
        idp::sign_with(&json!({"alg": "none", "typ": "JWT", "kid": header["kid"]}), &claims, |_| vec![]),
        idp::sign(&json!({"alg": "RS256", "typ": "JWT", "kid": "rsa"}), &claims),
    ];
    for forged in &forgeries {
        assert_eq!(
            brevet.review("karmada", forged).await.says(200, "Brevet refuses the token")["status"]["authenticated"],
            false
        );
    }
    until("the audit lines", async || brevet.process.audit("review.refused").len() >= forgeries.len()).await;
    assert_eq!(brevet.process.audit("review.refused").len(), forgeries.len());

    // Nor does a forgery learn what is revoked.
    brevet.revoke(&brevet.admin_token(&idp).await, json!({"namespace": "team-a", "block": true})).await;
    brevet.review("karmada", &forgeries[3]).await.says(200, "its key is unknown");
}

#[tokio::test]
async fn a_token_that_was_seen_before_still_answers_to_the_config_of_now() {
    let (idp, mut brevet) = start(|setup| setup).await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    assert!(brevet.accepts("karmada", &token).await);
    brevet.setup.config["clusters"][0]["accepts"] = json!(["team-b/*"]);
    brevet.setup.save();
    until("the reload", async || brevet.review("karmada", &token).await.text.contains("no longer accepts")).await;
    (brevet.setup.config["trust"], brevet.setup.config["rules"]) = (json!([]), json!([]));
    brevet.setup.save();
    until("the reload", async || brevet.review("karmada", &token).await.text.contains("'corp' has left the config"))
        .await;
}

#[tokio::test]
async fn a_cluster_may_demand_its_apiservers_token_or_certificate() {
    let (ca, other_ca) = (Ca::new("apiservers"), Ca::new("others"));
    let (_idp, brevet) = start(|setup| {
        setup.folder.write("callers", "new-secret\r\nold-secret\r\n");
        setup.folder.write("callers.crt", &ca.cert_pem);
        setup.folder.write("others.crt", &other_ca.cert_pem);
        let clusters = json!([
            {"name": "by-token", "callerTokenFile": "callers"},
            {"name": "by-ca", "callerCaFile": "callers.crt"},
            {"name": "by-other-ca", "callerCaFile": "others.crt"},
            {"name": "open"},
        ]);
        setup.set("clusters", clusters)
    })
    .await;
    let review = |http: &reqwest::Client, cluster: &str| {
        http.post(format!("{}/clusters/{cluster}/tokenreview", brevet.url)).json(&token_review("x"))
    };
    Answer::to(review(&brevet.http, "open")).await.expect(200);
    Answer::to(review(&brevet.http, "by-token")).await.says(401, "no bearer token");
    Answer::to(review(&brevet.http, "by-token").bearer_auth("new"))
        .await
        .says(401, "not in the cluster's callerTokenFile");
    for secret in ["new-secret", "old-secret"] {
        Answer::to(review(&brevet.http, "by-token").bearer_auth(secret)).await.expect(200);
    }

    Answer::to(review(&brevet.http, "by-ca")).await.says(401, "no client certificate");
    let certified = http_client(Some(&brevet.setup.ca.cert_pem))
        .identity(ca.issue("apiserver", None, &[]).identity())
        .build()
        .unwrap();
    Answer::to(review(&certified, "by-ca")).await.expect(200);
    // On the same connection: one cluster's pass is not another's.
    Answer::to(review(&certified, "by-other-ca")).await.says(401, "not from the cluster's callerCaFile");
    assert!(!brevet.process.stdout().contains("-secret"));
}

#[tokio::test]
async fn a_repeated_access_review_answers_to_its_own_cluster_and_the_config_of_now() {
    let (_idp, mut brevet) =
        start(|setup| setup.with("clusters", json!({"name": "plane", "authorizes": true, "agents": true}))).await;
    let spec = json!({"user": "system:karmada:agent:m1", "nonResourceAttributes": {"verb": "get", "path": "/api"}});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let (http, url) = (brevet.http.clone(), brevet.url.clone());
    let is_allowed = async |cluster: &str| {
        let request = http.post(format!("{url}/clusters/{cluster}/subjectaccessreview")).json(&review);
        Answer::to(request).await.expect(200)["status"]["allowed"] == true
    };
    for (cluster, expected) in
        [("plane", true), ("plane", true), ("karmada", false), ("karmada", false), ("plane", true)]
    {
        assert_eq!(is_allowed(cluster).await, expected);
    }
    brevet.setup.config["clusters"][1]["agents"] = false.into();
    brevet.setup.save();
    until("the reload", async || !is_allowed("plane").await).await;
}
