//! A body that is passed on piece by piece, as its reader takes it, until its token ends.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::events::Events;

/// How long an answer, or a watch's event, that is under way when its token ends has to finish. Without it, every
/// expiry would break whichever short request was in flight.
pub const TIME_TO_FINISH: Duration = Duration::from_millis(200);

/// Relays `body` until `cut`. A watch, which has `events`, then ends as if its time were up, so an informer resumes
/// from its last event. What cannot finish ends in an error: half a list or half a log must not pass for the whole.
pub fn relay(body: Body, events: Option<Events>, cut: impl Future + Send + 'static) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    let source = Arc::new(Mutex::new(Source { body: Some(body), events, ending: false, reader: None }));
    let shared = Arc::clone(&source);
    // A task of its own, because a body whose reader has stalled is never polled again.
    let cutter = tokio::spawn(async move {
        cut.await;
        shared.lock().wind_down();
        tokio::time::sleep(TIME_TO_FINISH).await;
        shared.lock().close();
    });
    Body::new(Relay { source, _cutter: AbortOnDropHandle::new(cutter) })
}

struct Relay {
    source: Arc<Mutex<Source>>,
    _cutter: AbortOnDropHandle<()>,
}

struct Source {
    /// Dropping it closes the stream at the other end.
    body: Option<Body>,
    events: Option<Events>,
    ending: bool,
    reader: Option<Waker>,
}

impl Source {
    fn wind_down(&mut self) {
        self.ending = true;
        if self.is_between_events() {
            self.close();
        }
    }

    fn close(&mut self) {
        self.body = None;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn is_between_events(&self) -> bool {
        self.events.as_ref().is_some_and(Events::is_between)
    }
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let source = &mut *self.source.lock();
        if source.ending && source.is_between_events() {
            return Poll::Ready(None);
        }
        let Some(body) = &mut source.body else {
            return Poll::Ready(Some(Err(axum::Error::new("the gate has cut the stream"))));
        };
        source.reader = Some(cx.waker().clone());
        let mut data = match ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => data,
            // Trailers are headers that nothing has filtered, and Kubernetes has no use for them.
            None | Some(Ok(Err(_))) => return Poll::Ready(None),
            // When an apiserver goes away, an error would make every informer list everything again.
            Some(Err(_)) if source.is_between_events() => return Poll::Ready(None),
            Some(Err(error)) => return Poll::Ready(Some(Err(error))),
        };
        match &mut source.events {
            Some(events) if source.ending => data.truncate(events.finish_one(&data)),
            Some(events) => events.pass(&data),
            None => {}
        }
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.source.lock().body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.source.lock().body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::sync::{mpsc, oneshot};
    use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};

    use super::*;

    /// A relay that has passed `first` on and has just been cut, and the way to feed it more.
    async fn cut_after(first: &'static str, events: Option<Events>) -> (Body, mpsc::UnboundedSender<&'static str>) {
        let ((feed, pieces), (cut, is_cut)) = (mpsc::unbounded_channel(), oneshot::channel());
        let pieces = UnboundedReceiverStream::new(pieces).map(Ok::<_, axum::Error>);
        let mut body = relay(Body::from_stream(pieces), events, is_cut);
        feed.send(first).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), first);
        cut.send(()).unwrap();
        tokio::task::yield_now().await;
        (body, feed)
    }

    #[tokio::test]
    async fn a_watch_cut_inside_an_event_delivers_that_event_and_ends_cleanly() {
        let (body, feed) = cut_after("{\"a\":", Some(Events::Lines { inside: false })).await;
        feed.send("1}\n{\"secret\":2}\n").unwrap();
        assert_eq!(body.collect().await.unwrap().to_bytes(), "1}\n");
    }

    #[tokio::test]
    async fn a_short_answer_that_is_under_way_may_finish() {
        let (body, feed) = cut_after("{\"a\":", None).await;
        feed.send("1}").unwrap();
        drop(feed);
        assert_eq!(body.collect().await.unwrap().to_bytes(), "1}");
    }

    #[tokio::test]
    async fn what_cannot_end_between_events_is_closed_unread_and_ends_in_an_error() {
        for events in [None, Some(Events::Lines { inside: false })] {
            let (body, feed) = cut_after("{\"a\":", events).await;
            feed.closed().await;
            assert!(body.collect().await.is_err());
        }
    }
}
