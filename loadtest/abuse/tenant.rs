//! What a tenant can do with a good company JWT of its own, and a stranger with a forged one.

use std::{cell::Cell, net::Ipv4Addr, time::Duration};

use futures_util::future::join_all;
use reqwest::Client;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{
    Answer, Idp,
    brevet::exchange_form,
    http_client,
    idp::{self, rsa_jwk},
};

/// The `iss` of many trusts, as every cluster's service accounts have the same.
const MEMBERS: &str = "https://kubernetes.default.svc";
const TRUSTS: usize = 500;

pub struct Tenant {
    url: String,
    ca_pem: String,
    from: Ipv4Addr,
    jwt: String,
    /// With claims that make the rules of [`rules`] work hard.
    costly_jwt: String,
    forged_jwt: String,
}

/// Trusts that share an issuer, each with keys of its own at the stand-in IdP.
pub fn trusts(idp: &Idp) -> impl Iterator<Item = Value> {
    (0..TRUSTS).map(|index| {
        let path = format!("/member-{index}/jwks");
        idp.publish(&path, &json!({"keys": [rsa_jwk(&format!("member-{index}"))]}));
        let keys = format!("{}{path}", idp.url);
        json!({"name": format!("member-{index}"), "issuer": MEMBERS, "audiences": ["brevet"], "jwksUri": keys})
    })
}

/// One rule that splits a long claim for each group, and one that doubles a string again and again.
pub fn rules() -> [Value; 2] {
    let doubled = format!("[claims.note]{}[0] == ''", ".map(s, s + s)".repeat(14));
    [("split", "claims.groups.exists(g, g in claims.note.split(','))"), ("double", &doubled)]
        .map(|(name, when)| json!({"name": name, "trust": "corp", "targets": [format!("*/{name}")], "when": when}))
}

impl Tenant {
    pub fn new(idp: &Idp, url: &str, ca_pem: &str, from: Ipv4Addr) -> Self {
        let groups: Vec<String> = (0..1500).map(|index| format!("g{index}")).collect();
        let forged = json!({"iss": MEMBERS, "sub": "nobody", "aud": "brevet", "exp": i32::MAX});
        Self {
            url: url.to_owned(),
            ca_pem: ca_pem.to_owned(),
            from,
            jwt: idp.jwt(json!({"sub": "noisy", "groups": ["noisy"]})),
            costly_jwt: idp.jwt(json!({"sub": "noisy", "groups": groups, "note": "x,".repeat(5000)})),
            forged_jwt: idp::sign_with(&json!({"alg": "RS256", "kid": "unknown"}), &forged, |_| vec![0; 256]),
        }
    }

    /// Floods until it is dropped, and counts the answers.
    pub async fn flood(&self, answers: &Cell<usize>) {
        let next = || answers.replace(answers.get() + 1);
        let exchanges = async |jwt: &str, target: &dyn Fn(usize) -> String, at_once: usize| {
            let http = self.client(false);
            let repeat = async |_| {
                loop {
                    self.exchange(&http, jwt, &target(next())).await;
                }
            };
            join_all((0..at_once).map(repeat)).await;
        };
        let revoke_own_tokens = async |_| {
            let http = self.client(true);
            loop {
                match self.exchange(&http, &self.jwt, "noisy/deployer").await {
                    Some(token) => {
                        drop(Answer::try_to(http.post(self.route("/revoke")).form(&[("token", token)])).await)
                    }
                    None => sleep(Duration::from_millis(fastrand::u64(500..1500))).await,
                }
                next();
            }
        };
        tokio::join!(
            exchanges(&self.jwt, &|index| format!("no-such-{index}"), 200),
            exchanges(&self.jwt, &|index| format!("noisy/new-{index}"), 50),
            exchanges(&self.costly_jwt, &|_| "noisy/split".to_owned(), 8),
            exchanges(&self.costly_jwt, &|_| "noisy/double".to_owned(), 8),
            exchanges(&self.forged_jwt, &|_| "noisy/deployer".to_owned(), 50),
            join_all((0..1200).map(revoke_own_tokens)),
        );
    }

    async fn exchange(&self, http: &Client, jwt: &str, target: &str) -> Option<String> {
        match Answer::try_to(http.post(self.route("/token")).form(&exchange_form(jwt, target))).await {
            Ok(answer) => answer.json["access_token"].as_str().map(str::to_owned),
            Err(_) => {
                // Its connection was evicted.
                sleep(Duration::from_millis(100)).await;
                None
            }
        }
    }

    fn client(&self, is_http1: bool) -> Client {
        let builder = http_client(Some(&self.ca_pem)).local_address(Some(self.from.into()));
        if is_http1 { builder.http1_only() } else { builder }.build().unwrap()
    }

    fn route(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}
