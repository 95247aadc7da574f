//! Vault's round: in memory, with batch tokens, ES256, and no audit device.
//!
//! It is tuned to be as fast as we could make it: a login's token has no `default` policy, and the root token
//! introspects, which skips policy.

use std::{cell::RefCell, time::Instant};

use serde_json::{Value, json};

use super::{Jwts, Round, TEAMS};
use crate::{
    harness::{Answer, Ca, Folder, Idp, Process, claims_of, free_port, header_of, http_client, tool},
    load::{self, Client, Cores, Measured, Protocol, Request, Server},
};

pub async fn round(cores: &Cores, idp: &Idp, protocol: Protocol, jwts: &Jwts) -> Round {
    let (port, home, root) = (free_port(), Folder::default(), format!("{:032x}", fastrand::u128(..)));
    let mut command = tool("vault");
    command.args([
        "server",
        "-dev",
        "-dev-no-store-token",
        "-log-level=error",
        &format!("-dev-listen-address=127.0.0.1:{port}"),
    ]);
    let (ca, tls_port) = (Ca::new("vault"), free_port());
    if protocol == Protocol::Http2 {
        command.arg(format!("-config={}", tls_listener(&home, &ca, tls_port)));
    }
    command.env("VAULT_DEV_ROOT_TOKEN_ID", &root).env("HOME", home.root());
    let started = Instant::now();
    let mut vault = cores.for_server(async || Process::spawn(&mut command)).await;
    let (http, url) = (http_client(None).build().unwrap(), |path: &str| format!("http://127.0.0.1:{port}/v1/{path}"));
    let is_up = async || {
        http.get(url("auth/token/lookup-self"))
            .bearer_auth(&root)
            .send()
            .await
            .is_ok_and(|answer| answer.status() == 200)
    };
    vault.wait_until("Vault", is_up).await;
    let start_seconds = started.elapsed().as_secs_f64();
    for (path, body) in settings(idp) {
        let answer = Answer::to(http.post(url(path)).bearer_auth(&root).json(&body)).await;
        assert!(answer.status < 300, "{path}: {}", answer.text);
    }
    let idle_mib = vault.memory_mib("VmRSS");
    let server = match protocol {
        Protocol::Http1 => Server { process: &vault, port, ca_pem: None },
        Protocol::Http2 => Server { process: &vault, port: tls_port, ca_pem: Some(&ca.cert_pem) },
    };

    // The first login of a subject makes its entity, which later ones do not pay for.
    exchange(&server, &jwts.warm_up).await;
    let (exchanges, tokens) = exchange(&server, &jwts.measured[..jwts.measured.len() / 10]).await;
    let headers = [("X-Vault-Token", root.as_str()), ("Content-Type", "application/json")];
    let introspect = |token: &String| {
        Request::new("POST", "/v1/identity/oidc/introspect", &headers, json!({ "token": token }).to_string())
    };
    let reviews: Vec<Request> = tokens.iter().map(introspect).collect();
    let unseen = load::repeat(&server, reviews.len(), &reviews, r#""active":true"#).await;
    let seen = load::repeat(&server, reviews.len(), &reviews[..reviews.len().min(TEAMS)], r#""active":true"#).await;
    Round { works: [exchanges, unseen, seen], idle_mib, peak_mib: vault.memory_mib("VmHWM"), start_seconds }
}

/// Writes a config that adds a TLS listener to the plain one of dev mode, and returns its path.
fn tls_listener(folder: &Folder, ca: &Ca, port: u16) -> String {
    let serving = ca.server();
    let listener = json!({
        "address": format!("127.0.0.1:{port}"),
        "cluster_address": format!("127.0.0.1:{}", free_port()),
        "tls_cert_file": folder.write("tls.crt", serving.cert_pem),
        "tls_key_file": folder.write("tls.key", serving.key_pem),
    });
    folder.write("vault.json", json!({"listener": [{"tcp": listener}]}).to_string())
}

fn settings(idp: &Idp) -> [(&'static str, Value); 6] {
    let role = json!({
        "role_type": "jwt", "user_claim": "sub", "bound_audiences": ["brevet"], "bound_claims": {"groups": "engineering"},
        "token_type": "batch", "token_ttl": "15m", "token_policies": ["deployer"],
        "token_no_default_policy": true,
    });
    let policy = r#"
        path "identity/oidc/token/deployer" { capabilities = ["read"] }
        path "identity/oidc/introspect" { capabilities = ["update"] }
    "#;
    [
        ("sys/auth/jwt", json!({"type": "jwt"})),
        ("auth/jwt/config", json!({"jwks_url": format!("{}/jwks", idp.url), "bound_issuer": idp.url})),
        ("auth/jwt/role/teams", role),
        ("sys/policies/acl/deployer", json!({"policy": policy})),
        ("identity/oidc/key/es", json!({"algorithm": "ES256", "allowed_client_ids": ["*"]})),
        ("identity/oidc/role/deployer", json!({"key": "es", "ttl": "15m", "client_id": "deployer"})),
    ]
}

/// One exchange is two requests: the login, then the identity token.
async fn exchange(server: &Server<'_>, jwts: &[String]) -> (Measured, Vec<String>) {
    let logins: Vec<Request> = jwts
        .iter()
        .map(|jwt| Request::post_json("/v1/auth/jwt/login", &json!({"role": "teams", "jwt": jwt})))
        .collect();
    let tokens = RefCell::new(Vec::new());
    let send = async |client: &mut Client, index: usize| {
        let login = load::field(client.send(&logins[index]).await, "client_token");
        let request =
            Request::new("GET", "/v1/identity/oidc/token/deployer", &[("X-Vault-Token", login)], String::new());
        let answer = client.send(&request).await;
        tokens.borrow_mut().push(load::field(answer, "token").to_owned());
    };
    let measured = load::measure(server, jwts.len(), send).await;
    let tokens = tokens.into_inner();
    assert!(tokens.iter().all(|token| claims_of(token)["aud"] == "deployer" && header_of(token)["alg"] == "ES256"));
    (measured, tokens)
}
