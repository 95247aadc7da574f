//! Discovery and the public keys, for verifiers other than the webhook.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use http::header::CACHE_CONTROL;
use serde_json::{Value, json};

use super::{Shared, problem::Problem, token::GRANT_TYPE};
use crate::{client::login::LoginOffers, domain::tokens::Algorithm};

/// Short, because it is how long a verifier that honours it keeps a revoked key.
const CACHE: &str = "public, max-age=60";

/// OpenID Connect discovery
#[utoipa::path(
    get, path = "/.well-known/openid-configuration", tag = "discovery",
    responses((status = 200, description = "The issuer, its routes and its algorithms", body = Object)),
)]
pub async fn openid(State(server): Shared) -> Response {
    let settings = &server.live().config.settings;
    public(json!({
        "issuer": settings.issuer,
        "jwks_uri": settings.url_of("/jwks"),
        // Nobody signs in here, but OpenID Connect requires the field and strict clients refuse a document without it.
        "authorization_endpoint": settings.url_of("/token"),
        "token_endpoint": settings.url_of("/token"),
        "revocation_endpoint": settings.url_of("/revoke"),
        "introspection_endpoint": settings.url_of("/introspect"),
        "grant_types_supported": [GRANT_TYPE],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": Algorithm::ALL,
        "claims_supported": ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "groups", "brevet"],
    }))
}

/// OAuth authorization server metadata (RFC 8414)
#[utoipa::path(
    get, path = "/.well-known/oauth-authorization-server", tag = "discovery",
    responses((status = 200, description = "The same document as OpenID Connect discovery", body = Object)),
)]
pub async fn oauth(server: Shared) -> Response {
    openid(server).await
}

/// The public keys: next, current and retired
#[utoipa::path(
    get, path = "/jwks", tag = "discovery",
    responses(
        (status = 200, description = "A JSON Web Key Set", body = Object),
        (status = 503, description = "This replica cannot know which keys are revoked", body = Problem),
    ),
)]
pub async fn jwks(State(server): Shared) -> Result<Response, Problem> {
    let (live, ring) = (server.live(), server.keys.ring());
    let snapshot = server.snapshot(&live.config).map_err(Problem::unavailable)?;
    let keys: Vec<&Value> =
        ring.keys().iter().filter(|key| !live.config.is_key_dead(&snapshot, key.id())).map(|key| key.jwk()).collect();
    Ok(public(json!({ "keys": keys })))
}

/// How people sign in
///
/// For `brevet login`: the issuer and the client of each trust that has `login`. It is not part of discovery, which may
/// be open to the internet.
#[utoipa::path(
    get, path = "/login", tag = "discovery",
    responses((status = 200, description = "The ways to sign in", body = LoginOffers)),
)]
pub async fn login(State(server): Shared) -> Json<LoginOffers> {
    Json(LoginOffers { logins: server.live().config.trusts.logins().map(|login| login.offer.clone()).collect() })
}

fn public(document: Value) -> Response {
    ([(CACHE_CONTROL, CACHE)], Json(document)).into_response()
}
