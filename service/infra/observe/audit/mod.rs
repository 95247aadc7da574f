//! The audit log: one JSON object a line, `{"time": …, "event": …}` and the event's own fields. Never a token.

mod output;
mod refusals;

use std::{
    io,
    sync::{Arc, LazyLock, Once, OnceLock},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use self::refusals::RefusalLines;
pub use self::{
    output::{check_standard_error, check_standard_output},
    refusals::Refused,
};
use super::sink::{Room, Sink};
use crate::{domain::text::printable_json, infra::shares::network_of};

/// The events that record a change to the store. After a restore, they are all that is left of it.
const CHANGES: [&str; 6] = ["revocation.", "key.", "keys.", "seal.", "audience.", "mirror."];
/// In a refusal's line that is longer than this, each text is cut to a quarter of it.
const LONGEST_REFUSAL: usize = 8 << 10;
const REPORT_EVERY: Duration = Duration::from_secs(1);

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();
static REFUSALS: LazyLock<RefusalLines> = LazyLock::new(RefusalLines::default);

#[derive(Debug, thiserror::Error)]
#[error("the audit log is not being read, and nothing is granted without a record: check the log collector")]
pub struct AuditStalled;

/// Records something that must not happen unrecorded, such as handing out a credential. On `Err`, do not do it.
///
/// `fields` must serialize as a map or a struct.
pub fn require(event: &'static str, fields: &impl Serialize) -> Result<(), AuditStalled> {
    require_for("", event, fields)
}

/// Like [`require`], within one tenant's share of the buffer.
pub fn require_for(tenant: &str, event: &'static str, fields: &impl Serialize) -> Result<(), AuditStalled> {
    if sink().offer(Room::Grants, tenant, &line(event, fields)) { Ok(()) } else { Err(AuditStalled) }
}

/// Records something that goes ahead regardless, such as an administrator's revocation. If the reader has stalled for
/// so long that the line is dropped, it is counted, and an `audit.lost` line says so later.
///
/// For what a tenant or a stranger can cause, use [`note_for`] or [`refusal`].
pub fn note(event: &'static str, fields: &impl Serialize) {
    let is_change = CHANGES.iter().any(|kind| event.starts_with(kind));
    sink().push(if is_change { Room::Changes } else { Room::Other }, (), &line(event, fields));
}

/// Like [`note`], within one tenant's share of the buffer, and never in the room that is kept for administrators.
pub fn note_for(tenant: &str, event: &'static str, fields: &impl Serialize) {
    sink().push(Room::Other, tenant, &line(event, fields));
}

/// Records a refusal. Returns false if the line was left out, because there are too many like it.
pub fn refusal(refused: Refused<'_>, event: &'static str, fields: &impl Serialize) -> bool {
    if !REFUSALS.admit(event, refused) {
        suppress(event);
        return false;
    }
    let mut text = line(event, fields);
    if text.len() > LONGEST_REFUSAL {
        text = line(event, &shortened(json!(fields)));
    }
    sink().push(Room::Refusals, (network_of(refused.address), refused.name), &text);
    true
}

/// Counts a refusal that gets no line of its own. An `audit.suppressed` line gives the count within a second.
pub fn suppress(event: &'static str) {
    static REPORTER: Once = Once::new();
    REFUSALS.suppress(event);
    REPORTER.call_once(|| {
        thread::spawn(|| {
            loop {
                thread::sleep(REPORT_EVERY);
                report_suppressed();
            }
        });
    });
}

/// Whether [`require_for`] would succeed now.
pub fn has_room_for(tenant: &str) -> bool {
    sink().has_room(Room::Grants, tenant)
}

pub fn is_stalled() -> bool {
    SINK.get().is_some_and(|sink| sink.is_half_full(Room::Grants))
}

pub fn lost_lines() -> u64 {
    SINK.get().map_or(0, |sink| sink.lost())
}

pub fn suppressed_lines() -> u64 {
    REFUSALS.suppressed()
}

/// For commands whose standard output is their answer. Call it before the first line.
pub fn use_standard_error() {
    write_to(io::stderr());
}

/// In place of standard output. Call it before the first line.
pub fn write_to(out: impl io::Write + Send + 'static) {
    SINK.get_or_init(|| Sink::start(out, room_size, lost_notice));
}

/// Waits for the reader to take what is buffered, and says whether it did.
pub fn flush() -> bool {
    report_suppressed();
    let left = SINK.get().map_or(0, |sink| sink.flush(Duration::from_secs(5)));
    if left > 0 {
        tracing::error!(bytes = left, "audit lines are lost: their reader took nothing for 5 s at exit");
    }
    left == 0
}

fn sink() -> &'static Sink {
    SINK.get_or_init(|| Sink::start(io::stdout(), room_size, lost_notice))
}

/// One caller may fill half of a room. The changes all count as one caller's.
fn room_size(room: Room) -> usize {
    match room {
        Room::Grants => 8 << 20,
        Room::Refusals => 2 << 20,
        Room::Changes | Room::Other => 4 << 20,
    }
}

fn report_suppressed() {
    REFUSALS.report(|events| {
        let fields = json!({"lines": events.values().sum::<u64>(), "events": events});
        sink().offer(Room::Other, "audit.suppressed", &line("audit.suppressed", &fields))
    });
}

/// A refusal may quote its request, whose length the caller chose.
fn shortened(mut fields: Value) -> Value {
    for value in fields.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        if let Value::String(text) = value
            && text.len() > LONGEST_REFUSAL / 4
        {
            text.truncate(text.floor_char_boundary(LONGEST_REFUSAL / 4));
            text.push('…');
        }
    }
    fields
}

fn lost_notice(lines: u64) -> Vec<u8> {
    line("audit.lost", &json!({ "lines": lines }))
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
        line = printable_json(&String::from_utf8_lossy(&line)).into_owned().into_bytes();
    }
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::text::is_unprintable;

    #[test]
    fn hostile_text_stays_inside_its_field() {
        let subject = "a\n{\"event\":\"forged\"}\u{9b}2J\u{202e}é";
        let text = String::from_utf8(line("exchange.refused", &json!({ "subject": subject }))).unwrap();
        assert!(!text.trim_end().contains(is_unprintable), "{text}");
        let parsed: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((&parsed["event"], &parsed["subject"]), (&json!("exchange.refused"), &json!(subject)));
    }
}
