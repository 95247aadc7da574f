//! What an exchange gives.

use serde_json::json;

use super::{TARGET, start};
use crate::harness::{Answer, brevet::exchange_form, claims_of, header_of, now, until};

#[tokio::test]
async fn a_token_has_the_documented_claims() {
    let (idp, brevet) = start(|setup| setup).await;
    let answer = brevet.exchange(&idp.jwt(json!({})), TARGET).await;
    assert_eq!(answer.headers["cache-control"], "no-store");
    let mut answer = answer.expect(200);
    let token = answer["access_token"].take().as_str().unwrap().to_owned();
    let jwt = "urn:ietf:params:oauth:token-type:jwt";
    assert_eq!(
        answer,
        json!({"access_token": null, "issued_token_type": jwt, "token_type": "Bearer", "expires_in": 900})
    );

    let (header, claims) = (header_of(&token), claims_of(&token));
    assert_eq!(header, json!({"alg": "ES256", "typ": "JWT", "kid": header["kid"].as_str().unwrap()}));
    let issued = claims["iat"].as_i64().unwrap();
    let brevet_claim = json!({
        "v": 1, "namespace": "team-a", "secret": "deployer", "cluster": "karmada",
        "trust": "corp", "subject": "ci", "rule": "teams", "position": 0,
    });
    let expected = json!({
        "iss": brevet.url, "sub": "corp:ci", "aud": "team-a-deployer", "iat": issued, "nbf": issued, "exp": issued + 900,
        "jti": claims["jti"].as_str().unwrap(), "groups": ["brevet:namespace:team-a"], "brevet": brevet_claim,
    });
    assert_eq!(claims, expected);
    assert!((now() - 120..=now()).contains(&issued));
}

#[tokio::test]
async fn a_token_ends_with_the_earliest_of_its_rule_its_request_and_its_company_jwt() {
    let long = json!({"name": "long", "trust": "corp", "targets": ["*/long"], "when": true, "ttl": "24h", "outliveSubject": true});
    let (idp, brevet) = start(|setup| setup.with("rules", long)).await;
    let ends = now() + 300;
    let jwt = idp.jwt(json!({ "exp": ends }));
    assert_eq!(claims_of(&brevet.token(&jwt, TARGET).await)["exp"], ends);

    let asking = async |seconds: &str| {
        Answer::to(
            brevet.post("/token").form(&[&exchange_form(&jwt, "a/long")[..], &[("expires_in", seconds)]].concat()),
        )
        .await
    };
    assert_eq!(asking("60").await.expect(200)["expires_in"], 60);
    assert_eq!(asking("9223372036854775807").await.expect(200)["expires_in"], 24 * 3600);
    for bad in ["0", "-5", "15m", "1.5"] {
        asking(bad).await.says(400, "expires_in must be a whole number");
    }
}

#[tokio::test]
async fn a_token_that_was_accepted_is_refused_once_it_has_expired() {
    let (idp, brevet) = start(|setup| setup).await;
    let token = brevet.token(&idp.jwt(json!({"exp": now() + 6})), TARGET).await;
    assert!(brevet.accepts("karmada", &token).await);
    until("expiry", async || now() >= claims_of(&token)["exp"].as_i64().unwrap()).await;
    brevet.review("karmada", &token).await.says(200, "it expired at");
}

#[tokio::test]
async fn a_rule_sets_the_name_the_groups_the_audience_and_the_algorithm() {
    let cloud = json!({
        "name": "azure", "trust": "corp", "targets": ["*/deployer"], "when": "has(claims.cloud)", "algorithm": "RS256",
        "username": "target.namespace + '/' + claims.sub", "groups": "claims.groups.map(g, 'corp:' + g)",
        "audience": "'api://AzureADTokenExchange'",
    });
    let (idp, brevet) = start(|mut setup| {
        setup.config["rules"].as_array_mut().unwrap().insert(0, cloud);
        setup
    })
    .await;
    // No pair could spell this audience, so two targets share it.
    for team in ["team-a", "team-b"] {
        let token = brevet.token(&idp.jwt(json!({"cloud": true})), &format!("{team}/deployer")).await;
        let claims = claims_of(&token);
        assert_eq!(header_of(&token)["alg"], "RS256");
        assert_eq!(
            (&claims["sub"], &claims["aud"]),
            (&json!(format!("{team}/ci")), &json!("api://AzureADTokenExchange"))
        );
        assert_eq!(claims["groups"], json!(["corp:team-a", format!("brevet:namespace:{team}")]));
        brevet.review("karmada", &token).await.says(200, "was issued for no cluster");
    }
}

#[tokio::test]
async fn every_route_is_under_the_issuers_path() {
    let (idp, brevet) = start(|setup| {
        let issuer = format!("{}/sts/v1/", setup.config["issuer"].as_str().unwrap());
        setup.set("issuer", issuer)
    })
    .await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    assert!(brevet.accepts("karmada", &token).await);
    let discovery = brevet.get("/.well-known/openid-configuration").await.expect(200);
    assert_eq!(
        (&discovery["issuer"], &discovery["jwks_uri"]),
        (&claims_of(&token)["iss"], &json!(format!("{}/jwks", brevet.url)))
    );
    brevet.revoke(&brevet.admin_token(&idp).await, json!({"target": TARGET})).await;
    brevet.get("/docs").await.says(200, "swagger-ui");

    let root = brevet.url.trim_end_matches("/sts/v1");
    for (path, status) in [("/jwks", 404), ("/readyz", 200), ("/.well-known/oauth-authorization-server/sts/v1", 200)] {
        Answer::to(brevet.http.get(format!("{root}{path}"))).await.expect(status);
    }
}
