//! Logs for people, on standard error. `BREVET_LOG` sets the level and `BREVET_LOG_FORMAT=json` the form.

use std::{
    borrow::Cow,
    io::{self, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::sink::{Room, Sink};
use crate::domain::text::{printable, printable_json};

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();

pub fn init(default: Level) {
    let level = std::env::var("BREVET_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default);
    // Only Brevet's own events: libraries log request bodies, headers and SQL arguments, which hold secrets.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("brevet", level));
    let layer = fmt::layer().with_target(false).with_ansi(false);
    if std::env::var("BREVET_LOG_FORMAT").is_ok_and(|format| format == "json") {
        logs.with(layer.with_writer(|| Buffered(printable_json)).json().flatten_event(true)).init();
    } else {
        logs.with(layer.with_writer(|| Buffered(printable))).init();
    }
}

/// Waits, before the process ends, for the reader to take what is buffered.
pub fn flush() {
    if let Some(sink) = SINK.get() {
        sink.flush(Duration::from_secs(2));
    }
}

/// Holds the function that escapes unprintable characters in the log's format.
struct Buffered(fn(&str) -> Cow<'_, str>);

impl Write for Buffered {
    /// Called once for each event, so whatever text the event quotes stays on the event's line.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let notice = |lines: u64| format!("{lines} log lines were dropped: their reader stalled\n").into_bytes();
        let line = format!("{}\n", self.0(String::from_utf8_lossy(event).trim_end()));
        SINK.get_or_init(|| Sink::start(io::stderr(), |_| 2 << 20, notice)).push(Room::Other, (), line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
