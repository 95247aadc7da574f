//! The console: pages that are written on the server, with no script, for people who hold one of the roles.
//!
//! It has no rights of its own. Each page calls the functions that the admin API calls, as the operator whose token is
//! in the cookie. What a page offers to a role is a courtesy, and what that role may do is decided there.

mod layout;
mod pages;
mod parts;
mod providers;
mod request;
mod session;
mod sign_in;

use std::sync::Arc;

use axum::{
    Extension,
    middleware::map_response,
    response::{IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, get, on, post},
};
use http::{
    HeaderName, HeaderValue,
    header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
    },
};

use self::{providers::Providers, request::Visit, session::Session};
use super::Routes;
use crate::server::{Server, roles::AdminError};

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 6] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (CACHE_CONTROL, "no-store"),
    // With `no-referrer`, a browser would send a form's `Origin` as `null`.
    (REFERRER_POLICY, "same-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (X_FRAME_OPTIONS, "DENY"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// Every path is fixed, and names go in the query. nginx takes `/console/x/..%2F..%2Fjwks` for `/jwks` and passes it on
/// as it is, so a route with a parameter could be reached through the public Ingress.
pub(super) fn routes(base: &str) -> Routes {
    let (read, write) = (MethodFilter::GET, MethodFilter::POST);
    let routes = [
        ("", get(async |visit: Visit| Redirect::to(&visit.path("/")))),
        ("/", signed_in(read, pages::overview::show)),
        ("/search", signed_in(write, pages::search::find)),
        ("/tokens", signed_in(read, pages::tokens::list)),
        ("/token", signed_in(read, pages::token::show)),
        ("/revoke", signed_in(read, pages::revoke::preview).merge(signed_in(write, pages::revoke::revoke))),
        ("/revocations", signed_in(read, pages::revocations::list)),
        ("/lift", signed_in(read, pages::revocations::ask_to_lift).merge(signed_in(write, pages::revocations::lift))),
        ("/clusters", signed_in(read, pages::clusters::list)),
        ("/cluster", signed_in(read, pages::clusters::show)),
        ("/explain", signed_in(read.or(write), pages::explain::explain)),
        ("/sign-in", get(sign_in::start).post(sign_in::with_token)),
        ("/callback", get(sign_in::callback)),
        ("/sign-out", post(session::sign_out)),
        ("/style.css", asset("text/css; charset=utf-8", include_str!("style.css"))),
        ("/icon.svg", asset("image/svg+xml", include_str!("icon.svg"))),
    ];
    let add = |all: Routes, (page, route)| all.route(&format!("{base}/console{page}"), route);
    let routes = routes.into_iter().fold(Routes::new(), add);
    routes.route_layer(Extension(Arc::new(Providers::default()))).route_layer(map_response(protect))
}

fn signed_in<F>(methods: MethodFilter, page: fn(Arc<Session>) -> F) -> MethodRouter<Arc<Server>>
where
    F: Future<Output = Result<Response, AdminError>> + Send + 'static,
{
    on(methods, move |visit: Visit| session::serve(visit, page))
}

/// It takes a [`Visit`] so that it is served only while the console is on.
fn asset(media_type: &'static str, content: &'static str) -> MethodRouter<Arc<Server>> {
    get(async move |_: Visit| ([(CONTENT_TYPE, media_type)], content).into_response())
}

async fn protect(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
