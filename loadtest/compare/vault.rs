//! Vault's round: in memory, with batch tokens, ES256, and no audit device.

use std::{cell::RefCell, time::Instant};

use serde_json::{Value, json};

use super::{Jwts, Round, TEAMS};
use crate::{
    harness::{Answer, Folder, Idp, Process, claims_of, free_port, header_of, http_client, tool},
    load::{self, Connection, Cores, Measured},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// As Vault comes: a login's token has the `default` policy too, and such a token introspects.
    Usual,
    /// The fastest that we found: no `default` policy, and the root token introspects, which skips policy.
    Tuned,
}

pub async fn round(cores: &Cores, idp: &Idp, access: Access, jwts: &Jwts) -> Round {
    let (port, home, root) = (free_port(), Folder::default(), format!("{:032x}", fastrand::u128(..)));
    let mut command = tool("vault");
    command.args([
        "server",
        "-dev",
        "-dev-no-store-token",
        "-log-level=error",
        &format!("-dev-listen-address=127.0.0.1:{port}"),
    ]);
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
    for (path, body) in settings(idp, access) {
        let answer = Answer::to(http.post(url(path)).bearer_auth(&root).json(&body)).await;
        assert!(answer.status < 300, "{path}: {}", answer.text);
    }
    let idle_mib = vault.memory_mib("VmRSS");

    // The first login of a subject makes its entity, which later ones do not pay for.
    exchange(&vault, port, &jwts.warm_up).await;
    let (exchanges, tokens) = exchange(&vault, port, &jwts.measured[..jwts.measured.len() / 10]).await;
    let login = http.post(url("auth/jwt/login")).json(&json!({"role": "teams", "jwt": jwts.warm_up[0]}));
    let login = Answer::to(login).await.expect(200);
    let reviewer = if access == Access::Tuned { &root } else { login["auth"]["client_token"].as_str().unwrap() };
    let headers = format!("X-Vault-Token: {reviewer}\r\nContent-Type: application/json\r\n");
    let introspect = |token: &String| {
        load::request("POST", "/v1/identity/oidc/introspect", &headers, &json!({ "token": token }).to_string())
    };
    let reviews: Vec<Vec<u8>> = tokens.iter().map(introspect).collect();
    let unseen = load::repeat(&vault, port, reviews.len(), &reviews, r#""active":true"#).await;
    let seen =
        load::repeat(&vault, port, reviews.len(), &reviews[..reviews.len().min(TEAMS)], r#""active":true"#).await;
    Round { works: [exchanges, unseen, seen], idle_mib, peak_mib: vault.memory_mib("VmHWM"), start_seconds }
}

fn settings(idp: &Idp, access: Access) -> [(&'static str, Value); 6] {
    let role = json!({
        "role_type": "jwt", "user_claim": "sub", "bound_audiences": ["brevet"], "bound_claims": {"groups": "engineering"},
        "token_type": "batch", "token_ttl": "15m", "token_policies": ["deployer"],
        "token_no_default_policy": access == Access::Tuned,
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
async fn exchange(vault: &Process, port: u16, jwts: &[String]) -> (Measured, Vec<String>) {
    let logins: Vec<Vec<u8>> =
        jwts.iter().map(|jwt| load::post_json("/v1/auth/jwt/login", &json!({"role": "teams", "jwt": jwt}))).collect();
    let tokens = RefCell::new(Vec::new());
    let send = async |connection: &mut Connection, index: usize| {
        let header =
            format!("X-Vault-Token: {}\r\n", load::field(connection.send(&logins[index]).await, "client_token"));
        let answer = connection.send(&load::request("GET", "/v1/identity/oidc/token/deployer", &header, "")).await;
        tokens.borrow_mut().push(load::field(answer, "token").to_owned());
    };
    let measured = load::measure(vault, port, jwts.len(), send).await;
    let tokens = tokens.into_inner();
    assert!(tokens.iter().all(|token| claims_of(token)["aud"] == "deployer" && header_of(token)["alg"] == "ES256"));
    (measured, tokens)
}
