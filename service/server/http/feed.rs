//! `POST /clusters/{name}/feed`.

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::stream::unfold;
use http::{HeaderName, StatusCode, header::CONTENT_TYPE};

use super::{Shared, body, call::Call, problem::Problem};
use crate::{
    domain::{feed::Subscription, json::Object},
    infra::net::listener::CloseConnection,
    server::feed::FeedError,
};

/// Follow a cluster's keys, settings and revocations
///
/// For `serve --follow` and the gate. The answer ends within 25 s, and the follower then asks again.
#[utoipa::path(
    post, path = "/clusters/{name}/feed", tag = "webhooks", operation_id = "feed", security(("bearer" = [])),
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = Subscription,
    responses(
        (status = 200, description = "One message a line", body = String, content_type = "application/x-ndjson"),
        (status = 204, description = "The follower has said that it is leaving"),
        (status = 400, description = "The body is not a subscription of version 1", body = Problem),
        (status = 401, description = "The caller has shown no credential for this feed", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
        (status = 429, description = "The cluster has too many followers, or they ask too often", body = Problem),
    ),
)]
pub async fn subscribe(State(server): Shared, call: Call, body: Body) -> Result<Response, Problem> {
    // The body comes first, so that a thief cannot hold a request open past the end of its credential.
    let body = body::read(&call, body).await?;
    let cluster = call.uri.path().rsplit('/').nth(1).unwrap_or_default();
    let subscriber = server.admit_follower(&call.context, cluster, call.bearer(), &call.peer).await?;
    let Object(asked) =
        serde_json::from_slice(&body).map_err(|_| Problem::bad_request("the body is not a subscription in JSON"))?;
    let Some(feed) = server.subscribe(&call.context, subscriber, asked).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let close = feed.is_second_best().then_some(axum::Extension(CloseConnection));
    let lines = unfold(feed, async |mut feed| Some((Ok::<_, Infallible>(feed.next().await?), feed)));
    // nginx would hold the lines back until its buffer is full.
    let headers = [(CONTENT_TYPE, "application/x-ndjson"), (HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((headers, close, Body::from_stream(lines)).into_response())
}

impl From<FeedError> for Problem {
    fn from(error: FeedError) -> Self {
        let status = match error {
            FeedError::UnknownCluster(_) => StatusCode::NOT_FOUND,
            FeedError::Unauthorized(..) => StatusCode::UNAUTHORIZED,
            FeedError::Invalid(_) => StatusCode::BAD_REQUEST,
            FeedError::Crowded => StatusCode::TOO_MANY_REQUESTS,
            FeedError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}
