//! A request from somebody who is signed in: checking the session and the form, and framing the answer.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use axum::{extract::Query, response::Response};
use http::{StatusCode, Uri};
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::{
    layout::{self, Frame},
    parts::{self, Tone},
    request::Visit,
    sign_in::{self, SESSION},
};
use crate::{
    domain::{roles::AdminRole, text::looks_like_token},
    server::{
        Server,
        http::{admin::to_the_end, problem::Problem},
        roles::{AdminError, Operator},
    },
};

const FORM_TOKEN: &str = "csrf";
/// A replica asks the database five times a second.
const BEHIND: Duration = Duration::from_secs(5);
/// Each with its address, the pages that belong to it, and whether it has anything for a tenant.
const SECTIONS: [(&str, &str, &[&str], bool); 5] = [
    ("Overview", "/", &["/"], true),
    ("Tokens", "/tokens", &["/tokens", "/token", "/search"], true),
    ("Revocations", "/revocations", &["/revocations", "/revoke", "/lift"], true),
    ("Clusters", "/clusters", &["/clusters", "/cluster"], false),
    ("Explain", "/explain", &["/explain"], false),
];

pub struct Session {
    pub visit: Visit,
    pub operator: Operator,
    form_token: String,
}

/// Runs a page to its end even if the browser goes away, or a revocation could be stored with no audit line.
pub async fn serve<F>(visit: Visit, page: fn(Arc<Session>) -> F) -> Response
where
    F: Future<Output = Result<Response, AdminError>> + Send + 'static,
{
    let Some(token) = visit.cookie(SESSION) else { return signed_out(&visit, false) };
    let operator = match visit.server.sign_in(visit.call.context.clone(), &token).await {
        Ok(operator) => operator,
        Err(AdminError::NotSignedIn(_) | AdminError::Forbidden(_)) => return signed_out(&visit, true),
        Err(unsure) => return layout::failure(&visit.root, &unsure.into()),
    };
    let is_allowed = !visit.is_post || has_form_token(&visit, &token);
    let session = Arc::new(Session { visit, operator, form_token: form_token(&token) });
    let outcome = if is_allowed {
        let failed = || Err(AdminError::unavailable("Brevet failed; its log says where"));
        to_the_end(page(Arc::clone(&session))).await.unwrap_or_else(failed)
    } else {
        Err(AdminError::Forbidden(
            "this form is not from your present session, so nothing was done: open it again".into(),
        ))
    };
    let problem = match outcome {
        Ok(response) => return response,
        Err(error) => session.refuse(error),
    };
    if problem.status == StatusCode::TOO_MANY_REQUESTS {
        tokio::time::sleep(session.server().slowdown.next_delay()).await;
    }
    let content = html! { h1.hidden { "Error" } (layout::trouble(&problem)) };
    session.framed(layout::status_of(&problem), "Error", content)
}

/// `POST /sign-out`: revokes the session's token, so that a copy of the cookie is worthless too.
pub async fn sign_out(visit: Visit) -> Response {
    let Some(token) = visit.cookie(SESSION) else { return visit.return_to(None) };
    if !has_form_token(&visit, &token) {
        let stale = "this form is not from your present session, so you are still signed in";
        return layout::failure(&visit.root, &Problem::new(StatusCode::FORBIDDEN, stale));
    }
    let (server, context) = (Arc::clone(&visit.server), visit.call.context.clone());
    let is_revoked = to_the_end(async move { server.revoke_held(&context, token).await.is_ok() }).await == Some(true);
    let note = if is_revoked {
        parts::notice(Tone::Good, "You are signed out", "Your session at the IdP goes on.")
    } else {
        let rest = "Its token could not be revoked, so a copy of the cookie would work until it expires.";
        parts::notice(Tone::Warn, "This browser has forgotten your session", rest)
    };
    let mut response = sign_in::page(&visit, StatusCode::OK, note, None);
    visit.set_cookie(&mut response, SESSION, "", 0);
    response
}

impl Session {
    pub fn server(&self) -> &Server {
        &self.visit.server
    }

    pub fn is(&self, role: AdminRole) -> bool {
        self.operator.role() == role
    }

    pub fn page(&self, title: &str, content: Markup) -> Response {
        self.framed(StatusCode::OK, title, content)
    }

    /// Audits a failure, and keeps of it what this role may know.
    pub fn refuse(&self, error: AdminError) -> Problem {
        self.operator.refuse(error).into()
    }

