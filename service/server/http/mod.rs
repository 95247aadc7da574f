//! The server's HTTP routes. A handler parses its request, calls one function of the [`Server`], and writes the answer.

pub mod admin;
mod answer;
mod body;
mod call;
mod console;
mod discovery;
mod docs;
mod feed;
mod layers;
pub mod oauth;
mod openapi;
mod problem;
pub mod reviews;
mod token;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    http::StatusCode,
    routing::{get, post},
};

use self::problem::Problem;
use super::{Role, Server, metrics};
use crate::infra::observe::ops;

type Shared = axum::extract::State<Arc<Server>>;
type Routes = Router<Arc<Server>>;

/// Every route, under the issuer's path.
pub fn router(server: &Arc<Server>) -> Router {
    let settings = &server.live().config.settings;
    let base = settings.base_path.as_str();
    let (routes, hint) = match server.role {
        Role::Full => {
            (reviews::routes(base).merge(issuing(base)), format!("there is no such route; {base}/docs/ lists them"))
        }
        Role::VerifyOnly => (
            reviews::routes(base),
            format!("this replica only verifies: it serves the webhooks under {base}/clusters/"),
        ),
        // Whoever wires an apiserver to its follower need not know the issuer's path.
        Role::Follower => (
            if base.is_empty() { reviews::routes("") } else { reviews::routes("").merge(reviews::routes(base)) },
            "this is a follower: it serves one cluster's webhooks under /clusters/".to_owned(),
        ),
    };
    let mut routes = routes.with_state(Arc::clone(server));
    if settings.ops_listen.is_none() {
        routes = routes.merge(operations(server));
    }
    let unknown_route = async move |body: Body| {
        body::discard(body).await;
        Problem::new(StatusCode::NOT_FOUND, hint)
    };
    let wrong_method = async |body: Body| {
        body::discard(body).await;
        StatusCode::METHOD_NOT_ALLOWED
    };
    layers::apply(routes.fallback(unknown_route).method_not_allowed_fallback(wrong_method), server)
}

/// Health and metrics: at the root, where probes look, and under the issuer's path.
pub fn operations(server: &Arc<Server>) -> Router {
    let probed = Arc::clone(server);
    let routes = ops::router(metrics::registry(server), move || probed.readiness());
    match server.live().config.settings.base_path.as_str() {
        "" => routes,
        base => routes.clone().nest(base, routes),
    }
}

fn issuing(base: &str) -> Routes {
    let mut routes = Routes::new()
        .route(&format!("{base}/token"), post(token::exchange))
        .route(&format!("{base}/revoke"), post(oauth::revoke))
        .route(&format!("{base}/introspect"), post(oauth::introspect))
        .route(&format!("{base}/clusters/{{name}}/feed"), post(feed::subscribe))
        .route(&format!("{base}/login"), get(discovery::login))
        .route(&format!("{base}/jwks"), get(discovery::jwks))
        .route(&format!("{base}/.well-known/openid-configuration"), get(discovery::openid))
        .route(&format!("{base}/.well-known/oauth-authorization-server"), get(discovery::oauth));
    if !base.is_empty() {
        // RFC 8414 puts the issuer's path after the well-known part.
        routes = routes.route(&format!("/.well-known/oauth-authorization-server{base}"), get(discovery::oauth));
    }
    routes
        .nest(&format!("{base}/admin/v1"), admin::routes())
        .merge(docs::routes(base))
        .merge(console::routes(base))
        .layer(body::limit(body::SMALL))
}
