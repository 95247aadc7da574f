//! HTTP clients with safe defaults: a time limit, no redirects, no plain HTTP off this machine, bounded answers.

use std::{error::Error, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{ClientBuilder, Response, redirect};
use url::{Host, Url};

use super::tls::{self, Authorities, Identity, Purpose, Verify};
use crate::domain::text::quoted;

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Parses the URL of a server that we send credentials to, or take keys from: https, or http on loopback.
pub fn secure_url(text: &str) -> Result<Url> {
    let shown = || if text.contains('@') { "the value".to_owned() } else { quoted(text) };
    let url = Url::parse(text).ok().filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| format!("{} is not a URL like https://host.example.com", shown()))?;
    ensure!(url.username().is_empty() && url.password().is_none(), "a URL must not hold a user name or a password");
    ensure!(
        url.scheme() == "https" || is_loopback(&url),
        "{} must use https; plain http is for loopback only",
        shown()
    );
    Ok(url)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A client builder for the server at `url`. A CA file replaces the system's roots, as it does in Kubernetes.
/// `HTTPS_PROXY` and `NO_PROXY` apply, except on loopback.
pub fn builder(url: &Url, ca_file: Option<&Path>) -> Result<ClientBuilder> {
    builder_as(url, ca_file, None)
}

/// The same, for a client that may have a certificate to show.
pub fn builder_as(url: &Url, ca_file: Option<&Path>, identity: Option<&Identity>) -> Result<ClientBuilder> {
    let authorities = match ca_file {
        Some(path) => Authorities::from_file(path, Purpose::Server)?,
        // Plain HTTP needs no roots, and loading the system's takes longer than a whole token exchange.
        None if url.scheme() == "http" => Authorities::default(),
        None => Authorities::of_system(),
    };
    builder_trusting(url, authorities, identity)
}

/// The same, for CAs that are not in a file.
pub fn builder_trusting(url: &Url, authorities: Authorities, identity: Option<&Identity>) -> Result<ClientBuilder> {
    let mut tls = tls::client_config(Verify::Fully(authorities), identity)?;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("brevet/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        // A URL may have a key in its query.
        .referer(false)
        .timeout(TIMEOUT)
        // Shorter than the 10 s after which Brevet's listener closes an idle connection.
        .pool_idle_timeout(Duration::from_secs(5))
        // A connection that died silently would otherwise swallow every request that is multiplexed onto it.
        .http2_keep_alive_interval(Duration::from_secs(5))
        .http2_keep_alive_timeout(Duration::from_secs(5));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    Ok(builder)
}

/// For documents such as discovery. A request that `has_token` stays at its origin, since reqwest drops the token only
/// for the one hop that changes the host, and sends it again on the next.
pub fn redirects(from: Url, has_token: bool) -> redirect::Policy {
    redirect::Policy::custom(move |attempt| {
        let stays = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        if attempt.previous().len() <= 10 && may_lead_to(&from, attempt.url()) && (stays || !has_token) {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

/// A server on the network may not send us to a plain port of this machine.
pub fn may_lead_to(from: &Url, to: &Url) -> bool {
    to.scheme() == "https" || (from.scheme() == "http" && is_loopback(to))
}

/// A bucket serves a file that was stored with gzip as it is, whatever was asked for. No JSON starts as gzip does.
pub fn unzipped(body: Vec<u8>, limit: usize) -> Result<Vec<u8>> {
    if !body.starts_with(b"\x1f\x8b") {
        return Ok(body);
    }
    let mut plain = Vec::new();
    let read = flate2::bufread::GzDecoder::new(&body[..]).take(limit as u64 + 1).read_to_end(&mut plain);
    read.context("the answer is gzip that is damaged")?;
    ensure!(plain.len() <= limit, "the answer is over the limit of {} KiB", limit >> 10);
    Ok(plain)
}

/// The body of an answer, refused once it passes `limit` bytes.
pub async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| anyhow::anyhow!(describe(&error)))? {
        if body.len() + chunk.len() > limit {
            bail!("the answer is over the limit of {} KiB", limit >> 10);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Why a request failed, in one line: the root cause, and the fix for the usual ones.
pub fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".to_owned();
    }
    tls::describe(error, "caFile, --ca-file").unwrap_or_else(|| {
        let root = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
        match root.map(ToString::to_string).unwrap_or_default() {
            cause if cause.starts_with("unsupported scheme socks") => {
                "HTTPS_PROXY or ALL_PROXY names a SOCKS proxy: name an http:// one, or list the host in NO_PROXY".into()
            }
            cause => cause,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in ["https://idp.example.com", "http://127.0.0.1:1", "http://localhost/x", "http://[::1]:1"] {
            assert!(secure_url(url).is_ok(), "{url}");
        }
        for url in ["http://idp.example.com", "http://localhost.example.com", "file:///etc/passwd", "idp.example.com"] {
            assert!(secure_url(url).is_err(), "{url}");
        }
        assert!(!secure_url("https://u:hunter2@idp.example.com").unwrap_err().to_string().contains("hunter2"));
    }
}
