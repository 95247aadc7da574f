//! The server's HTTP routes. Handlers read requests and write answers; what is decided is in `server` and the core.

mod accessreview;
pub mod admin;
mod admissionreview;
mod call;
mod discovery;
mod docs;
mod front;
mod oauth;
mod problem;
mod repeats;
mod requester;
mod token;
mod tokenreview;
mod webhook;

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    routing::{get, post},
};

use self::{call::Slots, problem::Problem};
use crate::{
    net::listener::Handler,
    observe::ops,
    server::{Role, Server, metrics},
};

/// What every handler shares.
pub struct App {
    server: Arc<Server>,
    /// Apart, so that a flood of exchanges cannot stop apiservers from checking tokens.
    exchanges: Slots,
    reviews: Slots,
    repeats: repeats::Repeats,
}

type Shared = axum::extract::State<Arc<App>>;
type Routes = Router<Arc<App>>;

/// Every route, under the issuer's path.
pub fn handler(server: &Arc<Server>) -> impl Handler + use<> {
    let settings = &server.live().config.settings;
    let base = settings.base_path.as_str();
    let mut routes = Routes::new()
        .route(&format!("{base}/clusters/{{name}}/tokenreview"), post(tokenreview::review))
        .route(&format!("{base}/clusters/{{name}}/subjectaccessreview"), post(accessreview::review))
        .route(&format!("{base}/clusters/{{name}}/admissionreview"), post(admissionreview::review));
    if server.role == Role::Full {
        routes = routes.merge(issuing(base));
    }
    let app = Arc::new(App {
        server: Arc::clone(server),
        exchanges: Slots::default(),
        reviews: Slots::default(),
        repeats: Default::default(),
    });
    let mut routes = routes.with_state(Arc::clone(&app));
    if settings.ops_listen.is_none() {
        routes = routes.merge(operations(server));
    }
    let hint = match server.role {
        Role::Full => format!("there is no such route; {base}/docs/ lists them"),
        Role::VerifyOnly => format!("this replica only verifies: it serves the webhooks under {base}/clusters/"),
    };
    front::front(app, routes.fallback(async move || Problem::new(StatusCode::NOT_FOUND, hint)))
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
        .route(&format!("{base}/jwks"), get(discovery::jwks))
        .route(&format!("{base}/.well-known/openid-configuration"), get(discovery::openid))
        .route(&format!("{base}/.well-known/oauth-authorization-server"), get(discovery::oauth));
    if !base.is_empty() {
        // RFC 8414 puts the issuer's path after the well-known part.
        routes = routes.route(&format!("/.well-known/oauth-authorization-server{base}"), get(discovery::oauth));
    }
    routes.nest(&format!("{base}/admin/v1"), admin::routes()).merge(docs::routes(base))
}
