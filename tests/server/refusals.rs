//! What an exchange refuses, each with its own message.

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use super::{TARGET, start};
use crate::harness::{
    Answer, Idp,
    brevet::exchange_form,
    idp::{rsa_jwk, sign, sign_with},
    now,
};

#[tokio::test]
async fn a_flawed_company_jwt_is_refused_with_its_cause() {
    let (idp, brevet) = start(|setup| setup).await;
    let (claims, good) = (idp.claims(json!({})), idp.jwt(json!({})));
    let with_header = |header: Value| sign(&header, &claims);
    // The classic confusion: the issuer's public key as the shared secret.
    let secret = hmac::Key::new(hmac::HMAC_SHA256, rsa_jwk("rsa")["n"].as_str().unwrap().as_bytes());
    let other_signature = idp.jwt(json!({"sub": "other"})).rsplit_once('.').unwrap().1.to_owned();
    let cases = [
        (sign_with(&json!({"alg": "none"}), &claims, |_| vec![]), "unsigned (alg none)"),
        (sign_with(&json!({"alg": "nOnE", "kid": "rsa"}), &claims, |_| vec![]), "unsigned (alg none)"),
        (
            sign_with(&json!({"alg": "HS256", "kid": "rsa"}), &claims, |text| {
                hmac::sign(&secret, text).as_ref().to_vec()
            }),
            "(HMAC)",
        ),
        (with_header(json!({"alg": "ES256K"})), "algorithm 'ES256K' is not supported"),
        (with_header(json!({"alg": "ES256", "kid": "rsa"})), "no ES256 signing key with the id 'rsa'"),
        (with_header(json!({"alg": "RS256", "crit": ["exp"]})), "crit header"),
        (with_header(json!({"alg": "RS256", "crit": null})), "crit header"),
        (with_header(json!({"alg": "RS256", "typ": "logout+jwt"})), "logout"),
        (format!("{}.{other_signature}", good.rsplit_once('.').unwrap().0), "signature does not verify"),
        (idp.jwt(json!({"aud": "grafana"})), "is for the audience 'grafana'"),
        (idp.jwt(json!({"aud": ["brevet-staging", "x"]})), "is for the audience 'brevet-staging, x'"),
        (idp.jwt(json!({"aud": null})), "no aud claim"),
        (idp.jwt(json!({"sub": null})), "no sub claim"),
        (idp.jwt(json!({"sub": ""})), "no sub claim"),
        (idp.jwt(json!({"sub": 7})), "sub claim must be a string"),
        (idp.jwt(json!({"sub": "a\r\nb"})), "no control character"),
        (idp.jwt(json!({"sub": "repo:eyJ.eyJ.a"})), "looks like a token"),
        (idp.jwt(json!({"exp": null})), "no exp claim"),
        (idp.jwt(json!({"exp": "never"})), "exp claim must be a number"),
        (idp.jwt(json!({"exp": 1})), "expired at 1970-01-01T00:00:01Z"),
        (idp.jwt(json!({"exp": -1e300})), "expired at"),
        (idp.jwt(json!({"nbf": now() + 600})), "its nbf is"),
        (idp.jwt(json!({"iat": now() + 600})), "its iat is"),
        (idp.jwt(json!({"iss": null})), "no iss claim"),
        (idp.jwt(json!({"iss": "https://idp.invalid"})), "unknown issuer, 'https://idp.invalid'"),
        (brevet.token(&good, TARGET).await, "a Brevet token cannot be exchanged again"),
        (idp.jwt(json!({"padding": "x".repeat(32 << 10)})), "limit of 32 KiB"),
        ("gho_0123456789".to_owned(), "opaque access token"),
        ("a.b.c.d.e".to_owned(), "(a JWE)"),
        (good[3..].to_owned(), "header is not a JSON object"),
    ];
    for (jwt, words) in cases {
        let answer = brevet.exchange(&jwt, TARGET).await;
        assert!(!answer.text.contains(&jwt), "{words}");
        assert_eq!(answer.says(400, words)["error"], "invalid_request", "{words}");
    }
}

