//! Having a person sign in from a command: with this machine's browser, or with a code on another device.

use std::{
    env,
    io::Write,
    net::Ipv4Addr,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use axum::{Router, extract::Query, routing::get};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    LoginOffer,
    provider::{Attempt, Callback, Provider, Tokens},
};
use crate::{
    domain::{text::printable, time::Span},
    infra::net::listener::{Budget, Listener, Traffic},
};

/// How long a person has to sign in.
pub const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Flow {
    Browser,
    Device,
}

/// With no `flow`, it takes the device flow if there is no browser and the IdP offers it.
pub async fn sign_in(offer: &LoginOffer, flow: Option<Flow>, afresh: bool) -> Result<Tokens> {
    let provider = Provider::discover(offer.clone()).await?;
    // The server chose these, and is given the outcome.
    say(&format!("Signing in at {}, as the client {}.", offer.issuer, offer.client_id));
    let by_device = flow.map_or(browser().is_none() && provider.has_device_flow(), |flow| flow == Flow::Device);
    let show = |url: &str, code: &str| {
        say(&format!("To sign in, open this address on any device, and confirm the code {code}:"));
        say(&format!("  {url}"));
    };
    let signing_in = async {
        if by_device { provider.by_device(afresh, show).await } else { by_browser(&provider, offer, afresh).await }
    };
    let tokens = timeout(SIGN_IN_TIMEOUT, Box::pin(signing_in)).await.ok();
    tokens.with_context(|| format!("nobody signed in within {}", Span(SIGN_IN_TIMEOUT)))?
}

/// Talks to the person on standard error, since kubectl reads standard output.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

/// RFC 8252: the code flow with PKCE, which ends at a port of this machine.
async fn by_browser(provider: &Provider, offer: &LoginOffer, afresh: bool) -> Result<Tokens> {
    let listener = listen(&offer.ports)?;
    let attempt = Attempt::new(format!("http://{}/callback", listener.address()).parse()?);
    let ((sender, mut callbacks), state) = (mpsc::channel(1), attempt.state.clone());
    // Any page and any user of this machine can call the port. Only the browser that we sent knows the state.
    let receive = async move |Query(callback): Query<Callback>| {
        if callback.state != state {
            return (StatusCode::BAD_REQUEST, "This answer is not for the sign-in that is waiting.");
        }
        let _ = sender.try_send(callback);
        (StatusCode::OK, "Brevet has the IdP's answer. Close this tab, and go back to the terminal.")
    };
    let (routes, stop) = (Router::new().route("/callback", get(receive)), CancellationToken::new());
    let serving = tokio::spawn(listener.serve(routes, Budget::new(8 << 20, 0), stop.clone()));
    let stop = stop.drop_guard();

    let url = provider.authorize_url(&attempt, afresh);
    let is_open = open(&url);
    say(if is_open { "Sign in with your browser. If it does not open, go to:" } else { "To sign in, go to:" });
    say(&format!("  {url}"));
    let callback = callbacks.recv().await.context("the port for the browser has closed")?;
    // The browser must get its page before the command ends.
    drop(stop);
    let _ = timeout(Duration::from_secs(5), serving).await;
    provider.redeem(&attempt, callback, None).await
}

fn listen(ports: &[u16]) -> Result<Listener> {
    let bind = |port: &u16| Listener::bind((Ipv4Addr::LOCALHOST, *port).into(), None, Traffic::Api);
    if ports.is_empty() {
        return bind(&0);
    }
    let taken = || anyhow!("the ports {ports:?}, which the IdP sends the browser back to, are in use: try --device");
    ports.iter().find_map(|port| bind(port).ok()).ok_or_else(taken)
}

/// The command that opens a browser in front of the person. Over SSH it would open on somebody else's screen.
fn browser() -> Option<String> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.trim().is_empty());
    variable("BROWSER").or_else(|| match variable("SSH_CONNECTION") {
        Some(_) => None,
        None if cfg!(target_os = "macos") => Some("open".to_owned()),
        None => variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned()),
    })
}

/// The URL is one argument, and no shell sees it.
fn open(url: &Url) -> bool {
    let Some(line) = browser() else { return false };
    let is_one_program = std::path::Path::new(&line).is_file();
    let words: Vec<&str> = if is_one_program { vec![&line] } else { line.split_whitespace().collect() };
    let Some((program, arguments)) = words.split_first() else { return false };
    let mut command = Command::new(program);
    command.args(arguments.iter().filter(|word| **word != "%s")).arg(url.as_str());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}
