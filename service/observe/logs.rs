//! Logs for people, on standard error. `BREVET_LOG` sets the level and `BREVET_LOG_FORMAT=json` the form.

use std::{
    io::{self, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::sink::{Reserve, Sink};
use crate::support::text::printable;

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();

pub fn init() {
    let level = std::env::var("BREVET_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Only Brevet's own events: libraries log request bodies, headers and SQL arguments, which hold secrets.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("brevet", level));
    let layer = fmt::layer().with_writer(|| Buffered).with_target(false).with_ansi(false);
    if std::env::var("BREVET_LOG_FORMAT").is_ok_and(|format| format == "json") {
        logs.with(layer.json().flatten_event(true)).init();
    } else {
        logs.with(layer).init();
    }
}

/// Waits, before the process ends, for the reader to take what is buffered.
pub fn flush() {
    if let Some(sink) = SINK.get() {
        sink.flush(Duration::from_secs(2));
    }
}

struct Buffered;

impl Write for Buffered {
    /// Called once for each event, so whatever text the event quotes stays on the event's line.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let notice = |lines: u64| format!("{lines} log lines were dropped: their reader stalled\n").into_bytes();
        let line = format!("{}\n", printable(String::from_utf8_lossy(event).trim_end()));
        SINK.get_or_init(|| Sink::start(io::stderr(), 512 << 10, notice)).push(line.as_bytes(), Reserve::Last);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
