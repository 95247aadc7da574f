//! A connection's bytes, after TLS, counted as they pass.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::{frames::Frames, usage::Usage};

/// h2 decodes all that it can read before it hands over one request. So it is given this much at a time, and after
/// [`TURN`] it must let its requests be counted, and other connections run.
const LARGEST_READ: usize = 4 << 10;
const TURN: usize = 64 << 10;
/// Opening a stream and resetting it costs the client nothing, and evades the limit on open streams. After this many
/// resets in 10 s, a caller that has not authenticated is asked to connect anew, which harms none of its requests.
const RESETS_UNTIL_GOODBYE: usize = 1000;
const MOST_RESETS: usize = 4000;
/// A client that keeps a header table against our settings, as Go before 1.20 does, is asked to connect anew after this.
const MOST_READ_WITH_TABLE: usize = 256 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Metered {
    stream: Box<dyn Stream>,
    usage: Arc<Usage>,
    /// Ends the connection gracefully.
    goodbye: CancellationToken,
    /// What is read and what is written, for HTTP/2.
    frames: Option<(Frames, Frames)>,
    is_write_blocked: bool,
}

impl Metered {
    pub fn new(stream: Box<dyn Stream>, is_http2: bool, usage: Arc<Usage>, goodbye: CancellationToken) -> Self {
        let frames = is_http2.then(|| (Frames::of_client(), Frames::default()));
        Self { stream, usage, goodbye, frames, is_write_blocked: false }
    }

    fn poll_frames(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.usage.read_this_turn() >= TURN {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut piece = ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(LARGEST_READ)));
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut piece))?;
        let length = piece.filled().len();
        if let Some((frames, _)) = &mut self.frames {
            let seen = frames.scan(piece.filled());
            if self.usage.note_http2_read(length, seen, frames) > MOST_READ_WITH_TABLE {
                self.goodbye.cancel();
            }
            self.count_resets(seen.resets)?;
        }
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }

    fn count_resets(&self, resets: usize) -> io::Result<()> {
        let recent = if resets > 0 { self.usage.note_resets(resets) } else { 0 };
        if recent > RESETS_UNTIL_GOODBYE && !self.usage.account.is_identified() {
            if recent > MOST_RESETS {
                return Err(io::Error::other("too many streams were reset"));
            }
            self.goodbye.cancel();
        }
        Ok(())
    }

    fn note_write_blocked(&mut self, is_blocked: bool) {
        if std::mem::replace(&mut self.is_write_blocked, is_blocked) != is_blocked {
            self.usage.note_write_blocked(is_blocked);
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.usage.account.must_wait() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.frames.is_some() {
            return self.poll_frames(cx, buffer);
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.usage.note_http1_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices)? else {
            self.note_write_blocked(true);
            return Poll::Pending;
        };
        if let Some((_, frames)) = &mut self.frames {
            let (mut left, mut resets) = (written, 0);
            for slice in slices {
                let length = slice.len().min(left);
                (left, resets) = (left - length, resets + frames.scan(&slice[..length]).resets);
            }
            self.count_resets(resets)?;
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_write_blocked(poll.is_pending());
        poll
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
