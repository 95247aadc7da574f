//! A table of followers, for the overview and for a cluster's page.

use maud::{Markup, html};

use crate::{
    domain::feed::roster::{Follower, State},
    server::http::console::parts::{self, Tone, text},
};

pub fn table(followers: &[Follower]) -> Markup {
    let row = |follower: &Follower| {
        [
            html! { (text(&follower.name)) small { (text(&follower.kind)) " of " (text(&follower.cluster)) } },
            text(&follower.version),
            html! { (badge(follower.state)) " " (follower.lag()) },
            parts::time(&follower.seen_at),
        ]
    };
    parts::table(["Follower", "Version", "Lag", "Last report"], followers.iter().map(row))
}

pub fn badge(state: State) -> Markup {
    let tone = match state {
        State::Current => Tone::Good,
        State::Starting => Tone::Plain,
        State::Lagging => Tone::Warn,
        State::Silent => Tone::Bad,
    };
    parts::badge(tone, state.name())
}
