//! Issuers as they are: their names, their keys, and how they serve them.

use std::io::Write;

use axum::{Router, response::Redirect, routing::get};
use base64::prelude::*;
use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{
    Brevet, Idp, Setup, assert_contains,
    idp::{DISCOVERY, RSA, rsa_jwk, sign, sign_with},
    now, run,
};

const TARGET: &str = "team-a/deployer";

/// With these changes to the trust.
fn setup(idp: &Idp, trust: Value) -> Setup {
    let mut setup = Setup::new(idp);
    setup.config["trust"][0].as_object_mut().unwrap().extend(trust.as_object().unwrap().clone());
    setup
}

async fn named(idp: &Idp, issuer: &str) -> Brevet {
    setup(idp, json!({"issuer": issuer, "jwksUri": format!("{}/jwks", idp.url)})).start().await
}

#[tokio::test]
async fn an_issuer_that_is_not_fetched_from_may_have_any_name() {
    let idp = Idp::start().await;
    for issuer in ["http://adfs.example.test/adfs/services/trust", "accounts.google.com", "kubernetes/serviceaccount"] {
        named(&idp, issuer).await.token(&idp.jwt(json!({"iss": issuer})), TARGET).await;
        let check = async |trust| run(&mut setup(&idp, trust).command(&["check"])).await.failed();
        assert_contains(&check(json!({"issuer": issuer})).await, "if that is its name, set jwksUri or jwksFile");
        assert_contains(&check(json!({"issuer": issuer, "jwksUri": "http://adfs.example.test/k"})).await, "use https");
    }
}

#[tokio::test]
async fn entras_three_traps_are_named() {
    let idp = Idp::start().await;
    let version_2 = "https://login.microsoftonline.com/1234/v2.0";
    let brevet = named(&idp, version_2).await;
    let from = |issuer: &str| idp.jwt(json!({"iss": issuer}));
    brevet.exchange(&from("https://sts.windows.net/1234/"), TARGET).await.says(400, "requestedAccessTokenVersion");
    let stranger = brevet.exchange(&from("https://sts.windows.net/5678/"), TARGET).await;
    assert!(stranger.status == 400 && !stranger.text.contains("1234"), "{stranger:?}");

    let (header, claims) = (json!({"alg": "RS256", "kid": "rsa", "nonce": "a"}), idp.claims(json!({"iss": version_2})));
    brevet.exchange(&sign_with(&header, &claims, |_| vec![1; 256]), TARGET).await.says(400, "Microsoft Graph");
    brevet.token(&sign(&header, &claims), TARGET).await;

    idp.publish(DISCOVERY, &json!({"issuer": version_2.replace("1234", "{tenantid}")}));
    Setup::new(&idp).start().await.process.logged("name one tenant's issuer").await;
}

#[tokio::test]
async fn a_key_is_used_in_any_form_that_says_it_signs_jwts() {
    use aws_lc_rs::encoding::AsDer;

    let idp = Idp::start().await;
    let certificate =
        |key: &KeyPair| BASE64_STANDARD.encode(CertificateParams::default().self_signed(key).unwrap().der());
    let ours = certificate(&KeyPair::try_from(RSA.as_der().unwrap().as_ref()).unwrap());
    let ec = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let modulus = rsa_jwk("")["n"].as_str().unwrap().to_owned();
    let rows = [
        (json!({"use": "jwt-svid"}), true),
        (json!({"use": "x509-svid"}), false),
        (json!({"use": null, "key_ops": ["verify"]}), true),
        (json!({"use": null, "key_ops": ["wrapKey"]}), false),
        (json!({"n": format!("{}\r\n{}", &modulus[..76], &modulus[76..])}), true),
        (json!({"n": null, "e": null, "x5c": [ours]}), true),
        (json!({"n": null, "e": null, "x5c": [certificate(&ec), ours]}), false),
        (json!({"n": null, "e": null, "x5c": [ours], "use": "enc"}), false),
    ];
    let key = |(row, (changes, _)): (usize, &(Value, bool))| {
        let mut key = rsa_jwk(&row.to_string());
        key.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        key
    };
    // The first has the id of a later one, as happens when an issuer lists one key for each algorithm.
    let mut keys = vec![json!({"kty": "EC", "crv": "P-256", "kid": "0", "x5c": [certificate(&ec)]})];
    keys.extend(rows.iter().enumerate().map(key));
    idp.publish("/jwks", &json!({"keys": keys}));
    let (brevet, claims) = (Setup::new(&idp).start().await, idp.claims(json!({})));
    for (row, (changes, works)) in rows.iter().enumerate() {
        let answer = brevet.exchange(&sign(&json!({"alg": "RS256", "kid": row.to_string()}), &claims), TARGET).await;
        assert_eq!(answer.status, if *works { 200 } else { 400 }, "{changes}: {}", answer.text);
    }
    let signing = &aws_lc_rs::signature::ECDSA_P256_SHA256_FIXED_SIGNING;
    let ec = aws_lc_rs::signature::EcdsaKeyPair::from_pkcs8(signing, ec.serialized_der()).unwrap();
    let signature = |text: &[u8]| ec.sign(&aws_lc_rs::rand::SystemRandom::new(), text).unwrap().as_ref().to_vec();
    brevet.token(&sign_with(&json!({"alg": "ES256", "kid": "0"}), &claims, signature), TARGET).await;
}

