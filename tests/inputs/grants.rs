//! Token endpoints that do not go by RFC 6749.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use ::brevet::infra::net::tls;
use axum::{
    Router,
    http::{HeaderMap, Response, StatusCode},
};
use base64::prelude::*;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::kubeconfigs::Bench;
use crate::harness::{Brevet, Idp, Output, Setup, assert_contains, brevet, idp::DISCOVERY, run};

const ENCODED: &str = "ci:a%2Bb%2Fhunter2";
const PLAIN: &str = "ci:a+b/hunter2";
const FORM: &str = "form a+b/hunter2";

/// Runs `brevet token` at an endpoint that gives `answer` to the one login that it takes. Also returns those tried.
async fn grant(
    (idp, server): (&Idp, &Brevet),
    methods: Value,
    takes: &'static str,
    answer: (u16, String),
) -> (Output, Vec<String>) {
    let tried = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&tried);
    let routes = Router::new().fallback(move |headers: HeaderMap, body: String| async move {
        let basic = headers.get("authorization").map(|basic| BASE64_STANDARD.decode(&basic.as_bytes()[6..]).unwrap());
        let secret = form_urlencoded::parse(body.as_bytes()).find(|(name, _)| name == "client_secret");
        let login =
            basic.map_or_else(|| format!("form {}", secret.unwrap().1), |basic| String::from_utf8(basic).unwrap());
        record.lock().unwrap().push(login.clone());
        let refusal = (401, json!({"errorCode": "invalid_client", "errorSummary": login}).to_string());
        let (status, body) = if login == takes { answer } else { refusal };
        (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], body)
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let discovery = json!({
        "issuer": idp.url, "jwks_uri": format!("{}/jwks", idp.url), "token_endpoint_auth_methods_supported": methods,
        "token_endpoint": format!("http://{}/token", listener.local_addr().unwrap()),
    });
    idp.publish(DISCOVERY, &discovery);
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    let mut command = brevet();
    command.args(["token", "--server", &server.url, "--ca-file", &server.ca_file(), "--target", "team-a/deployer"]);
    command.args(["--from-idp", &idp.url, "--idp-client-id", "ci", "--idp-client-secret-file"]);
    let output = run(command.arg(server.setup.folder.write("secret", "a+b/hunter2\n"))).await;
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
    (output, tried.lock().unwrap().clone())
}

#[tokio::test]
async fn the_secret_is_sent_in_each_way_that_discovery_allows_until_one_works() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let granted = || (200, json!({"access_token": idp.jwt(json!({})), "token_type": "Bearer"}).to_string());
    for (methods, takes, expected) in [
        (Value::Null, ENCODED, &[ENCODED][..]),
        (json!(["client_secret_basic"]), PLAIN, &[ENCODED, PLAIN]),
        (json!(["client_secret_basic", "client_secret_post"]), FORM, &[ENCODED, PLAIN, FORM]),
    ] {
        let (output, tried) = grant((&idp, &server), methods, takes, granted()).await;
        assert!(server.accepts("karmada", output.ok().trim()).await);
        assert_eq!(tried, expected);
    }
    let (output, tried) = grant((&idp, &server), json!(["client_secret_basic"]), FORM, granted()).await;
    assert_contains(&output.failed(), "invalid_client: ci:(the secret)");
    assert_eq!(tried, [ENCODED, PLAIN]);
}

#[tokio::test]
async fn an_answer_needs_only_an_access_token_and_a_refusal_is_named() {
    let idp = Idp::start().await;
    let (server, jwt) = (Setup::new(&idp).start().await, idp.jwt(json!({})));
    let untidy =
        json!({"access_token": jwt, "token_type": "bearer", "expires_in": 3599.5, "scope": ["a"], "id_token": ""});
    for (answer, refusal) in [
        ((200, untidy.to_string()), None),
        ((201, format!("\u{feff}{}", json!({"access_token": jwt, "expires_in": "3600"}))), None),
        ((200, format!("access_token={jwt}&token_type=bearer")), None),
        ((200, json!({"error": "invalid_scope"}).to_string()), Some("refused the client 'ci': 'invalid_scope'")),
        ((200, "<html>Sign in".to_owned()), Some("with no access_token")),
        ((307, String::new()), Some("the secret follows no redirect")),
    ] {
        let (output, tried) = grant((&idp, &server), Value::Null, ENCODED, answer).await;
        assert_eq!(tried, [ENCODED]);
        match refusal {
            Some(words) => assert_contains(&output.failed(), words),
            None => drop(output.ok()),
        }
    }
}

#[tokio::test]
async fn an_idp_on_https_cannot_have_the_secret_sent_to_a_plain_local_port() {
    let (bench, plain) = (Bench::new().await, Idp::start().await);
    let [cert, key] = ["near.crt", "near.key"].map(|name| bench.folder.path(name));
    let mut config = Arc::unwrap_or_clone(tls::server_config(cert.as_ref(), key.as_ref(), false).unwrap());
    config.alpn_protocols.clear();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let issuer = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    let discovery = json!({"issuer": issuer, "token_endpoint": format!("{}/token", plain.url)}).to_string();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            let answer = service_fn(|_| std::future::ready(Ok::<_, Infallible>(Response::new(discovery.clone()))));
            let _ = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer).await;
        }
    });
    let mut command = brevet();
    command.args(["token", "--server", &plain.url, "--target", "team-a/deployer", "--from-idp", &issuer]);
    command.args(["--idp-ca-file", &bench.folder.path("ca.crt"), "--idp-client-id", "ci", "--idp-client-secret-file"]);
    assert_contains(&run(command.arg(bench.folder.write("secret", "hunter2"))).await.failed(), "must use https");
    assert_eq!(plain.requests_for("/token"), 0);
}