    /// One part of a page, which can fail without taking the others with it.
    pub fn part<T>(&self, outcome: Result<T, AdminError>, show: impl FnOnce(T) -> Markup) -> Markup {
        outcome.map_or_else(|error| layout::trouble(&self.refuse(error)), show)
    }

    /// Every form that is posted has it.
    pub fn form_token(&self) -> Markup {
        html! { input type="hidden" name=(FORM_TOKEN) value=(self.form_token); }
    }

    /// The request's fields, read as the admin API reads a query.
    pub fn fields<T: DeserializeOwned>(&self) -> Result<T, AdminError> {
        let fields = self.visit.fields.iter().map(|(name, value)| (name, value));
        let uri: Uri =
            self.visit.link("", fields).parse().map_err(|_| AdminError::Invalid("the request is too long".into()))?;
        Query::try_from_uri(&uri).map(|Query(fields)| fields).map_err(|error| {
            let why = Some(error.body_text()).filter(|why| !looks_like_token(why)).unwrap_or("it holds a token".into());
            AdminError::Invalid(format!(
                "the address is not valid: {}",
                why.rsplit("string: ").next().unwrap_or_default()
            ))
        })
    }

    /// How long ago the database last confirmed this replica's revocations, if that is longer than it should be.
    pub fn behind(&self) -> Option<Duration> {
        let mirror = &self.server().mirror;
        mirror.age().filter(|age| *age >= BEHIND || mirror.problem().is_some())
    }

    fn framed(&self, status: StatusCode, title: &str, content: Markup) -> Response {
        let (visit, claims) = (&self.visit, &self.operator.token().claims);
        let here = visit.call.uri.path().strip_prefix(&visit.root).unwrap_or_default();
        let bar = html! {
            nav aria-label="Sections" {
                @for (name, page, pages, is_for_tenants) in SECTIONS {
                    @if is_for_tenants || !self.is(AdminRole::Tenant) {
                        a href=(visit.path(page)) aria-current=[pages.contains(&here).then_some("page")] { (name) }
                    }
                }
            }
            form.who method="post" action=(visit.path("/sign-out")) {
                (self.form_token())
                span.name { (parts::text(&claims.sub)) }
                (parts::badge(Tone::Plain, self.operator.role().name()))
                button.small { "Sign out" }
            }
        };
        let content = html! {
            @if let Some(age) = self.behind() {
                (parts::notice(Tone::Warn, "This replica is cut off from the database", html! {
                    "It last heard from it " (parts::from_now(-(age.as_secs() as i64)))
                    ", so a token that is shown as live may have been revoked. After "
                    (visit.config().settings.max_staleness) " it refuses every token."
                }))
            }
            (content)
        };
        let footer = html! {
            "Your session at " (visit.config().settings.issuer) " ends at " (parts::clock_time(claims.exp)) "."
        };
        Frame { root: &visit.root, title, bar: Some(bar), footer }.around(status, content)
    }
}

fn signed_out(visit: &Visit, had_a_session: bool) -> Response {
    let lost = if visit.is_post { " Nothing was done." } else { "" };
    let why = html! {
        @if had_a_session || visit.is_post {
            (parts::notice(Tone::Warn, "Your session has ended", format!("It has expired, or was revoked.{lost}")))
        }
    };
    // A revocation that came too late leads back to its preview, and is never made by signing in.
    let fields = visit.fields.iter().filter(|(name, _)| ![FORM_TOKEN, "reason"].contains(&name.as_str()));
    let next = match visit.call.uri.path().strip_prefix(&visit.root).unwrap_or_default() {
        "/search" | "/explain" if visit.is_post => None,
        page => Some(visit.link(page, fields.map(|(name, value)| (name, value)))),
    };
    let mut response = sign_in::page(visit, StatusCode::UNAUTHORIZED, why, next.as_deref());
    if had_a_session {
        visit.set_cookie(&mut response, SESSION, "", 0);
    }
    response
}

/// Only who knows the session can work it out, so every replica can check it and none need store it.
fn form_token(session: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, session.as_bytes()), b"brevet console form"))
}

fn has_form_token(visit: &Visit, session: &str) -> bool {
    let sent = visit.field(FORM_TOKEN).unwrap_or_default();
    verify_slices_are_equal(sent.as_bytes(), form_token(session).as_bytes()).is_ok()
}
