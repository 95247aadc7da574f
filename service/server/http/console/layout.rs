//! The frame around every page, and the pages that need no session.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::parts::{self, Tone};
use crate::{infra::clock, server::http::problem::Problem};

pub struct Frame<'a> {
    pub root: &'a str,
    pub title: &'a str,
    /// The navigation and who is signed in. Without them, the page is a narrow one.
    pub bar: Option<Markup>,
    pub footer: Markup,
}

impl Frame<'_> {
    pub fn around(self, status: StatusCode, content: Markup) -> Response {
        let root = self.root;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Brevet" }
                    link rel="stylesheet" href={ (root) "/style.css" };
                    link rel="icon" href={ (root) "/icon.svg" };
                }
                body {
                    header {
                        a.skip href="#main" { "Skip to the content" }
                        div {
                            a.brand href={ (root) "/" } {
                                img src={ (root) "/icon.svg" } alt="" width="24" height="24"; "Brevet"
                            }
                            @if let Some(bar) = &self.bar { (bar) }
                        }
                    }
                    main #main .narrow[self.bar.is_none()] { (content) }
                    @if self.bar.is_some() {
                        footer {
                            "As of " (parts::clock_time(clock::now())) ". This page does not update by itself. "
                            (self.footer)
                        }
                    }
                }
            }
        };
        (status, Html(page.into_string())).into_response()
    }
}

pub fn status_of(problem: &Problem) -> StatusCode {
    StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// What went wrong, under a heading that says whose fault it is.
pub fn trouble(problem: &Problem) -> Markup {
    let title = match problem.status {
        401 | 403 => "Not allowed",
        404 => "Not found",
        429 | 500.. => "Brevet cannot answer now",
        _ => "That did not work",
    };
    parts::notice(Tone::Bad, title, parts::sentence(&problem.detail))
}

/// A page for a failure that comes before the session is known.
pub fn failure(root: &str, problem: &Problem) -> Response {
    let content = html! {
        h1 { "Console" }
        (trouble(problem))
        @if problem.status == StatusCode::SERVICE_UNAVAILABLE {
            p {
                "Nothing was done. While this lasts, the replica may refuse apiservers too. Its log says why, and "
                "loading this page again may reach another."
            }
        }
        a.button href={ (root) "/" } { "Go to the overview" }
    };
    Frame { root, title: "Error", bar: None, footer: html! {} }.around(status_of(problem), content)
}
