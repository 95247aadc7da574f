//! The company IdP: the one stand-in. It signs whatever a test asks for, and serves whatever documents it is given.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeySize, PublicKeyComponents},
    signature::{KeyPair, RSA_PKCS1_SHA256, RsaEncoding, RsaKeyPair},
};
use axum::{
    Router,
    http::{StatusCode, Uri},
};
use base64::prelude::*;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use super::{free_port, now};

pub const DISCOVERY: &str = "/.well-known/openid-configuration";
/// A rule's `groups`, for [`Idp::jwt_for_large_token`]. It doubles them, since a company JWT has a lower limit.
pub const LARGE_TOKEN_GROUPS: &str = "claims.groups + claims.groups.map(group, 'x' + group)";

/// Shared by every stand-in in the process, since RSA keys are slow to make.
pub static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());

pub struct Idp {
    /// The issuer.
    pub url: String,
    site: Arc<Mutex<Site>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Site {
    pages: HashMap<String, String>,
    requests: Vec<String>,
    down: bool,
}

impl Idp {
    /// Serves discovery and, at `/jwks`, one RS256 key with the id `rsa`.
    pub async fn start() -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Arc::new(Mutex::new(Site::default()));
        let served = Arc::clone(&site);
        let routes = Router::new().fallback(move |uri: Uri| async move {
            let mut site = served.lock().unwrap();
            site.requests.push(uri.path().to_owned());
            match site.pages.get(uri.path()) {
                _ if site.down => (StatusCode::SERVICE_UNAVAILABLE, String::new()),
                Some(page) => (StatusCode::OK, page.clone()),
                None => (StatusCode::NOT_FOUND, String::new()),
            }
        });
        let idp = Self { url, site, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) };
        idp.publish(DISCOVERY, &json!({"issuer": idp.url, "jwks_uri": format!("{}/jwks", idp.url)}));
        idp.publish("/jwks", &json!({"keys": [rsa_jwk("rsa")]}));
        idp
    }

    pub fn publish(&self, path: &str, document: &Value) {
        self.site.lock().unwrap().pages.insert(path.to_owned(), document.to_string());
    }

    /// While down, it answers 503.
    pub fn set_down(&self, down: bool) {
        self.site.lock().unwrap().down = down;
    }

    pub fn requests_for(&self, path: &str) -> usize {
        self.site.lock().unwrap().requests.iter().filter(|asked| *asked == path).count()
    }

    /// A company JWT: see [`Idp::claims`].
    pub fn jwt(&self, changes: Value) -> String {
        sign(&json!({"alg": "RS256", "kid": "rsa"}), &self.claims(changes))
    }

    /// A company JWT that a rule with [`LARGE_TOKEN_GROUPS`] turns into a token just under the limit of 48 KiB.
    pub fn jwt_for_large_token(&self, subject: &str) -> String {
        self.jwt(json!({"sub": subject, "groups": (0..18).map(|number| format!("{number:0995}")).collect::<Value>()}))
    }

    /// Claims for the subject `ci` in the group `team-a` and the audience `brevet`, good for an hour, with these
    /// changes. A null removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({
            "iss": self.url, "sub": "ci", "aud": "brevet", "groups": ["team-a"],
            "iat": now(), "exp": now() + 3600, "jti": format!("{:032x}", fastrand::u128(..)),
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }
}

impl Drop for Idp {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub fn rsa_jwk(kid: &str) -> Value {
    let parts = PublicKeyComponents::<Vec<u8>>::from(RSA.public_key());
    json!({"kty": "RSA", "kid": kid, "alg": "RS256", "use": "sig", "n": encode(parts.n), "e": encode(parts.e)})
}

/// Signs with the shared key as RS256, whatever the header says.
pub fn sign(header: &Value, claims: &Value) -> String {
    sign_with(header, claims, |message| rsa_signature(&RSA_PKCS1_SHA256, message))
}

pub fn sign_with(header: &Value, claims: &Value, signature: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    format!("{message}.{}", encode(signature(message.as_bytes())))
}

pub fn rsa_signature(padding: &'static dyn RsaEncoding, message: &[u8]) -> Vec<u8> {
    let mut signature = vec![0; RSA.public_modulus_len()];
    RSA.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
    signature
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
