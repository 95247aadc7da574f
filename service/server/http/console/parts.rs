//! The pieces that pages are made of. `maud` escapes every value, and nothing here bypasses that.

use maud::{Markup, Render, html};

use crate::{
    domain::{text::printable, time::rfc3339},
    infra::clock,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
}

impl Render for Tone {
    fn render_to(&self, page: &mut String) {
        page.push_str(["plain", "good", "warn", "bad"][*self as usize]);
    }
}

/// Somebody's text. It can neither hide characters nor reorder the words around it.
pub fn text(theirs: &str) -> Markup {
    html! { bdi { (printable(theirs)) } }
}

pub fn list(items: &[String]) -> Markup {
    html! { @for (position, item) in items.iter().enumerate() { @if position > 0 { ", " } (text(item)) } }
}

pub fn badge(tone: Tone, label: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (label) } }
}

pub fn notice(tone: Tone, title: &str, body: impl Render) -> Markup {
    html! {
        div class={ "notice " (tone) } role=(if tone == Tone::Bad { "alert" } else { "status" }) {
            strong { (title) } (body)
        }
    }
}

pub fn empty(words: &str) -> Markup {
    html! { p.empty { (words) } }
}

/// Each cell names its column, which is what a phone shows in place of the headings.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody {
                @for row in rows {
                    tr {
                        @for (heading, cell) in headings.iter().zip(row) { td data-label=(heading) { div { (cell) } } }
                    }
                }
            }
        }
    }
}

/// Names and values. A value that is empty is left out.
pub fn facts<'a>(all: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in all { @if !value.0.is_empty() { dt { (text(name)) } dd { (value) } } } } }
}

/// A time that the API gives in RFC 3339. A page without scripts cannot know the reader's zone, so all are in UTC.
pub fn time(written: &str) -> Markup {
    written.parse::<jiff::Timestamp>().map_or_else(|_| text(written), |time| time_at(time.as_second()))
}

pub fn time_at(second: i64) -> Markup {
    html! { time datetime=(rfc3339(second)) { (clock_time(second)) } small { (from_now(second - clock::now())) } }
}

/// With the date only if it is not today's.
pub fn clock_time(second: i64) -> String {
    let is_today = second.div_euclid(86_400) == clock::now().div_euclid(86_400);
    let format = if is_today { "%H:%M:%S UTC" } else { "%Y-%m-%d %H:%M UTC" };
    jiff::Timestamp::from_second(second).map_or_else(|_| rfc3339(second), |time| time.strftime(format).to_string())
}

pub fn from_now(seconds: i64) -> String {
    let length = match seconds.unsigned_abs() {
        0 => return "just now".to_owned(),
        short @ ..60 => format!("{short} s"),
        minutes @ ..7200 => format!("{} min", minutes / 60),
        hours @ ..172_800 => format!("{} h", hours / 3600),
        days => format!("{} days", days / 86_400),
    };
    if seconds < 0 { format!("{length} ago") } else { format!("in {length}") }
}

/// With commas between the thousands.
pub fn number(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Brevet's errors are written to follow a colon.
pub fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    let first: String = letters.next().into_iter().flat_map(char::to_uppercase).collect();
    format!("{first}{}.", printable(letters.as_str().trim_end_matches('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(text("<a href=\"x\">\u{202e}&").0, r"<bdi>&lt;a href=&quot;x&quot;&gt;\u{202e}&amp;</bdi>");
    }

    #[test]
    fn numbers_and_ages_read_at_a_glance() {
        assert_eq!([0, 999, 1000, 12_003_040].map(number), ["0", "999", "1,000", "12,003,040"]);
        assert_eq!([-59, 60, -7200, 172_800].map(from_now), ["59 s ago", "in 1 min", "2 h ago", "in 2 days"]);
    }
}
