//! The part of a GitHub Actions runner that hands out JWTs. It belongs to the IdP, so it is a stand-in too.

use std::collections::HashMap;

use axum::{
    Router,
    extract::Query,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use super::{free_port, idp::sign};

pub const JOBS_SECRET: &str = "the-jobs-own-secret";

pub struct Runner {
    url: String,
    server: JoinHandle<()>,
}

impl Runner {
    /// Each JWT has these claims, the audience that was asked for, and an id of its own.
    pub async fn start(mut claims: Value) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
        let url = format!("http://{}/idtoken?api-version=2.0", listener.local_addr().unwrap());
        let answer = async move |Query(query): Query<HashMap<String, String>>, headers: HeaderMap| {
            if headers["authorization"] != format!("Bearer {JOBS_SECRET}") || !query.contains_key("api-version") {
                return Err(StatusCode::UNAUTHORIZED);
            }
            (claims["aud"], claims["jti"]) = (json!(query["audience"]), json!(fastrand::u128(..).to_string()));
            Ok(json!({"value": sign(&json!({"alg": "RS256", "kid": "rsa"}), &claims)}).to_string())
        };
        let routes = Router::new().route("/idtoken", get(answer));
        Self { url, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn variables(&self) -> [(&str, &str); 2] {
        [("ACTIONS_ID_TOKEN_REQUEST_URL", &self.url), ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", JOBS_SECRET)]
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.server.abort();
    }
}
