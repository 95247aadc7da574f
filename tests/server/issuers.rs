//! Issuers as they really are: untidy, sometimes down, and sometimes many under one name.

use std::sync::Arc;

use aws_lc_rs::{rand::SystemRandom, signature::*};
use base64::prelude::*;
use futures_util::future::join_all;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{TARGET, start};
use crate::harness::{
    Ca, Idp, Process, Setup, assert_contains, claims_of,
    idp::{DISCOVERY, encode, rsa_jwk, rsa_signature, sign, sign_with},
    now, run, until,
};

type Signer = Box<dyn Fn(&[u8]) -> Vec<u8>>;

fn ec_key(curve: &str, algorithm: &'static EcdsaSigningAlgorithm) -> (Value, Signer) {
    let key = EcdsaKeyPair::generate(algorithm).unwrap();
    let point = &key.public_key().as_ref()[1..];
    let (x, y) = point.split_at(point.len() / 2);
    let jwk = json!({"kty": "EC", "crv": curve, "kid": curve, "x": BASE64_URL_SAFE.encode(x), "y": BASE64_URL_SAFE.encode(y)});
    (jwk, Box::new(move |text| key.sign(&SystemRandom::new(), text).unwrap().as_ref().to_vec()))
}

#[tokio::test]
async fn every_asymmetric_algorithm_works_from_a_jwks_full_of_oddities() {
    let idp = Idp::start().await;
    // No alg or use; standard base64 with padding; and the leading zero that Java's BigInteger adds.
    let modulus = [vec![0], BASE64_URL_SAFE_NO_PAD.decode(rsa_jwk("")["n"].as_str().unwrap()).unwrap()].concat();
    let mut encryption = rsa_jwk("enc");
    encryption["use"] = "enc".into();
    let ed = Ed25519KeyPair::generate().unwrap();
    let mut keys = vec![
        encryption,
        json!({"kty": "oct", "kid": "oct", "k": "c2VjcmV0"}),
        json!({"kty": "AKP", "kid": "future", "pub": "AAAA"}),
        json!({"kty": "RSA", "kid": "broken", "n": 7}),
        json!({"kty": "EC", "crv": "P-256", "kid": "off-curve", "x": "AQ", "y": "AQ"}),
        json!("not a key"),
        json!({"kty": "RSA", "kid": "rsa", "n": BASE64_STANDARD.encode(modulus), "e": "AQAB", "x5c": 3}),
        json!({"kty": "OKP", "crv": "Ed25519", "kid": 42, "x": encode(ed.public_key())}),
    ];
    let mut signers: Vec<(&str, Value, Signer)> =
        vec![("EdDSA", json!(42), Box::new(move |text| ed.sign(text).as_ref().to_vec()))];
    let paddings: [(&str, &'static dyn RsaEncoding); 6] = [
        ("RS256", &RSA_PKCS1_SHA256),
        ("RS384", &RSA_PKCS1_SHA384),
        ("RS512", &RSA_PKCS1_SHA512),
        ("PS256", &RSA_PSS_SHA256),
        ("PS384", &RSA_PSS_SHA384),
        ("PS512", &RSA_PSS_SHA512),
    ];
    signers.extend(paddings.map(|(name, padding)| {
        (name, json!("rsa"), Box::new(move |text: &[u8]| rsa_signature(padding, text)) as Signer)
    }));
    for (name, curve, algorithm) in [
        ("ES256", "P-256", &ECDSA_P256_SHA256_FIXED_SIGNING),
        ("ES384", "P-384", &ECDSA_P384_SHA384_FIXED_SIGNING),
        ("ES512", "P-521", &ECDSA_P521_SHA512_FIXED_SIGNING),
    ] {
        let (jwk, signer) = ec_key(curve, algorithm);
        keys.push(jwk);
        signers.push((name, json!(curve), signer));
    }
    idp.publish("/jwks", &json!({ "keys": keys }));
    idp.publish(DISCOVERY, &json!({"issuer": idp.url, "jwks_uri": format!("{}/jwks", idp.url), "scopes_supported": 7, "token_endpoint": "?"}));
    let brevet = Setup::new(&idp).start().await;

    let claims = idp.claims(json!({}));
    for (algorithm, kid, signer) in &signers {
        for header in [json!({"alg": algorithm, "kid": kid}), json!({ "alg": algorithm })] {
            brevet.token(&sign_with(&header, &claims, signer), TARGET).await;
            let forged = sign_with(&header, &claims, |_| signer(b"something else"));
            brevet.exchange(&forged, TARGET).await.says(400, "signature does not verify");
        }
    }
    brevet
        .exchange(&sign(&json!({"alg": "RS256", "kid": "enc"}), &claims), TARGET)
        .await
        .says(400, "no RS256 signing key");
}

#[tokio::test]
async fn untidy_claims_and_pastes_work() {
    let (idp, brevet) = start(|mut setup| {
        setup.config["trust"][0]["clockSkew"] = Value::Null;
        setup
    })
    .await;
    let jwt = idp.jwt(json!({}));
    let pasted = [
        format!("{jwt}\n"),
        format!("  {jwt}\r\n"),
        format!("\u{feff}{jwt}"),
        format!("Bearer {jwt}"),
        format!("{jwt}=="),
    ];
    let claims = [
        json!({"aud": ["other", "brevet"]}),
        json!({"exp": now() as f64 + 600.75, "iat": now() as f64 - 0.5}),
        json!({"iat": now() + 55, "nbf": now() + 55}),
        json!({"iat": null, "jti": null}),
        json!({"exp": 1e30, "jti": 7}),
        json!({"groups": "team-a"}),
        json!({"sub": "Zoë O'Neil <zoe@example.com>"}),
    ];
    for jwt in pasted.into_iter().chain(claims.map(|claims| idp.jwt(claims))) {
        let token = brevet.token(&jwt, " team-a/deployer\n").await;
        assert!(claims_of(&token)["exp"].is_i64() && brevet.accepts("karmada", &format!("{token}\n")).await);
    }
    brevet.exchange(&idp.jwt(json!({"groups": "team-ab"})), TARGET).await.says(400, "invalid_target");
}

#[tokio::test]
async fn an_issuer_is_compared_exactly_and_a_near_miss_is_named() {
    let idp = Idp::start().await;
    let slashed = format!("{}/", idp.url);
    let mut setup = Setup::new(&idp);
    setup.config["trust"][0]["issuer"] = slashed.as_str().into();
    let brevet = setup.start().await;
    let jwt = idp.jwt(json!({ "iss": slashed }));
    brevet.exchange(&jwt, TARGET).await.says(503, "cannot be fetched");
    brevet.process.logged(&format!("names the issuer '{}', and the config has '{slashed}'", idp.url)).await;

    idp.publish(DISCOVERY, &json!({"issuer": slashed, "jwks_uri": format!("{slashed}jwks")}));
    until("the keys", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
    brevet
        .exchange(&idp.jwt(json!({})), TARGET)
        .await
        .says(400, &format!("compared exactly, and '{slashed}' is trusted"));
}

#[tokio::test]
async fn a_new_key_costs_one_shared_fetch_and_strangers_cannot_cause_a_flood() {
    let (idp, brevet) = start(|setup| setup).await;
    brevet.process.logged("fetched the issuer's keys").await;
    idp.publish("/jwks", &json!({"keys": [rsa_jwk("new")]}));
    let with_key = |kid: &str| sign(&json!({"alg": "RS256", "kid": kid}), &idp.claims(json!({})));
    let (jwt, started) = (with_key("new"), std::time::Instant::now());
    join_all((0..20).map(|_| brevet.token(&jwt, TARGET))).await;
    assert_eq!(idp.requests_for("/jwks"), 2);

    for kid in (0..30).map(|number| number.to_string()).chain(["rsa".to_owned()]) {
        brevet.exchange(&with_key(&kid), TARGET).await.says(400, "no RS256 signing key");
    }
    assert!(idp.requests_for("/jwks") as u64 <= 2 + started.elapsed().as_secs() / 3);
}

#[tokio::test]
async fn an_issuer_that_is_down_or_broken_costs_no_other_and_keeps_its_last_good_keys() {
    let other = Idp::start().await;
    other.set_down(true);
    let trust = json!({"name": "other", "issuer": other.url, "audiences": ["brevet"], "jwksUri": format!("{}/jwks", other.url)});
    let rule = json!({"name": "other", "trust": "other", "targets": [TARGET], "when": true});
    let (idp, brevet) = start(|setup| setup.with("trust", trust).with("rules", rule)).await;
    brevet.token(&idp.jwt(json!({})), TARGET).await;
    let jwt = other.jwt(json!({}));
    let answer = brevet.exchange(&jwt, TARGET).await.says(503, "cannot be fetched");
    assert_eq!(answer["error"], "temporarily_unavailable");
    assert!(!answer.to_string().contains("127.0.0.1"), "{answer}");
    brevet.process.logged(&format!("{}/jwks: it answered 503", other.url)).await;
    assert_eq!(brevet.metric(r#"brevet_issuer_up{trust="other"}"#).await, 0.0);

    other.set_down(false);
    until("the issuer to be back", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
    let unknown = sign(&json!({"alg": "RS256", "kid": "unknown"}), &other.claims(json!({})));
    for (document, words) in [
        (json!({"keys": [], "padding": "x".repeat(1 << 20)}), "limit of 1024 KiB"),
        (json!({"error": "try later"}), "it is not a JWKS"),
    ] {
        other.publish("/jwks", &document);
        until(words, async || {
            brevet.exchange(&unknown, TARGET).await.status == 503 && brevet.process.stderr().contains(words)
        })
        .await;
        brevet.token(&jwt, TARGET).await;
    }
    assert_eq!(other.requests_for(DISCOVERY), 0);
}

#[tokio::test]
async fn the_key_picks_between_trusts_that_share_an_issuer_and_may_not_be_in_two() {
    let (idp, (jwk, signer)) = (Idp::start().await, ec_key("P-256", &ECDSA_P256_SHA256_FIXED_SIGNING));
    let second = json!({"name": "second", "issuer": idp.url, "audiences": ["brevet"], "jwksFile": "second.json"});
    let setup = Setup::new(&idp)
        .with("trust", second)
        .with("rules", json!({"name": "second", "trust": "second", "targets": [TARGET], "when": true}));
    setup.folder.write("second.json", format!("\u{feff}{}\r\n", json!({ "keys": [jwk] })));
    let brevet = setup.start().await;
    let theirs = sign_with(&json!({"alg": "ES256", "kid": "P-256"}), &idp.claims(json!({})), signer);
    assert_eq!(claims_of(&brevet.token(&theirs, TARGET).await)["sub"], "second:ci");
    assert_eq!(claims_of(&brevet.token(&idp.jwt(json!({})), TARGET).await)["sub"], "corp:ci");

    brevet.setup.folder.write("second.json", json!({"keys": [rsa_jwk("same key, other id")]}).to_string());
    until("the reload", async || {
        brevet.exchange(&idp.jwt(json!({})), TARGET).await.text.contains("belongs to two trusts")
    })
    .await;
    let third = json!({"name": "third", "issuer": idp.url, "audiences": ["x"], "jwksFile": "second.json"});
    let twice = brevet.setup.replica().with("trust", third);
    twice.folder.write("second.json", brevet.setup.folder.read("second.json"));
    assert_contains(&run(&mut twice.command(&["check"])).await.failed(), "a same key as the trust second");
}

#[tokio::test]
async fn a_private_ca_and_the_proxy_variables_are_honoured() {
    let (idp, ca) = (Idp::start().await, Ca::new("corp"));
    let (issuer, proxy) = ("https://idp.test", tunnel(&idp, &ca).await);
    idp.publish(DISCOVERY, &json!({"issuer": issuer, "jwks_uri": format!("{issuer}/jwks")}));
    let outcome = async |trust: Value, no_proxy: &str| {
        let mut setup = Setup::new(&idp);
        setup.folder.write("corp.crt", ca.cert_pem.replace('\n', "\r\n"));
        setup.config["trust"][0].as_object_mut().unwrap().extend(trust.as_object().unwrap().clone());
        let process = Process::spawn(setup.command(&["serve"]).env("HTTPS_PROXY", &proxy).env("NO_PROXY", no_proxy));
        let mut brevet = setup.attach(process);
        brevet.wait_ready().await;
        (brevet.exchange(&idp.jwt(json!({"iss": trust["issuer"]})), TARGET).await, brevet)
    };
    outcome(json!({"issuer": issuer, "caFile": "corp.crt"}), "other.test").await.0.expect(200);
    let (answer, brevet) = outcome(json!({ "issuer": issuer }), "").await;
    answer.expect(503);
    brevet.process.logged("not from a trusted CA").await;
    // Only the proxy knows this name.
    outcome(json!({"issuer": issuer, "caFile": "corp.crt"}), "idp.test").await.0.says(503, "cannot be fetched");
}

/// An HTTP proxy that answers every CONNECT with the IdP behind TLS.
async fn tunnel(idp: &Idp, ca: &Ca) -> String {
    let leaf = ca.issue("idp", None, &["idp.test"]);
    let (chain, key) = (
        CertificateDer::from_pem_slice(leaf.cert_pem.as_bytes()),
        PrivateKeyDer::from_pem_slice(leaf.key_pem.as_bytes()),
    );
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![chain.unwrap()], key.unwrap());
    let (tls, behind) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap())), idp.url.replace("http://", ""));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (tls, behind) = (tls.clone(), behind.clone());
            tokio::spawn(async move {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(near.read_u8().await?);
                }
                near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut tls.accept(near).await?, &mut TcpStream::connect(behind).await?).await
            });
        }
    });
    url
}
