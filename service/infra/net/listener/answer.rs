//! An answer's body, which counts against its connection until the peer has taken it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::{
    budget::{Account, Hold, guarded},
    usage::OpenRequest,
};

/// What it takes to queue a piece, however small.
const PIECE: usize = 512;

pub struct Answer {
    body: Body,
    account: Arc<Account>,
    request: Arc<OpenRequest>,
    /// The most that the body's source buffers while nobody asks it for more.
    read_ahead: usize,
    source: Hold,
}

impl Answer {
    pub fn new(body: Body, account: Arc<Account>, request: OpenRequest, read_ahead: usize) -> Self {
        Self { body, source: account.hold(0), account, request: Arc::new(request), read_ahead }
    }
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        // A source that has nothing to give buffers nothing. After a frame, the next poll comes only when the peer reads.
        let may_buffer = matches!(poll, Poll::Ready(Some(_))) && self.read_ahead > 0 && !self.body.is_end_stream();
        let buffered = if may_buffer { self.read_ahead } else { 0 };
        self.source.set(buffered);
        poll.map_ok(|frame| {
            frame.map_data(|data| {
                let guard = (self.account.hold(data.len() + PIECE), Arc::clone(&self.request));
                guarded(data, guard)
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
