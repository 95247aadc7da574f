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

/// Whether the text holds what may be a JWT, whose header starts with `{"` in base64 and its payload too, or is `{}`.
pub fn looks_like_token(text: &str) -> bool {
    let rest = text.split_once("eyJ").map_or("", |(_, rest)| rest);
    rest.contains(".e30.") || rest.split_once(".eyJ").is_some_and(|(_, payload)| payload.contains('.'))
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
    fn quoted_text_cannot_drive_a_terminal_or_leak_a_token() {
        assert_eq!(quoted("a\x1b[2J\n\u{202e}é"), r"'a\u{1b}[2J\n\u{202e}é'");
        assert!(!quoted("eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln").contains("eyJ"));
        assert!(quoted(&"é".repeat(500)).ends_with("...'"));
    }
}