#[tokio::test]
async fn a_flawed_form_is_refused_with_its_cause() {
    let (idp, brevet) = start(|setup| setup).await;
    let jwt = idp.jwt(json!({}));
    let form = exchange_form(&jwt, TARGET);
    let plus = |name, value| [&form[..], &[(name, value)]].concat();
    let with =
        |name, value| form.iter().map(|&(key, old)| (key, if key == name { value } else { old })).collect::<Vec<_>>();
    let cases = [
        (plus("audience", TARGET), "invalid_request", "'audience' is repeated"),
        (plus("subject_token", &jwt), "invalid_request", "'subject_token' is repeated"),
        (plus("actor_token", &jwt), "invalid_request", "actor_token is not supported"),
        (plus("resource", "https://a.invalid"), "invalid_target", "resource is not supported"),
        (
            plus("requested_token_type", "urn:ietf:params:oauth:token-type:saml2"),
            "invalid_request",
            "requested_token_type must be",
        ),
        (with("subject_token_type", "jwt"), "invalid_request", "subject_token_type must be"),
        (with("grant_type", "password"), "unsupported_grant_type", "grant_type must be"),
        (with("audience", ""), "invalid_request", "audience is missing"),
        (with("audience", "deployer"), "invalid_target", "write namespace/secret"),
        (with("audience", "Team-A/deployer"), "invalid_target", "is not a namespace"),
        (with("audience", &jwt), "invalid_target", "looks like a token"),
        (with("audience", "team-a/deployer@mars"), "invalid_target", "the cluster 'mars' is unknown"),
    ];
    for (form, error, words) in cases {
        assert_eq!(Answer::to(brevet.post("/token").form(&form)).await.says(400, words)["error"], error, "{words}");
    }
    let disguised = brevet.post("/token").header("content-type", "application/x-www-form-urlencoded; charset=UTF-8");
    Answer::to(disguised.body("audience=a/b&%61udience=c/d")).await.says(400, "'audience' is repeated");
    Answer::to(brevet.post("/token").json(&json!({}))).await.says(400, "must be a form");
    for fine in [
        plus("scope", "openid"),
        plus("client_id", "x"),
        with("subject_token_type", "urn:ietf:params:oauth:token-type:id_token"),
    ] {
        Answer::to(brevet.post("/token").form(&fine)).await.expect(200);
    }
}

#[tokio::test]
async fn claims_cannot_buy_a_reserved_name_or_target() {
    let names = json!({
        "name": "names", "trust": "corp", "targets": ["*/named"], "when": true,
        "username": "claims.sub", "groups": "claims.groups", "allowSystemNames": ["system:karmada:agent*", "system:m*"],
    });
    let anything = json!({"name": "anything", "trust": "corp", "targets": ["*/*"], "when": true});
    let (idp, brevet) = start(|setup| setup.with("rules", names).with("rules", anything)).await;
    for (claims, words) in [
        (json!({"sub": "system:admin"}), "'system:admin' starts with system:"),
        (json!({"groups": ["system:nodes"]}), "'system:nodes' starts with system:"),
        (json!({"groups": ["system:masters"]}), "never gives"),
        (json!({"sub": "system:karmada:agent:rbac-generator"}), "never gives"),
        (json!({"groups": ["brevet:namespace:team-b"]}), "starts with brevet:"),
        (json!({"groups": [" system:masters"]}), "space around it"),
    ] {
        assert_eq!(brevet.exchange(&idp.jwt(claims), "a/named").await.says(400, words)["error"], "invalid_target");
    }
    brevet.token(&idp.jwt(json!({"sub": "system:karmada:agent:member1"})), "a/named").await;
    for target in ["brevet/admin", "brevet-admin", "kube-system/x", "karmada/cluster-member1", "karmada-es-m1/x"] {
        brevet.exchange(&idp.jwt(json!({})), target).await.says(400, "invalid_target");
    }
}

#[tokio::test]
async fn a_denial_tells_the_audit_log_about_the_rules_and_the_caller_nothing() {
    let (idp, brevet) = start(|setup| setup).await;
    let answer = brevet.exchange(&idp.jwt(json!({"groups": null})), TARGET).await;
    assert!(!answer.text.contains("teams") && !answer.text.contains("groups"), "{}", answer.text);
    answer.says(400, "policy gives 'ci' no token for team-a/deployer");
    let line = brevet.process.audited("exchange.refused", |_| true).await;
    assert_eq!(line["detail"], "no rule matches; rule teams: `when` failed: 'groups' is missing");
}

#[tokio::test]
async fn no_url_in_a_token_is_fetched() {
    let ((idp, brevet), stranger) = (start(|setup| setup).await, Idp::start().await);
    stranger.publish("/jwks", &json!({"keys": [rsa_jwk("theirs")]}));
    let url = format!("{}/jwks", stranger.url);
    let header = json!({"alg": "RS256", "kid": "theirs", "jku": url, "x5u": url, "jwk": rsa_jwk("theirs")});
    brevet.exchange(&sign(&header, &idp.claims(json!({}))), TARGET).await.says(400, "no RS256 signing key");
    brevet.exchange(&stranger.jwt(json!({})), TARGET).await.says(400, "unknown issuer");

    let overage =
        json!({"groups": null, "_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": url}}});
    brevet.exchange(&idp.jwt(overage), TARGET).await.says(400, "Azure's pointer");
    assert_eq!(stranger.requests_for("/jwks") + stranger.requests_for(crate::harness::idp::DISCOVERY), 0);
}
