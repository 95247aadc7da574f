//! The audit log: one JSON object a line, `{"time": …, "event": …}` and the event's own fields. Never a token.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use super::sink::{Reserve, Sink};
use crate::support::text::is_unprintable;

const BUFFER: usize = 4 << 20;
/// The events that record a change to the store. After a restore, they are all that is left of it.
const CHANGES: [&str; 6] = ["revocation.", "key.", "keys.", "seal.", "audience.", "mirror."];

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
#[error("the audit log is not being read, and nothing is granted without a record: check the log collector")]
pub struct Stalled;

/// Records something that must not happen unrecorded, such as handing out a credential. On `Err`, do not do it.
///
/// `fields` must serialize as a map or a struct.
pub fn require(event: &'static str, fields: &impl Serialize) -> Result<(), Stalled> {
    if sink().offer(&line(event, fields)) { Ok(()) } else { Err(Stalled) }
}

/// Records something that goes ahead regardless, such as a refusal or a revocation. If the reader has stalled for
/// so long that the line is dropped, it is counted, and an `audit.lost` line says so later.
pub fn note(event: &'static str, fields: &impl Serialize) {
    let is_change = CHANGES.iter().any(|kind| event.starts_with(kind));
    sink().push(&line(event, fields), if is_change { Reserve::Last } else { Reserve::Common });
}

pub fn is_stalled() -> bool {
    SINK.get().is_some_and(|sink| sink.is_stalled())
}

pub fn lost_lines() -> u64 {
    SINK.get().map_or(0, |sink| sink.lost())
}

/// For commands whose standard output is their answer. Call it before the first line.
pub fn use_standard_error() {
    SINK.get_or_init(|| Sink::start(io::stderr(), BUFFER, lost_notice));
}

/// Waits, before the process ends, for the reader to take what is buffered.
pub fn flush() {
    let left = SINK.get().map_or(0, |sink| sink.flush(Duration::from_secs(5)));
    if left > 0 {
        tracing::error!(bytes = left, "audit lines are lost: their reader took nothing for 5 s at exit");
    }
}

fn sink() -> &'static Sink {
    SINK.get_or_init(|| Sink::start(io::stdout(), BUFFER, lost_notice))
}

fn lost_notice(lines: u64) -> Vec<u8> {
    line("audit.lost", &serde_json::json!({ "lines": lines }))
}

fn line(event: &'static str, fields: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::with_capacity(640);
    line.extend_from_slice(b"{\"time\":\"");
    // Writing to a vector cannot fail.
    let _ =
        jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3)).print_timestamp(&Timestamp::now(), &mut line);
    line.extend_from_slice(b"\",\"event\":\"");
    line.extend_from_slice(event.as_bytes());
    line.push(b'"');
    let head = line.len();
    if serde_json::to_writer(&mut line, fields).is_ok() && line.get(head..head + 2) == Some(b"{\"") {
        line[head] = b',';
    } else {
        line.truncate(head);
        line.push(b'}');
    }
    if !line.is_ascii() || line.contains(&0x7f) {
        line = escaped(&line);
    }
    line.push(b'\n');
    line
}

/// JSON escapes only the C0 controls. The others would reach the terminal of whoever reads the log.
fn escaped(json: &[u8]) -> Vec<u8> {
    let mut safe = String::with_capacity(json.len() + 16);
    for c in String::from_utf8_lossy(json).chars() {
        if is_unprintable(c) { safe.push_str(&format!("\\u{:04x}", u32::from(c))) } else { safe.push(c) }
    }
    safe.into_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn hostile_text_stays_inside_its_field() {
        let subject = "a\n{\"event\":\"forged\"}\u{9b}2J\u{202e}é";
        let text = String::from_utf8(line("exchange.refused", &json!({ "subject": subject }))).unwrap();
        assert!(!text.trim_end().contains(is_unprintable), "{text}");
        let parsed: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((&parsed["event"], &parsed["subject"]), (&json!("exchange.refused"), &json!(subject)));
    }
}