#[tokio::test]
async fn a_time_in_quotes_is_checked_as_any_other() {
    let idp = Idp::start().await;
    let (brevet, at) = (Setup::new(&idp).start().await, |seconds: i64| (now() + seconds).to_string());
    brevet.token(&idp.jwt(json!({"exp": at(3600), "iat": at(-5)})), TARGET).await;
    for (claims, words) in [
        (json!({"exp": at(-5)}), "expired at"),
        (json!({"nbf": at(3000)}), "not valid yet"),
        (json!({"exp": "inf"}), "must be a number"),
    ] {
        brevet.exchange(&idp.jwt(claims), TARGET).await.says(400, words);
    }
}

#[tokio::test]
async fn keys_are_read_from_behind_a_redirect_in_gzip_and_within_the_limit() {
    let gzip = |text: String| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        ([("content-type", "binary/octet-stream"), ("content-encoding", "gzip")], encoder.finish().unwrap())
    };
    let jwks = json!({"keys": [rsa_jwk("rsa")]});
    let (small, large) = (gzip(format!("\u{feff}{jwks}")), gzip(format!("{jwks}{}", " ".repeat(1 << 20))));
    let routes = Router::new()
        .route("/moved", get(async || Redirect::permanent("/small")))
        .route("/loop", get(async || Redirect::permanent("/loop")))
        .route("/small", get(move || std::future::ready(small.clone())))
        .route("/large", get(move || std::future::ready(large.clone())));
    let (idp, listener) = (Idp::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let bucket = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    let mut setup = setup(&idp, json!({"jwksUri": format!("{bucket}/moved")}));
    for (name, uri) in
        [("a", format!("{bucket}/large")), ("b", format!("{bucket}/loop")), ("c", idp.url.clone() + DISCOVERY)]
    {
        setup = setup.with("trust", json!({"name": name, "issuer": name, "audiences": ["a"], "jwksUri": uri}));
    }
    let brevet = setup.start().await;
    brevet.token(&idp.jwt(json!({})), TARGET).await;
    for words in ["over the limit of 1024 KiB", "at most 10 times", "it is a discovery document"] {
        brevet.process.logged(words).await;
    }
}

#[tokio::test]
async fn a_bearer_token_never_follows_a_redirect_to_another_host() {
    let serve = async |routes: Router| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        url
    };
    let keys = async |headers: http::HeaderMap| {
        let is_clean = !headers.contains_key("authorization") && !headers.contains_key("referer");
        json!({"keys": if is_clean { vec![rsa_jwk("rsa")] } else { Vec::new() }}).to_string()
    };
    let bucket = serve(Router::new().route("/a", get(async || Redirect::permanent("/b"))).route("/b", get(keys))).await;
    let onward = move || std::future::ready(Redirect::permanent(&format!("{bucket}/a")));
    let (idp, issuer) = (Idp::start().await, serve(Router::new().fallback(onward)).await);
    let setup = setup(&idp, json!({"jwksUri": format!("{issuer}/jwks?key=secret"), "bearerFile": "bearer"}));
    setup.folder.write("bearer", "secret");
    setup.start().await.token(&idp.jwt(json!({})), TARGET).await;
}
