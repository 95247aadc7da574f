//! The stand-in issuer's sign-in, for the console and `brevet login`: pick a person, and you are that person.
//!
//! It checks no PKCE verifier and ends no code, since it signs for whoever asks in any case.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Query, State},
    response::Html,
    routing::{get, post},
};
use base64::Engine;
use http::StatusCode;
use maud::{DOCTYPE, html};
use serde_json::{Value, json};
use url::Url;

use super::issuer::StandIn;
use crate::{
    domain::tokens::jws::{BASE64, decode_json},
    infra::{clock, net::outbound},
};

/// Each with its groups, which the rules in `brevet.yaml` turn into a role.
const PEOPLE: [(&str, &[&str], &str); 3] = [
    ("ada", &["platform", "team-a"], "an administrator, who may do everything"),
    ("audrey", &["auditors"], "an auditor, who may read everything"),
    ("tess", &["team-a"], "a tenant, who sees and revokes only the tokens of team-a"),
];
const STYLE: &str = "max-width: 34rem; margin: 3rem auto; padding: 0 1rem; font: 1rem/1.8 system-ui, sans-serif";

pub fn routes(issuer: Arc<StandIn>) -> Router {
    Router::new().route("/authorize", get(authorize)).route("/token", post(token)).with_state(issuer)
}

async fn authorize(Query(asked): Query<HashMap<String, String>>) -> Result<Html<String>, (StatusCode, &'static str)> {
    let back = asked.get("redirect_uri").and_then(|uri| outbound::secure_url(uri).ok()).filter(outbound::is_loopback);
    let back = back.ok_or((StatusCode::BAD_REQUEST, "The redirect_uri must be on loopback."))?;
    let link = |subject: &str, groups: &[&str]| -> Url {
        let claims = json!({"sub": subject, "groups": groups, "nonce": asked.get("nonce"), "auth_time": clock::now()});
        let (mut link, state) = (back.clone(), asked.get("state").map_or("", String::as_str));
        link.query_pairs_mut().append_pair("code", &BASE64.encode(claims.to_string())).append_pair("state", state);
        link
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="color-scheme" content="light dark";
            title { "The stand-in issuer" }
            body style=(STYLE) {
                main {
                    h1 { "Who are you?" }
                    p { "This page stands in for your company's IdP. It asks for no password." }
                    ul {
                        @for (name, groups, role) in PEOPLE {
                            li { a href=(link(name, groups)) { (name) } ", " (role) }
                        }
                    }
                }
            }
        }
    };
    Ok(Html(page.into_string()))
}

/// A code is the person's claims, and serves as the refresh token too.
async fn token(State(issuer): State<Arc<StandIn>>, form: String) -> (StatusCode, Json<Value>) {
    let grant = form_urlencoded::parse(form.as_bytes()).find(|(name, _)| name == "code" || name == "refresh_token");
    let tokens = grant.and_then(|(_, grant)| {
        let id_token = issuer.sign(decode_json(&grant)?).ok()?;
        Some(json!({"token_type": "Bearer", "access_token": "unused", "id_token": id_token, "refresh_token": grant}))
    });
    match tokens {
        Some(tokens) => (StatusCode::OK, Json(tokens)),
        None => (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))),
    }
}
