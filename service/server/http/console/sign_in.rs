//! Signing in to the console, at the IdP or with a token.
//!
//! The session is an ordinary Brevet token in a cookie. A replica keeps nothing about it, so any replica serves it,
//! and whatever revokes a token ends it.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Extension,
    extract::Query,
    response::{IntoResponse, Redirect, Response},
};
use base64::Engine;
use http::StatusCode;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{
    layout::{self, Frame},
    parts,
    providers::Providers,
    request::Visit,
};
use crate::{
    client::login::provider::{Attempt, Callback, Refused},
    domain::{
        roles::AdminRole,
        tokens::jws::{BASE64, decode_json},
    },
    infra::{clock, files},
    server::{
        config::login::Login,
        exchange::{ExchangeError, Issued, Refusal, Request},
        http::problem::Problem,
        verify::definite,
    },
};

pub const SESSION: &str = "session";
const PENDING: &str = "sign-in";
const PENDING_SECONDS: i64 = 15 * 60;
/// Browsers drop a cookie of over 4 KiB in silence.
const LARGEST_SESSION: usize = 3900;
const LONGEST_NEXT: usize = 2000;

/// A sign-in that is under way. It waits in a cookie, which ties the IdP's answer to the browser that asked for it.
#[derive(Serialize, Deserialize)]
struct Pending {
    state: String,
    nonce: String,
    verifier: String,
    trust: String,
    next: Option<String>,
    afresh: bool,
}

/// `next` is where to go afterwards.
pub fn page(visit: &Visit, status: StatusCode, why: Markup, next: Option<&str>) -> Response {
    let (settings, logins) = (&visit.config().settings, Vec::from_iter(visit.config().trusts.logins()));
    let start = |login: &Login, more: Option<(&str, &str)>| {
        let query = [Some(("trust", login.offer.trust.as_str())), next.map(|next| ("next", next)), more];
        visit.link("/sign-in", query.into_iter().flatten())
    };
    let content = html! {
        div { h1 { "Sign in" } small { (settings.issuer) } }
        (why)
        @if !logins.is_empty() {
            section.card aria-label="With the IdP" {
                @for login in &logins {
                    a.button.primary href=(start(login, None)) { "Sign in with " (login.offer.trust) }
                    small {
                        a href=(start(login, Some(("fresh", "1")))) { "Use another account at " (login.offer.trust) }
                    }
                }
            }
        }
        details.card open[logins.is_empty() || visit.is_post && visit.field("token").is_some()] {
            summary {
                @if logins.is_empty() { "Sign in with a token" } @else { "If the IdP is down, use an admin token" }
            }
            form.stack method="post" action=(visit.path("/sign-in")) {
                @if let Some(next) = next { input type="hidden" name="next" value=(next); }
                label {
                    "Admin token"
                    small { "Run " code { "brevet admin-token" } " where Brevet's config is. It lasts 15 minutes." }
                    input type="password" name="token" required autocomplete="off";
                }
                button { "Use this token" }
            }
        }
    };
    Frame { root: &visit.root, title: "Sign in", bar: None, footer: html! {} }.around(status, content)
}

/// `GET /sign-in`: sends the browser to the IdP. A form could not, since forms may only lead to the console.
pub async fn start(Extension(providers): Extension<Arc<Providers>>, visit: Visit) -> Response {
    let next = visit.field("next").filter(|next| next.len() <= LONGEST_NEXT);
    let Some(trust) = visit.field("trust") else { return page(&visit, StatusCode::OK, html! {}, next) };
    let sent = to_the_idp(&providers, &visit, trust, next, visit.field("fresh").is_some()).await;
    sent.unwrap_or_else(|problem| refuse(&visit, &problem, next))
}

/// `GET /callback`: where the IdP sends the browser back.
pub async fn callback(Extension(providers): Extension<Arc<Providers>>, visit: Visit) -> Response {
    let callback = Query::<Callback>::try_from_uri(&visit.call.uri).map(|Query(query)| query).unwrap_or_default();
    let is_for_it = |pending: &Pending| {
        !callback.state.is_empty()
            && verify_slices_are_equal(pending.state.as_bytes(), callback.state.as_bytes()).is_ok()
    };
    let Some(pending) = visit.cookie(PENDING).and_then(|value| decode_json(&value)).filter(is_for_it) else {
        let why = "this browser has not started that sign-in, or has started another since: sign in again";
        return refuse(&visit, &Problem::bad_request(why), None);
    };
    let next = pending.next.as_deref();
    let outcome = async {
        match exchange(&visit, &id_token(&providers, &visit, &pending, callback).await?).await {
            Ok(Issued { token, claims, .. }) => open_session(&visit, &token, claims.exp, next),
            // The IdP has answered from a session that began before the subject was revoked.
            Err(ExchangeError::SignInAgain(_)) if !pending.afresh => {
                to_the_idp(&providers, &visit, &pending.trust, next, true).await
            }
            Err(error @ (ExchangeError::RateLimited { .. } | ExchangeError::TooManyRefusals { .. })) => {
                Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, error))
            }
            Err(error) if error.code() == "temporarily_unavailable" => Err(Problem::unavailable(error)),
            Err(error) => Err(Problem::new(StatusCode::FORBIDDEN, error)),
        }
    };
    outcome.await.unwrap_or_else(|problem| refuse(&visit, &problem, next))
}

