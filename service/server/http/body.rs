//! Request bodies: the layers that limit their size and their time, and reading one whole.

use std::{error::Error, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower::BoxError;
use tower_http::{map_request_body::MapRequestBodyLayer, timeout::RequestBodyDeadlineLayer};

use super::call::Call;
use crate::infra::net::listener::Buffer;

/// The limit for OAuth and admin requests.
pub const SMALL: usize = 64 << 10;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is over the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("the body did not arrive whole within 10 s")]
    Unfinished,
}

pub fn deadline() -> RequestBodyDeadlineLayer {
    RequestBodyDeadlineLayer::new(Duration::from_secs(10))
}

/// Makes reading fail past `bytes`, and leaves the answer to the handler. `RequestBodyLimitLayer` would answer 413
/// itself, but an access review that is too large must be denied: after an error, RBAC alone would decide.
pub fn limit(bytes: usize) -> MapRequestBodyLayer<impl Fn(Body) -> Body + Clone> {
    let name_limit =
        move |error: BoxError| if error.is::<LengthLimitError>() { BodyError::TooLarge(bytes).into() } else { error };
    MapRequestBodyLayer::new(move |body| Body::new(Limited::new(body, bytes).map_err(name_limit)))
}

/// The whole body, which counts against the connection's memory until it is dropped.
///
/// One that is too large is still read to its end, and thrown away: an apiserver that cannot finish sending would see a
/// broken connection in place of a denial.
pub async fn read(call: &Call, mut body: Body) -> Result<Bytes, BodyError> {
    let mut whole = Ok(Buffer::new(&call.context.account));
    while let Some(frame) = body.frame().await {
        match (frame.map(|frame| frame.into_data().unwrap_or_default()), &mut whole) {
            (Ok(piece), Ok(whole)) => whole.push(&piece),
            (Ok(_), Err(_)) => {}
            (Err(error), _) => match too_large(&error) {
                Some(error) => whole = Err(error),
                None => return whole.and(Err(BodyError::Unfinished)),
            },
        }
    }
    whole.map(Buffer::finish)
}

/// For a request that is refused before its body is read. Over HTTP/2, an answer that overtakes the body is followed
/// by a reset of the stream, and curl then reports a broken connection in place of the answer.
pub async fn discard(body: Body) {
    if body.size_hint().lower() <= SMALL as u64 {
        let mut body = Limited::new(body, SMALL);
        while let Some(Ok(_)) = body.frame().await {}
    }
}

fn too_large(error: &(dyn Error + 'static)) -> Option<BodyError> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| error.downcast_ref()).copied()
}

impl BodyError {
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unfinished => StatusCode::REQUEST_TIMEOUT,
        }
    }
}
