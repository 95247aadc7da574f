//! Where the company JWT comes from.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
};
use base64::prelude::*;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::Desk;
use crate::harness::{assert_contains, idp::DISCOVERY, run};

#[tokio::test]
async fn a_variable_a_command_and_standard_input_all_serve() {
    let desk = Desk::new().await;
    for flags in [["--from-env", "JWT"], ["--from-command", "cat jwt | cat"], ["--from-file", "-"]] {
        let mut command = desk.command("token", &flags);
        command.env("JWT", desk.folder.read("jwt")).stdin(File::open(desk.folder.path("jwt")).unwrap());
        assert!(desk.works(&run(&mut command).await.ok()).await, "{flags:?}");
    }
}

#[tokio::test]
async fn a_source_that_cannot_work_is_named_and_no_secret_is_shown() {
    let desk = Desk::new().await;
    let jwt = desk.idp.jwt(json!({}));
    desk.folder.write("password", "hunter2");
    for (flags, words) in [
        (&[][..], "say where the company JWT is"),
        (&["--from-file", "jwt", "--from-env", "JWT"], "cannot be used with"),
        (&["--from-file", "missing"], "cannot read 'missing'"),
        (&["--from-file", "password"], "is not a JWT"),
        (&["--from-file", &jwt], "looks like a token"),
        (&["--from-env", &jwt], "takes its name"),
        (&["--from-command", "cat jwt; exit 3"], "exit status: 3"),
        (&["--from-command", "yes 2>/dev/null"], "over 1 MiB"),
        (&["--from-file", "-", "--out", "out", "--watch"], "only once"),
        (&["--from-file", "jwt", "--idp-scope", "x"], "need --from-idp"),
    ] {
        let error = run(&mut desk.command("token", flags)).await.failed();
        assert_contains(&error, words);
        assert!(!error.contains("eyJ") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_client_credentials_grant_authenticates_as_the_idp_asks() {
    let desk = Desk::new().await;
    desk.folder.write("secret", "hunter2\n");
    for (methods, in_body) in [(Value::Null, false), (json!(["client_secret_post", "private_key_jwt"]), true)] {
        let forms = serve_grants(&desk, methods).await;
        assert!(desk.works(&run(&mut grant(&desk)).await.ok()).await);
        let form = forms.lock().unwrap().pop().unwrap();
        assert_eq!([&form["grant_type"], &form["scope"], &form["audience"]], ["client_credentials", "a b", "brevet"]);
        assert_eq!(form.contains_key("client_secret"), in_body);
    }
}

#[tokio::test]
async fn the_idps_refusal_is_shown_without_the_secret() {
    let desk = Desk::new().await;
    desk.folder.write("secret", "swordfish");
    serve_grants(&desk, Value::Null).await;
    let error = run(&mut grant(&desk)).await.failed();
    assert_contains(&error, "invalid_client");
    assert!(!error.contains("swordfish"), "{error}");
}

#[tokio::test]
async fn the_secret_is_not_sent_where_another_issuers_discovery_points() {
    let desk = Desk::new().await;
    desk.folder.write("secret", "hunter2");
    let endpoint = format!("{}/grant", desk.idp.url);
    desk.idp.publish(DISCOVERY, &json!({"issuer": format!("{}/other", desk.idp.url), "token_endpoint": endpoint}));
    assert_contains(&run(&mut grant(&desk)).await.failed(), "is for the issuer");
    assert_eq!(desk.idp.requests_for("/grant"), 0);
}

fn grant(desk: &Desk) -> std::process::Command {
    let mut command = desk.command("token", &["--from-idp", &desk.idp.url, "--idp-client-id", "ci"]);
    command.args(["--idp-client-secret-file", "secret", "--idp-param", "audience=brevet"]);
    command.args(["--idp-scope", "a", "--idp-scope", "b"]);
    command
}

/// Gives the IdP a token endpoint for the client `ci` with the secret `hunter2`, and returns the forms that it gets.
async fn serve_grants(desk: &Desk, methods: Value) -> Arc<Mutex<Vec<HashMap<String, String>>>> {
    let (forms, jwt) = (Arc::new(Mutex::new(Vec::new())), desk.idp.jwt(json!({})));
    let record = Arc::clone(&forms);
    let routes = Router::new().fallback(move |headers: HeaderMap, body: String| async move {
        let form: HashMap<String, String> = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
        let client = match headers.get("authorization") {
            Some(basic) => String::from_utf8(BASE64_STANDARD.decode(&basic.as_bytes()[6..]).unwrap()).unwrap(),
            None => format!("{}:{}", form["client_id"], form["client_secret"]),
        };
        record.lock().unwrap().push(form);
        if client == "ci:hunter2" {
            (StatusCode::OK, Json(json!({"access_token": jwt, "token_type": "Bearer", "expires_in": "3600"})))
        } else {
            (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client", "error_description": client})))
        }
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let discovery = json!({
        "issuer": desk.idp.url,
        "jwks_uri": format!("{}/jwks", desk.idp.url),
        "token_endpoint": format!("http://{}/token", listener.local_addr().unwrap()),
        "token_endpoint_auth_methods_supported": methods,
    });
    desk.idp.publish(DISCOVERY, &discovery);
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    forms
}
