//! The bar chart of tokens issued.

use maud::{Markup, html};

use crate::{
    domain::time::rfc3339,
    server::http::console::{
        parts::{self, counted},
        session::Session,
    },
};

/// `hours` holds each hour's first second and its count, oldest first.
pub fn bars(session: &Session, hours: &[(i64, i64)]) -> Markup {
    let count = |tokens: i64| tokens.max(0).unsigned_abs();
    let (total, most) = hours.iter().fold((0, 0), |(total, most), (_, n)| (total + count(*n), count(*n).max(most)));
    if total == 0 {
        return parts::empty("No token is recorded for this period.");
    }
    // An hour with any token at all must not look empty.
    let height = |tokens: i64| (count(tokens) * 100).div_ceil(most).max(2);
    let summary = format!("{} in all, and {} in the busiest hour", counted(total, "token"), parts::number(most));
    let hour = |second: i64| {
        let format = if hours.len() > 24 { "%b %d %H:00" } else { "%H:00" };
        jiff::Timestamp::from_second(second).map(|time| time.strftime(format).to_string()).unwrap_or_default()
    };
    let row = |(second, tokens): &(i64, i64)| {
        let period = [("since", rfc3339(*second)), ("until", rfc3339(second + 3600)), ("state", "all".to_owned())];
        let link = session.visit.link("/tokens", period);
        [html! { a href=(link) { (hour(*second)) } }, html! { (parts::number(count(*tokens))) }]
    };
    html! {
        figure.chart {
            figcaption.soft { (summary) ". The last bar is this hour so far." }
            svg role="img" aria-label=(summary) viewBox={ "0 0 " (hours.len() * 10) " 104" }
                preserveAspectRatio="none" {
                @for (position, (second, tokens)) in hours.iter().enumerate().filter(|(_, (_, tokens))| *tokens > 0) {
                    rect x=(position * 10 + 1) y=(104 - height(*tokens)) width="8" height=(height(*tokens)) {
                        title { (hour(*second)) " UTC: " (counted(count(*tokens), "token")) }
                    }
                }
            }
            div.row.apart aria-hidden="true" {
                @for (second, _) in hours.iter().step_by(hours.len().div_ceil(4)) { span { (hour(*second)) } }
                span { "now" }
            }
        }
        details {
            summary { "As a table" }
            (parts::table(["Hour, in UTC", "Tokens"], hours.iter().rev().filter(|(_, tokens)| *tokens > 0).map(row)))
        }
    }
}
