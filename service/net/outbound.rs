//! HTTP clients with safe defaults: a time limit, no redirects, no plain HTTP off this machine, bounded answers.

use std::{error::Error, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Response, redirect};
use url::{Host, Url};

use super::tls;
use crate::support::text::quoted;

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
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("brevet/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .timeout(TIMEOUT)
        // Shorter than the 10 s after which Brevet's listener closes an idle connection.
        .pool_idle_timeout(Duration::from_secs(5))
        // A connection that died silently would otherwise swallow every request that is multiplexed onto it.
        .http2_keep_alive_interval(Duration::from_secs(5))
        .http2_keep_alive_timeout(Duration::from_secs(5));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if let Some(path) = ca_file {
        let roots: Result<Vec<_>, _> = tls::certificates(path)?.iter().map(|der| Certificate::from_der(der)).collect();
        builder = builder.tls_certs_only(roots?);
    } else if url.scheme() == "http" {
        // Reading the system's roots takes longer than a whole exchange.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder)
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

/// Why a request failed, in one line: the root cause, and the mend for the usual ones.
pub fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".to_owned();
    }
    let root = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
    let cause = root.map(ToString::to_string).unwrap_or_default();
    if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        return "its TLS certificate is not from a trusted CA: name the CA's file (caFile, --ca-file)".to_owned();
    }
    if cause.contains("InvalidContentType") {
        return "it does not speak TLS: check the port, and https against http".to_owned();
    }
    cause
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