/// `POST /sign-in`: with a token from `brevet admin-token`, or any other for one of the roles.
pub async fn with_token(visit: Visit) -> Response {
    let (token, next) = (visit.field("token").unwrap_or_default(), visit.field("next"));
    let outcome = match definite(visit.server.verify(&visit.call.context, token).await) {
        Ok(Some(verified)) if AdminRole::of(&verified.facts()).is_some() => {
            open_session(&visit, token, verified.claims.exp, next)
        }
        Ok(_) => {
            let why = "that is not a live token for brevet/admin, brevet/auditor or brevet/tenant";
            Err(Problem::new(StatusCode::UNAUTHORIZED, why))
        }
        Err(unsure) => Err(Problem::unavailable(unsure)),
    };
    outcome.unwrap_or_else(|problem| refuse(&visit, &problem, next))
}

async fn to_the_idp(
    providers: &Providers,
    visit: &Visit,
    trust: &str,
    next: Option<&str>,
    afresh: bool,
) -> Result<Response, Problem> {
    let (provider, _place) = providers.get(visit.config(), login_of(visit, trust)?, visit.call.context.address).await?;
    let attempt = Attempt::new(redirect_uri(visit)?);
    let mut response = Redirect::to(provider.authorize_url(&attempt, afresh).as_str()).into_response();
    let Attempt { state, nonce, verifier, .. } = attempt;
    let pending = Pending { state, nonce, verifier, trust: trust.to_owned(), next: next.map(str::to_owned), afresh };
    let value = BASE64.encode(serde_json::to_vec(&pending).unwrap_or_default());
    visit.set_cookie(&mut response, PENDING, &value, PENDING_SECONDS);
    Ok(response)
}

async fn id_token(
    providers: &Providers,
    visit: &Visit,
    pending: &Pending,
    answer: Callback,
) -> Result<String, Problem> {
    let login = login_of(visit, &pending.trust)?;
    let (provider, _place) = providers.get(visit.config(), login, visit.call.context.address).await?;
    let (state, nonce, verifier) = (pending.state.clone(), pending.nonce.clone(), pending.verifier.clone());
    let attempt = Attempt { state, nonce, verifier, redirect: redirect_uri(visit)? };
    let unreadable = |_| Problem::unavailable("the console's clientSecretFile cannot be read");
    let secret = login.client_secret_file.as_deref().map(files::read_secret).transpose().map_err(unreadable)?;
    providers.count_code(visit.call.context.address)?;
    let tokens = provider.redeem(&attempt, answer, secret.as_deref().map(String::as_str)).await.map_err(|error| {
        if error.is::<Refused>() {
            return Problem::new(StatusCode::FORBIDDEN, error);
        }
        // The cause may name hosts and URLs, so it goes to the log and not to a stranger.
        tracing::warn!("the console cannot finish a sign-in: {error:#}");
        Problem::unavailable("the sign-in could not be finished at the IdP, and Brevet's log says why")
    })?;
    let missing = || Problem::unavailable("the IdP sent no ID token: let its client have the scope openid");
    Ok(tokens.id.ok_or_else(missing)?.to_string())
}

/// The highest role that policy gives. A block on one role must not pass for having none.
async fn exchange(visit: &Visit, jwt: &str) -> Result<Issued, ExchangeError> {
    let mut blocked = None;
    for role in AdminRole::ALL {
        let request = Request { jwt, target: &role.target(), expires_in: None };
        let Refusal { error, delay } = match visit.server.exchange(&visit.call.context, Ok(request)).await {
            Ok(issued) => return Ok(issued),
            Err(refusal) => refusal,
        };
        tokio::time::sleep(delay).await;
        match error {
            ExchangeError::Denied(_) => {}
            ExchangeError::Blocked(_) => blocked = blocked.or(Some(error)),
            _ => return Err(error),
        }
    }
    let no_role = "the IdP knows you, but no rule gives you brevet/admin, brevet/auditor or brevet/tenant";
    Err(blocked.unwrap_or_else(|| ExchangeError::Denied(no_role.to_owned())))
}

fn open_session(visit: &Visit, token: &str, expires: i64, next: Option<&str>) -> Result<Response, Problem> {
    if token.len() > LARGEST_SESSION {
        let why = "your token is too large for a cookie: have its rule give fewer groups or namespaces";
        return Err(Problem::bad_request(why));
    }
    let mut response = visit.return_to(next);
    visit.set_cookie(&mut response, SESSION, token, expires - clock::now());
    visit.set_cookie(&mut response, PENDING, "", 0);
    Ok(response)
}

fn refuse(visit: &Visit, problem: &Problem, next: Option<&str>) -> Response {
    visit.audit_refusal(&problem.detail);
    let why = parts::notice(parts::Tone::Bad, "You are not signed in", parts::sentence(&problem.detail));
    page(visit, layout::status_of(problem), why, next)
}

fn login_of<'a>(visit: &'a Visit, trust: &str) -> Result<&'a Login, Problem> {
    let login = visit.config().trusts.named(trust).and_then(|trust| trust.login.as_deref());
    login.ok_or_else(|| Problem::bad_request("no trust of that name has a login"))
}

fn redirect_uri(visit: &Visit) -> Result<url::Url, Problem> {
    visit.url("/callback").parse().map_err(|_| Problem::bad_request("the request names no host"))
}
