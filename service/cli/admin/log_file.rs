//! Reading revocations out of an audit log, or out of what `brevet revocations -o json` printed.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    domain::text,
    infra::files,
    server::{paging::Page, revoke::Revocation},
};

const EVENTS: [&str; 3] = ["revocation.created", "revocation.lifted", RELEASED];
/// It kills the tokens of the audience's owner, and has no line of the revocation besides.
const RELEASED: &str = "audience.released";

/// What `kubectl logs --prefix --timestamps` and a container runtime put before a line. Nothing else may stand there,
/// or a stranger's text in a log message could pass for an entry.
static PREFIX: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"^(\[[\w./-]+\] )?(\d{4}-[\d:.TZ+-]+ )?(stdout F )?"));

#[derive(Default)]
pub struct Contents {
    pub entries: Vec<Revocation>,
    /// What may have been an entry, and could not be read.
    pub problems: Vec<String>,
}

pub fn read(path: &Path) -> Result<Contents> {
    let (name, path) = (files::shown(path), if path == Path::new("-") { Path::new("/dev/stdin") } else { path });
    let contents = File::open(path).map_err(anyhow::Error::from).and_then(|file| parse(&mut BufReader::new(file)));
    let mut contents = contents.with_context(|| format!("cannot read {name}"))?;
    contents.problems.iter_mut().for_each(|problem| *problem = format!("{name}: {problem}"));
    Ok(contents)
}

/// A log may be far larger than memory, so it is read a line at a time.
fn parse(input: &mut dyn BufRead) -> Result<Contents> {
    let mut start = Vec::new();
    (&mut *input).take(64).read_to_end(&mut start)?;
    ensure!(!start.starts_with(&[0x1f, 0x8b]), "it is compressed: pipe it through zcat, and give - as the file");
    let opening: Vec<u8> = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let has_byte_order_mark = matches!(start[..], [0xef, 0xbb, 0xbf, ..] | [0xfe, 0xff, ..] | [0xff, 0xfe, ..]);
    if !has_byte_order_mark && !opening.starts_with(br#"{"items""#) {
        return parse_log(start.chain(input));
    }
    input.read_to_end(&mut start)?;
    let whole = text::decode(&start).map_err(anyhow::Error::msg)?;
    if has_byte_order_mark { parse(&mut whole.as_bytes()) } else { parse_export(&whole) }
}

fn parse_export(text: &str) -> Result<Contents> {
    let (mut contents, mut is_cut) = (Contents::default(), false);
    for page in serde_json::Deserializer::from_str(text).into_iter::<Page<Revocation>>() {
        let page = page.map_err(|error| anyhow!("it is no list of revocations, from line {}", error.line()))?;
        contents.entries.extend(page.items);
        is_cut = page.next.is_some();
    }
    contents.problems.extend(is_cut.then(|| "the export lacks older entries: make it with --all".to_owned()));
    Ok(contents)
}

fn parse_log(input: impl BufRead) -> Result<Contents> {
    let (mut contents, mut has_events, prefix) = (Contents::default(), false, PREFIX.as_ref().map_err(Clone::clone)?);
    for (number, line) in (1..).zip(input.split(b'\n')) {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if has_events && !EVENTS.iter().any(|event| line.contains(event)) {
            continue;
        }
        match event_of(&prefix.replace(&line, "")) {
            Some((event, json)) => {
                has_events = true;
                match entry_of(&event, &json) {
                    _ if !EVENTS.contains(&event.as_str()) => {}
                    Some(entry) => contents.entries.push(entry),
                    None => contents.problems.push(format!("line {number} lacks fields of a revocation")),
                }
            }
            None if EVENTS.iter().any(|event| line.contains(event)) => {
                contents.problems.push(format!("line {number} names a revocation, but is cut short or wrapped"));
            }
            None => {}
        }
    }
    ensure!(
        has_events || !contents.problems.is_empty(),
        "it is neither Brevet's audit log, with one JSON object a line, nor the output of `brevet revocations -o json`"
    );
    Ok(contents)
}

fn entry_of(event: &str, json: &str) -> Option<Revocation> {
    let mut fields: Map<String, Value> = serde_json::from_str(json).ok()?;
    if event == RELEASED {
        fields.extend([("kind".to_owned(), "target".into()), ("createdAt".to_owned(), fields.get("time")?.clone())]);
    }
    serde_json::from_value(fields.into()).ok()
}

/// The name of an audit line's event, and its JSON.
fn event_of(line: &str) -> Option<(String, String)> {
    #[derive(Deserialize)]
    struct Line {
        event: Option<String>,
        /// Docker's log files wrap each line in this.
        log: Option<String>,
    }
    match serde_json::from_str(line).ok()? {
        Line { event: Some(event), .. } => Some((event, line.to_owned())),
        Line { log, .. } => {
            let inner = log?;
            Some((serde_json::from_str::<Line>(&inner).ok()?.event?, inner))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ENTRY: &str = r#"{"time":"t","event":"revocation.created","id":7,"kind":"namespace","namespace":"a","block":true,"by":"b","createdAt":"c"}"#;

    fn counts(mut bytes: &[u8]) -> (usize, usize) {
        let contents = parse(&mut bytes).unwrap();
        (contents.entries.len(), contents.problems.len())
    }

    #[test]
    fn an_entry_is_found_as_collectors_and_editors_save_it() {
        let export = format!("{{\n  \"items\": [{ENTRY}]\n}}\n");
        let utf16 = |text: &str| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for bytes in [
            format!("not JSON\r\n{ENTRY}\r\n").into_bytes(),
            format!("\u{feff}{ENTRY}").into_bytes(),
            format!("[pod/brevet-1/brevet] 2026-01-31T12:00:00.5Z {ENTRY}").into_bytes(),
            format!("2026-01-31T12:00:00.5+01:00 stdout F {ENTRY}").into_bytes(),
            json!({"log": format!("{ENTRY}\n"), "stream": "stdout"}).to_string().into_bytes(),
            utf16(ENTRY),
            utf16(&export),
            export.into_bytes(),
        ] {
            assert_eq!(counts(&bytes), (1, 0), "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn text_inside_another_line_is_never_an_entry_and_nothing_is_passed_over_in_silence() {
        assert_eq!(counts(json!({"event": "exchange.refused", "log": ENTRY}).to_string().as_bytes()), (0, 0));
        assert_eq!(counts(format!("2026-01-31T12:00:00Z  WARN the subject {ENTRY}").as_bytes()), (0, 1));
        assert_eq!(counts(&ENTRY.as_bytes()[..60]), (0, 1));
        assert_eq!(counts(format!(r#"{{"items": [{ENTRY}], "next": "7"}}"#).as_bytes()), (1, 1));
        assert!(parse(&mut &b"ID,TIME,EFFECT\n7,t,block\n"[..]).is_err() && parse(&mut &b""[..]).is_err());
    }
}
