//! The stand-in company issuer of `brevet dev`. It signs for whoever asks.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{Json, Router, extract::Query, routing::get};
use base64::Engine;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use p256::{
    SecretKey,
    elliptic_curve::{Generate, sec1::ToSec1Point},
    pkcs8::EncodePrivateKey,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    domain::tokens::jws::BASE64,
    infra::{
        clock,
        net::listener::{Budget, Listener, Traffic},
    },
    server::exchange::new_token_id,
};

pub struct StandIn {
    url: String,
    key: EncodingKey,
}

#[derive(Default, Deserialize)]
pub struct Person {
    sub: Option<String>,
    /// A comma-separated list.
    groups: Option<String>,
}

impl StandIn {
    /// It serves the routes that `more` makes too.
    pub fn start(more: impl FnOnce(Arc<Self>) -> Router) -> Result<Arc<Self>> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None, Traffic::Api)?;
        let secret = SecretKey::try_generate().map_err(|_| anyhow!("the system gave no random bytes"))?;
        let point = secret.public_key().to_sec1_point(false);
        let (x, y) = point.as_bytes()[1..].split_at(32);
        let jwks = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
        let url = format!("http://{}", listener.address());
        let discovery = json!({
            "issuer": url, "jwks_uri": format!("{url}/jwks"),
            "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
        });

        let issuer = Arc::new(Self { url, key: EncodingKey::from_ec_der(secret.to_pkcs8_der()?.as_bytes()) });
        let signer = Arc::clone(&issuer);
        let routes = more(Arc::clone(&issuer))
            .route("/.well-known/openid-configuration", get(async move || Json(discovery)))
            .route("/jwks", get(async move || Json(jwks)))
            .route("/jwt", get(async move |Query(person): Query<Person>| signer.jwt(person).unwrap_or_default()));
        tokio::spawn(listener.serve(routes, Budget::new(8 << 20, 0), CancellationToken::new()));
        Ok(issuer)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn jwt(&self, person: Person) -> Result<String> {
        let groups: Vec<&str> = person.groups.as_deref().unwrap_or("team-a,platform").split(',').collect();
        self.sign(json!({"sub": person.sub.as_deref().unwrap_or("ci"), "groups": groups, "auth_time": clock::now()}))
    }

    /// Adds the claims that every JWT has to this object.
    pub fn sign(&self, mut claims: Value) -> Result<String> {
        (claims["iss"], claims["aud"], claims["jti"]) =
            (json!(self.url), json!("brevet"), json!(new_token_id(clock::micros())));
        (claims["iat"], claims["exp"]) = (json!(clock::now()), json!(clock::now() + 3600));
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.key)?)
    }
}
