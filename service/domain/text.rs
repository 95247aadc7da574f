//! Text from outside: decoding what editors save, and showing it without letting it drive a terminal.

use std::borrow::Cow;

/// Decodes a file as editors and shells write it: UTF-8 with or without a BOM, or UTF-16 with one (PowerShell's `>`).
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    const NOT_TEXT: &str = "it is not UTF-8 text: save it as UTF-8";
    let (rest, unit) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes as fn([u8; 2]) -> u16),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes as fn([u8; 2]) -> u16),
        _ => {
            let text = str::from_utf8(bytes).map_err(|_| NOT_TEXT)?;
            return Ok(Cow::Borrowed(text.trim_start_matches('\u{feff}')));
        }
    };
    let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map(Cow::Owned).map_err(|_| NOT_TEXT)
}

/// Whether a character could move a terminal's cursor, start a new line or reorder what a reader sees.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// The text with unprintable characters written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// The same JSON, with the unprintable characters in its strings written as escapes. A serializer does that only for
/// those below U+0020, so any of those that is left is white space between values.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c >= '\u{7f}' && is_unprintable(c);
    if !json.contains(needs_escape) {
        return Cow::Borrowed(json);
    }
    let mut shown = String::with_capacity(json.len() + 16);
    for c in json.chars() {
        if needs_escape(c) { shown.push_str(&json_escape(c)) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// An escape holds four digits, so a character above U+FFFF takes two.
fn json_escape(c: char) -> String {
    c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

/// Someone's text for use inside a message: in quotes, printable, cut to a readable length, and withheld if it
/// looks like a JWT, since tokens get pasted into the wrong field.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    if looks_like_token(text) {
        return "(a value that looks like a token)".to_owned();
    }
    let kept = &text[..text.floor_char_boundary(LONGEST)];
    format!("'{}{}'", printable(kept), if kept.len() < text.len() { "..." } else { "" })
}

/// The text in the characters that an OAuth error may hold: printable ASCII, without the quote and the backslash.
pub fn oauth_text(text: &str) -> String {
    let allowed = |c: char| match c {
        '"' => '\'',
        '\\' => '?',
        ' '..='~' => c,
        _ => '?',
    };
    text.chars().map(allowed).collect()
}

/// Whether the text may contain a JWT. A JWT's header starts with `eyJ`, which is `{"` in base64. Its payload starts
/// the same way, or is `e30`, which is `{}`.
pub fn looks_like_token(text: &str) -> bool {
    let rest = text.split_once("eyJ").map_or("", |(_, rest)| rest);
    rest.contains(".e30.") || rest.split_once(".eyJ").is_some_and(|(_, payload)| payload.contains('.'))
}

/// A name that somebody gave for `field`. No token has space around a name, so space that came with a paste is dropped.
pub fn checked_name(field: &str, value: Option<&str>) -> Result<Option<String>, String> {
    const LONGEST: usize = 1400;
    match value.map(str::trim) {
        Some(value) if looks_like_token(value) => Err(format!(
            "{field} holds a whole token: give its jti, or revoke it with `brevet revoke --this-token FILE`"
        )),
        Some(value) if value.is_empty() || value.len() > LONGEST || value.contains(char::is_control) => {
            Err(format!("{field} is empty, too long or holds a control character: {}", quoted(value)))
        }
        value => Ok(value.map(str::to_owned)),
    }
}

/// The text as one word of a command that the user may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=,+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The known word that is closest to a mistyped one.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_do_not_change_the_text() {
        for bytes in [&b"ab"[..], b"\xef\xbb\xbfab", b"\xff\xfea\0b\0", b"\xfe\xff\0a\0b"] {
            assert_eq!(decode(bytes).unwrap(), "ab");
        }
        assert!(decode(b"caf\xe9").is_err());
    }

    #[test]
    fn printable_json_keeps_its_layout_and_its_meaning() {
        let text: String = ('\0'..='\u{2100}').chain(['\u{feff}', '🔑', char::MAX]).collect();
        let value = serde_json::json!({ &text: [text] });
        let pretty = format!("{value:#}");
        let shown = printable_json(&pretty);
        assert!(shown.lines().count() == 5 && !shown.replace('\n', "").contains(is_unprintable));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
        assert_eq!(json_escape('🔑'), r"\ud83d\udd11");
    }

    #[test]
    fn quoted_text_cannot_drive_a_terminal_or_leak_a_token() {
        assert_eq!(quoted("a\x1b[2J\n\u{202e}é"), r"'a\u{1b}[2J\n\u{202e}é'");
        assert!(!quoted("eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln").contains("eyJ"));
        assert!(quoted(&"é".repeat(500)).ends_with("...'"));
    }
}
