//! Discovery, `/revoke`, `/introspect` and the API's own description.

use openidconnect::{
    ClientId, HttpRequest, HttpResponse, IssuerUrl, Nonce,
    core::{CoreIdToken, CoreIdTokenVerifier, CoreProviderMetadata},
};
use serde_json::json;

use super::{TARGET, jti, start};
use crate::harness::Answer;

#[tokio::test]
async fn the_openidconnect_crate_discovers_brevet_and_verifies_its_tokens() {
    let rsa = json!({"name": "rsa", "trust": "corp", "targets": ["*/rsa"], "when": true, "algorithm": "RS256"});
    let (idp, brevet) = start(|setup| setup.with("rules", rsa)).await;
    let http = |request: HttpRequest| {
        let sent = brevet.http.get(request.uri().to_string()).send();
        async move {
            let answer = sent.await?;
            let (status, headers) = (answer.status(), answer.headers().clone());
            let mut response = HttpResponse::new(answer.bytes().await?.to_vec());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok::<_, reqwest::Error>(response)
        }
    };
    let provider =
        CoreProviderMetadata::discover_async(IssuerUrl::new(brevet.url.clone()).unwrap(), &http).await.unwrap();
    let verify = |token: &str, audience: &str| {
        let verifier = CoreIdTokenVerifier::new_public_client(
            ClientId::new(audience.into()),
            provider.issuer().clone(),
            provider.jwks().clone(),
        );
        let verifier = verifier.set_allowed_algs(provider.id_token_signing_alg_values_supported().clone());
        let claims = token.parse::<CoreIdToken>().unwrap().into_claims(&verifier, |_: Option<&Nonce>| Ok(()));
        claims.map(|claims| claims.subject().to_string()).ok()
    };
    for (target, audience) in [(TARGET, "team-a-deployer"), ("team-a/rsa", "team-a-rsa")] {
        let token = brevet.token(&idp.jwt(json!({})), target).await;
        assert_eq!(verify(&token, audience).as_deref(), Some("corp:ci"));
        assert_eq!(verify(&token, "team-b-deployer"), None);
    }
    let jwks = brevet.get("/jwks").await.expect(200);
    assert!(
        jwks["keys"]
            .as_array()
            .unwrap()
            .iter()
            .all(|key| key["d"].is_null() && !key["n"].as_str().unwrap_or("").starts_with('A'))
    );
}

#[tokio::test]
async fn introspection_is_for_inspectors_admins_and_the_token_itself() {
    let rule = json!({"name": "inspect", "trust": "corp", "targets": ["brevet/introspect"], "when": true});
    let (idp, brevet) = start(|setup| setup.with("rules", rule)).await;
    let jwt = idp.jwt(json!({}));
    let (token, other, inspector) = (
        brevet.token(&jwt, TARGET).await,
        brevet.token(&jwt, TARGET).await,
        brevet.token(&jwt, "brevet/introspect").await,
    );
    let admin = brevet.admin_token(&idp).await;
    let ask = async |bearer: &str| {
        Answer::to(brevet.post("/introspect").bearer_auth(bearer).form(&[("token", &token)])).await
    };
    for bearer in [&token, &inspector, &admin] {
        let answer = ask(bearer).await.expect(200);
        assert_eq!(
            (&answer["active"], &answer["jti"], &answer["username"]),
            (&json!(true), &jti(&token), &json!("corp:ci"))
        );
    }
    for bearer in [&other, &jwt, ""] {
        assert_eq!(ask(bearer).await.headers["www-authenticate"], "Bearer");
    }
    brevet.revoke(&admin, json!({"tokenId": jti(&token)})).await;
    for bearer in [&token, &inspector] {
        assert_eq!(ask(bearer).await.expect(200), json!({"active": false}));
    }
    brevet.revoke(&admin, json!({"tokenId": jti(&inspector)})).await;
    ask(&inspector).await.expect(401);
}

#[tokio::test]
async fn revoking_a_token_takes_the_token_and_writes_once() {
    let (idp, brevet) = start(|setup| setup).await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    let revoke = async |token: &str| {
        Answer::to(brevet.post("/revoke").form(&[("token", token), ("token_type_hint", "access_token")]))
            .await
            .expect(200)
    };
    for not_the_token in ["junk", &token[..token.len() - 4]] {
        revoke(not_the_token).await;
    }
    assert!(brevet.accepts("karmada", &token).await);
    futures_util::future::join_all((0..20).map(|_| revoke(&token))).await;
    assert!(!brevet.accepts("karmada", &token).await);
    assert_eq!(brevet.metric(r#"brevet_revocations_total{kind="token"}"#).await, 1.0);
}

#[tokio::test]
async fn the_docs_need_no_network_and_every_documented_route_exists() {
    let (_idp, brevet) = start(|setup| setup).await;
    let page = brevet.get("/docs").await;
    assert!(page.status == 200 && !page.text.contains("http"), "{}", page.text);
    let assets: Vec<&str> =
        page.text.split('"').filter(|part| [".js", ".css", ".png"].iter().any(|end| part.ends_with(end))).collect();
    assert!(assets.len() >= 3);
    for asset in assets {
        brevet.get(&format!("/docs/{asset}")).await.expect(200);
    }
    brevet.get("/docs/swagger-initializer.js").await.says(200, r#""validatorUrl": "none""#);
    brevet.get("/docs/..%2F..%2FCargo.toml").await.expect(404);

    let api = brevet.get("/openapi.json").await.expect(200);
    for (path, methods) in api["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let url = format!("{}{}", brevet.url, path.replace("{name}", "karmada").replace("{id}", "1"));
            let answer = Answer::to(brevet.http.request(method.to_uppercase().parse().unwrap(), url)).await;
            let expected: &[u16] =
                if path.starts_with("/admin") || path.ends_with("/feed") { &[401] } else { &[200, 400] };
            assert!(expected.contains(&answer.status), "{method} {path}: {}", answer.status);
        }
    }
}
