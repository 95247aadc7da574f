//! What every request passes through: it gets an id, it is timed, and the busiest routes skip the router.
//! A stale replica sends the callers that it must turn away on to another.

use std::{convert::Infallible, sync::Arc, time::Instant};

use axum::{Router, body::Body, extract::State};
use futures_util::FutureExt;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use tower::ServiceExt;

use super::{
    App, accessreview,
    call::{self, REQUEST_ID},
    token, tokenreview,
};
use crate::{
    net::listener::{Handler, MoveOn},
    server::{Role, metrics::Metrics},
};

/// The router has these routes too, but it costs a tenth of a repeated review.
#[derive(Debug, PartialEq)]
enum Busy {
    Exchange,
    TokenReview,
    AccessReview,
}

pub fn front(app: Arc<App>, routes: Router) -> impl Handler {
    let base = app.server.live().config.settings.base_path.clone();
    let shared = Arc::new((app, routes, base));
    tower::service_fn(move |mut request: Request<Incoming>| {
        let shared = Arc::clone(&shared);
        async move {
            let ((app, routes, base), path) = (&*shared, request.uri().path());
            let (started, route) = (Instant::now(), Metrics::route_of(path));
            let busy = path.strip_prefix(base.as_str()).filter(|_| request.method() == Method::POST).and_then(busy);
            let id = call::assign_id(request.headers_mut());
            let (state, request) = (State(Arc::clone(app)), request.map(Body::new));
            let answer = match busy {
                Some(Busy::Exchange) if app.server.role == Role::Full => token::exchange(state, request).boxed(),
                Some(Busy::TokenReview) => tokenreview::review(state, request).boxed(),
                Some(Busy::AccessReview) => accessreview::review(state, request).boxed(),
                _ => routes.clone().oneshot(request).map(|Ok(response)| response).boxed(),
            };
            let mut response = answer.await;
            response.headers_mut().insert(REQUEST_ID, id);
            if response.status() == StatusCode::SERVICE_UNAVAILABLE
                && app.server.snapshot(&app.server.live().config).is_err()
            {
                response.extensions_mut().insert(MoveOn);
            }
            app.server.metrics.observe(route, response.status().as_u16(), started.elapsed());
            Ok::<_, Infallible>(response)
        }
    })
}

fn busy(path: &str) -> Option<Busy> {
    if path == "/token" {
        return Some(Busy::Exchange);
    }
    match path.strip_prefix("/clusters/")?.split_once('/')?.1 {
        "tokenreview" => Some(Busy::TokenReview),
        "subjectaccessreview" => Some(Busy::AccessReview),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_paths_skip_the_router() {
        assert_eq!(busy("/clusters/a/tokenreview"), Some(Busy::TokenReview));
        for path in
            ["/token/", "x/token", "/clusters/tokenreview", "/clusters/a/b/tokenreview", "/clusters/a/tokenreview/"]
        {
            assert_eq!(busy(path), None, "{path}");
        }
    }
}
