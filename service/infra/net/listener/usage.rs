//! Estimating the memory of one connection, from what has passed through it.
//!
//! The buffers belong to rustls, hyper and h2, which do not say how large they are. The sizes here are their limits or
//! were measured, and `loadtest/run abuse` shows that the estimates hold.

use std::sync::Arc;

use http::Request;
use parking_lot::Mutex;

use super::{
    budget::{Account, Hold},
    frames::{Frames, Seen},
};

/// A connection with nothing in progress, TLS included.
const IDLE_HTTP1: usize = 24 << 10;
const IDLE_HTTP2: usize = 40 << 10;
/// A buffer that has grown stays grown, up to this size.
const LARGEST_BUFFERS: usize = 256 << 10;
/// What flow control lets an HTTP/2 client send ahead of the handlers, with h2's bookkeeping.
const LARGEST_BACKLOG: usize = 1536 << 10;
/// h2 queues each frame in an entry of about this size.
const FRAME: usize = 256;
/// h2's table of streams stays as large as it has ever been, and holds a stream that was reset for some seconds more.
const STREAM_ENTRY: usize = 768;
const MOST_STREAM_ENTRIES: usize = 3000;
/// Compression lets two kilobytes of unfinished headers decode to this much.
const UNFINISHED_HEADERS: usize = 256 << 10;
/// The send buffers of TLS and HTTP/2, which are full while the peer does not read.
const BLOCKED_WRITE: usize = 96 << 10;
/// A request's task and its answer's head.
const REQUEST: usize = 6 << 10;
const HEADER_ENTRY: usize = 128;

pub struct Usage {
    pub account: Arc<Account>,
    state: Mutex<State>,
}

struct State {
    buffers: Hold,
    idle: usize,
    /// What has been read since every request last had its answer, and the most that this has been.
    backlog: usize,
    largest_backlog: usize,
    /// The requests whose handlers are running, and those that have not been sent their whole answer.
    unanswered: usize,
    open: usize,
    most_streams: usize,
    in_headers: bool,
    /// Each entry in h2's table of earlier headers can keep a whole read buffer alive. Clients are told to use no table,
    /// and until one has complied, all that it has sent counts.
    read_with_table: usize,
    read_this_turn: usize,
    is_tunnel: bool,
    is_write_blocked: bool,
    /// The requests that have ended since writing blocked. h2 still holds their answers' heads.
    unsent_answers: usize,
    recent: Recent,
}

/// What has happened since [`Usage::take_recent`] was last called.
#[derive(Clone, Copy, Default)]
pub struct Recent {
    pub requests: usize,
    pub resets: usize,
}

/// A request whose handler is running.
pub struct Unanswered(Arc<Usage>);

/// A request, until the last byte of its answer has been written.
pub struct OpenRequest {
    usage: Arc<Usage>,
    _hold: Hold,
}

impl Usage {
    pub fn new(account: &Arc<Account>, is_http2: bool) -> Arc<Self> {
        let idle = if is_http2 { IDLE_HTTP2 } else { IDLE_HTTP1 };
        let state = State {
            buffers: account.hold(idle),
            idle,
            backlog: 0,
            largest_backlog: 0,
            unanswered: 0,
            open: 0,
            most_streams: 0,
            in_headers: false,
            read_with_table: 0,
            read_this_turn: 0,
            is_tunnel: false,
            is_write_blocked: false,
            unsent_answers: 0,
            recent: Recent::default(),
        };
        Arc::new(Self { account: Arc::clone(account), state: Mutex::new(state) })
    }

    pub fn note_http1_read(&self, bytes: usize) {
        // hyper reads no further ahead than its buffer, and a tunnel keeps nothing.
        self.update(|state| {
            state.backlog = if state.is_tunnel { 0 } else { LARGEST_BUFFERS.min(state.backlog + bytes) }
        });
    }

    /// Returns how much the client has sent with a header table.
    pub fn note_http2_read(&self, bytes: usize, seen: Seen, frames: &Frames) -> usize {
        self.update(|state| {
            state.read_this_turn += bytes + seen.frames * FRAME;
            state.backlog += seen.kept_bytes + seen.kept_frames * FRAME;
            state.in_headers = frames.in_headers();
            state.read_with_table = if frames.has_dropped_table() { 0 } else { state.read_with_table + bytes };
            state.read_with_table
        })
    }

    /// A turn lasts until the connection's task lets others run.
    pub fn start_turn(&self) {
        self.state.lock().read_this_turn = 0;
    }

    /// What has been read in this turn, by its weight in memory.
    pub fn read_this_turn(&self) -> usize {
        self.state.lock().read_this_turn
    }

    pub fn note_upgrade(&self) {
        self.state.lock().is_tunnel = true;
    }

    /// Returns the number of recent resets.
    pub fn note_resets(&self, resets: usize) -> usize {
        self.update(|state| {
            state.recent.resets += resets;
            state.recent.resets
        })
    }

    pub fn note_write_blocked(&self, is_blocked: bool) {
        self.update(|state| (state.is_write_blocked, state.unsent_answers) = (is_blocked, 0));
    }

    pub fn note_request(self: &Arc<Self>) -> (Unanswered, OpenRequest) {
        self.update(|state| {
            (state.unanswered, state.open) = (state.unanswered + 1, state.open + 1);
            state.recent.requests += 1;
        });
        (Unanswered(Arc::clone(self)), OpenRequest { usage: Arc::clone(self), _hold: self.account.hold(REQUEST) })
    }

    pub fn take_recent(&self) -> Recent {
        self.update(|state| std::mem::take(&mut state.recent))
    }

    pub fn has_open_requests(&self) -> bool {
        let state = self.state.lock();
        state.open > 0 || state.is_write_blocked
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        state.largest_backlog = state.largest_backlog.max(state.backlog);
        let streams = state.open + state.unsent_answers + state.recent.resets;
        state.most_streams = state.most_streams.max(streams).min(MOST_STREAM_ENTRIES);
        // A buffer grows by doubling.
        let received = (2 * state.largest_backlog).min(LARGEST_BUFFERS).max(state.backlog.min(LARGEST_BACKLOG));
        let headers = if state.in_headers { UNFINISHED_HEADERS } else { 0 };
        let unsent = if state.is_write_blocked { BLOCKED_WRITE } else { 0 };
        let tables = state.most_streams * STREAM_ENTRY + 2 * state.read_with_table;
        state.buffers.set(state.idle + received + tables + headers + unsent);
        result
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.update(|state| {
            state.unanswered -= 1;
            if state.unanswered == 0 {
                state.backlog = 0;
            }
        });
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut state = self.usage.state.lock();
        state.open -= 1;
        state.unsent_answers += usize::from(state.is_write_blocked);
    }
}

/// What a request's head takes while it is handled, with room for a handler to copy it once.
pub fn size_of_head<B>(request: &Request<B>) -> usize {
    let text: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    2 * (text + target) + request.headers().len() * HEADER_ENTRY
}
